//! Every accepted message, from its acceptance until some time after its end. Nothing else changes a message's state.
//!
//! A message is `held` or `delivered`, and can go back and forth between the two. It then ends as `read`, which a reply
//! turns into `answered`, or as `withdrawn`, `expired` or `failed`.
//!
//! The store follows from these changes, here. All else that follows from a message's end does so through
//! [`Messages::poll_transition`].

mod format;
mod jetstream;
mod lookup;
mod queues;
mod record;
mod reviews;
mod saving;
mod store;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use self::jetstream::InJetStream;
use self::queues::{Queues, Unacked};
pub use self::record::{Ack, Asker, Audience, Kind, Record, RecordId, Reply, Route, Unread};
use self::saving::Saving;
pub use self::saving::WRITE_BEHIND_MS;
use self::table::Table;
use super::connections::ConnectionId;
use super::keys::MessageKey;
use super::mailbox::Party;
use super::settings::Settings;
use crate::error::Error;
use crate::time::{Millis, Now, RECENT_ENTRIES};
use crate::wire::frames::State;

/// A finished record keeps no more of its message's id. It is still found by the whole of it.
const MAX_ID_BYTES: usize = 256;

/// The session to which a message is sent.
pub struct Holder {
    pub connection: ConnectionId,
    pub uuid: Uuid,
    pub ack: Ack,
    /// An agent. A consumer's messages stay addressed to its mailbox.
    pub party: Option<Arc<Party>>,
}

/// A message has reached `state`, which is `read` or later, or as far as it can be followed.
pub struct Transition {
    pub id: RecordId,
    pub state: State,
    /// Whether it was waiting in a mailbox.
    pub was_waiting: bool,
    /// Whether a reply says why it was not read, so that no notice is needed.
    pub is_sender_told: bool,
}

/// When to look at a record again, by the steady clock.
type Reviews = BTreeSet<(Millis, RecordId)>;

pub struct Messages {
    settings: Settings,
    records: Table,
    queues: Queues,
    unacked: Unacked,
    reviews: Reviews,
    in_jetstream: InJetStream,
    /// The finished records that are neither open asks nor in JetStream, in the order in which they are forgotten.
    retired: VecDeque<RecordId>,
    /// Retired records whose messages' ids are yet to be cut.
    long_ids: Vec<RecordId>,
    /// The open asks that came from the store.
    loaded_asks: Vec<RecordId>,
    transitions: VecDeque<Transition>,
    saving: Saving,
    /// Why the store could not be read, for as long as it cannot be written either.
    load_problem: Option<Error>,
    /// The signatures of mail that an earlier release has just delivered.
    earlier_acks: HashMap<MessageKey, u64>,
}

impl Messages {
    /// Accepts a message for a mailbox, and starts to commit it.
    pub fn hold(&mut self, mut record: Box<Record>, now: Now) -> RecordId {
        record.at.held = now.unix;
        let record = self.records.insert(record);
        let id = record.id;
        self.saving.save(record);
        self.enqueue(id);
        self.schedule_review(id, now);
        id
    }

    /// Accepts a message that has just been sent to a live session.
    pub fn pass_on(&mut self, record: Box<Record>, holder: Holder, now: Now) -> RecordId {
        let record = self.records.insert(record);
        let id = record.id;
        let has_own_expiry = record
            .unread
            .as_ref()
            .is_some_and(|unread| unread.has_own_expiry);
        attach(&mut self.unacked, record, holder, now);
        self.saving.save_later(id, now);
        if has_own_expiry {
            self.schedule_review(id, now);
        }
        id
    }

    /// Accepts a message that another machine has taken. Nothing more is done here to deliver it.
    pub fn note_relayed(&mut self, mut record: Box<Record>, state: State, now: Now) -> RecordId {
        match state {
            State::Held => record.at.held = now.unix,
            _ => record.at.delivered = now.unix,
        }
        record.unread = None;
        let id = self.records.insert(record).id;
        self.finish(id, state, None, now);
        id
    }

