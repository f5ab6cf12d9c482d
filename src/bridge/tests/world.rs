//! Bridges with a fake NATS server and fake brokers. Nothing takes time but a timeout.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::fixtures::{CONNECTED, config, session};
use crate::bridge::Bridge;
use crate::bridge::action::{Action, ProxyPresence};
use crate::bridge::format::Update;
use crate::bridge::input::{
    HeldBatch, JetStreamError, NoAnswer, Oldest, Relay, SendOutcome, Unavailable,
};
use crate::bridge::local::LocalSession;
use crate::bridge::names::Subjects;
use crate::error::{Code, Error};
use crate::proxies::ProxyId;
use crate::testing::{at, ids};
use crate::time::{Millis, Now};

pub const LAPTOP: usize = 0;
pub const BOX: usize = 1;
pub const CLOUD: usize = 2;

#[derive(Default)]
pub struct World {
    pub hosts: Vec<Host>,
    pub time: Millis,
    pub stream: Vec<HeldBatch>,
    /// What each attempt to store a batch gets.
    pub hold_error: Option<JetStreamError>,
    pub is_stream_unreadable: bool,
    pub is_stream_read_only: bool,
    /// Whether a bridge that looks for its batches is told that there is no stream.
    pub is_stream_out_of_sight: bool,
    /// Without consumers, a bridge must poll.
    pub has_consumers: bool,
    /// How many of the next answers to live batches never arrive.
    pub answers_to_lose: usize,
    /// All that has been published about presence.
    pub rosters: Vec<Update>,
    held_ids: BTreeSet<String>,
    /// The open requests, by the subject for their answer.
    requests: BTreeMap<String, Request>,
    sequence: u64,
}

struct Request {
    from: usize,
    machine: String,
    deadline: Millis,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    On,
    /// The connection is open, and what arrives is read on waking.
    Asleep,
    Off,
}

/// A machine: its bridge, and what its broker has.
pub struct Host {
    pub bridge: Bridge,
    pub power: Power,
    /// How far its wall clock is ahead.
    pub clock_lead: i64,
    pub sessions: Vec<LocalSession>,
    /// The id of each message that has reached the broker. Repeats are kept, though a real broker drops them.
    pub received: Vec<String>,
    pub outcomes: BTreeMap<String, Option<Error>>,
    pub ended_asks: Vec<Error>,
    pub status: String,
    pub listings: usize,
    pub fetches: usize,
    pub failure: Option<Error>,
    name: String,
    is_awaiting: bool,
    proxies: BTreeMap<ProxyId, ProxyPresence>,
    unread: VecDeque<Packet>,
}

struct Packet {
    subject: String,
    payload: Vec<u8>,
    reply: Option<String>,
}

impl Host {
    pub fn proxy_names(&self) -> Vec<&str> {
        let proxies = self.proxies.values();
        proxies.filter_map(|proxy| proxy.name.as_deref()).collect()
    }

    /// The code that a sender was given, or `DELIVERED`, or `PENDING`.
    pub fn outcome(&self, ticket: &str) -> &str {
        match self.outcomes.get(ticket) {
            Some(Some(refusal)) => refusal.code.name(),
            Some(None) => "DELIVERED",
            None => "PENDING",
        }
    }

    fn now(&self, time: Millis) -> Now {
        let now = at(time);
        let unix = now.unix.saturating_add_signed(self.clock_lead);
        Now { unix, ..now }
    }

    fn oldest<'a>(&self, stream: &'a [HeldBatch]) -> Option<&'a HeldBatch> {
        let subjects = Subjects::new("default", &self.name).held_from_any();
        let prefix = subjects.trim_end_matches('>');
        stream.iter().find(|held| held.subject.starts_with(prefix))
    }

    fn hears(&self, subject: &str) -> bool {
        let subjects = Subjects::new("default", &self.name);
        let pattern = format!("{}.*", subject.rsplit_once('.').unwrap().0);
        pattern == subjects.rosters() || pattern == subjects.rosters_for_this_machine()
    }

    fn deliver(&mut self, to: &str, message: &str) -> SendOutcome {
        let mut peers = self.sessions.iter().map(|session| &session.peer);
        if !peers.any(|peer| peer.id == to || peer.name.as_deref() == Some(to)) {
            return SendOutcome::Refused(Code::NotFound.error("Session not found"));
        }
        let message: serde_json::Value = serde_json::from_str(message).unwrap();
        self.received.push(message["id"].as_str().unwrap().into());
        SendOutcome::Delivered(None)
    }
}

