//! The batches that wait for this machine in JetStream, and the live batches that must not pass them.

use std::collections::BTreeSet;

use super::LiveBatch;
use crate::bridge::action::Action;
use crate::bridge::context::Context;
use crate::bridge::format::Stamp;
use crate::bridge::input::{HeldBatch, Oldest, Unavailable};
use crate::time::{Millis, Now, Recent, WEEK_MS};

/// How often JetStream is looked at while no consumer waits for a batch, besides whenever a sender says so.
const POLL_MS: Millis = 2000;
/// How often it is looked at all the same, and how long after a consumer has failed the next is tried.
const SLOW_POLL_MS: Millis = 60_000;

pub struct Backlog {
    step: Step,
    poll_at: Millis,
    /// Whether an [`Action::AwaitHeld`] is under way.
    is_awaiting: bool,
    /// When the next may start.
    await_at: Millis,
    /// Whether a batch may have been stored since the latest fetch began.
    is_fetch_due: bool,
    /// In the order of their arrival.
    behind: Vec<LiveBatch>,
    /// How many of those had come when the latest fetch began.
    covered: usize,
    /// The machines whose batches have been found since JetStream was last empty.
    senders: BTreeSet<String>,
    /// By bridge, the number of its held batch that was last delivered.
    delivered: Recent<String, u64>,
}

enum Step {
    Idle,
    Fetching,
    Fetched(HeldBatch),
    Delivering,
    Releasing,
}

/// What may become of the live batches that have waited.
#[derive(Default)]
pub struct Verdicts {
    pub passed: Vec<LiveBatch>,
    pub declined: Vec<LiveBatch>,
}

impl Backlog {
    pub fn new(now: Now) -> Self {
        Self {
            step: Step::Idle,
            poll_at: now.steady,
            is_awaiting: false,
            await_at: now.steady,
            is_fetch_due: false,
            behind: Vec::new(),
            covered: 0,
            senders: BTreeSet::new(),
            delivered: Recent::new(WEEK_MS),
        }
    }

    pub fn deadline(&self) -> Millis {
        self.poll_at
    }

    pub fn live_batches(&self) -> usize {
        self.behind.len()
    }

    pub fn handle_timeout(&mut self, context: &Context, now: Now) {
        if self.poll_at <= now.steady {
            self.poll_at = now.steady + POLL_MS;
            self.is_fetch_due |= context.is_connected();
        }
    }

    pub fn handle_awaited(&mut self, result: Result<(), Unavailable>, now: Now) {
        self.is_awaiting = false;
        self.poll_at = now.steady;
        if result.is_err() {
            self.await_at = now.steady + SLOW_POLL_MS;
        }
    }

    /// Gives the batch back if nothing of its sender can wait in JetStream. Otherwise it is kept until that is known.
    pub fn admit(&mut self, live: LiveBatch, now: Now) -> Option<LiveBatch> {
        if !live.batch.check || self.has_caught_up_with(&live, now) {
            return Some(live);
        }
        self.behind.push(live);
        self.is_fetch_due = true;
        None
    }

    pub fn start_fetch_if_due(&mut self, context: &mut Context) {
        if self.is_fetch_due && matches!(self.step, Step::Idle) {
            self.is_fetch_due = false;
            self.covered = self.behind.len();
            self.step = Step::Fetching;
            context.push(Action::FetchHeld);
        }
    }

    pub fn handle_fetched(
        &mut self,
        oldest: Result<Oldest, Unavailable>,
        context: &mut Context,
        now: Now,
    ) -> Verdicts {
        self.step = Step::Idle;
        let mut verdicts = Verdicts::default();
        match oldest {
            Ok(Oldest::Batch(held)) => self.step = Step::Fetched(held),
            Ok(Oldest::Nothing) => {
                self.senders.clear();
                verdicts.passed.extend(self.behind.drain(..self.covered));
                self.await_batch(context, now);
            }
            Ok(Oldest::NoStream) => {
                for live in self.behind.drain(..self.covered) {
                    // A sender that has held a batch has a stream, which this machine has yet to reach.
                    match live.batch.last_held {
                        None | Some(0) => verdicts.passed.push(live),
                        Some(_) => verdicts.declined.push(live),
                    }
                }
            }
            Err(Unavailable) => return self.abandon(now),
        }
        verdicts
    }

    /// The batch to deliver next. [`Self::release`] or [`Self::abandon`] must follow.
    pub fn take_fetched(&mut self) -> Option<HeldBatch> {
        match std::mem::replace(&mut self.step, Step::Delivering) {
            Step::Fetched(held) => Some(held),
            step => {
                self.step = step;
                None
            }
        }
    }

    pub fn note_sender(&mut self, machine: &str) {
        self.senders.insert(machine.into());
    }

    /// A batch comes again if it could not be deleted, perhaps after the broker has forgotten its messages.
    pub fn was_delivered(&self, stamp: &Stamp, now: Now) -> bool {
        self.delivered
            .peek(&stamp.bridge, now)
            .is_some_and(|&last| last == stamp.number)
    }

    pub fn note_delivered(&mut self, stamp: &Stamp, now: Now) {
        self.delivered
            .insert(stamp.bridge.clone(), stamp.number, now);
    }

    pub fn release(&mut self, subject: String, sequence: u64, context: &mut Context) {
        self.step = Step::Releasing;
        context.push(Action::ReleaseHeld { subject, sequence });
    }

    pub fn handle_released(&mut self, result: Result<(), Unavailable>, now: Now) -> Verdicts {
        if result.is_err() {
            return self.abandon(now);
        }
        self.step = Step::Idle;
        self.is_fetch_due = true;
        Verdicts::default()
    }

    /// Leaves what is in JetStream for a later try. Only a live batch whose sender is not known to have anything there
    /// may pass it.
    pub fn abandon(&mut self, now: Now) -> Verdicts {
        self.step = Step::Idle;
        self.is_fetch_due = false;
        self.poll_at = now.steady + POLL_MS;
        let (passed, declined) = std::mem::take(&mut self.behind)
            .into_iter()
            .partition(|live| {
                let has_held_nothing =
                    live.batch.last_held == Some(0) && !self.senders.contains(&live.machine);
                has_held_nothing || self.has_caught_up_with(live, now)
            });
        Verdicts { passed, declined }
    }

    /// Whether the last batch that the sender has held, and with it every earlier one, has been delivered.
    fn has_caught_up_with(&self, live: &LiveBatch, now: Now) -> bool {
        let (Some(stamp), Some(number)) = (&live.batch.stamp, live.batch.last_held) else {
            return false;
        };
        let bridge = stamp.bridge.clone();
        self.was_delivered(&Stamp { bridge, number }, now)
    }

    fn await_batch(&mut self, context: &mut Context, now: Now) {
        if !self.is_awaiting && self.await_at <= now.steady {
            self.is_awaiting = true;
            self.await_at = now.steady + POLL_MS;
            context.push(Action::AwaitHeld);
        }
        if self.is_awaiting {
            self.poll_at = now.steady + SLOW_POLL_MS;
        }
    }
}
