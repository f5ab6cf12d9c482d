//! Changes to a session, and telling its group.

use super::{Value, scan};
use crate::wire::record::Session;
use crate::wire::write::{Fields, ToJson, write_frame, write_object};
use crate::wire::{Text, pi};

/// The fields that change a session. They are unchecked, as a wrong one can be answered.
#[derive(Debug, Clone, Copy, Default)]
pub struct PresenceFields<'a> {
    pub name: Value<'a>,
    pub status: Value<'a>,
    pub model: Value<'a>,
    pub group: Value<'a>,
}

impl<'a> PresenceFields<'a> {
    pub fn of(object: Value<'a>) -> Self {
        let [name, status, model, group] = object.fields(["name", "status", "model", "group"]);
        Self {
            name,
            status,
            model,
            group,
        }
    }
}

/// `presence`. It gets a [`PresenceAnswer`] only if it has a `request_id`.
#[derive(Debug)]
pub struct PresenceRequest<'a> {
    pub request_id: Option<Text<'a>>,
    pub update: PresenceFields<'a>,
    /// The values of [`pi::PRESENCE_KEYS`].
    pub pi_fields: [Value<'a>; 4],
}

impl<'a> PresenceRequest<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id] = frame.fields(["requestId"]);
        Some(Self {
            request_id: request_id.optional(Value::text)?,
            update: PresenceFields::of(frame),
            pi_fields: frame.fields(pi::PRESENCE_KEYS),
        })
    }
}

/// `presence_ack` with the group in force, or `presence_failed` with the reason.
#[derive(Debug)]
pub struct PresenceAnswer<'a> {
    pub request_id: Text<'a>,
    pub outcome: Result<Text<'a>, Text<'a>>,
}

impl<'a> PresenceAnswer<'a> {
    pub(in crate::wire) fn read_ack(frame: Value<'a>) -> Option<Self> {
        let [request_id, group] = frame.fields(["requestId", "group"]);
        Some(Self {
            request_id: request_id.text()?,
            outcome: Ok(group.text()?),
        })
    }

    pub(in crate::wire) fn read_failed(frame: Value<'a>) -> Option<Self> {
        let [request_id, reason] = frame.fields(["requestId", "reason"]);
        Some(Self {
            request_id: request_id.text()?,
            outcome: Err(reason.text()?),
        })
    }
}

impl ToJson for PresenceAnswer<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        match &self.outcome {
            Ok(group) => write_frame(out, "presence_ack", |frame| {
                frame.add("requestId", &self.request_id).add("group", group);
            }),
            Err(reason) => write_frame(out, "presence_failed", |frame| {
                frame
                    .add("requestId", &self.request_id)
                    .add("reason", reason);
            }),
        }
    }
}

/// `session_joined`, with the session's record.
#[derive(Debug)]
pub struct SessionJoined<Record>(pub Record);

impl<'a> SessionJoined<Session<'a>> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        read_session(frame).map(Self)
    }
}

impl<Record: ToJson> ToJson for SessionJoined<Record> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "session_joined", |frame| {
            frame.add("session", &self.0);
        });
    }
}

/// `presence_update`, with the session's new record.
#[derive(Debug)]
pub struct PresenceUpdate<Record>(pub Record);

impl<'a> PresenceUpdate<Session<'a>> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        read_session(frame).map(Self)
    }
}

impl<Record: ToJson> ToJson for PresenceUpdate<Record> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "presence_update", |frame| {
            frame.add("session", &self.0);
        });
    }
}

fn read_session(frame: Value<'_>) -> Option<Session<'_>> {
    let [session] = frame.fields(["session"]);
    scan(session, Session::scan_registered)
}

/// `session_left`.
#[derive(Debug)]
pub struct SessionLeft<'a> {
    pub session_id: Text<'a>,
}

impl<'a> SessionLeft<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id] = frame.fields(["sessionId"]);
        Some(Self {
            session_id: session_id.text()?,
        })
    }
}

impl ToJson for SessionLeft<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "session_left", |frame| {
            frame.add("sessionId", &self.session_id);
        });
    }
}

/// [`PresenceFields`], as a client writes them. `None` leaves a field as it is.
#[derive(Debug, Clone, Copy)]
pub struct PresenceChange<'a> {
    pub name: Option<&'a Text<'a>>,
    pub status: Option<&'a Text<'a>>,
    pub model: Option<&'a Text<'a>>,
    pub group: Option<&'a Text<'a>>,
}

impl PresenceChange<'_> {
    /// Adds the fields that are set.
    pub fn write(&self, fields: &mut Fields<'_>) {
        fields
            .add("name", self.name)
            .add("status", self.status)
            .add("model", self.model)
            .add("group", self.group);
    }
}

impl ToJson for PresenceChange<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| self.write(fields));
    }
}

/// `presence`, as a client writes it. The fields are those of [`PresenceRequest`].
pub struct PresenceFrame<'a> {
    pub request_id: Option<Text<'a>>,
    pub change: PresenceChange<'a>,
}

impl ToJson for PresenceFrame<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "presence", |frame| {
            self.change.write(frame.add("requestId", &self.request_id));
        });
    }
}
