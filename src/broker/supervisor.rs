//! The one way across groups: a child's channel to its supervisor, and the replies to it.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use super::{Broker, ConnectionId, ProtocolError};
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::write::typed;

/// A child's tie to its supervisor.
pub struct SupervisorLink {
    /// The supervisor's current session.
    pub id: Text<'static>,
    /// The id that the child was told when it registered, and may go on using.
    first_id: Text<'static>,
    capability: Text<'static>,
    /// The child's name while its claim is unchecked, because it came back to a new broker before its supervisor.
    unchecked_name: Option<Text<'static>>,
}

impl SupervisorLink {
    /// The supervisor's id, once the claim has been checked.
    pub fn checked_id(&self) -> Option<&Text<'static>> {
        self.unchecked_name.is_none().then_some(&self.id)
    }

    pub fn is_named_by(&self, target: &Text<'_>) -> bool {
        *target == self.id || *target == self.first_id
    }
}

struct Grant {
    supervisor: Text<'static>,
    /// `None` for a `*` capability that no child has claimed yet.
    child_name: Option<Text<'static>>,
}

impl Grant {
    /// Whether a child of this name may claim it. The first to claim a `*` binds it.
    fn admits(&mut self, name: &Text<'static>) -> bool {
        self.child_name.get_or_insert_with(|| name.clone()) == name
    }
}

pub struct Supervision {
    grants: Recent<Text<'static>, Grant>,
    /// The children that sent a message, by its id and the supervisor that received it.
    crossings: Recent<(Text<'static>, Text<'static>), Vec<Text<'static>>>,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            grants: Recent::new(Millis::MAX),
            crossings: Recent::default(),
        }
    }
}

impl Broker {
    pub(super) fn authorize(
        &mut self,
        connection: ConnectionId,
        request_id: Str<'_>,
        child_name: &Text<'_>,
        restored: Option<Text<'_>>,
        now: Now,
    ) -> Result<(), ProtocolError> {
        let session = &self.sessions[connection];
        let token = session
            .owner_token
            .as_ref()
            .filter(|_| !child_name.is_empty());
        let token = token.ok_or("Invalid authorize_supervisor message")?;
        let capability = match restored {
            None => issue(token, &(self.new_id)().to_string(), child_name),
            Some(capability) if verifies(&capability, token, child_name) => capability.owned(),
            Some(_) => return Err("Invalid supervisor capability owner".into()),
        };
        let authorized = typed("supervisor_authorized", |frame| {
            frame
                .add("requestId", request_id)
                .add("capability", &capability);
            frame
                .add("supervisorSessionId", &session.address.id)
                .add("childName", child_name);
        });
        self.connections.answer(connection, authorized, now);
        self.grant(connection, capability, child_name, now);
        Ok(())
    }

    /// Restores a capability that a resuming session had, if it is that session's.
    pub(super) fn regrant(
        &mut self,
        connection: ConnectionId,
        capability: &Text<'_>,
        child_name: &Text<'_>,
        now: Now,
    ) {
        if self.sessions[connection]
            .owner_token
            .as_ref()
            .is_some_and(|token| verifies(capability, token, child_name))
        {
            self.grant(connection, capability.owned(), child_name, now);
        }
    }

    /// Points a capability, and the children that hold it, at this session.
    fn grant(
        &mut self,
        connection: ConnectionId,
        capability: Text<'static>,
        child_name: &Text<'_>,
        now: Now,
    ) {
        let child_name = match self.supervision.grants.remove(&capability) {
            Some(earlier) => earlier.child_name,
            None => (child_name != "*").then(|| child_name.owned()),
        };
        let mut grant = Grant {
            supervisor: self.sessions[connection].address.id.clone(),
            child_name,
        };
        for (child_link, child) in self.sessions.all_mut() {
            let Some(tie) = child
                .supervisor
                .as_mut()
                .filter(|tie| tie.capability == capability)
            else {
                continue;
            };
            tie.unchecked_name.take_if(|name| grant.admits(name));
            if tie.checked_id().is_some_and(|id| *id != grant.supervisor) {
                tie.id = grant.supervisor.clone();
                if child.native.is_some() {
                    self.connections.push(
                        child_link,
                        typed("supervisor", |frame| {
                            _ = frame.add("supervisorSessionId", &tie.id)
                        }),
                        now,
                    );
                }
            }
        }
        self.supervision.grants.insert(capability, grant, now);
        self.connections.unpark();
    }

