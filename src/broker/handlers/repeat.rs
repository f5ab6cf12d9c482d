//! A message that comes again: a retry, a call whose answer was lost, or what a sender has kept through a crash.

use std::sync::Arc;

use uuid::Uuid;

use super::answer::SendKind;
use super::deliver::receipt_for;
use super::reply::record_for;
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::keys::DedupKey;
use crate::broker::mailbox::{Mailbox, MailboxId, Party};
use crate::broker::messages::{Record, RecordId, Route};
use crate::broker::outcome::Outcome;
use crate::error::Error;
use crate::time::{Now, RECENT_MS};
use crate::wire::frames::{MessageFrame, State};

impl Broker {
    /// The outcome of a send whose message has been accepted before. `None` if it counts as a new one.
    pub(super) fn repeat(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<Option<Outcome>, Error> {
        if let Some(signature) = self.messages.earlier_ack(dedup_key.key) {
            envelope.check_repeat(signature, dedup_key)?;
            return Ok(Some(Outcome::Delivered(None)));
        }
        let Some(record) = self.messages.find(dedup_key.sent_id()) else {
            return Ok(None);
        };
        let id = record.id;
        let sender = self.sessions[envelope.sender].uuid();
        let same_call = record
            .route
            .filter(|route| route.sender == sender && Some(route.seq) == envelope.seq);
        if same_call.is_none() && can_be_sent_again(record, now) {
            self.messages.forget(id);
            return Ok(None);
        }
        envelope.check_repeat(record.dedup_key.signature, dedup_key)?;
        let is_committing = record.waiting().is_some()
            && !record.is_committed()
            && self.messages.is_being_saved(record);
        if is_committing || self.answers.has_send_of(envelope.sender) {
            return Ok(Some(Outcome::Blocked(
                self.connections.park(envelope.sender, None),
            )));
        }

        // Its answer was lost, and with a new broker so was what the first delivery had set up.
        if let Some(route) = same_call {
            let recipient = self.sessions.address_of(route.to).into_owned();
            self.delay_answer(envelope.sender, id);
            self.answer_delivered(
                envelope.sender,
                envelope.ids,
                Some(route),
                SendKind::of(envelope),
                now,
            );
            self.expect_reply(envelope, recipient, now);
            self.withdraw_if_over(envelope, id, now);
            if route.is_numbered {
                self.owe_receipt(envelope.sender, route, id, now);
            }
            return Ok(Some(Outcome::Ignored));
        }
        let is_in_mailbox = record.to.mailbox.is_named() || record.is_braked();
        if record.is_ask() && is_in_mailbox && record.reason.is_none() {
            match (self.addressee(record), self.recovery.ends_at(now)) {
                (None, Some(end)) => {
                    return Ok(Some(Outcome::Blocked(
                        self.connections.park(envelope.sender, Some(end)),
                    )));
                }
                (Some(asked), _) if record.state != State::Answered => {
                    self.expect_reply(envelope, asked.clone(), now);
                }
                _ => {}
            }
        }
        let record = self
            .messages
            .get(id)
            .expect("nothing is forgotten within a frame");
        self.outcome_of(record, envelope.sender, envelope.seq, now)
            .map(Some)
    }

    /// A sender has kept a message that was called delivered, so this is never refused and gets no answer.
    pub(super) fn take_copy(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        seq: u64,
        to: Uuid,
        now: Now,
    ) -> Outcome {
        let route = Route {
            sender: self.sessions[envelope.sender].uuid(),
            seq,
            to,
            is_numbered: true,
        };
        let recipient = self.sessions.find_uuid(to);
        if recipient.is_none()
            && let Some(settled) = self.recovery.settles_at(now)
        {
            return Outcome::Blocked(self.connections.park(envelope.sender, Some(settled)));
        }
        let id = match (self.messages.find(dedup_key.sent_id()), recipient) {
            (Some(record), _) => record.id,
            (None, Some(recipient)) => {
                self.restore_delivered(envelope, dedup_key, seq, recipient, now)
            }
            (None, None) => self.restore_held(envelope, dedup_key, seq, to, now),
        };
        self.messages.set_route(id, route);
        self.withdraw_if_over(envelope, id, now);
        self.note_asker(envelope.sender, &envelope.message.id.text(), now);
        self.owe_receipt(envelope.sender, route, id, now);
        if let Some(record) = self.messages.get(id)
            && record.waiting().is_some()
        {
            self.offer(&Arc::clone(&record.to), now);
        }
        Outcome::Ignored
    }

    pub(super) fn new_record(
        &self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        to: Arc<Party>,
        now: Now,
    ) -> Box<Record> {
        let author = &self.sessions[envelope.author(&self.sessions)];
        let lifetime = self.settings.mail_lifetime(&to.mailbox);
        let (from, from_record) = match self.mailbox_answered(envelope, now) {
            Some(mailbox) => (
                Party::of(Arc::clone(&mailbox)),
                Arc::new(record_for(&mailbox, author)),
            ),
            None => (Arc::clone(author.party()), author.shared_record()),
        };
        let mut record = Record::new(
            dedup_key,
            from,
            from_record,
            to,
            &envelope.message,
            lifetime,
            now,
        );
        if let Some(unread) = &mut record.unread {
            unread.from_child = envelope.to_supervisor;
        }
        record
    }

    /// The recipient drops it if it has had it. An ask that is over is only withdrawn, in case it has.
    fn restore_delivered(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        seq: u64,
        recipient: ConnectionId,
        now: Now,
    ) -> RecordId {
        let record = self.new_record(
            envelope,
            dedup_key,
            Arc::clone(self.sessions[recipient].party()),
            now,
        );
        let sender = &self.sessions[envelope.sender];
        let sender_id = sender.id().clone();
        if !(self.is_over(envelope) && self.connections.knows_states(recipient)) {
            let frame = MessageFrame {
                from_child: envelope.to_supervisor,
                seq: Some(seq),
                confirm: envelope.extras.confirm,
                ..MessageFrame::plain(sender.record(), envelope.message.json)
            };
            self.connections.push(recipient, frame, now);
        }
        if let Some(ask) = envelope.message.body.reply_to {
            self.note_reply(recipient, &ask.text(), &sender_id);
        }
        let holder = self.holder(recipient, receipt_for(&sender_id, seq));
        self.messages.pass_on(record, holder, now)
    }

    /// The recipient has not come back. It may have read the message, so its successor is told that this is a repeat.
    fn restore_held(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        seq: u64,
        to: Uuid,
        now: Now,
    ) -> RecordId {
        let address = Address {
            id: to.to_string().into(),
            name: None,
        };
        let group = self.sessions[envelope.sender].group().clone();
        let mailbox = self
            .mailboxes
            .of_session(&address.id)
            .unwrap_or_else(|| Mailbox::transient(address, group));
        let mut record = self.new_record(envelope, dedup_key, Party::of(mailbox), now);
        record.holder = Some(to);
        if let Some(unread) = &mut record.unread {
            unread.seq = Some(seq);
            unread.resumes_until = self.recovery.ends_at(now).unwrap_or(now.steady);
        }
        let id = self.messages.hold(record, now);
        self.messages.review_by(id, now.steady);
        id
    }

    /// The sender keeps a message that it has sent again. What it is told of that must follow the call's answer.
    fn owe_receipt(&mut self, sender: ConnectionId, route: Route, id: RecordId, now: Now) {
        self.receipts.owe(sender, route.to, route.seq, id);
        if self.sessions.find_uuid(route.to).is_none() {
            let resumes_until = self.recovery.ends_at(now).unwrap_or(now.steady);
            self.tell_peer_gone(sender, route.to, resumes_until, now);
        }
        self.send_receipts(sender, route.to, now);
    }
}

/// Whether a record is no reason to refuse or drop another send with its id.
pub(super) fn can_be_sent_again(record: &Record, now: Now) -> bool {
    if record.unread.is_some() {
        return false;
    }
    // The other machine drops repeats itself.
    let is_remote = matches!(record.to.mailbox.id(), MailboxId::Remote { .. });
    is_remote
        || matches!(record.state, State::Expired | State::Failed)
        || record.changed_at() + RECENT_MS < now.unix
}
