//! Claude Code loads a plugin from its `skills` directory, with no question and no change to its settings.

use std::path::Path;

use serde_json::json;

use super::{Command, File, Part};
use crate::hosts::SERVER;

const EVENTS: [&str; 9] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Notification",
    "Stop",
    "StopFailure",
];

pub(super) fn parts(command: &Command) -> Vec<Part> {
    let dir = Path::new("skills").join(SERVER);
    let servers = json!({"mcpServers": {SERVER: command.server()}});
    vec![vec![
        File::json(
            dir.join(".claude-plugin/plugin.json"),
            &Command::manifest(),
            "the plugin",
        ),
        File::json(dir.join(".mcp.json"), &servers, "its MCP server"),
        File::json(
            dir.join("hooks/hooks.json"),
            &command.hooks(&EVENTS),
            "its hooks",
        ),
    ]]
}
