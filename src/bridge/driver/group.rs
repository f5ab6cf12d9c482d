//! Runs one [`Bridge`]: carries out its actions, and tells it what happens. No rule is decided here.

use std::pin::pin;
use std::rc::Rc;

use async_nats::{Message, Subscriber};
use futures_util::StreamExt as _;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep_until;
use uuid::Uuid;

use super::sessions::{PendingSend, ProxySession, Sessions};
use crate::bridge::action::Action;
use crate::bridge::input::{JetStreamError, NoAnswer, Oldest, Relay, SendOutcome, Unavailable};
use crate::bridge::local::LocalSession;
use crate::bridge::names::Subjects;
use crate::bridge::nats::{HeldMail, Nats};
use crate::bridge::{Bridge, Config};
use crate::error::Error;
use crate::os::clock;
use crate::os::environment::Environment;
use crate::proxies::ProxyId;

pub struct GroupDriver<'a> {
    bridge: Bridge,
    nats: &'a Nats,
    subjects: Subjects,
    held: Rc<HeldMail<'a>>,
    sessions: Sessions,
    /// The actions that are under way, but for a listing.
    tasks: Tasks<'a>,
    listing: Tasks<'a>,
}

pub struct Subscriptions {
    rosters: Rosters,
    batches: Subscriber,
}

struct Rosters {
    for_this_machine: Subscriber,
    for_all: Subscriber,
}

type Tasks<'a> = FuturesUnordered<LocalBoxFuture<'a, Event>>;

enum Event {
    Timeout,
    Changed,
    Roster(Message),
    Listed(Option<Vec<LocalSession>>),
    Relays(Vec<Relay>),
    Answer(String, Result<Message, NoAnswer>),
    Held(String, Result<(), JetStreamError>),
    Batch(Message),
    Fetched(Result<Oldest, Unavailable>),
    Awaited(Result<(), Unavailable>),
    Released(Result<(), Unavailable>),
    ProxyOpened(ProxyId, Result<ProxySession, Error>),
    ProxyClosed(ProxyId),
    Sent(Vec<(usize, SendOutcome)>),
    /// An action without a result is over.
    Done,
}

impl<'a> GroupDriver<'a> {
    pub async fn open(nats: &'a Nats, env: &Environment, config: Config) -> Result<Self, Error> {
        let subjects = Subjects::new(&config.group, &config.machine);
        Ok(Self {
            nats,
            held: Rc::new(HeldMail::new(nats, subjects.clone())),
            subjects,
            sessions: Sessions::open(env, &config).await?,
            bridge: Bridge::new(config, nats.state(), Box::new(Uuid::new_v4), clock::now()),
            tasks: Tasks::new(),
            listing: Tasks::new(),
        })
    }

    pub async fn subscribe(&self) -> Result<Subscriptions, Error> {
        let own = self.subjects.rosters_for_this_machine();
        Ok(Subscriptions {
            rosters: Rosters {
                for_this_machine: self.nats.subscribe(own).await?,
                for_all: self.nats.subscribe(self.subjects.rosters()).await?,
            },
            batches: self.nats.subscribe(self.subjects.live_from_any()).await?,
        })
    }

    /// Must come before [`Self::serve`], or the first live batches could pass held ones.
    pub async fn search_stream(&self) {
        self.held.search().await;
    }

    /// Ends only with an error.
    pub async fn serve(&mut self, subscriptions: Subscriptions) -> Result<(), Error> {
        let Subscriptions {
            mut rosters,
            mut batches,
        } = subscriptions;
        self.spawn_with_held(async |held| {
            held.serve().await;
            Event::Done
        });
        let mut timer = pin!(sleep_until(clock::instant(0)));
        loop {
            let deadline = clock::instant(self.bridge.poll_timeout());
            if timer.deadline() != deadline {
                timer.as_mut().reset(deadline);
            }
            let event = tokio::select! {
                () = &mut timer => Event::Timeout,
                Some(event) = self.tasks.next() => event,
                Some(event) = roster_or_listing(&mut rosters, &mut self.listing) => event,
                Some(batch) = batches.next(), if self.bridge.wants_batch() => Event::Batch(batch),
                relays = self.sessions.relays() => Event::Relays(relays?),
                changed = self.sessions.changed() => changed.map(|()| Event::Changed)?,
            };
            self.handle(event)?;
            self.start_actions();
        }
    }

    /// Abandons all that is under way, and tells the other machines.
    pub async fn say_goodbye(&mut self) {
        self.tasks.clear();
        self.bridge.handle_stop();
        self.start_actions();
        while self.tasks.next().await.is_some() {}
    }

