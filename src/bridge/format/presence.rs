//! How bridges tell each other who is on their machines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Instance, encode};
use crate::proxies::Peer;
use crate::time::Millis;

/// How many sessions a roster has at most.
pub const MAX_SESSIONS: usize = 1000;
/// More than an [`Update`] takes besides its roster.
const UPDATE_OVERHEAD_BYTES: usize = 128;

/// A session that answers nothing until another has answered it. Both are `id@machine`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub message_id: String,
}

/// One machine's part of a group, as a released link writes it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub instance: Instance,
    pub sessions: Vec<Peer>,
    pub waits: Vec<Edge>,
    /// Whether the instance is ending.
    #[serde(default)]
    pub gone: bool,
}

/// A whole roster, a change to it, or with neither, a sign of life.
///
/// With a whole roster, it can be read as a [`Roster`], and any [`Roster`] can be read as this. A released link ignores
/// the other forms.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub instance: Instance,
    /// Grows by one with each change of the instance's roster. A released link has none.
    pub version: Option<u64>,
    /// The longest time until the instance's next update to all.
    #[serde(default)]
    pub beat_ms: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sessions: Option<Vec<Peer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Vec<Edge>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// Whether each receiver is to answer with its whole roster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_roster: bool,
    #[serde(default, skip_serializing)]
    pub gone: bool,
}

/// What leads from one version of a roster to the next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Those that have joined or changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<Peer>,
    /// The ids of those that have left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
    /// All waits, if any has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Vec<Edge>>,
}

impl Roster {
    /// The roster without the sessions and waits that would take its [`Update`] past `max_bytes`.
    pub fn within(mut self, max_bytes: usize) -> Self {
        while encode(&self).len() + UPDATE_OVERHEAD_BYTES > max_bytes
            && !(self.sessions.is_empty() && self.waits.is_empty())
        {
            self.sessions.truncate(self.sessions.len() * 3 / 4);
            self.waits.truncate(self.waits.len() / 2);
        }
        self
    }

    /// `None` if `next` has the same sessions, in whichever order, and the same waits.
    pub fn changes_to(&self, next: &Self) -> Option<Changes> {
        let mut earlier: BTreeMap<_, _> = self.sessions.iter().map(|it| (&it.id, it)).collect();
        let mut changes = Changes::default();
        for peer in &next.sessions {
            if earlier.remove(&peer.id) != Some(peer) {
                changes.sessions.push(peer.clone());
            }
        }
        changes.left = earlier.into_keys().cloned().collect();
        if self.waits != next.waits {
            changes.waits = Some(next.waits.clone());
        }
        if changes == Changes::default() {
            return None;
        }
        Some(changes)
    }

    /// Leaves the roster with no more sessions, and none larger, than a bridge may publish.
    pub fn apply(&mut self, changes: Changes) {
        let changed = bounded(changes.sessions);
        let changed_ids = changed.iter().map(|peer| &peer.id);
        let outdated: BTreeSet<_> = changed_ids.chain(&changes.left).collect();
        self.sessions.retain(|peer| !outdated.contains(&peer.id));
        self.sessions.extend(changed);
        self.sessions.truncate(MAX_SESSIONS);
        if let Some(waits) = changes.waits {
            self.waits = waits;
        }
    }
}

impl Update {
    pub fn with_roster(self, roster: &Roster) -> Self {
        Self {
            sessions: Some(roster.sessions.clone()),
            waits: Some(roster.waits.clone()),
            ..self
        }
    }

    /// The whole roster, if this has it, with no more sessions, and none larger, than a bridge may publish.
    pub fn take_roster(&mut self) -> Option<Roster> {
        Some(Roster {
            sessions: bounded(self.sessions.take()?),
            instance: self.instance.clone(),
            waits: self.waits.take().unwrap_or_default(),
            gone: false,
        })
    }
}

fn bounded(sessions: Vec<Peer>) -> Vec<Peer> {
    let sessions = sessions.into_iter().take(MAX_SESSIONS);
    sessions.map(Peer::bounded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::{RELEASED_ROSTER, session};

    #[test]
    fn a_released_roster_is_read_and_written_unchanged() {
        let roster: Roster = serde_json::from_str(RELEASED_ROSTER).unwrap();
        assert_eq!(encode(&roster), RELEASED_ROSTER.as_bytes());
    }

    #[test]
    fn a_released_link_reads_a_whole_roster_and_nothing_else() {
        let roster: Roster = serde_json::from_str(RELEASED_ROSTER).unwrap();
        let read = |update: &Update| serde_json::from_slice::<Roster>(&encode(update)).ok();
        let mut update = Update {
            instance: roster.instance.clone(),
            version: Some(u64::MAX),
            beat_ms: Millis::MAX,
            wants_roster: true,
            ..Update::default()
        };
        let whole = update.clone().with_roster(&roster);
        assert_eq!(read(&whole).as_ref(), Some(&roster));
        assert!(encode(&whole).len() <= encode(&roster).len() + UPDATE_OVERHEAD_BYTES);
        assert_eq!(read(&update), None);
        update.changes = Roster::default().changes_to(&roster);
        assert_eq!(read(&update), None);
    }

    #[test]
    fn a_roster_is_cut_to_what_the_server_takes() {
        let roster = Roster {
            sessions: vec![session("alice").peer; 100],
            ..Roster::default()
        };
        let cut = roster.clone().within(1000);
        assert!(encode(&cut).len() <= 1000 && !cut.sessions.is_empty());
        assert_eq!(roster.within(0), Roster::default());
    }
}
