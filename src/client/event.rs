//! What a client reports. Results and events share one queue, so their order is the order of the frames.

use super::inbox::ArrivalId;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::frames::{self, About, Reached, Received, Unread};
use crate::wire::json;
use crate::wire::write::{Json, ToJson, object};

/// Names a call. Its digits are the frame's `requestId` or `attemptId`, and a message's number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// Something that happened to a session. Records are the JSON text that the broker sent.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the other fields are the protocol's")]
pub enum Event {
    /// The session is registered.
    Connected {
        session_id: Text<'static>,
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
        from: Json,
        message: Json,
        /// Whether it came over the supervisor channel.
        from_child: bool,
        /// Present if the broker wants to know what becomes of it: see `Client::give` and `Client::mark`.
        arrival: Option<ArrivalId>,
    },
    /// A message that has arrived is withdrawn or has expired, and must not be passed on.
    Withdrawn(ArrivalId),
    /// Nobody waits any more for the reply to an ask that has been read.
    AskEnded(Received<'static>),
    /// The mail that waits in the session's named mailbox has changed.
    Mail(Unread),
    /// The claim with this id has ended while the session was without a broker, for this reason.
    ClaimLost(String, Error),
    /// For a bridge session: a message for another machine.
    Relay(Relay),
    /// For a bridge session: a local session has come, changed or gone.
    GroupChanged,
    /// A session has entered the group.
    SessionJoined(Json),
    /// The session with this id has left the group.
    SessionLeft(Text<'static>),
    /// A session of the group has changed.
    PresenceUpdate(Json),
    /// The connection or the broker reported an error.
    Error(Error),
    /// The session is over, or never began, for this reason. Always the last event.
    Closed(Error),
}

/// A local session's message for another machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relay {
    /// Names the message in `Client::settle_relay`. Absent if nobody waits for the outcome.
    pub ticket: Option<String>,
    /// Present unless it is a message for one recipient.
    pub call: Option<frames::RelayCall>,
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
    pub(super) fn of(frame: frames::Relay) -> Self {
        let message = json::decode(frame.message.as_bytes());
        let is_ask = json::fields(&message, ["expectsReply"]).is_ok_and(|[it]| it.is_true());
        Self {
            ticket: frame.ticket.as_ref().map(Text::to_string),
            call: frame.call,
            from: frame.from,
            is_listed: frame.is_listed,
            to: frame.to.to_string(),
            is_known: frame.is_known,
            is_ask,
            message: frame.message,
        }
    }
}

/// What our broker says about itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerInfo {
    /// The release that the broker is from.
    pub version: String,
    /// Why it cannot hold mail, if it cannot.
    pub mail_problem: Option<String>,
    /// Whether it knows named mailboxes, unlisted sessions and detailed lists.
    pub has_named_mailboxes: bool,
    /// Whether it keeps each message's state.
    pub knows_states: bool,
}

impl BrokerInfo {
    pub(super) fn of(about: &About<'_>) -> Self {
        Self {
            version: about.version.to_string(),
            mail_problem: about.mail_problem.as_ref().map(Text::to_string),
            has_named_mailboxes: about.has_named_mailboxes,
            knows_states: about.knows_states,
        }
    }
}

/// The result of a call. As JSON, it is what the call's promise resolves to in JavaScript.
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
    /// Of a fetch. The messages have come before it.
    Fetched {
        /// Why the store could not be read, so that mail may be missing.
        problem: Option<Text<'static>>,
    },
    /// Of a `status`, a `cancel` or a `read`.
    Statuses(Vec<Json>),
    /// Of an ask to everyone, and of a call about pools, claims or a wait for a session.
    Value(Json),
    /// Of a listing.
    Sessions(Vec<Json>),
    /// Of an acknowledged presence update: the group now in force.
    Group(Text<'static>),
    /// Of a supervisor's request for a capability.
    Authorization(Authorization),
}

/// What became of a message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendResult {
    /// The id that the caller gave the message, or else the client.
    pub id: Text<'static>,
    /// Why it was not delivered, if it was not.
    pub refusal: Option<Error>,
    /// A receipt was asked for, and the recipient or the broker gives none.
    pub lacks_receipt: bool,
    /// Empty unless it went to everyone.
    pub recipients: Vec<Reached<'static>>,
}

/// What a child needs to claim its supervisor.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Authorization {
    pub capability: Text<'static>,
    pub supervisor_session_id: Text<'static>,
    pub child_name: Text<'static>,
}

impl ToJson for Answer {
    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Sent(result) => result.write_json(out),
            Self::Reply { message, .. } => message.write_json(out),
            Self::Value(value) => value.write_json(out),
            Self::Statuses(records) => records.write_json(out),
            Self::Fetched { .. } => true.write_json(out),
            Self::Sessions(sessions) => sessions.write_json(out),
            Self::Group(group) => group.write_json(out),
            Self::Authorization(authorization) => authorization.write_json(out),
        }
    }
}

impl ToJson for SendResult {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|result| {
            result
                .add("id", &self.id)
                .add("delivered", self.refusal.is_none());
            if self.lacks_receipt {
                result.add("confirmed", false);
            }
            if !self.recipients.is_empty() {
                result.add("recipients", &self.recipients[..]);
            }
            if let Some(Error { code, message }) = &self.refusal {
                if *code == Code::Queued {
                    result.add("queued", true);
                }
                result.add("reason", message).add("code", code.name());
            }
        })
        .write_json(out);
    }
}

impl ToJson for Authorization {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|fields| {
            fields
                .add("capability", &self.capability)
                .add("supervisorSessionId", &self.supervisor_session_id)
                .add("childName", &self.child_name);
        })
        .write_json(out);
    }
}
