//! The messages that wait in JetStream. They are finished here, but are kept until their machine is known to have them,
//! because JetStream drops one without a word.

use std::collections::BTreeMap;

use super::{Messages, Record, RecordId};
use crate::time::{Millis, Now};

/// When each is reviewed, by its machine.
pub type InJetStream = BTreeMap<String, BTreeMap<RecordId, Millis>>;

impl Messages {
    /// A record that has just become `held` waits in JetStream, for this long at most.
    pub fn note_in_jetstream(&mut self, id: RecordId, lifetime: Millis, now: Now) {
        let Some(record) = self
            .records
            .get_mut(id)
            .filter(|it| it.is_unread_elsewhere())
        else {
            return;
        };
        record.jetstream_expires = now.unix + lifetime;
        if std::mem::take(&mut record.is_retired)
            && let Some(place) = self.retired.iter().rposition(|&other| other == id)
        {
            self.retired.remove(place);
        }
        self.saving.save(record);
        self.review_in_jetstream_at(id, now.steady + lifetime);
    }

    /// Its machine has taken it out of JetStream.
    pub fn note_fetched(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id)
            && record.is_in_jetstream()
        {
            forget_review(&mut self.in_jetstream, &mut self.reviews, record);
            record.jetstream_expires = 0;
            self.saving.save(record);
            self.retire(id);
        }
    }

    pub fn in_jetstream_for(&self, machine: &str) -> Vec<RecordId> {
        let records = self.in_jetstream.get(machine).into_iter().flatten();
        records.map(|(&id, _)| id).collect()
    }

    pub fn review_in_jetstream_at(&mut self, id: RecordId, time: Millis) {
        if let Some(record) = self.records.get(id) {
            forget_review(&mut self.in_jetstream, &mut self.reviews, record);
            let machine = record.to.address.machine();
            self.in_jetstream
                .entry(machine)
                .or_default()
                .insert(id, time);
            self.reviews.insert((time, id));
        }
    }
}

pub(super) fn forget_review(all: &mut InJetStream, reviews: &mut super::Reviews, record: &Record) {
    let machine = record.to.address.machine();
    let Some(records) = all.get_mut(&machine) else {
        return;
    };
    if let Some(time) = records.remove(&record.id) {
        reviews.remove(&(time, record.id));
    }
    if records.is_empty() {
        all.remove(&machine);
    }
}
