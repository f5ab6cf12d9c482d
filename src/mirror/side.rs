//! The proxy sessions at one of the two brokers. [`Proxies`] decides which exist, and this opens and closes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

use super::rosters::Roster;
use crate::address::presence::Presence;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, ProxyIdentity, Row, SessionInfo};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::proxies::{Peer, Proxies, ProxyAction, ProxyId, Visibility};
use crate::time::{Millis, Now, Recent};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broker {
    Ours,
    Host,
}

impl Broker {
    pub fn other(self) -> Self {
        match self {
            Self::Ours => Self::Host,
            Self::Host => Self::Ours,
        }
    }
}

/// What this process registers its sessions at the other broker with, to know them again in its listings.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
    pub started_at: Millis,
}

impl Process {
    pub fn has(self, row: &Row) -> bool {
        row.pid == i64::from(self.pid) && row.started_at == self.started_at
    }
}

pub struct ProxySession {
    /// Where it is registered.
    pub broker: Broker,
    pub client: AsyncClient,
    pub group: String,
    /// Whom it stands for, as that was when it opened.
    pub peer: Peer,
    /// The session that sent each message which has gone out through it. A named mailbox has many.
    pub senders: RefCell<Recent<String, String>>,
}

/// A proxy session that is not closed before this is dropped.
pub struct InUse {
    side: Rc<Side>,
    id: ProxyId,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.side.proxies.borrow_mut().release(self.id);
    }
}

pub struct Side {
    broker: Broker,
    destination: Arc<Destination>,
    process: Process,
    proxies: RefCell<Proxies>,
    sessions: RefCell<BTreeMap<ProxyId, Rc<ProxySession>>>,
    /// The roster that was last shown.
    roster: RefCell<Roster>,
    /// The last proxy session that could not be opened, and why.
    failure: RefCell<Option<(ProxyId, Error)>>,
    /// Tells of each attempt to open one.
    attempted: Notify,
    opened: mpsc::UnboundedSender<Rc<ProxySession>>,
    sync_wanted: Rc<Notify>,
}

impl Side {
    /// Each proxy session goes to `opened`. `sync_wanted` hears when one of them sees its group change.
    pub fn new(
        broker: Broker,
        destination: Arc<Destination>,
        process: Process,
        opened: mpsc::UnboundedSender<Rc<ProxySession>>,
        sync_wanted: Rc<Notify>,
    ) -> Rc<Self> {
        Rc::new(Self {
            broker,
            destination,
            process,
            proxies: RefCell::default(),
            sessions: RefCell::default(),
            roster: RefCell::default(),
            failure: RefCell::default(),
            attempted: Notify::new(),
            opened,
            sync_wanted,
        })
    }

    /// Gives each session of the other broker a proxy session here, and closes those that are left over.
    pub fn show(self: &Rc<Self>, roster: &Roster) {
        let earlier = self.roster.replace(roster.clone());
        self.change(|proxies, actions, now| {
            // The earlier roster counts until now, so that the grace of the sessions that have left starts here.
            if earlier != *roster {
                for (group, peers) in &earlier {
                    proxies.sync(group, peers, actions, now);
                }
            }
            for (group, peers) in roster {
                proxies.sync(group, peers, actions, now);
            }
            proxies.close_unneeded(actions, now);
        });
    }

    pub async fn all_opened(&self) {
        while self.proxies.borrow().is_opening() {
            self.attempted.notified().await;
        }
    }

    /// The proxy session of a session of the other broker, which is opened if there is none.
    pub async fn acquire(
        self: &Rc<Self>,
        group: &str,
        peer: &Peer,
    ) -> Result<(Rc<ProxySession>, InUse), Error> {
        let id = self.change(|proxies, actions, now| {
            proxies.acquire(group, peer, Visibility::Listed, actions, now)
        })?;
        let in_use = InUse {
            side: Rc::clone(self),
            id,
        };
        while self.proxies.borrow().is_pending(id) {
            self.attempted.notified().await;
        }
        if let Some(session) = self.sessions.borrow().get(&id) {
            return Ok((Rc::clone(session), in_use));
        }
        match &*self.failure.borrow() {
            Some((failed, why)) if *failed == id => Err(why.clone()),
            _ => Err(Code::NotConnected.error("Not connected")),
        }
    }

    /// Ends all proxy sessions.
    pub async fn close(&self) {
        let sessions = self.sessions.take();
        for session in sessions.values() {
            session.client.leave();
        }
        for session in sessions.values() {
            session.client.closed().await;
        }
    }

    fn change<T>(
        self: &Rc<Self>,
        change: impl FnOnce(&mut Proxies, &mut Vec<ProxyAction>, Now) -> T,
    ) -> T {
        let mut actions = Vec::new();
        let result = change(&mut self.proxies.borrow_mut(), &mut actions, clock::now());
        for action in actions {
            self.start(action);
        }
        result
    }

    fn start(self: &Rc<Self>, action: ProxyAction) {
        match action {
            ProxyAction::Open {
                proxy,
                origin,
                peer,
                ..
            } => drop(spawn_local(Rc::clone(self).keep(proxy, origin, peer))),
            ProxyAction::Update { proxy, peer, .. } => {
                if let Some(session) = self.sessions.borrow().get(&proxy) {
                    session.client.update_presence(Presence {
                        name: peer.name.map(Into::into),
                        status: peer.status.map(Into::into),
                        model: Some(peer.model.into()),
                        group: None,
                    });
                }
            }
            ProxyAction::Close(proxy) => {
                if let Some(session) = self.sessions.borrow_mut().remove(&proxy) {
                    session.client.leave();
                }
            }
        }
    }

    /// A proxy session's life.
    async fn keep(self: Rc<Self>, id: ProxyId, group: String, peer: Peer) {
        let opened = self.open(group, peer).await.map(Rc::new);
        match &opened {
            Ok(session) => drop(self.sessions.borrow_mut().insert(id, Rc::clone(session))),
            Err(why) => drop(self.failure.replace(Some((id, why.clone())))),
        }
        let outcome = opened.clone().map(drop);
        self.change(|proxies, actions, now| proxies.handle_opened(id, &outcome, actions, now));
        self.attempted.notify_waiters();
        let Ok(session) = opened else { return };

        _ = self.opened.send(Rc::clone(&session));
        while session.client.changed().await.is_ok() {
            self.sync_wanted.notify_one();
        }
        self.sessions.borrow_mut().remove(&id);
        self.proxies.borrow_mut().handle_closed(id);
    }

    async fn open(&self, group: String, peer: Peer) -> Result<ProxySession, Error> {
        let mut session = SessionInfo {
            name: peer.name.clone(),
            group: group.clone(),
            cwd: peer.cwd.clone(),
            model: peer.model.clone(),
            status: peer.status.clone(),
            pid: self.process.pid,
            started_at: self.process.started_at,
        };
        // A broker drops repeats by this token, so it is the same for each proxy session of one peer.
        let owner_token = format!("mirrored {} in {group}", peer.id);
        let client = match self.broker {
            Broker::Ours => {
                session.pid = peer.pid;
                AsyncClient::open_mirrored(&self.destination, &session, owner_token).await?
            }
            Broker::Host => {
                let identity = ProxyIdentity {
                    id: peer.id.clone(),
                    owner_token,
                    is_listed: true,
                };
                AsyncClient::open_proxy(&self.destination, &session, identity).await?
            }
        };
        Ok(ProxySession {
            broker: self.broker,
            client,
            group,
            peer,
            senders: RefCell::new(Recent::new(Millis::MAX)),
        })
    }
}
