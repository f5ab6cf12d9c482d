//! Which messages their senders still keep.
//!
//! A message between two of our clients is numbered. Its sender keeps it until a receipt, and sends it again if the
//! broker crashes first. So it need not be on disk while it is on its way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use uuid::Uuid;

use super::connections::{ByConnection, ConnectionId};
use super::messages::RecordId;
use crate::time::Millis;

/// What one sender keeps for one recipient. It is never empty.
#[derive(Default)]
struct Kept {
    /// By their numbers, which ascend.
    messages: VecDeque<(u64, RecordId)>,
    /// Present once the recipient has gone: until when it may resume.
    gone: Option<Millis>,
}

#[derive(Default)]
pub struct Receipts {
    /// By sender, then by recipient. Only sessions of our own client are in it.
    by_sender: ByConnection<BTreeMap<Uuid, Kept>>,
    /// The senders that have ever kept a message. Most proxy sessions never do.
    active: BTreeSet<ConnectionId>,
}

impl Receipts {
    pub fn add_sender(&mut self, sender: ConnectionId) {
        self.by_sender.insert(sender, BTreeMap::new());
    }

    pub fn remove_sender(&mut self, sender: ConnectionId) {
        self.by_sender.remove(sender);
        self.active.remove(&sender);
    }

    /// The sender keeps this message until a receipt in the recipient's name.
    pub fn owe(&mut self, sender: ConnectionId, recipient: Uuid, seq: u64, id: RecordId) {
        let Some(recipients) = self.by_sender.get_mut(sender) else {
            return;
        };
        if recipients.is_empty() {
            self.active.insert(sender);
        }
        let messages = &mut recipients.entry(recipient).or_default().messages;
        if messages.back().is_none_or(|&(last, _)| last < seq) {
            messages.push_back((seq, id));
        }
    }

    /// The oldest first.
    pub fn owed(
        &self,
        sender: ConnectionId,
        recipient: Uuid,
    ) -> impl Iterator<Item = (u64, RecordId)> {
        self.kept(sender, recipient)
            .into_iter()
            .flat_map(|kept| &kept.messages)
            .copied()
    }

    /// The sender has been told that it need not keep the messages up to this number.
    pub fn release(&mut self, sender: ConnectionId, recipient: Uuid, seq: u64) {
        let Some(recipients) = self.by_sender.get_mut(sender) else {
            return;
        };
        let Some(kept) = recipients.get_mut(&recipient) else {
            return;
        };
        let count = kept.messages.partition_point(|&(number, _)| number <= seq);
        kept.messages.drain(..count);
        if kept.messages.is_empty() {
            recipients.remove(&recipient);
        }
    }

    /// Notes that a recipient has gone and until when it may resume, or with `None` that it is back.
    pub fn set_gone(
        &mut self,
        sender: ConnectionId,
        recipient: Uuid,
        resumes_until: Option<Millis>,
    ) {
        if let Some(recipients) = self.by_sender.get_mut(sender)
            && let Some(kept) = recipients.get_mut(&recipient)
        {
            kept.gone = resumes_until;
        }
    }

    /// What `set_gone` was last told, while anything is owed.
    pub fn gone(&self, sender: ConnectionId, recipient: Uuid) -> Option<Millis> {
        self.kept(sender, recipient)?.gone
    }

    /// Each sender with each recipient that has gone.
    pub fn all_gone(&self) -> Vec<(ConnectionId, Uuid)> {
        let mut all = Vec::new();
        for (sender, recipients) in self.by_sender.iter() {
            let gone = recipients.iter().filter(|(_, kept)| kept.gone.is_some());
            all.extend(gone.map(|(&recipient, _)| (sender, recipient)));
        }
        all
    }

    /// The senders that keep messages for a recipient.
    pub fn senders_to(&self, recipient: Uuid) -> Vec<ConnectionId> {
        let senders = self.active.iter().copied();
        senders
            .filter(|&sender| self.kept(sender, recipient).is_some())
            .collect()
    }

    fn kept(&self, sender: ConnectionId, recipient: Uuid) -> Option<&Kept> {
        self.by_sender.get(sender)?.get(&recipient)
    }
}
