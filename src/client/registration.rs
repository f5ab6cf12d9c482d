//! What a session says about itself when it connects.

use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::frames::SessionInfo;
use crate::wire::write::Json;

/// Who a session is. The records go out as they were written, unknown fields included.
#[derive(Debug, Clone)]
pub struct Registration {
    /// The session's record, without an id.
    pub session: Json,
    /// Stays the same when the session resumes.
    pub role: Role,
    /// A child's claim to a supervisor, which the broker judges.
    pub supervisor: Option<Json>,
    /// The secret that identifies the sender across reconnects and signs its capabilities.
    pub owner_token: Option<Text<'static>>,
    /// Goes into every message.
    pub source: Option<Json>,
}

impl Registration {
    /// That of a session with no supervisor, owner token or source.
    pub fn new(session: &SessionInfo, role: Role) -> Self {
        Self {
            session: Json::of(session),
            role,
            supervisor: None,
            owner_token: None,
            source: None,
        }
    }

    /// The error for one that a broker would hang up on.
    pub fn invalid() -> Error {
        Code::InvalidArgument.error(
            "Invalid registration: cwd and model must be strings; pid, startedAt and lastActivity numbers; and name, \
             status, group and the owner token strings if given",
        )
    }
}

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
    /// An unlisted session that says when a pi session's model reads a message.
    Companion {
        /// That session's id.
        of: Text<'static>,
    },
    /// Gets its group's messages for other machines.
    Bridge,
    /// An unlisted session that is told of every change in any group.
    Mirror,
    /// Stands for a session of the other broker, and is an agent to ours.
    Mirrored,
    /// Stands for a session on another machine, whose own broker keeps its asks.
    Proxy {
        /// The id that it has on this machine.
        id: Text<'static>,
        /// Whether the session is in listings and broadcasts.
        listed: bool,
    },
}

impl Role {
    pub(super) fn is_listed(&self) -> bool {
        match self {
            Self::Agent | Self::Mirrored => true,
            Self::Consumer { listed, .. } | Self::Proxy { listed, .. } => *listed,
            Self::Command | Self::Companion { .. } | Self::Bridge | Self::Mirror => false,
        }
    }
}
