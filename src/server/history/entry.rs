//! One line of the journal, read back.

use crate::address::target::{label, name_key};
use crate::time::Millis;
use crate::wire::frames::State;
use crate::wire::json::{self, Value};

/// What a line tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[expect(missing_docs, reason = "the names are the format's")]
pub enum Kind {
    Message,
    Refusal,
    End,
    Joined,
    Left,
    Gap,
    /// A type from a later release.
    Other,
}

/// A session, or a target as it was written.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are the format's")]
pub struct Party {
    pub id: Option<String>,
    pub name: Option<String>,
}

impl Party {
    fn read(party: Value<'_>) -> Self {
        let [id, name] = party.fields(["id", "name"]).map(Value::lossy);
        Self { id, name }
    }

    /// The party's name or, without one, its id.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), self.id.as_deref().unwrap_or_default())
    }

    /// Whether the two have one id or one name. A refusal has the target as its name, which may be an id.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let is_named_by =
            |one: &Self, by: &Self| by.name.as_ref().is_some_and(|it| one.is_called(it));
        (self.id.is_some() && self.id == other.id)
            || is_named_by(self, other)
            || is_named_by(other, self)
    }

    /// Whether the party has this name, or an id that starts with these 8 or more characters.
    pub fn is_called(&self, wanted: &str) -> bool {
        let wanted = wanted.trim();
        if let Some(name) = self.name.as_deref()
            && name_key(&name.into()) == name_key(&wanted.into())
        {
            return true;
        }
        let Some(id) = &self.id else {
            return false;
        };
        id == wanted || (wanted.len() >= 8 && id.starts_with(wanted))
    }
}

/// What the journal keeps of an attachment.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the format's")]
pub struct Attached {
    pub name: String,
    pub bytes: u64,
}

impl Attached {
    fn read(name: Value<'_>, bytes: Value<'_>) -> Option<Self> {
        Some(Self {
            name: name.lossy()?,
            bytes: bytes.count()?,
        })
    }
}

/// A line of the journal. Fields that its kind does not have are empty.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the format's")]
pub struct Entry {
    /// The line itself, without its end.
    pub line: String,
    pub kind: Kind,
    pub at: Millis,
    pub group: String,
    pub from: Party,
    pub to: Party,
    pub id: String,
    /// What a message has ended as.
    pub state: Option<State>,
    pub text: String,
    pub is_cut: bool,
    pub is_held: bool,
    pub is_ask: bool,
    pub is_braked: bool,
    pub reply_to: Option<String>,
    /// How many sessions a message to everyone went to.
    pub recipients: Option<u64>,
    /// A refusal's or an end's reason, or a message's `replyError`.
    pub problem: Option<String>,
    pub attachments: Vec<Attached>,
    pub cwd: String,
    pub lost: u64,
}

impl Entry {
    /// Whether it tells of a message, and not of a session or a gap.
    pub fn is_about_message(&self) -> bool {
        matches!(self.kind, Kind::Message | Kind::Refusal | Kind::End)
    }

    pub(super) fn parse(line: Vec<u8>) -> Option<Self> {
        let line = String::from_utf8(line).ok()?;
        let whole = json::parse(&line, |scanner| scanner.value()).ok()?;
        let [kind, at, from, to, lost, attachments] =
            whole.fields(["type", "at", "from", "to", "lost", "attachments"]);
        let [group, text, cwd, reason, reply_error, reply_to] = whole
            .fields(["group", "text", "cwd", "reason", "replyError", "replyTo"])
            .map(Value::lossy);
        let [id, state, recipients] = whole.fields(["id", "state", "recipients"]);
        let [is_cut, is_held, is_ask, is_braked] = whole
            .fields(["cut", "held", "expectsReply", "braked"])
            .map(Value::is_true);
        let attachments = json::parse(attachments.raw(), |scanner| {
            scanner.list(|file| {
                let [name, bytes] = file.fields(["name", "bytes"])?;
                Ok(Attached::read(name, bytes))
            })
        });
        Some(Self {
            line: whole.raw().into(),
            kind: kind.text()?.parse().unwrap_or(Kind::Other),
            at: at.count()?,
            group: group.unwrap_or_default(),
            from: Party::read(from),
            to: Party::read(to),
            id: id.lossy().unwrap_or_default(),
            state: state.text().and_then(|state| state.parse()),
            text: text.unwrap_or_default(),
            is_cut,
            is_held,
            is_ask,
            is_braked,
            reply_to,
            recipients: recipients.count(),
            problem: reason.or(reply_error),
            attachments: attachments.ok().flatten().unwrap_or_default(),
            cwd: cwd.unwrap_or_default(),
            lost: lost.count().unwrap_or(0),
        })
    }
}
