//! All records, found by their own ids or by their messages'.

use hashbrown::HashTable;

use super::record::{Record, RecordId};
use crate::broker::keys::IdHash;

#[derive(Default)]
pub struct Table {
    /// The id is beside each record, so that a search need not look into the others.
    records: HashTable<(RecordId, Box<Record>)>,
    last_order: u64,
}

impl Table {
    /// Gives the record its id.
    pub fn insert(&mut self, mut record: Box<Record>) -> &mut Record {
        self.last_order += 1;
        let id = RecordId {
            order: self.last_order,
            hash: record.dedup_key.sent_id().id.0 as u64,
        };
        record.id = id;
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
        Some(record)
    }

    /// The records of the messages with this id, in no order.
    pub fn with_id(&self, id: IdHash) -> impl Iterator<Item = &Record> {
        let hash = id.0 as u64;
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
