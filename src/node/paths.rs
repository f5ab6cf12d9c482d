//! Paths and the log.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use napi_derive::napi;

use super::convert::environment;
use crate::os::log;
use crate::os::paths::Paths;

#[napi]
pub const LOG_TAIL_BYTES: u32 = log::MAX_BYTES as u32;

#[napi(object, object_from_js = false)]
pub struct JsPaths {
    pub dir: String,
    pub pid: String,
    pub spawn_lock: String,
    pub log: String,
    pub socket: String,
    pub pipe: String,
}

#[napi(catch_unwind)]
pub fn paths(env: HashMap<String, String>, agent_dir: Option<String>) -> JsPaths {
    let paths = agent_dir.map_or_else(|| Paths::of(&environment(env)), Paths::new);
    let string = |path: PathBuf| path.to_string_lossy().into_owned();
    JsPaths {
        dir: string(paths.dir()),
        pid: string(paths.host_pid()),
        spawn_lock: string(paths.spawn_lock()),
        log: string(paths.log()),
        socket: string(paths.host_unix_socket()),
        pipe: string(paths.host_pipe()),
    }
}

#[napi(catch_unwind)]
pub fn log_tail(path: String, max_bytes: f64) -> String {
    log::tail(Path::new(&path), max_bytes as u64)
}

#[napi(catch_unwind)]
pub fn describe_log(path: String) -> String {
    log::describe(Path::new(&path))
}
