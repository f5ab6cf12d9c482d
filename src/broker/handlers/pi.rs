//! The receipts and cancellations that pass between pi-intercom's clients.

use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Dialect};
use crate::broker::envelope::Envelope;
use crate::broker::pi_routes::PiRoute;
use crate::broker::record::MessageKey;
use crate::error::Code;
use crate::time::Now;
use crate::wire::frames::{
    CancelMessage, Delivered, MessageControl, MessageReceipt, PassedReceipt, SendIds,
};
use crate::wire::json::Str;

impl Broker {
    /// A message is about to go to a live session.
    pub(super) fn note_pi_route(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) {
        if !self.connections.is_pi(recipient) || envelope.dialect == Dialect::Native {
            return;
        }
        let Envelope {
            sender, message, ..
        } = envelope;
        let [superseded] = message.json.fields(["supersedes"]);
        if let Some(earlier) = superseded.string()
            && self.pi_recipient(*sender, earlier, now) == Some(recipient)
        {
            self.send_control(*sender, recipient, earlier, Some(message.id), now);
        }
        let route = PiRoute {
            from: self.sessions[*sender].id().clone(),
            to: self.sessions[recipient].id().clone(),
        };
        self.pi_routes.insert(&message.id.text(), route, now);
    }

    pub(super) fn pi_receipt(
        &mut self,
        recipient: ConnectionId,
        receipt: &MessageReceipt<'_>,
        now: Now,
    ) {
        let recipient = &self.sessions[recipient];
        if let Some(route) = self.pi_routes.get(&receipt.message_id, now)
            && route.to == *recipient.id()
            && let Some(sender) = self.sessions.find(&route.from)
            && self.connections.is_pi(sender)
        {
            let passed = PassedReceipt {
                from: recipient.record(),
                receipt: receipt.receipt,
            };
            self.connections.notify(sender, passed, now);
        }
    }

    pub(super) fn pi_cancel(&mut self, sender: ConnectionId, cancel: &CancelMessage<'_>, now: Now) {
        let id = cancel.message_id;
        let ids = SendIds {
            message_id: Some(id),
            attempt_id: None,
        };
        let key = MessageKey::of(id, self.sessions[sender].sender_key());
        if let Some(recipient) = self.pi_recipient(sender, id, now) {
            self.send_control(sender, recipient, id, None, now);
        } else if self.discard_mail(key, now).is_none() {
            let reason = "Only held mail, or a message of this session to another pi-intercom session, can be cancelled";
            return self.answer_refused(sender, ids, &Code::Refused.error(reason), now);
        }
        self.connections
            .answer(sender, Delivered { ids, to: None }, now);
        self.waits.remove(sender, &id.text());
    }

    /// The live pi session that got this message from this sender.
    fn pi_recipient(
        &self,
        sender: ConnectionId,
        message_id: Str<'_>,
        now: Now,
    ) -> Option<ConnectionId> {
        let route = self.pi_routes.get(&message_id.text(), now)?;
        if route.from != *self.sessions[sender].id() {
            return None;
        }
        self.sessions.find(&route.to)
    }

    fn send_control(
        &mut self,
        sender: ConnectionId,
        recipient: ConnectionId,
        message_id: Str<'_>,
        superseded_by: Option<Str<'_>>,
        now: Now,
    ) {
        let control = MessageControl {
            from: self.sessions[sender].record(),
            message_id,
            superseded_by,
            timestamp: now.unix,
        };
        self.connections.notify(recipient, control, now);
    }
}
