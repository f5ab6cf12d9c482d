//! The hosts that reach the line through `intercom mcp` and hooks, and what differs between them.

pub mod activity;
pub mod claude;
pub mod codex;
mod edits;
pub mod event;
pub mod hook_socket;
pub mod names;
pub mod process;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::environment::Environment;

/// What a host calls our MCP server, and the plugin that brings it.
pub const SERVER: &str = "intercom";

/// How long `intercom setup` tells each host to wait for a call of our tools.
pub const TOOL_TIMEOUT: Duration = Duration::from_secs(62 * 60);

/// A program that runs an agent.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Host {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

impl Host {
    /// Every one of them.
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Opencode];

    /// The name of its command, with which its sessions' names begin.
    pub fn command(self) -> &'static str {
        self.into()
    }

    /// What people call it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
        }
    }

    /// The directory of the user's settings.
    pub fn config_dir(self, env: &Environment) -> PathBuf {
        let named = |variable| env.get(variable).map(PathBuf::from);
        let home = env.home();
        match self {
            Self::Claude => named("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")),
            Self::Codex => named("CODEX_HOME").unwrap_or(home.join(".codex")),
            Self::Gemini => named("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini"),
            Self::Opencode => named("XDG_CONFIG_HOME")
                .unwrap_or(home.join(".config"))
                .join("opencode"),
        }
    }

    /// Whether a process of it that has these variables and arguments is a person's session, and not a script's.
    pub fn is_interactive(self, env: &Environment, arguments: &[String]) -> bool {
        let has = |word: &str| {
            arguments
                .iter()
                .any(|it| it.split('=').next() == Some(word))
        };
        match self {
            Self::Claude => {
                let entry = env.get("CLAUDE_CODE_ENTRYPOINT").unwrap_or_default();
                !entry.to_string_lossy().starts_with("sdk")
            }
            // Only its daemon can tell.
            Self::Codex => false,
            Self::Gemini => !has("-p") && !has("--prompt"),
            Self::Opencode => !has("run"),
        }
    }

    /// What it puts before the names of our tools.
    pub fn tool_prefix(self) -> &'static str {
        match self {
            Self::Claude => "mcp__plugin_intercom_intercom__",
            Self::Codex => "mcp__intercom__",
            Self::Gemini => "mcp_intercom_",
            Self::Opencode => "intercom_",
        }
    }

    /// Whether the answer of a hook that runs after a tool becomes part of that tool's result. Other answers reach the
    /// model as its user's or its developer's words.
    pub fn adds_to_tool_result(self) -> bool {
        matches!(self, Self::Gemini | Self::Opencode)
    }
}
