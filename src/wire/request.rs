//! The frames that a client sends.

use super::json::{self, Scanned, Scanner, Str, SyntaxError, Value};
use super::native::{Extras, Hello, Take};
use super::pi::{self, PiRequest};
use super::record::{Draft, Session};
use super::{LimitError, MAX_SESSION_BYTES, Text};

/// A client frame. Fields stay unchecked [`Value`]s where a wrong one is answered rather than fatal.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names are the protocol's")]
pub enum Request<'a> {
    Register(Register<'a>),
    Unregister,
    Health {
        request_id: Str<'a>,
    },
    List(List<'a>),
    Presence {
        request_id: Option<Str<'a>>,
        update: PresenceFields<'a>,
        pi_fields: [Value<'a>; 4],
    },
    CancelAsk {
        message_id: Text<'a>,
    },
    Send(Send<'a>),
    Authorize {
        request_id: Str<'a>,
        child_name: Text<'a>,
        capability: Option<Text<'a>>,
    },
    Native(NativeRequest<'a>),
    Pi(PiRequest<'a>),
}

/// `list`.
#[derive(Debug)]
pub struct List<'a> {
    /// Comes back in `sessions`.
    pub request_id: Str<'a>,
    /// The group, if it is not the session's own.
    pub group: Option<Text<'a>>,
    /// Asks for waits and mail too.
    pub survey: bool,
    /// Has a survey cover every group.
    pub all: bool,
}

/// A frame that only our client sends.
#[derive(Debug)]
pub enum NativeRequest<'a> {
    /// The session's listener has had this sender's messages up to this number.
    Receipt(Text<'a>, u64),
    /// It has had this piece of held mail.
    Collected(Text<'a>),
    /// It wants some of its desk's mail.
    Take(Take<'a>),
    /// A gateway's report on the message with this ticket: the code and the reason, if it was not delivered.
    Relayed(Text<'a>, Option<[Text<'a>; 2]>),
    /// A gateway ends an ask: the asker's id and the message's, then the code and the reason.
    EndAsk([Text<'a>; 2], [Text<'a>; 2]),
    /// The answer to `rewind`, with the presence that the frames after it start from.
    Replay(PresenceFields<'a>),
    /// All that an earlier broker may have seen has been sent again.
    CaughtUp,
    /// Nothing. A client that is not reading finds out by writing whether the broker is still there.
    Ping,
}

/// `register`.
#[derive(Debug)]
pub struct Register<'a> {
    /// What the session says about itself.
    pub session: Session<'a>,
    /// The secret that identifies the sender across reconnects and signs its capabilities.
    pub owner_token: Option<Text<'a>>,
    /// `Some` if a supervisor is claimed; the capability inside is `None` if the claim is malformed.
    pub claim: Option<Option<Text<'a>>>,
    /// Present if the client is ours.
    pub native: Option<Box<Hello<'a>>>,
    /// The id that pi's client wants.
    pub session_id: Value<'a>,
    /// pi's partition of sessions.
    pub scope_id: Value<'a>,
    depth: usize,
}

impl Register<'_> {
    /// Fails if the session is past a limit.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        LimitError::check_depth("Session", self.depth)?;
        LimitError::check_size("Session", self.session.json.raw().len(), MAX_SESSION_BYTES)
    }
}

/// The fields of `presence` that change a session.
#[derive(Debug, Clone, Copy, Default)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct PresenceFields<'a> {
    pub name: Value<'a>,
    pub status: Value<'a>,
    pub model: Value<'a>,
    pub group: Value<'a>,
}

/// `send` or `supervisor_send`.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Send<'a> {
    pub to_supervisor: bool,
    pub to: Value<'a>,
    pub message: Draft<'a>,
    pub attempt_id: Value<'a>,
    pub has_channel: bool,
    pub extras: Extras<'a>,
    /// The deepest nesting in the frame.
    pub depth: usize,
}

/// Why a payload is no request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadRequest {
    /// It is not JSON.
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// It has no `type`, or one that clients do not send.
    #[error("Unknown client message type")]
    Unknown,
    /// A field of this kind of frame is missing or mistyped.
    #[error("Invalid {0} message")]
    Invalid(&'static str),
}

impl<'a> Request<'a> {
    /// Reads a payload.
    pub fn parse(payload: &'a str) -> Result<Self, BadRequest> {
        let frame = &mut Frame::default();
        json::parse(payload, |scanner| frame.scan(scanner))?;
        let (kind, request) = match frame.kind.text().ok_or(BadRequest::Unknown)?.as_bytes() {
            b"send" => return Ok(frame.send(false)),
            b"supervisor_send" => return Ok(frame.send(true)),
            b"unregister" => return Ok(Self::Unregister),
            b"register" => ("register", frame.register()),
            b"receipt" => (
                "receipt",
                frame
                    .session_id
                    .text()
                    .zip(frame.seq.count())
                    .map(|(from, seq)| Self::Native(NativeRequest::Receipt(from, seq))),
            ),
            b"collected" => (
                "collected",
                frame
                    .mail
                    .text()
                    .map(NativeRequest::Collected)
                    .map(Self::Native),
            ),
            b"cancel_ask" => (
                "cancel_ask",
                frame
                    .message_id
                    .text()
                    .map(|message_id| Self::CancelAsk { message_id }),
            ),
            b"relayed" => (
                "relayed",
                frame
                    .ticket
                    .text()
                    .map(|ticket| Self::Native(NativeRequest::Relayed(ticket, frame.refusal()))),
            ),
            b"end_ask" => ("end_ask", frame.end_ask()),
            b"take" => ("take", frame.take()),
            b"health" => (
                "health",
                frame
                    .request_id
                    .string()
                    .map(|request_id| Self::Health { request_id }),
            ),
            b"message_receipt" => (
                "message_receipt",
                PiRequest::receipt(frame.receipt).map(Self::Pi),
            ),
            b"cancel_message" => (
                "cancel_message",
                frame
                    .message_id
                    .string()
                    .map(PiRequest::Cancel)
                    .map(Self::Pi),
            ),
            b"replay" => return Ok(Self::Native(NativeRequest::Replay(frame.update))),
            b"caught_up" => return Ok(Self::Native(NativeRequest::CaughtUp)),
            b"ping" => return Ok(Self::Native(NativeRequest::Ping)),
            b"list" => ("list", frame.list()),
            b"presence" => ("presence", frame.presence()),
            b"authorize_supervisor" => ("authorize_supervisor", frame.authorize()),
            _ => return Err(BadRequest::Unknown),
        };
        request.ok_or(BadRequest::Invalid(kind))
    }
}

/// Every field of every request: `type` may come last, and the payload is scanned only once.
#[derive(Default)]
struct Frame<'a> {
    kind: Value<'a>,
    request_id: Value<'a>,
    session: Option<Session<'a>>,
    owner_token: Value<'a>,
    claim: Option<Option<Text<'a>>>,
    native: Option<Box<Hello<'a>>>,
    extras: Extras<'a>,
    session_id: Value<'a>,
    seq: Value<'a>,
    mail: Value<'a>,
    message_id: Value<'a>,
    update: PresenceFields<'a>,
    to: Value<'a>,
    message: Draft<'a>,
    attempt_id: Value<'a>,
    channel: Value<'a>,
    child_name: Value<'a>,
    capability: Value<'a>,
    ticket: Value<'a>,
    code: Value<'a>,
    reason: Value<'a>,
    survey: Value<'a>,
    all: Value<'a>,
    bytes: Value<'a>,
    reply_to: Value<'a>,
    scope_id: Value<'a>,
    receipt: Value<'a>,
    pi_fields: [Value<'a>; 4],
    depth: usize,
}

impl<'a> Frame<'a> {
    fn scan(&mut self, scanner: &mut Scanner<'a>) -> Scanned<()> {
        scanner.object(|key, scanner| {
            match key {
                b"type" => self.kind = scanner.value()?,
                b"to" => self.to = scanner.value()?,
                b"message" => self.message = Draft::scan(scanner)?,
                b"attemptId" => self.attempt_id = scanner.value()?,
                b"channel" => self.channel = scanner.value()?,
                b"requestId" => self.request_id = scanner.value()?,
                b"session" => self.session = Session::scan(scanner)?,
                b"supervisorOwnerToken" => self.owner_token = scanner.value()?,
                b"supervisor" => {
                    let [capability, id] = scanner.fields(["capability", "supervisorSessionId"])?;
                    self.claim = Some(id.string().and(capability.text()));
                }
                b"native" => self.native = Hello::scan(scanner)?.map(Box::new),
                b"extras" => self.extras = Extras::scan(scanner)?,
                b"sessionId" => self.session_id = scanner.value()?,
                b"seq" => self.seq = scanner.value()?,
                b"mail" => self.mail = scanner.value()?,
                b"messageId" => self.message_id = scanner.value()?,
                b"name" => self.update.name = scanner.value()?,
                b"status" => self.update.status = scanner.value()?,
                b"model" => self.update.model = scanner.value()?,
                b"group" => self.update.group = scanner.value()?,
                b"childName" => self.child_name = scanner.value()?,
                b"capability" => self.capability = scanner.value()?,
                b"ticket" => self.ticket = scanner.value()?,
                b"code" => self.code = scanner.value()?,
                b"reason" => self.reason = scanner.value()?,
                b"survey" => self.survey = scanner.value()?,
                b"all" => self.all = scanner.value()?,
                b"bytes" => self.bytes = scanner.value()?,
                b"replyTo" => self.reply_to = scanner.value()?,
                b"scopeId" => self.scope_id = scanner.value()?,
                b"receipt" => self.receipt = scanner.value()?,
                _ => match pi::PRESENCE_KEYS
                    .iter()
                    .position(|known| known.as_bytes() == key)
                {
                    Some(index) => self.pi_fields[index] = scanner.value()?,
                    None => drop(scanner.value()?),
                },
            }
            Ok(())
        })?;
        self.depth = scanner.deepest();
        Ok(())
    }

    fn send(&mut self, to_supervisor: bool) -> Request<'a> {
        let Self {
            to,
            attempt_id,
            channel,
            depth,
            ..
        } = *self;
        let (message, extras) = (
            std::mem::take(&mut self.message),
            std::mem::take(&mut self.extras),
        );
        Request::Send(Send {
            to_supervisor,
            to,
            message,
            attempt_id,
            has_channel: !channel.is_absent(),
            extras,
            depth,
        })
    }

    fn register(&mut self) -> Option<Request<'a>> {
        let owner_token = self
            .owner_token
            .optional(|token| token.text().filter(|token| !token.is_empty()))?;
        let Self {
            session,
            session_id,
            scope_id,
            depth,
            ..
        } = *self;
        let (claim, native) = (self.claim.take(), self.native.take());
        Some(Request::Register(Register {
            session: session?,
            owner_token,
            claim,
            native,
            session_id,
            scope_id,
            depth,
        }))
    }

    fn list(&mut self) -> Option<Request<'a>> {
        let (request_id, group) = (
            self.request_id.string()?,
            self.update.group.optional(Value::text)?,
        );
        Some(Request::List(List {
            request_id,
            group,
            survey: self.survey.is_true(),
            all: self.all.is_true(),
        }))
    }

    fn refusal(&self) -> Option<[Text<'a>; 2]> {
        Some([self.code.text()?, self.reason.text()?])
    }

    fn end_ask(&self) -> Option<Request<'a>> {
        Some(Request::Native(NativeRequest::EndAsk(
            [self.session_id.text()?, self.message_id.text()?],
            self.refusal()?,
        )))
    }

    fn take(&mut self) -> Option<Request<'a>> {
        let take = Take {
            request_id: self.request_id.string()?,
            bytes: self.bytes.count()?,
            reply_to: self.reply_to.text(),
        };
        Some(Request::Native(NativeRequest::Take(take)))
    }

    fn presence(&mut self) -> Option<Request<'a>> {
        Some(Request::Presence {
            request_id: self.request_id.optional(Value::string)?,
            update: self.update,
            pi_fields: self.pi_fields,
        })
    }

    fn authorize(&mut self) -> Option<Request<'a>> {
        Some(Request::Authorize {
            request_id: self.request_id.string()?,
            child_name: self.child_name.text()?,
            capability: self.capability.optional(Value::text)?,
        })
    }
}
