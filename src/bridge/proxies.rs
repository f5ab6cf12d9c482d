//! The local sessions that stand for remote ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Bridge;
use super::format::Peer;
use super::names::stand_in_id;
use crate::address::presence::Presence;
use crate::driver::async_client::{AsyncClient, ProxyIdentity, SessionInfo};
use crate::error::{Code, Error};
use crate::os::clock;

const MAX_STAND_INS: usize = 10_000;
/// How long a listed one outlasts its session, whose last reply may still be on its way.
const GRACE: Duration = Duration::from_millis(500);
/// How long a hidden one is kept for further messages, and for their receipts.
const HIDDEN_FOR: Duration = Duration::from_secs(5);

/// By machine, remote id, and whether it is listed. Senders that are in no roster get hidden ones.
#[derive(Default)]
pub struct Proxies(BTreeMap<(String, String, bool), Proxy>);

struct Proxy {
    line: Arc<AsyncClient>,
    peer: Peer,
    /// When it last sent, or was last found in a roster.
    needed_at: Instant,
}

impl Bridge<'_> {
    /// A message can come before the roster that has its sender. `is_listed` then gets that one listed at once.
    pub(super) async fn stand_in_for(
        &self,
        machine: &str,
        peer: &Peer,
        is_listed: bool,
    ) -> Result<Arc<AsyncClient>, Error> {
        let (mut stand_ins, peer) = (self.stand_ins.lock().await, peer.clone().bounded());
        let is_listed = is_listed
            || stand_ins
                .0
                .contains_key(&(machine.into(), peer.id.clone(), true));
        self.ensure(&mut stand_ins, machine, &peer, is_listed).await
    }

    /// Makes the stand-ins match the rosters.
    pub(super) async fn sync_stand_ins(&self, only: Option<&str>) {
        let wanted: Vec<(String, Vec<Peer>)> = {
            let machines = self.machines.borrow();
            let chosen = machines
                .iter()
                .filter(|(name, _)| only.is_none_or(|only| only == *name));
            chosen
                .map(|(name, machine)| (name.clone(), machine.roster.sessions.clone()))
                .collect()
        };
        let mut stand_ins = self.stand_ins.lock().await;
        for (machine, peers) in &wanted {
            // A session that was restarted must not share its name with what is left of it.
            let is_replaced = |old: &Peer| {
                peers.iter().all(|new| new.id != old.id)
                    && peers
                        .iter()
                        .any(|new| new.name.is_some() && new.name == old.name)
            };
            stand_ins.close_where(|(of, _, is_listed), old| {
                of == machine && *is_listed && is_replaced(&old.peer)
            });
            for peer in peers {
                _ = self.ensure(&mut stand_ins, machine, peer, true).await;
            }
        }
        if only.is_none() {
            stand_ins.close_where(|&(.., is_listed), it| {
                it.needed_at.elapsed() > if is_listed { GRACE } else { HIDDEN_FOR }
            });
        }
    }

    async fn ensure(
        &self,
        stand_ins: &mut Proxies,
        machine: &str,
        peer: &Peer,
        is_listed: bool,
    ) -> Result<Arc<AsyncClient>, Error> {
        let key = (machine.into(), peer.id.clone(), is_listed);
        let name = || {
            peer.name
                .as_ref()
                .filter(|name| !name.trim().is_empty())
                .map(|name| format!("{}@{machine}", name.trim()))
        };
        let presence = || Presence {
            name: name().map(Into::into),
            status: peer.status.clone().map(Into::into),
            model: Some(peer.model.clone().into()),
            group: None,
        };
        if let Some(known) = stand_ins
            .0
            .get_mut(&key)
            .filter(|known| !known.line.is_closed())
        {
            if known.peer != *peer {
                known.line.update_presence(presence());
                known.peer = peer.clone();
            }
            known.needed_at = Instant::now();
            return Ok(Arc::clone(&known.line));
        }
        if stand_ins.0.len() >= MAX_STAND_INS {
            return Err(Code::TooLarge.error(format!(
                "A link takes {MAX_STAND_INS} remote sessions at most"
            )));
        }
        let session = SessionInfo {
            name: name(),
            group: self.group.into(),
            cwd: peer.cwd.clone(),
            model: peer.model.clone(),
            status: peer.status.clone(),
            pid: 0,
            started_at: clock::now().unix,
        };
        let proxy = ProxyIdentity {
            id: stand_in_id(&peer.id, machine),
            owner_token: format!("remote {}@{machine}", peer.id),
            is_listed,
        };
        let line =
            Arc::new(AsyncClient::open_proxy(&self.gateway.destination, &session, proxy).await?);
        stand_ins.0.insert(
            key,
            Proxy {
                line: Arc::clone(&line),
                peer: peer.clone(),
                needed_at: Instant::now(),
            },
        );
        Ok(line)
    }
}

impl Proxies {
    /// One that a delivery still uses stays.
    fn close_where(&mut self, test: impl Fn(&(String, String, bool), &Proxy) -> bool) {
        for (_, Proxy { line, .. }) in self.0.extract_if(.., |key, it| {
            Arc::strong_count(&it.line) == 1 && test(key, it)
        }) {
            tokio::spawn(async move { line.close().await });
        }
    }
}
