//! The start and the end of a session.

use super::{PresenceChange, Resume, ResumeRecord, Value, flag};
use crate::wire::json::{self, Str};
use crate::wire::record::{Session, WrongField};
use crate::wire::write::{Json, ToJson, write_frame, write_object};
use crate::wire::{LimitError, MAX_NAME_BYTES, MAX_SESSION_BYTES, Text};

/// `register`, as the broker reads it.
#[derive(Debug)]
pub struct Register<'a> {
    pub session: Session<'a>,
    /// The secret that identifies the sender across reconnects and signs its capabilities.
    pub owner_token: Option<Text<'a>>,
    pub claim: Option<Claim<'a>>,
    /// Present if the client is ours.
    pub native: Option<Hello<'a>>,
    /// The id that pi's client wants.
    pub session_id: Value<'a>,
    /// pi's partition of sessions.
    pub scope_id: Value<'a>,
    /// Whether it has a field that only the client of an Atomic after 0.9.15 sends.
    pub is_from_newer_host: bool,
    depth: usize,
}

/// A child's claim to a supervisor.
#[derive(Debug)]
pub enum Claim<'a> {
    Capability(Text<'a>),
    /// It is refused with a reason, unlike a malformed frame.
    Malformed,
}

impl<'a> Register<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>, depth: usize) -> Result<Self, WrongField> {
        let keys = [
            "session",
            "supervisorOwnerToken",
            "supervisor",
            "native",
            "sessionId",
            "scopeId",
        ];
        let [session, owner_token, claim, native, session_id, scope_id] = frame.fields(keys);
        let owner_token = owner_token
            .optional(|token| token.text().filter(|token| !token.is_empty()))
            .ok_or(WrongField {
                field: "supervisorOwnerToken",
                expected: "a string that is not empty, or left out",
            })?;
        let [protocol, return_address] = frame.fields(["protocol", "returnAddress"]);
        let [groups] = session.fields(["groups"]);
        let is_from_newer_host = native.is_absent()
            && !(protocol.is_absent() && return_address.is_absent() && groups.is_absent());
        Ok(Self {
            is_from_newer_host,
            session: json::parse(session.raw(), Session::scan_checked)
                .unwrap_or(Err(WrongField::SESSION))?,
            owner_token,
            claim: Claim::read(claim),
            native: Hello::read(native),
            session_id,
            scope_id,
            depth,
        })
    }

    /// Whether it has a field that only pi's client sends.
    pub fn is_from_pi(&self) -> bool {
        !self.session_id.is_absent() || !self.scope_id.is_absent()
    }

    pub fn resume(&self) -> Option<&Resume<'a>> {
        self.native.as_ref()?.resume.as_ref()
    }

    /// Fails if the session is past a limit.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        LimitError::check_depth("Session", self.depth)?;
        let Session {
            name,
            status,
            group,
            ..
        } = self.session;
        let [name, status, group] = [name, status, group].map(|field| field.map(Str::text));
        LimitError::check_presence(PresenceChange {
            name: name.as_ref(),
            status: status.as_ref(),
            model: None,
            group: group.as_ref(),
        })?;
        LimitError::check_text(
            "Session id",
            self.session_id.text().as_ref(),
            MAX_NAME_BYTES,
        )?;
        if let Some(hello) = &self.native {
            LimitError::check_text("Group name", hello.mailbox_group.as_ref(), MAX_NAME_BYTES)?;
            for id in [&hello.proxy_for, &hello.companion_of] {
                LimitError::check_text("Session id", id.as_ref(), MAX_NAME_BYTES)?;
            }
        }
        LimitError::check_size("Session", self.session.json.raw().len(), MAX_SESSION_BYTES)
    }
}

