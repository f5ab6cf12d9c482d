//! A message on its way from its sender to the broker, and the broker's answer.

use super::{Refusal, Scanned, Scanner, Value, Wait, flag, items};
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::record::{Body, Draft};
use crate::wire::write::{Fields, Json, ToJson, object, write_frame, write_object};

/// `send` or `supervisor_send`, as the broker reads it. The fields are unchecked, as a wrong one is answered.
#[derive(Debug, Default)]
pub struct Send<'a> {
    pub to_supervisor: bool,
    pub to: Value<'a>,
    pub message: Draft<'a>,
    pub attempt_id: Value<'a>,
    pub channel: Value<'a>,
    pub extras: Extras<'a>,
    /// Whether to hold it for a name that has not been seen.
    pub hold: bool,
    /// The id of a message that is withdrawn if this one is accepted.
    pub replaces: Option<Text<'a>>,
    /// The deepest nesting in the frame.
    pub depth: usize,
}

impl<'a> Send<'a> {
    /// Consumes a field's value, and keeps it if a send has that field.
    pub(in crate::wire) fn scan_field(
        &mut self,
        key: &[u8],
        scanner: &mut Scanner<'a>,
    ) -> Scanned<()> {
        match key {
            b"to" => self.to = scanner.value()?,
            b"message" => self.message = Draft::scan(scanner)?,
            b"attemptId" => self.attempt_id = scanner.value()?,
            b"channel" => self.channel = scanner.value()?,
            b"hold" => self.hold = scanner.value()?.is_true(),
            b"replaces" => self.replaces = scanner.value()?.text(),
            b"extras" => self.extras = Extras::scan(scanner)?,
            _ => drop(scanner.value()?),
        }
        Ok(())
    }

    pub fn ids(&self) -> SendIds<'a> {
        SendIds {
            message_id: self.message.id.string(),
            attempt_id: self.attempt_id.string(),
        }
    }
}

/// [`Send`], as a client writes it. The content is copied as it was scanned.
pub struct SendFrame<'a> {
    pub to_supervisor: bool,
    pub to: Str<'a>,
    pub id: &'a Text<'a>,
    pub timestamp: u64,
    pub body: &'a Body<'a>,
    pub source: Option<&'a Json>,
    pub attempt_id: u64,
    pub hold: bool,
    pub replaces: Option<&'a Text<'a>>,
}

impl ToJson for SendFrame<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let message = object(|message| {
            message
                .add("id", self.id)
                .add("timestamp", self.timestamp)
                .add("replyTo", self.body.reply_to)
                .add("expectsReply", self.body.expects_reply)
                .add("replyError", self.body.reply_error)
                .add("priority", self.body.priority())
                .add("expiresInMs", self.body.expires_in_ms.count())
                .add("source", self.source)
                .add("content", self.body.content.json);
        });
        let kind = if self.to_supervisor {
            "supervisor_send"
        } else {
            "send"
        };
        write_frame(out, kind, |frame| {
            frame
                .add("to", self.to)
                .add("message", &message)
                .add("hold", flag(self.hold))
                .add("replaces", self.replaces)
                .add("attemptId", Digits(self.attempt_id));
        });
    }
}

/// A number that is written as a string.
struct Digits(u64);

impl ToJson for Digits {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.0.write_json(out);
        out.push(b'"');
    }
}

/// The text of a [`SendFrame`], with the [`Extras`] that differ each time that it is written.
pub struct WithExtras<'a> {
    pub send: &'a Json,
    pub extras: Extras<'a>,
}

impl ToJson for WithExtras<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |frame| {
            frame.extend(self.send).add("extras", &self.extras);
        });
    }
}

/// The `extras` field of a send, which only our client writes.
#[derive(Debug, Default)]
pub struct Extras<'a> {
    /// The sender's oldest call that has no answer yet.
    pub oldest: u64,
    /// Present for an ask that is still open.
    pub wait: Option<Wait>,
    /// Whether the receipt is wanted at once.
    pub confirm: bool,
    /// Marks a message that was delivered to this session, has no receipt yet, and is being sent again.
    pub copy_for: Option<Text<'a>>,
}

impl<'a> Extras<'a> {
    fn scan(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let [oldest, wait, confirm, copy_for] =
            scanner.fields(["oldest", "wait", "confirm", "copyFor"])?;
        Ok(Self {
            oldest: oldest.count().unwrap_or(u64::MAX),
            wait: Wait::read(wait),
            confirm: confirm.is_true(),
            copy_for: copy_for.text(),
        })
    }
}

impl ToJson for Extras<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields.add("oldest", self.oldest).add("wait", self.wait);
            fields
                .add("confirm", flag(self.confirm))
                .add("copyFor", &self.copy_for);
        });
    }
}

/// The fields by which a client knows which send an answer is for.
#[derive(Debug, Clone, Copy)]
pub struct SendIds<'a> {
    pub message_id: Option<Str<'a>>,
    pub attempt_id: Option<Str<'a>>,
}

/// [`SendIds`] that outlast their frame, as they were written.
pub struct OwnedSendIds {
    message_id: Option<String>,
    attempt_id: Option<String>,
}

impl OwnedSendIds {
    pub fn borrowed(&self) -> SendIds<'_> {
        SendIds {
            message_id: self.message_id.as_deref().and_then(Str::of),
            attempt_id: self.attempt_id.as_deref().and_then(Str::of),
        }
    }
}

impl SendIds<'_> {
    pub fn owned(&self) -> OwnedSendIds {
        OwnedSendIds {
            message_id: self.message_id.map(|id| id.raw().into()),
            attempt_id: self.attempt_id.map(|id| id.raw().into()),
        }
    }

    pub(super) fn write(&self, frame: &mut Fields<'_>) {
        match self.message_id {
            Some(id) => frame.add("messageId", id),
            None => frame.add("messageId", "unknown"),
        };
        frame.add("attemptId", self.attempt_id);
    }
}

