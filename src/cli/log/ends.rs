//! The state of each message that is still remembered. The history has a line only for an end without reading.

use std::collections::HashMap;

use super::running;
use crate::broker::{Broker, Settings};
use crate::cli::common::options::Context;
use crate::driver::async_client::MessageStatus;
use crate::os::clock;
use crate::os::paths::Paths;
use crate::server::history::{Entry, Kind};
use crate::server::store;
use crate::wire::frames::{Query, State};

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
    running::ask(context, async |client| client.statuses(Query::All).await).ok()?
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
