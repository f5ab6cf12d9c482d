//! The lines of the journal. Only the fields that are named here are written, so no token or capability is.

use super::Broker;
use super::session::Session;
use crate::address::target::Address;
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
    /// Set when a session leaves: a script may read the journal as its next step.
    pub is_urgent: bool,
}

/// A session as the journal names it.
pub fn party(Address { id, name }: &Address) -> Json {
    Json::of(object(|party| {
        party.add("id", abridged(id, MAX_NAME_BYTES));
        party.add(
            "name",
            name.as_ref().map(|name| abridged(name, MAX_NAME_BYTES)),
        );
    }))
}

/// The fields that say in which group, and from whom.
pub fn origin(address: &Address, group: &Text<'_>) -> Json {
    Json::of(object(|line| {
        _ = line
            .add("group", abridged(group, MAX_NAME_BYTES))
            .add("from", party(address))
    }))
}

impl History {
    fn add(
        &mut self,
        kind: &'static str,
        origin: &Json,
        now: Now,
        fields: impl Fn(&mut Fields<'_>),
    ) {
        typed(kind, |line| fields(line.add("at", now.unix).extend(origin)))
            .write_json(&mut self.lines);
        self.lines.push(b'\n');
    }

    pub(super) fn message(
        &mut self,
        origin: &Json,
        to: &Json,
        message: &Message<'_>,
        is_held: bool,
        now: Now,
    ) {
        self.add("message", origin, now, |line| {
            write_message(
                line.add("to", to).add("held", is_held.then_some(true)),
                message,
            );
        });
    }

    pub(super) fn refusal(
        &mut self,
        by: &Session,
        to: Option<Str<'_>>,
        message: Option<&Message<'_>>,
        why: &Error,
        now: Now,
    ) {
        self.add("refusal", &by.origin, now, |line| {
            line.add(
                "to",
                object(|party| _ = party.add("name", to.map(|to| to.abridged(MAX_NAME_BYTES)))),
            );
            line.add("code", why.code.name())
                .add("reason", abridged(&why.message, MAX_TEXT_BYTES));
            message.inspect(|message| write_message(line, message));
        });
    }

    /// `kind` is `joined` or `left`.
    pub(super) fn movement(&mut self, kind: &'static str, session: &Session, now: Now) {
        if !session.is_hidden {
            self.add(kind, &session.origin, now, |line| {
                _ = line.add("cwd", abridged(&session.cwd, MAX_TEXT_BYTES))
            });
        }
    }
}

impl Broker {
    /// The journal's new lines, unless history is off.
    pub fn history(&mut self) -> Option<&mut History> {
        self.history.as_mut()
    }
}

fn write_message(line: &mut Fields<'_>, Message { id, body, .. }: &Message<'_>) {
    line.add("id", id.abridged(MAX_NAME_BYTES))
        .add("expectsReply", body.is_ask().then_some(true));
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
    line.add("text", text)
        .add("cut", text.is_cut().then_some(true));
    let describe = |Attachment { name, content, .. }: &Attachment<'_>| {
        let bytes = content.utf8_len() as u64;
        Json::of(object(|file| {
            _ = file
                .add("name", name.abridged(MAX_NAME_BYTES))
                .add("bytes", bytes)
        }))
    };
    let attachments: Vec<_> = body
        .content
        .attachments
        .iter()
        .take(MAX_ATTACHMENTS)
        .map(describe)
        .collect();
    line.add(
        "attachments",
        (!attachments.is_empty()).then_some(&attachments[..]),
    );
}

fn abridged(text: &Text<'_>, bytes: usize) -> Json {
    let spelled = Json::of(text).into_string();
    Json::of(Str::of(&spelled).map(|string| string.abridged(bytes)))
}
