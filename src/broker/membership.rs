//! Registering, leaving, listing and presence.

use super::session::{Change, Session};
use super::{Broker, Fault, LinkId};
use crate::address::group;
use crate::address::presence::Presence;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::request::{PresenceFields, Register};
use crate::wire::write::{Json, typed};

impl Broker {
    pub(super) fn register(&mut self, link: LinkId, register: &Register<'_>, now: Now) -> Result<(), Fault> {
        register.check_limits().map_err(|excess| self.refuse(link, &excess.to_string(), now))?;
        let supervisor = register.claim.as_ref().map(|capability| {
            let claimed = self.claim(capability.as_ref(), register.session.name.map(Str::text), now);
            claimed.ok_or_else(|| self.refuse(link, "Invalid supervisor authorization", now))
        });
        let session = Session::new((self.new_id)().to_string().into(), register, supervisor.transpose()?);
        let registered = typed("registered", |frame| {
            frame.add("sessionId", &session.address.id);
            frame.add("supervisorSessionId", session.supervisor.as_ref().map(|supervisor| &supervisor.id));
            frame.add("native", register.is_native.then_some(env!("CARGO_PKG_VERSION")));
        });
        self.links.answer(link, registered, now);
        self.directory.insert(link, session);
        self.announce(link, "session_joined", now);
        Ok(())
    }

    pub(super) fn leave(&mut self, link: LinkId, now: Now) {
        let Some(session) = self.directory.remove(link) else { return };
        self.last_departure = now.steady;
        self.links.wake_waiters(link, false);
        self.broadcast(session.group(), link, session_left(&session.address.id), now);
    }

    pub(super) fn list(&mut self, link: LinkId, request_id: Str<'_>, group: Option<&Text<'_>>, now: Now) {
        let group = group::normalize(group.or(Some(self.directory[link].group())));
        let sessions: Vec<&Json> = self.directory.members(&group).map(|member| &self.directory[member].json).collect();
        let listing = typed("sessions", |frame| _ = frame.add("requestId", request_id).add("sessions", &sessions[..]));
        self.links.answer(link, listing, now);
    }

    pub(super) fn presence(
        &mut self,
        link: LinkId,
        request_id: Option<Str<'_>>,
        update: PresenceFields<'_>,
        now: Now,
    ) -> Result<(), Fault> {
        let change = Presence::check(update).and_then(|update| Ok(self.directory[link].prepare(update, now)?));
        let (kind, key, value) = match (change.map(|change| self.apply_presence(link, change, now)), request_id) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(_)) => ("presence_ack", "group", self.directory[link].group().clone()),
            (Err(error), Some(_)) => ("presence_failed", "reason", error.message),
            (Err(error @ Error { code: Code::TooLarge, .. }), None) => {
                return Err(self.refuse(link, &error.to_string(), now));
            }
            (Err(error), None) => return Err(error.into()),
        };
        self.links.answer(link, typed(kind, |frame| _ = frame.add("requestId", request_id).add(key, &value)), now);
        Ok(())
    }

    fn apply_presence(&mut self, link: LinkId, change: Change, now: Now) {
        let old_group = self.directory[link].group().clone();
        self.directory.apply(link, change);
        let session = &self.directory[link];
        if *session.group() == old_group {
            return self.announce(link, "presence_update", now);
        }
        self.broadcast(&old_group, link, session_left(&session.address.id), now);
        self.announce(link, "session_joined", now);
    }

    /// Sends a session's record to the rest of its group.
    fn announce(&mut self, link: LinkId, kind: &'static str, now: Now) {
        let session = &self.directory[link];
        let frame = Json::of(typed(kind, |frame| _ = frame.add("session", &session.json)));
        self.broadcast(&session.group().clone(), link, frame, now);
    }

    fn broadcast(&mut self, group: &Text<'_>, except: LinkId, frame: Json, now: Now) {
        for member in self.directory.members(group).filter(|&member| member != except) {
            self.links.notify(member, &frame, now);
        }
    }
}

fn session_left(id: &Text<'_>) -> Json {
    Json::of(typed("session_left", |frame| _ = frame.add("sessionId", id)))
}
