//! The session that a proxy session stands for.

use serde::{Deserialize, Serialize};

use crate::driver::async_client::Row;

const MAX_FIELD_BYTES: usize = 1024;

/// A session, as other brokers see it. It is also how bridges write one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the fields are the protocol's")]
pub struct Peer {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub cwd: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// It means nothing on another machine, and is not sent there.
    #[serde(skip)]
    pub pid: u32,
}

impl Peer {
    /// The session in a row of a listing, without its process.
    pub fn of(row: Row) -> Self {
        Self {
            id: row.id,
            name: row.name,
            cwd: row.cwd,
            model: row.model,
            status: row.status,
            pid: 0,
        }
    }

    /// The peer with no field long enough to burden the listings of others.
    pub fn bounded(mut self) -> Self {
        let required = [&mut self.id, &mut self.cwd, &mut self.model];
        let optional = [&mut self.name, &mut self.status].into_iter().flatten();
        for field in required.into_iter().chain(optional) {
            field.truncate(field.floor_char_boundary(MAX_FIELD_BYTES));
        }
        self
    }
}
