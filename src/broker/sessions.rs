//! The registered sessions, indexed so that a send by id or name costs the same however many there are.

mod role;
mod session;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Index;

use foldhash::HashMap;
use uuid::Uuid;

pub use self::role::Role;
pub use self::session::{Change, Session};
use super::connections::{ByConnection, ConnectionId};
use super::mailbox::{IdPrefix, Mailbox, MailboxId, MailboxKey};
use crate::address::spelling::directory_key;
use crate::address::target::{self, Address, Unresolved, name_key};
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::json::Value;

/// How a session has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It has unregistered.
    ForGood,
    /// If its client is ours, it may resume.
    ConnectionLost,
}

/// Whom a session acts for. It is the same for all consumers of one named mailbox, whose ids start alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer(u64);

impl Peer {
    pub fn of(session: Uuid) -> Self {
        Self(session.as_u64_pair().0)
    }
}

/// Orders sessions by registration.
type Rank = u64;

struct Entry {
    rank: Rank,
    session: Box<Session>,
}

/// The listed sessions of one group. It is never empty.
#[derive(Default)]
struct Group {
    members: BTreeMap<Rank, ConnectionId>,
    /// The members that are not proxy sessions, of which there may be thousands.
    local_members: BTreeMap<Rank, ConnectionId>,
    by_name: HashMap<Text<'static>, Vec<ConnectionId>>,
}

#[derive(Default)]
pub struct Sessions {
    entries: ByConnection<Entry>,
    last_rank: Rank,
    by_id: HashMap<Text<'static>, ConnectionId>,
    by_uuid: HashMap<Uuid, ConnectionId>,
    groups: HashMap<Text<'static>, Group>,
    unlisted: BTreeSet<ConnectionId>,
    /// By group.
    bridges: HashMap<Text<'static>, ConnectionId>,
    consumers: HashMap<MailboxKey, Vec<ConnectionId>>,
    /// By the id of the session that they accompany, which need not be registered.
    companions: HashMap<Text<'static>, Vec<ConnectionId>>,
}

