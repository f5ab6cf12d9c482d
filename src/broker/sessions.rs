//! The registered sessions, indexed so that a send by id or name costs the same however many there are.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use uuid::Uuid;

use super::LinkId;
use super::desk::DeskKey;
use super::session::{Change, Session};
use crate::address::target::{self, Address, Unresolved, name_key};
use crate::wire::Text;

/// Orders sessions by registration.
type Rank = u64;

#[derive(Default)]
struct Group {
    members: BTreeMap<Rank, LinkId>,
    by_name: HashMap<Text<'static>, Vec<LinkId>>,
}

#[derive(Default)]
pub struct Directory {
    sessions: std::collections::HashMap<LinkId, (Rank, Box<Session>), foldhash::fast::FixedState>,
    by_id: HashMap<Text<'static>, LinkId>,
    by_uuid: HashMap<Uuid, LinkId>,
    /// Hidden sessions are in no group.
    groups: HashMap<Text<'static>, Group>,
    hidden: BTreeSet<LinkId>,
    gateways: HashMap<Text<'static>, LinkId>,
    desks: HashMap<DeskKey, Vec<LinkId>>,
    registrations: Rank,
}

impl Directory {
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn contains(&self, link: LinkId) -> bool {
        self.sessions.contains_key(&link)
    }

    pub fn get(&self, link: LinkId) -> Option<&Session> {
        self.sessions.get(&link).map(|(_, session)| &**session)
    }

    pub fn find(&self, id: &Text<'_>) -> Option<LinkId> {
        self.by_id.get(id.as_bytes()).copied()
    }

    pub fn find_uuid(&self, uuid: Uuid) -> Option<LinkId> {
        self.by_uuid.get(&uuid).copied()
    }

    /// A session's address, or what can be told of it once it has gone.
    pub fn address_of(&self, uuid: Uuid) -> Cow<'_, Address> {
        let live = self
            .find_uuid(uuid)
            .map(|link| Cow::Borrowed(&self[link].address));
        live.unwrap_or_else(|| {
            Cow::Owned(Address {
                id: uuid.to_string().into(),
                name: None,
            })
        })
    }

    pub fn hidden(&self) -> impl Iterator<Item = LinkId> {
        self.hidden.iter().copied()
    }

    pub fn gateway(&self, group: &Text<'_>) -> Option<LinkId> {
        self.gateways.get(group.as_bytes()).copied()
    }

    pub fn at_desk(&self, desk: DeskKey) -> &[LinkId] {
        self.desks.get(&desk).map_or(&[], Vec::as_slice)
    }

    /// All sessions, in order of registration.
    pub fn in_order(&self) -> Vec<LinkId> {
        let ranked: BTreeMap<Rank, LinkId> = self
            .sessions
            .iter()
            .map(|(&link, &(rank, _))| (rank, link))
            .collect();
        ranked.into_values().collect()
    }

    /// A group's sessions, in order of registration.
    pub fn members(
        &self,
        group: &Text<'_>,
    ) -> impl ExactSizeIterator<Item = LinkId> + Clone + use<'_> {
        self.groups
            .get(group.as_bytes())
            .map(|group| group.members.values())
            .unwrap_or_default()
            .copied()
    }

    /// The sessions of a group that have this name.
    pub fn named(&self, group: &Text<'_>, name: &Text<'_>) -> &[LinkId] {
        self.groups
            .get(group.as_bytes())
            .and_then(|group| group.by_name.get(&name_key(name)))
            .map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (LinkId, &Session)> {
        self.sessions
            .iter()
            .map(|(&link, (_, session))| (link, &**session))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = (LinkId, &mut Session)> {
        self.sessions
            .iter_mut()
            .map(|(&link, (_, session))| (link, &mut **session))
    }

    pub fn insert(&mut self, link: LinkId, session: Session) {
        self.registrations += 1;
        self.by_id.insert(session.address.id.clone(), link);
        self.by_uuid.insert(session.uuid, link);
        self.hidden.extend(session.is_hidden.then_some(link));
        if let Some(desk) = session.desk_key() {
            self.desks.entry(desk).or_default().push(link);
        }
        self.sessions
            .insert(link, (self.registrations, Box::new(session)));
        self.index(link);
    }

    pub fn remove(&mut self, link: LinkId) -> Option<Box<Session>> {
        self.unindex(link);
        let (_, session) = self.sessions.remove(&link)?;
        self.by_id.remove(&session.address.id);
        self.by_uuid.remove(&session.uuid);
        self.hidden.remove(&link);
        if let Some(desk) = session.desk_key()
            && let Some(mut colleagues) = self.desks.remove(&desk)
        {
            colleagues.retain(|&colleague| colleague != link);
            self.desks
                .extend((!colleagues.is_empty()).then_some((desk, colleagues)));
        }
        Some(session)
    }

    pub fn apply(&mut self, link: LinkId, change: Change) {
        let moves = !self[link].keeps_address(&change);
        if moves {
            self.unindex(link);
        }
        self[link].apply(change);
        if moves {
            self.index(link);
        }
    }

    /// Resolves a target as a full id anywhere, or else among `group` and `guests` from other groups.
    pub fn resolve(
        &self,
        target: &Text<'_>,
        group: &Text<'_>,
        guests: &[LinkId],
        id_prefixes: bool,
    ) -> Result<LinkId, Unresolved<LinkId>> {
        // An id that pi chose can have white space around it.
        if let Some(link) = self.find(target).or_else(|| self.find(&target.trim())) {
            return Ok(link);
        }
        // The index only narrows the candidates: a name beats a prefix, so the rest of the group cannot matter.
        let mut candidates = match self.named(group, target) {
            [] => self.members(group).collect(),
            named => named.to_vec(),
        };
        if !guests.is_empty() {
            candidates.extend(guests.iter().filter(|&&guest| self[guest].group() != group));
            candidates.sort_by_key(|link| self.sessions[link].0);
        }
        target::resolve(
            candidates.iter().map(|&link| (link, &self[link].address)),
            target,
            id_prefixes,
        )
    }

    fn index(&mut self, link: LinkId) {
        let Some((rank, session)) = self.sessions.get(&link) else {
            return;
        };
        if session.is_gateway {
            self.gateways.entry(session.group().clone()).or_insert(link);
        }
        if session.is_hidden {
            return;
        }
        let group = self.groups.entry(session.group().clone()).or_default();
        group.members.insert(*rank, link);
        if let Some(name) = &session.address.name {
            group.by_name.entry(name_key(name)).or_default().push(link);
        }
    }

    fn unindex(&mut self, link: LinkId) {
        let Some((rank, session)) = self.sessions.get(&link) else {
            return;
        };
        if self.gateways.get(session.group()) == Some(&link) {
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
            namesakes.retain(|&namesake| namesake != link);
            if namesakes.is_empty() {
                group.by_name.remove(&key);
            }
        }
        if group.members.is_empty() {
            self.groups.remove(session.group());
        }
    }
}

impl Index<LinkId> for Directory {
    type Output = Session;

    fn index(&self, link: LinkId) -> &Session {
        self.get(link).expect("the link has a session")
    }
}

/// A session's name and group change only through [`Directory::apply`], which keeps the indexes right.
impl IndexMut<LinkId> for Directory {
    fn index_mut(&mut self, link: LinkId) -> &mut Session {
        &mut self
            .sessions
            .get_mut(&link)
            .expect("the link has a session")
            .1
    }
}
