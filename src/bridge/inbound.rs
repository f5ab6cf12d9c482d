//! Messages from other machines. They are taken one batch at a time, and a live batch follows those that its sender has
//! in JetStream.

mod backlog;
mod bounce;
mod delivery;
mod expiry;
mod stamps;

use std::collections::VecDeque;

use serde::Serialize;

use self::backlog::{Backlog, Verdicts};
pub use self::bounce::Bounce;
use self::delivery::{Delivery, Source};
use self::stamps::Stamps;
use super::action::Action;
use super::context::Context;
use super::format::{Answer, Batch, WrongTime, encode};
use super::input::{HeldBatch, Oldest, SendOutcome, Unavailable};
use super::names::Subjects;
use crate::error::{Code, Error};
use crate::proxies::{Proxies, ProxyId};
use crate::time::{Millis, Now};

/// How many live batches may wait for JetStream to be emptied.
const MAX_BEHIND_HELD: usize = 64;

pub struct Inbound {
    /// The live batches that wait only for `delivery` to end.
    ready: VecDeque<LiveBatch>,
    delivery: Option<Delivery>,
    backlog: Backlog,
    stamps: Stamps,
}

pub struct LiveBatch {
    machine: String,
    batch: Batch,
    /// The subject for the answer.
    reply: Option<String>,
}

impl Inbound {
    pub fn new(now: Now) -> Self {
        Self {
            ready: VecDeque::new(),
            delivery: None,
            backlog: Backlog::new(now),
            stamps: Stamps::default(),
        }
    }

    pub fn deadline(&self) -> Millis {
        self.backlog.deadline()
    }

    pub fn is_full(&self) -> bool {
        !self.ready.is_empty() || self.backlog.live_batches() >= MAX_BEHIND_HELD
    }

    pub fn handle_timeout(&mut self, context: &Context, now: Now) {
        self.backlog.handle_timeout(context, now);
    }

    pub fn handle_batch(
        &mut self,
        subject: &str,
        payload: &[u8],
        reply: Option<String>,
        context: &Context,
        now: Now,
    ) {
        if let Some(machine) = other_machine(subject, context)
            && let Ok(batch) = serde_json::from_slice(payload)
        {
            let live = LiveBatch {
                machine,
                batch,
                reply,
            };
            self.ready.extend(self.backlog.admit(live, now));
        }
    }

    pub fn handle_fetched(
        &mut self,
        oldest: Result<Oldest, Unavailable>,
        context: &mut Context,
        now: Now,
    ) {
        let verdicts = self.backlog.handle_fetched(oldest, context, now);
        self.carry_out(verdicts, context);
    }

    pub fn handle_released(
        &mut self,
        result: Result<(), Unavailable>,
        context: &mut Context,
        now: Now,
    ) {
        let verdicts = self.backlog.handle_released(result, now);
        self.carry_out(verdicts, context);
    }

    pub fn handle_awaited(&mut self, result: Result<(), Unavailable>, now: Now) {
        self.backlog.handle_awaited(result, now);
    }

    pub fn handle_proxy_opened(
        &mut self,
        proxy: ProxyId,
        result: Result<(), Error>,
        context: &mut Context,
    ) {
        if let Some(delivery) = &mut self.delivery {
            delivery.handle_proxy_opened(proxy, result, context);
        }
    }

    pub fn handle_sent(&mut self, index: usize, outcome: SendOutcome, proxies: &mut Proxies) {
        if let Some(delivery) = &mut self.delivery {
            delivery.handle_sent(index, outcome, proxies);
        }
    }

    /// Goes on as far as it can without the driver, and must follow each `handle_*`. Returns the bounces to send.
    pub fn advance(
        &mut self,
        proxies: &mut Proxies,
        context: &mut Context,
        now: Now,
    ) -> Vec<Bounce> {
        self.backlog.start_fetch_if_due(context);
        let mut bounces = Vec::new();
        loop {
            if let Some(delivery) = &mut self.delivery {
                delivery.advance(proxies, context, now);
                let Some(done) = self.delivery.take_if(|delivery| delivery.is_done()) else {
                    return bounces;
                };
                bounces.extend(self.finish(&done, context, now));
            } else if let Some(held) = self.backlog.take_fetched() {
                self.start_held(held, context, now);
            } else if let Some(live) = self.ready.pop_front() {
                self.start_live(live, context, now);
            } else {
                return bounces;
            }
        }
    }

    fn start_live(&mut self, live: LiveBatch, context: &mut Context, now: Now) {
        let stamp = live.batch.stamp.as_ref();
        self.stamps.record(stamp, now);
        if self.stamps.is_overtaken(stamp, now) {
            return decline(live, context);
        }
        if let Some((from, until)) = live.batch.window
            && !(from..=until).contains(&now.unix)
        {
            return answer(live.reply, &WrongTime { clock: now.unix }, context);
        }
        let source = Source::Live { reply: live.reply };
        self.delivery = Some(Delivery::new(live.machine, live.batch.envelopes, source));
    }

    fn start_held(&mut self, held: HeldBatch, context: &mut Context, now: Now) {
        if let Some(machine) = other_machine(&held.subject, context)
            && let Ok(batch) = serde_json::from_slice::<Batch>(&held.payload)
            && !(batch.stamp.as_ref()).is_some_and(|stamp| self.backlog.was_delivered(stamp, now))
        {
            self.stamps.record(batch.stamp.as_ref(), now);
            self.backlog.note_sender(&machine);
            let source = Source::Held {
                subject: held.subject,
                sequence: held.sequence,
                stamp: batch.stamp,
                waited: batch.held_at.map(|time| now.unix.saturating_sub(time)),
            };
            self.delivery = Some(Delivery::new(machine, batch.envelopes, source));
        } else {
            self.backlog.release(held.subject, held.sequence, context);
        }
    }

    fn finish(&mut self, delivery: &Delivery, context: &mut Context, now: Now) -> Vec<Bounce> {
        match delivery.source() {
            Source::Live { reply } => {
                let answers: Vec<_> = delivery.outcomes().map(Answer::of).collect();
                answer(reply.clone(), &answers, context);
                Vec::new()
            }
            Source::Held {
                subject,
                sequence,
                stamp,
                ..
            } => {
                // A batch is deleted only once the broker has answered for all of it.
                let mut refusals = delivery.outcomes().filter_map(|it| it.as_ref().err());
                if refusals.any(|why| why.code == Code::Unconfirmed) {
                    let verdicts = self.backlog.abandon(now);
                    self.carry_out(verdicts, context);
                    return Vec::new();
                }
                if let Some(stamp) = stamp {
                    self.backlog.note_delivered(stamp, now);
                }
                self.backlog.release(subject.clone(), *sequence, context);
                delivery.bounces()
            }
        }
    }

    fn carry_out(&mut self, verdicts: Verdicts, context: &mut Context) {
        self.ready.extend(verdicts.passed);
        for live in verdicts.declined {
            decline(live, context);
        }
    }
}

fn other_machine(subject: &str, context: &Context) -> Option<String> {
    Subjects::source(subject).filter(|machine| machine != context.machine())
}

/// Answers with no outcomes. The sender then holds the batch behind the others, or tries again.
fn decline(live: LiveBatch, context: &mut Context) {
    answer(live.reply, &Vec::<Answer>::new(), context);
}

fn answer(reply: Option<String>, answer: &impl Serialize, context: &mut Context) {
    if let Some(subject) = reply {
        let payload = encode(answer);
        context.push(Action::Publish { subject, payload });
    }
}
