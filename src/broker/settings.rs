//! What config.json can change about routing.

use super::mailbox::Mailbox;
use crate::time::{DAY_MS, Millis, WEEK_MS};
use crate::wire::MIB;

/// The broker's settings, which stay as they are while it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether the start of an id is a target.
    pub id_prefixes: bool,
    /// How long an asked session may sit idle after a turn before the ask is ended.
    pub unanswered_ask_ms: Option<Millis>,
    /// How long mail is held, if not a day for an agent and a week for a named mailbox. 0 holds none.
    pub mail_ms: Option<Millis>,
    /// How many messages are held for one session.
    pub mail_per_recipient: usize,
    /// How many bytes are held in all. One session can have half.
    pub mail_bytes: usize,
    /// How large the history can get; 0 keeps none.
    pub history_bytes: u64,
    /// After how many exchanges with no other work between them models are braked; 0 is never.
    pub loop_limit: u32,
}

impl Settings {
    /// Whether mail waits for a recipient that is away. If not, only a mailbox with a listed consumer takes any, and
    /// nothing is stored.
    pub fn holds_mail(&self) -> bool {
        self.mail_ms != Some(0)
    }

    /// How long a message waits in this mailbox, unless its sender says.
    pub fn mail_lifetime(&self, mailbox: &Mailbox) -> Millis {
        match self.mail_ms {
            Some(1..) if mailbox.is_human() => WEEK_MS,
            Some(lifetime) => lifetime,
            None if mailbox.is_named() => WEEK_MS,
            None => DAY_MS,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            id_prefixes: true,
            unanswered_ask_ms: None,
            mail_ms: None,
            mail_per_recipient: 1000,
            mail_bytes: 64 * MIB,
            history_bytes: 16 * MIB as u64,
            loop_limit: 20,
        }
    }
}
