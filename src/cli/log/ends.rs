//! The state of each message that is still remembered. The history has a line only for an end without reading.

use std::collections::HashMap;
use std::time::Duration;

use crate::broker::{Broker, Settings};
use crate::cli::common::options::Context;
use crate::cli::runtime;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, MessageStatus, SessionInfo};
use crate::os::clock;
use crate::os::paths::Paths;
use crate::server::history::{Entry, Kind};
use crate::server::store;
use crate::wire::frames::{Query, State};

/// The history is worth showing without them, so a broker that is stuck is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);

/// By the message's id. Several senders may have used one.
#[derive(Default)]
pub struct Ends(HashMap<String, Vec<MessageStatus>>);

impl Ends {
    /// Asks the broker or, if none runs, reads what the last one stored.
    pub fn load(context: &Context) -> Self {
        let mut ends = Self::default();
        for status in from_broker(context)
            .or_else(|| from_store(context))
            .unwrap_or_default()
        {
            ends.0.entry(status.id.clone()).or_default().push(status);
        }
        ends
    }

    pub fn of(&self, entry: &Entry) -> Option<State> {
        if entry.kind != Kind::Message {
            return None;
        }
        let is_its = |status: &&MessageStatus| {
            entry.from.id.as_ref() == Some(&status.from.id) || entry.from.name == status.from.name
        };
        Some(self.0.get(&entry.id)?.iter().rfind(is_its)?.state)
    }
}

fn from_broker(context: &Context) -> Option<Vec<MessageStatus>> {
    let ask = async {
        let session = SessionInfo {
            pid: std::process::id(),
            ..SessionInfo::default()
        };
        let client = AsyncClient::open_unlisted(&Destination::new(&context.env, None), &session)
            .await
            .ok()?;
        let statuses = client.statuses(Query::All).await;
        client.close().await;
        statuses.ok()
    };
    runtime()
        .ok()?
        .block_on(async { tokio::time::timeout(PATIENCE, ask).await.ok()? })
}

fn from_store(context: &Context) -> Option<Vec<MessageStatus>> {
    let now = clock::now();
    let stored = store::load(&Paths::of(&context.env).mail(), now);
    let broker = Broker::new(
        Settings::default(),
        stored,
        Box::new(uuid::Uuid::new_v4),
        now,
    );
    Some(
        broker
            .statuses()
            .map(|status| MessageStatus::of(&status))
            .collect(),
    )
}