impl<'a> Claim<'a> {
    fn read(claim: Value<'a>) -> Option<Self> {
        if claim.is_absent() {
            return None;
        }
        let [capability, supervisor_id] = claim.fields(["capability", "supervisorSessionId"]);
        match (capability.text(), supervisor_id.string()) {
            (Some(capability), Some(_)) => Some(Self::Capability(capability)),
            _ => Some(Self::Malformed),
        }
    }
}

/// The `native` field of `register`.
#[derive(Debug)]
pub struct Hello<'a> {
    /// A secret from which the session's id derives, so that only its holder can come back under that id.
    pub key: Text<'a>,
    /// Present when the session has been registered before.
    pub resume: Option<Resume<'a>>,
    /// `hidden`: the session stays out of listings and broadcasts.
    pub is_unlisted: bool,
    /// `desk`: the session consumes the mailbox that has its name in this group.
    pub mailbox_group: Option<Text<'a>>,
    /// `gateway`: it is the bridge session of its group.
    pub is_bridge: bool,
    /// `remote`: it is a proxy for the session with this id on another machine.
    pub proxy_for: Option<Text<'a>>,
    /// `companionOf`: it says when the model of the pi session with this id reads a message.
    pub companion_of: Option<Text<'a>>,
    /// `mirror`: it is the session through which the mirror follows all groups.
    pub is_mirror: bool,
    /// `mirrored`: it stands for a session of the other broker, to which it passes its messages on.
    pub is_mirrored: bool,
    /// `states`: the client reports what becomes of its messages, and gives them up when they are withdrawn.
    pub knows_states: bool,
}

impl<'a> Hello<'a> {
    fn read(hello: Value<'a>) -> Option<Self> {
        let [key, resume, hidden, desk, gateway, remote, states] = hello.fields([
            "key", "resume", "hidden", "desk", "gateway", "remote", "states",
        ]);
        let [companion_of, mirror, mirrored] = hello.fields(["companionOf", "mirror", "mirrored"]);
        Some(Self {
            key: key.text()?,
            resume: Resume::read(resume),
            is_unlisted: hidden.is_true(),
            mailbox_group: desk.text(),
            is_bridge: gateway.is_true(),
            proxy_for: remote.text(),
            companion_of: companion_of.text(),
            is_mirror: mirror.is_true(),
            is_mirrored: mirrored.is_true(),
            knows_states: states.is_true(),
        })
    }
}

/// [`Register`], as our client writes it.
pub struct RegisterFrame<'a> {
    pub session: &'a Json,
    pub claim: Option<&'a Json>,
    pub owner_token: Option<&'a Text<'a>>,
    pub native: Option<HelloRecord<'a>>,
}

impl ToJson for RegisterFrame<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "register", |frame| {
            frame
                .add("session", self.session)
                .add("supervisor", self.claim)
                .add("supervisorOwnerToken", self.owner_token)
                .add("native", &self.native);
        });
    }
}

/// [`Hello`], as our client writes it.
pub struct HelloRecord<'a> {
    pub key: &'a Text<'a>,
    pub resume: Option<ResumeRecord<'a>>,
    pub is_unlisted: bool,
    pub mailbox_group: Option<&'a Text<'a>>,
    pub is_bridge: bool,
    pub proxy_for: Option<&'a Text<'a>>,
    pub companion_of: Option<&'a Text<'a>>,
    pub is_mirror: bool,
    pub is_mirrored: bool,
}

impl ToJson for HelloRecord<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("key", self.key)
                .add("hidden", flag(self.is_unlisted))
                .add("desk", self.mailbox_group)
                .add("gateway", flag(self.is_bridge))
                .add("remote", self.proxy_for)
                .add("companionOf", self.companion_of)
                .add("mirror", flag(self.is_mirror))
                .add("mirrored", flag(self.is_mirrored))
                .add("states", true)
                .add("resume", &self.resume);
        });
    }
}

/// The `session` of a `register` that comes from Rust.
#[derive(Debug, Clone, Default)]
pub struct SessionInfo {
    pub name: Option<String>,
    pub group: String,
    pub cwd: String,
    pub model: String,
    pub status: Option<String>,
    pub pid: u32,
    /// Also its first `lastActivity`.
    pub started_at: u64,
}

