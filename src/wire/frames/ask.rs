//! How an asker waits, and how its wait ends.

use super::{Value, flag};
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame, write_object};

/// How an asker waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    /// For how much longer.
    pub ms: u64,
    /// Whether it answers nothing meanwhile.
    pub blocking: bool,
    /// Whether it sends no `cancel_ask`, so that only its status shows when it has given up.
    pub by_status: bool,
    /// Whether it takes a reply from each recipient, so that the ask can go to everyone.
    pub each: bool,
}

impl Wait {
    /// How long the extension waits for the answer to an ask.
    pub const DEFAULT_MS: u64 = 10 * 60 * 1000;
    /// What `expectsReply` means when nothing more is said.
    pub const IMPLIED: Self = Self {
        ms: Self::DEFAULT_MS,
        blocking: true,
        by_status: true,
        each: false,
    };

    pub(super) fn read(wait: Value<'_>) -> Option<Self> {
        if wait.is_absent() {
            return None;
        }
        let [ms, blocking, by_status, each] = wait.fields(["ms", "blocking", "byStatus", "each"]);
        Some(Self {
            ms: ms.count()?,
            blocking: blocking.boolean()?,
            by_status: by_status.boolean()?,
            each: each.is_true(),
        })
    }
}

impl ToJson for Wait {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("ms", self.ms)
                .add("blocking", self.blocking)
                .add("byStatus", self.by_status)
                .add("each", flag(self.each));
        });
    }
}

/// `cancel_ask`: the asker has stopped waiting. Our client and pi's send it.
#[derive(Debug)]
pub struct CancelAsk<'a> {
    pub message_id: Text<'a>,
    /// `aborted`: it takes the question back, and has not merely run out of time.
    pub is_aborted: bool,
}

impl<'a> CancelAsk<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [message_id, aborted] = frame.fields(["messageId", "aborted"]);
        Some(Self {
            is_aborted: aborted.is_true(),
            message_id: message_id.text()?,
        })
    }
}

impl ToJson for CancelAsk<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "cancel_ask", |frame| {
            frame
                .add("messageId", &self.message_id)
                .add("aborted", flag(self.is_aborted));
        });
    }
}

/// `peer_disconnected`: a newer Atomic's broker says that the recipient of an ask has left.
#[derive(Debug)]
pub struct RecipientLeft<'a> {
    /// The ask's id.
    pub reply_to: Text<'a>,
    pub session_id: Text<'a>,
    pub name: Option<Text<'a>>,
}

impl<'a> RecipientLeft<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [reply_to, session_id, name] = frame.fields(["replyTo", "peerSessionId", "peerName"]);
        Some(Self {
            reply_to: reply_to.text()?,
            session_id: session_id.text()?,
            name: name.text(),
        })
    }
}
