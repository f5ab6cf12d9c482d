//! The other machines that are up, each with its latest roster.

use std::collections::BTreeMap;

use super::format::{Instance, Roster};
use crate::proxies::Peer;
use crate::time::{Millis, Now};

/// A machine that has been silent for longer than this has dropped off.
pub const SILENCE_MS: Millis = 8000;

#[derive(Default)]
pub struct Machines {
    by_name: BTreeMap<String, Machine>,
}

struct Machine {
    roster: Roster,
    heard_at: Millis,
}

impl Machines {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_up(&self, machine: &str) -> bool {
        self.by_name.contains_key(machine)
    }

    /// Whether the machine is up, and its latest roster came from this process.
    pub fn has_instance(&self, machine: &str, instance: &Instance) -> bool {
        self.by_name
            .get(machine)
            .is_some_and(|known| known.roster.instance == *instance)
    }

    pub fn heard_at(&self, machine: &str) -> Option<Millis> {
        Some(self.by_name.get(machine)?.heard_at)
    }

    pub fn sessions(&self, machine: &str) -> Option<&[Peer]> {
        Some(&self.by_name.get(machine)?.roster.sessions)
    }

    pub fn rosters(&self) -> impl Iterator<Item = (&str, &Roster)> {
        self.by_name
            .iter()
            .map(|(name, machine)| (name.as_str(), &machine.roster))
    }

    pub fn insert(&mut self, machine: &str, roster: Roster, now: Now) {
        let heard_at = now.steady;
        self.by_name
            .insert(machine.into(), Machine { roster, heard_at });
    }

    /// Removes a machine, unless another process has its name by now.
    pub fn remove_instance(&mut self, machine: &str, instance: &Instance) {
        if self.has_instance(machine, instance) {
            self.by_name.remove(machine);
        }
    }

    /// Removes the machines that have dropped off, and returns their names.
    pub fn remove_silent(&mut self, now: Now) -> Vec<String> {
        self.by_name
            .extract_if(.., |_, machine| now.steady > machine.heard_at + SILENCE_MS)
            .map(|(name, _)| name)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::instance;
    use crate::testing::at;

    #[test]
    fn a_machine_drops_off_after_eight_silent_seconds() {
        let mut machines = Machines::default();
        machines.insert("box", Roster::default(), at(0));
        machines.insert("cloud", Roster::default(), at(0));
        machines.insert("cloud", Roster::default(), at(1000));
        assert!(machines.remove_silent(at(8000)).is_empty());
        assert_eq!(machines.remove_silent(at(8001)), ["box"]);
        assert!(machines.is_up("cloud") && !machines.is_up("box"));
    }

    #[test]
    fn the_goodbye_of_an_earlier_process_removes_nothing() {
        let mut machines = Machines::default();
        let roster = Roster {
            instance: instance(2),
            ..Roster::default()
        };
        machines.insert("box", roster, at(0));
        machines.remove_instance("box", &instance(1));
        assert!(machines.is_up("box"));
        machines.remove_instance("box", &instance(2));
        assert!(!machines.is_up("box"));
    }
}
