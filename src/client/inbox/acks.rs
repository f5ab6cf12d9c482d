//! What the broker is owed for the messages that have arrived, and the numbers that tell a repeat.
//!
//! A sender is named by the hash of its id.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::{Millis, Now, Recent};
use crate::wire::frames::{Progress, Received, Report};
use crate::wire::{MIB, Text};

/// Receipts wait this long for more messages, so that they cost a round trip nothing.
const RECEIPT_DELAY_MS: Millis = 50;
/// They go at once when the senders keep this much unacked.
const RECEIPT_BYTES: usize = MIB;
/// Or this many messages. The broker finishes with those while it still has them in the processor's cache.
const RECEIPT_MESSAGES: usize = 64;

/// How a message is acked, and told from a repeat.
#[derive(Clone)]
pub enum Tag {
    /// Its sender keeps it until the receipt, and waits for that if `confirm`.
    Numbered { seq: u64, confirm: bool },
    /// The broker keeps it under this key until the ack.
    Keyed(Text<'static>),
}

/// What the broker is to be told.
pub enum Ack {
    Receipt { sender: Text<'static>, seq: u64 },
    Key(Text<'static>),
    Report(Report<'static>),
}

pub struct Acks {
    /// If not, the broker takes no reports, and a message counts as read once a listener has had it.
    can_report: bool,
    /// The numbers that no receipt may pass, each with its sender.
    open_numbers: BTreeSet<(u128, u64)>,
    /// The highest number from each sender.
    seen: Recent<u128, u64>,
    /// The receipts that are owed, by the sender's id.
    receipts: BTreeMap<Text<'static>, u64>,
    receipt_bytes: usize,
    receipts_due: Option<Millis>,
    ready: Vec<Ack>,
}

impl Default for Acks {
    fn default() -> Self {
        Self {
            can_report: false,
            open_numbers: BTreeSet::new(),
            seen: Recent::new(Millis::MAX),
            receipts: BTreeMap::new(),
            receipt_bytes: 0,
            receipts_due: None,
            ready: Vec::new(),
        }
    }
}

impl Acks {
    pub fn can_report(&self) -> bool {
        self.can_report
    }

    pub fn set_can_report(&mut self, can_report: bool) {
        self.can_report = can_report;
    }

    pub fn has_seen(&self, sender: u128, seq: u64, now: Now) -> bool {
        let highest = self.seen.peek(&sender, now);
        highest.is_some_and(|&highest| seq <= highest)
    }

    /// Notes a message's number, and returns whether that shows it to be a repeat.
    pub fn see(&mut self, sender: u128, tag: &Tag, now: Now) -> bool {
        let Tag::Numbered { seq, .. } = *tag else {
            return false;
        };
        let is_seen = self.has_seen(sender, seq, now);
        if !is_seen {
            self.seen.insert(sender, seq, now);
        }
        is_seen
    }

    /// No receipt passes this message until it is closed.
    pub fn open(&mut self, sender: u128, tag: &Tag) {
        if let Tag::Numbered { seq, .. } = *tag {
            self.open_numbers.insert((sender, seq));
        }
    }

    pub fn close(&mut self, sender: u128, tag: &Tag) {
        if let Tag::Numbered { seq, .. } = *tag {
            self.open_numbers.remove(&(sender, seq));
        }
    }

    /// Acks a message of this size as read.
    pub fn ack(
        &mut self,
        message: Received<'static>,
        sender: u128,
        tag: Tag,
        bytes: usize,
        now: Now,
    ) {
        let highest = self.seen.peek(&sender, now).copied();
        self.ack_up_to(message, sender, tag, highest, bytes, now);
    }

    /// Acks a repeat at once. A new broker is yet to hear which of the later messages were dropped.
    pub fn ack_repeat(&mut self, message: Received<'static>, sender: u128, tag: Tag, now: Now) {
        match tag {
            Tag::Numbered { seq, .. } if self.can_report => {
                self.ack_up_to(message, sender, tag, Some(seq), RECEIPT_BYTES, now);
            }
            _ => self.ack(message, sender, tag, RECEIPT_BYTES, now),
        }
    }

    pub fn report(&mut self, message: &Received<'_>, progress: Progress) {
        if self.can_report {
            let message = message.owned();
            self.ready.push(Ack::Report(Report { message, progress }));
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.receipts_due
    }

    /// What the broker is to be told now, with the receipts if they are due or `is_last`.
    pub fn take(&mut self, is_last: bool, now: Now) -> Vec<Ack> {
        let is_due = self.receipts_due.is_some_and(|due| due <= now.steady);
        if is_last || is_due || self.receipt_bytes >= RECEIPT_BYTES {
            self.receipts_due = None;
            self.receipt_bytes = 0;
            let receipts = std::mem::take(&mut self.receipts).into_iter();
            self.ready
                .extend(receipts.map(|(sender, seq)| Ack::Receipt { sender, seq }));
        }
        std::mem::take(&mut self.ready)
    }

    /// A receipt covers all of a sender's messages up to a number, so one behind an unread message is reported alone.
    fn ack_up_to(
        &mut self,
        message: Received<'static>,
        sender: u128,
        tag: Tag,
        highest: Option<u64>,
        bytes: usize,
        now: Now,
    ) {
        let (seq, confirm) = match tag {
            Tag::Keyed(key) => return self.ready.push(Ack::Key(key)),
            Tag::Numbered { seq, confirm } => (seq, confirm),
        };
        let mut covered = highest.unwrap_or(seq);
        if let Some(&(_, open)) = self
            .open_numbers
            .range((sender, 0)..=(sender, u64::MAX))
            .next()
        {
            covered = covered.min(open.saturating_sub(1));
        }
        if seq > covered {
            return self.report(&message, Progress::Read);
        }
        let owed = self.receipts.entry(message.session_id).or_default();
        *owed = covered.max(*owed);
        self.receipts_due
            .get_or_insert(now.steady + RECEIPT_DELAY_MS);
        // A sender that waits counts as one that keeps a lot.
        self.receipt_bytes += if confirm {
            RECEIPT_BYTES
        } else {
            bytes.max(RECEIPT_BYTES / RECEIPT_MESSAGES)
        };
    }
}
