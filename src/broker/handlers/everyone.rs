//! A send to `*`. Each other session of the group gets a record of its own, and all of them share one body.
//!
//! The sender keeps no copy once it has its answer. So that waits until each record is finished or in the store.

use std::sync::Arc;

use super::repeat::can_be_sent_again;
use crate::address::target::EVERYONE;
use crate::broker::Broker;
use crate::broker::answers::PendingBroadcast;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::keys::DedupKey;
use crate::broker::mailbox::{Mailbox, Party};
use crate::broker::messages::{Holder, Record, RecordId};
use crate::broker::outcome::Outcome;
use crate::broker::waits::STOPPED_WAITING;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{Delivered, Reached, RelayCall, State};
use crate::wire::{LimitError, MIB, Text};

const MAX_RECIPIENTS: usize = 2000;
const MAX_BYTES: usize = MIB;

impl Broker {
    pub(super) fn send_to_everyone(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        replaces: Option<RecordId>,
        now: Now,
    ) -> Result<Outcome, Error> {
        if let Some(settled) = self.recovery.settles_at(now) {
            let wait = self.connections.park(envelope.sender, Some(settled));
            return Ok(Outcome::Blocked(wait));
        }
        let members = self.check_broadcast(envelope, dedup_key, now)?;
        let sender = &self.sessions[envelope.sender];
        let original = self.new_record(envelope, dedup_key, Arc::clone(sender.party()), now);
        self.journal
            .broadcast(sender.labels(), members.len(), &envelope.message, now);
        self.replace(replaces, &original.message_id, now);

        let mut copies = Vec::with_capacity(members.len());
        let mut remote = Vec::new();
        for member in members {
            let id = self.send_copy_to(envelope, &original, member, now);
            copies.push((id, self.sessions[member].address().clone()));
            if self
                .messages
                .get(id)
                .is_some_and(Record::is_unread_elsewhere)
            {
                remote.push(id);
            }
        }
        self.call_machines(RelayCall::Everyone, &remote, envelope.message.json, now);
        self.answers.add_broadcast(PendingBroadcast {
            sender: envelope.sender,
            ids: envelope.ids.owned(),
            copies,
            settled: 0,
        });
        Ok(Outcome::Pending)
    }

    /// Answers the broadcasts of which a crash could lose nothing more.
    pub(super) fn answer_broadcasts(&mut self, now: Now) {
        while let Some(broadcast) = self.answers.poll_broadcast(|id| {
            let record = self.messages.get(id);
            record.is_none_or(|it| it.unread.is_none() || !self.messages.awaits_first_commit(it))
                && !self.relays.has_inquiry(id, Some(RelayCall::Everyone))
        }) {
            for &(id, _) in &broadcast.copies {
                self.fail_if_unstored(id, broadcast.sender, now);
            }
            self.answer_broadcast(&broadcast, now);
            self.connections.unpark();
        }
    }

