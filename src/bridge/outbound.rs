//! Messages to other machines. Each machine has one batch in flight, which is what keeps their order.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_nats::{Request, RequestErrorKind};
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::Bridge;
use super::format::{Batch, Envelope, Peer, Refusal, Stamp, encode};
use super::nats::jetstream::JetStreamError;
use super::names::Target;
use crate::address::target::NOT_FOUND;
use crate::client::Relay;
use crate::driver::async_client::Row;
use crate::error::{Code, Error};

/// How long a message is tried for. Its sender gives up after 10 s.
const PATIENCE: Duration = Duration::from_secs(6);
/// How long a machine that is up has to answer, and one that has been silent.
const ANSWER_WAIT: [Duration; 2] = [Duration::from_secs(2), Duration::from_millis(500)];
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_BATCH: usize = 256;
const MAX_BATCH_BYTES: usize = 256 * 1024;
/// More than a batch and its headers take besides the parcels.
const ENVELOPE_BYTES: usize = 512;

/// A parcel, and how to report on it.
pub struct Item {
    ticket: Option<String>,
    parcel: Box<RawValue>,
    is_ask: bool,
    /// Whether its recipient has been seen, so that it may wait for the machine.
    is_known: bool,
    since: Instant,
}

impl Item {
    /// One that nobody waits for.
    pub fn notice(parcel: &Envelope) -> Self {
        let parcel = to_raw_value(parcel).expect("a parcel is plain data");
        Self {
            ticket: None,
            parcel,
            is_ask: false,
            is_known: true,
            since: Instant::now(),
        }
    }
}

/// What waits for each machine that has a batch in flight.
type Lanes = RefCell<BTreeMap<String, VecDeque<Item>>>;

/// Why a batch got no answer.
#[derive(Default)]
struct Setback {
    /// It may have arrived.
    is_in_doubt: bool,
    jetstream: Option<JetStreamError>,
}

