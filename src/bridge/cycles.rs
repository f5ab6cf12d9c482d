//! Cycles of asks that cross machines, which no single broker can see.
//!
//! Every bridge has all waits from the rosters, and they agree on which ask to end: the one with the greatest message
//! id among those that cross. Rosters lag, so a cycle counts only once each machine in it has confirmed it afresh.
//!
//! The broker does not report a change of waits. So a bridge lists its sessions each second while one of them waits for
//! another machine, as one does on every machine of a cycle.

use std::collections::{BTreeMap, BTreeSet};

use super::action::Action;
use super::format::Edge;
use super::local::LocalSessions;
use super::machines::{LinkKind, Machines};
use crate::cycle::shortest_chain;
use crate::error::Code;
use crate::time::{Millis, Now};

#[derive(Default)]
pub struct Cycles {
    /// The cycles of the latest check, by their message ids.
    suspects: BTreeMap<Vec<String>, Suspect>,
}

struct Suspect {
    /// When it was first seen.
    since: Millis,
    machines: Vec<String>,
}

impl Cycles {
    /// The machines to ask for their rosters. A released link sends its own unasked.
    pub fn witnesses(&self, machines: &Machines) -> BTreeSet<String> {
        self.suspects
            .values()
            .flat_map(|suspect| &suspect.machines)
            .filter(|machine| machines.link_kind(machine) == Some(LinkKind::Current))
            .cloned()
            .collect()
    }

    /// Ends the local asks that close a confirmed cycle.
    pub fn check(&mut self, local: &LocalSessions, machines: &Machines, now: Now) -> Vec<Action> {
        let mut earlier = std::mem::take(&mut self.suspects);
        let own = local.edges();
        if !own.iter().any(crosses) {
            return Vec::new();
        }
        let remote = machines.rosters().flat_map(|(_, roster)| &roster.waits);
        let graph = Graph::new(own.iter().chain(remote));

        let mut actions = Vec::new();
        for cycle in own.iter().filter_map(|edge| graph.cycle_ended_by(edge)) {
            let ids: Vec<_> = cycle.iter().map(|edge| edge.message_id.clone()).collect();
            match earlier.remove(&ids) {
                Some(suspect) if suspect.is_confirmed(machines) => {
                    actions.push(end_first_ask(&cycle, local, machines));
                }
                Some(suspect) => _ = self.suspects.insert(ids, suspect),
                None => _ = self.suspects.insert(ids, Suspect::new(&cycle, now)),
            }
        }
        actions
    }
}

impl Suspect {
    fn new(cycle: &[&Edge], now: Now) -> Self {
        let waiters = cycle.iter().map(|edge| GlobalId::parse(&edge.from));
        Self {
            since: now.steady,
            machines: waiters.map(|waiter| waiter.machine.into()).collect(),
        }
    }

    /// Whether every other machine in the cycle has sent its whole roster since.
    fn is_confirmed(&self, machines: &Machines) -> bool {
        self.machines
            .iter()
            .filter_map(|machine| machines.listed_at(machine))
            .all(|listed_at| listed_at > self.since)
    }
}

/// The waits of all machines.
struct Graph<'a> {
    by_waiter: BTreeMap<&'a str, Vec<&'a Edge>>,
}

impl<'a> Graph<'a> {
    fn new(edges: impl IntoIterator<Item = &'a Edge>) -> Self {
        let mut by_waiter = BTreeMap::<_, Vec<_>>::new();
        for edge in edges {
            by_waiter.entry(edge.from.as_str()).or_default().push(edge);
        }
        Self { by_waiter }
    }

