//! The messages that wait for one machine, and how they are cut into batches.

use std::collections::VecDeque;

use serde_json::value::{RawValue, to_raw_value};

use crate::bridge::format::Envelope;
use crate::time::{Millis, Now};
use crate::wire::frames::RelayCall;

const MAX_BATCH_ITEMS: usize = 256;
const MAX_BATCH_BYTES: usize = 256 * 1024;
/// More than a batch and its headers take besides the envelopes.
pub const BATCH_OVERHEAD_BYTES: usize = 512;

/// An encoded envelope, and how to report on it.
pub struct Item {
    /// Present if the sender waits for the outcome.
    pub ticket: Option<String>,
    pub envelope: Box<RawValue>,
    pub patience: Patience,
    pub is_cancel: bool,
    pub lifetime: Millis,
    /// When the bridge got the message.
    pub since: Millis,
}

/// Whether a message may wait in JetStream for a machine that does not answer, or else why not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    CanBeHeld,
    Ask,
    /// It only asks after a message.
    Status,
    UnknownRecipient,
}

impl Item {
    pub fn new(envelope: &Envelope, patience: Patience, now: Now) -> Self {
        Self {
            ticket: None,
            envelope: to_raw_value(envelope).expect("an envelope is plain data"),
            patience,
            is_cancel: envelope.call == Some(RelayCall::Cancel),
            lifetime: envelope.lifetime(),
            since: now.steady,
        }
    }

    pub fn can_be_held(&self) -> bool {
        self.patience == Patience::CanBeHeld
    }
}

#[derive(Default)]
pub struct PeerQueue {
    items: VecDeque<Item>,
}

impl PeerQueue {
    pub fn push(&mut self, item: Item) {
        self.items.push_back(item);
    }

    /// Takes as many of the oldest items as fit one batch. An item that fits none goes alone, and cancellations
    /// share a batch only with each other.
    pub fn take_batch(&mut self, max_payload: usize) -> Vec<Item> {
        let room = MAX_BATCH_BYTES.min(max_payload.saturating_sub(BATCH_OVERHEAD_BYTES));
        let mut bytes = 0;
        let mut count = 0;
        for item in self.items.iter().take(MAX_BATCH_ITEMS) {
            bytes += item.envelope.get().len() + ",".len();
            if count > 0 && (bytes > room || item.is_cancel != self.items[0].is_cancel) {
                break;
            }
            count += 1;
        }
        self.items.drain(..count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::envelope;
    use crate::testing::at;
    use crate::wire::MIB;

    /// How many items each batch has, for messages of these sizes.
    fn batches(sizes: &[usize], max_payload: usize) -> Vec<usize> {
        let mut queue = PeerQueue::default();
        for &size in sizes {
            let envelope = envelope("alice", "bob", &"x".repeat(size));
            queue.push(Item::new(&envelope, Patience::CanBeHeld, at(0)));
        }
        std::iter::repeat_with(|| queue.take_batch(max_payload).len())
            .take_while(|&count| count > 0)
            .collect()
    }

    #[test]
    fn a_batch_is_bounded_by_count_by_size_and_by_the_server() {
        assert_eq!(batches(&[1; 600], MIB), [256, 256, 88]);
        assert_eq!(batches(&[100_000; 5], MIB), [2, 2, 1]);
        assert_eq!(batches(&[1000; 4], 4096), [3, 1]);
    }

    #[test]
    fn a_large_message_goes_alone_and_in_its_place() {
        assert_eq!(batches(&[1, 500_000, 1, 1], MIB), [1, 1, 2]);
    }
}
