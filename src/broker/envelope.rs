//! A send that is well formed.

use super::connections::{ConnectionId, Dialect};
use super::keys::DedupKey;
use super::sessions::Sessions;
use crate::error::{Code, Error};
use crate::wire::frames::{Extras, Send, SendIds, Wait};
use crate::wire::json::Str;
use crate::wire::record::{INVALID_MESSAGE, Message};
use crate::wire::{LimitError, Text};

pub struct Envelope<'a> {
    pub sender: ConnectionId,
    pub dialect: Dialect,
    pub to: Str<'a>,
    pub to_supervisor: bool,
    pub message: Message<'a>,
    pub ids: SendIds<'a>,
    /// The number of the call, if the sender's client is ours.
    pub seq: Option<u64>,
    pub extras: Extras<'a>,
    /// Whether to hold it for a name that has not been seen.
    pub hold: bool,
    pub replaces: Option<Text<'a>>,
}

/// The number of a send's call, if the sender's client is ours.
pub fn call_number(ids: SendIds<'_>, dialect: Dialect) -> Option<u64> {
    if dialect != Dialect::Native {
        return None;
    }
    ids.attempt_id?.text().parse()
}

impl<'a> Envelope<'a> {
    /// Fails with the first of a send's problems, in the protocol's order.
    pub fn check(sender: ConnectionId, dialect: Dialect, send: Send<'a>) -> Result<Self, Error> {
        let invalid = |reason| Err(Code::InvalidArgument.error(reason));
        let ids = send.ids();
        if !send.attempt_id.is_absent() && ids.attempt_id.is_none() {
            return invalid("Invalid attemptId format");
        }
        let (Some(to), Some(message)) = (send.to.string(), send.message.into_message()) else {
            return invalid(INVALID_MESSAGE);
        };
        if !send.channel.is_absent() {
            return invalid("Invalid channel");
        }
        LimitError::check_send(&to.text(), &message.id.text())?;
        LimitError::check_depth("Message", send.depth)?;
        let is_native = dialect == Dialect::Native;
        Ok(Self {
            hold: is_native && send.hold,
            replaces: if is_native { send.replaces } else { None },
            sender,
            dialect,
            to,
            to_supervisor: send.to_supervisor,
            message,
            ids,
            seq: call_number(ids, dialect),
            extras: send.extras,
        })
    }

    pub fn is_ask(&self) -> bool {
        self.message.body.is_ask()
    }

    /// The session in whose name the message goes out.
    pub fn author(&self, sessions: &Sessions) -> ConnectionId {
        match self.message.body.reply_to {
            Some(_) => sessions.replier_for(self.sender),
            None => self.sender,
        }
    }

    /// Fails unless this is the same message as the one that used its id before, with that signature.
    pub fn check_repeat(&self, earlier_signature: u64, own: DedupKey) -> Result<(), Error> {
        if earlier_signature != own.signature {
            return Err(Error::id_reused(
                &self.message.id.text(),
                "was already delivered",
            ));
        }
        Ok(())
    }

    /// How the sender waits, if it does. Only our own client says.
    pub fn wait(&self) -> Option<Wait> {
        match self.dialect {
            Dialect::Native => self.extras.wait,
            _ if self.is_ask() => Some(Wait::IMPLIED),
            _ => None,
        }
    }
}
