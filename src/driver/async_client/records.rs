//! Messages and sessions as the commands and the MCP tools show them. An unpaired surrogate becomes U+FFFD.

use serde::{Deserialize, Serialize};

use super::MessageStatus;
use crate::address::group;
use crate::address::target::{EVERYONE, label};
use crate::client::ArrivalId;
use crate::error::{Code, Error};
use crate::os::clock;
use crate::time::notable_age;
use crate::wire::Text;
use crate::wire::frames::{ClientKind, Details, ListedPool, ListedWait, Reached};
use crate::wire::json::{self, Str};
use crate::wire::record::{self, Priority, Session};
use crate::wire::write::{Json, ToJson, object};

/// Text that goes with a message.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Attachment {
    #[serde(rename = "type", skip_deserializing, default = "Attachment::file")]
    pub kind: String,
    pub name: String,
    pub content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
}

impl Attachment {
    /// The kind of those that are made here.
    pub fn file() -> String {
        "file".into()
    }
}

impl ToJson for Attachment {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|fields| {
            fields
                .add("type", &*self.kind)
                .add("name", &*self.name)
                .add("content", &*self.content)
                .add("language", self.language.as_deref());
        })
        .write_json(out);
    }
}

/// A message to send.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Draft {
    pub to: String,
    pub text: String,
    pub attachments: Vec<Attachment>,
    pub reply_to: Option<String>,
    pub reply_error: Option<String>,
    pub timing: Timing,
}

/// When a message is to reach its recipient, and what it does to an earlier one.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Timing {
    pub priority: Priority,
    pub expires_in_ms: Option<u64>,
    pub hold: bool,
    pub replaces: Option<String>,
}

impl Draft {
    /// A message that says something: an empty one is a script's or a model's mistake.
    pub fn new(to: String, text: String, attachments: Vec<Attachment>) -> Result<Self, Error> {
        if text.is_empty() && attachments.is_empty() {
            return Err(Code::InvalidArgument
                .error("Nothing to send: the text is empty, and no file is attached"));
        }
        Ok(Self {
            to,
            text,
            attachments,
            ..Self::default()
        })
    }

    /// Whether its target is `*`.
    pub fn is_for_everyone(&self) -> bool {
        self.to.trim() == EVERYONE
    }
}

/// What became of a message that was not refused.
#[derive(Debug, Clone, Serialize)]
#[expect(
    missing_docs,
    reason = "the fields are those of `intercom send --json`"
)]
pub struct Sent {
    pub id: String,
    pub status: Status,
    /// Whether the recipient's receipt has come.
    pub confirmed: bool,
    /// What became of the message that it was to replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<MessageStatus>,
    /// Why the recipient cannot read it now, or may not be the one that was meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Empty unless it went to everyone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<Recipient>,
}

/// What became of a message to everyone for one session.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Recipient {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub delivered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Recipient {
    pub(super) fn of(reached: &Reached<'_>) -> Self {
        let refusal = reached.refusal.as_ref();
        Self {
            id: reached.id.to_string(),
            name: reached.name.as_ref().map(Text::to_string),
            delivered: refusal.is_none(),
            code: refusal.map(|it| it.code.to_string()),
            reason: refusal.map(|it| it.reason.to_string()),
        }
    }

    /// The recipient that a reply is from.
    pub fn of_sender(sender: &Sender) -> Self {
        Self {
            id: sender.id.clone(),
            name: sender.name.clone(),
            delivered: true,
            code: None,
            reason: None,
        }
    }

    /// The same, with why it has given no answer.
    pub fn failed(self, code: &str, reason: &str) -> Self {
        Self {
            code: Some(code.into()),
            reason: Some(reason.into()),
            ..self
        }
    }

    /// What to call it.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), &self.id)
    }
}

/// Where a message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// With a live session.
    Delivered,
    /// In the store, for a session that is away.
    Held,
}

/// A message's sender, or a session in a listing.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Sender {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub group: String,
    pub cwd: String,
    /// For a pool: the member that has written the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    /// What it was when the message was sent.
    #[serde(skip)]
    pub status: Option<String>,
}

impl Sender {
    fn of(session: &Session<'_>) -> Self {
        let group = group::normalize(session.group.map(Str::text).as_ref()).to_string();
        Self {
            id: session.id.map(lossy).unwrap_or_default(),
            name: session.name.map(lossy),
            group,
            cwd: lossy(session.cwd),
            member: session.json.fields(["member"])[0].lossy(),
            status: session.status.map(lossy),
        }
    }

    /// What to call it.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), &self.id)
    }
}

