//! What links send each other. Only the fields that are named here leave a machine.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::driver::async_client::Row;
use crate::error::{Code, Error};

const MAX_FIELD_BYTES: usize = 1024;

/// When a link started, and a random id. Of two with one machine name, the lesser stays.
pub type Instance = (u64, String);

/// A random id for one group of one link, and the number of a batch there.
pub type Stamp = (String, u64);

/// A session.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub cwd: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
}

impl Peer {
    pub fn of(
        Row {
            id,
            name,
            cwd,
            model,
            status,
            ..
        }: &Row,
    ) -> Self {
        Self {
            id: id.clone(),
            name: name.clone(),
            cwd: cwd.clone(),
            model: model.clone(),
            status: status.clone(),
        }
        .bounded()
    }

    /// With no field long enough to burden the listings of others.
    pub fn bounded(mut self) -> Self {
        let fields = [&mut self.id, &mut self.cwd, &mut self.model]
            .into_iter()
            .chain(&mut self.name)
            .chain(&mut self.status);
        fields.for_each(|field| field.truncate(field.floor_char_boundary(MAX_FIELD_BYTES)));
        self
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
    /// The link is ending.
    #[serde(default)]
    pub gone: bool,
}

/// A message on its way.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub from: Peer,
    /// Whether the sender is in its machine's roster.
    pub listed: bool,
    /// The target on the receiving machine.
    pub to: String,
    /// As its sender wrote it. The receiving side validates it like any other.
    pub message: Box<RawValue>,
}

/// Parcels for one machine, in order.
#[derive(Serialize, Deserialize)]
pub struct Batch<P> {
    /// Earlier ones may wait in JetStream.
    pub check: bool,
    /// The same each time that it, or a part of it, is sent.
    pub stamp: Option<Stamp>,
    pub parcels: Vec<P>,
}

/// Why a parcel was not delivered. The answer to a batch is one of these, or `null`, for each parcel.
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
        let reason = &self.reason[..self.reason.floor_char_boundary(4 * MAX_FIELD_BYTES)];
        self.code
            .parse()
            .unwrap_or(Code::Refused)
            .error(format!("On {machine}: {reason}"))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these records are plain data")
}
