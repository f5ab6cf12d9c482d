//! What a session says about itself when it connects.

use crate::wire::Text;

/// What a session is to its broker. Only our broker knows any role but the first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// A listed session with no named mailbox.
    Agent,
    /// Fetches from the named mailbox that has the session's name.
    Consumer {
        /// The mailbox's group, which stays when the session joins another.
        mailbox_group: Text<'static>,
        /// Whether the session is in listings and broadcasts.
        listed: bool,
    },
    /// An unlisted session with no named mailbox.
    Command,
    /// Gets its group's messages for other machines.
    Bridge,
    /// Stands for a session on another machine, whose own broker keeps its asks.
    Proxy {
        /// The id that it has on this machine.
        id: Text<'static>,
        /// Whether the session is in listings and broadcasts.
        listed: bool,
    },
}
