//! What an agent is doing, as its hooks and its host tell it.

use super::event::Step;
use crate::address::presence::{BLOCKED, CANNOT_BE_WOKEN};

/// Where an agent is in its work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Turn {
    /// Between turns.
    #[default]
    Idle,
    /// In a call of its model or of a tool.
    Working,
    /// Waiting for its user's leave to run a tool.
    Blocked,
}

/// A turn and its running tools.
#[derive(Debug, Default)]
pub struct Activity {
    turn: Turn,
    /// The oldest first. A tool that was refused stays here until the turn ends, as no hook tells of that.
    tools: Vec<String>,
    /// What the main agent was doing when a subagent needed a permission. That may be nothing.
    before_subagent_prompt: Option<Turn>,
}

impl Activity {
    /// Where the agent is in its work.
    pub fn turn(&self) -> Turn {
        self.turn
    }

    /// Whether a tool of this name is running.
    pub fn is_running(&self, tool: &str) -> bool {
        self.tools.iter().any(|it| it == tool)
    }

    /// Takes the host's word for it.
    pub fn set(&mut self, turn: Turn) {
        self.turn = turn;
        if turn == Turn::Idle {
            self.tools.clear();
        }
    }

    /// Follows an event of the main agent. The end of a turn is not among them, as a hook may put that off.
    pub fn follow(&mut self, step: Step, tool: Option<&str>) {
        if matches!(step, Step::TurnStart | Step::ToolStart | Step::TurnEnd) {
            self.before_subagent_prompt = None;
        }
        match step {
            Step::TurnStart => {
                self.tools.clear();
                self.turn = Turn::Working;
            }
            Step::ToolStart => {
                self.tools.extend(tool.map(String::from));
                self.turn = Turn::Working;
            }
            Step::ToolEnd => {
                if let Some(index) = self.tools.iter().rposition(|it| Some(&**it) == tool) {
                    self.tools.remove(index);
                }
                self.turn = Turn::Working;
            }
            Step::PermissionPrompt => self.turn = Turn::Blocked,
            Step::PermissionAnswer | Step::ModelCall => self.turn = Turn::Working,
            Step::Idle => self.set(Turn::Idle),
            Step::SessionStart
            | Step::ResultsKept
            | Step::TurnEnd
            | Step::Wait
            | Step::Replaced
            | Step::Other => {}
        }
    }

    /// Follows an event of a subagent, whose permission prompts hold up the whole session.
    pub fn follow_subagent(&mut self, step: Step) {
        match step {
            Step::PermissionPrompt => {
                self.before_subagent_prompt.get_or_insert(self.turn);
                self.turn = Turn::Blocked;
            }
            Step::PermissionAnswer | Step::ToolEnd => {
                if let Some(earlier) = self.before_subagent_prompt.take() {
                    self.turn = earlier;
                } else if self.turn == Turn::Blocked {
                    self.turn = Turn::Working;
                }
            }
            _ => {}
        }
    }

    /// The session's status.
    pub fn status(&self, can_be_woken: bool) -> String {
        let mut status = match (self.turn, self.tools.last()) {
            (Turn::Idle, _) => "idle".into(),
            (Turn::Blocked, _) => BLOCKED.into(),
            (Turn::Working, None) => "working".into(),
            (Turn::Working, Some(tool)) => format!("tool:{tool}"),
        };
        if !can_be_woken {
            status.push_str(CANNOT_BE_WOKEN);
        }
        status
    }
}
