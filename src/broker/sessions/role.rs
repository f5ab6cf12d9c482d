//! What a session is for.

use std::sync::Arc;

use crate::address::group;
use crate::broker::mailbox::Mailbox;
use crate::wire::Text;
use crate::wire::frames::Register;

#[derive(Debug, PartialEq, Eq)]
pub enum Role {
    /// An ordinary session. It is listed, and messages are pushed to it.
    Agent,
    /// It fetches a named mailbox's mail. All that comes for it goes to the mailbox, except the reply that an unlisted
    /// one waits for. The listed one can be asked, and replies from the others go out in its name.
    Consumer {
        mailbox: Arc<Mailbox>,
        is_listed: bool,
    },
    /// A command without a name. It is unlisted, and takes only the replies to its open asks. Other replies to it wait
    /// in the named mailbox `cli`.
    Command,
    /// It is unlisted, runs in the process of the pi session with this id, and says when that one's model reads.
    Companion { of: Text<'static> },
    /// The unlisted session through which `intercom link` takes a group's messages for other machines.
    Bridge,
    /// It stands for a session on another machine.
    Proxy { is_listed: bool },
}

impl Role {
    pub fn of(register: &Register<'_>) -> Self {
        let Some(hello) = &register.native else {
            return Self::Agent;
        };
        let is_listed = !hello.is_unlisted;
        if hello.is_bridge {
            return Self::Bridge;
        }
        if let Some(id) = &hello.companion_of {
            return Self::Companion { of: id.owned() };
        }
        if hello.proxy_for.is_some() {
            return Self::Proxy { is_listed };
        }
        if let Some(group) = &hello.mailbox_group
            && let Some(name) = register.session.name
        {
            let mailbox = Mailbox::named(name.text().owned(), group::normalize(Some(group)));
            return Self::Consumer { mailbox, is_listed };
        }
        if is_listed {
            Self::Agent
        } else {
            Self::Command
        }
    }

    /// Whether it is in listings, broadcasts and the history's joins and departures.
    pub fn is_listed(&self) -> bool {
        match self {
            Self::Agent => true,
            Self::Consumer { is_listed, .. } | Self::Proxy { is_listed } => *is_listed,
            Self::Command | Self::Companion { .. } | Self::Bridge => false,
        }
    }

    pub fn is_proxy(&self) -> bool {
        matches!(self, Self::Proxy { .. })
    }

    /// A consumer's mailbox, which stays in its group when the consumer moves to another.
    pub fn named_mailbox(&self) -> Option<&Arc<Mailbox>> {
        match self {
            Self::Consumer { mailbox, .. } => Some(mailbox),
            _ => None,
        }
    }

    /// Like [`Self::named_mailbox`], if the consumer is the listed one.
    pub fn listed_mailbox(&self) -> Option<&Arc<Mailbox>> {
        match self {
            Self::Consumer {
                mailbox,
                is_listed: true,
            } => Some(mailbox),
            _ => None,
        }
    }
}
