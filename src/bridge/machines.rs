//! The other machines that are up, each with its roster.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::format::{Instance, Roster, Update};
use crate::proxies::Peer;
use crate::time::{Millis, Now};

/// A machine that has been silent for longer than this has dropped off, unless its beat is slow.
pub const SILENCE_MS: Millis = 8000;
/// How many of its own beats a machine may be silent for.
const SILENT_BEATS: Millis = 4;
/// Whatever its beat, no machine may be silent for longer.
const MAX_SILENCE_MS: Millis = 10 * 60 * 1000;

#[derive(Default)]
pub struct Machines {
    by_name: BTreeMap<String, Machine>,
}

/// What a machine's `intercom link` understands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkKind {
    /// That of release 0.1.0. It sends its whole roster each second, and needs the same from the others.
    Released,
    Current,
}

/// What an [`Update`] has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Applied {
    SameSessions,
    NewSessions,
    /// It builds on a roster that is not here.
    Gap,
}

struct Machine {
    roster: Roster,
    /// A released link has no versions.
    version: Option<u64>,
    heard_at: Millis,
    /// When its whole roster last came.
    listed_at: Millis,
    silence_limit: Millis,
}

impl Machines {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_up(&self, machine: &str) -> bool {
        self.by_name.contains_key(machine)
    }

    /// `None` for a machine that is down.
    pub fn link_kind(&self, machine: &str) -> Option<LinkKind> {
        Some(match self.by_name.get(machine)?.version {
            Some(_) => LinkKind::Current,
            None => LinkKind::Released,
        })
    }

    /// Whether the machine is up, and its roster came from this process.
    pub fn has_instance(&self, machine: &str, instance: &Instance) -> bool {
        self.by_name
            .get(machine)
            .is_some_and(|known| known.roster.instance == *instance)
    }

    /// When the machine's whole roster last came. A bridge sends that only right after a listing.
    pub fn listed_at(&self, machine: &str) -> Option<Millis> {
        Some(self.by_name.get(machine)?.listed_at)
    }

    pub fn sessions(&self, machine: &str) -> Option<&[Peer]> {
        Some(&self.by_name.get(machine)?.roster.sessions)
    }

    pub fn rosters(&self) -> impl Iterator<Item = (&str, &Roster)> {
        self.by_name
            .iter()
            .map(|(name, machine)| (name.as_str(), &machine.roster))
    }

    pub fn apply(&mut self, machine: &str, mut update: Update, now: Now) -> Applied {
        let silence_limit = update.beat_ms.saturating_mul(SILENT_BEATS);
        let silence_limit = silence_limit.clamp(SILENCE_MS, MAX_SILENCE_MS);
        if let Some(known) = self.by_name.get_mut(machine)
            && known.roster.instance == update.instance
        {
            known.heard_at = now.steady;
            // An answer to this machine alone can overtake what was sent to all.
            if update.version < known.version {
                return Applied::SameSessions;
            }
            known.silence_limit = silence_limit;
            if update.sessions.is_none() {
                return known.apply_changes(update);
            }
        }
        let Some(roster) = update.take_roster() else {
            return Applied::Gap;
        };
        let applied = if self.sessions(machine) == Some(&roster.sessions) {
            Applied::SameSessions
        } else {
            Applied::NewSessions
        };
        let known = Machine {
            roster,
            version: update.version,
            heard_at: now.steady,
            listed_at: now.steady,
            silence_limit,
        };
        self.by_name.insert(machine.into(), known);
        applied
    }

    /// Removes a machine, unless another process has its name by now.
    pub fn remove_instance(&mut self, machine: &str, instance: &Instance) {
        if self.has_instance(machine, instance) {
            self.by_name.remove(machine);
        }
    }

    pub fn has_silent(&self, now: Now) -> bool {
        self.by_name.values().any(|machine| machine.is_silent(now))
    }

    /// Removes the machines that have dropped off. Returns their names, and how long each was allowed to be silent.
    pub fn remove_silent(&mut self, now: Now) -> Vec<(String, Millis)> {
        self.by_name
            .extract_if(.., |_, machine| machine.is_silent(now))
            .map(|(name, machine)| (name, machine.silence_limit))
            .collect()
    }
}

impl Machine {
    fn is_silent(&self, now: Now) -> bool {
        now.steady > self.heard_at + self.silence_limit
    }

    fn apply_changes(&mut self, update: Update) -> Applied {
        let next = self.version.and_then(|version| version.checked_add(1));
        match (update.version.cmp(&self.version), update.changes) {
            (Ordering::Less | Ordering::Equal, _) => Applied::SameSessions,
            (Ordering::Greater, Some(changes)) if update.version == next => {
                self.version = next;
                self.roster.apply(changes);
                Applied::NewSessions
            }
            (Ordering::Greater, _) => Applied::Gap,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::format::Changes;
    use crate::bridge::tests::fixtures::{RELEASED_ROSTER, instance, session};
    use crate::testing::at;

    fn beat(version: u64) -> Update {
        Update {
            instance: instance(2),
            version: Some(version),
            beat_ms: 2000,
            ..Update::default()
        }
    }

    fn whole(version: u64) -> Update {
        beat(version).with_roster(&Roster::default())
    }

    fn join(version: u64, name: &str) -> Update {
        let changes = Changes {
            sessions: vec![session(name).peer],
            ..Changes::default()
        };
        Update {
            changes: Some(changes),
            ..beat(version)
        }
    }

    #[test]
    fn a_machine_drops_off_after_four_of_its_own_beats() {
        let mut machines = Machines::default();
        let slow = Update {
            beat_ms: 15_000,
            ..whole(1)
        };
        machines.apply("box", whole(1), at(0));
        machines.apply("cloud", slow, at(0));
        assert!(machines.remove_silent(at(8000)).is_empty());
        assert_eq!(machines.remove_silent(at(8001)), [("box".into(), 8000)]);
        assert!(!machines.has_silent(at(60_000)) && machines.has_silent(at(60_001)));
    }

    #[test]
    fn a_change_counts_only_on_top_of_the_version_before_it() {
        let mut machines = Machines::default();
        for (update, applied) in [
            (beat(1), Applied::Gap),
            (whole(1), Applied::NewSessions),
            (beat(2), Applied::Gap),
            (join(3, "carol"), Applied::Gap),
            (join(2, "bob"), Applied::NewSessions),
            (join(2, "eve"), Applied::SameSessions),
            (whole(1), Applied::SameSessions),
            (beat(2), Applied::SameSessions),
        ] {
            assert_eq!(machines.apply("box", update, at(0)), applied);
        }
        assert_eq!(machines.sessions("box").unwrap(), [session("bob").peer]);
    }

    #[test]
    fn a_released_link_is_told_from_a_current_one() {
        let mut machines = Machines::default();
        machines.apply("box", serde_json::from_str(RELEASED_ROSTER).unwrap(), at(0));
        assert_eq!(machines.link_kind("box"), Some(LinkKind::Released));
        machines.apply("box", whole(1), at(0));
        assert_eq!(machines.link_kind("box"), Some(LinkKind::Current));
    }

    #[test]
    fn the_goodbye_of_an_earlier_process_removes_nothing() {
        let mut machines = Machines::default();
        machines.apply("box", whole(1), at(0));
        machines.remove_instance("box", &instance(1));
        assert!(machines.is_up("box"));
        machines.remove_instance("box", &instance(2));
        assert!(!machines.is_up("box"));
    }
}
