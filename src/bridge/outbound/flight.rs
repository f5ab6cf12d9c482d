//! One batch on its way. It is tried live and then in JetStream, until each message is delivered, held or refused.

use serde_json::value::RawValue;

use super::peer_queue::{Item, Patience};
use crate::address::target::NOT_FOUND;
use crate::bridge::action::{Action, Report};
use crate::bridge::context::Context;
use crate::bridge::format::{Answer, Batch, Outcome, Stamp, WrongTime, encode};
use crate::bridge::input::{JetStreamError, NoAnswer};
use crate::bridge::machines::Machines;
use crate::error::{Code, Error};
use crate::time::{Millis, Now, WEEK_MS, in_words};

/// How long a message is tried for. Its sender gives up after 10 s.
const GIVE_UP_MS: Millis = 6000;
/// How long a machine that is up has to answer.
const ANSWER_MS: Millis = 2000;
/// How long a machine that has been silent has to answer.
pub const QUIET_ANSWER_MS: Millis = 500;
const RETRY_PAUSE_MS: Millis = 100;
/// By how much a machine's clock may be slower than it is taken to be.
const CLOCK_TOLERANCE_MS: Millis = 250;

pub struct Flight {
    machine: String,
    stamp: Stamp,
    /// The messages that have no outcome yet.
    items: Vec<Item>,
    /// When the bridge got the oldest message.
    since: Millis,
    route: Route,
    known: Known,
    /// Set during the pause between two attempts.
    retry_at: Option<Millis>,
    /// Whether the machine counted as reconnecting when the latest live attempt failed.
    may_return: bool,
    /// Whether an attempt without an answer may have arrived.
    is_in_doubt: bool,
    /// Why the latest attempt to hold the batch failed.
    jetstream_error: Option<JetStreamError>,
}

/// How the next attempt starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    LiveFirst,
    JetStreamFirst,
}

/// What one batch to a machine passes on to the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Known {
    order: Order,
    /// How many milliseconds its wall clock is ahead of this machine's.
    clock_lead: i64,
}

/// Whether the receiver must empty JetStream before it takes a live batch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Order {
    InStep,
    /// This bridge has held nothing for the machine, but an earlier one may have.
    #[default]
    Unknown,
    /// The batch with this number is in JetStream, or may be.
    Behind(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    InFlight,
    /// The machine has given each message's outcome.
    Answered,
    /// Each message is held or refused.
    Unanswered,
}

impl Flight {
    pub fn new(
        machine: &str,
        stamp: Stamp,
        items: Vec<Item>,
        since: Millis,
        route: Route,
        known: Known,
    ) -> Self {
        Self {
            machine: machine.into(),
            stamp,
            items,
            since,
            route,
            known,
            retry_at: None,
            may_return: false,
            is_in_doubt: false,
            jetstream_error: None,
        }
    }

    /// When [`Self::attempt`] is due again.
    pub fn retry_at(&self) -> Option<Millis> {
        self.retry_at
    }

    pub fn known(&self) -> Known {
        self.known
    }

    pub fn attempt(&mut self, machines: &Machines, context: &mut Context, now: Now) -> Status {
        self.retry_at = None;
        if !context.is_connected() {
            return self.pause(context, now);
        }
        if self.route == Route::JetStreamFirst {
            self.route = Route::LiveFirst;
            return self.fall_back(machines, context, now);
        }
        let timeout = if machines.is_up(&self.machine) {
            ANSWER_MS
        } else {
            QUIET_ANSWER_MS
        };
        let time_there = now.unix.saturating_add_signed(self.known.clock_lead);
        let from = time_there.saturating_sub(CLOCK_TOLERANCE_MS);
        let batch = Batch {
            window: Some((from, time_there.saturating_add(timeout))),
            ..self.batch(self.known.order)
        };
        context.push(Action::Request {
            machine: self.machine.clone(),
            subject: context.subjects().live_to(&self.machine),
            payload: encode(&batch),
            timeout,
        });
        Status::InFlight
    }

    pub fn handle_answer(
        &mut self,
        answer: Result<&[u8], NoAnswer>,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) -> Status {
        if answer == Err(NoAnswer::Lost) {
            self.is_in_doubt = true;
        }
        // A receiver that cannot take the batch in order answers with no outcomes.
        if let Ok(payload) = answer
            && let Ok(answers) = serde_json::from_slice::<Vec<Option<Answer>>>(payload)
            && answers.len() == self.items.len()
        {
            self.known.order = Order::InStep;
            let outcomes = answers
                .into_iter()
                .map(|answer| answer.map_or(Ok(None), |it| it.into_outcome(&self.machine)));
            settle(std::mem::take(&mut self.items), outcomes, context);
            return Status::Answered;
        }
        if let Ok(payload) = answer
            && let Ok(WrongTime { clock }) = serde_json::from_slice(payload)
        {
            self.known.clock_lead = clock.wrapping_sub(now.unix).cast_signed();
            return self.pause(context, now);
        }
        self.fall_back(machines, context, now)
    }

