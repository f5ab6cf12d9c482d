//! What a bridge publishes about its machine: the whole roster once and on request, then changes and signs of life.

use std::collections::BTreeSet;

use super::action::Action;
use super::context::Context;
use super::format::{Instance, Roster, Update, encode};
use super::machines::SILENCE_MS;
use crate::time::{Millis, Now, Recent};

const MIN_BEAT_MS: Millis = 2000;
/// The beat stretches with the number of machines, so that each takes in at most 67 signs of life a second.
const BEAT_MS_PER_MACHINE: Millis = 15;
/// How long a machine has to answer a request for its roster, before it is asked again.
const REQUEST_MS: Millis = 500;

pub struct Announcer {
    /// As the other machines have it.
    roster: Roster,
    /// 0 until the first roster is published.
    version: u64,
    beat_ms: Millis,
    beat_at: Millis,
    /// A bridge gives no sign of life while its broker does not answer.
    is_broker_answering: bool,
    /// When a released link was last heard.
    released_heard_at: Option<Millis>,
    /// The machines that get the whole roster after the next listing.
    requesters: BTreeSet<String>,
    /// The machines that have just been asked for theirs.
    requested: Recent<String, ()>,
}

impl Announcer {
    pub fn new(instance: Instance, now: Now) -> Self {
        Self {
            roster: Roster {
                instance,
                ..Roster::default()
            },
            version: 0,
            beat_ms: MIN_BEAT_MS,
            beat_at: now.steady,
            is_broker_answering: false,
            released_heard_at: None,
            requesters: BTreeSet::new(),
            requested: Recent::new(REQUEST_MS),
        }
    }

    pub fn instance(&self) -> &Instance {
        &self.roster.instance
    }

    pub fn deadline(&self) -> Option<Millis> {
        if !self.is_broker_answering {
            return None;
        }
        Some(self.beat_at)
    }

    /// Whether the sessions must be listed each second, though none has changed.
    pub fn needs_listings(&self, now: Now) -> bool {
        !self.is_broker_answering || self.hears_released_link(now)
    }

    pub fn handle_timeout(&mut self, other_machines: usize, context: &mut Context, now: Now) {
        if self.deadline().is_some_and(|due| due <= now.steady) {
            self.schedule_beat(other_machines, now);
            publish(encode(&self.sign_of_life()), context);
        }
    }

    /// A released link drops a machine that does not send its whole roster to all, again and again.
    pub fn handle_released_link(&mut self, now: Now) {
        self.released_heard_at = Some(now.steady);
    }

    /// A machine wants the whole roster. A listing must follow.
    pub fn handle_request(&mut self, machine: &str) {
        self.requesters.insert(machine.into());
    }

    /// A machine's whole roster has come, so a gap after it is a new one.
    pub fn handle_answer(&mut self, machine: &String) {
        self.requested.remove(machine);
    }

    /// Asks a machine for its whole roster.
    pub fn request(&mut self, machine: String, context: &mut Context, now: Now) {
        if self.requested.peek(&machine, now).is_some() {
            return;
        }
        let request = Update {
            wants_roster: true,
            ..self.sign_of_life()
        };
        context.push(Action::Publish {
            subject: context.subjects().roster_for(&machine),
            payload: encode(&request),
        });
        self.requested.insert(machine, (), now);
    }

    pub fn handle_failed_listing(&mut self) {
        self.is_broker_answering = false;
    }

    /// Publishes what a listing has found.
    pub fn announce(
        &mut self,
        roster: Roster,
        other_machines: usize,
        context: &mut Context,
        now: Now,
    ) {
        self.is_broker_answering = true;
        let roster = roster.within(context.max_payload());
        let changes = self.roster.changes_to(&roster);
        self.roster = roster;
        let is_first = self.version == 0;
        if is_first || changes.is_some() {
            self.version += 1;
        }
        if is_first || self.hears_released_link(now) {
            self.schedule_beat(other_machines, now);
            let update = Update {
                wants_roster: is_first,
                ..self.whole_roster()
            };
            publish(encode(&update), context);
            self.requesters.clear();
        } else if changes.is_some() {
            self.schedule_beat(other_machines, now);
            let mut payload = encode(&Update {
                changes,
                ..self.sign_of_life()
            });
            if payload.len() > context.max_payload() {
                payload = encode(&self.whole_roster());
            }
            publish(payload, context);
        }
        for machine in std::mem::take(&mut self.requesters) {
            context.push(Action::Publish {
                subject: context.subjects().roster_for(&machine),
                payload: encode(&self.whole_roster()),
            });
        }
    }

    pub fn say_goodbye(&self, context: &mut Context) {
        let goodbye = Roster {
            instance: self.instance().clone(),
            gone: true,
            ..Roster::default()
        };
        publish(encode(&goodbye), context);
    }

    fn hears_released_link(&self, now: Now) -> bool {
        self.released_heard_at
            .is_some_and(|heard_at| now.steady <= heard_at + SILENCE_MS)
    }

    /// Must come before each update to all, which tells the others when to expect the next.
    fn schedule_beat(&mut self, other_machines: usize, now: Now) {
        self.beat_ms = MIN_BEAT_MS.max(BEAT_MS_PER_MACHINE * (other_machines as Millis + 1));
        self.beat_at = now.steady + self.beat_ms;
    }

    fn sign_of_life(&self) -> Update {
        Update {
            instance: self.instance().clone(),
            version: Some(self.version),
            beat_ms: self.beat_ms,
            ..Update::default()
        }
    }

    fn whole_roster(&self) -> Update {
        self.sign_of_life().with_roster(&self.roster)
    }
}

fn publish(payload: Vec<u8>, context: &mut Context) {
    let subject = context.subjects().own_roster();
    context.push(Action::Publish { subject, payload });
}
