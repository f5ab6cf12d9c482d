//! What a reply does to the message that it answers.

use std::sync::Arc;

use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::mailbox::Mailbox;
use crate::broker::messages::{Audience, Record, Reply};
use crate::broker::sessions::Session;
use crate::error::Code;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{RelayCall, State};
use crate::wire::record::placeholder_session;
use crate::wire::write::{Json, object};

/// The sender's record on a reply that goes out in a mailbox's name. For a pool it says which member has written it.
pub(super) fn record_for(mailbox: &Mailbox, replier: &Session) -> Json {
    let Address { id, name } = mailbox.address();
    let record = placeholder_session(id, name.as_ref(), replier.cwd(), mailbox.group());
    if mailbox.is_human() || !mailbox.is_named() {
        return record;
    }
    let member = replier.name_in_pool(mailbox);
    Json::of(object(|it| _ = it.extend(&record).add("member", &member)))
}

impl Broker {
    /// The pool or the human's mailbox whose message this answers. An asker takes a reply only from whom it has asked.
    pub(super) fn mailbox_answered(
        &self,
        envelope: &Envelope<'_>,
        now: Now,
    ) -> Option<Arc<Mailbox>> {
        let id = envelope.message.body.reply_to?.text();
        let replier = &self.sessions[envelope.sender];
        if replier.role().is_proxy() {
            let name = self.remote_mailbox_asked(envelope.sender, &id, now)?;
            return Some(Mailbox::remote(name.clone(), replier.group().clone()));
        }
        let own_pool = self.pools.of_member(envelope.sender);
        let is_its = |record: &&Record| {
            record.audience.is_mailbox()
                && (record.holder == Some(replier.uuid())
                    || record.to.is_same_as(replier.party())
                    || own_pool.is_some_and(|pool| pool.key() == record.to.mailbox.key()))
        };
        let answered = self.messages.with_id(&id).find(is_its)?;
        Some(Arc::clone(&answered.to.mailbox))
    }

    /// `asker` has been sent a reply to its message `id`, by the session `replier`.
    pub(super) fn note_reply(&mut self, asker: ConnectionId, id: &Text<'_>, replier: &Text<'_>) {
        if !self.waits.answer(asker, id, replier) {
            self.recovery.note_early_reply(asker, id);
        }
    }

    /// A reply has been accepted. An error from a recipient that keeps the message unread turns it down.
    pub(super) fn accept_reply(&mut self, reply: &Reply, now: Now) {
        let is_it = |record: &&Record| {
            // A bridge refuses a message from JetStream in the name of whatever target it had.
            let is_bounced = reply.error.is_some()
                && record.is_in_jetstream()
                && record.to.address.machine() == reply.replier.address.machine();
            (is_bounced || record.to.is_same_as(&reply.replier))
                && record.from.is_same_as(&reply.asker)
        };
        let answered = self.messages.with_id(&reply.reply_to).filter(is_it);
        let Some(record) = answered.max_by_key(|record| record.id) else {
            return;
        };
        let id = record.id;
        // A member that was given up may still answer, and the next then need not start.
        let next_member = match (record.audience, record.state) {
            (Audience::Pool, State::Delivered) if record.is_redelivered => record.connection(),
            _ => None,
        };
        match &reply.error {
            _ if record.state == State::Answered => {}
            Some(_) if record.state.is_unread_end() => {}
            Some(reason) if record.is_kept_unread() || record.is_in_jetstream() => {
                let why = Code::Refused.error(reason.borrowed());
                self.messages.decline(id, why, now);
            }
            // It may be that machine's notice of a message that was never read.
            Some(_) if record.is_unread_elsewhere() => {
                self.inquire(record.id, RelayCall::Status, now)
            }
            _ => self.messages.finish(id, State::Answered, None, now),
        }
        if let Some(member) = next_member {
            self.send_withdrawal(member, id, now);
        }
    }
}
