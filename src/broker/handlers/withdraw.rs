//! Ending a message unread. While a session has it, only that session knows whether it is too late.

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::RecordId;
use crate::error::Error;
use crate::time::Now;
use crate::wire::frames::{State, Withdraw};

impl Broker {
    /// Ends a message as `end`, at once or when its holder has dropped it or is gone. Either way it is not delivered again.
    pub(super) fn end_unread(&mut self, id: RecordId, end: State, why: Error, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let Some(unread) = &record.unread else { return };
        if record.state == State::Read || (end == State::Withdrawn && record.at.read > 0) {
            if !self.is_job(record) {
                return self.messages.finish(id, State::Read, None, now);
            }
            self.leave_job_with_member(id, now);
            return self.finish_if_done(id, now);
        }
        if unread.ending.is_some() {
            return;
        }
        let holder = record.connection();
        let is_decided_here = match holder {
            Some(holder) => self.is_accompanied(holder),
            None => !record.awaits_holder(now),
        };
        if is_decided_here {
            return self.messages.finish(id, end, Some(why), now);
        }
        self.messages.begin_ending(id, end, why);
        if let Some(holder) = holder {
            self.send_withdrawal(holder, id, now);
        }
    }

    /// Whether this is a pi session whose model reads nothing before its companion has asked the broker.
    pub(super) fn is_accompanied(&self, session: ConnectionId) -> bool {
        self.connections.is_pi(session) && self.sessions.has_companion(session)
    }

    pub(super) fn send_withdrawal(&mut self, holder: ConnectionId, id: RecordId, now: Now) {
        if self.connections.knows_states(holder)
            && let Some(record) = self.messages.get(id)
        {
            let seq = record.unread.as_ref().and_then(|unread| unread.seq);
            self.connections.push(
                holder,
                Withdraw {
                    message: record.received(),
                    seq,
                },
                now,
            );
        }
    }
}
