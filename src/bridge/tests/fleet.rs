//! Presence among many machines, through lost messages, partitions and restarts.
//!
//! Every machine publishes through a real [`Announcer`]. Only the first few are whole bridges, which keep the others'
//! rosters and proxy sessions, and only their views are checked. The rest are told how many machines they can reach.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::fixtures::{CONNECTED, config, session};
use crate::bridge::action::{Action, ProxyPresence};
use crate::bridge::announcer::Announcer;
use crate::bridge::context::Context;
use crate::bridge::format::{Instance, Update};
use crate::bridge::input::Unavailable;
use crate::bridge::local::{LocalSession, LocalSessions};
use crate::bridge::names::Subjects;
use crate::bridge::{Bridge, Config};
use crate::proxies::ProxyId;
use crate::testing::{at, ids};
use crate::time::{Millis, Now};

const STEP_MS: Millis = 250;
const IDLE_MS: Millis = 60_000;

struct Size {
    machines: usize,
    whole_bridges: usize,
    sessions: usize,
    /// Longer than a machine may be silent for.
    outage_ms: Millis,
    /// How long the views have to be right again.
    repair_ms: Millis,
}

struct Fleet {
    size: Size,
    hosts: Vec<Host>,
    /// Each host, by its subscription to what is for it alone.
    by_subject: BTreeMap<String, usize>,
    random: fastrand::Rng,
    time: Millis,
    /// The share of deliveries that is lost.
    loss: f64,
    /// What the server has sent out, with the framing of NATS.
    output_bytes: usize,
}

struct Host {
    name: String,
    sessions: Vec<LocalSession>,
    /// Only hosts on one side hear each other.
    side: bool,
    link: Link,
}

enum Link {
    Down,
    Whole(Box<Bridge>, BTreeMap<ProxyId, ProxyPresence>),
    Publishing(Box<(Announcer, Context)>),
}

impl Fleet {
    fn new(size: Size, seed: u64) -> Self {
        let mut fleet = Self {
            size,
            hosts: Vec::new(),
            by_subject: BTreeMap::new(),
            random: fastrand::Rng::with_seed(seed),
            time: 0,
            loss: 0.0,
            output_bytes: 0,
        };
        for index in 0..fleet.size.machines {
            let name = format!("machine-{index}");
            let subject = Subjects::new("default", &name).rosters_for_this_machine();
            fleet.by_subject.insert(subject, index);
            let sessions = (0..fleet.size.sessions).map(|number| session(&format!("s{number}")));
            fleet.hosts.push(Host {
                name,
                sessions: sessions.collect(),
                side: false,
                link: Link::Down,
            });
        }
        for index in 0..fleet.size.machines {
            fleet.start(index);
        }
        fleet
    }

    fn now(&self) -> Now {
        at(self.time)
    }

    fn start(&mut self, index: usize) {
        let now = self.now();
        let host = &mut self.hosts[index];
        let config = Config {
            instance: Instance {
                started_at: now.unix,
                id: Uuid::from_u128(self.random.u128(..)).to_string(),
            },
            ..config(&host.name, 0)
        };
        let new_id = ids(self.random.u64(..));
        host.link = if index < self.size.whole_bridges {
            let bridge = Bridge::new(config, CONNECTED, new_id, now);
            Link::Whole(Box::new(bridge), BTreeMap::new())
        } else {
            let context = Context::new(&config, CONNECTED, new_id);
            Link::Publishing(Box::new((Announcer::new(config.instance, now), context)))
        };
        self.report_change(index);
    }

    /// How many links run on each side.
    fn populations(&self) -> [usize; 2] {
        let mut counts = [0, 0];
        for host in self.hosts.iter().filter(|host| host.is_up()) {
            counts[usize::from(host.side)] += 1;
        }
        counts
    }

    fn report_change(&mut self, index: usize) {
        let now = self.now();
        let populations = self.populations();
        self.hosts[index].list(populations, now);
    }

    /// A session joins, changes or leaves.
    fn change_a_session(&mut self) {
        let index = self.random.usize(..self.hosts.len());
        let sessions = &mut self.hosts[index].sessions;
        let label = self.random.u32(..).to_string();
        let place = self.random.usize(..=sessions.len());
        if place == sessions.len() || self.random.u8(..3) == 0 {
            sessions.insert(place, session(&label));
        } else if self.random.bool() {
            sessions.remove(place);
        } else {
            sessions[place].peer.status = Some(label);
        }
        self.report_change(index);
    }

