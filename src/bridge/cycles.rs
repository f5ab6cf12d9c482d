//! Rings of asks that cross machines, which no single broker can see.
//!
//! Every link has all waits from the rosters, and they agree on which ask to end: the one with the greatest message
//! id among those that cross. Rosters lag, so a ring counts only once each machine in it has confirmed it afresh.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use super::Bridge;
use super::format::Edge;
use crate::driver::async_client::Row;
use crate::error::Code;

/// When each ring was first seen, by its message ids.
#[derive(Default)]
pub struct Suspects(BTreeMap<Vec<String>, Instant>);

impl Bridge<'_> {
    pub(super) fn break_rings(&self, rows: &[Row], suspects: &mut Suspects) {
        let (own, machines, earlier) = (
            self.edges(rows),
            self.machines.borrow(),
            std::mem::take(&mut suspects.0),
        );
        let all: Vec<&Edge> = own
            .iter()
            .chain(machines.values().flat_map(|machine| &machine.roster.waits))
            .collect();
        for ring in own
            .iter()
            .filter(|edge| crosses(edge))
            .filter_map(|edge| ring_closed_by(edge, &all))
        {
            let ids: Vec<_> = ring.iter().map(|edge| edge.message_id.clone()).collect();
            let is_confirmed = |since: &Instant| {
                ring.iter()
                    .filter_map(|edge| machines.get(machine_of(&edge.from)))
                    .all(|it| it.heard_at > *since)
            };
            if !earlier.get(&ids).is_some_and(is_confirmed) {
                suspects.0.insert(
                    ids.clone(),
                    earlier.get(&ids).copied().unwrap_or_else(Instant::now),
                );
                continue;
            }
            let label = |id: &String| {
                let (local, machine) = id.rsplit_once('@').unwrap_or_default();
                let name = match machines.get(machine) {
                    Some(other) => other
                        .roster
                        .sessions
                        .iter()
                        .find(|peer| peer.id == local)
                        .and_then(|it| it.name.as_ref()),
                    None => rows
                        .iter()
                        .find(|row| row.id == local)
                        .and_then(|row| row.name.as_ref()),
                };
                format!("{}@{machine}", name.map_or(local, String::as_str))
            };
            let names: Vec<_> = ring
                .iter()
                .map(|edge| &edge.from)
                .chain([&ring[0].from])
                .map(label)
                .collect();
            let reason = format!(
                "Deadlock: {} each wait for the next. Answer \"{}\" first, or send a plain message.",
                names.join(" → "),
                names[names.len() - 2],
            );
            let asker = ring[0].from.rsplit_once('@').unwrap_or_default().0;
            self.gateway
                .end_ask(asker, &ring[0].message_id, &Code::Deadlock.error(reason));
        }
    }
}

/// The ring in which `last` is the ask to end, starting with it.
fn ring_closed_by<'a>(last: &'a Edge, all: &[&'a Edge]) -> Option<Vec<&'a Edge>> {
    let mut outgoing: BTreeMap<&str, Vec<&Edge>> = BTreeMap::new();
    for edge in all.iter().filter(|edge| {
        !crosses(edge) || (&edge.message_id, &edge.from) < (&last.message_id, &last.from)
    }) {
        outgoing.entry(&edge.from).or_default().push(edge);
    }
    let (mut reached_by, mut frontier) = (
        BTreeMap::from([(&*last.to, last)]),
        VecDeque::from([&*last.to]),
    );
    while let Some(waiter) = frontier.pop_front() {
        for edge in outgoing.remove(waiter).unwrap_or_default() {
            reached_by.entry(&edge.to).or_insert(edge);
            frontier.push_back(&edge.to);
        }
    }
    let before = |edge: &&Edge| (!std::ptr::eq(*edge, last)).then(|| reached_by[&*edge.from]);
    let mut ring: Vec<_> =
        std::iter::successors(Some(*reached_by.get(&*last.from)?), before).collect();
    ring.reverse();
    Some(ring)
}

fn crosses(edge: &Edge) -> bool {
    machine_of(&edge.from) != machine_of(&edge.to)
}

fn machine_of(id: &str) -> &str {
    id.rsplit_once('@').unwrap_or_default().1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The message ids of the asks that their own machines would end.
    fn ended(waits: &[(&str, &str, &str)]) -> Vec<String> {
        let edge = |&(from, to, id): &(&str, &str, &str)| Edge {
            from: from.into(),
            to: to.into(),
            message_id: id.into(),
        };
        let edges: Vec<_> = waits.iter().map(edge).collect();
        let all: Vec<_> = edges.iter().collect();
        let rings = edges
            .iter()
            .filter(|edge| crosses(edge))
            .filter_map(|edge| ring_closed_by(edge, &all));
        rings.map(|ring| ring[0].message_id.clone()).collect()
    }

    #[test]
    fn each_ring_loses_exactly_one_ask_and_that_one_crosses() {
        assert_eq!(ended(&[("a@1", "b@2", "m"), ("b@2", "a@1", "n")]), ["n"]);
        assert_eq!(
            ended(&[
                ("a@1", "b@2", "n"),
                ("b@2", "c@2", "z"),
                ("c@2", "a@1", "m")
            ]),
            ["n"]
        );
        assert_eq!(ended(&[("a@1", "b@2", "m"), ("b@2", "a@1", "m")]), ["m"]);
    }

    #[test]
    fn a_chain_loses_none_even_if_it_leads_into_a_ring() {
        assert_eq!(ended(&[("a@1", "b@2", "m"), ("b@2", "c@3", "n")]), [""; 0]);
        assert_eq!(
            ended(&[
                ("x@3", "a@1", "z"),
                ("a@1", "b@2", "m"),
                ("b@2", "a@1", "n")
            ]),
            ["n"]
        );
    }
}
