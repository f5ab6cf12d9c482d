//! Which proxy sessions exist. A proxy session shows a session of another broker, and sends in its name. The bridge has
//! them for the sessions of other machines, and the mirror for those of each of its two brokers.
//!
//! They are opened one at a time, so that a large roster does not fill the broker's listen queue.

mod peer;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use self::peer::Peer;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};

const MAX_PROXIES: usize = 50_000;
/// How long a listed proxy session outlasts its remote session, whose last reply may still be on its way.
const GRACE_MS: Millis = 500;
/// How long an unlisted proxy session is kept for further messages, and for their receipts.
const UNLISTED_MS: Millis = 5000;

/// Names a proxy session between [`Proxies`] and its driver. None is used twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProxyId(pub u64);

/// Whether other sessions see a proxy session in their listings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Visibility {
    Listed,
    Unlisted,
}

/// What a driver must do. An `origin` is where a roster is from: a machine for the bridge, and a group for the mirror.
#[derive(Debug)]
#[expect(missing_docs, reason = "the types say what the fields are")]
pub enum ProxyAction {
    /// Register a proxy session, then call [`Proxies::handle_opened`].
    Open {
        proxy: ProxyId,
        origin: String,
        peer: Peer,
        visibility: Visibility,
    },
    /// Change what an open proxy session shows.
    Update {
        proxy: ProxyId,
        origin: String,
        peer: Peer,
    },
    /// End an open proxy session.
    Close(ProxyId),
}

/// A queue of what is to be done, in order.
pub trait ProxyActions {
    /// Adds an action at the end.
    fn push_action(&mut self, action: ProxyAction);
}

impl ProxyActions for Vec<ProxyAction> {
    fn push_action(&mut self, action: ProxyAction) {
        self.push(action);
    }
}

/// The proxy sessions at one broker. This is a state machine without I/O or clock.
#[derive(Default)]
pub struct Proxies {
    /// `by_id` and `by_key` have the same proxy sessions.
    by_id: BTreeMap<ProxyId, Proxy>,
    by_key: BTreeMap<Key, ProxyId>,
    /// Those that close once they are not needed: all but the ones that [`Self::follow`] keeps.
    expiring: BTreeSet<ProxyId>,
    /// The origins for which a proxy session has been lost, or could not be opened.
    incomplete: BTreeSet<String>,
    /// The one that the driver is opening. It may have been removed since.
    opening: Option<Opening>,
    /// Those that wait to be opened. Some may have been removed since.
    waiting: VecDeque<ProxyId>,
    last_id: ProxyId,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    origin: String,
    remote_id: String,
    visibility: Visibility,
}

struct Proxy {
    key: Key,
    peer: Peer,
    state: State,
    /// When it last sent, or was last found in a roster.
    needed_at: Millis,
    /// How many messages use it. It is not closed while any does.
    users: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Pending,
    Open,
    /// Its session has ended unasked. Another takes its place when it is next needed.
    Lost,
}

struct Opening {
    id: ProxyId,
    /// What it is being registered with.
    peer: Peer,
}

impl Proxies {
    /// Whether any proxy session is yet to be opened.
    pub fn is_opening(&self) -> bool {
        self.opening.is_some()
    }

    /// Whether this one is yet to be opened.
    pub fn is_pending(&self, id: ProxyId) -> bool {
        self.by_id
            .get(&id)
            .is_some_and(|proxy| proxy.state == State::Pending)
    }

    /// Whether this one can send.
    pub fn is_open(&self, id: ProxyId) -> bool {
        self.by_id
            .get(&id)
            .is_some_and(|proxy| proxy.state == State::Open)
    }

