//! The lines of the history. Only the fields that are named here are written, so no token or capability is.

use super::messages::Record;
use super::settings::Settings;
use crate::address::target::{Address, EVERYONE};
use crate::error::Error;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::record::{Attachment, Message};
use crate::wire::write::{Fields, Json, ToJson, object, typed};

const MAX_TEXT_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 256;
const MAX_ATTACHMENTS: usize = 32;

/// Lines that the driver has not taken yet.
#[derive(Default)]
pub struct History {
    /// Whole lines of JSON.
    pub lines: Vec<u8>,
    /// Set when a session leaves or a message ends unread: a script may read the history as its next step.
    pub is_urgent: bool,
}

/// How the history names a session. It is written once, not for each line.
pub struct Labels {
    /// The value of `to`.
    party: Json,
    /// The fields `group` and `from`.
    origin: Json,
}

impl Labels {
    pub fn new(address: &Address, group: &Text<'_>) -> Self {
        let party = Json::of(object(|party| {
            party.add("id", abridged(&address.id, MAX_NAME_BYTES));
            if let Some(name) = &address.name {
                party.add("name", abridged(name, MAX_NAME_BYTES));
            }
        }));
        let origin = Json::of(object(|line| {
            line.add("group", abridged(group, MAX_NAME_BYTES))
                .add("from", &party);
        }));
        Self { party, origin }
    }
}

/// Writes nothing if the history is off.
pub struct Journal(Option<History>);

impl Journal {
    pub fn new(settings: &Settings) -> Self {
        if settings.history_bytes == 0 {
            return Self(None);
        }
        Self(Some(History::default()))
    }

    pub fn pending(&mut self) -> Option<&mut History> {
        self.0.as_mut()
    }

    pub fn message(&mut self, from: &Labels, to: &Labels, message: &Message<'_>, now: Now) {
        self.add("message", from, now, |line| {
            write_message(line.add("to", &to.party), message)
        });
    }

    pub fn held_message(&mut self, from: &Labels, to: &Labels, message: &Message<'_>, now: Now) {
        self.add("message", from, now, |line| {
            write_message(line.add("to", &to.party).add("held", true), message);
        });
    }

    pub fn braked_message(&mut self, from: &Labels, to: &Labels, message: &Message<'_>, now: Now) {
        self.add("message", from, now, |line| {
            write_message(line.add("to", &to.party).add("braked", true), message);
        });
    }

    pub fn broadcast(&mut self, from: &Labels, recipients: usize, message: &Message<'_>, now: Now) {
        let to = object(|party| _ = party.add("name", EVERYONE));
        self.add("message", from, now, |line| {
            line.add("to", &to).add("recipients", recipients as u64);
            write_message(line, message);
        });
    }

    /// `target` and `message` are `None` if they were not valid.
    pub fn refusal(
        &mut self,
        from: &Labels,
        target: Option<Str<'_>>,
        message: Option<&Message<'_>>,
        why: &Error,
        now: Now,
    ) {
        let to = object(|party| {
            party.add("name", target.map(|target| target.abridged(MAX_NAME_BYTES)));
        });
        self.add("refusal", from, now, |line| {
            line.add("to", &to).add("code", why.code.name());
            line.add("reason", abridged(&why.message, MAX_TEXT_BYTES));
            if let Some(message) = message {
                write_message(line, message);
            }
        });
    }

    /// A message has come to an end without being read.
    pub fn unread_end(&mut self, record: &Record, now: Now) {
        let from = Labels::new(&record.from.address, &record.from.group);
        let to = Labels::new(&record.to.address, &record.to.group);
        self.add("end", &from, now, |line| {
            line.add("to", &to.party)
                .add("id", abridged(&record.message_id, MAX_NAME_BYTES))
                .add("state", record.state.name());
            if let Some(why) = &record.reason {
                line.add("code", why.code.name())
                    .add("reason", abridged(&why.message, MAX_TEXT_BYTES));
            }
        });
        self.mark_urgent();
    }

    pub fn joined(&mut self, session: &Labels, cwd: &Text<'_>, now: Now) {
        self.movement("joined", session, cwd, now);
    }

    pub fn left(&mut self, session: &Labels, cwd: &Text<'_>, now: Now) {
        self.movement("left", session, cwd, now);
    }

    pub fn mark_urgent(&mut self) {
        if let Some(history) = &mut self.0 {
            history.is_urgent = true;
        }
    }

    fn movement(&mut self, kind: &'static str, session: &Labels, cwd: &Text<'_>, now: Now) {
        self.add(kind, session, now, |line| {
            line.add("cwd", abridged(cwd, MAX_TEXT_BYTES));
        });
    }

    fn add(
        &mut self,
        kind: &'static str,
        from: &Labels,
        now: Now,
        fields: impl Fn(&mut Fields<'_>),
    ) {
        let Some(history) = &mut self.0 else { return };
        let line = typed(kind, |line| {
            fields(line.add("at", now.unix).extend(&from.origin))
        });
        line.write_json(&mut history.lines);
        history.lines.push(b'\n');
    }
}

fn write_message(line: &mut Fields<'_>, Message { id, body, .. }: &Message<'_>) {
    line.add("id", id.abridged(MAX_NAME_BYTES));
    if body.is_ask() {
        line.add("expectsReply", true);
    }
    line.add(
        "replyTo",
        body.reply_to.map(|id| id.abridged(MAX_NAME_BYTES)),
    );
    line.add(
        "replyError",
        body.reply_error
            .map(|reason| reason.abridged(MAX_TEXT_BYTES)),
    );
    let text = body.content.text.head(MAX_TEXT_BYTES);
    line.add("text", text);
    if text.is_cut() {
        line.add("cut", true);
    }
    let attachments = &body.content.attachments;
    if !attachments.is_empty() {
        let described: Vec<_> = attachments
            .iter()
            .take(MAX_ATTACHMENTS)
            .map(describe)
            .collect();
        line.add("attachments", &described[..]);
    }
}

fn describe(attachment: &Attachment<'_>) -> Json {
    Json::of(object(|file| {
        file.add("name", attachment.name.abridged(MAX_NAME_BYTES));
        file.add("bytes", attachment.content.utf8_len() as u64);
    }))
}

fn abridged(text: &Text<'_>, bytes: usize) -> Json {
    let spelled = Json::of(text).into_string();
    Json::of(Str::of(&spelled).map(|string| string.abridged(bytes)))
}
