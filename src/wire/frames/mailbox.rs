//! A named mailbox's mail, which is not pushed: its consumers are told how much waits, and fetch it.

use super::{Value, flag};
use crate::wire::Text;
use crate::wire::write::{ToJson, write_frame};

/// How much waits in a named mailbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unread {
    pub waiting: u64,
    /// How many of the waiting messages are asks.
    pub asks: u64,
    /// How many have the priority `fyi`.
    pub fyi: u64,
    /// How many have the priority `urgent`.
    pub urgent: u64,
}

/// `mail`: what waits has changed. If a reply has just come, `reply_to` is the ask that it answers.
#[derive(Debug)]
pub struct MailWaiting<'a> {
    pub unread: Unread,
    pub reply_to: Option<Text<'a>>,
}

impl<'a> MailWaiting<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [waiting, asks, fyi, urgent, reply_to] =
            frame.fields(["waiting", "asks", "fyi", "urgent", "replyTo"]);
        let unread = Unread {
            waiting: waiting.count()?,
            asks: asks.count()?,
            fyi: fyi.count().unwrap_or(0),
            urgent: urgent.count().unwrap_or(0),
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
            if self.unread.fyi > 0 {
                frame.add("fyi", self.unread.fyi);
            }
            if self.unread.urgent > 0 {
                frame.add("urgent", self.unread.urgent);
            }
            frame.add("replyTo", &self.reply_to);
        });
    }
}

/// `take`: has some of the waiting messages delivered. [`Fetched`] follows them.
#[derive(Debug)]
pub struct Fetch<'a> {
    pub request_id: Text<'a>,
    pub selection: Selection<'a>,
}

/// Which messages a fetch is for. Urgent ones come first, and then the oldest.
#[derive(Debug, Clone, Default)]
pub struct Selection<'a> {
    /// Up to this size, but at least one message.
    pub bytes: u64,
    /// At most this many.
    pub count: Option<u64>,
    /// Only replies to this message.
    pub reply_to: Option<Text<'a>>,
    /// Only the messages with this id.
    pub message_id: Option<Text<'a>>,
    /// None at all, if all that wait have the priority `fyi`.
    pub would_wake: bool,
    /// They come as copies, and stay unread.
    pub is_peek: bool,
}

impl<'a> Fetch<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, bytes, count, reply_to, wakes, peek] =
            frame.fields(["requestId", "bytes", "count", "replyTo", "wakes", "peek"]);
        let selection = Selection {
            bytes: bytes.count()?,
            count: count.count(),
            reply_to: reply_to.text(),
            message_id: frame.fields(["messageId"])[0].text(),
            would_wake: wakes.is_true(),
            is_peek: peek.is_true(),
        };
        Some(Self {
            request_id: request_id.text()?,
            selection,
        })
    }
}

impl ToJson for Fetch<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "take", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("bytes", self.selection.bytes)
                .add("count", self.selection.count)
                .add("replyTo", &self.selection.reply_to)
                .add("messageId", &self.selection.message_id)
                .add("wakes", flag(self.selection.would_wake))
                .add("peek", flag(self.selection.is_peek));
        });
    }
}

/// `taken`.
#[derive(Debug)]
pub struct Fetched<'a> {
    pub request_id: Text<'a>,
    /// Why the store could not be read, so that mail may be missing.
    pub problem: Option<Text<'a>>,
}

impl<'a> Fetched<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, problem] = frame.fields(["requestId", "problem"]);
        Some(Self {
            request_id: request_id.text()?,
            problem: problem.text(),
        })
    }
}

impl ToJson for Fetched<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "taken", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("problem", &self.problem);
        });
    }
}
