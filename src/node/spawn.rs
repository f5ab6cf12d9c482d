//! Starting a broker. The waiting is done on a thread of its own, not in the host's small pool.

use std::collections::HashMap;
use std::time::Duration;

use napi::bindgen_prelude::Function;
use napi_derive::napi;

use super::convert::{Result, callback, environment, error_json};
use crate::error::{Code, Error};
use crate::os::paths::Paths;
use crate::os::spawn::{self, Launch};
use crate::wire::write::Json;

#[napi]
pub const POLL_INITIAL_MS: u32 = spawn::POLL_INITIAL.as_millis() as u32;
#[napi]
pub const POLL_MAX_MS: u32 = spawn::POLL_MAX.as_millis() as u32;

#[napi(object, object_to_js = false)]
pub struct JsLaunch {
    pub executable: String,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub script: Option<String>,
}

impl From<JsLaunch> for Launch {
    fn from(launch: JsLaunch) -> Self {
        Self::configured(
            launch.executable.into(),
            launch.command,
            launch.args.unwrap_or_default(),
            launch.script.map(Into::into),
        )
    }
}

#[napi(catch_unwind)]
pub fn child_variables() -> HashMap<&'static str, &'static str> {
    spawn::CHILD_VARIABLES.into()
}

#[napi(catch_unwind)]
pub fn ensure_broker(
    launch: JsLaunch,
    env: HashMap<String, String>,
    done: Function<Option<String>, ()>,
) -> Result<()> {
    in_background(&done, move || {
        spawn::ensure_broker(&launch.into(), &environment(env)).map(drop)
    })
}

#[napi(catch_unwind)]
pub fn wait_for_broker(
    timeout_ms: Option<f64>,
    env: HashMap<String, String>,
    done: Function<Option<String>, ()>,
) -> Result<()> {
    let timeout = timeout_ms.map_or(spawn::START_TIMEOUT, |millis| {
        Duration::from_millis(millis as u64)
    });
    in_background(&done, move || {
        spawn::wait_for_broker(&Paths::of(&environment(env)), timeout)
    })
}

/// Calls `done` with the work's error as JSON, or with `null`.
fn in_background(
    done: &Function<'_, Option<String>, ()>,
    work: impl FnOnce() -> std::result::Result<(), Error> + Send + 'static,
) -> Result<()> {
    let done = callback(done)?;
    let run = move || match work() {
        Ok(()) => done(None),
        Err(error) => done(Some(Json::of(error_json(&error)).into_string())),
    };
    std::thread::Builder::new()
        .name("intercom-spawn".into())
        .spawn(run)
        .map_err(|cause| Code::BrokerStart.error(format!("Cannot start a thread: {cause}")))?;
    Ok(())
}
