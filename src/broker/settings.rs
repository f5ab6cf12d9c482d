//! What config.json can change about routing.

use crate::time::{Millis, Now};
use crate::wire::MIB;

/// The broker's settings, which stay as they are while it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether the start of an id is a target.
    pub id_prefixes: bool,
    /// How long an asked session may sit idle after a turn before the ask is ended.
    pub unanswered_ask_ms: Option<Millis>,
    /// How long mail is held; 0 holds none.
    pub mail_ms: Millis,
    /// How many messages are held for one session.
    pub mail_per_recipient: usize,
    /// How many bytes are held in all. One session can have half.
    pub mail_bytes: usize,
    /// How large the history can get; 0 keeps none.
    pub history_bytes: u64,
}

impl Settings {
    /// Whether mail waits for a recipient that is away. If not, only a mailbox with a listed consumer takes any, and
    /// nothing is stored.
    pub fn holds_mail(&self) -> bool {
        self.mail_ms > 0
    }

    /// When mail that is held from now on is given up, by the wall clock.
    pub fn expiry(&self, now: Now) -> Millis {
        now.unix.saturating_add(self.mail_ms)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            id_prefixes: true,
            unanswered_ask_ms: None,
            mail_ms: 60 * 60 * 1000,
            mail_per_recipient: 1000,
            mail_bytes: 64 * MIB,
            history_bytes: 16 * MIB as u64,
        }
    }
}