    /// The cycle in which `ask` is the one to end, starting with it.
    fn cycle_ended_by(&self, ask: &'a Edge) -> Option<Vec<&'a Edge>> {
        if !crosses(ask) {
            return None;
        }
        let mut cycle = shortest_chain(ask.to.as_str(), ask.from.as_str(), |waiter| {
            let waits = self.by_waiter.get(waiter).into_iter().flatten();
            waits
                .filter(|edge| !crosses(edge) || ranks_below(edge, ask))
                .map(|&edge| (edge, edge.to.as_str()))
        })?;
        cycle.insert(0, ask);
        Some(cycle)
    }
}

fn crosses(edge: &Edge) -> bool {
    GlobalId::parse(&edge.from).machine != GlobalId::parse(&edge.to).machine
}

fn ranks_below(edge: &Edge, other: &Edge) -> bool {
    (&edge.message_id, &edge.from) < (&other.message_id, &other.from)
}

fn end_first_ask(cycle: &[&Edge], local: &LocalSessions, machines: &Machines) -> Action {
    let names: Vec<_> = cycle
        .iter()
        .map(|edge| GlobalId::parse(&edge.from).label(local, machines))
        .collect();
    let reason = format!(
        "Deadlock: {} → {} each wait for the next. Answer \"{}\" first, or send a plain message.",
        names.join(" → "),
        names[0],
        names[names.len() - 1],
    );
    Action::EndAsk {
        asker: GlobalId::parse(&cycle[0].from).id.into(),
        message_id: cycle[0].message_id.clone(),
        why: Code::Deadlock.error(reason),
    }
}

/// An end of an [`Edge`], taken apart.
struct GlobalId<'a> {
    id: &'a str,
    machine: &'a str,
}

impl<'a> GlobalId<'a> {
    fn parse(text: &'a str) -> Self {
        let (id, machine) = text.rsplit_once('@').unwrap_or_default();
        Self { id, machine }
    }

    /// `name@machine`, with the id for a session that has no name.
    fn label(&self, local: &LocalSessions, machines: &Machines) -> String {
        let peer = match machines.sessions(self.machine) {
            Some(sessions) => sessions.iter().find(|peer| peer.id == self.id),
            None => local.peer(self.id),
        };
        let name = peer.and_then(|peer| peer.name.as_deref());
        format!("{}@{}", name.unwrap_or(self.id), self.machine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::format::{Roster, Update};
    use crate::bridge::tests::fixtures::{blocking_ask, session};
    use crate::testing::at;

    fn edge(from: &str, to: &str, message_id: &str) -> Edge {
        Edge {
            from: from.into(),
            to: to.into(),
            message_id: message_id.into(),
        }
    }

    /// The message ids of the asks that their own machines would end.
    fn ended(edges: &[Edge]) -> Vec<&str> {
        let graph = Graph::new(edges);
        let cycles = edges.iter().filter_map(|edge| graph.cycle_ended_by(edge));
        cycles.map(|cycle| cycle[0].message_id.as_str()).collect()
    }

    #[test]
    fn each_cycle_loses_exactly_one_ask_and_that_one_crosses() {
        let pair = [edge("a@1", "b@2", "m"), edge("b@2", "a@1", "n")];
        assert_eq!(ended(&pair), ["n"]);
        let with_a_local_wait = [
            edge("a@1", "b@2", "n"),
            edge("b@2", "c@2", "z"),
            edge("c@2", "a@1", "m"),
        ];
        assert_eq!(ended(&with_a_local_wait), ["n"]);
        let with_equal_ids = [edge("a@1", "b@2", "m"), edge("b@2", "a@1", "m")];
        assert_eq!(ended(&with_equal_ids), ["m"]);
    }

    #[test]
    fn a_chain_loses_none_even_if_it_leads_into_a_cycle() {
        assert!(ended(&[edge("a@1", "b@2", "m"), edge("b@2", "c@3", "n")]).is_empty());
        let into_a_cycle = [
            edge("x@3", "a@1", "z"),
            edge("a@1", "b@2", "m"),
            edge("b@2", "a@1", "n"),
        ];
        assert_eq!(ended(&into_a_cycle), ["n"]);
    }

    #[test]
    fn a_cycle_counts_only_after_a_fresh_roster() {
        let mut alice = session("alice");
        alice.asks.push(blocking_ask("bob-id+0123abcd@box", "z"));
        let local = LocalSessions::new("laptop", vec![alice]);
        let roster = Roster {
            waits: vec![edge("bob-id@box", "alice-id@laptop", "a")],
            ..Roster::default()
        };
        let sign_of_life = Update {
            version: Some(1),
            ..Update::default()
        };
        let roster = sign_of_life.clone().with_roster(&roster);
        let mut machines = Machines::default();
        machines.apply("box", roster.clone(), at(0));
        let mut cycles = Cycles::default();
        assert!(cycles.check(&local, &machines, at(100)).is_empty());
        assert_eq!(cycles.witnesses(&machines), ["box".to_owned()].into());
        machines.apply("box", sign_of_life, at(200));
        assert!(cycles.check(&local, &machines, at(1100)).is_empty());
        machines.apply("box", roster, at(1200));
        assert_eq!(cycles.check(&local, &machines, at(2100)).len(), 1);
    }
}
