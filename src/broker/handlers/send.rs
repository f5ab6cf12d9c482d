//! Routing one message: deduplicate it, resolve its target, admit it, and accept it.

use std::sync::Arc;

use super::answer::SendKind;
use super::deliver::receipt_for;
use crate::broker::connections::{ConnectionId, Flow, MAX_UNREAD_BYTES, Room};
use crate::broker::envelope::{Envelope, call_number};
use crate::broker::keys::{DedupKey, IdHash, SentId};
use crate::broker::mailbox::Party;
use crate::broker::messages::{Ack, Holder, Record, RecordId, Route};
use crate::broker::outcome::Outcome;
use crate::broker::resolve::{Recipient, Resolver};
use crate::broker::waits::STOPPED_WAITING;
use crate::broker::{Broker, status};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{MessageFrame, Send, SendIds};
use crate::wire::json::Str;
use crate::wire::record::Message;
use crate::wire::{MIB, Text};

impl Broker {
    pub(super) fn send(&mut self, sender: ConnectionId, send: Send<'_>, now: Now) -> Flow {
        if let Some(wait) = self.await_mirror(sender, now) {
            return wait;
        }
        let ids = send.ids();
        let target = send.to.string();
        let envelope = match Envelope::check(sender, self.connections.dialect(sender), send) {
            Ok(envelope) => envelope,
            Err(why) => return self.refuse_send(sender, ids, target, None, &why, now),
        };
        match self.route(&envelope, now) {
            Ok(Outcome::Delivered(route)) => {
                self.answer_delivered(sender, ids, route, SendKind::of(&envelope), now)
            }
            Ok(Outcome::Held(notice)) => self.answer_held(sender, ids, &notice, now),
            Ok(Outcome::Pending | Outcome::Ignored) => {}
            Ok(Outcome::Blocked(flow)) => return flow,
            Err(why) => {
                return self.refuse_send(sender, ids, target, Some(&envelope.message), &why, now);
            }
        }
        Flow::Next
    }

    /// Answers go out in order, so a refusal waits for the sends before it.
    fn refuse_send(
        &mut self,
        sender: ConnectionId,
        ids: SendIds<'_>,
        target: Option<Str<'_>>,
        message: Option<&Message<'_>>,
        why: &Error,
        now: Now,
    ) -> Flow {
        if self.answers.has_send_of(sender) {
            return self.connections.park(sender, None);
        }
        let call = call_number(ids, self.connections.dialect(sender));
        self.recovery.note_refusal(sender, call);
        self.journal
            .refusal(self.sessions[sender].labels(), target, message, why, now);
        self.answer_refused(sender, ids, why, now);
        Flow::Next
    }

