//! The registered sessions, indexed so that a send by id or name costs the same however many there are.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use uuid::Uuid;

use super::ConnectionId;
use super::desk::DeskKey;
use super::session::{Change, Session};
use crate::address::target::{self, Address, Unresolved, name_key};
use crate::wire::Text;

/// Orders sessions by registration.
type Rank = u64;

#[derive(Default)]
struct Group {
    members: BTreeMap<Rank, ConnectionId>,
    by_name: HashMap<Text<'static>, Vec<ConnectionId>>,
}

#[derive(Default)]
pub struct Sessions {
    sessions:
        std::collections::HashMap<ConnectionId, (Rank, Box<Session>), foldhash::fast::FixedState>,
    by_id: HashMap<Text<'static>, ConnectionId>,
    by_uuid: HashMap<Uuid, ConnectionId>,
    /// Hidden sessions are in no group.
    groups: HashMap<Text<'static>, Group>,
    hidden: BTreeSet<ConnectionId>,
    gateways: HashMap<Text<'static>, ConnectionId>,
    desks: HashMap<DeskKey, Vec<ConnectionId>>,
    registrations: Rank,
}

impl Sessions {
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn contains(&self, connection: ConnectionId) -> bool {
        self.sessions.contains_key(&connection)
    }

    pub fn get(&self, connection: ConnectionId) -> Option<&Session> {
        self.sessions
            .get(&connection)
            .map(|(_, session)| &**session)
    }

    pub fn find(&self, id: &Text<'_>) -> Option<ConnectionId> {
        self.by_id.get(id.as_bytes()).copied()
    }

    pub fn find_uuid(&self, uuid: Uuid) -> Option<ConnectionId> {
        self.by_uuid.get(&uuid).copied()
    }

