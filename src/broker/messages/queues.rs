//! Which unread records each mailbox and each connection has, and how large they are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::record::{Ack, RecordId};
use crate::broker::connections::{ByConnection, ConnectionId};
use crate::broker::mailbox::MailboxKey;

/// The queues of the mailboxes.
#[derive(Default)]
pub struct Queues {
    /// No queue is empty.
    queues: BTreeMap<MailboxKey, Queue>,
    bytes: usize,
}

#[derive(Default)]
struct Queue {
    records: BTreeSet<RecordId>,
    bytes: usize,
}

impl Queues {
    pub fn insert(&mut self, mailbox: MailboxKey, id: RecordId, bytes: usize) {
        let queue = self.queues.entry(mailbox).or_default();
        queue.records.insert(id);
        queue.bytes += bytes;
        self.bytes += bytes;
    }

    pub fn remove(&mut self, mailbox: MailboxKey, id: RecordId, bytes: usize) {
        let queue = self.queues.get_mut(&mailbox).expect("the record is queued");
        queue.records.remove(&id);
        queue.bytes -= bytes;
        self.bytes -= bytes;
        if queue.records.is_empty() {
            self.queues.remove(&mailbox);
        }
    }

    /// The oldest first.
    pub fn of(&self, mailbox: MailboxKey) -> impl Iterator<Item = RecordId> + use<'_> {
        self.queues
            .get(&mailbox)
            .into_iter()
            .flat_map(|queue| &queue.records)
            .copied()
    }

    /// The oldest record of each mailbox, the oldest of all first.
    pub fn firsts(&self) -> BTreeSet<RecordId> {
        self.queues
            .values()
            .filter_map(|queue| queue.records.first().copied())
            .collect()
    }

    /// The oldest record of each mailbox that has one of these keys.
    pub fn firsts_of(
        &self,
        mailboxes: RangeInclusive<MailboxKey>,
    ) -> impl Iterator<Item = RecordId> {
        self.queues
            .range(mailboxes)
            .filter_map(|(_, queue)| queue.records.first().copied())
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = RecordId> {
        self.queues
            .values()
            .flat_map(|queue| &queue.records)
            .copied()
    }

    pub fn count(&self, mailbox: MailboxKey) -> usize {
        self.queues
            .get(&mailbox)
            .map_or(0, |queue| queue.records.len())
    }

    pub fn bytes_of(&self, mailbox: MailboxKey) -> usize {
        self.queues.get(&mailbox).map_or(0, |queue| queue.bytes)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// What each connection has been sent and has not acked.
#[derive(Default)]
pub struct Unacked(ByConnection<Deliveries>);

#[derive(Default)]
struct Deliveries {
    /// Two can have the same ack: nothing keeps a sender from using a number twice.
    records: BTreeSet<(Ack, RecordId)>,
    bytes: usize,
}

impl Unacked {
    pub fn insert(&mut self, connection: ConnectionId, ack: Ack, id: RecordId, bytes: usize) {
        if self.0.get(connection).is_none() {
            self.0.insert(connection, Deliveries::default());
        }
        let deliveries = self.0.get_mut(connection).expect("it has just been added");
        deliveries.records.insert((ack, id));
        deliveries.bytes += bytes;
    }

    pub fn remove(&mut self, connection: ConnectionId, ack: Ack, id: RecordId, bytes: usize) {
        let deliveries = self.0.get_mut(connection).expect("the record is delivered");
        deliveries.records.remove(&(ack, id));
        deliveries.bytes -= bytes;
    }

    pub fn within(
        &self,
        connection: ConnectionId,
        acks: RangeInclusive<Ack>,
    ) -> impl Iterator<Item = RecordId> + use<'_> {
        let range = (*acks.start(), RecordId::default())..=(*acks.end(), RecordId::LAST);
        let found = self.0.get(connection).map(|it| it.records.range(range));
        found.unwrap_or_default().map(|&(_, id)| id)
    }

    /// In no order.
    pub fn of(&self, connection: ConnectionId) -> impl Iterator<Item = RecordId> + use<'_> {
        self.0
            .get(connection)
            .into_iter()
            .flat_map(|it| &it.records)
            .map(|&(_, id)| id)
    }

    pub fn bytes(&self, connection: ConnectionId) -> usize {
        self.0.get(connection).map_or(0, |it| it.bytes)
    }
}
