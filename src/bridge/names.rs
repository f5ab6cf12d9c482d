//! Machine names, remote ids and subjects.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::address::target::name_key;
use crate::error::{Code, Error};

const MAX_MACHINE_BYTES: usize = 64;
const NONCE_DIGITS: usize = 8;

/// The name in the form in which it is compared, if a machine can have it.
pub fn machine_name(name: &str) -> Result<String, Error> {
    let name = name_key(&name.into()).to_string();
    if name.is_empty()
        || name.len() > MAX_MACHINE_BYTES
        || name.contains(|c: char| c == '@' || c.is_control())
    {
        let rule = format!(
            "a machine's name has 1 to {MAX_MACHINE_BYTES} bytes, and no @ or control character"
        );
        return Err(Code::InvalidArgument.error(rule));
    }
    Ok(name)
}

/// A new id for a remote session's stand-in. Recipients number messages by id, so each stand-in needs its own.
pub fn stand_in_id(id: &str, machine: &str) -> String {
    format!(
        "{id}+{}@{machine}",
        &uuid::Uuid::new_v4().to_string()[..NONCE_DIGITS]
    )
}

/// A target like `name@machine`, or a stand-in's id, taken apart.
pub struct Target<'a> {
    /// The target on that machine.
    pub local: &'a str,
    pub machine: String,
    pub is_id: bool,
}

impl<'a> Target<'a> {
    pub fn parse(target: &'a str) -> Option<Self> {
        let (local, machine) = target.trim().rsplit_once('@')?;
        let is_nonce = |nonce: &str| {
            nonce.len() == NONCE_DIGITS && nonce.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let id = local
            .rsplit_once('+')
            .filter(|(_, nonce)| is_nonce(nonce))
            .map(|(id, _)| id);
        Some(Self {
            local: id.unwrap_or(local),
            machine: machine_name(machine).ok()?,
            is_id: id.is_some(),
        })
    }
}

/// One group's subjects, as one machine uses them. Names are encoded, so none can add a token or a wildcard.
pub struct Subjects {
    group: String,
    machine: String,
}

impl Subjects {
    pub const ALL_HELD: &str = "intercom.held.>";

    pub fn new(group: &str, machine: &str) -> Self {
        Self {
            group: token(group),
            machine: token(machine),
        }
    }

    pub fn name(machine: &str) -> String {
        format!(
            "intercom.name.{}",
            if machine.is_empty() {
                "_".into()
            } else {
                token(machine)
            }
        )
    }

    pub fn own_roster(&self) -> String {
        format!("intercom.roster.{}.{}", self.group, self.machine)
    }

    pub fn rosters(&self) -> String {
        format!("intercom.roster.{}.*", self.group)
    }

    /// `kind` is `live` or `held`.
    pub fn outgoing(&self, kind: &str, to: &str) -> String {
        format!(
            "intercom.{kind}.{}.{}.{}",
            self.group,
            token(to),
            self.machine
        )
    }

    pub fn incoming(&self, kind: &str) -> String {
        format!("intercom.{kind}.{}.{}.*", self.group, self.machine)
    }

    /// The machine that a subject says its message is from.
    pub fn source(subject: &str) -> Option<String> {
        let name =
            String::from_utf8(URL_SAFE_NO_PAD.decode(subject.rsplit('.').next()?).ok()?).ok()?;
        machine_name(&name).ok().filter(|checked| *checked == name)
    }
}

fn token(name: &str) -> String {
    URL_SAFE_NO_PAD.encode(name)
}