impl Bridge<'_> {
    pub(super) async fn carry_out(
        &self,
        mut notices: UnboundedReceiver<(String, Item)>,
    ) -> Result<(), Error> {
        let (lanes, mut running) = (Lanes::default(), FuturesUnordered::new());
        loop {
            let items: Vec<_> = tokio::select! {
                relays = self.gateway.relays() => relays?.iter().filter_map(|relay| self.admit(relay)).collect(),
                Some(notice) = notices.recv() => vec![notice],
                Some(()) = running.next() => continue,
            };
            for (machine, item) in items {
                if !lanes.borrow().contains_key(&machine) {
                    running.push(self.empty_lane(machine.clone(), &lanes));
                }
                lanes
                    .borrow_mut()
                    .entry(machine)
                    .or_default()
                    .push_back(item);
            }
        }
    }

    /// The item for one of the broker's `relay` frames, unless it is refused here and now.
    fn admit(&self, relay: &Relay) -> Option<(String, Item)> {
        let ticket = relay.ticket.clone();
        let Some(target) = Target::parse(&relay.to).filter(|target| target.machine != self.machine)
        else {
            return self.refuse(ticket, &Code::NotFound.error(NOT_FOUND));
        };
        let parcel = Envelope {
            from: Peer::of(&Row::read(&relay.from)?),
            listed: relay.is_listed,
            to: target.local.into(),
            message: RawValue::from_string(relay.message.clone().into_string()).ok()?,
        };
        let (item, limit) = (Item::notice(&parcel), self.server.client.max_payload());
        if item.parcel.get().len() + ENVELOPE_BYTES > limit {
            let problem = format!(
                "Message is too large for another machine: the NATS server's max_payload is {limit} bytes"
            );
            return self.refuse(ticket, &Code::TooLarge.error(problem));
        }
        let (is_ask, is_known) = (relay.is_ask, relay.is_known || target.is_id);
        Some((
            target.machine,
            Item {
                ticket,
                is_ask,
                is_known,
                ..item
            },
        ))
    }

    fn refuse<T>(&self, ticket: Option<String>, why: &Error) -> Option<T> {
        self.gateway
            .settle_relays(ticket.as_deref().map(|ticket| (ticket, Some(why.clone()))));
        None
    }

    async fn empty_lane(&self, machine: String, lanes: &Lanes) {
        let mut is_silent = false;
        loop {
            let mut room = MAX_BATCH_BYTES.min(
                self.server
                    .client
                    .max_payload()
                    .saturating_sub(ENVELOPE_BYTES),
            );
            let mut fits = |item: &&Item| {
                room.checked_sub(item.parcel.get().len() + 1)
                    .map(|left| room = left)
                    .is_some()
            };
            let batch: Vec<Item> = {
                let mut lanes = lanes.borrow_mut();
                let Some(lane) = lanes.get_mut(&machine).filter(|lane| !lane.is_empty()) else {
                    return drop(lanes.remove(&machine));
                };
                let count = lane.iter().take(MAX_BATCH).take_while(&mut fits).count();
                lane.drain(..count.max(1)).collect()
            };
            // If each batch of a backlog waited for a machine that sleeps, the last senders would give up first.
            let skips_live = is_silent && batch[0].since.elapsed() >= ANSWER_WAIT[1];
            is_silent = !self.send_batch(&machine, batch, skips_live).await;
        }
    }

    /// Delivers, holds or refuses each item, and returns whether the machine has answered.
    async fn send_batch(&self, machine: &str, mut items: Vec<Item>, mut skips_live: bool) -> bool {
        self.stamp.borrow_mut().1 += 1;
        let stamp = self.stamp.borrow().clone();
        let (started, mut setback) = (items[0].since, Setback::default());
        loop {
            if self.server.is_connected() {
                if !std::mem::take(&mut skips_live)
                    && let Some(outcomes) =
                        self.send_live(machine, &stamp, &items, &mut setback).await
                {
                    self.settle(&items, outcomes);
                    return true;
                }
                // A link that was up a moment ago may be reconnecting, and what cannot be held has no other chance.
                let may_return = self.is_up(machine) && started.elapsed() < ANSWER_WAIT[0];
                let can_wait = |item: &Item| item.is_known && !item.is_ask;
                if items.iter().all(can_wait) || !may_return {
                    let urgent: Vec<_> = items.extract_if(.., |item| !can_wait(item)).collect();
                    self.fail(machine, &urgent, &setback);
                    if items.is_empty() || self.hold(machine, &stamp, &items, &mut setback).await {
                        return false;
                    }
                    if matches!(setback.jetstream, Some(JetStreamError::Absent)) && !may_return {
                        break;
                    }
                }
            }
            if started.elapsed() >= PATIENCE {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        self.fail(machine, &items, &setback);
        false
    }

    async fn send_live(
        &self,
        machine: &str,
        stamp: &Stamp,
        items: &[Item],
        setback: &mut Setback,
    ) -> Option<Vec<Option<Error>>> {
        let check = !self.in_step.borrow().contains(machine);
        let wait = ANSWER_WAIT[usize::from(!self.is_up(machine))];
        let request = Request::new()
            .payload(payload(check, stamp, items).into())
            .timeout(Some(wait));
        let answer = self
            .server
            .client
            .send_request(self.subjects.outgoing("live", machine), request)
            .await;
        setback.is_in_doubt |= answer
            .as_ref()
            .is_err_and(|error| error.kind() != RequestErrorKind::NoResponders);
        let outcomes: Vec<Option<Refusal>> = serde_json::from_slice(&answer.ok()?.payload).ok()?;
        (outcomes.len() == items.len()).then(|| {
            self.in_step.borrow_mut().insert(machine.into());
            outcomes
                .into_iter()
                .map(|refusal| refusal.map(|refusal| refusal.into_error(machine)))
                .collect()
        })
    }

    async fn hold(
        &self,
        machine: &str,
        stamp: &Stamp,
        items: &[Item],
        setback: &mut Setback,
    ) -> bool {
        self.in_step.borrow_mut().remove(machine);
        let (subject, id) = (
            self.subjects.outgoing("held", machine),
            format!("{} {}", stamp.0, stamp.1),
        );
        setback.jetstream = self
            .server
            .hold(subject, &id, payload(false, stamp, items))
            .await
            .err();
        setback.is_in_doubt |= matches!(setback.jetstream, Some(JetStreamError::Silent(_)));
        if setback.jetstream.is_none() {
            let held = format!(
                "The machine \"{machine}\" does not answer. The message is held in JetStream for up to 7 days, and \
                 will be delivered when it returns. Do not send it again."
            );
            self.settle(items, std::iter::repeat(Some(Code::Queued.error(held))));
        }
        setback.jetstream.is_none()
    }

    fn fail(&self, machine: &str, items: &[Item], setback: &Setback) {
        let silent = format!("The machine \"{machine}\" does not answer");
        let why = |item: &Item| {
            let (code, problem) = match &setback.jetstream {
                _ if !self.server.is_connected() => (
                    Code::Unreachable,
                    format!(
                        "The NATS server {} cannot be reached",
                        self.server.address()
                    ),
                ),
                _ if item.is_ask => (
                    Code::Unreachable,
                    format!("{silent}, and asks are not held"),
                ),
                _ if !item.is_known => (
                    Code::NotFound,
                    format!("{NOT_FOUND}. {silent}, and that name has not been seen there"),
                ),
                Some(JetStreamError::Refused(cause) | JetStreamError::Silent(cause)) => (
                    Code::Unreachable,
                    format!("{silent}, and JetStream could not hold the message: {cause}"),
                ),
                _ => (
                    Code::Unreachable,
                    format!("{silent}, and the NATS server has no JetStream to hold the message"),
                ),
            };
            Some(match setback.is_in_doubt {
                true => Code::Unconfirmed.error(format!(
                    "{problem}. The message may have arrived all the same"
                )),
                false => code.error(problem),
            })
        };
        self.settle(items, items.iter().map(why));
    }

    fn settle(&self, items: &[Item], outcomes: impl IntoIterator<Item = Option<Error>>) {
        let reports = items
            .iter()
            .zip(outcomes)
            .filter_map(|(item, outcome)| Some((item.ticket.as_deref()?, outcome)));
        self.gateway.settle_relays(reports);
    }
}

fn payload(check: bool, stamp: &Stamp, items: &[Item]) -> Vec<u8> {
    encode(&Batch {
        check,
        stamp: Some(stamp.clone()),
        parcels: items.iter().map(|item| &item.parcel).collect(),
    })
}