impl World {
    /// alice on the laptop and bob on the box, who have met.
    pub fn pair() -> Self {
        let mut world = Self::default();
        world.start("laptop", "alice");
        world.start("box", "bob");
        world
    }

    pub fn start(&mut self, machine: &str, session_name: &str) {
        let number = self.hosts.len() as u64;
        let config = config(machine, number);
        self.hosts.push(Host {
            bridge: Bridge::new(config, CONNECTED, ids(number), at(self.time)),
            power: Power::On,
            clock_lead: 0,
            sessions: vec![session(session_name)],
            received: Vec::new(),
            outcomes: BTreeMap::new(),
            ended_asks: Vec::new(),
            status: String::new(),
            listings: 0,
            fetches: 0,
            is_awaiting: false,
            failure: None,
            name: machine.into(),
            proxies: BTreeMap::new(),
            unread: VecDeque::new(),
        });
        self.pass(0);
    }

    /// The laptop's broker passes these on together.
    pub fn send(&mut self, relays: impl IntoIterator<Item = Relay>) {
        let bridge = &mut self.hosts[LAPTOP].bridge;
        bridge.handle_relays(relays.into_iter().collect(), at(self.time));
        self.pass(0);
    }

    pub fn pass(&mut self, duration: Millis) {
        let end = self.time + duration;
        loop {
            while self.step() {}
            if self.time == end {
                return;
            }
            let awake = self.hosts.iter().filter(|host| host.power == Power::On);
            let timeouts = awake.map(|host| host.bridge.poll_timeout());
            let requests = self.requests.values().map(|request| request.deadline);
            self.time = timeouts.chain(requests).fold(end, Millis::min);
        }
    }

