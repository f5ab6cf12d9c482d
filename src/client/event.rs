//! What a client reports. Results and events share one queue, so their order is the order of the frames.

use super::CallId;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::json::Value;
use crate::wire::native::Unread;
use crate::wire::write::{Json, ToJson, object};

/// Something that happened to a session. Records are the JSON text that the broker sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The session is registered.
    Connected {
        /// Its id.
        session_id: Text<'static>,
        /// Its supervisor's id, if it claimed one.
        supervisor_session_id: Option<Text<'static>>,
        /// Present if the broker is ours.
        broker: Option<BrokerInfo>,
    },
    /// The supervisor has come back under this id.
    Supervisor(Text<'static>),
    /// A call has its result.
    Settled(CallId, Result<Answer, Error>),
    /// A message has arrived.
    Message {
        /// The sender's session.
        from: Json,
        /// The message.
        message: Json,
        /// Whether it came over the supervisor channel.
        from_child: bool,
        /// Present if it was held for this session. It stays held until this is passed to `Client::collect`.
        mail: Option<Text<'static>>,
    },
    /// The mail that waits at the session's desk has changed.
    Mail(Unread),
    /// For a gateway: a `relay` frame.
    Relay(Relay),
    /// For a gateway: a local session has come, changed or gone.
    Changed,
    /// A session has entered the group.
    SessionJoined(Json),
    /// The session with this id has left the group.
    SessionLeft(Text<'static>),
    /// A session of the group has changed.
    PresenceUpdate(Json),
    /// The link or the broker reported an error.
    Error(Error),
    /// The session is over, or never began, for this reason. Always the last event.
    Closed(Error),
}

/// A local session's message for another machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relay {
    /// Names the message in `Client::settle_relay`. Absent if nobody waits for the outcome.
    pub ticket: Option<String>,
    /// The sender's session record.
    pub from: Json,
    /// Whether the sender is listed.
    pub is_listed: bool,
    /// The target, with its machine.
    pub to: String,
    /// Whether the broker has seen the target.
    pub is_known: bool,
    /// Whether the sender waits for a reply.
    pub is_ask: bool,
    /// The message as its sender wrote it.
    pub message: Json,
}

impl Relay {
    pub(super) fn read(frame: Value<'_>) -> Option<Self> {
        let [ticket, from, listed, to, known, message] =
            frame.fields(["ticket", "from", "listed", "to", "known", "message"]);
        Some(Self {
            ticket: ticket.lossy(),
            from: Json::of(from),
            is_listed: listed.is_true(),
            to: to.lossy()?,
            is_known: known.is_true(),
            is_ask: message.fields(["expectsReply"])[0].is_true(),
            message: Json::of(message),
        })
    }
}

/// What our broker says about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerInfo {
    /// Its version.
    pub version: String,
    /// Why it cannot hold mail, if it cannot.
    pub mail_problem: Option<String>,
    /// Whether it knows desks, hidden sessions and surveys.
    pub has_named_mailboxes: bool,
}

impl BrokerInfo {
    pub(super) fn read(about: Value<'_>) -> Option<Self> {
        let [version, mail_problem] = about
            .fields(["version", "mailProblem"])
            .map(|it| it.text().map(|it| it.to_string()));
        Some(Self {
            version: version?,
            mail_problem,
            has_named_mailboxes: about.fields(["desks"])[0].is_true(),
        })
    }
}

/// The result of a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// Of a send.
    Sent(SendResult),
    /// Of an ask.
    Reply {
        /// The replier's session.
        from: Json,
        /// The reply, which may carry a `replyError`.
        message: Json,
    },
    /// Of a `take`. The letters have come before it.
    Taken,
    /// Of a listing.
    Sessions(Vec<Json>),
    /// Of an acknowledged presence update: the group now in force.
    Group(Text<'static>),
    /// Of a supervisor's request for a capability.
    Authorization(Json),
}

/// What became of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendResult {
    /// The message's id.
    pub id: Text<'static>,
    /// Why it was not delivered, if it was not.
    pub refusal: Option<Error>,
    /// A receipt was asked for, and the recipient or the broker gives none.
    pub lacks_receipt: bool,
}

impl ToJson for Answer {
    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Sent(SendResult {
                id,
                refusal,
                lacks_receipt,
            }) => object(|result| {
                result
                    .add("id", id)
                    .add("delivered", refusal.is_none())
                    .add("confirmed", lacks_receipt.then_some(false));
                if let Some(Error { code, message }) = refusal {
                    result.add("queued", (*code == Code::Queued).then_some(true));
                    result.add("reason", message).add("code", code.name());
                }
            })
            .write_json(out),
            Self::Sessions(sessions) => sessions.write_json(out),
            Self::Group(group) => group.write_json(out),
            Self::Taken => true.write_json(out),
            Self::Reply {
                message: record, ..
            }
            | Self::Authorization(record) => record.write_json(out),
        }
    }
}
