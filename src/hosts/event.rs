//! The hook protocol that Claude Code, Codex and Gemini CLI share, and that our plugin for opencode speaks.

use std::io::Read;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::edits;
use crate::wire::json;

/// The events whose answer can add to what the model sees next.
pub const CONTEXT_EVENTS: [&str; 6] = [
    "SessionStart",
    "UserPromptSubmit",
    "PostToolUse",
    "PostToolUseFailure",
    "BeforeAgent",
    "AfterTool",
];
/// The events whose answer can give the agent a reason to go on.
pub const STOP_EVENTS: [&str; 2] = ["Stop", "AfterAgent"];

/// The event of [`Step::Replaced`].
pub const REPLACED: &str = "Replaced";

/// What we use of the event for which a hook runs.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// What the host calls it.
    pub name: String,
    /// The host's own id for the conversation.
    pub session_id: Option<String>,
    /// Where the agent works.
    pub cwd: Option<String>,
    /// The answer would go to a subagent, and the mail is not for that.
    pub is_subagent: bool,
    /// The host's own id for that subagent.
    pub agent_id: Option<String>,
    /// The tool that it is about.
    pub tool: Option<String>,
    /// The files that this tool is about to change.
    pub edited: Vec<String>,
    /// The text that starts or joins a turn.
    pub prompt: Option<String>,
    /// The kind of a `Notification`.
    pub notification: Option<String>,
    /// Whether a stop hook has kept this turn going before.
    pub is_prolonged: bool,
    /// The user has interrupted the tool. Gemini CLI runs the hook all the same, and drops its answer.
    pub is_cancelled: bool,
}

/// What an event says that the agent does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Step {
    SessionStart,
    TurnStart,
    ToolStart,
    PermissionPrompt,
    PermissionAnswer,
    ToolEnd,
    /// The plugin for opencode has seen the results that had mail in them enter the conversation.
    ResultsKept,
    ModelCall,
    /// The turn is about to end, and a hook can keep it going.
    TurnEnd,
    /// The turn is over, or has been interrupted.
    Idle,
    /// The plugin for opencode waits for a reason to wake the agent.
    Wait,
    /// Another server has taken over this one's terminal.
    Replaced,
    Other,
}

impl Event {
    /// Reads as far as the event's end, as a host may leave the stream open. `None` if that is no event.
    pub fn read(input: impl Read) -> Option<Self> {
        let mut input = serde_json::Deserializer::from_reader(input);
        let text = Box::<RawValue>::deserialize(&mut input).ok()?;
        let keys = [
            "hook_event_name",
            "session_id",
            "cwd",
            "agent_id",
            "tool_name",
            "prompt",
            "notification_type",
            "stop_hook_active",
            "tool_response",
            "tool_input",
        ];
        let [
            name,
            session_id,
            cwd,
            agent_id,
            tool,
            prompt,
            notification,
            is_prolonged,
            response,
            input,
        ] = json::fields(text.get(), keys).ok()?;
        let name = name.lossy()?;
        let mut event = Self {
            edited: Vec::new(),
            session_id: session_id.lossy(),
            cwd: cwd.lossy(),
            is_subagent: agent_id.lossy().is_some() || name.starts_with("Subagent"),
            agent_id: agent_id.lossy(),
            tool: tool.lossy(),
            prompt: prompt.lossy(),
            notification: notification.lossy(),
            is_prolonged: is_prolonged.is_true(),
            is_cancelled: name == "AfterTool"
                && response.fields(["returnDisplay"])[0]
                    .lossy()
                    .is_some_and(|it| it.contains("cancelled by user")),
            name,
        };
        if let (Step::ToolStart, Some(tool)) = (event.step(), &event.tool) {
            event.edited = edits::files(tool, input);
        }
        Some(event)
    }

    /// What the agent does.
    pub fn step(&self) -> Step {
        match (&*self.name, self.notification.as_deref()) {
            _ if self.is_cancelled => Step::Idle,
            ("SessionStart", _) => Step::SessionStart,
            ("UserPromptSubmit" | "BeforeAgent", _) => Step::TurnStart,
            ("PreToolUse" | "BeforeTool", _) => Step::ToolStart,
            ("PermissionRequest", _) | (_, Some("ToolPermission")) => Step::PermissionPrompt,
            ("PermissionAnswer", _) => Step::PermissionAnswer,
            ("PostToolUse" | "PostToolUseFailure" | "AfterTool", _) => Step::ToolEnd,
            ("ResultsKept", _) => Step::ResultsKept,
            ("BeforeModel", _) => Step::ModelCall,
            ("Stop" | "AfterAgent", _) => Step::TurnEnd,
            ("Interrupt" | "StopFailure" | "Idle", _) | (_, Some("idle_prompt")) => Step::Idle,
            ("Wait", _) => Step::Wait,
            (REPLACED, _) => Step::Replaced,
            _ => Step::Other,
        }
    }

    /// Whether [`Self::tell_model`] would reach the model.
    pub fn can_tell_model(&self) -> bool {
        CONTEXT_EVENTS.contains(&&*self.name) || STOP_EVENTS.contains(&&*self.name)
    }

    /// The answer that puts this text in front of the model.
    pub fn tell_model(&self, text: &str) -> Value {
        if self.step() == Step::TurnEnd {
            return block(text);
        }
        json!({"hookSpecificOutput": {"hookEventName": self.name, "additionalContext": text}})
    }

    /// The answer that lets a tool run without a question to the user.
    pub fn allow_tool(&self) -> Value {
        json!({"hookSpecificOutput": {"hookEventName": self.name, "permissionDecision": "allow"}})
    }
}

/// The answer that stops what the host was about to do: take a prompt, run a tool, or end a turn.
pub fn block(reason: &str) -> Value {
    json!({"decision": "block", "reason": reason})
}