    /// The recipients, unless the send is refused as a whole.
    fn check_broadcast(
        &self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<Vec<ConnectionId>, Error> {
        let invalid = |reason| Err(Code::InvalidArgument.error(reason));
        if envelope.message.body.reply_to.is_some() {
            return invalid("A reply goes to one session, not to \"*\"");
        }
        let sender = &self.sessions[envelope.sender];
        let is_remote = sender.role().is_proxy();
        let takes_all_replies = is_remote || envelope.wait().is_some_and(|wait| wait.each);
        if envelope.is_ask() && !takes_all_replies && !self.is_over(envelope) {
            return invalid("This ask takes one reply. Send \"*\" a plain message, or use askAll");
        }
        let bytes = envelope.message.json.raw().len();
        LimitError::check_size("A message to everyone", bytes, MAX_BYTES)?;
        for earlier in self.messages.with_id(&envelope.message.id.text()) {
            if earlier.dedup_key.sender == dedup_key.sender && !can_be_sent_again(earlier, now) {
                envelope.check_repeat(earlier.dedup_key.signature, dedup_key)?;
            }
        }

        let is_other = |&member: &ConnectionId| {
            let is_own_mailbox = sender.role().named_mailbox().is_some()
                && self.sessions[member].party().is_same_as(sender.party());
            // The sender's own broker reaches the other machines.
            let is_elsewhere = is_remote && self.sessions[member].role().is_proxy();
            member != envelope.sender && !is_own_mailbox && !is_elsewhere
        };
        let members: Vec<_> = self
            .sessions
            .members(sender.group())
            .filter(is_other)
            .collect();
        let has_listeners = |pool: &Arc<Mailbox>| {
            let mut members = self.pools.members(pool).iter();
            pool.group() == sender.group() && members.any(|&member| member != envelope.sender)
        };
        match members.len() {
            0 if self.pools.all().any(has_listeners) => Err(Code::NotFound.error(Text::concat(&[
                &"Nobody else is in the group \"",
                sender.group(),
                &"\" but a pool's listeners, which \"*\" does not reach",
            ]))),
            0 => Err(Code::NotFound.error(Text::concat(&[
                &"Nobody else is in the group \"",
                sender.group(),
                &"\"",
            ]))),
            1..=MAX_RECIPIENTS => Ok(members),
            count => Err(Code::TooLarge.error(format!(
                "{EVERYONE:?} can reach {MAX_RECIPIENTS} sessions at most, and the group has {count} others"
            ))),
        }
    }

    /// Accepts one member's record, unless a replay has brought the send again. A refusal makes it `failed`.
    fn send_copy_to(
        &mut self,
        envelope: &Envelope<'_>,
        original: &Record,
        member: ConnectionId,
        now: Now,
    ) -> RecordId {
        let session = &self.sessions[member];
        let to = match session.role().named_mailbox() {
            Some(mailbox) => Party::of(Arc::clone(mailbox)),
            None => Arc::clone(session.party()),
        };
        let lifetime = self.settings.mail_lifetime(&to.mailbox);
        let mut copy = original.copy_for(to, lifetime);
        let id = match self.messages.find(copy.dedup_key.sent_id()) {
            Some(earlier) if !can_be_sent_again(earlier, now) => earlier.id,
            earlier => {
                if let Some(earlier) = earlier {
                    self.messages.forget(earlier.id);
                }
                // The last broker may have given it to an earlier session with this name, even if this one has resumed.
                copy.is_redelivered =
                    self.recovery.is_catching_up(envelope.sender) && !copy.to.mailbox.is_named();
                self.accept_copy(envelope, copy, member, now)
            }
        };
        if let Some(wait) = envelope.wait()
            && self
                .messages
                .get(id)
                .is_some_and(|it| it.state <= State::Read)
        {
            let asked = self.sessions[member].address().clone();
            self.open_ask(envelope.sender, &original.message_id, asked, wait, now);
        }
        self.withdraw_if_over(envelope, id, now);
        id
    }

    fn accept_copy(
        &mut self,
        envelope: &Envelope<'_>,
        mut copy: Box<Record>,
        member: ConnectionId,
        now: Now,
    ) -> RecordId {
        self.brake_if_looping(envelope, &mut copy, member);
        let is_held = copy.to.mailbox.is_named() || copy.is_braked();
        if let Err(why) = self.admit_copy(envelope, &copy, member, is_held, now) {
            let id = self.messages.hold(copy, now);
            self.fail_copy(id, why, envelope.sender, now);
            return id;
        }
        if self.sessions[member].role().is_proxy() {
            return self.messages.note_relayed(copy, State::Delivered, now);
        }
        self.count_for_brake(envelope.sender, member, &copy, now);
        if copy.is_braked() {
            let from = self.sessions[envelope.sender].labels();
            let to = self.sessions[member].labels();
            self.journal
                .braked_message(from, to, &envelope.message, now);
        }
        if is_held {
            let mailbox = Arc::clone(&copy.to.mailbox);
            let id = self.messages.hold(copy, now);
            if !self.is_over(envelope) {
                self.tell_consumers(&mailbox, None, now);
            }
            return id;
        }
        let holder = Holder {
            connection: member,
            uuid: self.sessions[member].uuid(),
            ack: self.forward(envelope, &copy, member, None, now),
            party: None,
        };
        self.messages.pass_on(copy, holder, now)
    }

    /// A recipient that is behind cannot be waited for, as that would hold up the others.
    fn admit_copy(
        &self,
        envelope: &Envelope<'_>,
        copy: &Record,
        member: ConnectionId,
        is_held: bool,
        now: Now,
    ) -> Result<(), Error> {
        let to = &copy.to.address;
        self.check_ask(envelope, member, now)?;
        if is_held {
            let full =
                |limit| to.error(Code::MailFull, &format!("cannot take the message: {limit}"));
            return self.messages.check_room(copy).map_err(full);
        }
        let can_withdraw =
            self.connections.knows_states(member) && !self.sessions[member].role().is_proxy();
        if self.is_over(envelope) && !can_withdraw {
            return Err(Code::Withdrawn.error(STOPPED_WAITING));
        }
        self.check_fits(envelope, member)?;
        if self
            .connections
            .is_full(member, self.messages.unacked_bytes(member))
        {
            return Err(to.error(Code::Stalled, "is not reading its messages"));
        }
        Ok(())
    }

    fn fail_if_unstored(&mut self, id: RecordId, sender: ConnectionId, now: Now) {
        if let Some(problem) = self.messages.store_problem()
            && let Some(copy) = self.messages.get(id)
            && copy.waiting().is_some()
            && !self.messages.is_safe(copy)
        {
            let problem = format!("cannot take the message, which could not be stored: {problem}");
            let why = copy.to.address.error(Code::MailFailed, &problem);
            self.fail_copy(id, why, sender, now);
        }
    }

    /// Our client has it in the send's result. Any other gets a notice.
    pub(super) fn fail_copy(&mut self, id: RecordId, why: Error, sender: ConnectionId, now: Now) {
        let is_awaited = self.messages.get(id).is_some_and(Record::is_open_ask);
        if self.connections.knows_states(sender) && !is_awaited {
            self.messages.decline(id, why, now);
        } else {
            self.messages.finish(id, State::Failed, Some(why), now);
        }
    }

    fn answer_broadcast(&mut self, broadcast: &PendingBroadcast, now: Now) {
        let why_not = |id| self.messages.get(id)?.reason.as_deref();
        let recipients: Vec<_> = broadcast
            .copies
            .iter()
            .map(|(id, address)| Reached {
                id: address.id.borrowed(),
                name: address.name.as_ref().map(Text::borrowed),
                refusal: why_not(*id).map(Error::refusal),
            })
            .collect();
        let ids = broadcast.ids.borrowed();
        if recipients.iter().all(|it| it.refusal.is_some())
            && let Some(first) = why_not(broadcast.copies[0].0)
        {
            let why = first.code.error(format!("Nobody has got it. {first}"));
            return self.answer_refused(broadcast.sender, ids, &why, now);
        }
        let is_ours = self.connections.knows_states(broadcast.sender);
        let answer = Delivered {
            ids,
            to: None,
            recipients: if is_ours { &recipients } else { &[] },
        };
        self.connections.answer(broadcast.sender, answer, now);
    }
}
