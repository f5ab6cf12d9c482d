//! A message on its way from the broker to its recipient.

use super::{Scanned, Scanner, Value, flag};
use crate::wire::Text;
use crate::wire::record::{Draft, Message, Session};
use crate::wire::write::{Json, ToJson, write_frame};

const SUPERVISOR_CHANNEL: &str = "supervisor";

/// `message`, as the broker writes it. The fields are those of [`Incoming`].
pub struct MessageFrame<'a, M> {
    pub from: &'a Json,
    pub message: M,
    pub from_child: bool,
    pub seq: Option<u64>,
    pub confirm: bool,
    pub mail: Option<Text<'a>>,
}

impl<'a, M> MessageFrame<'a, M> {
    /// The frame with nothing but what every client knows.
    pub fn plain(from: &'a Json, message: M) -> Self {
        Self {
            from,
            message,
            from_child: false,
            seq: None,
            confirm: false,
            mail: None,
        }
    }

    /// The same frame around another message.
    pub fn with<N>(self, message: N) -> MessageFrame<'a, N> {
        let Self {
            from,
            from_child,
            seq,
            confirm,
            mail,
            ..
        } = self;
        MessageFrame {
            from,
            message,
            from_child,
            seq,
            confirm,
            mail,
        }
    }
}

/// The text of a valid message, as its recipient gets it.
#[derive(Clone, Copy)]
pub struct MessageText<'a> {
    pub json: &'a [u8],
    pub is_redelivered: bool,
}

impl ToJson for MessageText<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.json);
        if self.is_redelivered {
            out.pop();
            out.extend_from_slice(br#","redelivered":true}"#);
        }
    }
}

impl<M: ToJson> ToJson for MessageFrame<'_, M> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "message", |frame| {
            frame.add("from", self.from);
            if self.from_child {
                frame.add("channel", SUPERVISOR_CHANNEL);
            }
            frame
                .add("seq", self.seq)
                .add("confirm", flag(self.confirm))
                .add("mail", &self.mail);
            // The message comes last, so that a large one can be queued without a copy.
            frame.add("message", &self.message);
        });
    }
}

/// `message`, as a client reads it.
#[derive(Debug)]
pub struct Incoming<'a> {
    pub from: Session<'a>,
    pub message: Message<'a>,
    /// Whether it came over the supervisor channel.
    pub from_child: bool,
    /// Present if the sender keeps it until the receipt. It grows with each message of that sender.
    pub seq: Option<u64>,
    /// Whether the sender waits for the receipt.
    pub confirm: bool,
    /// Present if it has no `seq` and the broker wants an ack, which names it by this key.
    pub mail: Option<Text<'a>>,
}

/// The fields of a frame that may turn out to be a `message`.
#[derive(Default)]
pub struct IncomingFields<'a> {
    from: Option<Session<'a>>,
    message: Option<Message<'a>>,
    channel: Value<'a>,
    seq: Value<'a>,
    confirm: Value<'a>,
    mail: Value<'a>,
}

impl<'a> IncomingFields<'a> {
    /// Consumes the value and returns true, if the key is one of these fields.
    pub fn scan_field(&mut self, key: &[u8], scanner: &mut Scanner<'a>) -> Scanned<bool> {
        match key {
            b"from" => self.from = Session::scan_registered(scanner)?,
            b"message" => self.message = Draft::scan(scanner)?.into_message(),
            b"channel" => self.channel = scanner.value()?,
            b"seq" => self.seq = scanner.value()?,
            b"confirm" => self.confirm = scanner.value()?,
            b"mail" => self.mail = scanner.value()?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn check(self) -> Option<Incoming<'a>> {
        let from_child = !self.channel.is_absent();
        if from_child && self.channel.text()? != *SUPERVISOR_CHANNEL {
            return None;
        }
        Some(Incoming {
            from: self.from?,
            message: self.message?,
            from_child,
            seq: self.seq.count(),
            confirm: self.confirm.is_true(),
            mail: self.mail.text(),
        })
    }
}
