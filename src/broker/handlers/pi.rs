//! The receipts and cancellations that pass between pi-intercom's clients.

use super::cancel::CANCELLED;
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Dialect};
use crate::broker::envelope::Envelope;
use crate::broker::messages::Record;
use crate::error::Code;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{
    CancelMessage, Delivered, MessageControl, MessageReceipt, PassedReceipt, PiProgress, SendIds,
    State,
};

impl Broker {
    /// A message is about to go to a live session.
    pub(super) fn supersede_for_pi(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) {
        if !self.connections.is_pi(recipient) || envelope.dialect == Dialect::Native {
            return;
        }
        let [superseded] = envelope.message.json.fields(["supersedes"]);
        if let Some(earlier) = superseded.text()
            && let Some(record) = self.sent_by(envelope.sender, &earlier)
            && self.pi_recipient(record) == Some(recipient)
        {
            let control = MessageControl {
                from: self.sessions[envelope.sender].record(),
                message_id: &earlier,
                superseded_by: Some(envelope.message.id),
                timestamp: now.unix,
            };
            self.connections.notify(recipient, control, now);
        }
    }

    pub(super) fn pi_receipt(
        &mut self,
        recipient: ConnectionId,
        receipt: &MessageReceipt<'_>,
        now: Now,
    ) {
        let is_accompanied = self.is_accompanied(recipient);
        let recipient = &self.sessions[recipient];
        let received = self
            .messages
            .with_id(&receipt.message_id)
            .filter(|it| it.to.address.id == *recipient.id());
        let Some(record) = received.max_by_key(|record| record.id) else {
            return;
        };
        if let Some(sender) = self.sessions.find(&record.from.address.id)
            && self.connections.is_pi(sender)
        {
            let passed = PassedReceipt {
                from: recipient.record(),
                receipt: receipt.receipt,
            };
            self.connections.notify(sender, passed, now);
        }
        let is_unread = record.state == State::Delivered;
        match receipt.progress {
            PiProgress::Read if is_unread || record.state.is_unread_end() => {
                self.messages.finish(record.id, State::Read, None, now);
            }
            PiProgress::Injected if is_unread && !is_accompanied => {
                self.messages.finish(record.id, State::Read, None, now);
            }
            PiProgress::Dropped if is_unread => {
                let why = Code::Withdrawn.error("The message was cancelled or superseded");
                self.messages
                    .finish(record.id, State::Withdrawn, Some(why), now);
            }
            _ => {}
        }
    }

    pub(super) fn pi_cancel(&mut self, sender: ConnectionId, cancel: &CancelMessage<'_>, now: Now) {
        let message_id = cancel.message_id.text();
        let ids = SendIds {
            message_id: Some(cancel.message_id),
            attempt_id: None,
        };
        let id = match self.sent_by(sender, &message_id) {
            Some(record) if record.waiting().is_some() || self.pi_recipient(record).is_some() => {
                record.id
            }
            _ => {
                let reason = "Only held mail, or a message of this session to another pi-intercom session, can be cancelled";
                return self.answer_refused(sender, ids, &Code::Refused.error(reason), now);
            }
        };
        // It has given up the ask itself, and needs no notice.
        let why = Code::Withdrawn.error(CANCELLED);
        self.waits.close(sender, &message_id, Some(why.clone()));
        self.withdraw(id, why, now);
        self.connections.answer(
            sender,
            Delivered {
                ids,
                to: None,
                recipients: &[],
            },
            now,
        );
    }

    fn sent_by(&self, sender: ConnectionId, message_id: &Text<'_>) -> Option<&Record> {
        let sender = &self.sessions[sender];
        let is_own = |it: &&Record| {
            it.from.address.id == *sender.id() || it.dedup_key.sender == sender.sender_key()
        };
        self.messages
            .with_id(message_id)
            .filter(is_own)
            .max_by_key(|record| record.id)
    }
}
