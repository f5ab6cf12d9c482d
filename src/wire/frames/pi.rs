//! The frames that only pi-intercom's clients send or get.

use super::{SendIds, Value};
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::write::{Json, ToJson, object, write_frame};

const RECEIPT_STATES: [&str; 8] = [
    "receiver_received",
    "queued",
    "injected",
    "acknowledged",
    "expired",
    "cancelled",
    "superseded",
    "cancellation_requested",
];

/// The `detail` of the receipt for a reply that a tool was waiting for.
const AWAITED_REPLY: &str = "matched reply waiter";

/// `health`, which comes before `register`.
#[derive(Debug)]
pub struct Health<'a> {
    pub request_id: Text<'a>,
}

impl<'a> Health<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id] = frame.fields(["requestId"]);
        Some(Self {
            request_id: request_id.text()?,
        })
    }
}

/// `health_ok`.
pub struct HealthOk<'a> {
    pub request_id: Text<'a>,
}

impl ToJson for HealthOk<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "health_ok", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("protocol", "pi-intercom")
                .add("version", 1);
        });
    }
}

/// `message_receipt` from a recipient: what it has done with a message.
#[derive(Debug)]
pub struct MessageReceipt<'a> {
    pub message_id: Text<'a>,
    pub receipt: Value<'a>,
    pub progress: PiProgress,
}

/// What a [`MessageReceipt`] shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PiProgress {
    /// No more than that the message has arrived.
    Arrived,
    /// The host has it, and will give it to the model unless the session ends first.
    Injected,
    /// It is a reply, and the tool that waited for it has returned it to the model.
    Read,
    /// It was cancelled or superseded in time.
    Dropped,
}

impl<'a> MessageReceipt<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [receipt] = frame.fields(["receipt"]);
        let [message_id, status, timestamp, detail] =
            receipt.fields(["messageId", "status", "timestamp", "detail"]);
        let status = status.text()?;
        let is_valid = RECEIPT_STATES.iter().any(|state| status == **state)
            && timestamp.number().is_some()
            && detail.optional(Value::string).is_some();
        if !is_valid {
            return None;
        }
        let is_awaited = detail.text().is_some_and(|it| it == *AWAITED_REPLY);
        let progress = match status.as_bytes() {
            b"injected" => PiProgress::Injected,
            b"acknowledged" if is_awaited => PiProgress::Read,
            b"cancelled" | b"superseded" => PiProgress::Dropped,
            _ => PiProgress::Arrived,
        };
        Some(Self {
            message_id: message_id.text()?,
            receipt,
            progress,
        })
    }
}

/// `message_receipt`, passed on to the message's sender.
pub struct PassedReceipt<'a> {
    pub from: &'a Json,
    pub receipt: Value<'a>,
}

impl ToJson for PassedReceipt<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "message_receipt", |frame| {
            frame.add("from", self.from).add("receipt", self.receipt);
        });
    }
}

/// `cancel_message`, which is answered like a send.
#[derive(Debug)]
pub struct CancelMessage<'a> {
    pub message_id: Str<'a>,
}

impl<'a> CancelMessage<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [message_id] = frame.fields(["messageId"]);
        Some(Self {
            message_id: message_id.string()?,
        })
    }
}

/// `message_control`: tells a recipient that a message is cancelled, or superseded by another.
pub struct MessageControl<'a> {
    pub from: &'a Json,
    pub message_id: &'a Text<'a>,
    pub superseded_by: Option<Str<'a>>,
    pub timestamp: u64,
}

impl ToJson for MessageControl<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let action = match self.superseded_by {
            Some(_) => "supersede",
            None => "cancel",
        };
        let control = object(|control| {
            control
                .add("action", action)
                .add("messageId", self.message_id);
            control
                .add("supersededBy", self.superseded_by)
                .add("timestamp", self.timestamp);
        });
        write_frame(out, "message_control", |frame| {
            frame.add("from", self.from).add("control", &control);
        });
    }
}

/// `delivered` for held mail. The reference's client would read this as plain success.
pub struct QueuedForPi<'a>(pub SendIds<'a>);

impl ToJson for QueuedForPi<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "delivered", |frame| {
            self.0.write(frame.add("delivery", "queued"));
        });
    }
}
