//! Answering `list`.

use crate::address::group;
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Flow};
use crate::broker::listing::DetailedList;
use crate::time::Now;
use crate::wire::frames::{List, Listing, Scope};
use crate::wire::pi;
use crate::wire::write::Json;

impl Broker {
    pub(super) fn list(&mut self, viewer: ConnectionId, list: &List<'_>, now: Now) -> Flow {
        if let Some(settled) = self.recovery.settles_at(now) {
            return Flow::Wait(Some(settled));
        }
        if let Some(wait) = self.await_mirror(viewer, now) {
            return wait;
        }
        if self.mirror.session() == Some(viewer) {
            self.mirror.start_sync();
        }
        let own = &self.sessions[viewer];
        let group = group::normalize(Some(list.group.as_ref().unwrap_or(own.group())));
        let members = self
            .sessions
            .members(&group)
            .map(|member| self.sessions[member].record());
        let detailed = DetailedList {
            connections: &self.connections,
            sessions: &self.sessions,
            waits: &self.waits,
            messages: &self.messages,
            mirror: &self.mirror,
            pools: &self.pools,
            is_free: &|member, pool| self.is_free_member(member, pool, now),
            viewer,
            now,
        };

        let rewritten: Vec<Json>;
        let records: Vec<&Json> = if list.scope == Scope::Plain && !self.connections.is_pi(viewer) {
            members.collect()
        } else {
            rewritten = match list.scope {
                _ if self.connections.is_pi(viewer) => pi::listing(members, own.record()),
                Scope::AllGroups => detailed.rows(None),
                Scope::Plain | Scope::Detailed => detailed.rows(Some(&group)),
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
