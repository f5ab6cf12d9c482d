//! What `intercom link` runs: it joins groups of this machine with the same groups elsewhere, through a NATS server.
//!
//! Each group has a [`Bridge`], a state machine without I/O, clock or randomness. It publishes the group's local
//! sessions, keeps a proxy session at the broker for each remote one, and carries messages both ways. What happens goes
//! in by `handle_*`, and what is to be done comes out by `poll_*`. Only `driver` and `nats` do I/O.

mod action;
mod announcer;
mod context;
mod cycles;
mod driver;
mod format;
mod inbound;
mod input;
mod interval;
mod listings;
mod local;
mod machines;
mod names;
mod nats;
mod outbound;
#[cfg(test)]
mod tests;

use uuid::Uuid;

use self::action::Action;
use self::announcer::Announcer;
use self::context::Context;
use self::cycles::Cycles;
pub use self::driver::run;
use self::format::{Instance, Update};
use self::inbound::Inbound;
use self::input::{JetStreamError, NoAnswer, Oldest, Relay, SendOutcome, ServerState, Unavailable};
use self::interval::Interval;
use self::listings::{Listings, Purpose};
use self::local::{LocalSession, LocalSessions};
use self::machines::{Applied, Machines};
pub use self::names::machine_name;
use self::names::{Subjects, name_in_use};
pub use self::nats::{Access, StreamOptions};
use self::outbound::Outbound;
use crate::error::Error;
use crate::proxies::{Proxies, ProxyId};
use crate::time::{Millis, Now};

/// How often a bridge looks whether a listing is needed, and whether proxy sessions are to be closed or replaced.
const TICK_MS: Millis = 1000;

/// Which bridge this is.
struct Config {
    machine: String,
    group: String,
    instance: Instance,
    /// The NATS server's host and port, for messages to people.
    server_address: String,
}

/// The rules by which one group of this machine is joined with the same group elsewhere.
struct Bridge {
    context: Context,
    ticks: Interval,
    announcer: Announcer,
    machines: Machines,
    listings: Listings,
    cycles: Cycles,
    proxies: Proxies,
    outbound: Outbound,
    inbound: Inbound,
    /// Whether something has happened that can change the roster without the broker saying so.
    may_have_changed: bool,
    /// What the bridge session's status last said: whether the server was connected, and how many machines were up.
    status: Option<(bool, usize)>,
}

impl Bridge {
    /// A bridge whose first timeout is due at once. It takes its stamps and its proxy sessions' ids from `new_id`.
    fn new(
        config: Config,
        server: ServerState,
        mut new_id: Box<dyn FnMut() -> Uuid>,
        now: Now,
    ) -> Self {
        Self {
            ticks: Interval::new(TICK_MS, now),
            announcer: Announcer::new(config.instance.clone(), now),
            machines: Machines::default(),
            listings: Listings::default(),
            cycles: Cycles::default(),
            outbound: Outbound::new(new_id().to_string()),
            context: Context::new(&config, server, new_id),
            proxies: Proxies::default(),
            inbound: Inbound::new(now),
            may_have_changed: false,
            status: None,
        }
    }

    /// The next thing to do. Actions must be started in this order.
    fn poll_action(&mut self) -> Option<Action> {
        self.context.poll_action()
    }

    /// When [`Self::handle_timeout`] is due.
    fn poll_timeout(&self) -> Millis {
        let others = [
            self.announcer.deadline(),
            self.listings.deadline(),
            self.outbound.deadline(),
        ];
        let next = self.ticks.deadline().min(self.inbound.deadline());
        others.into_iter().flatten().fold(next, Millis::min)
    }

    /// False while a live batch waits for its turn. Further ones are then best left with NATS, which bounds them.
    fn wants_batch(&self) -> bool {
        !self.inbound.is_full()
    }

    fn handle_timeout(&mut self, now: Now) {
        if self.ticks.tick(now) {
            self.tick(now);
        }
        self.announcer
            .handle_timeout(self.machines.count(), &mut self.context, now);
        self.listings.handle_timeout(now);
        self.start_listing();
        self.outbound
            .handle_timeout(&self.machines, &mut self.context, now);
        self.inbound.handle_timeout(&self.context, now);
        self.advance_inbound(now);
    }

    /// The state of the connection to NATS. It starts nothing, and every later decision goes by it.
    fn handle_server(&mut self, server: ServerState) {
        self.context.set_server(server);
    }

