//! Asking after messages, and cancelling them.

use super::{Refusal, Value, flag, items};
use crate::wire::Text;
use crate::wire::record::Priority;
use crate::wire::write::{Json, ToJson, object, write_frame, write_object};

/// Where a message is.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// On disk; nobody is there to take it
    Held,
    /// The recipient's process has it
    Delivered,
    /// Given to its model, listener or command
    Read,
    /// A reply to it was accepted
    Answered,
    /// Cancelled, replaced, or an ask that has ended
    Withdrawn,
    /// Its time ran out
    Expired,
    /// It cannot be delivered
    Failed,
}

impl State {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a message in this state was not read, and will not be.
    pub fn is_unread_end(self) -> bool {
        matches!(self, Self::Withdrawn | Self::Expired | Self::Failed)
    }
}

/// Which messages a `status` is about.
#[derive(Debug, Clone)]
pub enum Query<'a> {
    /// The one in the session's group that has this id, or an id that starts with it.
    One(Text<'a>),
    /// The group's unread messages and open asks.
    Unfinished,
    /// All with such an id that a named mailbox has had, in whichever group.
    Received(Text<'a>),
    /// All that the broker remembers.
    All,
}

/// `status`.
#[derive(Debug)]
pub struct StatusRequest<'a> {
    pub request_id: Text<'a>,
    pub query: Query<'a>,
}

impl<'a> StatusRequest<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, message_id, all] = frame.fields(["requestId", "messageId", "all"]);
        let query = match (message_id.optional(Value::text)?, all.is_true()) {
            (Some(id), false) => Query::One(id),
            (None, false) => Query::Unfinished,
            (Some(id), true) => Query::Received(id),
            (None, true) => Query::All,
        };
        Some(Self {
            request_id: request_id.text()?,
            query,
        })
    }
}

impl ToJson for StatusRequest<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "status", |frame| {
            frame.add("requestId", &self.request_id);
            if let Query::One(id) | Query::Received(id) = &self.query {
                frame.add("messageId", id);
            }
            frame.add(
                "all",
                flag(matches!(self.query, Query::Received(_) | Query::All)),
            );
        });
    }
}

/// `cancel`. It is answered like a `status`, once the outcome is known.
#[derive(Debug)]
pub struct Cancel<'a> {
    pub request_id: Text<'a>,
    pub message_id: Text<'a>,
}

impl<'a> Cancel<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, message_id] = frame.fields(["requestId", "messageId"]);
        Some(Self {
            request_id: request_id.text()?,
            message_id: message_id.text()?,
        })
    }
}

impl ToJson for Cancel<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "cancel", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("messageId", &self.message_id);
        });
    }
}

/// `read`: a companion is about to give a message to its session's model. It is answered like a `status`.
#[derive(Debug)]
pub struct ReadRequest<'a> {
    pub request_id: Text<'a>,
    pub message_id: Text<'a>,
}

impl<'a> ReadRequest<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, message_id] = frame.fields(["requestId", "messageId"]);
        Some(Self {
            request_id: request_id.text()?,
            message_id: message_id.text()?,
        })
    }
}

impl ToJson for ReadRequest<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "read", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("messageId", &self.message_id);
        });
    }
}

/// `statuses`: a [`Status`] record for each message, or a refusal.
#[derive(Debug)]
pub struct Statuses<'a> {
    pub request_id: Text<'a>,
    pub outcome: Result<Vec<Json>, Refusal<'a>>,
}

impl<'a> Statuses<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, messages] = frame.fields(["requestId", "messages"]);
        let outcome = if messages.is_absent() {
            Err(Refusal::read(frame)?)
        } else {
            Ok(items(messages, |record| {
                Status::read(record).map(|_| Json::of(record))
            })?)
        };
        Some(Self {
            request_id: request_id.text()?,
            outcome,
        })
    }
}

