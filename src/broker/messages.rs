//! Held mail, and the memory of what was delivered. All of it is in memory; the store only makes it outlast the broker.
//!
//! A record goes from [`State::Committing`] to `Waiting` to `Delivered`, and is removed by its ack. If its recipient
//! leaves first, it waits again.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;

use super::connections::ConnectionId;
use super::mailbox::{Mailbox, MailboxKey};
use super::outcome::Route;
use super::record::{MessageKey, Record};
use super::settings::Settings;
use super::stored::Write;
use crate::error::Error;
use crate::time::{Millis, Now, RECENT_MS, Recent};
use crate::wire::Text;
use crate::wire::frames::Unread;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// On its way to the store. Its sender waits.
    Committing,
    Waiting,
    /// Queued on a connection, whose session has not been seen to get it yet.
    Delivered,
}

pub struct Held {
    pub record: Arc<Record>,
    pub state: State,
}

/// What is remembered of a delivered message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delivery {
    pub signature: u64,
    /// Present if our own client sent it to a live session.
    pub route: Option<Route>,
}

/// One mailbox's records, in order. It is never empty.
#[derive(Default)]
struct Queue {
    keys: VecDeque<MessageKey>,
    bytes: usize,
}

pub struct Messages {
    settings: Settings,
    held: LinkedHashMap<MessageKey, Held>,
    held_bytes: usize,
    queues: HashMap<MailboxKey, Queue>,
    /// What each connection was sent and has not acked.
    unacked: BTreeMap<ConnectionId, Vec<MessageKey>>,
    deliveries: Recent<MessageKey, Delivery>,
    /// Why a record could not be stored, until its sender has been told.
    failures: Recent<MessageKey, Error>,
    store_problem: Option<Error>,
    writes: Vec<Write>,
}

impl Messages {
    pub fn new(
        settings: &Settings,
        records: Vec<Record>,
        acked: Vec<(MessageKey, u64)>,
        store_problem: Option<Error>,
        now: Now,
    ) -> Self {
        let mut messages = Self {
            settings: settings.clone(),
            held: LinkedHashMap::new(),
            held_bytes: 0,
            queues: HashMap::default(),
            unacked: BTreeMap::new(),
            deliveries: Recent::default(),
            failures: Recent::default(),
            store_problem,
            writes: Vec::new(),
        };
        for (key, signature) in acked {
            messages.note_delivery(
                key,
                Delivery {
                    signature,
                    route: None,
                },
                now,
            );
        }
        for record in records {
            messages.insert(Arc::new(record), State::Waiting);
        }
        messages
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// What is wrong with the store, if its last use failed.
    pub fn store_problem(&self) -> Option<&Error> {
        self.store_problem.as_ref()
    }

    pub fn set_store_problem(&mut self, problem: Option<Error>) {
        self.store_problem = problem;
    }

    pub fn delivery(&self, key: MessageKey, now: Now) -> Option<Delivery> {
        self.deliveries.peek(&key, now).copied()
    }

    pub fn note_delivery(&mut self, key: MessageKey, delivery: Delivery, now: Now) {
        self.deliveries.insert(key, delivery, now);
    }

    pub fn get(&self, key: MessageKey) -> Option<&Held> {
        self.held.get(&key)
    }

    /// Whether a message is held, or has failed to be and its sender is yet to be told.
    pub fn has_accepted(&self, key: MessageKey, now: Now) -> bool {
        self.held.contains_key(&key) || self.failures.peek(&key, now).is_some()
    }

    /// Fails, with the limit in words, if there is no room for the record.
    pub fn check_room(&self, record: &Record) -> Result<(), String> {
        let queued_bytes = self
            .queues
            .get(&record.to.key())
            .map_or(0, |queue| queue.bytes);
        let count = self.count(&record.to);
        let limit = self.settings.mail_bytes;
        if count >= self.settings.mail_per_recipient {
            Err(format!("its mailbox is full, with {count} messages"))
        } else if queued_bytes + record.size() > limit / 2 {
            Err(format!("its mailbox would pass {} bytes", limit / 2))
        } else if self.held_bytes + record.size() > limit {
            Err(format!("all held mail would pass {limit} bytes"))
        } else {
            Ok(())
        }
    }

    /// Starts to commit a record.
    pub fn accept(&mut self, record: Record) {
        let record = Arc::new(record);
        self.write(Write::Hold(Arc::clone(&record)));
        self.insert(record, State::Committing);
    }

    /// Drops a record that the store could not take, and keeps the error for [`Self::take_failure`].
    pub fn fail(&mut self, key: MessageKey, why: Error, now: Now) {
        self.remove(key);
        self.failures.insert(key, why, now);
    }

    pub fn take_failure(&mut self, key: MessageKey) -> Option<Error> {
        self.failures.remove(&key)
    }

    /// Has a record wait: it has been committed, or its recipient has left without acking it.
    pub fn requeue(&mut self, key: MessageKey) -> Option<Arc<Record>> {
        let held = self.held.get_mut(&key)?;
        held.state = State::Waiting;
        Some(Arc::clone(&held.record))
    }

    pub fn mark_delivered(&mut self, key: MessageKey, recipient: ConnectionId) {
        self.held[&key].state = State::Delivered;
        self.unacked.entry(recipient).or_default().push(key);
    }

    /// Takes out what a connection was sent and has not acked. Each must then be acked or requeued.
    pub fn take_unacked(&mut self, recipient: ConnectionId) -> Vec<MessageKey> {
        self.unacked.remove(&recipient).unwrap_or_default()
    }

    /// A record has reached its recipient.
    pub fn ack(&mut self, key: MessageKey, recipient: ConnectionId, now: Now) {
        if let Some(unacked) = self.unacked.get_mut(&recipient) {
            unacked.retain(|&other| other != key);
        }
        let Some(record) = self.remove(key) else {
            return;
        };
        let signature = record.dedup_key.signature;
        self.note_delivery(
            key,
            Delivery {
                signature,
                route: None,
            },
            now,
        );
        self.write(Write::Ack(record.dedup_key, now.unix + RECENT_MS));
    }

    /// Gives up a record, unless it is still being committed or somebody has been sent it.
    pub fn discard(&mut self, key: MessageKey) -> Option<Arc<Record>> {
        if self.held.get(&key)?.state != State::Waiting {
            return None;
        }
        let record = self.remove(key)?;
        self.write(Write::Discard(record.dedup_key));
        Some(record)
    }

    /// Sets when all of a mailbox's records expire, and returns whether there are any.
    pub fn renew(&mut self, mailbox: &Mailbox, expires: Millis) -> bool {
        let keys: Vec<_> = self.keys(mailbox).collect();
        for key in &keys {
            let record = Arc::make_mut(&mut self.held[key].record);
            record.expires = expires;
            let renewal = Write::Renew(record.dedup_key, expires);
            self.write(renewal);
        }
        !keys.is_empty()
    }

    /// The keys of a mailbox's records in any state, the oldest first.
    pub fn keys(&self, mailbox: &Mailbox) -> impl Iterator<Item = MessageKey> + use<'_> {
        let queue = self.queues.get(&mailbox.key());
        queue.into_iter().flat_map(|queue| &queue.keys).copied()
    }

