//! What our client and our broker add to the reference's frames, once both have said that they are ours.

use super::Text;
use super::json::{Scanned, Scanner, Str, Value};
use super::request::PresenceFields;
use super::write::{ToJson, object};

/// The `native` field of `register`.
#[derive(Debug)]
pub struct Hello<'a> {
    /// A secret from which the session's id derives, so that only its holder can come back under that id.
    pub key: Text<'a>,
    /// Present when the session has been registered before.
    pub resume: Option<Resume<'a>>,
    /// Whether the session stays out of listings and broadcasts.
    pub is_hidden: bool,
    /// The group of the desk at which it works. The desk's name is the session's.
    pub desk: Option<Text<'a>>,
    /// Whether it is a link's gateway for its group.
    pub is_gateway: bool,
    /// The id of a stand-in for a session on another machine.
    pub remote: Option<Text<'a>>,
}

/// `take`.
#[derive(Debug)]
pub struct Take<'a> {
    /// Comes back in `taken`, after the letters.
    pub request_id: Str<'a>,
    /// How much to hand over, unless the first letter is larger.
    pub bytes: u64,
    /// Takes only replies to this message.
    pub reply_to: Option<Text<'a>>,
}

/// How much mail waits at a session's desk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unread {
    /// All letters.
    pub waiting: u64,
    /// Those that are asks.
    pub asks: u64,
}

/// All that a broker must know about a session that it may never have seen.
#[derive(Debug, Default)]
pub struct Resume<'a> {
    /// What has changed since the first registration.
    pub presence: PresenceFields<'a>,
    /// When it last changed, if it has.
    pub last_activity: Option<u64>,
    /// The supervisor's id, as the session last knew it.
    pub supervisor_id: Option<Text<'a>>,
    /// The capabilities that the session was issued, each with its child's name.
    pub grants: Vec<(Text<'a>, Text<'a>)>,
    /// Its asks that were delivered and are still open.
    pub asks: Vec<OpenAsk<'a>>,
    /// The ids of its recent messages to its supervisor.
    pub crossings: Vec<Text<'a>>,
}

/// An ask that waits for its reply.
#[derive(Debug)]
pub struct OpenAsk<'a> {
    /// The message's id.
    pub id: Text<'a>,
    /// The asked session's id.
    pub to: Text<'a>,
    /// Its name.
    pub name: Option<Text<'a>>,
    /// How the asker waits.
    pub wait: Wait,
}

/// How an asker waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    /// For how much longer.
    pub ms: u64,
    /// Whether it answers nothing meanwhile.
    pub blocking: bool,
    /// Whether it sends no `cancel_ask`, so that only its status shows when it has given up.
    pub by_status: bool,
}

/// The `extras` field of a send.
#[derive(Debug, Default)]
pub struct Extras<'a> {
    /// The sender's oldest call that has no answer yet.
    pub oldest: u64,
    /// Present for an ask that is still open.
    pub wait: Option<Wait>,
    /// Whether the receipt is wanted at once.
    pub confirm: bool,
    /// Marks the copy of a message that was delivered to this session and has no receipt yet.
    pub copy_for: Option<Text<'a>>,
}

impl<'a> Hello<'a> {
    pub(super) fn scan(scanner: &mut Scanner<'a>) -> Scanned<Option<Self>> {
        let (mut key, mut resume, mut is_hidden, mut desk) = (None, None, false, None);
        let (mut is_gateway, mut remote) = (false, None);
        scanner.object(|name, scanner| match name {
            b"key" => scanner.value().map(|value| key = value.text()),
            b"hidden" => scanner.value().map(|value| is_hidden = value.is_true()),
            b"gateway" => scanner.value().map(|value| is_gateway = value.is_true()),
            b"remote" => scanner.value().map(|value| remote = value.text()),
            b"desk" => scanner.value().map(|value| desk = value.text()),
            b"resume" => Resume::scan(scanner).map(|found| resume = Some(found)),
            _ => scanner.value().map(drop),
        })?;
        Ok(key.map(|key| Self {
            key,
            resume,
            is_hidden,
            desk,
            is_gateway,
            remote,
        }))
    }
}

impl<'a> Resume<'a> {
    fn scan(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let mut resume = Self::default();
        scanner.object(|name, scanner| {
            match name {
                b"presence" => {
                    let [name, status, model, group] =
                        scanner.fields(["name", "status", "model", "group"])?;
                    resume.presence = PresenceFields {
                        name,
                        status,
                        model,
                        group,
                    };
                }
                b"lastActivity" => resume.last_activity = scanner.value()?.count(),
                b"supervisorSessionId" => resume.supervisor_id = scanner.value()?.text(),
                b"grants" => resume.grants = scanner.list(scan_grant)?.unwrap_or_default(),
                b"asks" => resume.asks = scanner.list(OpenAsk::scan)?.unwrap_or_default(),
                b"crossings" => {
                    resume.crossings = scanner
                        .list(|id| id.value().map(Value::text))?
                        .unwrap_or_default()
                }
                _ => drop(scanner.value()?),
            }
            Ok(())
        })?;
        Ok(resume)
    }
}

fn scan_grant<'a>(scanner: &mut Scanner<'a>) -> Scanned<Option<(Text<'a>, Text<'a>)>> {
    scanner
        .fields(["capability", "childName"])
        .map(|[capability, name]| capability.text().zip(name.text()))
}

impl<'a> OpenAsk<'a> {
    fn scan(scanner: &mut Scanner<'a>) -> Scanned<Option<Self>> {
        let [id, to, name, wait] = scanner.fields(["id", "to", "name", "wait"])?;
        let parts = id.text().zip(to.text()).zip(Wait::read(wait));
        Ok(parts.map(|((id, to), wait)| Self {
            id,
            to,
            name: name.text(),
            wait,
        }))
    }
}

impl Wait {
    /// How long the extension waits for the answer to an ask.
    pub const DEFAULT_MS: u64 = 10 * 60 * 1000;
    /// What `expectsReply` means when nothing more is said.
    pub const IMPLIED: Self = Self {
        ms: Self::DEFAULT_MS,
        blocking: true,
        by_status: true,
    };

    fn read(value: Value<'_>) -> Option<Self> {
        let [ms, blocking, by_status] = value.fields(["ms", "blocking", "byStatus"]);
        Some(Self {
            ms: ms.count()?,
            blocking: blocking.boolean()?,
            by_status: by_status.boolean()?,
        })
    }
}

impl<'a> Extras<'a> {
    pub(super) fn scan(scanner: &mut Scanner<'a>) -> Scanned<Self> {
        let [oldest, wait, confirm, copy_for] =
            scanner.fields(["oldest", "wait", "confirm", "copyFor"])?;
        let oldest = oldest.count().unwrap_or(u64::MAX);
        Ok(Self {
            oldest,
            wait: Wait::read(wait),
            confirm: confirm.is_true(),
            copy_for: copy_for.text(),
        })
    }
}

impl ToJson for Wait {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|wait| {
            _ = wait
                .add("ms", self.ms)
                .add("blocking", self.blocking)
                .add("byStatus", self.by_status)
        })
        .write_json(out);
    }
}

impl ToJson for OpenAsk<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|ask| {
            _ = ask
                .add("id", &self.id)
                .add("to", &self.to)
                .add("name", &self.name)
                .add("wait", self.wait)
        })
        .write_json(out);
    }
}

impl ToJson for Extras<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        object(|extras| {
            extras.add("oldest", self.oldest).add("wait", self.wait);
            extras
                .add("confirm", self.confirm.then_some(true))
                .add("copyFor", &self.copy_for);
        })
        .write_json(out);
    }
}