    /// An error is a refusal.
    fn route(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<Outcome, Error> {
        if let Some(outcome) = self.take_stock_refusal(envelope, now) {
            return Ok(outcome);
        }
        let dedup_key = self.dedup_key(envelope);
        if let Some(seq) = envelope.seq
            && let Some(recipient) = envelope.extras.copy_for.as_ref().and_then(Text::parse)
        {
            return Ok(self.take_copy(envelope, dedup_key, seq, recipient, now));
        }
        if let Some(outcome) = self.repeat(envelope, dedup_key, now)? {
            return Ok(outcome);
        }

        self.check_early_cancel(envelope, dedup_key, now)?;
        let recipient = self.resolve(envelope, now)?;
        let sender = &self.sessions[envelope.sender];
        let replaces = match &envelope.replaces {
            Some(id) => Some(status::find_own(&self.messages, sender, id)?.id),
            None => None,
        };
        let is_for_mailbox = matches!(
            recipient,
            Recipient::Mailbox(_) | Recipient::Unseen(_) | Recipient::Shared(..)
        );
        if let Recipient::NotYet(until) = recipient {
            return Ok(Outcome::Blocked(
                self.connections.park(envelope.sender, Some(until)),
            ));
        }
        if !is_for_mailbox && self.answers.has_send_of(envelope.sender) {
            return Ok(Outcome::Blocked(
                self.connections.park(envelope.sender, None),
            ));
        }
        // Were the refusal's answer lost, that send would come again, and might then succeed behind this one.
        if self
            .recovery
            .has_unseen_refusal(envelope.sender, envelope.extras.oldest)
        {
            if self.answers.has_send_of(envelope.sender) {
                return Ok(Outcome::Blocked(
                    self.connections.park(envelope.sender, None),
                ));
            }
            self.want_replay(envelope.sender, now);
            return Ok(Outcome::Ignored);
        }
        if self.recovery.is_catching_up(envelope.sender) {
            self.withdraw_unclaimed_asks(envelope.sender, now);
        }

        let is_for_anyone = matches!(recipient, Recipient::Unseen(_));
        match recipient {
            Recipient::Live(recipient) => {
                let to = Arc::clone(self.sessions[recipient].party());
                let mut record = self.record_of(envelope, dedup_key, to, now);
                self.brake_if_looping(envelope, &mut record, recipient);
                if record.is_braked() {
                    return self.hold(envelope, record, Some(recipient), replaces, now);
                }
                self.send_live(envelope, record, recipient, replaces, now)
            }
            Recipient::Mailbox(mailbox) | Recipient::Unseen(mailbox) => {
                let mut record = self.record_of(envelope, dedup_key, Party::of(mailbox), now);
                if let Some(unread) = &mut record.unread {
                    unread.is_for_anyone = is_for_anyone;
                }
                let consumer = self.sessions.listed_consumer(&record.to.mailbox);
                if let Some(consumer) = consumer {
                    self.brake_if_looping(envelope, &mut record, consumer);
                }
                self.hold(envelope, record, consumer, replaces, now)
            }
            Recipient::Shared(mailbox, audience) => {
                let mut record = self.record_of(envelope, dedup_key, Party::of(mailbox), now);
                record.audience = audience;
                self.hold(envelope, record, None, replaces, now)
            }
            Recipient::Everyone => self.send_to_everyone(envelope, dedup_key, replaces, now),
            Recipient::Remote(remote) => {
                let record = self.record_of(
                    envelope,
                    dedup_key,
                    remote.party(&self.sessions, envelope.sender),
                    now,
                );
                self.relay(envelope, record, remote, replaces, now)
            }
            Recipient::NotYet(_) => unreachable!("that has been parked"),
        }
    }

    fn dedup_key(&self, envelope: &Envelope<'_>) -> DedupKey {
        let sender = self.sessions[envelope.sender].sender_key();
        DedupKey {
            key: SentId {
                id: IdHash::of(envelope.message.id),
                sender,
            }
            .key(),
            signature: envelope
                .message
                .body
                .signature(envelope.to, envelope.to_supervisor),
            sender,
        }
    }

    fn resolve(&self, envelope: &Envelope<'_>, now: Now) -> Result<Recipient, Error> {
        Resolver {
            settings: &self.settings,
            sessions: &self.sessions,
            mailboxes: &self.mailboxes,
            messages: &self.messages,
            waits: &self.waits,
            pools: &self.pools,
            supervision: &self.supervision,
            recovery: &self.recovery,
            envelope,
            now,
        }
        .resolve()
    }

    fn record_of(
        &self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        to: Arc<Party>,
        now: Now,
    ) -> Box<Record> {
        let mut record = self.new_record(envelope, dedup_key, to, now);
        self.mark_if_replayed(envelope, &mut record);
        record
    }

    /// A call that is replayed after a crash may have been delivered by the last broker. A recipient that has resumed
    /// would know, and drop it. Any other is told that it may be a repeat.
    fn mark_if_replayed(&self, envelope: &Envelope<'_>, record: &mut Record) {
        if self.recovery.is_catching_up(envelope.sender) && !record.to.mailbox.is_named() {
            let recipient = self.sessions.find(&record.to.address.id);
            record.is_redelivered = !recipient.is_some_and(|it| self.recovery.has_resumed(it));
        }
    }

    fn send_live(
        &mut self,
        envelope: &Envelope<'_>,
        mut record: Box<Record>,
        recipient: ConnectionId,
        replaces: Option<RecordId>,
        now: Now,
    ) -> Result<Outcome, Error> {
        if let Some(wait) = self.admit(envelope, recipient, now)? {
            return Ok(Outcome::Blocked(wait));
        }
        // After a crash the recipient may have it already, and must then hear of its withdrawal.
        if self.is_over(envelope) && !self.connections.knows_states(recipient) {
            return Err(Code::Withdrawn.error(STOPPED_WAITING));
        }
        self.replace(replaces, &record.message_id, now);
        self.supersede_for_pi(envelope, recipient, now);

        // A recipient counts numbers by the id that a message is from.
        let is_own = record.from.address.id == *self.sessions[envelope.sender].id();
        let gives_receipts =
            self.connections.is_native(recipient) && !self.mirror.is_mirrored(recipient);
        let seq = if is_own && gives_receipts {
            envelope.seq
        } else {
            None
        };
        record.route = envelope.seq.map(|call| Route {
            sender: self.sessions[envelope.sender].uuid(),
            seq: call,
            to: self.sessions[recipient].uuid(),
            is_numbered: seq.is_some(),
        });
        let route = record.route;
        self.count_for_brake(envelope.sender, recipient, &record, now);
        // A job whose answer is out must not be done again after a crash, nor be answered with its reply lost.
        let ends_job = !is_own && self.pools.is_pool(&record.from.mailbox);
        if ends_job && let Some(batch) = self.messages.next_batch() {
            self.connections.stop_until_stored(recipient, batch);
        }
        let ack = self.forward(envelope, &record, recipient, seq, now);
        let from = self.sessions[envelope.sender].labels();
        self.journal.message(
            from,
            self.sessions[recipient].labels(),
            &envelope.message,
            now,
        );
        if let Some(reply) = record.reply() {
            self.note_reply(recipient, &reply.reply_to, &reply.replier.address.id);
            self.accept_reply(&reply, now);
        }

        let uuid = self.sessions[recipient].uuid();
        let id = self.messages.pass_on(
            record,
            Holder {
                connection: recipient,
                uuid,
                ack,
                party: None,
            },
            now,
        );
        if ends_job {
            self.messages.save(id);
        }
        if let Some(seq) = seq {
            self.receipts.owe(envelope.sender, uuid, seq, id);
        }
        if envelope.to_supervisor || envelope.is_ask() {
            self.expect_reply(envelope, self.sessions[recipient].address().clone(), now);
            self.withdraw_if_over(envelope, id, now);
        }
        if route.is_some() {
            self.delay_answer(envelope.sender, id);
        }
        Ok(Outcome::Delivered(route))
    }

    /// Fails if the message would close a cycle, or the recipient cannot take it. Gives the wait if it can soon.
    fn admit(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) -> Result<Option<Flow>, Error> {
        self.check_ask(envelope, recipient, now)?;
        self.check_fits(envelope, recipient)?;
        let unacked_bytes = self.messages.unacked_bytes(recipient);
        match self
            .connections
            .room(envelope.sender, recipient, unacked_bytes, now)
        {
            Room::Free => Ok(None),
            Room::Soon(wait) => Ok(Some(wait)),
            Room::Stalled => {
                let problem = format!(
                    "\" is not reading its messages: {} MiB wait for it",
                    MAX_UNREAD_BYTES / MIB
                );
                Err(Code::Stalled.error(Text::concat(&[
                    &"Session \"",
                    &envelope.to.text(),
                    &problem,
                ])))
            }
        }
    }

    pub(super) fn check_fits(
        &self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
    ) -> Result<(), Error> {
        let from = self.sessions[envelope.author(&self.sessions)].record();
        let frame = MessageFrame::plain(from, envelope.message.json);
        if self.connections.fits(recipient, frame) {
            return Ok(());
        }
        let problem = "runs pi-intercom, which takes no message larger than 1 MiB";
        Err(self.sessions[recipient]
            .address()
            .error(Code::TooLarge, problem))
    }

    /// Queues the message for a live session, and returns what will show that it has arrived.
    pub(super) fn forward(
        &mut self,
        envelope: &Envelope<'_>,
        record: &Record,
        recipient: ConnectionId,
        seq: Option<u64>,
        now: Now,
    ) -> Ack {
        let unread = record.unread.as_ref().expect("a new record is unread");
        let mut frame = MessageFrame::plain(&unread.from, &unread.message);
        frame.from_child = unread.from_child;
        frame.seq = seq;
        frame.confirm = seq.is_some() && envelope.extras.confirm;
        let acks_by_key = seq.is_none() && self.connections.knows_states(recipient);
        if acks_by_key {
            frame.mail = Some(record.key().0.to_string().into());
        }
        if !self.is_over(envelope) {
            self.connections
                .push_message(recipient, frame, record.is_redelivered, now);
        }
        match seq {
            Some(seq) => receipt_for(&record.from.address.id, seq),
            None if acks_by_key => Ack::Key(record.key()),
            None => Ack::Written(self.connections.end_of_output(recipient)),
        }
    }
}
