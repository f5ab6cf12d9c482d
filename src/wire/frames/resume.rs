//! Coming back after a lost connection, and sending calls again.

use super::{PresenceChange, PresenceFields, TeamState, Value, Wait, items};
use crate::wire::Text;
use crate::wire::write::{Json, ToJson, write_frame, write_object};

/// The `native.resume` field of `register`: all that a broker must know about a session that it may never have seen.
#[derive(Debug)]
pub struct Resume<'a> {
    /// What has changed since the first registration.
    pub presence: PresenceFields<'a>,
    /// When it last changed, if it has.
    pub last_activity: Option<u64>,
    /// The supervisor's id, as the session last knew it.
    pub supervisor_id: Option<Text<'a>>,
    pub grants: Vec<Grant<'a>>,
    /// The session's asks that were delivered and are still open.
    pub asks: Vec<OpenAsk<'a>>,
    /// `crossings`: the ids of its recent messages to its supervisor.
    pub reply_permits: Vec<Text<'a>>,
    pub team: TeamState,
}

impl<'a> Resume<'a> {
    pub(super) fn read(resume: Value<'a>) -> Option<Self> {
        if resume.is_absent() {
            return None;
        }
        let keys = [
            "presence",
            "lastActivity",
            "supervisorSessionId",
            "grants",
            "asks",
            "crossings",
        ];
        let [
            presence,
            last_activity,
            supervisor_id,
            grants,
            asks,
            crossings,
        ] = resume.fields(keys);
        Some(Self {
            presence: PresenceFields::of(presence),
            last_activity: last_activity.count(),
            supervisor_id: supervisor_id.text(),
            grants: items(grants, Grant::read).unwrap_or_default(),
            asks: items(asks, OpenAsk::read).unwrap_or_default(),
            reply_permits: items(crossings, Value::text).unwrap_or_default(),
            team: serde_json::from_str(resume.fields(["team"])[0].raw()).unwrap_or_default(),
        })
    }
}

/// [`Resume`], as a client writes it.
pub struct ResumeRecord<'a> {
    pub presence: PresenceChange<'a>,
    pub last_activity: Option<u64>,
    pub supervisor_id: Option<&'a Text<'a>>,
    pub grants: Vec<Grant<'a>>,
    pub asks: Vec<OpenAsk<'a>>,
    pub reply_permits: Vec<&'a Text<'a>>,
    pub team: &'a TeamState,
}

impl ToJson for ResumeRecord<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("presence", self.presence)
                .add("lastActivity", self.last_activity)
                .add("supervisorSessionId", self.supervisor_id)
                .add("grants", &self.grants[..])
                .add("crossings", &self.reply_permits[..])
                .add("asks", &self.asks[..]);
            if *self.team != TeamState::default() {
                fields.add("team", Json::serialized(self.team));
            }
        });
    }
}

/// A capability that a supervisor was issued for a child.
#[derive(Debug)]
pub struct Grant<'a> {
    pub capability: Text<'a>,
    pub child_name: Text<'a>,
}

impl<'a> Grant<'a> {
    fn read(grant: Value<'a>) -> Option<Self> {
        let [capability, child_name] = grant.fields(["capability", "childName"]);
        Some(Self {
            capability: capability.text()?,
            child_name: child_name.text()?,
        })
    }
}

impl ToJson for Grant<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("capability", &self.capability)
                .add("childName", &self.child_name);
        });
    }
}

/// An ask that waits for its reply. `id` is the message's; `to` and `name` are the asked session's.
#[derive(Debug)]
pub struct OpenAsk<'a> {
    pub id: Text<'a>,
    pub to: Text<'a>,
    pub name: Option<Text<'a>>,
    pub wait: Wait,
}

impl<'a> OpenAsk<'a> {
    fn read(ask: Value<'a>) -> Option<Self> {
        let [id, to, name, wait] = ask.fields(["id", "to", "name", "wait"]);
        Some(Self {
            id: id.text()?,
            to: to.text()?,
            name: name.text(),
            wait: Wait::read(wait)?,
        })
    }
}

impl ToJson for OpenAsk<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("id", &self.id)
                .add("to", &self.to)
                .add("name", &self.name)
                .add("wait", self.wait);
        });
    }
}

/// `rewind`: the broker ignores the session's calls until it answers with [`Replay`] and sends them again.
#[derive(Debug)]
pub struct ReplayWanted {
    /// `copies`: the delivered messages that have no receipt yet must come first.
    pub with_unacked: bool,
}

impl ReplayWanted {
    pub(in crate::wire) fn read(frame: Value<'_>) -> Self {
        let [copies] = frame.fields(["copies"]);
        Self {
            with_unacked: copies.is_true(),
        }
    }
}

impl ToJson for ReplayWanted {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "rewind", |frame| {
            frame.add("copies", self.with_unacked);
        });
    }
}

/// `replay`, with the presence that the frames after it start from.
#[derive(Debug)]
pub struct Replay<'a>(pub PresenceFields<'a>);

/// [`Replay`], as a client writes it.
pub struct ReplayFrame<'a>(pub PresenceChange<'a>);

impl ToJson for ReplayFrame<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "replay", |frame| self.0.write(frame));
    }
}

/// `caught_up`: all that an earlier connection may have carried has been sent again.
pub struct CaughtUp;

impl ToJson for CaughtUp {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "caught_up", |_| {});
    }
}

/// `ping`, which has no effect. A client that is not reading finds out by writing whether the broker is still there.
pub struct Ping;

impl ToJson for Ping {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "ping", |_| {});
    }
}