/// `delivered`, as the broker writes it.
pub struct Delivered<'a> {
    pub ids: SendIds<'a>,
    /// Only for our client.
    pub to: Option<DeliveredTo<'a>>,
    /// Only for our client, and only of a send to everyone.
    pub recipients: &'a [Reached<'a>],
}

/// What became of a send to everyone for one session.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reached<'a> {
    pub id: Text<'a>,
    pub name: Option<Text<'a>>,
    pub refusal: Option<Refusal<'a>>,
}

impl<'a> Reached<'a> {
    pub fn read_all(recipients: Value<'a>) -> Option<Vec<Self>> {
        items(recipients, Self::read)
    }

    fn read(recipient: Value<'a>) -> Option<Self> {
        let [id, name] = recipient.fields(["id", "name"]);
        Some(Self {
            id: id.text()?,
            name: name.text(),
            refusal: Refusal::read(recipient),
        })
    }

    pub fn owned(&self) -> Reached<'static> {
        Reached {
            id: self.id.owned(),
            name: self.name.as_ref().map(Text::owned),
            refusal: self.refusal.as_ref().map(|it| Refusal {
                code: it.code.owned(),
                reason: it.reason.owned(),
            }),
        }
    }
}

impl ToJson for Reached<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("id", &self.id)
                .add("name", &self.name)
                .add("delivered", self.refusal.is_none());
            if let Some(refusal) = &self.refusal {
                refusal.write(fields);
            }
        });
    }
}

/// The session that has a message.
pub struct DeliveredTo<'a> {
    pub id: &'a Text<'a>,
    /// Only for an ask.
    pub name: Option<&'a Text<'a>>,
    /// Whether a receipt will follow.
    pub is_numbered: bool,
}

impl ToJson for Delivered<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "delivered", |frame| {
            self.ids.write(frame);
            if let Some(to) = &self.to {
                frame
                    .add("name", to.name)
                    .add("to", to.id)
                    .add("numbered", to.is_numbered);
            }
            if !self.recipients.is_empty() {
                frame.add("recipients", self.recipients);
            }
        });
    }
}

/// `delivery_failed`, as the broker writes it.
pub struct DeliveryFailed<'a> {
    pub ids: SendIds<'a>,
    pub reason: &'a Text<'a>,
    /// Only for our client.
    pub code: Option<&'a str>,
}

impl ToJson for DeliveryFailed<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "delivery_failed", |frame| {
            self.ids
                .write(frame.add("reason", self.reason).add("code", self.code));
        });
    }
}

/// `delivered` or `delivery_failed`, as a client reads it.
#[derive(Debug)]
pub struct Delivery<'a> {
    pub message_id: Text<'a>,
    pub attempt_id: Option<Text<'a>>,
    /// Why it was not delivered, if it was not.
    pub refusal: Option<Text<'a>>,
    pub code: Option<Text<'a>>,
    /// The recipient's id.
    pub to: Option<Text<'a>>,
    /// The recipient's name, for an ask.
    pub name: Option<Text<'a>>,
    /// Whether a receipt will follow.
    pub numbered: bool,
    /// Empty unless it went to everyone.
    pub recipients: Vec<Reached<'a>>,
}

/// The fields of a frame that may turn out to be a [`Delivery`].
#[derive(Default)]
pub struct DeliveryFields<'a> {
    message_id: Value<'a>,
    attempt_id: Value<'a>,
    reason: Value<'a>,
    code: Value<'a>,
    to: Value<'a>,
    name: Value<'a>,
    numbered: Value<'a>,
    recipients: Value<'a>,
}

impl<'a> DeliveryFields<'a> {
    /// Consumes a field's value, and keeps it if it is one of these.
    pub fn scan_field(&mut self, key: &[u8], scanner: &mut Scanner<'a>) -> Scanned<()> {
        let value = scanner.value()?;
        match key {
            b"messageId" => self.message_id = value,
            b"attemptId" => self.attempt_id = value,
            b"reason" => self.reason = value,
            b"code" => self.code = value,
            b"to" => self.to = value,
            b"name" => self.name = value,
            b"numbered" => self.numbered = value,
            b"recipients" => self.recipients = value,
            _ => {}
        }
        Ok(())
    }

    pub fn delivered(&self) -> Option<Delivery<'a>> {
        let recipients = self.recipients.optional(Reached::read_all);
        Some(Delivery {
            recipients: recipients.flatten().unwrap_or_default(),
            message_id: self.message_id.text()?,
            attempt_id: self.attempt_id.optional(Value::text)?,
            refusal: None,
            code: self.code.text(),
            to: self.to.text(),
            name: self.name.text(),
            numbered: self.numbered.is_true(),
        })
    }

    pub fn failed(&self) -> Option<Delivery<'a>> {
        Some(Delivery {
            refusal: Some(self.reason.text()?),
            ..self.delivered()?
        })
    }
}

/// `queued`: a newer Atomic's broker holds the message.
#[derive(Debug)]
pub struct Held<'a> {
    pub message_id: Text<'a>,
    pub attempt_id: Option<Text<'a>>,
    /// Whom it is held for.
    pub target: Text<'a>,
}

impl<'a> Held<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [message_id, attempt_id, target] = frame.fields(["messageId", "attemptId", "target"]);
        Some(Self {
            message_id: message_id.text()?,
            attempt_id: attempt_id.optional(Value::text)?,
            target: target.text()?,
        })
    }
}
