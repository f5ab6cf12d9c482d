//! What a reply does to the message that it answers.

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::{Record, Reply};
use crate::error::Code;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::State;

impl Broker {
    /// `asker` has been sent a reply to its message `id`, by the session `replier`.
    pub(super) fn note_reply(&mut self, asker: ConnectionId, id: &Text<'_>, replier: &Text<'_>) {
        if !self.waits.answer(asker, id, replier) {
            self.recovery.note_early_reply(asker, id);
        }
    }

    /// A reply has been accepted. An error from a recipient that keeps the message unread turns it down.
    pub(super) fn accept_reply(&mut self, reply: &Reply, now: Now) {
        let is_it = |record: &&Record| {
            record.to.is_same_as(&reply.replier) && record.from.is_same_as(&reply.asker)
        };
        let answered = self.messages.with_id(&reply.reply_to).filter(is_it);
        let Some(record) = answered.max_by_key(|record| record.id) else {
            return;
        };
        match &reply.error {
            _ if record.state == State::Answered => {}
            Some(_) if record.state.is_unread_end() => {}
            Some(reason) if record.is_kept_unread() => {
                let why = Code::Refused.error(reason.borrowed());
                self.messages.decline(record.id, why, now);
            }
            _ => self.messages.finish(record.id, State::Answered, None, now),
        }
    }
}
