//! Answering `list`.

use crate::address::group;
use crate::broker::connections::{ConnectionId, Flow};
use crate::broker::{Broker, listing};
use crate::time::Now;
use crate::wire::frames::{List, Listing, Scope};
use crate::wire::pi;
use crate::wire::write::Json;

impl Broker {
    pub(super) fn list(&mut self, viewer: ConnectionId, list: &List<'_>, now: Now) -> Flow {
        if let Some(settled) = self.recovery.settles_at(now) {
            return Flow::Wait(Some(settled));
        }
        let own = &self.sessions[viewer];
        let group = group::normalize(Some(list.group.as_ref().unwrap_or(own.group())));
        let members = self
            .sessions
            .members(&group)
            .map(|member| self.sessions[member].record());
        let detailed = |group| {
            listing::detailed(
                &self.sessions,
                &self.waits,
                &self.messages,
                viewer,
                group,
                now,
            )
        };

        let rewritten: Vec<Json>;
        let records: Vec<&Json> = if list.scope == Scope::Plain && !self.connections.is_pi(viewer) {
            members.collect()
        } else {
            rewritten = match list.scope {
                _ if self.connections.is_pi(viewer) => pi::listing(members, own.record()),
                Scope::AllGroups => detailed(None),
                Scope::Plain | Scope::Detailed => detailed(Some(&group)),
            };
            rewritten.iter().collect()
        };
        let listing = Listing {
            request_id: &list.request_id,
            records: &records,
        };
        self.connections.answer(viewer, listing, now);
        Flow::Next
    }
}
