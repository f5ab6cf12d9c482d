//! Letting each message in once, and knowing whether it has been read.
//!
//! A message stays here from its arrival until it is read, given back or withdrawn. Whether it can still be withdrawn
//! is decided here alone: whoever is about to pass it on calls [`Inbox::give`] first.

mod acks;

use std::collections::BTreeMap;

use foldhash::HashMap;
use twox_hash::XxHash3_128;

use self::acks::Acks;
pub use self::acks::{Ack, Tag};
use crate::time::{Millis, Now, Recent};
use crate::wire::frames::{Progress, Received};

/// Names a message that has arrived, within its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ArrivalId(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// No listener has had it.
    Arrived,
    /// It waits for a model, and can be withdrawn.
    Kept,
    /// It is being passed on, and a withdrawal waits for how that turns out.
    Given,
    Started,
}

struct Unread {
    message: Received<'static>,
    hashes: Hashes,
    tag: Tag,
    bytes: usize,
    stage: Stage,
    /// The broker has been told that the listener keeps it.
    was_kept: bool,
    is_withdrawal_waiting: bool,
    /// The broker has sent it under two keys, and an ack would name only one.
    has_two_keys: bool,
}

#[derive(Clone, Copy)]
struct Hashes {
    sender: u128,
    message: u128,
}