impl ToJson for SessionInfo {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("name", self.name.as_deref())
                .add("group", &*self.group)
                .add("cwd", &*self.cwd)
                .add("model", &*self.model)
                .add("status", self.status.as_deref())
                .add("pid", u64::from(self.pid))
                .add("startedAt", self.started_at)
                .add("lastActivity", self.started_at);
        });
    }
}

/// `registered`.
#[derive(Debug)]
pub struct Registered<'a> {
    pub session_id: Text<'a>,
    pub supervisor_session_id: Option<Text<'a>>,
    /// Present if both the client and the broker are ours.
    pub native: Option<About<'a>>,
    /// Whether it has a `protocol`, as the broker of a newer Atomic writes. Ours claims none.
    pub names_protocol: bool,
}

impl<'a> Registered<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [session_id, supervisor_id, native, protocol] =
            frame.fields(["sessionId", "supervisorSessionId", "native", "protocol"]);
        Some(Self {
            session_id: session_id.text()?,
            supervisor_session_id: supervisor_id.optional(Value::text)?,
            native: About::read(native),
            names_protocol: !protocol.is_absent(),
        })
    }
}

impl ToJson for Registered<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "registered", |frame| {
            frame
                .add("sessionId", &self.session_id)
                .add("supervisorSessionId", &self.supervisor_session_id);
            frame.add("native", &self.native);
        });
    }
}

/// What our broker says about itself.
#[derive(Debug)]
pub struct About<'a> {
    pub version: Text<'a>,
    /// Why it cannot hold mail, if it cannot.
    pub mail_problem: Option<Text<'a>>,
    /// `desks`: it knows named mailboxes, unlisted sessions and detailed lists.
    pub has_named_mailboxes: bool,
    /// `states`: it keeps each message's state, and knows the frames about that.
    pub knows_states: bool,
}

impl<'a> About<'a> {
    fn read(about: Value<'a>) -> Option<Self> {
        let [version, mail_problem, desks, states] =
            about.fields(["version", "mailProblem", "desks", "states"]);
        Some(Self {
            version: version.text()?,
            mail_problem: mail_problem.text(),
            has_named_mailboxes: desks.is_true(),
            knows_states: states.is_true(),
        })
    }
}

impl ToJson for About<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_object(out, |fields| {
            fields
                .add("version", &self.version)
                .add("mailProblem", &self.mail_problem);
            fields
                .add("desks", self.has_named_mailboxes)
                .add("states", self.knows_states);
        });
    }
}

/// `registration_failed`. A close follows.
#[derive(Debug)]
pub struct RegistrationFailed<'a> {
    pub reason: Text<'a>,
    pub code: Option<Text<'a>>,
}

impl<'a> RegistrationFailed<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [reason, code] = frame.fields(["reason", "code"]);
        Some(Self {
            reason: reason.text()?,
            code: code.text(),
        })
    }
}

impl ToJson for RegistrationFailed<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "registration_failed", |frame| {
            frame.add("reason", &self.reason).add("code", &self.code);
        });
    }
}

/// `error`: why a registered session, or pi's client at any time, is about to be closed.
#[derive(Debug)]
pub struct ErrorFrame<'a> {
    pub error: Text<'a>,
    pub code: Option<Text<'a>>,
}

impl<'a> ErrorFrame<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [error, code] = frame.fields(["error", "code"]);
        Some(Self {
            error: error.text()?,
            code: code.text(),
        })
    }
}

impl ToJson for ErrorFrame<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "error", |frame| {
            frame.add("error", &self.error).add("code", &self.code);
        });
    }
}

/// `unregister`: the session leaves for good.
pub struct Unregister;

impl ToJson for Unregister {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "unregister", |_| {});
    }
}
