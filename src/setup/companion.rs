//! The file in the host's `extensions` directory that loads the companion extension.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::change::{self, Plan};
use super::{MARK, is_generated};
use crate::error::{Code, Error};
use crate::os::paths::Paths;

/// The hosts that have a companion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Host {
    /// Its extension runs on our modules.
    Atomic,
    /// Its extension runs on its own client.
    Pi,
}

impl Host {
    /// Two hosts can share an agent directory, so each has a file of its own.
    pub const ALL: [Self; 2] = [Self::Atomic, Self::Pi];
}

/// Where the file is.
pub fn path(paths: &Paths, host: Host) -> PathBuf {
    let name = format!("intercom-native-{}.js", <&str>::from(host));
    paths.agent_dir().join("extensions").join(name)
}

/// Plans to add the file, which loads the package in `root`.
pub fn plan_write(paths: &Paths, host: Host, root: &Path, plan: &mut Plan) -> Result<(), Error> {
    let file = path(paths, host);
    if change::read(&file)?.is_some_and(|existing| !is_generated(&existing)) {
        return Err(Code::InvalidArgument.error(format!(
            "{} exists, and setup did not write it. Move it, or add --broker-only.",
            file.display()
        )));
    }
    let setup = json!({
        "agentDir": paths.agent_dir().to_string_lossy(),
        "entry": root.join("index.js").to_string_lossy(),
        "host": <&str>::from(host),
    });
    let source = include_str!("companion.mjs")
        .replace("$MARK", MARK)
        .replace("$SETUP", &format!("{setup:#}"));
    plan.write(file, source, 0o644, "the companion extension")
}

pub(super) fn plan_remove(paths: &Paths, plan: &mut Plan) -> Result<(), Error> {
    for host in Host::ALL {
        let file = path(paths, host);
        if change::read(&file)?.is_some_and(|contents| is_generated(&contents)) {
            plan.remove(file)?;
        }
    }
    Ok(())
}
