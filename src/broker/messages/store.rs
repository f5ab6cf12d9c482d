//! [`Messages`] and the store: starting from it, and the batches of writes that keep it up to date.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use super::Messages;
use super::format::Loader;
use super::jetstream::InJetStream;
use super::queues::{Queues, Unacked};
use super::record::{Record, RecordId};
use super::saving::Saving;
use super::table::Table;
use crate::broker::keys::SenderKey;
use crate::broker::settings::Settings;
use crate::broker::stored::{Stored, Write};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::State;

impl Messages {
    /// Starts from what the store holds. The sessions of the last broker may resume until `resumes_until`.
    pub fn new(
        settings: &Settings,
        stored: &mut Stored,
        store_problem: Option<Error>,
        resumes_until: Millis,
        now: Now,
    ) -> Self {
        let mut messages = Self {
            settings: settings.clone(),
            records: Table::default(),
            queues: Queues::default(),
            unacked: Unacked::default(),
            reviews: BTreeSet::new(),
            in_jetstream: InJetStream::new(),
            retired: VecDeque::new(),
            long_ids: Vec::new(),
            loaded_asks: Vec::new(),
            transitions: VecDeque::new(),
            load_problem: store_problem.clone(),
            saving: Saving::new(settings.holds_mail(), store_problem),
            earlier_acks: stored.acked.iter().copied().collect(),
        };
        let mut loader = Loader::new(&stored.mailboxes, resumes_until, now);
        let mut states: HashMap<_, _> = stored
            .states
            .iter()
            .map(|(key, state)| (*key, &**state))
            .collect();
        for mail in std::mem::take(&mut stored.mail) {
            let state = states.remove(&mail.dedup_key.key);
            let record = messages.records.insert(loader.unread(mail, state));
            let id = record.id;
            if record.is_open_ask() {
                messages.loaded_asks.push(id);
            }
            messages.enqueue(id);
            messages.review_by(id, now.steady);
        }
        for (key, state) in &stored.states {
            if states.contains_key(key)
                && let Some((record, is_lost)) = loader.finished(*key, state)
            {
                let record = messages.records.insert(record);
                let id = record.id;
                if record.is_in_jetstream() {
                    // The bridge gets time to come back, so that the machine can be asked.
                    let time = now.steady_at(record.jetstream_expires).max(resumes_until);
                    messages.review_in_jetstream_at(id, time);
                }
                if is_lost {
                    let why = Code::MailFailed
                        .error("The message is damaged in the store, or gone from it");
                    messages.finish(id, State::Failed, Some(why), now);
                }
                messages.retire(id);
            }
        }
        messages
    }

    /// The holders and askers of the stored messages may resume until this later time.
    pub fn await_resumes(&mut self, resumes_until: Millis) {
        for id in self.queues.all().collect::<Vec<_>>() {
            if let Some(unread) = self.unread_mut(id)
                && unread.resumes_until > 0
            {
                unread.resumes_until = resumes_until;
            }
        }
    }

    /// What is wrong with the store, if its last use failed.
    pub fn store_problem(&self) -> Option<&Error> {
        self.saving.problem()
    }

    /// Why messages from before this broker may be missing.
    pub fn load_problem(&self) -> Option<&Error> {
        self.load_problem.as_ref()
    }

    /// Whether the store has yet to try a record's last change.
    pub fn is_being_saved(&self, record: &Record) -> bool {
        !self.saving.is_over(record.saved.batch)
    }

    /// The batch that will have what changes now, if there is a store.
    pub fn next_batch(&self) -> Option<u64> {
        if !self.saving.is_on() {
            return None;
        }
        Some(self.saving.next_batch())
    }

    /// Puts a record in the next batch.
    pub fn save(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id) {
            self.saving.save(record);
        }
    }

    pub fn is_batch_over(&self, batch: u64) -> bool {
        self.saving.is_over(batch)
    }

    /// Whether a crash of the broker would not lose a record's message.
    pub fn is_safe(&self, record: &Record) -> bool {
        record.is_committed() || !self.saving.is_on()
    }

    /// Whether there is a store, and it has yet to try to commit a record.
    pub fn awaits_first_commit(&self, record: &Record) -> bool {
        !self.is_safe(record) && (record.saved.batch == 0 || self.is_being_saved(record))
    }

    /// Whether a message would be lost if the broker ended now, because the store has failed.
    pub fn has_unsaved_mail(&self) -> bool {
        let mut changed = self.saving.changed().filter_map(|id| self.get(id));
        self.store_problem().is_some()
            && changed.any(|record| record.unread.is_some() && !record.is_committed())
    }

    /// Starts to save the plain messages that this sender has had delivered. Returns whether any is on its way.
    pub fn save_all_from(&mut self, sender: SenderKey) -> bool {
        let is_wanted = |record: &Record| {
            record.dedup_key.sender == sender && record.unread.is_some() && !record.is_ask()
        };
        let mut is_saving = false;
        for id in self.saving.behind().collect::<Vec<_>>() {
            self.saving.save_if_new(&mut self.records, id, is_wanted);
            is_saving |= self
                .get(id)
                .is_some_and(|record| is_wanted(record) && self.is_being_saved(record));
        }
        is_saving
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.saving
            .handle_timeout(&mut self.records, &self.retired, now);
    }

    pub fn is_store_idle(&self) -> bool {
        self.saving.is_idle()
    }

    pub fn has_writes(&self) -> bool {
        self.saving.is_due()
    }

    pub fn start_batch(&mut self) -> Vec<Write> {
        self.saving.start_batch(&mut self.records)
    }

    /// Returns the records that were in the batch.
    pub fn finish_batch(&mut self, outcome: Result<(), Error>, now: Now) -> Vec<RecordId> {
        if outcome.is_ok() {
            self.load_problem = None;
        }
        self.saving.finish_batch(&mut self.records, outcome, now)
    }

    /// Has the next batch put every record in a new store.
    pub fn save_all_again(&mut self) {
        for id in self.all().map(|record| record.id).collect::<Vec<_>>() {
            if let Some(record) = self.records.get_mut(id) {
                record.saved.is_committed = false;
                self.saving.save(record);
            }
        }
    }

    /// Has the next batch bring the store up to date with every record.
    pub fn save_all(&mut self) {
        for id in self
            .records
            .iter()
            .map(|record| record.id)
            .collect::<Vec<_>>()
        {
            self.saving.save_if_new(&mut self.records, id, |_| true);
        }
    }
}
