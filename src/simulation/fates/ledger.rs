//! What has really become of each message, as the processes saw it, and the rules that this must meet.

use std::collections::BTreeMap;

use super::{Seat, Tally, Verdict};
use crate::error::Code;
use crate::simulation::world::{Process, World};
use crate::time::Millis;
use crate::wire::frames::State;

/// With a store that works, an unread message is in it this long after it was accepted.
const STORED_WITHIN_MS: Millis = 200;

/// What a sender chose for a message.
pub struct Order {
    pub sender: Process,
    pub from: Seat,
    pub to: Seat,
    pub is_ask: bool,
    pub lifetime: Option<Millis>,
}

/// One message. Its id is its index.
struct Entry {
    order: Order,
    outcome: Option<Result<(), Code>>,
    /// The first time at which all was calm, and the broker knew of it.
    known_at: Option<Millis>,
    /// The processes that were handed it, whether or not they went on to read it.
    holders: Vec<Process>,
    readers: Vec<Process>,
    /// Why it must not be read from now on.
    closed_by: Option<&'static str>,
    is_stored: bool,
    /// A broker has ended since it was sent.
    has_seen_crash: bool,
    /// One has ended before it had to be in the store.
    was_exposed: bool,
    /// One has ended with changes that a failing store had not taken.
    may_be_stale: bool,
    has_sender_left: bool,
    /// The first time at which all was calm since its acceptance, or since the last crash.
    calm_at: Option<Millis>,
    /// A sender that keeps a copy has had the time to get it into the store.
    is_copy_due: bool,
    /// Its sender has left before that.
    has_copy_gone: bool,
    has_recipient_left: bool,
    has_seen_cut: bool,
    is_notice_read: bool,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// The last message that came to an agent, by sender and recipient.
    last_arrival: BTreeMap<(Process, Process), usize>,
}

impl Ledger {
    pub fn next_id(&self) -> usize {
        self.entries.len()
    }

    pub fn order(&self, id: usize) -> &Order {
        &self.entries[id].order
    }

    pub fn add(&mut self, order: Order) {
        self.entries.push(Entry {
            order,
            outcome: None,
            known_at: None,
            holders: Vec::new(),
            readers: Vec::new(),
            closed_by: None,
            is_stored: false,
            has_seen_crash: false,
            was_exposed: false,
            may_be_stale: false,
            has_sender_left: false,
            calm_at: None,
            is_copy_due: false,
            has_copy_gone: false,
            has_recipient_left: false,
            has_seen_cut: false,
            is_notice_read: false,
        });
    }

    pub fn note_outcome(&mut self, id: usize, outcome: Result<(), Code>) {
        let entry = &mut self.entries[id];
        entry.outcome = Some(outcome);
        if outcome == Err(Code::Queued) || (outcome.is_ok() && entry.order.to == Seat::Listener) {
            entry.is_stored = true;
            entry.was_exposed = false;
        }
    }

    pub fn note_cancelled(&mut self, id: usize) {
        self.entries[id].closed_by.get_or_insert("it was cancelled");
    }

    pub fn note_notice(&mut self, id: usize) {
        self.entries[id].is_notice_read = true;
    }

    pub fn note_departure(&mut self, seat: Seat, process: Process) {
        for entry in &mut self.entries {
            entry.has_sender_left |= entry.order.sender == process;
            entry.has_copy_gone |= entry.order.sender == process && !entry.is_copy_due;
            entry.has_recipient_left |= entry.order.to == seat;
        }
    }

    pub fn note_cut(&mut self) {
        for entry in &mut self.entries {
            entry.has_seen_cut = true;
        }
    }

    pub fn note_crash(&mut self, is_store_behind: bool) {
        for entry in &mut self.entries {
            entry.has_seen_crash = true;
            entry.was_exposed |= !entry.is_stored;
            entry.may_be_stale |= is_store_behind;
            entry.known_at = None;
            entry.calm_at = None;
        }
    }

    /// A process has been handed a message.
    pub fn arrive(&mut self, id: usize, seat: Seat, process: Process, is_marked: bool) -> Verdict {
        let entry = &mut self.entries[id];
        if entry.order.to.name() != seat.name() {
            return Err(format!("message {id} came to the wrong session"));
        }
        if entry.holders.contains(&process) && seat != Seat::Old {
            return Err(format!("message {id} came twice to one session"));
        }
        if !entry.holders.is_empty() && !is_marked && !entry.may_be_stale {
            return Err(format!("message {id} was repeated without a mark"));
        }
        entry.holders.push(process);
        Ok(())
    }