    fn pass(&mut self, duration: Millis) {
        for _ in 0..duration / STEP_MS {
            self.time += STEP_MS;
            let now = self.now();
            let populations = self.populations();
            for host in &mut self.hosts {
                host.handle_timeout(populations, now);
            }
            let mut is_busy = true;
            while std::mem::take(&mut is_busy) {
                for index in 0..self.hosts.len() {
                    while let Some((subject, payload)) = self.hosts[index].next_publication(now) {
                        self.publish(index, &subject, &payload, populations);
                        is_busy = true;
                    }
                }
            }
        }
    }

    /// Like [`Self::pass`], while sessions change and one delivery in five is lost.
    fn churn(&mut self, duration: Millis) {
        self.loss = 0.2;
        for _ in 0..duration / STEP_MS {
            self.change_a_session();
            self.pass(STEP_MS);
        }
        self.loss = 0.0;
    }

    fn publish(&mut self, from: usize, subject: &str, payload: &[u8], populations: [usize; 2]) {
        let now = self.now();
        let side = self.hosts[from].side;
        let pattern = format!("{}.*", subject.rsplit_once('.').unwrap().0);
        let (receivers, copies) = match self.by_subject.get(&pattern) {
            Some(&index) => (index..index + 1, 1),
            // A host that only publishes need not answer another such.
            None if from >= self.size.whole_bridges => {
                (0..self.size.whole_bridges, populations[usize::from(side)])
            }
            None => (0..self.hosts.len(), populations[usize::from(side)]),
        };
        let framing = format!("MSG {subject} 99 {}\r\n\r\n", payload.len());
        self.output_bytes += copies * (framing.len() + payload.len());
        for host in &mut self.hosts[receivers] {
            if host.side == side && self.random.f64() >= self.loss {
                host.receive(subject, payload, populations, now);
            }
        }
    }

    /// Each whole bridge shows exactly the sessions of the machines that it can reach.
    fn assert_converged(&self, stage: &str) {
        for host in &self.hosts {
            let Link::Whole(_, proxies) = &host.link else {
                continue;
            };
            let mut expected = Vec::new();
            for other in &self.hosts {
                if other.is_up() && other.side == host.side && other.name != host.name {
                    let peers = other.sessions.iter().map(|session| session.peer.clone());
                    expected.extend(peers.map(|peer| ProxyPresence::new(&other.name, peer)));
                }
            }
            let mut shown: Vec<_> = proxies.values().cloned().collect();
            shown.sort_by(|one, other| one.name.cmp(&other.name));
            expected.sort_by(|one, other| one.name.cmp(&other.name));
            let counts = format!("{} shown, {} expected", shown.len(), expected.len());
            assert!(shown == expected, "{} {stage}: {counts}", host.name);
        }
    }

    fn survive_faults(&mut self) {
        let Size {
            outage_ms,
            repair_ms,
            ..
        } = self.size;
        self.pass(STEP_MS);
        self.assert_converged("at the start");
        self.churn(5000);
        self.pass(repair_ms);
        self.assert_converged("after losses");

        for duration in [3000, outage_ms] {
            for host in &mut self.hosts {
                host.side = self.random.bool();
            }
            self.churn(duration);
            if duration == outage_ms {
                self.pass(repair_ms);
                self.assert_converged("in a partition");
            }
            for host in &mut self.hosts {
                host.side = false;
            }
            self.pass(repair_ms);
            self.assert_converged("after a partition");

            let mut killed: Vec<_> = (1..self.hosts.len()).collect();
            killed.retain(|&index| index == 1 || self.random.u8(..4) == 0);
            for &index in &killed {
                self.hosts[index].link = Link::Down;
            }
            self.churn(duration);
            for index in killed {
                self.start(index);
            }
            self.churn(1000);
            self.pass(repair_ms);
            self.assert_converged("after restarts");
        }
    }

    /// The bytes that the server sends out in a second at rest.
    fn idle_output(&mut self) -> usize {
        self.output_bytes = 0;
        self.pass(IDLE_MS);
        self.assert_converged("at rest");
        self.output_bytes / (IDLE_MS as usize / 1000)
    }
}

impl Host {
    fn is_up(&self) -> bool {
        !matches!(self.link, Link::Down)
    }