    fn handle(&mut self, event: Event) -> Result<(), Error> {
        let now = clock::now();
        let bridge = &mut self.bridge;
        bridge.handle_server(self.nats.state());
        match event {
            Event::Timeout => bridge.handle_timeout(now),
            Event::Changed => bridge.handle_change(),
            Event::Roster(roster) => bridge.handle_roster(&roster.subject, &roster.payload, now)?,
            Event::Listed(sessions) => bridge.handle_listing(sessions, now),
            Event::Relays(relays) => bridge.handle_relays(relays, now),
            Event::Answer(machine, Ok(answer)) => {
                bridge.handle_answer(&machine, Ok(&answer.payload), now);
            }
            Event::Answer(machine, Err(why)) => bridge.handle_answer(&machine, Err(why), now),
            Event::Held(machine, result) => bridge.handle_held(&machine, result, now),
            Event::Batch(batch) => {
                let reply = batch.reply.map(|subject| subject.into_string());
                bridge.handle_batch(&batch.subject, &batch.payload, reply, now);
            }
            Event::Fetched(oldest) => bridge.handle_fetched(oldest, now),
            Event::Awaited(result) => bridge.handle_awaited(result, now),
            Event::Released(result) => bridge.handle_released(result, now),
            Event::ProxyOpened(proxy, Ok(session)) => {
                bridge.handle_proxy_opened(proxy, Ok(()), now);
                self.sessions.insert_proxy(proxy, session.clone());
                self.spawn(async move {
                    session.ended().await;
                    Event::ProxyClosed(proxy)
                });
            }
            Event::ProxyOpened(proxy, Err(why)) => bridge.handle_proxy_opened(proxy, Err(why), now),
            Event::ProxyClosed(proxy) => {
                bridge.handle_proxy_closed(proxy);
                self.sessions.remove_proxy(proxy);
            }
            Event::Sent(outcomes) => {
                for (index, outcome) in outcomes {
                    bridge.handle_sent(index, outcome, now);
                }
            }
            Event::Done => {}
        }
        Ok(())
    }

    fn start_actions(&mut self) {
        let mut sends = Vec::new();
        while let Some(action) = self.bridge.poll_action() {
            self.start(action, &mut sends);
        }
        // One task awaits all sends in turn. With a task for each, every answer would wake them all.
        if !sends.is_empty() {
            self.spawn(async move {
                let mut outcomes = Vec::with_capacity(sends.len());
                for (index, send) in sends {
                    outcomes.push((index, send.outcome().await));
                }
                Event::Sent(outcomes)
            });
        }
    }

    fn start(&mut self, action: Action, sends: &mut Vec<(usize, PendingSend)>) {
        let nats = self.nats;
        match action {
            Action::Publish { subject, payload } => self.spawn(async move {
                nats.publish(subject, payload).await;
                Event::Done
            }),
            Action::Request {
                machine,
                subject,
                payload,
                timeout,
            } => self.spawn(async move {
                Event::Answer(machine, nats.request(subject, payload, timeout).await)
            }),
            Action::Hold {
                machine,
                subject,
                id,
                payload,
            } => self.spawn_with_held(async move |held| {
                Event::Held(machine, held.hold(&subject, &id, &payload).await)
            }),
            Action::FetchHeld => {
                self.spawn_with_held(async |held| Event::Fetched(held.oldest().await));
            }
            Action::AwaitHeld => {
                self.spawn_with_held(async |held| Event::Awaited(held.await_batch().await));
            }
            Action::ReleaseHeld { subject, sequence } => self.spawn_with_held(async move |held| {
                Event::Released(held.release(&subject, sequence).await)
            }),
            Action::List => {
                let listing = self.sessions.list();
                self.listing
                    .push(Box::pin(async move { Event::Listed(listing.await) }));
            }
            Action::SetStatus(status) => self.sessions.set_status(status),
            Action::Settle(reports) => self.sessions.settle(&reports),
            Action::EndAsk {
                asker,
                message_id,
                why,
            } => self.sessions.end_ask(&asker, &message_id, &why),
            Action::OpenProxy {
                proxy,
                registration,
            } => {
                let opening = self.sessions.open_proxy(registration);
                self.spawn(async move { Event::ProxyOpened(proxy, opening.await) });
            }
            Action::UpdateProxy { proxy, presence } => self.sessions.update_proxy(proxy, presence),
            Action::CloseProxy(proxy) => self.sessions.close_proxy(proxy),
            Action::Send {
                proxy,
                index,
                to,
                message,
                call,
            } => sends.push((index, self.sessions.send(proxy, &to, &message, call))),
        }
    }

    fn spawn_with_held(&self, task: impl AsyncFnOnce(&HeldMail<'a>) -> Event + 'a) {
        let held = Rc::clone(&self.held);
        self.spawn(async move { task(&held).await });
    }

    fn spawn(&self, task: impl Future<Output = Event> + 'a) {
        self.tasks.push(Box::pin(task));
    }
}

/// Rosters come first, as [`Bridge::handle_listing`] requires. A whole one comes before the changes that follow it.
async fn roster_or_listing(rosters: &mut Rosters, listing: &mut Tasks<'_>) -> Option<Event> {
    tokio::select! {
        biased;
        Some(roster) = rosters.for_this_machine.next() => Some(Event::Roster(roster)),
        Some(roster) = rosters.for_all.next() => Some(Event::Roster(roster)),
        Some(listed) = listing.next() => Some(listed),
        else => None,
    }
}