    /// A session's address, or what can be told of it once it has gone.
    pub fn address_of(&self, uuid: Uuid) -> Cow<'_, Address> {
        let live = self
            .find_uuid(uuid)
            .map(|connection| Cow::Borrowed(&self[connection].address));
        live.unwrap_or_else(|| {
            Cow::Owned(Address {
                id: uuid.to_string().into(),
                name: None,
            })
        })
    }

    pub fn hidden(&self) -> impl Iterator<Item = ConnectionId> {
        self.hidden.iter().copied()
    }

    pub fn gateway(&self, group: &Text<'_>) -> Option<ConnectionId> {
        self.gateways.get(group.as_bytes()).copied()
    }

    pub fn at_desk(&self, desk: DeskKey) -> &[ConnectionId] {
        self.desks.get(&desk).map_or(&[], Vec::as_slice)
    }

    /// All sessions, in order of registration.
    pub fn in_order(&self) -> Vec<ConnectionId> {
        let ranked: BTreeMap<Rank, ConnectionId> = self
            .sessions
            .iter()
            .map(|(&connection, &(rank, _))| (rank, connection))
            .collect();
        ranked.into_values().collect()
    }

    /// A group's sessions, in order of registration.
    pub fn members(
        &self,
        group: &Text<'_>,
    ) -> impl ExactSizeIterator<Item = ConnectionId> + Clone + use<'_> {
        self.groups
            .get(group.as_bytes())
            .map(|group| group.members.values())
            .unwrap_or_default()
            .copied()
    }

    /// The sessions of a group that have this name.
    pub fn named(&self, group: &Text<'_>, name: &Text<'_>) -> &[ConnectionId] {
        self.groups
            .get(group.as_bytes())
            .and_then(|group| group.by_name.get(&name_key(name)))
            .map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (ConnectionId, &Session)> {
        self.sessions
            .iter()
            .map(|(&connection, (_, session))| (connection, &**session))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = (ConnectionId, &mut Session)> {
        self.sessions
            .iter_mut()
            .map(|(&connection, (_, session))| (connection, &mut **session))
    }

    pub fn insert(&mut self, connection: ConnectionId, session: Session) {
        self.registrations += 1;
        self.by_id.insert(session.address.id.clone(), connection);
        self.by_uuid.insert(session.uuid, connection);
        self.hidden.extend(session.is_hidden.then_some(connection));
        if let Some(desk) = session.desk_key() {
            self.desks.entry(desk).or_default().push(connection);
        }
        self.sessions
            .insert(connection, (self.registrations, Box::new(session)));
        self.index(connection);
    }

    pub fn remove(&mut self, connection: ConnectionId) -> Option<Box<Session>> {
        self.unindex(connection);
        let (_, session) = self.sessions.remove(&connection)?;
        self.by_id.remove(&session.address.id);
        self.by_uuid.remove(&session.uuid);
        self.hidden.remove(&connection);
        if let Some(desk) = session.desk_key()
            && let Some(mut colleagues) = self.desks.remove(&desk)
        {
            colleagues.retain(|&colleague| colleague != connection);
            self.desks
                .extend((!colleagues.is_empty()).then_some((desk, colleagues)));
        }
        Some(session)
    }

    pub fn apply(&mut self, connection: ConnectionId, change: Change) {
        let moves = !self[connection].keeps_address(&change);
        if moves {
            self.unindex(connection);
        }
        self[connection].apply(change);
        if moves {
            self.index(connection);
        }
    }

    /// Resolves a target as a full id anywhere, or else among `group` and `guests` from other groups.
    pub fn resolve(
        &self,
        target: &Text<'_>,
        group: &Text<'_>,
        guests: &[ConnectionId],
        id_prefixes: bool,
    ) -> Result<ConnectionId, Unresolved<ConnectionId>> {
        // An id that pi chose can have white space around it.
        if let Some(connection) = self.find(target).or_else(|| self.find(&target.trim())) {
            return Ok(connection);
        }
        // The index only narrows the candidates: a name beats a prefix, so the rest of the group cannot matter.
        let mut candidates = match self.named(group, target) {
            [] => self.members(group).collect(),
            named => named.to_vec(),
        };
        if !guests.is_empty() {
            candidates.extend(guests.iter().filter(|&&guest| self[guest].group() != group));
            candidates.sort_by_key(|connection| self.sessions[connection].0);
        }
        target::resolve(
            candidates
                .iter()
                .map(|&connection| (connection, &self[connection].address)),
            target,
            id_prefixes,
        )
    }

    fn index(&mut self, connection: ConnectionId) {
        let Some((rank, session)) = self.sessions.get(&connection) else {
            return;
        };
        if session.is_gateway {
            self.gateways
                .entry(session.group().clone())
                .or_insert(connection);
        }
        if session.is_hidden {
            return;
        }
        let group = self.groups.entry(session.group().clone()).or_default();
        group.members.insert(*rank, connection);
        if let Some(name) = &session.address.name {
            group
                .by_name
                .entry(name_key(name))
                .or_default()
                .push(connection);
        }
    }

    fn unindex(&mut self, connection: ConnectionId) {
        let Some((rank, session)) = self.sessions.get(&connection) else {
            return;
        };
        if self.gateways.get(session.group()) == Some(&connection) {
            self.gateways.remove(session.group());
        }
        if session.is_hidden {
            return;
        }
        let group = self
            .groups
            .get_mut(session.group())
            .expect("a session's group is indexed");
        group.members.remove(rank);
        if let Some(key) = session.address.name.as_ref().map(name_key)
            && let Some(namesakes) = group.by_name.get_mut(&key)
        {
            namesakes.retain(|&namesake| namesake != connection);
            if namesakes.is_empty() {
                group.by_name.remove(&key);
            }
        }
        if group.members.is_empty() {
            self.groups.remove(session.group());
        }
    }
}

impl Index<ConnectionId> for Sessions {
    type Output = Session;

    fn index(&self, connection: ConnectionId) -> &Session {
        self.get(connection).expect("the link has a session")
    }
}

/// A session's name and group change only through [`Sessions::apply`], which keeps the indexes right.
impl IndexMut<ConnectionId> for Sessions {
    fn index_mut(&mut self, connection: ConnectionId) -> &mut Session {
        &mut self
            .sessions
            .get_mut(&connection)
            .expect("the link has a session")
            .1
    }
}
