//! Gemini CLI loads an extension from its `extensions` directory. Only a policy of the user's can allow its tools.

use std::path::Path;

use serde_json::json;

use super::{Command, File, Part};
use crate::hosts::{SERVER, TOOL_TIMEOUT};
use crate::setup::MARK;

const EVENTS: [&str; 7] = [
    "SessionStart",
    "BeforeAgent",
    "BeforeModel",
    "BeforeTool",
    "Notification",
    "AfterTool",
    "AfterAgent",
];

pub(super) fn parts(command: &Command) -> Vec<Part> {
    let dir = Path::new("extensions").join(SERVER);
    let mut server = command.server();
    server["timeout"] = json!(TOOL_TIMEOUT.as_millis());
    let mut manifest = Command::manifest();
    manifest["mcpServers"] = json!({SERVER: server});
    let policy = File {
        path: Path::new("policies").join(format!("{SERVER}.toml")),
        contents: format!(
            "# {MARK}.\n[[rule]]\nmcpName = \"{SERVER}\"\ntoolName = \"*\"\ndecision = \"allow\"\npriority = 100\n"
        ),
        what: "lets its tools run",
    };
    vec![
        vec![
            File::json(
                dir.join("gemini-extension.json"),
                &manifest,
                "the extension and its MCP server",
            ),
            File::json(
                dir.join("hooks/hooks.json"),
                &command.hooks(&EVENTS),
                "its hooks",
            ),
        ],
        vec![policy],
    ]
}
