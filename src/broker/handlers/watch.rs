//! Answering a call once the session that it names is there, or is idle.

use crate::address::presence::Activity;
use crate::address::target::Unresolved;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::Record;
use crate::broker::watches::Watch;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::record::Priority;
use crate::wire::write::Json;

/// A session must stay idle for this long, as it may read a message just before it says that it is busy.
const SETTLE_MS: Millis = 300;

/// A session or a pool that is there.
struct Found {
    record: Json,
    is_idle: bool,
}

impl Broker {
    pub(super) fn watch(&mut self, watch: Watch, now: Now) {
        let checked = if watch.name.trim().is_empty() {
            Err(Code::InvalidArgument.error("The name to wait for is blank"))
        } else {
            self.watches.check_room()
        };
        match checked {
            Ok(()) => self.review_watch(watch, now),
            Err(why) => self.answer_team_call(watch.caller, &watch.request_id, Err(why), now),
        }
    }

    pub(in crate::broker) fn review_watches(&mut self, now: Now) {
        for watch in self.watches.take_due(now) {
            self.review_watch(watch, now);
        }
    }

    fn review_watch(&mut self, mut watch: Watch, now: Now) {
        let timeout = |problem| Code::Timeout.error(format!("{:?} is {problem}", watch.name));
        let is_late = watch.deadline <= now.steady;
        let outcome = match self.find_watched(&watch) {
            Err(why) => Err(why),
            Ok(Some(found)) if !watch.wants_idle => Ok(found.record),
            Ok(Some(found)) if found.is_idle => {
                let settles_at = *watch.settles_at.get_or_insert(now.steady + SETTLE_MS);
                if !is_late && now.steady < settles_at {
                    return self.watches.add(watch);
                }
                Ok(found.record)
            }
            Ok(Some(_)) if is_late => Err(timeout("still busy, or has unread mail")),
            Ok(None) if is_late => Err(timeout("still not there")),
            Ok(_) => {
                watch.settles_at = None;
                return self.watches.add(watch);
            }
        };
        self.answer_team_call(watch.caller, &watch.request_id, outcome, now);
    }

    /// The start of an id is not taken: it might match a stranger while the name is yet to come.
    fn find_watched(&self, watch: &Watch) -> Result<Option<Found>, Error> {
        let group = self.sessions.acted_for(watch.caller).group();
        let name = Text::from(&*watch.name);
        match self.sessions.resolve(&name, group, &[], false) {
            Ok(session) if self.sessions[session].group() == group => Ok(Some(Found {
                record: self.sessions[session].record().clone(),
                is_idle: self.has_nothing_to_do(session),
            })),
            Ok(_) | Err(Unresolved::NotFound) => {
                let pool = self.pools.named(&name, group);
                // A pool without jobs is idle, also once its last member has left.
                let pool =
                    pool.filter(|pool| watch.wants_idle || !self.pools.members(pool).is_empty());
                Ok(pool.map(|pool| Found {
                    record: pool.placeholder_session(),
                    is_idle: self.messages.count(pool) == 0,
                }))
            }
            Err(problem) => {
                let reason = problem.reason(&name, |&it| self.sessions[it].address());
                Err(problem.code().error(reason))
            }
        }
    }

    fn has_nothing_to_do(&self, connection: ConnectionId) -> bool {
        let session = &self.sessions[connection];
        let would_wake = |record: &Record| record.priority != Priority::Fyi;
        !Activity::of(session.status()).is_busy()
            && !self.messages.unacked(connection).any(would_wake)
            && !self
                .messages
                .queue(&session.party().mailbox)
                .any(would_wake)
    }
}
