//! When records go to the store.
//!
//! The store has one batch of writes at a time, and all that changes meanwhile shares the next. A message that is read
//! at once never has its body there, and its state only if it is still remembered some seconds later.

use std::collections::{BTreeSet, VecDeque};

use super::format::StateText;
use super::record::{Record, RecordId};
use super::table::Table;
use crate::broker::stored::{Mail, Write};
use crate::error::Error;
use crate::time::{Millis, Now};
use crate::wire::write::Json;

/// A delivered message that is still unread after this long is stored. A receipt takes about 50 ms.
pub const WRITE_BEHIND_MS: Millis = 150;
/// Messages whose times are this close together are stored together.
const STEP_MS: Millis = 50;
/// How long the states of messages that were read at once gather.
const FINISHED_MS: Millis = 5000;
const RETRY_MS: Millis = 1000;

pub struct Saving {
    /// If not, there is no store, and nothing waits for one.
    is_on: bool,
    /// The records that go into the next batch.
    changed: BTreeSet<RecordId>,
    deletions: Vec<Write>,
    /// Whether the next batch goes as soon as it can. What has only failed before waits for `retry_at`.
    is_due: bool,
    in_flight: Option<(Vec<RecordId>, Vec<Write>)>,
    /// The number of the next batch. All before it are over, but for one in flight.
    next_batch: u64,
    /// Delivered records, with the time at which each is stored.
    behind: VecDeque<(RecordId, Millis)>,
    finished_at: Option<Millis>,
    retry_at: Option<Millis>,
    /// Why the last batch failed.
    problem: Option<Error>,
}

impl Saving {
    pub fn new(is_on: bool, problem: Option<Error>) -> Self {
        Self {
            is_on,
            changed: BTreeSet::new(),
            deletions: Vec::new(),
            is_due: false,
            in_flight: None,
            next_batch: 1,
            behind: VecDeque::new(),
            finished_at: None,
            retry_at: None,
            problem,
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn problem(&self) -> Option<&Error> {
        self.problem.as_ref()
    }

    /// Whether the store has committed, or failed to commit, this batch.
    pub fn is_over(&self, batch: u64) -> bool {
        batch + u64::from(self.in_flight.is_some()) < self.next_batch
    }

    /// The records whose last change has yet to be tried, or has failed.
    pub fn changed(&self) -> impl Iterator<Item = RecordId> {
        self.changed.iter().copied()
    }

    pub fn save(&mut self, record: &mut Record) {
        if self.is_on {
            record.saved.batch = self.next_batch;
            self.changed.insert(record.id);
            self.is_due = true;
        }
    }

    pub fn save_later(&mut self, id: RecordId, now: Now) {
        if self.is_on {
            let due = (now.steady + WRITE_BEHIND_MS).next_multiple_of(STEP_MS);
            self.behind.push_back((id, due));
        }
    }

    /// The records that `save_later` was given, of which some may have been finished or saved since.
    pub fn behind(&self) -> impl Iterator<Item = RecordId> {
        self.behind.iter().map(|&(id, _)| id)
    }

    /// A record is finished. The store must hear of it at once if it has the record, or if that was not read.
    pub fn note_finished(&mut self, record: &mut Record, now: Now) {
        if self.behind.front().is_some_and(|&(id, _)| id == record.id) {
            self.behind.pop_front();
        }
        let is_known = record.saved.has_state || record.saved.has_mail || record.saved.batch > 0;
        if is_known || record.state.is_unread_end() {
            self.save(record);
        } else if self.is_on {
            self.finished_at.get_or_insert(now.steady + FINISHED_MS);
        }
    }

    pub fn forget(&mut self, record: &Record) {
        if record.saved.batch > 0 {
            self.changed.remove(&record.id);
        }
        if record.saved.has_mail {
            self.deletions.push(Write::DeleteMail(record.key()));
            self.is_due = true;
        }
        if record.saved.has_state {
            self.deletions.push(Write::DeleteState(record.key()));
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        let behind = self.behind.front().map(|&(_, due)| due);
        [behind, self.finished_at, self.retry_at]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn handle_timeout(&mut self, records: &mut Table, finished: &VecDeque<RecordId>, now: Now) {
        while let Some(&(id, due)) = self.behind.front()
            && due <= now.steady
        {
            self.behind.pop_front();
            self.save_if_new(records, id, |record| record.unread.is_some());
        }
        if self.finished_at.take_if(|due| *due <= now.steady).is_some() {
            for &id in finished {
                self.save_if_new(records, id, |_| true);
            }
        }
        if self.retry_at.take_if(|due| *due <= now.steady).is_some() {
            self.is_due = true;
        }
    }

    /// Saves a record that never was, if it passes the test.
    pub fn save_if_new(
        &mut self,
        records: &mut Table,
        id: RecordId,
        test: impl Fn(&Record) -> bool,
    ) {
        if let Some(record) = records.get_mut(id)
            && record.saved.batch == 0
            && !record.saved.has_state
            && test(record)
        {
            self.save(record);
        }
    }

    pub fn next_batch(&self) -> u64 {
        self.next_batch
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    /// Starts a batch. One that was in flight is taken to have been committed.
    pub fn start_batch(&mut self, records: &mut Table) -> Vec<Write> {
        let deletions = std::mem::take(&mut self.deletions);
        let changed: Vec<_> = std::mem::take(&mut self.changed).into_iter().collect();
        let mut writes = deletions.clone();
        for &id in &changed {
            let record = records
                .get_mut(id)
                .expect("a record that is forgotten is not saved");
            let shared_body = record.shared_body();
            match &record.unread {
                Some(unread) if !record.saved.is_committed => {
                    record.saved.has_mail = true;
                    writes.push(Write::PutMail(Mail {
                        dedup_key: record.dedup_key,
                        to: record.to.mailbox.clone(),
                        from: unread.from.clone(),
                        message: unread.message.clone(),
                        expires: unread.expires,
                        shared_body,
                    }));
                }
                None if record.saved.has_mail => writes.push(Write::DeleteMail(record.key())),
                _ => {}
            }
            record.saved.has_state = true;
            writes.push(Write::PutState(
                record.key(),
                Json::with_capacity(512, StateText(record)),
            ));
        }
        self.in_flight = Some((changed, deletions));
        self.next_batch += 1;
        self.is_due = false;
        writes
    }

    /// Returns the records that were in the batch. After a failure they go into the next one again.
    pub fn finish_batch(
        &mut self,
        records: &mut Table,
        outcome: Result<(), Error>,
        now: Now,
    ) -> Vec<RecordId> {
        let Some((batch, deletions)) = self.in_flight.take() else {
            return Vec::new();
        };
        for &id in &batch {
            let Some(record) = records.get_mut(id) else {
                continue;
            };
            if outcome.is_err() {
                self.changed.insert(id);
                record.saved.has_mail &= record.saved.is_committed;
                record.saved.has_state = record.saved.is_state_committed;
                continue;
            }
            record.saved.is_state_committed = true;
            if record.unread.is_some() {
                record.saved.is_committed = true;
            } else if self.changed.contains(&id) {
                // It was finished during the commit, and its message is still to be deleted.
                record.saved.is_committed |= record.saved.has_mail;
            } else {
                record.saved.has_mail = false;
            }
        }
        if outcome.is_err() {
            self.deletions.splice(0..0, deletions);
            self.retry_at = Some(now.steady + RETRY_MS);
        }
        self.problem = outcome.err();
        batch
    }
}
