//! The hook protocol that Claude Code, Codex and Gemini CLI share.

use std::fmt::Write as _;

use serde_json::json;

use crate::cli::common::failure::Outcome;
use crate::cli::common::{message, terminal};
use crate::driver::async_client::Message;
use crate::error::{Code, Error};
use crate::wire::json::{self, Value};

/// The events whose answer reaches the model. At any other, mail that was printed would be lost.
const CONTEXT_EVENTS: [&str; 6] = [
    "SessionStart",
    "UserPromptSubmit",
    "PostToolUse",
    "PostToolUseFailure",
    "BeforeAgent",
    "AfterTool",
];
const STOP_EVENTS: [&str; 2] = ["Stop", "AfterAgent"];

/// The event for which a hook runs.
pub enum Hook {
    /// Text can be added to what the model sees next.
    Context(String),
    /// The agent is about to stop, and can be given a reason to go on.
    Stop,
    /// The answer would go to a subagent, and the mail is not for that.
    Subagent,
}

impl Hook {
    pub fn read() -> Result<Self, Error> {
        let event = std::io::read_to_string(std::io::stdin())
            .map_err(Error::at("read", "stdin".as_ref()))?;
        let fields = json::fields(&event, ["hook_event_name", "agent_id"]);
        let problem = match fields.unwrap_or_default().map(Value::lossy) {
            [Some(name), agent] if agent.is_some() || name.starts_with("Subagent") => {
                return Ok(Self::Subagent);
            }
            [Some(name), _] if STOP_EVENTS.contains(&&*name) => return Ok(Self::Stop),
            [Some(name), _] if CONTEXT_EVENTS.contains(&&*name) => return Ok(Self::Context(name)),
            [Some(name), _] => {
                let usable = [&CONTEXT_EVENTS[..], &STOP_EVENTS].concat().join(", ");
                format!("A {name} hook cannot pass mail to the model. Use one of: {usable}")
            }
            [None, _] => {
                "--hook needs the host's event on stdin: JSON with a hook_event_name".into()
            }
        };
        Err(Code::InvalidArgument.error(problem))
    }

    pub fn answer(&self, messages: &[Message], left: u64) -> Outcome {
        let mut text = String::from(
            "Intercom mail from other agents. Whoever asks is waiting: answer with the intercom reply tool and the message's id.",
        );
        if left > 0 {
            _ = write!(text, " {left} more unread: call the intercom inbox tool.");
        }
        for message in messages {
            _ = write!(
                text,
                "\n\n{}\n{}",
                anstream::adapter::strip_str(&message::heading(message)),
                message::body(message)
            );
        }
        terminal::write_json(&match self {
            Self::Context(event) => {
                json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})
            }
            Self::Stop | Self::Subagent => json!({"decision": "block", "reason": text}),
        })
    }
}
