//! Sending a session a message that waits, and whether it may have that one now.

use std::sync::Arc;

use twox_hash::XxHash3_64;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::{Ack, Asker, Holder, Kind, Record, RecordId};
use crate::broker::sessions::Role;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{MessageFrame, MessageText};

/// The ack of a numbered message.
pub(super) fn receipt_for(sender_id: &Text<'_>, seq: u64) -> Ack {
    Ack::Receipt {
        sender: XxHash3_64::oneshot(sender_id.as_bytes()),
        seq,
    }
}

impl Broker {
    /// Those of some records, oldest first, that a session can be sent now.
    pub(super) fn deliverable<'a>(
        &'a self,
        records: impl Iterator<Item = &'a Record>,
        recipient: ConnectionId,
        now: Now,
    ) -> impl Iterator<Item = &'a Record> {
        let uuid = self.sessions[recipient].uuid();
        // Nothing overtakes an ask whose sender has yet to say whether it still waits.
        let mut undecided_senders = Vec::new();
        records.filter(move |record| {
            let Some(unread) = record.waiting() else {
                return false;
            };
            if record.kind == Kind::Ask(Asker::MayWait) && unread.ending.is_none() {
                undecided_senders.push(record.dedup_key.sender);
            }
            let was_there = record.holder == Some(uuid)
                || self.sessions.listed_consumer(&record.to.mailbox).is_some();
            // The steady clock stops while a machine sleeps, so a review can be late.
            let is_expired = unread.expires <= now.unix && (unread.has_own_expiry || !was_there);
            let is_returned = unread.is_returned && record.holder == Some(uuid);
            // An ask whose asker this broker does not follow ends there when the asked session leaves.
            let is_others_ask = record.is_ask()
                && record.holder.is_some_and(|it| it != uuid)
                && !record.to.mailbox.is_named();
            // Not every agent's client knows `fyi`, so a braked message stays here.
            let is_braked =
                unread.is_braked && !record.to.mailbox.is_named() && self.brake.is_on(recipient);
            !(is_expired
                || is_braked
                || is_returned
                || is_others_ask
                || unread.ending.is_some()
                || undecided_senders.contains(&record.dedup_key.sender))
        })
    }

    /// Has a session count as holding a waiting record, without sending it the message.
    pub(super) fn attach(&mut self, id: RecordId, recipient: ConnectionId, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let ack = match self.number_for(record, recipient) {
            Some(seq) => receipt_for(&record.from.address.id, seq),
            None => Ack::Key(record.key()),
        };
        let holder = self.holder(recipient, ack);
        self.messages.deliver(id, holder, now);
    }

    pub(super) fn holder(&self, connection: ConnectionId, ack: Ack) -> Holder {
        let session = &self.sessions[connection];
        let party = match session.role() {
            Role::Agent => Some(Arc::clone(session.party())),
            _ => None,
        };
        Holder {
            connection,
            uuid: session.uuid(),
            ack,
            party,
        }
    }

    /// The number under which this very session was sent the message before.
    fn number_for(&self, record: &Record, recipient: ConnectionId) -> Option<u64> {
        if record.holder != Some(self.sessions[recipient].uuid()) {
            return None;
        }
        record.unread.as_ref()?.seq
    }

    /// Sends a record that waits. It stays in its queue until it is read.
    pub(super) fn deliver(&mut self, id: RecordId, recipient: ConnectionId, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let Some(unread) = record.waiting() else {
            return;
        };
        let from = Arc::clone(&unread.from);
        let message = unread.message.clone();
        let is_redelivered = record.is_repeat_for(self.sessions[recipient].uuid());
        let mut frame = MessageFrame::plain(&from, &message);
        frame.from_child = unread.from_child;
        frame.seq = self.number_for(record, recipient);
        let is_native = self.connections.is_native(recipient);
        if is_native && frame.seq.is_none() {
            frame.mail = Some(record.key().0.to_string().into());
        }
        if !self.connections.fits(
            recipient,
            MessageFrame::plain(
                &from,
                MessageText {
                    json: &message,
                    is_redelivered,
                },
            ),
        ) {
            return;
        }
        let ack = match frame.seq {
            Some(seq) => receipt_for(&record.from.address.id, seq),
            None => Ack::Key(record.key()),
        };
        let reply = record.reply();

        if let Some(batch) = self
            .messages
            .note_holder(id, self.sessions[recipient].uuid())
        {
            self.connections.stop_until_stored(recipient, batch);
        }
        self.connections
            .push_message(recipient, frame, is_redelivered, now);
        let ack = if is_native {
            ack
        } else {
            Ack::Written(self.connections.end_of_output(recipient))
        };
        let holder = self.holder(recipient, ack);
        self.messages.deliver(id, holder, now);
        if let Some(reply) = reply {
            self.note_reply(recipient, &reply.reply_to, &reply.replier.address.id);
        }
    }
}