    /// The machine that has a message says that it has been in this state since `at`. That machine sends any notice.
    pub fn note_remote(
        &mut self,
        id: RecordId,
        state: State,
        at: Millis,
        why: Option<Error>,
        now: Now,
    ) {
        let Some(record) = self.records.get_mut(id).filter(|it| it.state != state) else {
            return;
        };
        match state {
            State::Held => record.at.held = at,
            State::Delivered => record.at.delivered = at,
            State::Read => record.at.read = at,
            _ => {}
        }
        let is_awaited = record.is_open_ask();
        self.finish(id, state, why, now);
        if let Some(transition) = self.transitions.back_mut() {
            transition.is_sender_told = !is_awaited;
        }
    }

    /// A waiting record is about to be sent to this session. Returns the batch that must be over before the session sees
    /// it: a later broker has to know who may have had it.
    pub fn note_holder(&mut self, id: RecordId, session: Uuid) -> Option<u64> {
        let record = self.records.get_mut(id)?;
        if record.holder == Some(session) || !self.saving.is_on() {
            return None;
        }
        self.saving.save(record);
        Some(record.saved.batch)
    }

    /// A session has been sent a waiting record.
    pub fn deliver(&mut self, id: RecordId, holder: Holder, now: Now) {
        if let Some(party) = &holder.party {
            self.readdress(id, Arc::clone(party));
        }
        if let Some(record) = self.records.get_mut(id) {
            attach(&mut self.unacked, record, holder, now);
        }
    }

    /// The holder's listener has had the message, and keeps it unread.
    pub fn note_kept(&mut self, id: RecordId) {
        if let Some(unread) = self.unread_mut(id) {
            unread.is_kept = true;
            self.saving.save_if_new(&mut self.records, id, |_| true);
        }
    }

