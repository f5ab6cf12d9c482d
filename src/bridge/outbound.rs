//! Messages to other machines. Each machine has one batch in flight, which is what keeps their order.

mod flight;
mod peer_queue;

use std::collections::BTreeMap;

use self::flight::{Flight, Known, QUIET_ANSWER_MS, Route, Status};
use self::peer_queue::{BATCH_OVERHEAD_BYTES, Item, Patience, PeerQueue};
use super::action::{Action, Report};
use super::context::Context;
use super::format::{Envelope, Stamp};
use super::input::{JetStreamError, NoAnswer, Relay};
use super::machines::Machines;
use super::names::Target;
use crate::address::target::NOT_FOUND;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::RelayCall;

pub struct Outbound {
    /// What waits behind the batch in flight. Between calls, `queues` and `flights` have the same machines.
    queues: BTreeMap<String, PeerQueue>,
    flights: BTreeMap<String, Flight>,
    /// By machine, as of its last finished batch. The default is left out.
    known: BTreeMap<String, Known>,
    last_stamp: Stamp,
}

impl Outbound {
    pub fn new(bridge_id: String) -> Self {
        Self {
            queues: BTreeMap::new(),
            flights: BTreeMap::new(),
            known: BTreeMap::new(),
            last_stamp: Stamp {
                bridge: bridge_id,
                number: 0,
            },
        }
    }

    /// When the next batch is tried again.
    pub fn deadline(&self) -> Option<Millis> {
        self.flights.values().filter_map(Flight::retry_at).min()
    }

    pub fn handle_relays(
        &mut self,
        relays: Vec<Relay>,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) {
        let mut idle_machines = Vec::new();
        for mut relay in relays {
            let ticket = relay.ticket.take();
            match validate(relay, context, now) {
                Ok((machine, item)) => {
                    if !self.queues.contains_key(&machine) {
                        idle_machines.push(machine.clone());
                    }
                    let queue = self.queues.entry(machine).or_default();
                    queue.push(Item { ticket, ..item });
                }
                Err(why) => {
                    if let Some(ticket) = ticket {
                        context.push(Action::Settle(vec![Report::new(ticket, Err(why))]));
                    }
                }
            }
        }
        for machine in idle_machines {
            self.advance(&machine, None, machines, context, now);
        }
    }

    /// Sends a message of the bridge's own, whose outcome nobody waits for.
    pub fn send_bounce(
        &mut self,
        machine: &str,
        envelope: &Envelope,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) {
        let queue = self.queues.entry(machine.into()).or_default();
        queue.push(Item::new(envelope, Patience::CanBeHeld, now));
        if !self.flights.contains_key(machine) {
            self.advance(machine, None, machines, context, now);
        }
    }

    pub fn handle_answer(
        &mut self,
        machine: &str,
        answer: Result<&[u8], NoAnswer>,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) {
        if let Some(flight) = self.flights.get_mut(machine) {
            let status = flight.handle_answer(answer, machines, context, now);
            self.advance(machine, Some(status), machines, context, now);
        }
    }

    pub fn handle_held(
        &mut self,
        machine: &str,
        result: Result<(), JetStreamError>,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) {
        if let Some(flight) = self.flights.get_mut(machine) {
            let status = flight.handle_held(result, context, now);
            self.advance(machine, Some(status), machines, context, now);
        }
    }

    pub fn handle_timeout(&mut self, machines: &Machines, context: &mut Context, now: Now) {
        let mut retried = Vec::new();
        for (machine, flight) in &mut self.flights {
            if flight.retry_at().is_some_and(|due| due <= now.steady) {
                retried.push((machine.clone(), flight.attempt(machines, context, now)));
            }
        }
        for (machine, status) in retried {
            self.advance(&machine, Some(status), machines, context, now);
        }
    }

    /// Starts batches until one is in flight or none is left. `latest` is `None` for a machine that was idle.
    fn advance(
        &mut self,
        machine: &str,
        mut latest: Option<Status>,
        machines: &Machines,
        context: &mut Context,
        now: Now,
    ) {
        while latest != Some(Status::InFlight) {
            if let Some(finished) = self.flights.remove(machine) {
                match finished.known() {
                    known if known == Known::default() => self.known.remove(machine),
                    known => self.known.insert(machine.into(), known),
                };
            }
            let Some(mut flight) = self.next_flight(machine, latest, context, now) else {
                self.queues.remove(machine);
                return;
            };
            latest = Some(flight.attempt(machines, context, now));
            self.flights.insert(machine.into(), flight);
        }
    }

    fn next_flight(
        &mut self,
        machine: &str,
        previous: Option<Status>,
        context: &Context,
        now: Now,
    ) -> Option<Flight> {
        let items = self
            .queues
            .get_mut(machine)?
            .take_batch(context.max_payload());
        let since = items.first()?.since;
        // If each batch of a backlog waited for a machine that sleeps, the last senders would give up first.
        let is_overdue = now.steady >= since + QUIET_ANSWER_MS;
        let route = if previous == Some(Status::Unanswered) && is_overdue {
            Route::JetStreamFirst
        } else {
            Route::LiveFirst
        };
        let known = self.known.get(machine).copied().unwrap_or_default();
        self.last_stamp.number += 1;
        let stamp = self.last_stamp.clone();
        Some(Flight::new(machine, stamp, items, since, route, known))
    }
}

/// The machine that a message is for and its place in that one's queue, unless it is refused here and now.
fn validate(relay: Relay, context: &Context, now: Now) -> Result<(String, Item), Error> {
    let target = match Target::parse(&relay.to) {
        Some(target) if target.machine != context.machine() => target,
        _ => return Err(Code::NotFound.error(NOT_FOUND)),
    };
    let patience = if relay.call == Some(RelayCall::Status) {
        Patience::Status
    } else if relay.is_ask {
        Patience::Ask
    } else if relay.is_known || target.is_proxy_id {
        Patience::CanBeHeld
    } else {
        Patience::UnknownRecipient
    };
    let envelope = Envelope {
        from: relay.from.bounded(),
        listed: relay.is_sender_listed,
        to: target.local.into(),
        message: relay.message,
        call: relay.call,
    };
    let item = Item::new(&envelope, patience, now);
    let limit = context.max_payload();
    if item.envelope.get().len() + BATCH_OVERHEAD_BYTES > limit {
        return Err(Code::TooLarge.error(format!(
            "Message is too large for another machine: the NATS server's max_payload is {limit} bytes"
        )));
    }
    Ok((target.machine, item))
}
