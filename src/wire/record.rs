//! Sessions and messages, with the one validator that broker and client share.

use twox_hash::XxHash3_64;

use super::Text;
use super::json::{Scanned, Scanner, Str, Value};
use super::write::{Json, ToJson, object, write_object};

/// The refusal of a send whose target or message is malformed.
pub const INVALID_MESSAGE: &str = "Invalid message format";

/// A field that is missing, or has the wrong type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{field} must be {expected}")]
pub struct WrongField {
    /// Its path in a `register`.
    pub field: &'static str,
    /// What it must be, in words.
    pub expected: &'static str,
}

impl WrongField {
    /// The record itself is missing, or is no object.
    pub const SESSION: Self = Self {
        field: "session",
        expected: "an object",
    };
}

/// A valid session record. The `id` is optional because a registration has none yet.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Session<'a> {
    /// The whole record, unknown fields included.
    pub json: Value<'a>,
    pub id: Option<Str<'a>>,
    pub name: Option<Str<'a>>,
    pub cwd: Str<'a>,
    pub model: Str<'a>,
    pub pid: f64,
    pub started_at: f64,
    pub last_activity: Value<'a>,
    pub status: Option<Str<'a>>,
    pub group: Option<Str<'a>>,
}

impl<'a> Session<'a> {
    /// Consumes a value; `None` if it is not a valid session.
    pub fn scan(scanner: &mut Scanner<'a>) -> Scanned<Option<Self>> {
        Ok(Self::scan_checked(scanner)?.ok())
    }

    /// Like `scan`, with the first field that is wrong.
    pub fn scan_checked(scanner: &mut Scanner<'a>) -> Scanned<Result<Self, WrongField>> {
        let keys = [
            "id",
            "name",
            "cwd",
            "model",
            "pid",
            "startedAt",
            "lastActivity",
            "status",
            "group",
        ];
        let (
            json,
            [
                id,
                name,
                cwd,
                model,
                pid,
                started_at,
                last_activity,
                status,
                group,
            ],
        ) = scanner.record(keys)?;
        let wrong = |field, expected| WrongField { field, expected };
        let string = |value: Value<'a>, field| value.string().ok_or(wrong(field, "a string"));
        let number = |value: Value<'a>, field| value.number().ok_or(wrong(field, "a number"));
        let optional = |value: Value<'a>, field| {
            let string = value.optional(Value::string);
            string.ok_or(wrong(field, "a string, or left out"))
        };
        let check = || {
            if !json.raw().starts_with('{') {
                return Err(WrongField::SESSION);
            }
            Ok(Self {
                json,
                id: id.string(),
                name: optional(name, "session.name")?,
                cwd: string(cwd, "session.cwd")?,
                model: string(model, "session.model")?,
                pid: number(pid, "session.pid")?,
                started_at: number(started_at, "session.startedAt")?,
                last_activity: number(last_activity, "session.lastActivity")
                    .and(Ok(last_activity))?,
                status: optional(status, "session.status")?,
                group: optional(group, "session.group")?,
            })
        };
        Ok(check())
    }

    /// Like `scan`, for a session that must have an id.
    pub fn scan_registered(scanner: &mut Scanner<'a>) -> Scanned<Option<Self>> {
        Ok(Self::scan(scanner)?.filter(|session| session.id.is_some()))
    }
}

/// A valid attachment.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Attachment<'a> {
    pub kind: Str<'a>,
    pub name: Str<'a>,
    pub content: Str<'a>,
    pub language: Option<Str<'a>>,
}

impl<'a> Attachment<'a> {
    fn check([kind, name, content, language]: [Value<'a>; 4]) -> Option<Self> {
        Some(Self {
            kind: kind.string().filter(|kind| {
                matches!(kind.text().as_bytes(), b"file" | b"snippet" | b"context")
            })?,
            name: name.string()?,
            content: content.string()?,
            language: language.optional(Value::string)?,
        })
    }

    fn scan_list(scanner: &mut Scanner<'a>) -> Scanned<Option<Vec<Self>>> {
        scanner.list(|scanner| {
            scanner
                .fields(["type", "name", "content", "language"])
                .map(Self::check)
        })
    }
}

/// The valid `content` of a message.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Content<'a> {
    /// The whole record, unknown fields included.
    pub json: Value<'a>,
    pub text: Str<'a>,
    pub attachments: Vec<Attachment<'a>>,
}

impl<'a> Content<'a> {
    fn scan(scanner: &mut Scanner<'a>) -> Scanned<Option<Self>> {
        let mut text = None;
        let mut attachments = Some(Vec::new());
        let json = scanner.object(|key, scanner| {
            match key {
                b"text" => text = scanner.value()?.string(),
                b"attachments" => attachments = Attachment::scan_list(scanner)?,
                _ => drop(scanner.value()?),
            }
            Ok(())
        })?;
        Ok(text.zip(attachments).map(|(text, attachments)| Self {
            json,
            text,
            attachments,
        }))
    }
}

/// What a message says: all but its id, time and source.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Body<'a> {
    pub reply_to: Option<Str<'a>>,
    pub expects_reply: Option<bool>,
    pub reply_error: Option<Str<'a>>,
    pub content: Content<'a>,
    /// Unchecked: to an old client these three are unknown fields, which may hold anything.
    pub priority: Value<'a>,
    pub expires_in_ms: Value<'a>,
    pub redelivered: Value<'a>,
}

/// How soon a message should reach a model.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Priority {
    /// Reaches a busy model after its running tool
    Urgent,
    /// Starts a turn, or waits for the end of the present one
    #[default]
    Normal,
    /// Wakes nobody, and comes with the next turn
    Fyi,
}

impl Priority {
    /// `None` unless the value is a priority's name.
    pub fn read(value: Value<'_>) -> Option<Self> {
        value.text()?.parse()
    }