impl Sessions {
    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, connection: ConnectionId) -> Option<&Session> {
        Some(&self.entries.get(connection)?.session)
    }

    pub fn find(&self, id: &Text<'_>) -> Option<ConnectionId> {
        self.by_id.get(id.as_bytes()).copied()
    }

    pub fn find_uuid(&self, uuid: Uuid) -> Option<ConnectionId> {
        self.by_uuid.get(&uuid).copied()
    }

    pub fn with_id(&self, id: &Text<'_>) -> Option<&Session> {
        self.get(self.find(id)?)
    }

    /// A session's address, or what can be told of it once it has gone.
    pub fn address_of(&self, uuid: Uuid) -> Cow<'_, Address> {
        match self.find_uuid(uuid) {
            Some(connection) => Cow::Borrowed(self[connection].address()),
            None => Cow::Owned(Address {
                id: uuid.to_string().into(),
                name: None,
            }),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (ConnectionId, &Session)> {
        self.entries
            .iter()
            .map(|(connection, entry)| (connection, &*entry.session))
    }

    /// All sessions, in order of registration.
    pub fn in_order(&self) -> Vec<ConnectionId> {
        let mut all: Vec<_> = self.all().map(|(connection, _)| connection).collect();
        all.sort_by_key(|&connection| self.entry(connection).rank);
        all
    }

    /// A group's listed sessions, in order of registration.
    pub fn members(
        &self,
        group: &Text<'_>,
    ) -> impl ExactSizeIterator<Item = ConnectionId> + Clone + use<'_> {
        let members = self
            .groups
            .get(group.as_bytes())
            .map(|group| group.members.values());
        members.unwrap_or_default().copied()
    }

    /// Like [`Self::members`], without the proxy sessions.
    pub fn local_members(&self, group: &Text<'_>) -> impl Iterator<Item = ConnectionId> + use<'_> {
        let group = self.groups.get(group.as_bytes());
        let members = group.map(|group| group.local_members.values());
        members.unwrap_or_default().copied()
    }

    pub fn unlisted(&self) -> impl Iterator<Item = ConnectionId> {
        self.unlisted.iter().copied()
    }

    pub fn bridge(&self, group: &Text<'_>) -> Option<ConnectionId> {
        self.bridges.get(group.as_bytes()).copied()
    }

    pub fn has_companion(&self, connection: ConnectionId) -> bool {
        self.get(connection)
            .is_some_and(|session| self.companions.contains_key(session.id()))
    }

    /// The session that a companion accompanies, if that is there. Any other session acts for itself.
    pub fn acted_for(&self, connection: ConnectionId) -> &Session {
        let session = &self[connection];
        match session.role() {
            Role::Companion { of } => self.with_id(of).unwrap_or(session),
            _ => session,
        }
    }

    /// The consumers of a named mailbox. Other mailboxes have none.
    pub fn consumers(&self, mailbox: &Mailbox) -> &[ConnectionId] {
        if !mailbox.is_named() {
            return &[];
        }
        self.consumers
            .get(&mailbox.key())
            .map_or(&[], Vec::as_slice)
    }

    pub fn listed_consumer(&self, mailbox: &Mailbox) -> Option<ConnectionId> {
        let mut consumers = self.consumers(mailbox).iter().copied();
        consumers.find(|&consumer| self[consumer].is_listed())
    }

    /// The listed consumer whose id starts like this. It goes through all consumers.
    pub fn listed_consumer_by_prefix(&self, prefix: IdPrefix) -> Option<ConnectionId> {
        self.consumers
            .values()
            .flatten()
            .copied()
            .find(|&consumer| {
                let mailbox = self[consumer].role().listed_mailbox();
                mailbox.is_some_and(|mailbox| mailbox.prefix() == Some(prefix))
            })
    }

    /// The live session to which an agent's mail goes. Of several, it is the last to have taken the name.
    pub fn agent_of(&self, mailbox: &Mailbox) -> Option<ConnectionId> {
        let MailboxId::Agent { group, name, cwd } = mailbox.id() else {
            return None;
        };
        self.named(group, name).iter().copied().rfind(|&namesake| {
            let session = &self[namesake];
            directory_key(session.cwd()) == directory_key(cwd)
                && session.role().named_mailbox().is_none()
        })
    }

    /// The session in whose name a reply of this one goes out: an asker takes it only from the session that it asked.
    pub fn replier_for(&self, sender: ConnectionId) -> ConnectionId {
        let Some(mailbox) = self[sender].role().named_mailbox() else {
            return sender;
        };
        self.listed_consumer(mailbox).unwrap_or(sender)
    }

    /// The session that has the id, the mailbox or the group's bridge that a newcomer wants, with the refusal.
    pub fn rival_of(&self, newcomer: &Session) -> Option<(ConnectionId, Error)> {
        let id = newcomer.id();
        if let Some(rival) = self.find(id) {
            let problem = format!("Session ID {id} is in use by a connected session");
            return Some((rival, Code::IdInUse.error(problem)));
        }
        match newcomer.role() {
            Role::Consumer {
                mailbox,
                is_listed: true,
            } => {
                let rival = self.listed_consumer(mailbox)?;
                let problem = format!(
                    "is already listening, from {}. Choose another name",
                    self[rival].cwd()
                );
                Some((rival, newcomer.address().error(Code::IdInUse, &problem)))
            }
            Role::Bridge => {
                let group = newcomer.group();
                let problem =
                    Text::concat(&[&"Another link is running for the group \"", group, &"\""]);
                Some((self.bridge(group)?, Code::IdInUse.error(problem)))
            }
            _ => None,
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
            [only] if guests.is_empty() && !target.trim().is_empty() => return Ok(*only),
            [] if id_prefixes => self.members(group).collect(),
            named => named.to_vec(),
        };
        if !guests.is_empty() {
            candidates.extend(guests.iter().filter(|&&guest| self[guest].group() != group));
            candidates.sort_by_key(|&candidate| self.entry(candidate).rank);
        }
        let addressed = candidates
            .iter()
            .map(|&candidate| (candidate, self[candidate].address()));
        target::resolve(addressed, target, id_prefixes)
    }

    /// Adds a session that has no rival.
    pub fn insert(&mut self, connection: ConnectionId, session: Session) {
        self.by_id.insert(session.id().clone(), connection);
        self.by_uuid.insert(session.uuid(), connection);
        if !session.is_listed() {
            self.unlisted.insert(connection);
        }
        if let Some(mailbox) = session.role().named_mailbox() {
            self.consumers
                .entry(mailbox.key())
                .or_default()
                .push(connection);
        }
        if let Role::Companion { of } = session.role() {
            self.companions
                .entry(of.clone())
                .or_default()
                .push(connection);
        }
        self.last_rank += 1;
        let entry = Entry {
            rank: self.last_rank,
            session: Box::new(session),
        };
        self.entries.insert(connection, entry);
        self.add_to_group(connection);
    }

    pub fn remove(&mut self, connection: ConnectionId) -> Option<Box<Session>> {
        self.remove_from_group(connection);
        let session = self.entries.remove(connection)?.session;
        self.by_id.remove(session.id());
        self.by_uuid.remove(&session.uuid());
        self.unlisted.remove(&connection);
        if let Some(mailbox) = session.role().named_mailbox() {
            remove_from_list(&mut self.consumers, &mailbox.key(), connection);
        }
        if let Role::Companion { of } = session.role() {
            remove_from_list(&mut self.companions, of, connection);
        }
        Some(session)
    }

    /// The only way to change a registered session's name or group, so the indexes stay right.
    pub fn apply(&mut self, connection: ConnectionId, change: Change) {
        if !self[connection].is_moved_by(&change) {
            return self.session_mut(connection).apply(change);
        }
        self.remove_from_group(connection);
        self.session_mut(connection).apply(change);
        self.add_to_group(connection);
    }

    pub fn set_pi_fields(&mut self, connection: ConnectionId, values: [Value<'_>; 4]) {
        self.session_mut(connection).set_pi_fields(values);
    }

    fn entry(&self, connection: ConnectionId) -> &Entry {
        self.entries
            .get(connection)
            .expect("the connection has a session")
    }

    fn session_mut(&mut self, connection: ConnectionId) -> &mut Session {
        &mut self
            .entries
            .get_mut(connection)
            .expect("the connection has a session")
            .session
    }

    fn named(&self, group: &Text<'_>, name: &Text<'_>) -> &[ConnectionId] {
        let Some(group) = self.groups.get(group.as_bytes()) else {
            return &[];
        };
        group
            .by_name
            .get(&name_key(name))
            .map_or(&[], Vec::as_slice)
    }

    fn add_to_group(&mut self, connection: ConnectionId) {
        let Some(Entry { rank, session }) = self.entries.get(connection) else {
            return;
        };
        if *session.role() == Role::Bridge {
            self.bridges
                .entry(session.group().clone())
                .or_insert(connection);
        }
        if !session.is_listed() {
            return;
        }
        let group = self.groups.entry(session.group().clone()).or_default();
        group.members.insert(*rank, connection);
        if !session.role().is_proxy() {
            group.local_members.insert(*rank, connection);
        }
        if let Some(name) = &session.address().name {
            group
                .by_name
                .entry(name_key(name))
                .or_default()
                .push(connection);
        }
    }

    fn remove_from_group(&mut self, connection: ConnectionId) {
        let Some(Entry { rank, session }) = self.entries.get(connection) else {
            return;
        };
        if self.bridges.get(session.group()) == Some(&connection) {
            self.bridges.remove(session.group());
        }
        if !session.is_listed() {
            return;
        }
        let group = self
            .groups
            .get_mut(session.group())
            .expect("a listed session is in its group");
        group.members.remove(rank);
        group.local_members.remove(rank);
        if let Some(name) = &session.address().name {
            remove_from_list(&mut group.by_name, &name_key(name), connection);
        }
        if group.members.is_empty() {
            self.groups.remove(session.group());
        }
    }
}

impl Index<ConnectionId> for Sessions {
    type Output = Session;

    fn index(&self, connection: ConnectionId) -> &Session {
        &self.entry(connection).session
    }
}

/// A list that becomes empty is removed.
fn remove_from_list<K: Hash + Eq>(
    lists: &mut HashMap<K, Vec<ConnectionId>>,
    key: &K,
    connection: ConnectionId,
) {
    let Some(list) = lists.get_mut(key) else {
        return;
    };
    list.retain(|&other| other != connection);
    if list.is_empty() {
        lists.remove(key);
    }
}