    pub fn handle_held(
        &mut self,
        result: Result<(), JetStreamError>,
        context: &mut Context,
        now: Now,
    ) -> Status {
        match result {
            // Cancellations pass earlier batches, so their arrival says nothing of those.
            Ok(()) | Err(JetStreamError::Silent(_)) if self.has_cancels() => {
                if self.known.order == Order::InStep {
                    self.known.order = Order::Unknown;
                }
            }
            Ok(()) | Err(JetStreamError::Silent(_)) => {
                self.known.order = Order::Behind(self.stamp.number)
            }
            Err(JetStreamError::Absent) if self.known.order != Order::InStep => {
                self.known.order = Order::Unknown
            }
            Err(_) => {}
        }
        let Err(error) = result else {
            let items = std::mem::take(&mut self.items);
            let reports = items.into_iter().filter_map(|item| self.report_held(item));
            context.push(Action::Settle(reports.collect()));
            return Status::Unanswered;
        };
        if matches!(error, JetStreamError::Silent(_)) {
            self.is_in_doubt = true;
        }
        let is_hopeless = matches!(error, JetStreamError::Absent) && !self.may_return;
        self.jetstream_error = Some(error);
        if is_hopeless {
            return self.give_up(context);
        }
        self.pause(context, now)
    }

    /// Turns to JetStream, because the machine has not taken the batch live.
    fn fall_back(&mut self, machines: &Machines, context: &mut Context, now: Now) -> Status {
        // A machine that was up a moment ago may be reconnecting, and what cannot be held has no other chance.
        self.may_return = machines.is_up(&self.machine) && now.steady < self.since + ANSWER_MS;
        if self.may_return && !self.items.iter().all(Item::can_be_held) {
            return self.pause(context, now);
        }
        let urgent = self.items.extract_if(.., |item| !item.can_be_held());
        let urgent = urgent.collect();
        self.refuse(urgent, context);
        if self.items.is_empty() {
            return Status::Unanswered;
        }
        // JetStream keeps its batches in order by itself.
        let mut batch = self.batch(Order::InStep);
        batch.held_at = Some(now.unix);
        let subject = if self.has_cancels() {
            batch.stamp = None;
            context.subjects().held_cancel_for(&self.machine)
        } else {
            context.subjects().held_for(&self.machine)
        };
        context.push(Action::Hold {
            machine: self.machine.clone(),
            subject,
            id: format!("{} {}", self.stamp.bridge, self.stamp.number),
            payload: encode(&batch),
        });
        Status::InFlight
    }

    fn has_cancels(&self) -> bool {
        self.items.first().is_some_and(|item| item.is_cancel)
    }

    fn report_held(&self, item: Item) -> Option<Report> {
        let lifetime = item.lifetime.min(WEEK_MS);
        let notice = format!(
            "The machine \"{}\" does not answer. The message is held in JetStream for up to {}, and \
             will be delivered when it returns. Do not send it again.",
            self.machine,
            in_words(lifetime)
        );
        Some(Report {
            ticket: item.ticket?,
            outcome: Err(Code::Queued.error(notice)),
            held_for: Some(lifetime),
        })
    }

    fn pause(&mut self, context: &mut Context, now: Now) -> Status {
        if now.steady >= self.since + GIVE_UP_MS {
            return self.give_up(context);
        }
        self.retry_at = Some(now.steady + RETRY_PAUSE_MS);
        Status::InFlight
    }

    fn give_up(&mut self, context: &mut Context) -> Status {
        let items = std::mem::take(&mut self.items);
        self.refuse(items, context);
        Status::Unanswered
    }

    fn refuse(&self, items: Vec<Item>, context: &mut Context) {
        let outcomes: Vec<_> = items
            .iter()
            .map(|item| Err(self.refusal(item, context)))
            .collect();
        settle(items, outcomes, context);
    }

    fn refusal(&self, item: &Item, context: &Context) -> Error {
        let cause = self.cause_of_refusal(item, context);
        if self.is_in_doubt && item.patience != Patience::Status {
            return Code::Unconfirmed.error(format!(
                "{cause}. The message may have arrived all the same"
            ));
        }
        cause
    }

    fn cause_of_refusal(&self, item: &Item, context: &Context) -> Error {
        if !context.is_connected() {
            let server = context.server_address();
            return Code::Unreachable.error(format!("The NATS server {server} cannot be reached"));
        }
        let silent = format!("The machine \"{}\" does not answer", self.machine);
        match item.patience {
            Patience::Status => Code::Unreachable.error(silent),
            Patience::Ask => Code::Unreachable.error(format!("{silent}, and asks are not held")),
            Patience::UnknownRecipient => Code::NotFound.error(format!(
                "{NOT_FOUND}. {silent}, and that name has not been seen there"
            )),
            Patience::CanBeHeld => Code::Unreachable.error(match &self.jetstream_error {
                Some(JetStreamError::Refused(cause) | JetStreamError::Silent(cause)) => {
                    format!("{silent}, and JetStream could not hold the message: {cause}")
                }
                Some(JetStreamError::Absent) | None => {
                    format!("{silent}, and the NATS server has no JetStream to hold the message. On a leaf node, start `intercom link` with --stream-domain")
                }
            }),
        }
    }

    fn batch(&self, order: Order) -> Batch<&RawValue> {
        Batch {
            check: order != Order::InStep,
            last_held: match order {
                Order::InStep => None,
                Order::Unknown => Some(0),
                Order::Behind(number) => Some(number),
            },
            held_at: None,
            window: None,
            stamp: Some(self.stamp.clone()),
            envelopes: self.items.iter().map(|item| &*item.envelope).collect(),
        }
    }
}

/// Reports each item's outcome, if its sender waits for that.
fn settle(items: Vec<Item>, outcomes: impl IntoIterator<Item = Outcome>, context: &mut Context) {
    let mut reports = Vec::with_capacity(items.len());
    for (item, outcome) in items.into_iter().zip(outcomes) {
        if let Some(ticket) = item.ticket {
            reports.push(Report::new(ticket, outcome));
        }
    }
    if !reports.is_empty() {
        context.push(Action::Settle(reports));
    }
}
