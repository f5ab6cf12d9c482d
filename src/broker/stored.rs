//! What passes between the broker and the store.

use std::sync::Arc;

pub use super::mailbox::Mailbox;
pub use super::record::{DedupKey, MessageKey, Record, SenderKey};
use crate::time::Millis;
use crate::wire::Text;

/// A mailbox that mail can be held for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SeenMailbox {
    /// With the address of the session that was seen.
    pub mailbox: Arc<Mailbox>,
    /// When that session last came or went, by the wall clock.
    pub seen_at: Millis,
}

/// What the store holds when a broker starts.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    /// The one seen longest ago comes first.
    pub mailboxes: Vec<SeenMailbox>,
    /// In the order in which they were held.
    pub records: Vec<Record>,
    /// The key and signature of mail that was acked lately, so that a retry does not deliver it again.
    pub acked: Vec<(MessageKey, u64)>,
}

/// A change to the store. They are made in order.
#[derive(Debug, Clone)]
pub enum Write {
    /// Adds or replaces a mailbox.
    Remember(SeenMailbox),
    /// Removes the mailbox with this id.
    Forget(Text<'static>),
    /// Adds a record. The broker must be told how that went.
    Hold(Arc<Record>),
    /// Removes a record that its recipient has had, and notes that until this time on the wall clock.
    Ack(DedupKey, Millis),
    /// Sets when a record expires.
    Renew(DedupKey, Millis),
    /// Removes a record that has expired or was withdrawn.
    Discard(DedupKey),
}

impl Stored {
    /// Makes a change as the store would, but in memory. The simulation and the fuzzer run a broker on this.
    pub fn apply(&mut self, write: Write) {
        match write {
            Write::Remember(seen) => {
                self.apply(Write::Forget(seen.mailbox.address().id.clone()));
                self.mailboxes.push(seen);
            }
            Write::Forget(id) => self
                .mailboxes
                .retain(|seen| seen.mailbox.address().id != id),
            Write::Hold(record) => {
                self.apply(Write::Discard(record.dedup_key));
                self.records.push(Arc::unwrap_or_clone(record));
            }
            Write::Ack(dedup_key, _) => {
                self.apply(Write::Discard(dedup_key));
                self.acked.push((dedup_key.key, dedup_key.signature));
            }
            Write::Renew(dedup_key, expires) => {
                if let Some(record) = self.records.iter_mut().find(|it| it.key() == dedup_key.key) {
                    record.expires = expires;
                }
            }
            Write::Discard(dedup_key) => self.records.retain(|it| it.key() != dedup_key.key),
        }
    }
}
