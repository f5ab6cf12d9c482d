//! Telling senders which messages they need not keep any longer.

use uuid::Uuid;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::{Record, RecordId};
use crate::time::{Millis, Now};
use crate::wire::frames::{PeerGone, Receipt};

impl Broker {
    /// Sends the receipts that a change of these records may have made due.
    pub(super) fn send_receipts_for(&mut self, changed: &[RecordId], now: Now) {
        let routes = changed
            .iter()
            .filter_map(|&id| self.messages.get(id)?.route);
        let mut pairs: Vec<_> = routes
            .filter(|route| route.is_numbered)
            .map(|route| (route.sender, route.to))
            .collect();
        pairs.sort();
        pairs.dedup();
        for (sender, recipient) in pairs {
            if let Some(sender) = self.sessions.find_uuid(sender) {
                self.send_receipts(sender, recipient, now);
            }
        }
    }

    /// A message can be let go once it is finished, or its recipient's listener has had it and the store has it.
    pub(super) fn send_receipts(&mut self, sender: ConnectionId, recipient: Uuid, now: Now) {
        let gone = self.receipts.gone(sender, recipient);
        let receipt = |seq, refusal| Receipt {
            session_id: recipient.to_string().into(),
            seq,
            refusal,
        };
        let mut untold = None;
        let mut released = 0;
        for (seq, id) in self.receipts.owed(sender, recipient) {
            match self.messages.get(id) {
                Some(record) if record.state.is_unread_end() => {
                    // A sender that replayed it to a broker which knew of no end would have it delivered after all.
                    if gone.is_some() || self.messages.is_being_saved(record) {
                        break;
                    }
                    if let Some(before) = untold.take() {
                        self.connections.push(sender, receipt(before, None), now);
                    }
                    let refusal = record.reason.as_ref().map(|why| why.refusal());
                    self.connections.push(sender, receipt(seq, refusal), now);
                }
                Some(
                    record @ Record {
                        unread: Some(unread),
                        ..
                    },
                ) if !unread.is_kept || !self.messages.is_safe(record) => break,
                _ => untold = Some(seq),
            }
            released = seq;
        }
        if let Some(seq) = untold {
            self.connections.push(sender, receipt(seq, None), now);
        }
        self.receipts.release(sender, recipient, released);
        if gone.is_some_and(|resumes_until| resumes_until <= now.steady) {
            self.release_if_stored(sender, recipient, now);
        }
    }

    pub(in crate::broker) fn send_all_receipts(&mut self, now: Now) {
        for (sender, recipient) in self.receipts.all_gone() {
            self.send_receipts(sender, recipient, now);
            if let Some(resumes_until) = self.receipts.gone(sender, recipient)
                && resumes_until > now.steady
            {
                self.review_by(resumes_until);
            }
        }
    }

    /// Tells a sender that no receipts will come from this recipient, unless it resumes by that time.
    pub(super) fn tell_peer_gone(
        &mut self,
        sender: ConnectionId,
        recipient: Uuid,
        resumes_until: Millis,
        now: Now,
    ) {
        if self.receipts.gone(sender, recipient).is_some() {
            return;
        }
        self.receipts
            .set_gone(sender, recipient, Some(resumes_until));
        self.send_receipts(sender, recipient, now);
        if self.receipts.gone(sender, recipient).is_some() {
            let gone = PeerGone {
                session_id: recipient.to_string().into(),
                for_good: false,
            };
            self.connections.push(sender, gone, now);
            self.review_by(resumes_until);
        }
    }

    /// An empty receipt says that a recipient is back, however long its listener takes over what it is sent again.
    pub(super) fn tell_peer_back(&mut self, sender: ConnectionId, recipient: Uuid, now: Now) {
        self.receipts.set_gone(sender, recipient, None);
        let receipt = Receipt {
            session_id: recipient.to_string().into(),
            seq: 0,
            refusal: None,
        };
        self.connections.push(sender, receipt, now);
        self.send_receipts(sender, recipient, now);
    }

    /// The recipient will not resume. Once the store has what it left unread, the sender can let go of that.
    fn release_if_stored(&mut self, sender: ConnectionId, recipient: Uuid, now: Now) {
        let is_stored = |record: &Record| match record.unread {
            Some(_) => self.messages.is_safe(record),
            None => !self.messages.is_being_saved(record),
        };
        let owed: Vec<_> = self.receipts.owed(sender, recipient).collect();
        if owed.is_empty()
            || !owed
                .iter()
                .filter_map(|&(_, id)| self.messages.get(id))
                .all(is_stored)
        {
            return;
        }
        self.receipts.release(sender, recipient, u64::MAX);
        let gone = PeerGone {
            session_id: recipient.to_string().into(),
            for_good: true,
        };
        self.connections.push(sender, gone, now);
    }
}
