//! Which sessions each broker is shown of the other's. This is a state machine without I/O or clock.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::side::Broker;
use crate::address::group;
use crate::address::target::name_key;
use crate::broker::IdPrefix;
use crate::broker::stored::Mailbox;
use crate::driver::async_client::{ANONYMOUS, Row, Sender};
use crate::proxies::Peer;
use crate::time::{Millis, Now, RECENT_MS};
use crate::wire::frames::ClientKind;

/// How many named mailboxes are shown without a session. Each takes a place in the other broker's listings.
const MAX_AWAY: usize = 64;
const AWAY: &str = "away";

/// One broker's sessions, by group.
pub type Roster = BTreeMap<String, Vec<Peer>>;

/// A named mailbox that has been listed, or has sent. The other broker can reach only what it lists, so this stays
/// listed there for a while: for a reply to a script, and for an agent that restarts.
struct Seen {
    peer: Peer,
    at: Millis,
}

pub struct Rosters {
    /// If not, only the default group is mirrored, so that no other is seen from outside.
    host_has_groups: bool,
    ours: Roster,
    host: Roster,
    /// By group and the mailbox's id.
    seen: BTreeMap<(String, String), Seen>,
    has_our_sessions: bool,
}

impl Rosters {
    pub fn new(host_has_groups: bool) -> Self {
        Self {
            host_has_groups,
            ours: Roster::new(),
            host: Roster::new(),
            seen: BTreeMap::new(),
            has_our_sessions: false,
        }
    }

    pub fn of(&self, broker: Broker) -> &Roster {
        match broker {
            Broker::Ours => &self.ours,
            Broker::Host => &self.host,
        }
    }

    /// Whether there is nobody on either side.
    pub fn is_empty(&self) -> bool {
        !self.has_our_sessions && self.host.is_empty()
    }

    /// The groups to list at the other broker, which cannot name its own: those in use here, and those that still have
    /// sessions there.
    pub fn groups(&self, our_rows: &[Row]) -> BTreeSet<String> {
        let ours = our_rows.iter().filter(|row| needs_mirror(row));
        let groups = ours.map(|row| &row.group).chain(self.host.keys());
        groups
            .filter(|group| self.host_has_groups || *group == group::DEFAULT)
            .cloned()
            .collect()
    }

