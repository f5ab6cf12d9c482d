//! What passes between the broker and a group's bridge session.

use super::Value;
use crate::wire::Text;
use crate::wire::write::{Fields, Json, ToJson, write_frame};

/// What a relay is, if it is no message for one recipient. The answer to each has a value.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RelayCall {
    /// Asks after the sender's message with this id. The value is its status.
    Status,
    /// Withdraws that message. The value is its status.
    Cancel,
    /// Sends the message to every session of the machine. The value is the recipients.
    Everyone,
}

/// `relay`, as the broker writes it. The fields are those of [`Relay`].
pub struct RelayFrame<'a, M> {
    pub ticket: Option<Text<'a>>,
    pub call: Option<RelayCall>,
    pub from: &'a Json,
    pub is_listed: bool,
    pub to: &'a Text<'a>,
    pub is_known: bool,
    pub message: M,
}

impl<M: ToJson> ToJson for RelayFrame<'_, M> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "relay", |frame| {
            frame
                .add("ticket", &self.ticket)
                .add("call", self.call.map(<&str>::from))
                .add("from", self.from)
                .add("listed", self.is_listed);
            frame
                .add("to", self.to)
                .add("known", self.is_known)
                .add("message", &self.message);
        });
    }
}

/// `relay`, as the bridge reads it: a message for another machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relay {
    /// Comes back in [`Relayed`]. The broker's own notices have none, as nobody waits for their outcome.
    pub ticket: Option<Text<'static>>,
    pub call: Option<RelayCall>,
    /// The sender's record.
    pub from: Json,
    /// Whether the sender is listed.
    pub is_listed: bool,
    /// An id or a name, with `@machine`.
    pub to: Text<'static>,
    /// Whether the target has ever been seen, so that a message may wait for it.
    pub is_known: bool,
    pub message: Json,
}

impl Relay {
    pub(in crate::wire) fn read(frame: Value<'_>) -> Option<Self> {
        let [ticket, call, from, listed, to, known, message] =
            frame.fields(["ticket", "call", "from", "listed", "to", "known", "message"]);
        if from.is_absent() || message.is_absent() {
            return None;
        }
        Some(Self {
            ticket: ticket.text().as_ref().map(Text::owned),
            call: call.text().as_ref().and_then(Text::parse),
            from: Json::of(from),
            is_listed: listed.is_true(),
            to: to.text()?.owned(),
            is_known: known.is_true(),
            message: Json::of(message),
        })
    }
}

/// Why a message was not delivered, or an ask has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal<'a> {
    pub code: Text<'a>,
    pub reason: Text<'a>,
}

impl<'a> Refusal<'a> {
    pub(super) fn read(frame: Value<'a>) -> Option<Self> {
        let [code, reason] = frame.fields(["code", "reason"]);
        Some(Self {
            code: code.text()?,
            reason: reason.text()?,
        })
    }

    pub(super) fn write(&self, frame: &mut Fields<'_>) {
        frame.add("code", &self.code).add("reason", &self.reason);
    }
}

/// `relayed`: what became of the message with this ticket.
#[derive(Debug)]
pub struct Relayed<'a> {
    pub ticket: Text<'a>,
    pub refusal: Option<Refusal<'a>>,
    /// The result of a [`RelayCall`].
    pub value: Option<Json>,
    /// How many milliseconds the message can wait in JetStream, if it has gone there.
    pub held_for: Option<u64>,
}

impl<'a> Relayed<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [ticket, value, held_for] = frame.fields(["ticket", "value", "heldFor"]);
        Some(Self {
            ticket: ticket.text()?,
            refusal: Refusal::read(frame),
            value: (!value.is_absent()).then(|| Json::of(value)),
            held_for: held_for.count(),
        })
    }
}

impl ToJson for Relayed<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "relayed", |frame| {
            frame
                .add("ticket", &self.ticket)
                .add("value", &self.value)
                .add("heldFor", self.held_for);
            if let Some(refusal) = &self.refusal {
                refusal.write(frame);
            }
        });
    }
}

/// `end_ask`: the ask of this session can get no answer from another machine.
#[derive(Debug)]
pub struct EndAsk<'a> {
    pub session_id: Text<'a>,
    pub message_id: Text<'a>,
    pub why: Refusal<'a>,
}

impl<'a> EndAsk<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, message_id] = frame.fields(["sessionId", "messageId"]);
        Some(Self {
            session_id: session_id.text()?,
            message_id: message_id.text()?,
            why: Refusal::read(frame)?,
        })
    }
}

impl ToJson for EndAsk<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "end_ask", |frame| {
            frame
                .add("sessionId", &self.session_id)
                .add("messageId", &self.message_id);
            self.why.write(frame);
        });
    }
}

/// `changed`: a local session of the group has come, changed or gone.
pub struct GroupChanged;

impl ToJson for GroupChanged {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "changed", |_| {});
    }
}
