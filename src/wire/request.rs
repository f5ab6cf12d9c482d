//! Reading a frame that a client has sent.

use super::frames::{
    Authorize, Cancel, CancelAsk, CancelMessage, EndAsk, Fetch, Health, List, MailAck,
    MessageReceipt, PresenceFields, PresenceRequest, ReadRequest, Receipt, Register, Relayed,
    Replay, Report, Send, StatusRequest, TeamRequest, newer_host_frame,
};
use super::json::{self, SyntaxError, Value};
use super::record::WrongField;

/// How much of a frame's type an error quotes.
const MAX_TYPE_BYTES: usize = 64;

/// A client's frame.
#[derive(Debug)]
#[expect(missing_docs, reason = "each frame's type has its description")]
#[expect(
    clippy::large_enum_variant,
    reason = "most requests are sends, and a box would cost each an allocation"
)]
pub enum Request<'a> {
    Register(Box<Register<'a>>),
    Unregister,
    Health(Health<'a>),
    List(List<'a>),
    Presence(PresenceRequest<'a>),
    CancelAsk(CancelAsk<'a>),
    Send(Send<'a>),
    Authorize(Authorize<'a>),
    Native(NativeRequest<'a>),
    Pi(PiRequest<'a>),
    /// A frame of this type, which only a newer host sends.
    NewerHost(&'static str),
}

/// A frame that only our client sends.
#[derive(Debug)]
#[expect(missing_docs, reason = "each frame's type has its description")]
pub enum NativeRequest<'a> {
    Receipt(Receipt<'a>),
    MailAck(MailAck<'a>),
    Report(Report<'a>),
    Status(StatusRequest<'a>),
    Cancel(Cancel<'a>),
    Read(ReadRequest<'a>),
    Fetch(Fetch<'a>),
    Relayed(Relayed<'a>),
    EndAsk(EndAsk<'a>),
    Replay(Replay<'a>),
    Team(Box<TeamRequest>),
    CaughtUp,
    Synced,
    Ping,
}

/// A frame that only pi-intercom's client sends.
#[derive(Debug)]
#[expect(missing_docs, reason = "each frame's type has its description")]
pub enum PiRequest<'a> {
    Receipt(MessageReceipt<'a>),
    Cancel(CancelMessage<'a>),
}

/// Why a payload is no request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    /// It is not JSON.
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// It has no `type`.
    #[error("Unknown client message type")]
    Unknown,
    /// No client may send this type. It is quoted with escapes, so that it stays plain text.
    #[error("Unknown client message type {0:?}")]
    UnknownType(String),
    /// A field of this type of frame is missing or mistyped.
    #[error("Invalid {0} message")]
    Invalid(String),
    /// The same for `register`, with the field.
    #[error("Invalid register message: {field}")]
    Register {
        /// The first one that is wrong.
        field: WrongField,
        /// Whether the frame has `native`, so that its client takes a refusal.
        is_native: bool,
    },
}

impl BadRequest {
    fn unknown_type(kind: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&kind[..kind.len().min(MAX_TYPE_BYTES)]);
        let mark = if kind.len() > MAX_TYPE_BYTES {
            "…"
        } else {
            ""
        };
        Self::UnknownType(format!("{start}{mark}"))
    }
}

impl<'a> Request<'a> {
    /// Reads a payload. `type` may come last, so the first pass keeps the fields of a send: a message is scanned only
    /// once. The other frames are small or rare, and scan their text again.
    pub fn parse(payload: &'a str) -> Result<Self, BadRequest> {
        let mut kind = Value::default();
        let mut send = Send::default();
        let frame = json::parse(payload, |scanner| {
            let frame = scanner.object(|key, scanner| {
                if key != b"type" {
                    return send.scan_field(key, scanner);
                }
                kind = scanner.value()?;
                Ok(())
            })?;
            send.depth = scanner.deepest();
            Ok(frame)
        })?;

        let kind = kind.text().ok_or(BadRequest::Unknown)?;
        let request = match kind.as_bytes() {
            b"send" => return Ok(Self::Send(send)),
            b"supervisor_send" => {
                send.to_supervisor = true;
                return Ok(Self::Send(send));
            }
            b"register" => match Register::read(frame, send.depth) {
                Ok(register) => Some(Self::Register(Box::new(register))),
                Err(field) => {
                    let is_native = !frame.fields(["native"])[0].is_absent();
                    return Err(BadRequest::Register { field, is_native });
                }
            },
            b"unregister" => Some(Self::Unregister),
            b"list" => List::read(frame).map(Self::List),
            b"presence" => PresenceRequest::read(frame).map(Self::Presence),
            b"authorize_supervisor" => Authorize::read(frame).map(Self::Authorize),
            b"cancel_ask" => CancelAsk::read(frame).map(Self::CancelAsk),
            b"health" => Health::read(frame).map(Self::Health),
            b"message_receipt" => MessageReceipt::read(frame)
                .map(PiRequest::Receipt)
                .map(Self::Pi),
            b"cancel_message" => CancelMessage::read(frame)
                .map(PiRequest::Cancel)
                .map(Self::Pi),
            other => match newer_host_frame(other) {
                Some(kind) => Some(Self::NewerHost(kind)),
                None => NativeRequest::read(other, frame)?.map(Self::Native),
            },
        };
        request.ok_or_else(|| BadRequest::Invalid(kind.to_string()))
    }

    /// A payload's `type`.
    pub fn type_of(payload: &str) -> Option<String> {
        let frame = json::parse(payload, |scanner| scanner.value()).ok()?;
        let [kind] = frame.fields(["type"]);
        Some(kind.text()?.to_string())
    }
}

impl<'a> NativeRequest<'a> {
    /// `None` if the frame is invalid.
    fn read(kind: &[u8], frame: Value<'a>) -> Result<Option<Self>, BadRequest> {
        Ok(match kind {
            b"receipt" => Receipt::read(frame).map(Self::Receipt),
            b"collected" => MailAck::read(frame).map(Self::MailAck),
            b"report" => Report::read(frame).map(Self::Report),
            b"status" => StatusRequest::read(frame).map(Self::Status),
            b"cancel" => Cancel::read(frame).map(Self::Cancel),
            b"read" => ReadRequest::read(frame).map(Self::Read),
            b"take" => Fetch::read(frame).map(Self::Fetch),
            b"relayed" => Relayed::read(frame).map(Self::Relayed),
            b"end_ask" => EndAsk::read(frame).map(Self::EndAsk),
            b"replay" => Some(Self::Replay(Replay(PresenceFields::of(frame)))),
            b"caught_up" => Some(Self::CaughtUp),
            b"synced" => Some(Self::Synced),
            b"ping" => Some(Self::Ping),
            _ if TeamRequest::has_type(kind) => {
                TeamRequest::read(frame).map(Box::new).map(Self::Team)
            }
            _ => return Err(BadRequest::unknown_type(kind)),
        })
    }
}
