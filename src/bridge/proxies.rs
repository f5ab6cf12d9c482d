//! Which proxy sessions exist. A proxy session is a local session that shows a remote one, and sends in its name.
//!
//! They are opened one at a time, so that a large roster does not fill the broker's listen queue.

use std::collections::{BTreeMap, VecDeque};

use uuid::Uuid;

use super::action::{Action, ProxyId, ProxyPresence, ProxyRegistration, Visibility};
use super::context::Context;
use super::format::Peer;
use super::names::proxy_session_id;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};

const MAX_PROXIES: usize = 10_000;
/// How long a listed proxy session outlasts its remote session, whose last reply may still be on its way.
const GRACE_MS: Millis = 500;
/// How long an unlisted proxy session is kept for further messages, and for their receipts.
const UNLISTED_MS: Millis = 5000;

pub struct Proxies {
    /// `by_id` and `by_key` have the same proxy sessions.
    by_id: BTreeMap<ProxyId, Proxy>,
    by_key: BTreeMap<Key, ProxyId>,
    /// The one that the driver is opening. It may have been removed since.
    opening: Option<Opening>,
    /// Those that wait to be opened. Some may have been removed since.
    waiting: VecDeque<ProxyId>,
    last_id: ProxyId,
    new_nonce: Box<dyn FnMut() -> Uuid>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    machine: String,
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
    presence: ProxyPresence,
}

impl Proxies {
    pub fn new(new_nonce: Box<dyn FnMut() -> Uuid>) -> Self {
        Self {
            by_id: BTreeMap::new(),
            by_key: BTreeMap::new(),
            opening: None,
            waiting: VecDeque::new(),
            last_id: ProxyId(0),
            new_nonce,
        }
    }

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
        machine: &str,
        sender: &Peer,
        visibility: Visibility,
        context: &mut Context,
        now: Now,
    ) -> Result<ProxyId, Error> {
        let sender = sender.clone().bounded();
        let mut key = Key::listed(machine, &sender.id);
        if visibility == Visibility::Unlisted && !self.by_key.contains_key(&key) {
            key.visibility = Visibility::Unlisted;
        }
        let id = self.ensure(key, &sender, context, now)?;
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.users += 1;
        }
        Ok(id)
    }

    pub fn release(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.users -= 1;
        }
    }

    /// Gives each session of a machine's roster a listed proxy session.
    pub fn sync(&mut self, machine: &str, sessions: &[Peer], context: &mut Context, now: Now) {
        // A session that was restarted must not share its name with what is left of it.
        let replaced: Vec<_> = self
            .by_key
            .range(Key::listed(machine, "")..)
            .take_while(|(key, _)| key.machine == machine)
            .map(|(_, &id)| id)
            .filter(|id| self.by_id[id].is_replaced_in(sessions))
            .collect();
        for id in replaced {
            self.close_if_unused(id, context);
        }
        for peer in sessions {
            _ = self.ensure(Key::listed(machine, &peer.id), peer, context, now);
        }
    }

    /// Closes the proxy sessions that neither a roster nor a message has needed lately.
    pub fn close_unneeded(&mut self, context: &mut Context, now: Now) {
        let unneeded: Vec<_> = self
            .by_key
            .values()
            .copied()
            .filter(|id| now.steady > self.by_id[id].kept_until())
            .collect();
        for id in unneeded {
            self.close_if_unused(id, context);
        }
    }

    pub fn handle_opened(
        &mut self,
        id: ProxyId,
        result: &Result<(), Error>,
        context: &mut Context,
        now: Now,
    ) {
        let Some(opening) = self.opening.take_if(|opening| opening.id == id) else {
            return;
        };
        if result.is_err() {
            self.remove(id);
        } else if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.state = State::Open;
            proxy.needed_at = now.steady;
            if proxy.presence() != opening.presence {
                context.push(proxy.update(id));
            }
        } else {
            context.push(Action::CloseProxy(id));
        }
        self.open_next(context);
    }

    pub fn handle_closed(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.get_mut(&id) {
            proxy.state = State::Lost;
        }
    }

    fn ensure(
        &mut self,
        key: Key,
        peer: &Peer,
        context: &mut Context,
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
                        context.push(proxy.update(id));
                    }
                }
                return Ok(id);
            }
            self.remove(id);
        }
        if self.by_id.len() >= MAX_PROXIES {
            let limit = format!("A link takes {MAX_PROXIES} remote sessions at most");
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
        self.waiting.push_back(id);
        self.open_next(context);
        Ok(id)
    }

    fn open_next(&mut self, context: &mut Context) {
        while self.opening.is_none()
            && let Some(id) = self.waiting.pop_front()
        {
            if let Some(proxy) = self.by_id.get(&id) {
                let presence = proxy.presence();
                self.opening = Some(Opening { id, presence });
                context.push(Action::OpenProxy {
                    proxy: id,
                    registration: proxy.registration((self.new_nonce)()),
                });
            }
        }
    }

    fn close_if_unused(&mut self, id: ProxyId, context: &mut Context) {
        if self.by_id[&id].users > 0 {
            return;
        }
        if self.is_open(id) {
            context.push(Action::CloseProxy(id));
        }
        self.remove(id);
    }

    fn remove(&mut self, id: ProxyId) {
        if let Some(proxy) = self.by_id.remove(&id) {
            self.by_key.remove(&proxy.key);
        }
    }
}

impl Key {
    fn listed(machine: &str, remote_id: &str) -> Self {
        Self {
            machine: machine.into(),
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

    fn presence(&self) -> ProxyPresence {
        let name = match self.peer.name.as_deref().map(str::trim) {
            None | Some("") => None,
            Some(name) => Some(format!("{name}@{}", self.key.machine)),
        };
        ProxyPresence {
            name,
            model: self.peer.model.clone(),
            status: self.peer.status.clone(),
        }
    }

    fn registration(&self, nonce: Uuid) -> ProxyRegistration {
        let machine = &self.key.machine;
        ProxyRegistration {
            session_id: proxy_session_id(&self.peer.id, machine, nonce),
            owner_token: format!("remote {}@{machine}", self.peer.id),
            visibility: self.key.visibility,
            cwd: self.peer.cwd.clone(),
            presence: self.presence(),
        }
    }

    fn update(&self, id: ProxyId) -> Action {
        Action::UpdateProxy {
            proxy: id,
            presence: self.presence(),
        }
    }
}
