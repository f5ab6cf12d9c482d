//! The frames that a broker sends, as a client reads them.

use super::Text;
use super::json::{self, Scanned, Scanner, SyntaxError, Value};
use super::native::Unread;
use super::record::{Draft, Message, Session};

/// A valid broker frame.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names are the protocol's")]
#[expect(
    clippy::large_enum_variant,
    reason = "a reply lives on the stack for one call, and boxing would allocate"
)]
pub enum Reply<'a> {
    Registered {
        session_id: Text<'a>,
        supervisor_session_id: Option<Text<'a>>,
        broker: Value<'a>,
    },
    RegistrationFailed {
        reason: Text<'a>,
        code: Option<Text<'a>>,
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
    Message(Incoming<'a>),
    Delivery(Delivery<'a>),
    SessionJoined(Session<'a>),
    SessionLeft(Text<'a>),
    PresenceUpdate(Session<'a>),
    /// `presence_ack` with the group, or `presence_failed` with the reason.
    Presence {
        request_id: Text<'a>,
        outcome: Result<Text<'a>, Text<'a>>,
    },
    Error(Text<'a>),
    /// This recipient's listener has had the messages up to this number.
    Receipt(Text<'a>, u64),
    /// A recipient that owes receipts has gone; unless `for_good`, it may come back.
    Parted {
        session_id: Text<'a>,
        for_good: bool,
    },
    /// Calls are being ignored. Send all unanswered ones again, after the copies if `copies`.
    Rewind {
        copies: bool,
    },
    /// The supervisor is now the session with this id.
    Supervisor(Text<'a>),
    /// The mail at the session's desk has changed. A letter that has just come replies to `reply_to`.
    Mail {
        unread: Unread,
        reply_to: Option<Text<'a>>,
    },
    /// The letters for the `take` with this request id have been sent.
    Taken(Text<'a>),
    /// To a gateway: a message for another machine. Holds the whole frame.
    Relay(Value<'a>),
    /// To a gateway: a local session has come, changed or gone.
    Changed,
    /// What pi-intercom's broker tells every client, and ours has no use for.
    Ignored,
}

/// `message`.
#[derive(Debug)]
pub struct Incoming<'a> {
    /// The sender.
    pub from: Session<'a>,
    /// The message.
    pub message: Message<'a>,
    /// Whether it came over the supervisor channel.
    pub from_child: bool,
    /// Its number, which grows with each message of this sender, if the sender keeps a copy.
    pub seq: Option<u64>,
    /// Whether the sender waits for the receipt.
    pub confirm: bool,
    /// Names it, if it is held mail.
    pub mail: Option<Text<'a>>,
}

/// `delivered` or `delivery_failed`.
#[derive(Debug)]
pub struct Delivery<'a> {
    /// The message's id.
    pub message_id: Text<'a>,
    /// The call that sent it.
    pub attempt_id: Option<Text<'a>>,
    /// Why it was not delivered, if it was not.
    pub refusal: Option<Text<'a>>,
    /// The kind of refusal.
    pub code: Option<Text<'a>>,
    /// The recipient's id.
    pub to: Option<Text<'a>>,
    /// The recipient's name, for an ask.
    pub name: Option<Text<'a>>,
    /// Whether a receipt will follow.
    pub numbered: bool,
}

/// How far a session has come, which decides what a broker may send it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Before `registered`.
    Registering,
    /// Registered with a broker that knows only the reference's frames.
    Plain,
    /// Registered with our broker.
    Native,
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
    /// Reads a payload.
    pub fn parse(payload: &'a str, stage: Stage) -> Result<Self, BadReply> {
        let (registered, native) = (stage != Stage::Registering, stage == Stage::Native);
        let unfit = |problem| Err(BadReply::Unfit(problem));
        let frame = &mut Frame::default();
        let whole = json::parse(payload, |scanner| frame.scan(scanner))?;
        let Some(kind) = frame.kind.text() else {
            return unfit("Invalid broker message".into());
        };
        if !registered && kind != *"registered" && kind != *"registration_failed" {
            return unfit(format!("Received {kind} before registered"));
        }
        let reply = match kind.as_bytes() {
            b"message" => frame.message(),
            b"delivered" => frame.delivery(None),
            b"delivery_failed" => frame
                .reason
                .text()
                .and_then(|reason| frame.delivery(Some(reason))),
            b"registered" => frame.registered(),
            b"registration_failed" => frame.reason.text().map(|reason| Self::RegistrationFailed {
                reason,
                code: frame.code.text(),
            }),
            b"sessions" => frame.sessions(),
            b"supervisor_authorized" => frame.authorized(),
            b"session_joined" => frame.session.map(Self::SessionJoined),
            b"session_left" => frame.session_id.text().map(Self::SessionLeft),
            b"presence_update" => frame.session.map(Self::PresenceUpdate),
            b"presence_ack" => frame.presence(frame.group.text().map(Ok)),
            b"presence_failed" => frame.presence(frame.reason.text().map(Err)),
            b"error" => frame.error.text().map(Self::Error),
            b"receipt" if native => frame
                .session_id
                .text()
                .zip(frame.seq.count())
                .map(|(by, seq)| Self::Receipt(by, seq)),
            b"parted" if native => frame.session_id.text().map(|session_id| Self::Parted {
                session_id,
                for_good: frame.for_good.is_true(),
            }),
            b"mail" if native => {
                frame
                    .waiting
                    .count()
                    .zip(frame.asks.count())
                    .map(|(waiting, asks)| Self::Mail {
                        unread: Unread { waiting, asks },
                        reply_to: frame.reply_to.text(),
                    })
            }
            b"taken" if native => frame.request_id.text().map(Self::Taken),
            b"message_receipt" | b"message_control" if !native => Some(Self::Ignored),
            b"relay" if native => Some(Self::Relay(whole)),
            b"changed" if native => Some(Self::Changed),
            b"rewind" if native => Some(Self::Rewind {
                copies: frame.copies.is_true(),
            }),
            b"supervisor" if native => frame.supervisor_session_id.text().map(Self::Supervisor),
            _ => return unfit(format!("Unknown broker message type: {kind}")),
        };
        match reply {
            Some(Self::Registered { .. }) if registered => {
                unfit("Received duplicate registered message".into())
            }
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
    code: Value<'a>,
    to: Value<'a>,
    name: Value<'a>,
    numbered: Value<'a>,
    seq: Value<'a>,
    confirm: Value<'a>,
    mail: Value<'a>,
    for_good: Value<'a>,
    copies: Value<'a>,
    waiting: Value<'a>,
    asks: Value<'a>,
    reply_to: Value<'a>,
}

impl<'a> Frame<'a> {
    fn scan(&mut self, scanner: &mut Scanner<'a>) -> Scanned<Value<'a>> {
        scanner.object(|key, scanner| {
            match key {
                b"type" => self.kind = scanner.value()?,
                b"from" => self.from = Session::scan_registered(scanner)?,
                b"message" => self.message = Draft::scan(scanner)?.into_message(),
                b"channel" => self.channel = scanner.value()?,
                b"messageId" => self.message_id = scanner.value()?,
                b"attemptId" => self.attempt_id = scanner.value()?,
                b"reason" => self.reason = scanner.value()?,
                b"requestId" => self.request_id = scanner.value()?,
                b"session" => self.session = Session::scan_registered(scanner)?,
                b"sessions" => self.sessions = scanner.list(Session::scan_registered)?,
                b"sessionId" => self.session_id = scanner.value()?,
                b"supervisorSessionId" => self.supervisor_session_id = scanner.value()?,
                b"capability" => self.capability = scanner.value()?,
                b"childName" => self.child_name = scanner.value()?,
                b"group" => self.group = scanner.value()?,
                b"native" => self.native = scanner.value()?,
                b"code" => self.code = scanner.value()?,
                b"to" => self.to = scanner.value()?,
                b"name" => self.name = scanner.value()?,
                b"numbered" => self.numbered = scanner.value()?,
                b"seq" => self.seq = scanner.value()?,
                b"confirm" => self.confirm = scanner.value()?,
                b"mail" => self.mail = scanner.value()?,
                b"forGood" => self.for_good = scanner.value()?,
                b"copies" => self.copies = scanner.value()?,
                b"waiting" => self.waiting = scanner.value()?,
                b"asks" => self.asks = scanner.value()?,
                b"replyTo" => self.reply_to = scanner.value()?,
                b"error" => self.error = scanner.value()?,
                _ => drop(scanner.value()?),
            }
            Ok(())
        })
    }

    fn message(&mut self) -> Option<Reply<'a>> {
        let channel = self
            .channel
            .optional(|channel| channel.text().filter(|channel| channel == "supervisor"))?;
        Some(Reply::Message(Incoming {
            from: self.from?,
            message: self.message.take()?,
            from_child: channel.is_some(),
            seq: self.seq.count(),
            confirm: self.confirm.is_true(),
            mail: self.mail.text(),
        }))
    }

    fn delivery(&self, refusal: Option<Text<'a>>) -> Option<Reply<'a>> {
        let attempt_id = self.attempt_id.optional(Value::text)?;
        let (code, to, name, numbered) = (
            self.code.text(),
            self.to.text(),
            self.name.text(),
            self.numbered.is_true(),
        );
        Some(Reply::Delivery(Delivery {
            message_id: self.message_id.text()?,
            attempt_id,
            refusal,
            code,
            to,
            name,
            numbered,
        }))
    }

    fn registered(&mut self) -> Option<Reply<'a>> {
        let supervisor_session_id = self.supervisor_session_id.optional(Value::text)?;
        Some(Reply::Registered {
            session_id: self.session_id.text()?,
            supervisor_session_id,
            broker: self.native,
        })
    }

    fn sessions(&mut self) -> Option<Reply<'a>> {
        Some(Reply::Sessions {
            request_id: self.request_id.text()?,
            sessions: self.sessions.take()?,
        })
    }

    fn authorized(&mut self) -> Option<Reply<'a>> {
        Some(Reply::Authorized {
            request_id: self.request_id.text()?,
            capability: self.capability.text()?,
            supervisor_session_id: self.supervisor_session_id.text()?,
            child_name: self.child_name.text()?,
        })
    }

    fn presence(&self, outcome: Option<Result<Text<'a>, Text<'a>>>) -> Option<Reply<'a>> {
        Some(Reply::Presence {
            request_id: self.request_id.text()?,
            outcome: outcome?,
        })
    }
}
