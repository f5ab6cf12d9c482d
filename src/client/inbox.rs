//! Taking each message in once, and telling its sender so.

use std::collections::{BTreeMap, BTreeSet};

use twox_hash::XxHash3_128;

use super::{Answer, Client, Event};
use crate::time::{Millis, Now, Recent};
use crate::wire::json::Str;
use crate::wire::reply::Incoming;
use crate::wire::write::{Json, typed};
use crate::wire::{MIB, Text};

/// Receipts wait this long for more messages, so that they cost a round trip nothing.
const RECEIPT_DELAY_MS: Millis = 50;
/// Unless the senders' copies have come to this much.
const RECEIPT_BYTES: usize = MIB;

/// The highest number from each sender.
type Marks = BTreeMap<Text<'static>, u64>;

pub struct Inbox {
    /// The highest number from each sender, by the hash of its id.
    seen: Recent<u128, u64>,
    /// Held mail has no number, and is told from what came before by its sender and id.
    recent_messages: Recent<u128, ()>,
    /// Held mail that the listener has not had yet.
    uncollected: BTreeSet<Text<'static>>,
    /// Of messages that are among the events, that the caller has taken, and that its listener has had.
    arrived: Marks,
    taken: Marks,
    heard: Marks,
    unreceipted_bytes: usize,
    due_at: Option<Millis>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            seen: Recent::new(Millis::MAX),
            recent_messages: Recent::default(),
            uncollected: BTreeSet::new(),
            arrived: Marks::new(),
            taken: Marks::new(),
            heard: Marks::new(),
            unreceipted_bytes: 0,
            due_at: None,
        }
    }
}

impl Inbox {
    pub fn next_deadline(&self) -> Option<Millis> {
        self.due_at
    }

    /// The caller has been given all events so far.
    pub fn mark_taken(&mut self) {
        self.taken.append(&mut self.arrived);
    }

    /// Whether a numbered message is new. One that is not gets another receipt, as the last may have been lost.
    fn admit(&mut self, from: &Text<'_>, seq: u64, now: Now) -> bool {
        let key = XxHash3_128::oneshot(from.as_bytes());
        let highest = self.seen.get(&key, now).copied().unwrap_or(0);
        if seq > highest {
            self.seen.insert(key, seq, now);
            self.arrived.insert(from.owned(), seq);
        } else if !self.arrived.contains_key(from.as_bytes())
            && !self.taken.contains_key(from.as_bytes())
        {
            self.heard.insert(from.owned(), highest);
            self.due_at = Some(now.steady);
        }
        seq > highest
    }
}

impl Client {
    /// The listener has had the events that were taken. Their senders can let go of their copies.
    pub fn acknowledge(&mut self, now: Now) {
        let inbox = &mut self.inbox;
        inbox.heard.append(&mut inbox.taken);
        if inbox.unreceipted_bytes >= RECEIPT_BYTES {
            self.send_receipts();
        } else if !inbox.heard.is_empty() {
            inbox.due_at.get_or_insert(now.steady + RECEIPT_DELAY_MS);
        }
    }

    /// The listener is about to get this piece of held mail. Until then it stays held.
    pub fn collect(&mut self, mail: &Text<'_>) {
        self.inbox.uncollected.remove(mail.as_bytes());
        self.tell_broker(typed("collected", |frame| _ = frame.add("mail", mail)));
    }

    pub(super) fn handle_message(&mut self, incoming: Incoming<'_>, now: Now) {
        let Incoming {
            from,
            message,
            from_child,
            seq,
            confirm,
            mail,
        } = incoming;
        let sender = from.id.map(Str::text).unwrap_or_default();
        let (seq, mail) = if self.is_native() {
            (seq, mail.as_ref().map(Text::owned))
        } else {
            (None, None)
        };
        let key = XxHash3_128::oneshot(sender.as_bytes()).rotate_left(1)
            ^ XxHash3_128::oneshot(&message.id.canonical());
        if let Some(seq) = seq {
            if !self.inbox.admit(&sender, seq, now) {
                return;
            }
            // A sender that waits counts as one that holds a lot.
            self.inbox.unreceipted_bytes += if confirm {
                RECEIPT_BYTES
            } else {
                message.json.raw().len()
            };
        } else if let Some(mail) = &mail {
            if !self.inbox.uncollected.insert(mail.clone()) {
                return;
            }
            if self.inbox.recent_messages.get(&key, now).is_some() {
                return self.collect(mail);
            }
        }
        if seq.is_some() || mail.is_some() {
            self.inbox.recent_messages.insert(key, (), now);
        }

        let waiting_call = message
            .body
            .reply_to
            .and_then(|ask| self.asks.answered(&ask.text(), &sender));
        let (from, message) = (Json::of(from.json), Json::of(message.json));
        match waiting_call {
            Some(call) => {
                mail.inspect(|mail| self.collect(mail));
                self.events
                    .push(Event::Settled(call, Ok(Answer::Reply { from, message })));
            }
            None => self.events.push(Event::Message {
                from,
                message,
                from_child,
                mail,
            }),
        }
    }

    pub(super) fn send_due_receipts(&mut self, now: Now) {
        if self.inbox.due_at.is_some_and(|due| due <= now.steady) {
            self.send_receipts();
        }
    }

    /// A session that leaves from inside its listener has still had what it took.
    pub(super) fn send_last_receipts(&mut self) {
        self.inbox.heard.append(&mut self.inbox.taken);
        self.send_receipts();
    }

    /// Without a link they are dropped: the senders' copies will come again and prompt new ones.
    fn send_receipts(&mut self) {
        self.inbox.due_at = None;
        if self.inbox.arrived.is_empty() {
            self.inbox.unreceipted_bytes = 0;
        }
        for (sender, seq) in std::mem::take(&mut self.inbox.heard) {
            self.tell_broker(typed("receipt", |frame| {
                _ = frame.add("sessionId", &sender).add("seq", seq)
            }));
        }
    }
}
