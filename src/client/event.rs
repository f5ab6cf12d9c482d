//! What a client reports. Results and events share one queue, so their order is the order of the frames.

use super::CallId;
use crate::error::Error;
use crate::wire::Text;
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
        /// The broker's version, if the broker is ours.
        broker_version: Option<Text<'static>>,
    },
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
    },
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

/// The result of a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// Of a send.
    Sent(SendResult),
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
    pub refusal: Option<Text<'static>>,
}

impl ToJson for Answer {
    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Sent(SendResult { id, refusal }) => {
                object(|fields| _ = fields.add("id", id).add("delivered", refusal.is_none()).add("reason", refusal))
                    .write_json(out);
            }
            Self::Sessions(sessions) => sessions.write_json(out),
            Self::Group(group) => group.write_json(out),
            Self::Authorization(authorization) => authorization.write_json(out),
        }
    }
}