    /// `intercom link` is ending.
    fn handle_stop(&mut self) {
        self.announcer.say_goodbye(&mut self.context);
    }
}

/// Who is on which machine.
impl Bridge {
    /// A local session has come, changed or gone.
    fn handle_change(&mut self) {
        self.listings.handle_change();
        self.start_listing();
    }

    /// A message on [`Subjects::rosters`] or [`Subjects::rosters_for_this_machine`]. An error means that this bridge
    /// must give up its machine's name.
    fn handle_roster(&mut self, subject: &str, payload: &[u8], now: Now) -> Result<(), Error> {
        let Some(machine) = Subjects::source(subject) else {
            return Ok(());
        };
        let Ok(update) = serde_json::from_slice::<Update>(payload) else {
            return Ok(());
        };
        if update.version.is_none() && !update.gone {
            if update.sessions.is_none() {
                return Ok(());
            }
            self.announcer.handle_released_link(now);
            if !self.machines.has_instance(&machine, &update.instance) {
                self.listings.request(Purpose::Greeting);
            }
        }
        if machine == self.context.machine() {
            // Two processes that start at one moment both find the name free.
            if !update.gone && update.instance < *self.announcer.instance() {
                return Err(name_in_use(&machine));
            }
        } else if !update.gone {
            self.update_machine(machine, update, now);
        } else if self.machines.has_instance(&machine, &update.instance) {
            self.listings.request(Purpose::Goodbye {
                machine,
                instance: update.instance,
            });
        }
        self.start_listing();
        self.update_status();
        Ok(())
    }

    /// The result of [`Action::List`]: `None` if the broker did not answer.
    ///
    /// Rosters that have piled up must be handed in before this, which is where a machine is found to be silent.
    fn handle_listing(&mut self, sessions: Option<Vec<LocalSession>>, now: Now) {
        let Some(purpose) = self.listings.finish(now) else {
            return;
        };
        let local = sessions.map(|sessions| LocalSessions::new(self.context.machine(), sessions));
        if let Some(local) = &local {
            let roster = local.roster(self.announcer.instance());
            self.announcer
                .announce(roster, self.machines.count(), &mut self.context, now);
            // Waits that are published must be watched, so that their end is published too.
            self.may_have_changed |= !local.edges().is_empty();
        } else {
            self.announcer.handle_failed_listing();
        }
        match purpose {
            Purpose::Change | Purpose::Greeting => {}
            Purpose::Check => {
                if let Some(local) = &local {
                    self.drop_silent_machines(local, now);
                    self.check_cycles(local, now);
                }
            }
            Purpose::Goodbye { machine, instance } => {
                self.machines.remove_instance(&machine, &instance);
                if let Some(local) = &local {
                    self.context
                        .extend(local.end_asks_to(&machine, "its link was stopped"));
                }
                self.follow_roster(&machine, now);
            }
        }
        self.start_listing();
        self.update_status();
    }

    /// The result of [`Action::OpenProxy`].
    fn handle_proxy_opened(&mut self, proxy: ProxyId, result: Result<(), Error>, now: Now) {
        self.proxies
            .handle_opened(proxy, &result, &mut self.context, now);
        self.inbound
            .handle_proxy_opened(proxy, result, &mut self.context);
        self.advance_inbound(now);
    }

    /// An open proxy session has ended.
    fn handle_proxy_closed(&mut self, proxy: ProxyId) {
        self.proxies.handle_closed(proxy);
    }

    /// At rest, this does nothing for each session.
    fn tick(&mut self, now: Now) {
        if std::mem::take(&mut self.may_have_changed)
            || self.announcer.needs_listings(now)
            || self.listings.is_overdue(now)
            || self.machines.has_silent(now)
        {
            self.listings.request(Purpose::Check);
        }
        for machine in self.proxies.take_incomplete() {
            // The broker may have been replaced, and not all of its sessions come back.
            self.listings.request(Purpose::Check);
            self.follow_roster(&machine, now);
        }
        self.proxies.close_unneeded(&mut self.context, now);
        self.update_status();
    }

    fn update_machine(&mut self, machine: String, update: Update, now: Now) {
        if update.wants_roster {
            self.announcer.handle_request(&machine);
            self.listings.request(Purpose::Greeting);
        }
        if update.sessions.is_some() {
            self.announcer.handle_answer(&machine);
        }
        match self.machines.apply(&machine, update, now) {
            Applied::SameSessions => {}
            Applied::NewSessions => self.follow_roster(&machine, now),
            Applied::Gap => self.announcer.request(machine, &mut self.context, now),
        }
    }

