//! Learning that a recipient has had its messages, or will not say.

use uuid::Uuid;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::record::MessageKey;
use crate::broker::sessions::Departure;
use crate::time::Now;
use crate::wire::frames::{MailAck, PeerGone, Receipt};

impl Broker {
    /// Our client acks held mail when its listener gets it.
    pub(super) fn mail_ack(&mut self, recipient: ConnectionId, ack: &MailAck<'_>, now: Now) {
        if let Some(key) = ack.mail.parse() {
            self.messages.ack(MessageKey(key), recipient, now);
        }
    }

    /// Of another client, all that can be known is that its socket has taken everything.
    pub(in crate::broker) fn on_all_written(&mut self, recipient: ConnectionId, now: Now) {
        if self.connections.is_native(recipient) {
            return;
        }
        for key in self.messages.take_unacked(recipient) {
            self.messages.ack(key, recipient, now);
        }
    }

    /// A receipt for live messages is passed on to their sender, which has kept them.
    pub(super) fn receipt(&mut self, recipient: ConnectionId, receipt: &Receipt<'_>, now: Now) {
        if let Some(sender) = self.sessions.find(&receipt.session_id)
            && self.connections.is_native(sender)
        {
            self.receipts
                .note_receipt(sender, self.sessions[recipient].uuid(), receipt.seq);
            self.send_receipt(recipient, sender, receipt.seq, now);
        }
    }

    pub(super) fn send_receipt(
        &mut self,
        recipient: ConnectionId,
        sender: ConnectionId,
        seq: u64,
        now: Now,
    ) {
        let session_id = self.sessions[recipient].id().borrowed();
        self.connections
            .push(sender, Receipt { session_id, seq }, now);
    }

    /// Tells a sender that no receipts will come from this recipient, unless it resumes.
    pub(super) fn tell_peer_gone(
        &mut self,
        sender: ConnectionId,
        recipient: Uuid,
        departure: Departure,
        now: Now,
    ) {
        if self.receipts.note_gone(sender, recipient, departure, now) {
            let gone = PeerGone {
                session_id: recipient.to_string().into(),
                for_good: departure == Departure::ForGood,
            };
            self.connections.push(sender, gone, now);
        }
    }
}
