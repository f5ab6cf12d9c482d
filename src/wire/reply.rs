//! The frames that a broker sends, as a client reads them.

use super::Text;
use super::json::{self, Scanned, Scanner, SyntaxError, Value};
use super::record::{Draft, Message, Session};

/// A valid broker frame.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names are the protocol's")]
pub enum Reply<'a> {
    Registered {
        session_id: Text<'a>,
        supervisor_session_id: Option<Text<'a>>,
        broker_version: Option<Text<'a>>,
    },
    RegistrationFailed {
        reason: Text<'a>,
    },
    Sessions {
        request_id: Text<'a>,
        sessions: Vec<Session<'a>>,
    },
    Authorized {
        request_id: Text<'a>,
        capability: Text<'a>,
        supervisor_session_id: Text<'a>,
        child_name: Text<'a>,
    },
    Message {
        from: Session<'a>,
        message: Message<'a>,
        from_child: bool,
    },
    /// `delivered`, or `delivery_failed` with its reason.
    Delivery {
        message_id: Text<'a>,
        attempt_id: Option<Text<'a>>,
        refusal: Option<Text<'a>>,
    },
    SessionJoined(Session<'a>),
    SessionLeft(Text<'a>),
    PresenceUpdate(Session<'a>),
    /// `presence_ack` with the group, or `presence_failed` with the reason.
    Presence {
        request_id: Text<'a>,
        outcome: Result<Text<'a>, Text<'a>>,
    },
    Error(Text<'a>),
}

/// Why a payload is no broker frame.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadReply {
    /// It is not JSON.
    #[error("Failed to parse intercom message: {0}")]
    Syntax(#[from] SyntaxError),
    /// It is JSON, but not a frame that a broker may send here.
    #[error("Failed to handle intercom message: {0}")]
    Unfit(String),
}

impl<'a> Reply<'a> {
    /// Reads a payload that arrived before or after `registered`.
    pub fn parse(payload: &'a str, registered: bool) -> Result<Self, BadReply> {
        let unfit = |problem| Err(BadReply::Unfit(problem));
        let frame = json::parse(payload, Frame::scan)?;
        let Some(kind) = frame.kind.text() else { return unfit("Invalid broker message".into()) };
        if !registered && kind != *"registered" && kind != *"registration_failed" {
            return unfit(format!("Received {kind} before registered"));
        }
        let reply = match kind.as_bytes() {
            b"message" => frame.message(),
            b"delivered" => frame.delivery(None),
            b"delivery_failed" => frame.reason.text().and_then(|reason| frame.delivery(Some(reason))),
            b"registered" => frame.registered(),
            b"registration_failed" => frame.reason.text().map(|reason| Self::RegistrationFailed { reason }),
            b"sessions" => frame.sessions(),
            b"supervisor_authorized" => frame.authorized(),
            b"session_joined" => frame.session.map(Self::SessionJoined),
            b"session_left" => frame.session_id.text().map(Self::SessionLeft),
            b"presence_update" => frame.session.map(Self::PresenceUpdate),
            b"presence_ack" => frame.presence(frame.group.text().map(Ok)),
            b"presence_failed" => frame.presence(frame.reason.text().map(Err)),
            b"error" => frame.error.text().map(Self::Error),
            _ => return unfit(format!("Unknown broker message type: {kind}")),
        };
        match reply {
            Some(Self::Registered { .. }) if registered => unfit("Received duplicate registered message".into()),
            Some(reply) => Ok(reply),
            None if kind == *"message" => unfit("Invalid message event".into()),
            None => unfit(format!("Invalid {kind} message")),
        }
    }
}

/// Every field of every reply: `type` may come last, and the payload is scanned only once.
#[derive(Default)]
struct Frame<'a> {
    kind: Value<'a>,
    from: Option<Session<'a>>,
    message: Option<Message<'a>>,
    channel: Value<'a>,
    message_id: Value<'a>,
    attempt_id: Value<'a>,
    reason: Value<'a>,
    request_id: Value<'a>,
    session: Option<Session<'a>>,
    sessions: Option<Vec<Session<'a>>>,
    session_id: Value<'a>,
    supervisor_session_id: Value<'a>,
    capability: Value<'a>,
    child_name: Value<'a>,
    group: Value<'a>,
    error: Value<'a>,
    native: Value<'a>,
}

impl<'a> Frame<'a> {
    fn scan(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let mut frame = Self::default();
        scanner.object(|key, scanner| {
            match key {
                b"type" => frame.kind = scanner.value()?,
                b"from" => frame.from = Session::scan_registered(scanner)?,
                b"message" => frame.message = Draft::scan(scanner)?.into_message(),
                b"channel" => frame.channel = scanner.value()?,
                b"messageId" => frame.message_id = scanner.value()?,
                b"attemptId" => frame.attempt_id = scanner.value()?,
                b"reason" => frame.reason = scanner.value()?,
                b"requestId" => frame.request_id = scanner.value()?,
                b"session" => frame.session = Session::scan_registered(scanner)?,
                b"sessions" => frame.sessions = scanner.list(Session::scan_registered)?,
                b"sessionId" => frame.session_id = scanner.value()?,
                b"supervisorSessionId" => frame.supervisor_session_id = scanner.value()?,
                b"capability" => frame.capability = scanner.value()?,
                b"childName" => frame.child_name = scanner.value()?,
                b"group" => frame.group = scanner.value()?,
                b"native" => frame.native = scanner.value()?,
                b"error" => frame.error = scanner.value()?,
                _ => drop(scanner.value()?),
            }
            Ok(())
        })?;
        Ok(frame)
    }

    fn message(self) -> Option<Reply<'a>> {
        let channel = self.channel.optional(|channel| channel.text().filter(|channel| channel == "supervisor"))?;
        Some(Reply::Message { from: self.from?, message: self.message?, from_child: channel.is_some() })
    }

    fn delivery(&self, refusal: Option<Text<'a>>) -> Option<Reply<'a>> {
        let attempt_id = self.attempt_id.optional(Value::text)?;
        Some(Reply::Delivery { message_id: self.message_id.text()?, attempt_id, refusal })
    }

    fn registered(self) -> Option<Reply<'a>> {
        let supervisor_session_id = self.supervisor_session_id.optional(Value::text)?;
        Some(Reply::Registered {
            session_id: self.session_id.text()?,
            supervisor_session_id,
            broker_version: self.native.text(),
        })
    }

    fn sessions(self) -> Option<Reply<'a>> {
        Some(Reply::Sessions { request_id: self.request_id.text()?, sessions: self.sessions? })
    }

    fn authorized(self) -> Option<Reply<'a>> {
        Some(Reply::Authorized {
            request_id: self.request_id.text()?,
            capability: self.capability.text()?,
            supervisor_session_id: self.supervisor_session_id.text()?,
            child_name: self.child_name.text()?,
        })
    }

    fn presence(&self, outcome: Option<Result<Text<'a>, Text<'a>>>) -> Option<Reply<'a>> {
        Some(Reply::Presence { request_id: self.request_id.text()?, outcome: outcome? })
    }
}