impl ToJson for Statuses<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "statuses", |frame| {
            frame.add("requestId", &self.request_id);
            match &self.outcome {
                Ok(records) => _ = frame.add("messages", &records[..]),
                Err(refusal) => refusal.write(frame),
            }
        });
    }
}

/// What is known of one message.
#[derive(Debug)]
pub struct Status<'a> {
    pub id: Text<'a>,
    pub from: StatusParty<'a>,
    pub to: StatusParty<'a>,
    pub state: State,
    /// When it last entered each of the states that it has been in.
    pub at: Vec<(State, u64)>,
    pub reason: Option<Text<'a>>,
    /// For programs: why it was not read, or could not be cancelled.
    pub code: Option<Text<'a>>,
    /// Why the recipient cannot read or answer it now.
    pub note: Option<Text<'a>>,
    pub expects_reply: bool,
    pub priority: Priority,
    pub is_redelivered: bool,
    /// Only in the answer to a `cancel`: whether the message is sure not to be read.
    pub cancelled: Option<bool>,
    /// For a pool's job: the id of the member that has it, or had it last.
    pub member: Option<Text<'a>>,
    /// For a send to everyone: the status for each session.
    pub recipients: Vec<Status<'a>>,
}

/// A message's sender or recipient.
#[derive(Debug)]
pub struct StatusParty<'a> {
    pub id: Text<'a>,
    pub name: Option<Text<'a>>,
    pub group: Text<'a>,
}

impl<'a> Status<'a> {
    pub fn read(record: Value<'a>) -> Option<Self> {
        let [id, from, to, state, at, reason, note] =
            record.fields(["id", "from", "to", "state", "at", "reason", "note"]);
        let [code, expects_reply, priority, redelivered, cancelled] = record.fields([
            "code",
            "expectsReply",
            "priority",
            "redelivered",
            "cancelled",
        ]);
        if at.is_absent() {
            return None;
        }
        let [member, recipients] = record.fields(["member", "recipients"]);
        let mut times = Vec::new();
        crate::wire::json::each_field(at.raw(), |key, time| {
            if let Some(state) = Text::from_wtf8(key).parse()
                && let Some(time) = time.count()
            {
                times.push((state, time));
            }
        });
        Some(Self {
            id: id.text()?,
            from: StatusParty::read(from)?,
            to: StatusParty::read(to)?,
            state: state.text()?.parse()?,
            at: times,
            reason: reason.text(),
            code: code.text(),
            note: note.text(),
            expects_reply: expects_reply.is_true(),
            priority: Priority::read(priority).unwrap_or_default(),
            is_redelivered: redelivered.is_true(),
            cancelled: cancelled.boolean(),
            member: member.text(),
            recipients: items(recipients, Self::read).unwrap_or_default(),
        })
    }
}

impl ToJson for Status<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let at = object(|times| {
            for &(state, time) in &self.at {
                times.add(state.name(), time);
            }
        });
        write_object(out, |record| {
            record
                .add("id", &self.id)
                .add("from", &self.from)
                .add("to", &self.to)
                .add("state", self.state.name())
                .add("at", &at)
                .add("reason", &self.reason)
                .add("code", &self.code)
                .add("note", &self.note)
                .add("expectsReply", flag(self.expects_reply))
                .add("priority", self.priority)
                .add("redelivered", flag(self.is_redelivered))
                .add("cancelled", self.cancelled)
                .add("member", &self.member);
            if !self.recipients.is_empty() {
                record.add("recipients", &self.recipients[..]);
            }
        });
    }
}

impl<'a> StatusParty<'a> {
    fn read(party: Value<'a>) -> Option<Self> {
        let [id, name, group] = party.fields(["id", "name", "group"]);
        Some(Self {
            id: id.text()?,
            name: name.text(),
            group: group.text()?,
        })
    }
}

impl ToJson for StatusParty<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |party| {
            party
                .add("id", &self.id)
                .add("name", &self.name)
                .add("group", &self.group);
        });
    }
}
