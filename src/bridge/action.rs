//! What a bridge asks its driver to do. An action that names a `handle_*` method gets exactly one call of it.

use serde_json::value::RawValue;
use uuid::Uuid;

use super::format::Outcome;
use super::names::proxy_session_id;
use crate::error::Error;
use crate::proxies::{Peer, ProxyId, Visibility};
use crate::time::Millis;
use crate::wire::frames::RelayCall;

#[derive(Debug)]
pub enum Action {
    /// Publish on NATS, unless the connection is down.
    Publish { subject: String, payload: Vec<u8> },
    /// Send a live batch as a NATS request, then `handle_answer`.
    Request {
        machine: String,
        subject: String,
        payload: Vec<u8>,
        timeout: Millis,
    },
    /// Store a batch in JetStream, which drops a repeat of `id`, then `handle_held`.
    Hold {
        machine: String,
        subject: String,
        id: String,
        payload: Vec<u8>,
    },
    /// Read this machine's oldest batch from JetStream, then `handle_fetched`.
    FetchHeld,
    /// Wait until JetStream may have a batch for this machine, then `handle_awaited`.
    AwaitHeld,
    /// Delete a subject's batches up to this one from JetStream, then `handle_released`.
    ReleaseHeld { subject: String, sequence: u64 },

    /// List the group's local sessions, then `handle_listing`.
    List,
    /// Change the bridge session's status.
    SetStatus(String),
    /// Tell the broker what became of messages that it passed on.
    Settle(Vec<Report>),
    /// End a local session's ask.
    EndAsk {
        asker: String,
        message_id: String,
        why: Error,
    },

    /// Register a proxy session, then `handle_proxy_opened`.
    OpenProxy {
        proxy: ProxyId,
        registration: ProxyRegistration,
    },
    /// Change what an open proxy session shows.
    UpdateProxy {
        proxy: ProxyId,
        presence: ProxyPresence,
    },
    /// End an open proxy session.
    CloseProxy(ProxyId),
    /// Send a message, or make its call, from an open proxy session, then `handle_sent` with `index`.
    Send {
        proxy: ProxyId,
        index: usize,
        to: String,
        message: Box<RawValue>,
        call: Option<RelayCall>,
    },
}

/// What became of a message that the broker passed on.
#[derive(Debug)]
pub struct Report {
    pub ticket: String,
    pub outcome: Outcome,
    /// How long it can wait in JetStream, if it has gone there.
    pub held_for: Option<Millis>,
}

impl Report {
    pub fn new(ticket: String, outcome: Outcome) -> Self {
        Self {
            ticket,
            outcome,
            held_for: None,
        }
    }
}

#[derive(Debug)]
pub struct ProxyRegistration {
    pub session_id: String,
    /// The broker drops repeats by this token, so all proxy sessions of one remote session have the same.
    pub owner_token: String,
    pub visibility: Visibility,
    pub cwd: String,
    pub presence: ProxyPresence,
}

/// The part of a proxy session that can change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProxyPresence {
    pub name: Option<String>,
    pub model: String,
    pub status: Option<String>,
}

impl ProxyRegistration {
    pub fn new(machine: &str, peer: Peer, visibility: Visibility, nonce: Uuid) -> Self {
        Self {
            session_id: proxy_session_id(&peer.id, machine, nonce),
            owner_token: format!("remote {}@{machine}", peer.id),
            visibility,
            cwd: peer.cwd.clone(),
            presence: ProxyPresence::new(machine, peer),
        }
    }
}

impl ProxyPresence {
    pub fn new(machine: &str, peer: Peer) -> Self {
        let name = match peer.name.as_deref().map(str::trim) {
            None | Some("") => None,
            Some(name) => Some(format!("{name}@{machine}")),
        };
        Self {
            name,
            model: peer.model,
            status: peer.status,
        }
    }
}