    /// An agent gets each sender's messages in order. After a crash or a cut, a marked repeat may come late.
    pub fn check_order(&mut self, id: usize, process: Process, is_marked: bool) -> Verdict {
        let entry = &self.entries[id];
        if is_marked && (entry.has_seen_crash || entry.has_seen_cut) {
            return Ok(());
        }
        let last = self.last_arrival.insert((entry.order.sender, process), id);
        if last.is_some_and(|last| last > id) && !entry.may_be_stale {
            return Err(format!("message {id} came out of order"));
        }
        Ok(())
    }

    pub fn read(&mut self, id: usize, process: Process) -> Verdict {
        let entry = &mut self.entries[id];
        entry.readers.push(process);
        match entry.closed_by {
            Some(why) => Err(format!("message {id} was read after {why}")),
            None => Ok(()),
        }
    }

    /// All frames have been handled, all sessions are connected, and the store is up to date.
    pub fn note_calm(&mut self, world: &World) {
        for entry in self.entries.iter_mut().filter(|it| it.outcome.is_some()) {
            let calm_at = *entry.calm_at.get_or_insert(world.clock);
            entry.is_copy_due |= world.clock - calm_at >= STORED_WITHIN_MS;
        }
        for status in world.statuses() {
            let Some(id) = status.id.parse::<usize>() else {
                continue;
            };
            let entry = &mut self.entries[id];
            let age = world.clock - *entry.known_at.get_or_insert(world.clock);
            entry.is_stored |= age >= STORED_WITHIN_MS;
            let closed_by = if status.state.is_unread_end() {
                "its status said that it would not be"
            } else if entry.order.to == Seat::Old {
                continue;
            } else if entry.order.lifetime.is_some_and(|lifetime| age >= lifetime) {
                "it had expired"
            } else if entry.order.is_ask && entry.outcome.is_some() && !entry.has_sender_left {
                "its ask had ended"
            } else {
                continue;
            };
            // A command that has started on a message starts again if it dies.
            if entry.readers.is_empty() {
                entry.closed_by.get_or_insert(closed_by);
            }
        }
    }

    /// Every seat is taken, and each has read all that it could get.
    pub fn check_the_end(&self, world: &World, tally: &mut Tally) -> Verdict {
        let mut statuses = BTreeMap::new();
        for status in world.statuses() {
            if let Some(id) = status.id.parse::<usize>() {
                statuses.insert(id, status);
            }
        }
        for (id, entry) in self.entries.iter().enumerate() {
            let is_read = !entry.readers.is_empty();
            let was_written = || {
                let mut frames = world.old_clients.iter().flat_map(|it| &it.written);
                frames.any(|frame| frame.contains(&format!(r#""id":"{id}""#)))
            };
            tally.messages += 1;
            tally.read += u64::from(is_read);
            tally.repeated += u64::from(entry.holders.len() > 1);
            if entry.outcome.is_none() && !entry.has_sender_left {
                return Err(format!("the send of message {id} never ended"));
            }
            let is_refused = matches!(entry.outcome, Some(Err(Code::MailFailed)));
            tally.unstored += u64::from(is_refused);
            if is_refused && is_read && !entry.has_seen_crash {
                return Err(format!("message {id} was refused, and read"));
            }

            let Some(status) = statuses.get(&id) else {
                let is_accepted = matches!(entry.outcome, Some(Ok(()) | Err(Code::Queued)));
                if !is_accepted || is_read || was_written() {
                    continue;
                }
                if !entry.had_no_copy() {
                    return Err(format!("message {id} was lost untold"));
                }
                tally.lost_before_stored += 1;
                continue;
            };
            match status.state {
                State::Read | State::Answered if is_read => {}
                State::Delivered if entry.order.to == Seat::Old && was_written() => {}
                State::Withdrawn | State::Expired | State::Failed if status.reason.is_some() => {
                    tally.withdrawn += u64::from(status.state == State::Withdrawn);
                    tally.expired += u64::from(status.state == State::Expired);
                    let needs_notice = status.state != State::Withdrawn
                        && !entry.order.is_ask
                        && entry.order.from != Seat::Old;
                    if needs_notice && !entry.is_notice_read {
                        return Err(format!("the sender of message {id} got no notice"));
                    }
                }
                state => {
                    let reads = entry.readers.len();
                    return Err(format!(
                        "message {id} is left as {state:?}, with {reads} reads"
                    ));
                }
            }
        }
        Ok(())
    }
}

impl Entry {
    /// The one way to be lost: its broker died before the write behind, and neither end kept it or the store was failing.
    fn had_no_copy(&self) -> bool {
        let is_unnumbered = self.order.from == Seat::Old
            || self.order.to == Seat::Old
            || self.order.from == Seat::Listener;
        let have_both_failed = self.has_copy_gone && (self.has_recipient_left || self.has_seen_cut);
        self.was_exposed && (is_unnumbered || have_both_failed || self.may_be_stale)
    }
}
