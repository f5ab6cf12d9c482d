//! opencode loads a plugin from one file in its `plugins` directory.

use std::path::Path;

use serde_json::json;

use super::{Command, File, Part};
use crate::hosts::{SERVER, TOOL_TIMEOUT};
use crate::setup::MARK;

pub(super) fn parts(command: &Command) -> Vec<Part> {
    let setup = json!({
        "executable": command.executable,
        "hookArgs": command.hook_args(),
        "serverArgs": command.server_args(),
        "timeout": TOOL_TIMEOUT.as_millis(),
        "variables": command.variables(),
    });
    let plugin = File {
        path: Path::new("plugins").join(format!("{SERVER}.js")),
        contents: include_str!("opencode.mjs")
            .replace("$MARK", MARK)
            .replace("$SETUP", &format!("{setup:#}")),
        what: "the plugin",
    };
    vec![vec![plugin]]
}
