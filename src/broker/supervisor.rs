//! The one way across groups: a child's channel to its supervisor, and the replies to it.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use sha2::Sha256;

use super::{Broker, Fault, LinkId};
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
}

impl SupervisorLink {
    pub fn is_named_by(&self, target: &Text<'_>) -> bool {
        *target == self.id || *target == self.first_id
    }
}

struct Grant {
    supervisor: Text<'static>,
    /// `None` for a `*` capability that no child has claimed yet.
    child_name: Option<Text<'static>>,
}

pub struct Supervision {
    grants: Recent<Text<'static>, Grant>,
    /// The children that sent a message, by its id and the supervisor that received it.
    crossings: Recent<(Text<'static>, Text<'static>), Vec<Text<'static>>>,
}

impl Default for Supervision {
    fn default() -> Self {
        Self { grants: Recent::new(Millis::MAX), crossings: Recent::default() }
    }
}

impl Broker {
    pub(super) fn authorize(
        &mut self,
        link: LinkId,
        request_id: Str<'_>,
        child_name: &Text<'_>,
        restored: Option<Text<'_>>,
        now: Now,
    ) -> Result<(), Fault> {
        let session = &self.directory[link];
        let token = session.owner_token.as_ref().filter(|_| !child_name.is_empty());
        let token = token.ok_or("Invalid authorize_supervisor message")?;
        let supervisor = session.address.id.clone();
        let capability = match restored {
            None => issue(token, &(self.new_id)().to_string(), child_name),
            Some(capability) if verifies(&capability, token, child_name) => {
                let children = self.directory.all_mut().filter_map(|session| session.supervisor.as_mut());
                children.filter(|tie| tie.capability == capability).for_each(|tie| tie.id = supervisor.clone());
                capability.owned()
            }
            Some(_) => return Err("Invalid supervisor capability owner".into()),
        };
        let authorized = typed("supervisor_authorized", |frame| {
            frame.add("requestId", request_id).add("capability", &capability);
            frame.add("supervisorSessionId", &supervisor).add("childName", child_name);
        });
        self.links.answer(link, authorized, now);

        let grants = &mut self.supervision.grants;
        let child_name = match grants.get(&capability, now) {
            Some(earlier) => earlier.child_name.take(),
            None => (child_name != "*").then(|| child_name.owned()),
        };
        grants.insert(capability, Grant { supervisor, child_name }, now);
        Ok(())
    }

    /// The link that a registering child gets for its capability, if it gets one.
    pub(super) fn claim(
        &mut self,
        capability: Option<&Text<'_>>,
        name: Option<Text<'_>>,
        now: Now,
    ) -> Option<SupervisorLink> {
        let (capability, name) = (capability?.owned(), name?.trim().owned());
        let grant = self.supervision.grants.get(&capability, now)?;
        self.directory.find(&grant.supervisor).filter(|_| !name.is_empty())?;
        let id = grant.supervisor.clone();
        (*grant.child_name.get_or_insert_with(|| name.clone()) == name).then(|| SupervisorLink {
            first_id: id.clone(),
            id,
            capability,
        })
    }

    pub(super) fn record_crossing(&mut self, message_id: Str<'_>, child: LinkId, supervisor: LinkId, now: Now) {
        let key = (message_id.text().owned(), self.directory[supervisor].address.id.clone());
        let mut children = self.supervision.crossings.get(&key, now).map(std::mem::take).unwrap_or_default();
        children.retain(|earlier| self.directory.find(earlier).is_some_and(|earlier| earlier != child));
        children.push(self.directory[child].address.id.clone());
        self.supervision.crossings.insert(key, children, now);
    }

    /// The children, in whatever group, that `supervisor` may reach with a reply to this message.
    pub(super) fn crossed_from(&mut self, reply_to: Str<'_>, supervisor: LinkId, now: Now) -> Vec<LinkId> {
        let key = (reply_to.text().owned(), self.directory[supervisor].address.id.clone());
        let children = self.supervision.crossings.get(&key, now).into_iter().flatten();
        children.filter_map(|child| self.directory.find(child)).collect()
    }
}

fn signer(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Hmac<Sha256> {
    let signer = Hmac::<Sha256>::new_from_slice(token.to_string().as_bytes()).expect("HMAC takes a key of any size");
    signer.chain_update(format!("{nonce}\0{child_name}"))
}

fn issue(token: &Text<'_>, nonce: &str, child_name: &Text<'_>) -> Text<'static> {
    let signature = signer(token, nonce, child_name).finalize().into_bytes();
    format!("{nonce}.{}", URL_SAFE_NO_PAD.encode(signature)).into()
}

/// The decoder refuses padding and stray bits, so each capability has exactly one spelling.
fn verifies(capability: &Text<'_>, token: &Text<'_>, child_name: &Text<'_>) -> bool {
    let parts = str::from_utf8(capability.as_bytes()).ok().and_then(|text| text.split_once('.'));
    parts.filter(|(nonce, _)| !nonce.is_empty()).is_some_and(|(nonce, signature)| {
        let signature = URL_SAFE_NO_PAD.decode(signature);
        signature.is_ok_and(|signature| signer(token, nonce, child_name).verify_slice(&signature).is_ok())
    })
}
