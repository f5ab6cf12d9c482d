//! Messages from other machines. They are taken one batch at a time, and a live batch follows those in JetStream.

mod bounce;
mod delivery;
mod stamps;

use std::collections::VecDeque;

pub use self::bounce::Bounce;
use self::delivery::{Delivery, Source};
use self::stamps::Stamps;
use super::action::Action;
use super::context::Context;
use super::format::{Batch, Refusal, encode};
use super::input::{HeldBatch, SendOutcome, Unavailable};
use super::interval::Interval;
use super::names::Subjects;
use crate::error::{Code, Error};
use crate::proxies::{Proxies, ProxyId};
use crate::time::{Millis, Now};

/// How often JetStream is looked at, besides whenever a sender says so.
const HELD_POLL_MS: Millis = 2000;

pub struct Inbound {
    polls: Interval,
    /// What waits for `step` to be idle. It has at most one poll.
    jobs: VecDeque<Job>,
    step: Step,
    /// The live batch for whose sake JetStream is being emptied.
    behind_held: Option<LiveBatch>,
    stamps: Stamps,
}

enum Job {
    PollHeld,
    Live(LiveBatch),
}

struct LiveBatch {
    machine: String,
    batch: Batch,
    /// The subject for the answer.
    reply: Option<String>,
}

enum Step {
    Idle,
    Fetching,
    Delivering(Delivery),
    Releasing,
}

impl Inbound {
    pub fn new(now: Now) -> Self {
        Self {
            polls: Interval::new(HELD_POLL_MS, now),
            jobs: VecDeque::new(),
            step: Step::Idle,
            behind_held: None,
            stamps: Stamps::default(),
        }
    }

    pub fn deadline(&self) -> Millis {
        self.polls.deadline()
    }

    pub fn has_waiting_batch(&self) -> bool {
        self.jobs.iter().any(|job| matches!(job, Job::Live(_)))
    }

    pub fn handle_timeout(&mut self, now: Now) {
        if self.polls.tick(now) && !self.jobs.iter().any(|job| matches!(job, Job::PollHeld)) {
            self.jobs.push_back(Job::PollHeld);
        }
    }

    pub fn handle_batch(
        &mut self,
        subject: &str,
        payload: &[u8],
        reply: Option<String>,
        context: &Context,
    ) {
        if let Some(machine) = other_machine(subject, context)
            && let Ok(batch) = serde_json::from_slice(payload)
        {
            self.jobs.push_back(Job::Live(LiveBatch {
                machine,
                batch,
                reply,
            }));
        }
    }

    pub fn handle_fetched(
        &mut self,
        oldest: Result<Option<HeldBatch>, Unavailable>,
        context: &mut Context,
        now: Now,
    ) {
        match oldest {
            Ok(Some(held)) => self.start_held(held, context, now),
            Ok(None) => {
                self.step = Step::Idle;
                if let Some(live) = self.behind_held.take() {
                    self.start_live(live, context, now);
                }
            }
            Err(Unavailable) => self.abandon_held(context),
        }
    }

    pub fn handle_released(&mut self, result: Result<(), Unavailable>, context: &mut Context) {
        match result {
            Ok(()) => self.fetch(context),
            Err(Unavailable) => self.abandon_held(context),
        }
    }

    pub fn handle_proxy_opened(
        &mut self,
        proxy: ProxyId,
        result: Result<(), Error>,
        context: &mut Context,
    ) {
        if let Step::Delivering(delivery) = &mut self.step {
            delivery.handle_proxy_opened(proxy, result, context);
        }
    }

    pub fn handle_sent(&mut self, index: usize, outcome: SendOutcome, proxies: &mut Proxies) {
        if let Step::Delivering(delivery) = &mut self.step {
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
        let mut bounces = Vec::new();
        loop {
            match &mut self.step {
                Step::Fetching | Step::Releasing => return bounces,
                Step::Idle => match self.jobs.pop_front() {
                    Some(job) => self.start(job, context, now),
                    None => return bounces,
                },
                Step::Delivering(delivery) => {
                    delivery.advance(proxies, context, now);
                    if !delivery.is_done() {
                        return bounces;
                    }
                    if let Step::Delivering(done) = std::mem::replace(&mut self.step, Step::Idle) {
                        bounces.extend(self.finish(&done, context));
                    }
                }
            }
        }
    }

    fn start(&mut self, job: Job, context: &mut Context, now: Now) {
        match job {
            Job::PollHeld => {
                if context.is_connected() {
                    self.fetch(context);
                }
            }
            Job::Live(live) if live.batch.check => {
                self.behind_held = Some(live);
                self.fetch(context);
            }
            Job::Live(live) => self.start_live(live, context, now),
        }
    }

    fn start_live(&mut self, live: LiveBatch, context: &mut Context, now: Now) {
        let stamp = live.batch.stamp.as_ref();
        self.stamps.record(stamp, now);
        if self.stamps.is_overtaken(stamp, now) {
            return decline(live, context);
        }
        let source = Source::Live { reply: live.reply };
        self.step = Step::Delivering(Delivery::new(live.machine, live.batch.envelopes, source));
    }

    fn start_held(&mut self, held: HeldBatch, context: &mut Context, now: Now) {
        if let Some(machine) = other_machine(&held.subject, context)
            && let Ok(batch) = serde_json::from_slice::<Batch>(&held.payload)
        {
            self.stamps.record(batch.stamp.as_ref(), now);
            let source = Source::Held {
                subject: held.subject,
                sequence: held.sequence,
            };
            self.step = Step::Delivering(Delivery::new(machine, batch.envelopes, source));
        } else {
            self.release(held.subject, held.sequence, context);
        }
    }

    fn finish(&mut self, delivery: &Delivery, context: &mut Context) -> Vec<Bounce> {
        match delivery.source() {
            Source::Live { reply } => {
                let refusals: Vec<_> = delivery
                    .refusals()
                    .map(|refusal| refusal.map(Refusal::of))
                    .collect();
                answer(reply.clone(), &refusals, context);
                Vec::new()
            }
            Source::Held { subject, sequence } => {
                // A batch is deleted only once the broker has answered for all of it.
                let mut refusals = delivery.refusals().flatten();
                if refusals.any(|why| why.code == Code::Unconfirmed) {
                    self.abandon_held(context);
                    return Vec::new();
                }
                self.release(subject.clone(), *sequence, context);
                delivery.bounces()
            }
        }
    }

    fn fetch(&mut self, context: &mut Context) {
        self.step = Step::Fetching;
        let subjects = context.subjects().held_from_any();
        context.push(Action::FetchHeld { subjects });
    }

    fn release(&mut self, subject: String, sequence: u64, context: &mut Context) {
        self.step = Step::Releasing;
        context.push(Action::ReleaseHeld { subject, sequence });
    }

    /// Leaves what is in JetStream for a later try. No live batch may pass it.
    fn abandon_held(&mut self, context: &mut Context) {
        self.step = Step::Idle;
        if let Some(live) = self.behind_held.take() {
            decline(live, context);
        }
    }
}

fn other_machine(subject: &str, context: &Context) -> Option<String> {
    Subjects::source(subject).filter(|machine| machine != context.machine())
}

/// Answers with no outcomes. The sender then holds the batch behind the others, or tries again.
fn decline(live: LiveBatch, context: &mut Context) {
    answer(live.reply, &[], context);
}

fn answer(reply: Option<String>, refusals: &[Option<Refusal>], context: &mut Context) {
    if let Some(subject) = reply {
        let payload = encode(&refusals);
        context.push(Action::Publish { subject, payload });
    }
}
