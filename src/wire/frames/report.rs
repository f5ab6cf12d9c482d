//! What a recipient and the broker tell each other about one message.

use super::Value;
use crate::wire::Text;
use crate::wire::write::{Fields, ToJson, write_frame};

/// Names a message to its recipient.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received<'a> {
    /// The id in the message's `from`.
    pub session_id: Text<'a>,
    pub message_id: Text<'a>,
}

impl<'a> Received<'a> {
    fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, message_id] = frame.fields(["sessionId", "messageId"]);
        Some(Self {
            session_id: session_id.text()?,
            message_id: message_id.text()?,
        })
    }

    fn write(&self, frame: &mut Fields<'_>) {
        frame
            .add("sessionId", &self.session_id)
            .add("messageId", &self.message_id);
    }

    pub fn borrowed(&self) -> Received<'_> {
        Received {
            session_id: self.session_id.borrowed(),
            message_id: self.message_id.borrowed(),
        }
    }

    pub fn owned(&self) -> Received<'static> {
        Received {
            session_id: self.session_id.owned(),
            message_id: self.message_id.owned(),
        }
    }
}

/// What a recipient has done with a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Progress {
    /// It has the message, and has given it to no listener.
    Arrived,
    /// Its listener has had the message, and keeps it for a model that has not read it.
    Kept,
    /// A command is working on it. That counts as read, but it is delivered again if the recipient dies first.
    Started,
    Read,
    /// It will not read the message, which should wait for another session.
    Requeued,
    /// It has dropped the message unread, as the broker asked.
    Dropped,
}

/// `report`.
#[derive(Debug, Clone)]
pub struct Report<'a> {
    pub message: Received<'a>,
    pub progress: Progress,
}

impl<'a> Report<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [progress] = frame.fields(["progress"]);
        Some(Self {
            message: Received::read(frame)?,
            progress: progress.text()?.parse()?,
        })
    }
}

impl ToJson for Report<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "report", |frame| {
            self.message
                .write(frame.add("progress", <&str>::from(self.progress)));
        });
    }
}

/// `withdraw`: the message must not be read any more. The recipient reports whether it has dropped it or read it.
#[derive(Debug)]
pub struct Withdraw<'a> {
    pub message: Received<'a>,
    /// The number that it went out with, if any.
    pub seq: Option<u64>,
}

impl<'a> Withdraw<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [seq] = frame.fields(["seq"]);
        Some(Self {
            message: Received::read(frame)?,
            seq: seq.count(),
        })
    }
}

impl ToJson for Withdraw<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "withdraw", |frame| {
            self.message.write(frame.add("seq", self.seq))
        });
    }
}

/// `ask_ended`: nobody waits any more for the reply to an ask that the recipient has read.
#[derive(Debug)]
pub struct AskEnded<'a>(pub Received<'a>);

impl<'a> AskEnded<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        Received::read(frame).map(Self)
    }
}

impl ToJson for AskEnded<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "ask_ended", |frame| self.0.write(frame));
    }
}
