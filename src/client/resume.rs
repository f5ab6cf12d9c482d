//! Who a session is, as far as a broker that has never seen it needs to be told.

use super::registration::{Registration, Role};
use crate::address::presence::{Patience, Presence};
use crate::error::Error;
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;
use crate::wire::frames::{
    Grant, HelloRecord, OpenAsk, PresenceChange, RegisterFrame, ResumeRecord, TeamCall, TeamState,
};
use crate::wire::json;
use crate::wire::request::Request;
use crate::wire::write::Json;

pub struct ResumeState {
    registration: Registration,
    /// The secret from which the session's id derives.
    key: Text<'static>,
    id: Option<Text<'static>>,
    supervisor_id: Option<Text<'static>>,
    /// The sum of the updates that have left the outbox.
    presence: Presence,
    /// When the last of them did.
    last_activity: Option<u64>,
    /// The latest status, whether or not it has left the outbox.
    status: Option<Text<'static>>,
    /// The child's name for each capability that the session was issued.
    grants: Recent<Text<'static>, Text<'static>>,
    /// The ids of the session's messages to its supervisor, which may reply from another group.
    reply_permits: Recent<Text<'static>, ()>,
    /// The session's pool and claims, as the broker has confirmed them.
    team: TeamState,
}

impl ResumeState {
    /// Fails if a broker would hang up on the registration.
    pub fn new(registration: Registration, key: Text<'static>) -> Result<Self, Error> {
        let frame = Json::of(register_frame(&registration, None));
        let frame = json::decode(frame.as_bytes());
        let Ok(Request::Register(register)) = Request::parse(&frame) else {
            return Err(Registration::invalid());
        };
        register.check_limits()?;
        Ok(Self {
            registration,
            key,
            id: None,
            supervisor_id: None,
            presence: Presence::default(),
            last_activity: None,
            status: register.session.status.map(|status| status.text().owned()),
            grants: Recent::new(Millis::MAX),
            reply_permits: Recent::default(),
            team: TeamState::default(),
        })
    }

    pub fn registration(&self) -> &Registration {
        &self.registration
    }

    /// `None` until the session is first registered.
    pub fn id(&self) -> Option<&Text<'static>> {
        self.id.as_ref()
    }

    pub fn set_id(&mut self, id: &Text<'_>) {
        self.id = Some(id.owned());
    }

    pub fn supervisor_id(&self) -> Option<&Text<'static>> {
        self.supervisor_id.as_ref()
    }

    pub fn set_supervisor(&mut self, id: &Text<'_>) {
        self.supervisor_id = Some(id.owned());
    }

    /// Returns what the change says about the session's earlier asks.
    pub fn set_status(&mut self, status: &Text<'_>) -> Patience {
        let old = self.status.replace(status.owned());
        Patience::after(old.as_ref(), Some(status))
    }

    /// The presence that the calls in the outbox start from.
    pub fn presence(&self) -> PresenceChange<'_> {
        self.presence.change()
    }

    /// An update has left the outbox.
    pub fn apply(&mut self, update: Presence, now: Now) {
        self.presence = update.over(&self.presence);
        self.last_activity = Some(now.unix);
    }

    pub fn add_grant(&mut self, capability: &Text<'_>, child_name: &Text<'_>, now: Now) {
        self.grants
            .insert(capability.owned(), child_name.owned(), now);
    }

    pub fn add_reply_permit(&mut self, message_id: &Text<'_>, now: Now) {
        self.reply_permits.insert(message_id.owned(), (), now);
    }

    /// A call has succeeded, with this result.
    pub fn apply_team_call(&mut self, call: TeamCall, result: &Json) {
        match call {
            TeamCall::JoinPool { .. } => {
                self.team.pool = serde_json::from_slice(result.as_bytes()).ok()
            }
            TeamCall::Claim { claim, .. } => {
                self.forget_claim(&claim.id);
                self.team.claims.push(claim);
            }
            TeamCall::Release { .. } => self.forget_released(&call),
            TeamCall::CheckClaims { .. } | TeamCall::ListClaims | TeamCall::AwaitSession { .. } => {
            }
        }
    }

    pub fn forget_released(&mut self, call: &TeamCall) {
        self.team.claims.retain(|claim| !call.releases(&claim.id));
    }

    pub fn forget_claim(&mut self, id: &str) {
        self.team.claims.retain(|claim| claim.id != id);
    }

    pub fn first_frame(&self) -> RegisterFrame<'_> {
        register_frame(&self.registration, Some(self.hello(None)))
    }

    pub fn resume_frame(&self, asks: Vec<OpenAsk<'static>>, now: Now) -> RegisterFrame<'_> {
        let grants = self.grants.iter(now).map(|(capability, child_name)| Grant {
            capability: capability.borrowed(),
            child_name: child_name.borrowed(),
        });
        let resume = ResumeRecord {
            presence: self.presence(),
            last_activity: self.last_activity,
            supervisor_id: self.supervisor_id(),
            grants: grants.collect(),
            asks,
            team: &self.team,
            reply_permits: self.reply_permits.iter(now).map(|(id, ())| id).collect(),
        };
        register_frame(&self.registration, Some(self.hello(Some(resume))))
    }

    fn hello<'a>(&'a self, resume: Option<ResumeRecord<'a>>) -> HelloRecord<'a> {
        let role = &self.registration.role;
        HelloRecord {
            key: &self.key,
            resume,
            is_unlisted: !role.is_listed(),
            mailbox_group: match role {
                Role::Consumer { mailbox_group, .. } => Some(mailbox_group),
                _ => None,
            },
            is_bridge: *role == Role::Bridge,
            is_mirror: *role == Role::Mirror,
            is_mirrored: *role == Role::Mirrored,
            companion_of: match role {
                Role::Companion { of } => Some(of),
                _ => None,
            },
            proxy_for: match role {
                Role::Proxy { id, .. } => Some(id),
                _ => None,
            },
        }
    }
}

fn register_frame<'a>(
    registration: &'a Registration,
    native: Option<HelloRecord<'a>>,
) -> RegisterFrame<'a> {
    RegisterFrame {
        session: &registration.session,
        claim: registration.supervisor.as_ref(),
        owner_token: registration.owner_token.as_ref(),
        native,
    }
}
