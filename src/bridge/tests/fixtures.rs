//! Records for the tests. A session called `alice` has the id `alice-id`, and a message's id is its text.

use serde_json::json;
use serde_json::value::to_raw_value;

use crate::bridge::Config;
use crate::bridge::format::{Envelope, Instance};
use crate::bridge::input::{Relay, ServerState};
use crate::bridge::local::{LocalSession, OpenAsk};
use crate::proxies::Peer;

/// What release 0.1.0 stored in JetStream. Such a batch can wait there through an upgrade.
pub const RELEASED_BATCH: &str = include_str!("released_batch.txt").trim_ascii_end();
/// What release 0.1.0 published.
pub const RELEASED_ROSTER: &str = include_str!("released_roster.txt").trim_ascii_end();

pub const CONNECTED: ServerState = ServerState {
    is_connected: true,
    max_payload: crate::wire::MIB,
};

pub fn instance(started_at: u64) -> Instance {
    let id = "instance".into();
    Instance { started_at, id }
}

pub fn config(machine: &str, started_at: u64) -> Config {
    Config {
        machine: machine.into(),
        group: "default".into(),
        instance: instance(started_at),
        server_address: "hub:4222".into(),
    }
}

pub fn session(name: &str) -> LocalSession {
    LocalSession {
        peer: Peer {
            id: format!("{name}-id"),
            name: Some(name.into()),
            ..Peer::default()
        },
        is_listed: true,
        asks: Vec::new(),
    }
}

pub fn blocking_ask(asked_id: &str, message_id: &str) -> OpenAsk {
    OpenAsk {
        asked_id: asked_id.into(),
        asked_label: "asked".into(),
        message_id: message_id.into(),
        is_blocking: true,
    }
}

pub fn envelope(from: &str, to: &str, text: &str) -> Envelope {
    let id = &text[..text.len().min(16)];
    Envelope {
        call: None,
        from: session(from).peer,
        listed: true,
        to: to.into(),
        message: to_raw_value(&json!({"id": id, "content": {"text": text}})).unwrap(),
    }
}

/// A plain message from alice to a known recipient. Its ticket is its text.
pub fn relay(to: &str, text: &str) -> Relay {
    let Envelope { from, message, .. } = envelope("alice", to, text);
    Relay {
        call: None,
        ticket: Some(text.into()),
        from,
        is_sender_listed: true,
        to: to.into(),
        is_known: true,
        is_ask: false,
        message,
    }
}
