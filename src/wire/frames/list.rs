//! Listing sessions.

use super::{ListedPool, Value, flag, items, scan};
use crate::wire::Text;
use crate::wire::record::Session;
use crate::wire::write::{Json, ToJson, object, write_frame, write_object};

/// `list`.
#[derive(Debug)]
pub struct List<'a> {
    pub request_id: Text<'a>,
    /// Absent for the session's own group.
    pub group: Option<Text<'a>>,
    pub scope: Scope,
}

/// How much a listing shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The records of a group's listed sessions.
    Plain,
    /// A group's sessions and mailboxes, with their [`Details`].
    Detailed,
    /// The same for every group.
    AllGroups,
}

impl<'a> List<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, group, survey, all] =
            frame.fields(["requestId", "group", "survey", "all"]);
        let scope = match (survey.is_true(), all.is_true()) {
            (false, _) => Scope::Plain,
            (true, false) => Scope::Detailed,
            (true, true) => Scope::AllGroups,
        };
        Some(Self {
            request_id: request_id.text()?,
            group: group.optional(Value::text)?,
            scope,
        })
    }
}

impl ToJson for List<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "list", |frame| {
            frame
                .add("requestId", &self.request_id)
                .add("group", &self.group);
            frame.add("survey", flag(self.scope != Scope::Plain));
            frame.add("all", flag(self.scope == Scope::AllGroups));
        });
    }
}

/// `sessions`, as the broker writes it.
pub struct Listing<'a> {
    pub request_id: &'a Text<'a>,
    pub records: &'a [&'a Json],
}

impl ToJson for Listing<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "sessions", |frame| {
            frame
                .add("requestId", self.request_id)
                .add("sessions", self.records);
        });
    }
}

/// `sessions`, as a client reads it.
#[derive(Debug)]
pub struct Sessions<'a> {
    pub request_id: Text<'a>,
    pub sessions: Vec<Session<'a>>,
}

impl<'a> Sessions<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, sessions] = frame.fields(["requestId", "sessions"]);
        Some(Self {
            request_id: request_id.text()?,
            sessions: scan(sessions, |scanner| scanner.list(Session::scan_registered))?,
        })
    }
}

/// Whose client a session has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ClientKind {
    Native,
    Reference,
    Pi,
    /// It is a session of the other broker.
    Mirrored,
}

/// What a detailed list adds to each session's record.
#[derive(Debug)]
pub struct Details<'a> {
    pub is_connected: bool,
    pub is_listed: bool,
    /// Absent for a mailbox.
    pub client: Option<ClientKind>,
    pub held_mail: u64,
    /// The age of its oldest unread message, held or delivered.
    pub oldest_unread_ms: Option<u64>,
    pub waits_for: Vec<ListedWait<'a>>,
    /// Present for a pool's mailbox.
    pub pool: Option<ListedPool>,
}

impl<'a> Details<'a> {
    /// Another broker adds none, and lists only connected sessions.
    pub fn of(session: &Session<'a>) -> Self {
        let [connected, listed, held_mail, oldest_unread_ms, waits_for] = session.json.fields([
            "connected",
            "listed",
            "heldMail",
            "oldestUnreadMs",
            "waitsFor",
        ]);
        let [client, pool] = session.json.fields(["client", "pool"]);
        Self {
            pool: serde_json::from_str(pool.raw()).ok(),
            client: client.text().and_then(|name| name.parse()),
            is_connected: connected.boolean().unwrap_or(true),
            is_listed: listed.is_true(),
            held_mail: held_mail.count().unwrap_or(0),
            oldest_unread_ms: oldest_unread_ms.count(),
            waits_for: items(waits_for, ListedWait::read).unwrap_or_default(),
        }
    }

    pub fn added_to(&self, record: &Json) -> Json {
        Json::of(object(|row| {
            row.extend(record)
                .add("connected", self.is_connected)
                .add("listed", self.is_listed)
                .add("client", self.client.map(<&str>::from));
            row.add("heldMail", self.held_mail)
                .add("oldestUnreadMs", self.oldest_unread_ms)
                .add("waitsFor", &self.waits_for[..])
                .add("pool", self.pool.as_ref().map(Json::serialized));
        }))
    }
}

/// An open ask or a waiting claim in a detailed list. `id` and `name` are the awaited session's.
#[derive(Debug)]
pub struct ListedWait<'a> {
    pub id: Text<'a>,
    pub name: Option<Text<'a>>,
    pub message_id: Text<'a>,
    pub waited_ms: u64,
    pub is_blocking: bool,
    /// For a claim, whose id is `message_id`: the path that the other session holds.
    pub claim: Option<Text<'a>>,
}

impl<'a> ListedWait<'a> {
    fn read(wait: Value<'a>) -> Option<Self> {
        let [id, name, message_id, waited_ms, blocking] =
            wait.fields(["id", "name", "messageId", "waitedMs", "blocking"]);
        Some(Self {
            id: id.text()?,
            name: name.text(),
            message_id: message_id.text()?,
            waited_ms: waited_ms.count()?,
            is_blocking: blocking.is_true(),
            claim: wait.fields(["claim"])[0].text(),
        })
    }
}

impl ToJson for ListedWait<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("id", &self.id)
                .add("name", &self.name)
                .add("messageId", &self.message_id);
            fields
                .add("waitedMs", self.waited_ms)
                .add("blocking", self.is_blocking)
                .add("claim", &self.claim);
        });
    }
}
