//! All records, found by their own ids or by their messages'.

use std::collections::BTreeSet;

use hashbrown::HashTable;

use super::record::{Audience, Record, RecordId};
use crate::broker::keys::IdHash;

#[derive(Default)]
pub struct Table {
    /// The id is beside each record, so that a search need not look into the others.
    records: HashTable<(RecordId, Box<Record>)>,
    /// The copies of sends to everyone. Each has a hash of its own in `records`, or a search would go through them all.
    copies: BTreeSet<(u64, RecordId)>,
    last_order: u64,
}

impl Table {
    /// Gives the record its id.
    pub fn insert(&mut self, mut record: Box<Record>) -> &mut Record {
        self.last_order += 1;
        let id = RecordId {
            order: self.last_order,
            hash: record.dedup_key.sent_id().id.short(),
        };
        record.id = id;
        if let Audience::Everyone(hash) = record.audience {
            self.copies.insert((hash, id));
        }
        &mut self
            .records
            .insert_unique(id.hash, (id, record), |(id, _)| id.hash)
            .into_mut()
            .1
    }

    pub fn get(&self, id: RecordId) -> Option<&Record> {
        let (_, record) = self.records.find(id.hash, |(other, _)| *other == id)?;
        Some(record)
    }

    pub fn get_mut(&mut self, id: RecordId) -> Option<&mut Record> {
        let (_, record) = self.records.find_mut(id.hash, |(other, _)| *other == id)?;
        Some(record)
    }

    pub fn remove(&mut self, id: RecordId) -> Option<Box<Record>> {
        let entry = self
            .records
            .find_entry(id.hash, |(other, _)| *other == id)
            .ok()?;
        let ((_, record), _) = entry.remove();
        if let Audience::Everyone(hash) = record.audience {
            self.copies.remove(&(hash, id));
        }
        Some(record)
    }

    /// The copies of the sends to everyone whose id has this hash, the oldest first.
    pub fn copies(&self, hash: u64) -> impl Iterator<Item = &Record> {
        let from_first = self.copies.range((hash, RecordId::default())..);
        from_first
            .take_while(move |(other, _)| *other == hash)
            .filter_map(|&(_, id)| self.get(id))
    }

    /// The records whose keys have this hash of an id, in no order.
    pub fn with_id(&self, id: IdHash) -> impl Iterator<Item = &Record> {
        let hash = id.short();
        self.records
            .iter_hash(hash)
            .filter(move |(other, record)| {
                other.hash == hash && record.dedup_key.sent_id().id == id
            })
            .map(|(_, record)| &**record)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().map(|(_, record)| &**record)
    }
}