    /// The connection that a registering child gets for its capability. One that resumes gives the id that it knew.
    pub(super) fn claim(
        &mut self,
        capability: Option<&Text<'_>>,
        name: Option<Text<'_>>,
        known_id: Option<&Text<'_>>,
        now: Now,
    ) -> Option<SupervisorLink> {
        let (capability, name) = (capability?.owned(), name?.trim().owned());
        let grant = self.supervision.grants.get(&capability, now);
        let grant = grant
            .filter(|grant| self.sessions.find(&grant.supervisor).is_some() && !name.is_empty());
        let checked_id =
            grant.and_then(|grant| grant.admits(&name).then(|| grant.supervisor.clone()));
        let first_id = known_id.map(Text::owned).or_else(|| checked_id.clone())?;
        let unchecked_name = checked_id.is_none().then_some(name);
        Some(SupervisorLink {
            id: checked_id.unwrap_or_else(|| first_id.clone()),
            first_id,
            capability,
            unchecked_name,
        })
    }

    /// A child has sent its supervisor this message.
    pub(super) fn record_crossing(&mut self, message_id: &Text<'_>, child: ConnectionId, now: Now) {
        let Some(tie) = &self.sessions[child].supervisor else {
            return;
        };
        let key = (message_id.owned(), tie.id.clone());
        let mut children = self
            .supervision
            .crossings
            .get(&key, now)
            .map(std::mem::take)
            .unwrap_or_default();
        children.retain(|earlier| {
            self.sessions
                .find(earlier)
                .is_some_and(|earlier| earlier != child)
        });
        children.push(self.sessions[child].address.id.clone());
        self.supervision.crossings.insert(key, children, now);
    }

    /// The children, in whatever group, that `supervisor` may reach with a reply to this message.
    pub(super) fn crossed_from(
        &mut self,
        reply_to: Str<'_>,
        supervisor: ConnectionId,
        now: Now,
    ) -> Vec<ConnectionId> {
        let key = (
            reply_to.text().owned(),
            self.sessions[supervisor].address.id.clone(),
        );
        let children = self
            .supervision
            .crossings
            .get(&key, now)
            .into_iter()
            .flatten();
        let is_checked = |&child: &ConnectionId| {
            self.sessions[child]
                .supervisor
                .as_ref()
                .is_some_and(|tie| tie.checked_id().is_some())
        };
        children
            .filter_map(|child| self.sessions.find(child))
            .filter(is_checked)
            .collect()
    }
}

fn signer(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Hmac<Sha256> {
    let signer = Hmac::<Sha256>::new_from_slice(token.to_string().as_bytes())
        .expect("HMAC takes a key of any size");
    signer.chain_update(format!("{nonce}\0{child_name}"))
}

fn issue(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Text<'static> {
    let signature = signer(token, nonce, child_name).finalize().into_bytes();
    format!("{nonce}.{}", URL_SAFE_NO_PAD.encode(signature)).into()
}

/// The decoder refuses padding and stray bits, so each capability has exactly one spelling.
fn verifies(capability: &Text<'_>, token: &Text<'_>, child_name: &Text<'_>) -> bool {
    let parts = str::from_utf8(capability.as_bytes())
        .ok()
        .and_then(|text| text.split_once('.'));
    parts
        .filter(|(nonce, _)| !nonce.is_empty())
        .is_some_and(|(nonce, signature)| {
            let signature = URL_SAFE_NO_PAD.decode(signature);
            signature.is_ok_and(|signature| {
                signer(token, nonce, child_name)
                    .verify_slice(&signature)
                    .is_ok()
            })
        })
}