    /// The proxy session for a message's sender, which may not be open yet. It stays until [`Self::release`].
    ///
    /// A message can come before the roster that has its sender. [`Visibility::Listed`] then lists that one at once.
    pub fn acquire(
        &mut self,
        origin: &str,
        sender: &Peer,
        visibility: Visibility,
        actions: &mut impl ProxyActions,
        now: Now,
    ) -> Result<ProxyId, Error> {
        let sender = sender.clone().bounded();
        let mut key = Key::listed(origin, &sender.id);
        if visibility == Visibility::Unlisted && !self.by_key.contains_key(&key) {
            key.visibility = Visibility::Unlisted;
        }
        let id = self.ensure(key, &sender, actions, now)?;
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.users += 1;
        }
        Ok(id)
    }

    /// A message no longer needs the proxy session that it has acquired.
    pub fn release(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.users -= 1;
        }
    }

    /// Gives each session of an origin's roster a listed proxy session.
    pub fn sync(
        &mut self,
        origin: &str,
        sessions: &[Peer],
        actions: &mut impl ProxyActions,
        now: Now,
    ) {
        // A session that was restarted must not share its name with what is left of it.
        let replaced: Vec<_> = self
            .of_origin(origin)
            .filter(|id| self.expiring.contains(id) && self.by_id[id].is_replaced_in(sessions))
            .collect();
        for id in replaced {
            self.close_if_unused(id, actions);
        }
        for peer in sessions {
            _ = self.ensure(Key::listed(origin, &peer.id), peer, actions, now);
        }
    }

    /// Like [`Self::sync`], but the roster counts until the next call for its origin, so it need not be repeated.
    pub fn follow(
        &mut self,
        origin: &str,
        sessions: &[Peer],
        actions: &mut impl ProxyActions,
        now: Now,
    ) {
        let present: BTreeSet<_> = sessions.iter().map(|peer| &peer.id).collect();
        for id in self.of_origin(origin).collect::<Vec<_>>() {
            if let Some(proxy) = self.by_id.get_mut(&id)
                && !present.contains(&proxy.key.remote_id)
                && self.expiring.insert(id)
            {
                proxy.needed_at = now.steady;
            }
        }
        self.sync(origin, sessions, actions, now);
        for peer in sessions {
            if let Some(id) = self.by_key.get(&Key::listed(origin, &peer.id)) {
                self.expiring.remove(id);
            }
        }
    }

    /// The origins whose rosters must be handed to [`Self::follow`] again.
    pub fn take_incomplete(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.incomplete)
    }

    /// Closes the proxy sessions that neither a roster nor a message has needed lately.
    pub fn close_unneeded(&mut self, actions: &mut impl ProxyActions, now: Now) {
        let unneeded: Vec<_> = self
            .expiring
            .iter()
            .copied()
            .filter(|id| now.steady > self.by_id[id].kept_until())
            .collect();
        for id in unneeded {
            self.close_if_unused(id, actions);
        }
    }

    /// The result of [`ProxyAction::Open`].
    pub fn handle_opened(
        &mut self,
        id: ProxyId,
        result: &Result<(), Error>,
        actions: &mut impl ProxyActions,
        now: Now,
    ) {
        let Some(opening) = self.opening.take_if(|opening| opening.id == id) else {
            return;
        };
        if result.is_err() {
            self.handle_closed(id);
            self.remove(id);
        } else if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.state = State::Open;
            proxy.needed_at = now.steady;
            if proxy.peer != opening.peer {
                actions.push_action(proxy.update(id));
            }
        } else {
            actions.push_action(ProxyAction::Close(id));
        }
        self.open_next(actions);
    }

    /// An open proxy session has ended unasked.
    pub fn handle_closed(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.state = State::Lost;
            self.incomplete.insert(proxy.key.origin.clone());
        }
    }

    fn of_origin(&self, origin: &str) -> impl Iterator<Item = ProxyId> {
        self.by_key
            .range(Key::listed(origin, "")..)
            .take_while(move |(key, _)| key.origin == origin)
            .map(|(_, &id)| id)
    }

    fn ensure(
        &mut self,
        key: Key,
        peer: &Peer,
        actions: &mut impl ProxyActions,
        now: Now,
    ) -> Result<ProxyId, Error> {
        if let Some(&id) = self.by_key.get(&key) {
            if let Some(proxy) = self.by_id.get_mut(&id)
                && proxy.state != State::Lost
            {
                proxy.needed_at = now.steady;
                if proxy.peer != *peer {
                    proxy.peer = peer.clone();
                    if proxy.state == State::Open {
                        actions.push_action(proxy.update(id));
                    }
                }
                return Ok(id);
            }
            self.remove(id);
        }
        if self.by_id.len() >= MAX_PROXIES {
            self.incomplete.insert(key.origin);
            let limit = format!("At most {MAX_PROXIES} sessions of other brokers can be shown");
            return Err(Code::TooLarge.error(limit));
        }

        self.last_id.0 += 1;
        let id = self.last_id;
        let proxy = Proxy {
            key: key.clone(),
            peer: peer.clone(),
            state: State::Pending,
            needed_at: now.steady,
            users: 0,
        };
        self.by_id.insert(id, proxy);
        self.by_key.insert(key, id);
        self.expiring.insert(id);
        self.waiting.push_back(id);
        self.open_next(actions);
        Ok(id)
    }

    fn open_next(&mut self, actions: &mut impl ProxyActions) {
        while self.opening.is_none()
            && let Some(id) = self.waiting.pop_front()
        {
            if let Some(proxy) = self.by_id.get(&id) {
                let peer = proxy.peer.clone();
                self.opening = Some(Opening { id, peer });
                actions.push_action(ProxyAction::Open {
                    proxy: id,
                    origin: proxy.key.origin.clone(),
                    peer: proxy.peer.clone(),
                    visibility: proxy.key.visibility,
                });
            }
        }
    }

    fn close_if_unused(&mut self, id: ProxyId, actions: &mut impl ProxyActions) {
        if self.by_id[&id].users > 0 {
            return;
        }
        if self.is_open(id) {
            actions.push_action(ProxyAction::Close(id));
        }
        self.remove(id);
    }

    fn remove(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.remove(&id) {
            self.by_key.remove(&proxy.key);
            self.expiring.remove(&id);
        }
    }
}

impl Key {
    fn listed(origin: &str, remote_id: &str) -> Self {
        Self {
            origin: origin.into(),
            remote_id: remote_id.into(),
            visibility: Visibility::Listed,
        }
    }
}

impl Proxy {
    fn kept_until(&self) -> Millis {
        match self.key.visibility {
            Visibility::Listed => self.needed_at + GRACE_MS,
            Visibility::Unlisted => self.needed_at + UNLISTED_MS,
        }
    }

    /// Whether its session has left the roster, and another there has its name.
    fn is_replaced_in(&self, sessions: &[Peer]) -> bool {
        self.key.visibility == Visibility::Listed
            && self.peer.name.is_some()
            && sessions.iter().all(|other| other.id != self.peer.id)
            && sessions.iter().any(|other| other.name == self.peer.name)
    }

    fn update(&self, id: ProxyId) -> ProxyAction {
        ProxyAction::Update {
            proxy: id,
            origin: self.key.origin.clone(),
            peer: self.peer.clone(),
        }
    }
}
