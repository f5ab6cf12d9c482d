//! Which recipients owe which senders a receipt.
//!
//! Messages between two of our clients are numbered. The sender keeps each until the recipient's receipt comes, and
//! the recipient drops a number that it has had. So the broker keeps no message, and a crash loses none.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::connections::{ByConnection, ConnectionId};
use super::sessions::Departure;
use crate::time::{Millis, Now, RECENT_MS};

/// Where a recipient stands with one sender's messages.
#[derive(Debug, Clone, Copy)]
enum AckState {
    /// Those up to this number have been queued on its present connection.
    Queued(u64),
    /// It has had no connection since this time, and needs them again if it comes back.
    Away(Millis),
}

/// By sender, then by recipient. Only sessions of our own client are in it.
#[derive(Default)]
pub struct Receipts(ByConnection<BTreeMap<Uuid, AckState>>);

impl Receipts {
    pub fn add_sender(&mut self, sender: ConnectionId) {
        self.0.insert(sender, BTreeMap::new());
    }

    pub fn remove_sender(&mut self, sender: ConnectionId) {
        self.0.remove(sender);
    }

    /// Notes that a numbered message goes to a recipient. False if it is already on its way.
    pub fn note_sent(&mut self, sender: ConnectionId, recipient: Uuid, seq: u64) -> bool {
        let Some(states) = self.0.get_mut(sender) else {
            return true;
        };
        let state = states.entry(recipient).or_insert(AckState::Queued(0));
        if matches!(*state, AckState::Queued(queued) if queued >= seq) {
            return false;
        }
        *state = AckState::Queued(seq);
        true
    }

    pub fn note_receipt(&mut self, sender: ConnectionId, recipient: Uuid, seq: u64) {
        if let Some(states) = self.0.get_mut(sender)
            && let Some(&AckState::Queued(queued)) = states.get(&recipient)
            && queued <= seq
        {
            states.remove(&recipient);
        }
    }

    /// Notes that no receipt will come unless the recipient resumes. Returns whether that is news to the sender.
    pub fn note_gone(
        &mut self,
        sender: ConnectionId,
        recipient: Uuid,
        departure: Departure,
        now: Now,
    ) -> bool {
        let Some(states) = self.0.get_mut(sender) else {
            return false;
        };
        states.retain(|_, state| match *state {
            AckState::Away(since) => now.steady <= since + RECENT_MS,
            AckState::Queued(_) => true,
        });
        if departure == Departure::ForGood {
            states.remove(&recipient);
            return true;
        }
        let earlier = states.insert(recipient, AckState::Away(now.steady));
        !matches!(earlier, Some(AckState::Away(_)))
    }

    /// The senders to which a recipient owes receipts.
    pub fn senders_to(&self, recipient: Uuid) -> Vec<ConnectionId> {
        self.0
            .iter()
            .filter(|(_, states)| states.contains_key(&recipient))
            .map(|(sender, _)| sender)
            .collect()
    }
}