    fn list(&mut self, populations: [usize; 2], now: Now) {
        match &mut self.link {
            Link::Down => {}
            Link::Whole(bridge, _) => bridge.handle_change(),
            Link::Publishing(parts) => {
                let (announcer, context) = &mut **parts;
                let local = LocalSessions::new(&self.name, self.sessions.clone());
                let others = populations[usize::from(self.side)] - 1;
                announcer.announce(local.roster(announcer.instance()), others, context, now);
            }
        }
    }

    fn handle_timeout(&mut self, populations: [usize; 2], now: Now) {
        match &mut self.link {
            Link::Down => {}
            Link::Whole(bridge, _) => bridge.handle_timeout(now),
            Link::Publishing(parts) => {
                let (announcer, context) = &mut **parts;
                announcer.handle_timeout(populations[usize::from(self.side)] - 1, context, now);
            }
        }
    }

    fn receive(&mut self, subject: &str, payload: &[u8], populations: [usize; 2], now: Now) {
        match &mut self.link {
            Link::Down => {}
            Link::Whole(bridge, _) => bridge.handle_roster(subject, payload, now).unwrap(),
            Link::Publishing(parts) => {
                let update: Update = serde_json::from_slice(payload).unwrap();
                if update.wants_roster {
                    parts.0.handle_request(&Subjects::source(subject).unwrap());
                    self.list(populations, now);
                }
            }
        }
    }

    /// Plays the broker's part until the link publishes something.
    fn next_publication(&mut self, now: Now) -> Option<(String, Vec<u8>)> {
        loop {
            let action = match &mut self.link {
                Link::Down => None,
                Link::Whole(bridge, _) => bridge.poll_action(),
                Link::Publishing(parts) => parts.1.poll_action(),
            };
            match (action?, &mut self.link) {
                (Action::Publish { subject, payload }, _) => return Some((subject, payload)),
                (Action::SetStatus(_), _) => {}
                (Action::List, Link::Whole(bridge, _)) => {
                    bridge.handle_listing(Some(self.sessions.clone()), now);
                }
                (Action::FetchHeld, Link::Whole(bridge, _)) => {
                    bridge.handle_fetched(Err(Unavailable), now);
                }
                (
                    Action::OpenProxy {
                        proxy,
                        registration,
                    },
                    Link::Whole(bridge, proxies),
                ) => {
                    proxies.insert(proxy, registration.presence);
                    bridge.handle_proxy_opened(proxy, Ok(()), now);
                }
                (Action::UpdateProxy { proxy, presence }, Link::Whole(_, proxies)) => {
                    assert!(proxies.insert(proxy, presence).is_some());
                }
                (Action::CloseProxy(proxy), Link::Whole(_, proxies)) => {
                    assert!(proxies.remove(&proxy).is_some());
                }
                (action, _) => panic!("{action:?}"),
            }
        }
    }
}

fn small(machines: usize, whole_bridges: usize, sessions: usize) -> Size {
    Size {
        machines,
        whole_bridges,
        sessions,
        outage_ms: 12_000,
        repair_ms: 6000,
    }
}

#[test]
fn a_small_fleet_converges_after_losses_partitions_and_restarts() {
    for seed in 0..5 {
        Fleet::new(small(8, 6, 3), seed).survive_faults();
    }
}

#[test]
fn twenty_machines_at_rest_take_under_40_kib_a_second_however_many_sessions_they_have() {
    let outputs = [1, 20].map(|sessions| {
        let mut fleet = Fleet::new(small(20, 2, sessions), 1);
        fleet.pass(1000);
        fleet.idle_output()
    });
    assert_eq!(outputs[0], outputs[1]);
    assert!(outputs[0] < 40 * 1024, "{outputs:?}");
}

#[test]
#[ignore = "it is large: run it with --ignored --nocapture"]
fn a_thousand_machines_converge_and_take_under_20_mib_a_second_at_rest() {
    let size = Size {
        machines: 1000,
        whole_bridges: 4,
        sessions: 20,
        outage_ms: 65_000,
        repair_ms: 20_000,
    };
    let mut fleet = Fleet::new(size, 1);
    fleet.survive_faults();
    let mib = fleet.idle_output() as f64 / crate::wire::MIB as f64;
    println!("1,000 machines of 20 sessions, 4 of them whole bridges: {mib:.1} MiB/s at rest");
    assert!(mib < 20.0);
}
