//! What bridges send each other. Only the fields that are named here leave a machine.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Code, Error};
use crate::proxies::Peer;

/// How many sessions a roster has at most.
pub const MAX_SESSIONS: usize = 1000;
const MAX_REASON_BYTES: usize = 4096;

/// One run of `intercom link`, written as a pair. Of two with one machine name, the lesser stays.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, String)", into = "(u64, String)")]
pub struct Instance {
    /// In milliseconds of the wall clock.
    pub started_at: u64,
    /// Random, so that no two instances are equal.
    pub id: String,
}

impl From<(u64, String)> for Instance {
    fn from((started_at, id): (u64, String)) -> Self {
        Self { started_at, id }
    }
}

impl From<Instance> for (u64, String) {
    fn from(instance: Instance) -> Self {
        (instance.started_at, instance.id)
    }
}

/// A batch's place among those of its bridge, written as a pair.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(String, u64)", into = "(String, u64)")]
pub struct Stamp {
    /// A random id for one group of one instance.
    pub bridge: String,
    /// Grows with each batch, whichever machine that is for.
    pub number: u64,
}

impl From<(String, u64)> for Stamp {
    fn from((bridge, number): (String, u64)) -> Self {
        Self { bridge, number }
    }
}

impl From<Stamp> for (String, u64) {
    fn from(stamp: Stamp) -> Self {
        (stamp.bridge, stamp.number)
    }
}

/// A session that answers nothing until another has answered it. Both are `id@machine`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub message_id: String,
}

/// One machine's part of a group.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub instance: Instance,
    pub sessions: Vec<Peer>,
    pub waits: Vec<Edge>,
    /// Whether the instance is ending.
    #[serde(default)]
    pub gone: bool,
}

impl Roster {
    /// The roster with no more sessions, and none larger, than a bridge may publish.
    pub fn bounded(mut self) -> Self {
        let sessions = self.sessions.into_iter().take(MAX_SESSIONS);
        self.sessions = sessions.map(Peer::bounded).collect();
        self
    }

    /// Encodes the roster, without the sessions and waits that would take it past `max_bytes`.
    pub fn encode_within(mut self, max_bytes: usize) -> Vec<u8> {
        loop {
            let payload = encode(&self);
            if payload.len() <= max_bytes || (self.sessions.is_empty() && self.waits.is_empty()) {
                return payload;
            }
            self.sessions.truncate(self.sessions.len() * 3 / 4);
            self.waits.truncate(self.waits.len() / 2);
        }
    }
}

/// A message on its way.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub from: Peer,
    /// Whether the sender is in its machine's roster.
    pub listed: bool,
    /// The target on the receiving machine.
    pub to: String,
    /// The message as its sender wrote it. The receiving side validates it like any other.
    pub message: Box<RawValue>,
}

/// Envelopes for one machine, in order. A sender has them encoded already.
#[derive(Serialize, Deserialize)]
pub struct Batch<E = Envelope> {
    /// Whether earlier batches may wait in JetStream.
    pub check: bool,
    /// The same each time that the batch, or a part of it, is sent.
    pub stamp: Option<Stamp>,
    #[serde(rename = "parcels")]
    pub envelopes: Vec<E>,
}

/// Why an envelope was not delivered. The answer to a batch is one of these, or `null`, for each envelope.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    code: String,
    reason: String,
}

impl Refusal {
    pub fn of(error: &Error) -> Self {
        Self {
            code: error.code.name().into(),
            reason: error.to_string(),
        }
    }

    pub fn into_error(self, machine: &str) -> Error {
        let reason = &self.reason[..self.reason.floor_char_boundary(MAX_REASON_BYTES)];
        let code = self.code.parse().unwrap_or(Code::Refused);
        code.error(format!("On {machine}: {reason}"))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these records are plain data")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::{RELEASED_BATCH, RELEASED_ROSTER, session};

    #[test]
    fn a_released_batch_is_read_and_written_unchanged() {
        let batch: Batch = serde_json::from_str(RELEASED_BATCH).unwrap();
        assert_eq!(encode(&batch), RELEASED_BATCH.as_bytes());
    }

    #[test]
    fn a_released_roster_is_read_and_written_unchanged() {
        let roster: Roster = serde_json::from_str(RELEASED_ROSTER).unwrap();
        assert_eq!(encode(&roster), RELEASED_ROSTER.as_bytes());
    }

    #[test]
    fn a_roster_is_cut_to_what_the_server_takes() {
        let roster = Roster {
            sessions: vec![session("alice").peer; 100],
            ..Roster::default()
        };
        let payload = roster.clone().encode_within(1000);
        let cut: Roster = serde_json::from_slice(&payload).unwrap();
        assert!(payload.len() <= 1000 && !cut.sessions.is_empty());
        assert_eq!(roster.encode_within(0), encode(&Roster::default()));
    }

    #[test]
    fn a_long_field_is_cut_between_characters() {
        let peer = Peer {
            status: Some("€".repeat(1000)),
            ..Peer::default()
        };
        assert_eq!(peer.bounded().status, Some("€".repeat(341)));
    }
}
