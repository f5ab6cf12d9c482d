//! What bridges send each other. Only the fields that are named here leave a machine.

mod presence;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[cfg(test)]
pub use self::presence::Changes;
pub use self::presence::{Edge, MAX_SESSIONS, Roster, Update};
use crate::error::{Code, Error};
use crate::proxies::Peer;
use crate::time::{Millis, WEEK_MS};
use crate::wire::frames::RelayCall;
use crate::wire::json;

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
    /// Present unless it is a message for one recipient.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<RelayCall>,
}

impl Envelope {
    /// How long the message may wait for a machine that is down, and then for its recipient.
    pub fn lifetime(&self) -> Millis {
        let own = json::fields(self.message.get(), ["expiresInMs"]).ok();
        own.and_then(|[time]| time.count()).unwrap_or(WEEK_MS)
    }
}

/// Envelopes for one machine, in order. A sender has them encoded already.
#[derive(Serialize, Deserialize)]
pub struct Batch<E = Envelope> {
    /// Whether earlier batches may wait in JetStream.
    pub check: bool,
    /// With `check`, the number of the newest of them, or 0 if only an earlier bridge can have left any. A released link
    /// does not say.
    #[serde(rename = "lastHeld", skip_serializing_if = "Option::is_none")]
    pub last_held: Option<u64>,
    /// When it went into JetStream, by its sender's wall clock. A released link does not say.
    #[serde(rename = "heldAt", skip_serializing_if = "Option::is_none")]
    pub held_at: Option<Millis>,
    /// From when to when a live batch may be delivered, by the receiver's wall clock. After that its sender has stopped
    /// waiting, and may have withdrawn its messages. A released link does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<(Millis, Millis)>,
    /// The same each time that the batch, or a part of it, is sent. Held cancellations have none.
    pub stamp: Option<Stamp>,
    #[serde(rename = "parcels")]
    pub envelopes: Vec<E>,
}

/// The answer to a live batch outside its window. A sender that still waits has misjudged this clock, and tries again.
#[derive(Serialize, Deserialize)]
pub struct WrongTime {
    /// The receiver's wall clock.
    pub clock: Millis,
}

/// What has become of an envelope: an error, a delivery, or the value of its call.
pub type Outcome = Result<Option<Box<RawValue>>, Error>;

/// An [`Outcome`] other than a delivery. The answer to a batch is one of these, or `null`, for each envelope.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    code: String,
    #[serde(default)]
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
}

impl Answer {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        Some(match outcome {
            Ok(value) => Self {
                code: String::new(),
                reason: String::new(),
                value: Some(value.clone()?),
            },
            Err(why) => Self {
                code: why.code.name().into(),
                reason: why.to_string(),
                value: None,
            },
        })
    }

    pub fn into_outcome(self, machine: &str) -> Outcome {
        if self.value.is_some() {
            return Ok(self.value);
        }
        let reason = &self.reason[..self.reason.floor_char_boundary(MAX_REASON_BYTES)];
        let code = self.code.parse().unwrap_or(Code::Refused);
        Err(code.error(format!("On {machine}: {reason}")))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these records are plain data")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::RELEASED_BATCH;

    #[test]
    fn a_released_batch_is_read_and_written_unchanged() {
        let batch: Batch = serde_json::from_str(RELEASED_BATCH).unwrap();
        assert_eq!(encode(&batch), RELEASED_BATCH.as_bytes());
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