    /// Whether a record leaves it out.
    pub fn is_normal(&self) -> bool {
        *self == Self::Normal
    }
}

impl ToJson for Priority {
    fn write_json(&self, out: &mut Vec<u8>) {
        <&str>::from(self).write_json(out);
    }

    fn is_omitted(&self) -> bool {
        self.is_normal()
    }
}

impl Body<'_> {
    /// A value that is no priority counts as `normal`.
    pub fn priority(&self) -> Priority {
        Priority::read(self.priority).unwrap_or_default()
    }

    /// Whether the sender waits for an answer.
    pub fn is_ask(&self) -> bool {
        self.expects_reply == Some(true)
    }

    /// A hash that is equal for two sends if they are the same send, however their JSON is spelled.
    pub fn signature(&self, to: Str<'_>, to_supervisor: bool) -> u64 {
        let attached = self.content.attachments.iter();
        let attached = attached.flat_map(|each| {
            [
                Some(each.kind),
                Some(each.name),
                Some(each.content),
                each.language,
            ]
        });
        let fields = [
            Some(to),
            Some(self.content.text),
            self.reply_to,
            self.reply_error,
        ]
        .into_iter()
        .chain(attached);
        fields.fold(
            u64::from(to_supervisor) << 1 | u64::from(self.is_ask()),
            |hash, field| {
                XxHash3_64::oneshot_with_seed(hash, &field.map(Str::canonical).unwrap_or_default())
            },
        )
    }
}

/// What was found where a message belongs. Each part is `None` if it is missing or invalid.
#[derive(Debug, Clone, Default)]
pub struct Draft<'a> {
    /// The whole value.
    pub json: Value<'a>,
    /// Its `id`, of whatever type.
    pub id: Value<'a>,
    /// Its `timestamp`.
    pub timestamp: Option<f64>,
    /// The rest.
    pub body: Option<Body<'a>>,
}

impl<'a> Draft<'a> {
    /// Consumes a value.
    pub fn scan(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let [
            mut id,
            mut timestamp,
            mut reply_to,
            mut expects_reply,
            mut reply_error,
            mut priority,
            mut expires_in_ms,
            mut redelivered,
        ] = [Value::default(); 8];
        let mut content = None;
        let json = scanner.object(|key, scanner| {
            match key {
                b"id" => id = scanner.value()?,
                b"timestamp" => timestamp = scanner.value()?,
                b"replyTo" => reply_to = scanner.value()?,
                b"expectsReply" => expects_reply = scanner.value()?,
                b"replyError" => reply_error = scanner.value()?,
                b"content" => content = Content::scan(scanner)?,
                b"priority" => priority = scanner.value()?,
                b"expiresInMs" => expires_in_ms = scanner.value()?,
                b"redelivered" => redelivered = scanner.value()?,
                _ => drop(scanner.value()?),
            }
            Ok(())
        })?;
        let body = content.and_then(|content| {
            Some(Body {
                reply_to: reply_to.optional(Value::string)?,
                expects_reply: expects_reply.optional(Value::boolean)?,
                reply_error: reply_error.optional(Value::string)?,
                content,
                priority,
                expires_in_ms,
                redelivered,
            })
        });
        Ok(Self {
            json,
            id,
            timestamp: timestamp.number(),
            body,
        })
    }

    /// The message, if it is whole.
    pub fn into_message(self) -> Option<Message<'a>> {
        self.timestamp?;
        Some(Message {
            json: self.json,
            id: self.id.string()?,
            body: self.body?,
        })
    }
}

/// A valid message.
#[derive(Debug, Clone)]
pub struct Message<'a> {
    /// The whole record, unknown fields included.
    pub json: Value<'a>,
    /// Its id, which is unique only for its sender.
    pub id: Str<'a>,
    /// What it says.
    pub body: Body<'a>,
}

/// A valid record for a session of which little is known.
pub fn placeholder_session(
    id: &Text<'_>,
    name: Option<&Text<'_>>,
    cwd: &Text<'_>,
    group: &Text<'_>,
) -> Json {
    Json::of(object(|session| {
        session
            .add("id", id)
            .add("name", name)
            .add("cwd", cwd)
            .add("group", group);
        session
            .add("model", "")
            .add("pid", 0)
            .add("startedAt", 0)
            .add("lastActivity", 0);
    }))
}

/// A message from the broker itself, which wakes nobody.
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Information<'a> {
    pub id: &'a str,
    pub timestamp: u64,
    pub text: &'a str,
}

impl ToJson for Information<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let content = object(|content| {
            content.add("text", self.text);
        });
        write_object(out, |message| {
            message
                .add("id", self.id)
                .add("timestamp", self.timestamp)
                .add("priority", Priority::Fyi)
                .add("content", &content);
        });
    }
}

/// A valid message's text, marked as stopped by the brake. Of a repeated key, the last counts.
pub fn braked(message: &[u8]) -> Vec<u8> {
    let fields = &message[..message.len() - 1];
    [fields, br#","priority":"fyi","braked":true}"#].concat()
}

/// A reply that the broker writes, to say that a message will get no other.
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct FailureNotice<'a> {
    pub id: &'a str,
    pub timestamp: u64,
    pub reply_to: &'a Text<'a>,
    pub code: &'a str,
    pub reason: &'a Text<'a>,
}

impl ToJson for FailureNotice<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let content = object(|content| {
            content.add("text", self.reason);
        });
        write_object(out, |message| {
            message
                .add("id", self.id)
                .add("timestamp", self.timestamp)
                .add("replyTo", self.reply_to);
            message
                .add("replyError", self.reason)
                .add("replyErrorCode", self.code)
                .add("content", &content);
        });
    }
}
