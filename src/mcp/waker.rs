//! Each host's way to start a turn, behind one face.

use crate::driver::async_client::Batch;
use crate::hosts::activity::Turn;
use crate::hosts::hook_socket::Call;
use crate::hosts::{claude, codex};

/// What can wake a session.
pub enum Waker {
    /// Nothing can.
    None,
    Claude(claude::Session),
    Codex(Box<codex::Thread>),
    /// Our plugin, through the hook with which it waits for a hint.
    Opencode(Option<Call>),
}

impl Waker {
    pub fn can_wake(&self) -> bool {
        match self {
            Self::None => false,
            Self::Claude(session) => session.can_be_woken(),
            Self::Codex(thread) => thread.can_be_woken(),
            Self::Opencode(_) => true,
        }
    }

    /// Whether only the host can say that a turn is over. Mail that Codex got while it ended one would start no other.
    pub fn tells_when_idle(&self) -> bool {
        matches!(self, Self::Codex(thread) if thread.can_be_woken())
    }

    /// Whether [`Self::write`] would take mail now.
    pub fn has_room(&self, turn: Turn) -> bool {
        match self {
            Self::Claude(session) => session.has_room(turn),
            Self::Codex(_) => true,
            Self::None | Self::Opencode(_) => false,
        }
    }

    /// Gives mail to the host, and returns what that is doing now, if it has said. What it does not take stays unread.
    pub async fn write(&mut self, text: &str, batch: Batch, turn: Turn) -> Option<Turn> {
        match self {
            Self::Claude(session) => session.write(text, batch, turn).await,
            Self::Codex(thread) => {
                thread.write(text).await?;
                batch.ack();
                return Some(Turn::Working);
            }
            Self::None | Self::Opencode(_) => {}
        }
        None
    }

    /// What the host has not taken in yet will not be: the conversation or the agent's name has changed.
    pub fn give_up_queued(&mut self) {
        if let Self::Claude(session) = self {
            session.give_up_queued();
        }
    }

    /// Waits for the host's word on what it is doing, of which hooks know too little. `None`: its user has left.
    pub async fn watch(&mut self, turn: Turn) -> Option<Turn> {
        match self {
            Self::Claude(session) => Some(session.watch(turn).await),
            Self::Codex(thread) => thread.watch(turn).await,
            Self::None | Self::Opencode(_) => std::future::pending().await,
        }
    }
}
