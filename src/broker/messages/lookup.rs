//! Finding records, and whether there is room for another. Nothing here changes one.

use std::ops::RangeInclusive;

use super::Messages;
use super::record::{Ack, Asker, Audience, Kind, Record, RecordId};
use crate::broker::connections::ConnectionId;
use crate::broker::keys::{IdHash, MessageKey, SentId};
use crate::broker::mailbox::{Mailbox, MailboxKey};
use crate::wire::Text;

impl Messages {
    pub fn get(&self, id: RecordId) -> Option<&Record> {
        self.records.get(id)
    }

    pub fn find(&self, sent: SentId) -> Option<&Record> {
        self.records
            .with_id(sent.id)
            .find(|record| record.dedup_key.sender == sent.sender)
    }

    /// The messages of all senders that have this id.
    pub fn with_id(&self, id: &Text<'_>) -> impl Iterator<Item = &Record> + use<'_> {
        let hash = IdHash::of_text(id);
        let copies = self.records.copies(hash.short());
        self.records.with_id(hash).chain(copies)
    }

    /// All copies of a send to everyone, or else the record alone.
    pub fn copies_of<'a>(&'a self, record: &'a Record) -> Vec<&'a Record> {
        let Audience::Everyone(hash) = record.audience else {
            return vec![record];
        };
        let copies = self.records.copies(hash);
        copies.filter(|it| it.is_copy_of_same(record)).collect()
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &Record> {
        self.records.iter()
    }

    pub fn earlier_ack(&self, key: MessageKey) -> Option<u64> {
        self.earlier_acks.get(&key).copied()
    }

    /// A mailbox's unread records, the oldest first. Some may be delivered.
    pub fn queue(&self, mailbox: &Mailbox) -> impl Iterator<Item = &Record> + use<'_> {
        self.queues.of(mailbox.key()).filter_map(|id| self.get(id))
    }

    /// The records of all queues, in no order.
    pub fn queued(&self) -> impl Iterator<Item = &Record> {
        self.queues.all().filter_map(|id| self.get(id))
    }

    /// The asks that the last broker left unread, and whose senders have not said that they still wait.
    pub fn undecided_asks(&self) -> impl Iterator<Item = &Record> {
        let asks = self.loaded_asks.iter().filter_map(|&id| self.get(id));
        asks.filter(|record| record.kind == Kind::Ask(Asker::MayWait))
    }

    pub fn count(&self, mailbox: &Mailbox) -> usize {
        self.queues.count(mailbox.key())
    }

    /// The oldest record of each mailbox that has any, the oldest first.
    pub fn firsts(&self) -> impl Iterator<Item = &Record> {
        self.queues
            .firsts()
            .into_iter()
            .filter_map(|id| self.get(id))
    }

    /// The oldest record of each mailbox that has one of these keys.
    pub fn firsts_of(
        &self,
        mailboxes: RangeInclusive<MailboxKey>,
    ) -> impl Iterator<Item = &Record> {
        self.queues
            .firsts_of(mailboxes)
            .filter_map(|id| self.get(id))
    }

    /// What a connection has been sent and has not acked, in no order.
    pub fn unacked(&self, connection: ConnectionId) -> impl Iterator<Item = &Record> {
        self.unacked.of(connection).filter_map(|id| self.get(id))
    }

    /// Those of them that one of these acks would cover.
    pub fn awaiting(
        &self,
        connection: ConnectionId,
        acks: RangeInclusive<Ack>,
    ) -> impl Iterator<Item = RecordId> + use<'_> {
        self.unacked.within(connection, acks)
    }

    pub fn unacked_bytes(&self, connection: ConnectionId) -> usize {
        self.unacked.bytes(connection)
    }

    /// Fails, with the limit in words, if there is no room to hold the record.
    pub fn check_room(&self, record: &Record) -> Result<(), String> {
        let size = record.unread.as_ref().map_or(0, |unread| unread.size());
        let mailbox = record.to.mailbox.key();
        let count = self.queues.count(mailbox);
        let limit = self.settings.mail_bytes;
        if count >= self.settings.mail_per_recipient {
            Err(format!("its mailbox is full, with {count} messages"))
        } else if self.queues.bytes_of(mailbox) + size > limit / 2 {
            Err(format!("its mailbox would pass {} bytes", limit / 2))
        } else if self.queues.bytes() + size > limit {
            Err(format!("all held mail would pass {limit} bytes"))
        } else {
            Ok(())
        }
    }

    /// Requeued messages were accepted before, so they may pass the limit on all mail, but only by as much again.
    pub fn is_overfull(&self) -> bool {
        self.queues.bytes() / 2 > self.settings.mail_bytes
    }
}