    /// Takes the listings of [`Self::groups`]. The other broker's are without the mirror's own sessions.
    pub fn update(&mut self, our_rows: Vec<Row>, host_rows: BTreeMap<String, Vec<Row>>, now: Now) {
        self.has_our_sessions = our_rows.iter().any(needs_mirror);
        self.ours = host_rows
            .keys()
            .map(|group| (group.clone(), Vec::new()))
            .collect();
        self.host = host_rows
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(group, rows)| (group, rows.into_iter().map(peer_of).collect()))
            .collect();
        for row in our_rows {
            if row.connected && row.client != Some(ClientKind::Mirrored) {
                self.add_our_session(row, now);
            }
        }
        self.add_away(now);
    }

    pub fn find(&self, broker: Broker, group: &str, id: &str) -> Option<&Peer> {
        self.of(broker).get(group)?.iter().find(|it| it.id == id)
    }

    /// Whether a message's sender is in its broker's roster.
    pub fn has_sender(&self, broker: Broker, sender: &Sender) -> bool {
        self.find_sender(broker, &sender.group, sender).is_some()
    }

    /// Who a message is from, as the other broker is to see it.
    pub fn note_sender(&mut self, broker: Broker, group: &str, sender: &Sender, now: Now) -> Peer {
        let mailbox = match broker {
            Broker::Ours => mailbox_of_sender(group, sender),
            Broker::Host => None,
        };
        let peer = match self.find_sender(broker, group, sender) {
            Some(listed) => listed.clone(),
            None => Peer {
                id: mailbox.as_ref().unwrap_or(&sender.id).clone(),
                name: sender.name.clone(),
                cwd: sender.cwd.clone(),
                model: "intercom".into(),
                status: Some(AWAY.into()),
                pid: 0,
            },
        };
        if mailbox.as_ref() == Some(&peer.id) {
            self.see(group, &peer, now);
        }
        peer
    }

    fn find_sender(&self, broker: Broker, group: &str, sender: &Sender) -> Option<&Peer> {
        self.find(broker, group, &sender.id)
            .or_else(|| self.find(broker, group, &mailbox_of_sender(group, sender)?))
    }

    /// A consumer is shown under its mailbox's id, so that it keeps its proxy session when it restarts.
    fn add_our_session(&mut self, row: Row, now: Now) {
        let group = row.group.clone();
        if !self.ours.contains_key(&group) {
            return;
        }
        let is_listed = row.is_listed;
        let name = row.name.as_deref();
        let mailbox = match name {
            Some(ANONYMOUS) if !is_listed => Some(mailbox_id(ANONYMOUS, &group)),
            _ => mailbox_of_consumer(&row.id, name, &group),
        };
        let mut peer = peer_of(row);
        match mailbox {
            Some(id) if is_listed => {
                peer.id = id;
                self.see(&group, &peer, now);
            }
            // A command that has sent stays reachable for as long as it waits.
            Some(id) => {
                if let Some(seen) = self.seen.get_mut(&(group.clone(), id)) {
                    seen.at = now.steady;
                }
            }
            None => {}
        }
        if is_listed {
            self.ours.entry(group).or_default().push(peer);
        }
    }

    fn see(&mut self, group: &str, peer: &Peer, now: Now) {
        let seen = Seen {
            peer: peer.clone(),
            at: now.steady,
        };
        self.seen.insert((group.into(), peer.id.clone()), seen);
    }

    /// One that would make a live session's name ambiguous is left out, unless a command is waiting under it.
    fn add_away(&mut self, now: Now) {
        self.seen
            .retain(|_, seen| now.steady <= seen.at + RECENT_MS);
        let mut away: Vec<_> = self
            .seen
            .iter()
            .filter(|((group, id), seen)| {
                let is_in_use = seen.at == now.steady;
                self.find(Broker::Ours, group, id).is_none()
                    && (is_in_use || !self.has_namesake(group, &seen.peer))
            })
            .collect();
        away.sort_by_key(|(_, seen)| std::cmp::Reverse(seen.at));
        away.truncate(MAX_AWAY);
        away.sort_by_key(|&(key, _)| key);
        for ((group, _), seen) in away {
            if let Some(peers) = self.ours.get_mut(group) {
                peers.push(Peer {
                    status: Some(AWAY.into()),
                    ..seen.peer.clone()
                });
            }
        }
    }

    fn has_namesake(&self, group: &str, peer: &Peer) -> bool {
        let key = |peer: &Peer| peer.name.as_deref().map(|name| name_key(&name.into()));
        let rosters = [&self.ours, &self.host];
        let mut live = rosters.into_iter().filter_map(|it| it.get(group)).flatten();
        live.any(|other| key(other) == key(peer))
    }
}

/// Mail for an agent that is away needs the mirror too: that agent may come back to the other broker.
fn needs_mirror(row: &Row) -> bool {
    if row.connected {
        return row.client != Some(ClientKind::Mirrored);
    }
    mailbox_of_consumer(&row.id, row.name.as_deref(), &row.group).is_none()
}

fn peer_of(row: Row) -> Peer {
    let pid = u32::try_from(row.pid).unwrap_or(0);
    Peer {
        pid,
        ..Peer::of(row).bounded()
    }
}

/// Commands without a name share the mailbox `cli`.
fn mailbox_of_sender(group: &str, sender: &Sender) -> Option<String> {
    match sender.name.as_deref() {
        Some(ANONYMOUS) => Some(mailbox_id(ANONYMOUS, group)),
        name => mailbox_of_consumer(&sender.id, name, group),
    }
}

/// The id of the named mailbox that this is the id of, or of a consumer of.
fn mailbox_of_consumer(id: &str, name: Option<&str>, group: &str) -> Option<String> {
    let mailbox = mailbox_id(name?, group);
    if IdPrefix::of(&id.into()) != IdPrefix::of(&mailbox.as_str().into()) {
        return None;
    }
    Some(mailbox)
}

fn mailbox_id(name: &str, group: &str) -> String {
    let mailbox = Mailbox::named(name.to_owned().into(), group.to_owned().into());
    mailbox.address().id.to_string()
}