    /// Makes a machine's proxy sessions those of its roster, or none if it is down.
    fn follow_roster(&mut self, machine: &str, now: Now) {
        let sessions = self.machines.sessions(machine).unwrap_or_default();
        self.proxies
            .follow(machine, sessions, &mut self.context, now);
    }

    /// The asks to a machine's sessions are told why it has gone before its proxy sessions close.
    fn drop_silent_machines(&mut self, local: &LocalSessions, now: Now) {
        for (machine, silence) in self.machines.remove_silent(now) {
            let cause = if self.context.is_connected() {
                format!("nothing has been heard from it for {} s", silence / 1000)
            } else {
                let server = self.context.server_address();
                format!("the NATS server {server} cannot be reached")
            };
            self.context.extend(local.end_asks_to(&machine, &cause));
            self.follow_roster(&machine, now);
        }
    }

    fn check_cycles(&mut self, local: &LocalSessions, now: Now) {
        self.context
            .extend(self.cycles.check(local, &self.machines, now));
        for machine in self.cycles.witnesses(&self.machines) {
            self.announcer.request(machine, &mut self.context, now);
        }
    }

    fn start_listing(&mut self) {
        if self.listings.start_next() {
            self.context.push(Action::List);
        }
    }

    fn update_status(&mut self) {
        let state = (self.context.is_connected(), self.machines.count());
        if self.status.replace(state) == Some(state) {
            return;
        }
        let server = self.context.server_address();
        let status = match state {
            (false, _) => format!("reconnecting to {server}"),
            (true, 1) => format!("connected to {server}, 1 other machine"),
            (true, others) => format!("connected to {server}, {others} other machines"),
        };
        self.context.push(Action::SetStatus(status));
    }
}

/// Messages to other machines.
impl Bridge {
    /// Messages that the broker has passed on. Those that come together can share a batch.
    fn handle_relays(&mut self, relays: Vec<Relay>, now: Now) {
        self.may_have_changed |= relays.iter().any(|relay| relay.is_ask);
        self.outbound
            .handle_relays(relays, &self.machines, &mut self.context, now);
    }

    /// The result of [`Action::Request`].
    fn handle_answer(&mut self, machine: &str, answer: Result<&[u8], NoAnswer>, now: Now) {
        self.outbound
            .handle_answer(machine, answer, &self.machines, &mut self.context, now);
    }

    /// The result of [`Action::Hold`].
    fn handle_held(&mut self, machine: &str, result: Result<(), JetStreamError>, now: Now) {
        self.outbound
            .handle_held(machine, result, &self.machines, &mut self.context, now);
    }
}

/// Messages from other machines.
impl Bridge {
    /// A request on [`Subjects::live_from_any`], which is answered on the subject `reply`.
    fn handle_batch(&mut self, subject: &str, payload: &[u8], reply: Option<String>, now: Now) {
        self.inbound
            .handle_batch(subject, payload, reply, &self.context, now);
        self.advance_inbound(now);
    }

    /// The result of [`Action::FetchHeld`].
    fn handle_fetched(&mut self, oldest: Result<Oldest, Unavailable>, now: Now) {
        self.inbound.handle_fetched(oldest, &mut self.context, now);
        self.advance_inbound(now);
    }

    /// The result of [`Action::ReleaseHeld`].
    fn handle_released(&mut self, result: Result<(), Unavailable>, now: Now) {
        self.inbound.handle_released(result, &mut self.context, now);
        self.advance_inbound(now);
    }

    /// The result of [`Action::AwaitHeld`].
    fn handle_awaited(&mut self, result: Result<(), Unavailable>, now: Now) {
        self.inbound.handle_awaited(result, now);
    }

    /// The result of [`Action::Send`].
    fn handle_sent(&mut self, index: usize, outcome: SendOutcome, now: Now) {
        self.inbound.handle_sent(index, outcome, &mut self.proxies);
        self.advance_inbound(now);
    }

    fn advance_inbound(&mut self, now: Now) {
        let bounces = self
            .inbound
            .advance(&mut self.proxies, &mut self.context, now);
        for bounce in bounces {
            self.outbound.send_bounce(
                &bounce.machine,
                &bounce.envelope,
                &self.machines,
                &mut self.context,
                now,
            );
        }
    }
}