impl Hashes {
    fn of(message: &Received<'_>) -> Self {
        let sender = XxHash3_128::oneshot(message.session_id.as_bytes());
        Self {
            sender,
            message: sender.rotate_left(1) ^ XxHash3_128::oneshot(message.message_id.as_bytes()),
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    last_arrival: u64,
    unread: BTreeMap<ArrivalId, Unread>,
    /// The same, by the hash of each message's sender and id.
    by_hash: HashMap<u128, ArrivalId>,
    /// How recent messages have left: `Read`, `Dropped` or `Requeued`.
    ended: Recent<u128, Progress>,
    acks: Acks,
    /// Messages that were withdrawn after the caller had heard of them.
    dropped: Vec<ArrivalId>,
}

impl Inbox {
    /// A broker has registered the session. A new one is told what the session still has.
    pub fn handle_broker(&mut self, knows_states: bool) {
        self.acks.set_can_report(knows_states);
        for id in self.unread.keys().copied().collect::<Vec<_>>() {
            self.report_stage(id);
        }
    }

    /// `None` for a repeat. That shows that the broker lacks what it was told of the message, so it is told again.
    pub fn receive(
        &mut self,
        message: Received<'_>,
        tag: Tag,
        bytes: usize,
        now: Now,
    ) -> Option<ArrivalId> {
        let hashes = Hashes::of(&message);
        let mut is_seen = self.acks.see(hashes.sender, &tag, now);
        if let Some(&id) = self.by_hash.get(&hashes.message) {
            self.retag(id, tag);
            self.report_stage(id);
            return None;
        }
        match self.ended.peek(&hashes.message, now) {
            Some(&progress @ (Progress::Dropped | Progress::Requeued)) => {
                self.acks.report(&message, progress);
                return None;
            }
            // A sender may use an id again once the broker has forgotten it, and then has a new number for it.
            Some(_) if matches!(tag, Tag::Keyed(_)) => is_seen = true,
            _ => {}
        }
        if is_seen {
            self.acks
                .ack_repeat(message.owned(), hashes.sender, tag, now);
            return None;
        }

        self.last_arrival += 1;
        let id = ArrivalId(self.last_arrival);
        self.acks.open(hashes.sender, &tag);
        self.by_hash.insert(hashes.message, id);
        let unread = Unread {
            message: message.owned(),
            hashes,
            tag,
            bytes,
            stage: Stage::Arrived,
            was_kept: false,
            is_withdrawal_waiting: false,
            has_two_keys: false,
        };
        self.unread.insert(id, unread);
        Some(id)
    }

    /// The message is about to be passed on. False if it must not be, because it is withdrawn or given back.
    pub fn give(&mut self, id: ArrivalId) -> bool {
        let Some(unread) = self.unread.get_mut(&id) else {
            return false;
        };
        if unread.stage != Stage::Started {
            unread.stage = Stage::Given;
        }
        true
    }

    /// Notes what the caller has done with a message. `Arrived` takes back a [`Self::give`] that came to nothing.
    pub fn mark(&mut self, id: ArrivalId, progress: Progress, now: Now) {
        let Some(unread) = self.unread.get_mut(&id) else {
            return;
        };
        match progress {
            Progress::Read => self.finish(id, Progress::Read, now),
            Progress::Arrived | Progress::Kept | Progress::Requeued
                if unread.is_withdrawal_waiting =>
            {
                self.dropped.push(id);
                self.finish(id, Progress::Dropped, now);
            }
            Progress::Requeued | Progress::Dropped => self.finish(id, Progress::Requeued, now),
            Progress::Arrived => unread.stage = Stage::Arrived,
            Progress::Kept => {
                unread.stage = Stage::Kept;
                if std::mem::replace(&mut unread.was_kept, true) {
                    return;
                }
                self.report_stage(id);
                // An earlier broker has one ack, which a sender may be waiting for.
                if !self.acks.can_report() {
                    self.release(id, now);
                }
            }
            Progress::Started if unread.is_withdrawal_waiting => {
                self.finish(id, Progress::Read, now)
            }
            Progress::Started => {
                unread.stage = Stage::Started;
                self.report_stage(id);
            }
        }
    }

    /// The broker wants a message dropped. `seq` is the number that it went out with.
    pub fn withdraw(&mut self, message: &Received<'_>, seq: Option<u64>, now: Now) {
        let hashes = Hashes::of(message);
        let Some(&id) = self.by_hash.get(&hashes.message) else {
            let progress = match self.ended.peek(&hashes.message, now) {
                Some(Progress::Read) => Progress::Read,
                None if seq.is_some_and(|seq| self.acks.has_seen(hashes.sender, seq, now)) => {
                    Progress::Read
                }
                _ => Progress::Dropped,
            };
            // It may have been lost in a crash, and be about to come again.
            self.ended.insert(hashes.message, progress, now);
            return self.acks.report(message, progress);
        };
        let unread = self.unread.get_mut(&id).expect("the indexes agree");
        unread.is_withdrawal_waiting = true;
        match unread.stage {
            Stage::Arrived | Stage::Kept => self.mark(id, Progress::Kept, now),
            Stage::Started => self.finish(id, Progress::Read, now),
            Stage::Given => {}
        }
    }

    pub fn take_dropped(&mut self) -> Vec<ArrivalId> {
        std::mem::take(&mut self.dropped)
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.acks.next_deadline()
    }

    /// What the broker is to be told now, with the receipts if they are due or `is_last`.
    pub fn take_acks(&mut self, is_last: bool, now: Now) -> Vec<Ack> {
        self.acks.take(is_last, now)
    }

    /// A message that comes again is acked in the way that it last came.
    fn retag(&mut self, id: ArrivalId, tag: Tag) {
        let unread = self.unread.get_mut(&id).expect("the indexes agree");
        self.acks.close(unread.hashes.sender, &unread.tag);
        self.acks.open(unread.hashes.sender, &tag);
        unread.has_two_keys |=
            matches!((&unread.tag, &tag), (Tag::Keyed(old), Tag::Keyed(new)) if old != new);
        unread.tag = tag;
    }

    fn finish(&mut self, id: ArrivalId, progress: Progress, now: Now) {
        let Some(unread) = self.unread.remove(&id) else {
            return;
        };
        self.by_hash.remove(&unread.hashes.message);
        self.ended.insert(unread.hashes.message, progress, now);
        let sender = unread.hashes.sender;
        // A receipt that passed it would make it read for a broker that has missed the report.
        if progress != Progress::Requeued {
            self.acks.close(sender, &unread.tag);
        }
        if progress == Progress::Read
            && !unread.is_withdrawal_waiting
            && !((unread.was_kept || unread.has_two_keys) && self.acks.can_report())
        {
            self.acks
                .ack(unread.message, sender, unread.tag, unread.bytes, now);
        } else {
            self.acks.report(&unread.message, progress);
        }
    }

    /// Acks a message that stays here.
    fn release(&mut self, id: ArrivalId, now: Now) {
        let unread = &self.unread[&id];
        let sender = unread.hashes.sender;
        self.acks.close(sender, &unread.tag);
        self.acks.ack(
            unread.message.clone(),
            sender,
            unread.tag.clone(),
            unread.bytes,
            now,
        );
    }

    fn report_stage(&mut self, id: ArrivalId) {
        let unread = &self.unread[&id];
        let progress = match unread.stage {
            Stage::Started => Progress::Started,
            _ if unread.was_kept => Progress::Kept,
            _ => Progress::Arrived,
        };
        self.acks.report(&unread.message, progress);
    }
}