    /// Does one thing that is due, if there is any.
    fn step(&mut self) -> bool {
        let now = at(self.time);
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            if host.power != Power::On {
                continue;
            }
            let now = host.now(self.time);
            if let Some(action) = host.bridge.poll_action() {
                self.carry_out(index, action);
            } else if let Some(packet) = host.unread.pop_front() {
                let bridge = &mut host.bridge;
                if packet.reply.is_some() {
                    bridge.handle_batch(&packet.subject, &packet.payload, packet.reply, now);
                } else if let Err(why) = bridge.handle_roster(&packet.subject, &packet.payload, now)
                {
                    host.failure = Some(why);
                    host.power = Power::Off;
                }
            } else if host.is_awaiting && host.oldest(&self.stream).is_some() {
                host.is_awaiting = false;
                host.bridge.handle_awaited(Ok(()), now);
            } else if host.bridge.poll_timeout() <= now.steady {
                host.bridge.handle_timeout(now);
            } else {
                continue;
            }
            return true;
        }
        let is_due = |_: &String, request: &mut Request| request.deadline <= now.steady;
        let Some((_, request)) = self.requests.extract_if(.., is_due).next() else {
            return false;
        };
        let bridge = &mut self.hosts[request.from].bridge;
        bridge.handle_answer(&request.machine, Err(NoAnswer::Lost), now);
        true
    }

    fn carry_out(&mut self, index: usize, action: Action) {
        self.sequence += 1;
        let host = &mut self.hosts[index];
        let now = host.now(self.time);
        match action {
            Action::Publish { subject, payload } => self.publish(&subject, &payload),
            Action::Request {
                machine,
                subject,
                payload,
                timeout,
            } => {
                let is_subscriber =
                    |host: &&mut Host| host.name == machine && host.power != Power::Off;
                let Some(receiver) = self.hosts.iter_mut().find(is_subscriber) else {
                    let bridge = &mut self.hosts[index].bridge;
                    return bridge.handle_answer(&machine, Err(NoAnswer::NoResponders), now);
                };
                let inbox = format!("_INBOX.{}", self.sequence);
                let reply = Some(inbox.clone());
                receiver.unread.push_back(Packet {
                    subject,
                    payload,
                    reply,
                });
                let request = Request {
                    from: index,
                    machine,
                    deadline: now.steady + timeout,
                };
                self.requests.insert(inbox, request);
            }
            Action::Hold {
                machine,
                subject,
                id,
                payload,
            } => {
                if let Some(error) = &self.hold_error {
                    return host.bridge.handle_held(&machine, Err(error.clone()), now);
                }
                if self.held_ids.insert(id) {
                    let sequence = self.sequence;
                    self.stream.push(HeldBatch {
                        subject,
                        sequence,
                        payload,
                    });
                }
                host.bridge.handle_held(&machine, Ok(()), now);
            }
            Action::FetchHeld if self.is_stream_unreadable => {
                host.bridge.handle_fetched(Err(Unavailable), now);
            }
            Action::FetchHeld => {
                host.fetches += 1;
                let oldest = match host.oldest(&self.stream) {
                    _ if self.is_stream_out_of_sight => Oldest::NoStream,
                    Some(held) => Oldest::Batch(held.clone()),
                    None => Oldest::Nothing,
                };
                host.bridge.handle_fetched(Ok(oldest), now);
            }
            Action::AwaitHeld if self.has_consumers => host.is_awaiting = true,
            Action::AwaitHeld => host.bridge.handle_awaited(Err(Unavailable), now),
            Action::ReleaseHeld { .. } if self.is_stream_read_only => {
                host.bridge.handle_released(Err(Unavailable), now);
            }
            Action::ReleaseHeld { subject, sequence } => {
                self.stream
                    .retain(|held| held.subject != subject || held.sequence > sequence);
                host.bridge.handle_released(Ok(()), now);
            }
            Action::List => {
                host.listings += 1;
                host.bridge.handle_listing(Some(host.sessions.clone()), now);
            }
            Action::SetStatus(status) => host.status = status,
            Action::Settle(reports) => {
                for report in reports {
                    let earlier = host.outcomes.insert(report.ticket, report.outcome.err());
                    assert!(earlier.is_none(), "a message has two outcomes");
                }
            }
            Action::EndAsk {
                asker,
                message_id,
                why,
            } => {
                let mut sessions = host.sessions.iter_mut();
                let asker = sessions.find(|session| session.peer.id == asker).unwrap();
                asker.asks.retain(|ask| ask.message_id != message_id);
                host.ended_asks.push(why);
            }
            Action::OpenProxy {
                proxy,
                registration,
            } => {
                host.proxies.insert(proxy, registration.presence);
                host.bridge.handle_proxy_opened(proxy, Ok(()), now);
            }
            Action::UpdateProxy { proxy, presence } => {
                assert!(host.proxies.insert(proxy, presence).is_some());
            }
            Action::CloseProxy(proxy) => assert!(host.proxies.remove(&proxy).is_some()),
            Action::Send {
                proxy,
                index,
                to,
                message,
                call: _,
            } => {
                assert!(host.proxies.contains_key(&proxy));
                let outcome = host.deliver(&to, message.get());
                host.bridge.handle_sent(index, outcome, now);
            }
        }
    }

    pub fn publish(&mut self, subject: &str, payload: &[u8]) {
        if subject.starts_with("intercom.roster.") {
            self.rosters.push(serde_json::from_slice(payload).unwrap());
            let hosts = self.hosts.iter_mut();
            for host in hosts.filter(|host| host.power != Power::Off && host.hears(subject)) {
                host.unread.push_back(Packet {
                    subject: subject.into(),
                    payload: payload.into(),
                    reply: None,
                });
            }
        } else if self.answers_to_lose > 0 {
            self.answers_to_lose -= 1;
        } else if let Some(request) = self.requests.remove(subject) {
            let bridge = &mut self.hosts[request.from].bridge;
            bridge.handle_answer(&request.machine, Ok(payload), at(self.time));
        }
    }
}
