//! A named mailbox's mail, which is not pushed: its consumers are told how much waits, and fetch it.

use super::Value;
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame};

/// How much waits in a named mailbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unread {
    pub waiting: u64,
    /// How many of the waiting messages are asks.
    pub asks: u64,
}

/// `mail`: what waits has changed. If a reply has just come, `reply_to` is the ask that it answers.
#[derive(Debug)]
pub struct MailWaiting<'a> {
    pub unread: Unread,
    pub reply_to: Option<Text<'a>>,
}

impl<'a> MailWaiting<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [waiting, asks, reply_to] = frame.fields(["waiting", "asks", "replyTo"]);
        let unread = Unread {
            waiting: waiting.count()?,
            asks: asks.count()?,
        };
        Some(Self {
            unread,
            reply_to: reply_to.text(),
        })
    }
}

impl ToJson for MailWaiting<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "mail", |frame| {
            frame
                .add("waiting", self.unread.waiting)
                .add("asks", self.unread.asks);
            frame.add("replyTo", &self.reply_to);
        });
    }
}

/// `take`: has the oldest messages delivered, up to `bytes` but at least one. [`Fetched`] follows them.
#[derive(Debug)]
pub struct Fetch<'a> {
    pub request_id: Text<'a>,
    pub bytes: u64,
    /// Fetches only replies to this message.
    pub reply_to: Option<Text<'a>>,
}

impl<'a> Fetch<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, bytes, reply_to] = frame.fields(["requestId", "bytes", "replyTo"]);
        Some(Self {
            request_id: request_id.text()?,
            bytes: bytes.count()?,
            reply_to: reply_to.text(),
        })
    }
}

impl ToJson for Fetch<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "take", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("bytes", self.bytes)
                .add("replyTo", &self.reply_to);
        });
    }
}

/// `taken`.
#[derive(Debug)]
pub struct Fetched<'a> {
    pub request_id: Text<'a>,
}

impl<'a> Fetched<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id] = frame.fields(["requestId"]);
        Some(Self {
            request_id: request_id.text()?,
        })
    }
}

impl ToJson for Fetched<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "taken", |frame| {
            frame.add("requestId", &self.request_id);
        });
    }
}