    /// A write has taken the message to its holder, and it stays unread until it is named as read.
    pub fn await_read(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id)
            && let Some(unread) = &mut record.unread
            && let Some((connection, written)) = unread.delivery
        {
            let ack = Ack::Key(record.dedup_key.key);
            self.unacked
                .remove(connection, written, id, unread.json_bytes());
            self.unacked
                .insert(connection, ack, id, unread.json_bytes());
            unread.delivery = Some((connection, ack));
        }
    }

    /// Like [`Self::finish`], when the holder says that the message was never read, whatever was taken for a read.
    pub fn finish_unread(&mut self, id: RecordId, end: State, why: Error, now: Now) {
        if let Some(record) = self.records.get_mut(id) {
            record.at.read = 0;
        }
        self.finish(id, end, Some(why), now);
    }

    /// The holder has turned the message down unread, in a reply that tells its sender.
    pub fn decline(&mut self, id: RecordId, why: Error, now: Now) {
        self.finish(id, State::Failed, Some(why), now);
        if let Some(transition) = self.transitions.back_mut()
            && transition.id == id
        {
            transition.is_sender_told = true;
        }
    }

    /// A command is working on the message.
    pub fn note_started(&mut self, id: RecordId, now: Now) {
        if let Some(record) = self.records.get_mut(id)
            && record.connection().is_some()
        {
            record.state = State::Read;
            if record.at.read == 0 {
                record.at.read = now.unix;
            }
            self.saving.save(record);
        }
    }

    /// A waiting record is about to be given to another member of its pool.
    pub fn note_try(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id)
            && let Some(unread) = &mut record.unread
        {
            record.audience = Audience::Pool;
            unread.tries += 1;
        }
    }

    /// It is too late to end a job unread. It ends when its member is done, or has left.
    pub fn note_last_try(&mut self, id: RecordId, now: Now) {
        if let Some(unread) = self.unread_mut(id) {
            unread.is_last_try = true;
            unread.has_own_expiry = false;
            unread.ending = None;
            let resumes_until = unread.resumes_until;
            if unread.delivery.is_none() {
                self.review_by(id, resumes_until.max(now.steady));
            }
            self.save(id);
        }
    }

    /// A member has read its job, which stays unfinished.
    pub fn note_job_read(&mut self, id: RecordId, now: Now) {
        if let Some(unread) = self.unread_mut(id) {
            unread.is_job_read = true;
            self.note_started(id, now);
        }
    }

    /// Puts a delivered record in the mailbox of `to`. Its holder may resume until `resumes_until`.
    pub fn requeue(
        &mut self,
        id: RecordId,
        to: Option<Arc<Party>>,
        resumes_until: Millis,
        now: Now,
    ) {
        if let Some(to) = to {
            self.readdress(id, to);
        }
        let Some(record) = self.records.get_mut(id) else {
            return;
        };
        let Some(unread) = &mut record.unread else {
            return;
        };
        if let Some((connection, ack)) = unread.delivery.take() {
            self.unacked
                .remove(connection, ack, id, unread.json_bytes());
        }
        unread.resumes_until = resumes_until;
        record.state = State::Held;
        record.at.held = now.unix;
        self.saving.save(record);
        self.enqueue(id);
        self.review_by(id, resumes_until.max(now.steady));
    }

    /// The holder stays, and will not read the message.
    pub fn give_back(&mut self, id: RecordId, now: Now) {
        if let Some(unread) = self.unread_mut(id) {
            unread.is_returned = true;
            unread.is_kept = true;
            self.requeue(id, None, 0, now);
        }
    }

    /// The message is to end unread, if its holder agrees or is gone. An earlier such end stays.
    pub fn begin_ending(&mut self, id: RecordId, end: State, why: Error) {
        let Some(record) = self.records.get_mut(id) else {
            return;
        };
        if let Some(unread) = &mut record.unread {
            unread.ending.get_or_insert(Box::new((end, why)));
            self.saving.save(record);
        }
    }

    /// Brings a record to the end that `begin_ending` gave it, if it has one.
    pub fn complete_ending(&mut self, id: RecordId, now: Now) {
        if let Some(ending) = self.unread_mut(id).and_then(|unread| unread.ending.take()) {
            let (end, why) = *ending;
            self.finish(id, end, Some(why), now);
        }
    }

    /// Gives a record its last state, or corrects that. `Held` and `Delivered` say that nothing more can be known.
    pub fn finish(&mut self, id: RecordId, state: State, reason: Option<Error>, now: Now) {
        let Some(record) = self.records.get_mut(id) else {
            return;
        };
        let was_waiting = record.waiting().is_some();
        let mut ended_at = now.unix;
        if let Some(unread) = record.unread.take() {
            if let Some((connection, ack)) = unread.delivery {
                self.unacked
                    .remove(connection, ack, id, unread.json_bytes());
            }
            if unread.is_queued {
                self.queues
                    .remove(record.to.mailbox.key(), id, unread.size());
            }
            if let Some(time) = unread.review_at {
                self.reviews.remove(&(time, id));
            }
            if state == State::Expired {
                ended_at = ended_at.min(unread.expires).max(record.at.held);
            }
        }
        if record.is_in_jetstream() {
            jetstream::forget_review(&mut self.in_jetstream, &mut self.reviews, record);
            record.jetstream_expires = 0;
        }
        if matches!(state, State::Read | State::Answered) && record.at.read == 0 {
            record.at.read = now.unix;
        }
        record.at.ended = if state > State::Read { ended_at } else { 0 };
        record.state = state;
        record.reason = reason.map(Box::new);
        self.saving.note_finished(record, now);
        self.transitions.push_back(Transition {
            id,
            state,
            was_waiting,
            is_sender_told: false,
        });
        self.retire(id);
    }

    pub fn set_asker(&mut self, id: RecordId, asker: Asker) {
        if let Some(record) = self.records.get_mut(id) {
            record.kind = Kind::Ask(asker);
            self.retire(id);
        }
    }

    pub fn set_route(&mut self, id: RecordId, route: Route) {
        if let Some(record) = self.records.get_mut(id) {
            record.route = Some(route);
        }
    }

    /// Forgets a record: one that was not accepted after all, or a finished one whose id is used again.
    pub fn forget(&mut self, id: RecordId) {
        if let Some(record) = self.records.remove(id) {
            self.clear_away(&record);
        }
    }

    /// Removes all traces of a record that has left the table.
    fn clear_away(&mut self, record: &Record) {
        let id = record.id;
        if let Some(unread) = &record.unread {
            debug_assert!(unread.delivery.is_none(), "nobody has it");
            self.queues
                .remove(record.to.mailbox.key(), id, unread.size());
            if let Some(time) = unread.review_at {
                self.reviews.remove(&(time, id));
            }
        }
        if record.is_in_jetstream() {
            jetstream::forget_review(&mut self.in_jetstream, &mut self.reviews, record);
        }
        self.saving.forget(record);
    }

    /// The next end that has not been acted on.
    pub fn poll_transition(&mut self) -> Option<Transition> {
        self.transitions.pop_front()
    }

    /// Bounds what is kept of finished messages. No transition may be waiting.
    pub fn forget_oldest(&mut self) {
        while let Some(id) = self.long_ids.pop() {
            if let Some(record) = self.records.get_mut(id) {
                let start = &record.message_id.as_bytes()[..MAX_ID_BYTES];
                record.message_id = String::from_utf8_lossy(start).into_owned().into();
            }
        }
        let excess = self.retired.len().saturating_sub(RECENT_ENTRIES);
        if excess == 0 {
            return;
        }
        // These have long left the processor's cache. In a loop of their own, it waits for many at a time.
        let oldest = self.retired.drain(..excess);
        let oldest: Vec<_> = oldest.filter_map(|id| self.records.remove(id)).collect();
        for record in &oldest {
            self.clear_away(record);
        }
    }

    fn unread_mut(&mut self, id: RecordId) -> Option<&mut Unread> {
        self.records.get_mut(id)?.unread.as_deref_mut()
    }

    fn enqueue(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id)
            && let Some(unread) = &mut record.unread
            && !unread.is_queued
        {
            unread.is_queued = true;
            self.queues
                .insert(record.to.mailbox.key(), id, unread.size());
        }
    }

    fn readdress(&mut self, id: RecordId, to: Arc<Party>) {
        let Some(record) = self.records.get_mut(id) else {
            return;
        };
        // A job stays its pool's, whoever has it.
        if record.audience == Audience::Pool {
            return;
        }
        if let Some(unread) = &mut record.unread {
            unread.is_for_anyone = false;
            if unread.is_queued && to.mailbox.key() != record.to.mailbox.key() {
                self.queues
                    .remove(record.to.mailbox.key(), id, unread.size());
                self.queues.insert(to.mailbox.key(), id, unread.size());
            }
        }
        record.to = to;
    }

    fn retire(&mut self, id: RecordId) {
        if let Some(record) = self.records.get_mut(id)
            && record.unread.is_none()
            && !record.is_retired
            && !record.is_open_ask()
            && !record.is_in_jetstream()
        {
            record.is_retired = true;
            self.retired.push_back(id);
            if record.message_id.as_bytes().len() > MAX_ID_BYTES {
                self.long_ids.push(id);
            }
        }
    }
}

#[inline]
fn attach(unacked: &mut Unacked, record: &mut Record, holder: Holder, now: Now) {
    record.is_redelivered = record.is_repeat_for(holder.uuid);
    let Some(unread) = &mut record.unread else {
        return;
    };
    if record.holder != Some(holder.uuid) {
        unread.is_kept = false;
        unread.is_returned = false;
        unread.is_job_read = false;
        record.at.read = 0;
    }
    unread.seq = match holder.ack {
        Ack::Receipt { seq, .. } => Some(seq),
        Ack::Written(_) | Ack::Key(_) => None,
    };
    unread.delivery = Some((holder.connection, holder.ack));
    unacked.insert(
        holder.connection,
        holder.ack,
        record.id,
        unread.json_bytes(),
    );
    record.holder = Some(holder.uuid);
    record.state = State::Delivered;
    record.at.delivered = now.unix;
}
