//! Who the session of a command is.

use super::ANONYMOUS;
use crate::address::target::name_key;
use crate::client::{Registration, Role};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::wire::frames::SessionInfo;

const MAX_NAME_BYTES: usize = 256;

/// A name that outlasts processes, and whose mail the broker holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedMailbox {
    /// As it was typed.
    pub name: String,
    /// The group that it belongs to, wherever its sessions are.
    pub group: String,
}

impl NamedMailbox {
    /// Whether this is its name, however it is typed.
    pub fn is_called(&self, name: &str) -> bool {
        name_key(&name.into()) == name_key(&self.name.as_str().into())
    }

    /// The trimmed name, if it can be a mailbox's.
    pub fn check_name(name: &str) -> Result<String, Error> {
        match name.trim() {
            "" => Err(Code::InvalidArgument.error("a name cannot be blank")),
            name if name.len() > MAX_NAME_BYTES => Err(Code::InvalidArgument
                .error(format!("a name can have {MAX_NAME_BYTES} bytes at most"))),
            name => Ok(name.into()),
        }
    }
}

/// Who a session is.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The group that the session is in, which need not be its mailbox's.
    pub group: String,
    /// The mailbox that it fetches from.
    pub mailbox: Option<NamedMailbox>,
    /// Set for a session that is listed and can be asked.
    pub listed_as: Option<Listing>,
}

/// How a session is shown in a list.
#[derive(Debug, Clone)]
pub struct Listing {
    /// What it is, in the place of a model.
    pub program: &'static str,
    /// Its first status.
    pub status: String,
}

impl Listing {
    /// That of a program which knows nothing of what its reader is doing.
    pub fn listening(program: &'static str) -> Self {
        Self {
            program,
            status: "listening".into(),
        }
    }
}

impl Identity {
    /// That of a session with no named mailbox.
    pub(super) fn of(session: &SessionInfo) -> Self {
        Self {
            group: session.group.clone(),
            mailbox: None,
            listed_as: None,
        }
    }

    pub(super) fn registration(&self) -> Registration {
        Registration::new(&self.session(), self.role())
    }

    fn role(&self) -> Role {
        let listed = self.listed_as.is_some();
        match &self.mailbox {
            Some(mailbox) => Role::Consumer {
                mailbox_group: mailbox.group.clone().into(),
                listed,
            },
            None if listed => Role::Agent,
            None => Role::Command,
        }
    }

    fn session(&self) -> SessionInfo {
        let name = self.mailbox.as_ref().map_or(ANONYMOUS, |it| &it.name);
        let cwd = std::env::current_dir().unwrap_or_default();
        let (model, status) = match &self.listed_as {
            Some(listing) => (listing.program, &*listing.status),
            None => ("intercom", "command"),
        };
        SessionInfo {
            name: Some(name.into()),
            group: self.group.clone(),
            cwd: cwd.to_string_lossy().into(),
            model: model.into(),
            status: Some(status.into()),
            pid: std::process::id(),
            started_at: clock::now().unix,
        }
    }
}