/// A message that has arrived.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Message {
    pub id: String,
    pub timestamp: i64,
    pub from: Sender,
    pub text: String,
    pub expects_reply: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_error_code: Option<String>,
    #[serde(skip_serializing_if = "Priority::is_normal")]
    pub priority: Priority,
    /// An earlier session or process may have had it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redelivered: bool,
    /// How old it was when it came here, in words, if that was more than a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age: Option<String>,
    /// Present if the broker wants to know what becomes of it.
    #[serde(skip)]
    pub(super) arrival: Option<ArrivalId>,
    /// Its size on the wire, with its sender's record.
    #[serde(skip)]
    pub(super) bytes: u64,
}

impl Message {
    pub(super) fn read(from: &Json, message: &Json, arrival: Option<ArrivalId>) -> Option<Self> {
        let from = json::decode(from.as_bytes());
        let message = json::decode(message.as_bytes());
        let draft = json::parse(&message, record::Draft::scan).ok()?;
        let timestamp = draft.timestamp? as i64;
        let record::Message { json, id, body } = draft.into_message()?;
        let reply_error_code = match body.reply_error {
            Some(_) => json.fields(["replyErrorCode"])[0].lossy(),
            None => None,
        };
        let attachment = |it: &record::Attachment<'_>| Attachment {
            kind: lossy(it.kind),
            name: lossy(it.name),
            content: lossy(it.content),
            language: it.language.map(lossy),
        };
        Some(Self {
            id: lossy(id),
            timestamp,
            from: Sender::of(&json::parse(&from, Session::scan).ok()??),
            text: lossy(body.content.text),
            expects_reply: body.is_ask(),
            attachments: body.content.attachments.iter().map(attachment).collect(),
            reply_to: body.reply_to.map(lossy),
            reply_error: body.reply_error.map(lossy),
            reply_error_code,
            priority: body.priority(),
            redelivered: body.redelivered.is_true(),
            age: notable_age(timestamp.max(0).cast_unsigned(), clock::now().unix),
            arrival,
            bytes: (from.len() + message.len()) as u64,
        })
    }

    /// Reads the `{from, message}` with which the broker has the human told.
    pub fn of_alert(alert: &str) -> Option<Self> {
        let [from, message] = json::fields(alert, ["from", "message"]).ok()?.map(Json::of);
        Self::read(&from, &message, None)
    }

    /// The code and the reason, if this says that an ask has failed.
    pub fn failure(&self) -> Option<(&str, &str)> {
        Some((
            self.reply_error_code.as_deref().unwrap_or("REPLY_ERROR"),
            self.reply_error.as_deref()?,
        ))
    }
}

/// A row of a detailed list.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(
    missing_docs,
    reason = "the fields are those of `intercom list --json`"
)]
pub struct Row {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    pub cwd: String,
    pub model: String,
    pub pid: i64,
    pub connected: bool,
    pub held_mail: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_unread_ms: Option<u64>,
    pub waits_for: Vec<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<ListedPool>,
    #[serde(skip)]
    pub is_listed: bool,
    #[serde(skip)]
    pub client: Option<ClientKind>,
    #[serde(skip)]
    pub started_at: u64,
}

/// An open ask, or a claim that waits.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(
    missing_docs,
    reason = "the fields are those of `intercom list --json`"
)]
pub struct Wait {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub message_id: String,
    pub waited_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    #[serde(skip)]
    pub is_blocking: bool,
}

impl Wait {
    fn of(wait: &ListedWait<'_>) -> Self {
        Self {
            id: wait.id.to_string(),
            name: wait.name.as_ref().map(Text::to_string),
            message_id: wait.message_id.to_string(),
            waited_ms: wait.waited_ms,
            is_blocking: wait.is_blocking,
            claim: wait.claim.as_ref().map(Text::to_string),
        }
    }

    /// What to call the asked session.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), &self.id)
    }
}

impl Row {
    /// The row for a session's record.
    pub fn read(record: &Json) -> Option<Self> {
        let record = json::decode(record.as_bytes());
        let session = json::parse(&record, Session::scan).ok()??;
        let details = Details::of(&session);
        let Sender {
            id,
            name,
            group,
            cwd,
            ..
        } = Sender::of(&session);
        Some(Self {
            id,
            name,
            group,
            status: session.status.map(lossy),
            cwd,
            model: lossy(session.model),
            pid: session.pid as i64,
            connected: details.is_connected,
            is_listed: details.is_listed,
            client: details.client,
            started_at: session.started_at as u64,
            held_mail: details.held_mail,
            oldest_unread_ms: details.oldest_unread_ms,
            waits_for: details.waits_for.iter().map(Wait::of).collect(),
            pool: details.pool,
        })
    }

    /// What to call the session.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), &self.id)
    }
}

fn lossy(string: Str<'_>) -> String {
    string.text().to_string()
}
