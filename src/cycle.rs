//! Cycles of sessions that wait for each other. The broker looks for them on its machine, and the bridge across
//! machines.

use std::collections::{BTreeMap, VecDeque};

/// The shortest chain of waits that leads from `start` to `goal`. With a wait of `goal` for `start`, it is a cycle.
///
/// `waits_of` gives a session's waits, each with the session that it waits for.
pub fn shortest_chain<Session, Wait, Waits>(
    start: Session,
    goal: Session,
    mut waits_of: impl FnMut(Session) -> Waits,
) -> Option<Vec<Wait>>
where
    Session: Ord + Copy,
    Waits: IntoIterator<Item = (Wait, Session)>,
{
    // Every session in here but `start` has the wait by which it was first reached, and the waiter.
    let mut reached = BTreeMap::from([(start, None)]);
    let mut frontier = VecDeque::from([start]);
    while !reached.contains_key(&goal) {
        let waiter = frontier.pop_front()?;
        for (wait, awaited) in waits_of(waiter) {
            reached.entry(awaited).or_insert_with(|| {
                frontier.push_back(awaited);
                Some((wait, waiter))
            });
        }
    }

    let mut chain = Vec::new();
    let mut session = goal;
    while let Some(Some((wait, waiter))) = reached.remove(&session) {
        chain.push(wait);
        session = waiter;
    }
    chain.reverse();
    Some(chain)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each wait is written as its waiter and the session that it waits for.
    fn chain(start: u8, goal: u8, waits: &[&'static str]) -> Option<Vec<&'static str>> {
        shortest_chain(start, goal, |session| {
            let own = waits
                .iter()
                .filter(move |wait| wait.as_bytes()[0] == session);
            own.map(|wait| (*wait, wait.as_bytes()[1]))
        })
    }

    #[test]
    fn the_shortest_chain_is_found_in_order() {
        let waits = ["ab", "bc", "cd", "de", "bx", "xe"];
        assert_eq!(chain(b'a', b'e', &waits).unwrap(), ["ab", "bx", "xe"]);
    }

    #[test]
    fn a_cycle_that_misses_the_goal_ends_the_search() {
        assert_eq!(chain(b'a', b'z', &["ab", "bc", "cb", "ca", "za"]), None);
    }
}