    pub fn count(&self, mailbox: &Mailbox) -> usize {
        self.queues
            .get(&mailbox.key())
            .map_or(0, |queue| queue.keys.len())
    }

    /// All records that wait, the oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.held.values().filter_map(Held::if_waiting)
    }

    pub fn unread(&self, mailbox: &Mailbox) -> Unread {
        let mut unread = Unread::default();
        for record in self.waiting_in(mailbox) {
            unread.waiting += 1;
            unread.asks += u64::from(record.is_ask);
        }
        unread
    }

    /// A mailbox's oldest records, or those that reply to one message: up to `max_bytes`, but at least one.
    pub fn next_for(
        &self,
        mailbox: &Mailbox,
        max_bytes: u64,
        reply_to: Option<&Text<'_>>,
    ) -> Vec<MessageKey> {
        let mut keys = Vec::new();
        let mut bytes = 0;
        for record in self.waiting_in(mailbox) {
            if reply_to.is_some() && record.reply_to.as_ref() != reply_to {
                continue;
            }
            bytes += record.json_bytes() as u64;
            if bytes > max_bytes && !keys.is_empty() {
                break;
            }
            keys.push(record.key());
        }
        keys
    }

    /// The mailboxes that have records, in the order of their first ones.
    pub fn recipients(&self) -> impl Iterator<Item = &Mailbox> {
        let records = self.held.values().map(|held| &held.record);
        records
            .filter(|record| self.keys(&record.to).next() == Some(record.key()))
            .map(|record| &*record.to)
    }

    fn waiting_in(&self, mailbox: &Mailbox) -> impl Iterator<Item = &Record> + use<'_> {
        self.keys(mailbox)
            .filter_map(|key| self.held[&key].if_waiting())
    }

    fn write(&mut self, write: Write) {
        if self.settings.holds_mail() {
            self.writes.push(write);
        }
    }

    fn insert(&mut self, record: Arc<Record>, state: State) {
        let queue = self.queues.entry(record.to.key()).or_default();
        queue.keys.push_back(record.key());
        queue.bytes += record.size();
        self.held_bytes += record.size();
        self.held.insert(record.key(), Held { record, state });
    }

    fn remove(&mut self, key: MessageKey) -> Option<Arc<Record>> {
        let record = self.held.remove(&key)?.record;
        let queue = self.queues.get_mut(&record.to.key())?;
        let position = queue.keys.iter().position(|&other| other == key)?;
        queue.keys.remove(position);
        queue.bytes -= record.size();
        self.held_bytes -= record.size();
        if queue.keys.is_empty() {
            self.queues.remove(&record.to.key());
        }
        Some(record)
    }
}

impl Held {
    fn if_waiting(&self) -> Option<&Record> {
        match self.state {
            State::Waiting => Some(&self.record),
            State::Committing | State::Delivered => None,
        }
    }
}
