//! Letting each message in once, and the receipts that tell its sender so.

use std::collections::{BTreeMap, BTreeSet};

use twox_hash::XxHash3_128;

use crate::time::{Millis, Now, Recent};
use crate::wire::record::Message;
use crate::wire::{MIB, Text};

/// Receipts wait this long for more messages, so that they cost a round trip nothing.
const RECEIPT_DELAY_MS: Millis = 50;
/// They go at once when the senders keep this much unacked.
const RECEIPT_BYTES: usize = MIB;

/// The highest message number from each sender.
pub type Marks = BTreeMap<Text<'static>, u64>;

/// How a message can be told from a repeat.
#[derive(Clone, Copy)]
pub enum Tag<'a> {
    /// Its sender keeps it until the receipt, and waits for that if `confirm`.
    Numbered { seq: u64, confirm: bool },
    /// The broker holds it under this name until the ack.
    Held(&'a Text<'a>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    New,
    Repeat,
    /// Held mail that the listener has had before. The broker holds it until it is acked again.
    RepeatToAck,
}

pub struct Inbox {
    /// The highest number from each sender, by the hash of its id.
    seen: Recent<u128, u64>,
    /// Held mail has no number, and is told from what came before by the hash of its sender and id.
    recent_messages: Recent<u128, ()>,
    /// Held mail that the listener has not had yet.
    unacked_mail: BTreeSet<Text<'static>>,
    /// Messages that are among the events.
    arrived: Marks,
    /// Messages that the caller has taken from the events.
    taken: Marks,
    /// Messages that its listener has had, and whose receipt is owed.
    heard: Marks,
    unreceipted_bytes: usize,
    receipts_due: Option<Millis>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            seen: Recent::new(Millis::MAX),
            recent_messages: Recent::default(),
            unacked_mail: BTreeSet::new(),
            arrived: Marks::new(),
            taken: Marks::new(),
            heard: Marks::new(),
            unreceipted_bytes: 0,
            receipts_due: None,
        }
    }
}

impl Inbox {
    pub fn receive(
        &mut self,
        sender: &Text<'_>,
        message: &Message<'_>,
        tag: Tag<'_>,
        now: Now,
    ) -> Arrival {
        let sender_hash = XxHash3_128::oneshot(sender.as_bytes());
        let message_hash =
            sender_hash.rotate_left(1) ^ XxHash3_128::oneshot(&message.id.canonical());
        match tag {
            Tag::Numbered { seq, confirm } => {
                let highest = self.seen.get(&sender_hash, now).copied().unwrap_or(0);
                if seq <= highest {
                    self.repeat_receipt(sender, highest, now);
                    return Arrival::Repeat;
                }
                self.seen.insert(sender_hash, seq, now);
                self.arrived.insert(sender.owned(), seq);
                // A sender that waits counts as one that keeps a lot.
                self.unreceipted_bytes += if confirm {
                    RECEIPT_BYTES
                } else {
                    message.json.raw().len()
                };
            }
            Tag::Held(mail) => {
                if !self.unacked_mail.insert(mail.owned()) {
                    return Arrival::Repeat;
                }
                if self.recent_messages.get(&message_hash, now).is_some() {
                    return Arrival::RepeatToAck;
                }
            }
        }
        self.recent_messages.insert(message_hash, (), now);
        Arrival::New
    }

    pub fn ack_mail(&mut self, mail: &Text<'_>) {
        self.unacked_mail.remove(mail.as_bytes());
    }

    /// The caller has been given all events so far.
    pub fn mark_taken(&mut self) {
        self.taken.append(&mut self.arrived);
    }

    /// The listener has had what was taken. Returns the receipts that cannot wait.
    pub fn mark_heard(&mut self, now: Now) -> Marks {
        self.heard.append(&mut self.taken);
        if self.unreceipted_bytes >= RECEIPT_BYTES {
            return self.take_receipts();
        }
        if !self.heard.is_empty() {
            self.receipts_due
                .get_or_insert(now.steady + RECEIPT_DELAY_MS);
        }
        Marks::new()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.receipts_due
    }

    pub fn due_receipts(&mut self, now: Now) -> Marks {
        match self.receipts_due {
            Some(due) if due <= now.steady => self.take_receipts(),
            _ => Marks::new(),
        }
    }

    /// A session that leaves from inside its listener has still had what it took.
    pub fn last_receipts(&mut self) -> Marks {
        self.heard.append(&mut self.taken);
        self.take_receipts()
    }

    /// A repeat shows that the last receipt may have been lost, unless a newer one is still to come.
    fn repeat_receipt(&mut self, sender: &Text<'_>, highest: u64, now: Now) {
        if !self.arrived.contains_key(sender.as_bytes())
            && !self.taken.contains_key(sender.as_bytes())
        {
            self.heard.insert(sender.owned(), highest);
            self.receipts_due = Some(now.steady);
        }
    }

    fn take_receipts(&mut self) -> Marks {
        self.receipts_due = None;
        if self.arrived.is_empty() {
            self.unreceipted_bytes = 0;
        }
        std::mem::take(&mut self.heard)
    }
}
