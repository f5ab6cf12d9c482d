//! Machine names, the ids of proxy sessions, and subjects.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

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

pub fn name_in_use(machine: &str) -> Error {
    Code::IdInUse.error(format!(
        "Another link already has the machine name \"{machine}\". Choose another --machine."
    ))
}

/// The id of a remote session's proxy session. Recipients number messages by id, so each one needs a new `nonce`.
pub fn proxy_session_id(id: &str, machine: &str, nonce: Uuid) -> String {
    format!("{id}+{}@{machine}", &nonce.to_string()[..NONCE_DIGITS])
}

/// A target like `name@machine`, or a proxy session's id, taken apart.
pub struct Target<'a> {
    /// The target on that machine.
    pub local: &'a str,
    pub machine: String,
    pub is_proxy_id: bool,
}

impl<'a> Target<'a> {
    pub fn parse(target: &'a str) -> Option<Self> {
        let (local, machine) = target.trim().rsplit_once('@')?;
        let id = without_nonce(local);
        Some(Self {
            local: id.unwrap_or(local),
            machine: machine_name(machine).ok()?,
            is_proxy_id: id.is_some(),
        })
    }

    /// The remote session, if `id` is a proxy session's.
    pub fn of_proxy(id: &'a str) -> Option<Self> {
        Self::parse(id).filter(|target| target.is_proxy_id)
    }
}

fn without_nonce(local: &str) -> Option<&str> {
    let (id, nonce) = local.rsplit_once('+')?;
    if nonce.len() != NONCE_DIGITS || !nonce.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some(id)
}

/// One group's subjects, as one machine uses them. Names are encoded, so none can add a token or a wildcard.
#[derive(Clone)]
pub struct Subjects {
    group: String,
    machine: String,
}

impl Subjects {
    pub const ALL_HELD: &str = "intercom.held.>";
    /// A name that no machine can have, so only the server answers a request here.
    pub const NOBODY: &str = "intercom.name._";

    pub fn new(group: &str, machine: &str) -> Self {
        Self {
            group: token(group),
            machine: token(machine),
        }
    }

    /// The subject on which the holder of a machine's name answers.
    pub fn name(machine: &str) -> String {
        format!("intercom.name.{}", token(machine))
    }

    pub fn own_roster(&self) -> String {
        format!("intercom.roster.{}.{}", self.group, self.machine)
    }

    pub fn rosters(&self) -> String {
        format!("intercom.roster.{}.*", self.group)
    }

    pub fn roster_for(&self, machine: &str) -> String {
        let to = token(machine);
        format!("intercom.roster.{}.{to}.{}", self.group, self.machine)
    }

    pub fn rosters_for_this_machine(&self) -> String {
        format!("intercom.roster.{}.{}.*", self.group, self.machine)
    }

    pub fn live_to(&self, machine: &str) -> String {
        let to = token(machine);
        format!("intercom.live.{}.{to}.{}", self.group, self.machine)
    }

    pub fn held_for(&self, machine: &str) -> String {
        let to = token(machine);
        format!("intercom.held.{}.{to}.{}", self.group, self.machine)
    }

    /// A released link does not read this subject.
    pub fn held_cancel_for(&self, machine: &str) -> String {
        let to = token(machine);
        format!("intercom.held.{}.{to}.cancel.{}", self.group, self.machine)
    }

    pub fn live_from_any(&self) -> String {
        format!("intercom.live.{}.{}.*", self.group, self.machine)
    }

    pub fn held_from_any(&self) -> String {
        format!("intercom.held.{}.{}.>", self.group, self.machine)
    }

    pub fn all_held_for(&self, machine: &str) -> String {
        format!("intercom.held.{}.{}.>", self.group, token(machine))
    }

    /// Those of a machine's held batches that withdraw messages.
    pub fn cancels_among(held: &str) -> String {
        held.replace('>', "cancel.*")
    }

    pub fn own_fetch(&self) -> String {
        format!("intercom.fetch.{}.{}", self.group, self.machine)
    }

    pub fn fetches(&self) -> String {
        format!("intercom.fetch.{}.*", self.group)
    }

    /// The machine that a subject says its message is from.
    pub fn source(subject: &str) -> Option<String> {
        let bytes = URL_SAFE_NO_PAD.decode(subject.rsplit('.').next()?).ok()?;
        let name = String::from_utf8(bytes).ok()?;
        if machine_name(&name).ok()? != name {
            return None;
        }
        Some(name)
    }
}

fn token(name: &str) -> String {
    URL_SAFE_NO_PAD.encode(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subjects_are_spelled_as_released() {
        let subjects = Subjects::new("default", "laptop");
        assert_eq!(Subjects::name("box"), "intercom.name.Ym94");
        assert_eq!(subjects.own_roster(), "intercom.roster.ZGVmYXVsdA.bGFwdG9w");
        assert_eq!(
            subjects.live_to("box"),
            "intercom.live.ZGVmYXVsdA.Ym94.bGFwdG9w"
        );
        assert_eq!(
            subjects.held_for("box"),
            "intercom.held.ZGVmYXVsdA.Ym94.bGFwdG9w"
        );
    }

    #[test]
    fn a_source_must_be_a_name_in_its_compared_form() {
        let source = |name| Subjects::source(&Subjects::new("g", name).own_roster());
        assert_eq!(source("box").as_deref(), Some("box"));
        for name in ["BOX", "a@b", ""] {
            assert_eq!(source(name), None, "{name}");
        }
    }

    #[test]
    fn a_proxy_session_id_leads_back_to_its_session() {
        let id = proxy_session_id("a+b@c", "box", Uuid::max());
        let target = Target::of_proxy(&id).unwrap();
        assert_eq!(target.local, "a+b@c");
        assert_eq!(target.machine, "box");
        assert!(Target::of_proxy("c++@box").is_none());
    }
}
