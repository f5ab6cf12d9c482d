//! What a driver tells a bridge.

use serde_json::value::RawValue;

use crate::error::Error;
use crate::proxies::Peer;
use crate::wire::frames::RelayCall;

/// The connection to NATS.
#[derive(Debug, Clone, Copy)]
pub struct ServerState {
    pub is_connected: bool,
    /// The size of the largest message that the server takes.
    pub max_payload: usize,
}

/// A message for another machine, as the broker passes it on.
pub struct Relay {
    /// Present if the sender waits for the outcome.
    pub ticket: Option<String>,
    pub call: Option<RelayCall>,
    pub from: Peer,
    pub is_sender_listed: bool,
    /// `name@machine`, or a proxy session's id.
    pub to: String,
    /// Whether the broker has ever seen the recipient.
    pub is_known: bool,
    pub is_ask: bool,
    pub message: Box<RawValue>,
}

/// Why a NATS request has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoAnswer {
    /// Nobody subscribes to its subject, so it has not arrived.
    NoResponders,
    /// It may have arrived all the same.
    Lost,
}

/// Why JetStream did not store a batch.
#[derive(Debug, Clone, thiserror::Error)]
pub enum JetStreamError {
    /// JetStream is not enabled.
    #[error("JetStream is not enabled")]
    Absent,
    /// JetStream said no.
    #[error("{0}")]
    Refused(String),
    /// JetStream did not answer, and may have stored the batch all the same.
    #[error("{0}")]
    Silent(String),
}

/// JetStream could not be read or changed, so batches may still wait there.
#[derive(Debug, Clone, Copy)]
pub struct Unavailable;

/// What JetStream has for this machine.
#[derive(Debug, Clone)]
pub enum Oldest {
    Batch(HeldBatch),
    Nothing,
    /// There is no stream, as far as this machine can see.
    NoStream,
}

/// A batch as JetStream has it.
#[derive(Debug, Clone)]
pub struct HeldBatch {
    pub subject: String,
    pub sequence: u64,
    pub payload: Vec<u8>,
}

/// What became of a proxy session's send.
pub enum SendOutcome {
    /// With the value of a call.
    Delivered(Option<Box<RawValue>>),
    /// The broker's answer, which is `QUEUED` for a message that it holds.
    Refused(Error),
    /// The call ended without an answer from the broker.
    Failed(Error),
}
