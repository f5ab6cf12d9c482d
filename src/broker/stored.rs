//! What passes between the broker and the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use super::keys::{DedupKey, MessageKey, SenderKey};
pub use super::mailbox::Mailbox;
use crate::time::Millis;
use crate::wire::record::{Draft, Session};
use crate::wire::write::Json;
use crate::wire::{Text, json};

/// A mailbox that mail can be held for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SeenMailbox {
    /// With the address of the session that was seen.
    pub mailbox: Arc<Mailbox>,
    /// When that session last came or went, by the wall clock.
    pub seen_at: Millis,
}

/// An unread message, with all that it takes to deliver it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the types say what the fields are")]
pub struct Mail {
    pub dedup_key: DedupKey,
    pub to: Arc<Mailbox>,
    /// The sender's session, as the recipient gets it.
    pub from: Arc<Json>,
    pub message: Bytes,
    /// By the wall clock, which goes on while no broker runs.
    pub expires: Millis,
    /// Names `message`, if other mail has the very same. The store then keeps it once.
    pub shared_body: Option<u64>,
}

impl Mail {
    /// `None` unless `from` and `message` are records that a client would accept.
    pub fn parse(
        dedup_key: DedupKey,
        to: Arc<Mailbox>,
        from: &str,
        message: &str,
        expires: Millis,
    ) -> Option<Self> {
        let from = json::parse(from, Session::scan_registered).ok()??;
        let message = json::parse(message, Draft::scan).ok()?.into_message()?;
        Some(Self {
            dedup_key,
            to,
            from: Arc::new(Json::of(from.json)),
            message: Bytes::copy_from_slice(message.json.raw().as_bytes()),
            expires,
            shared_body: None,
        })
    }
}

/// What the store holds when a broker starts.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    /// The one seen longest ago comes first.
    pub mailboxes: Vec<SeenMailbox>,
    /// In the order in which it was first stored.
    pub mail: Vec<Mail>,
    /// The state of each message as JSON, the one saved longest ago first. An earlier release's mail has none.
    pub states: Vec<(MessageKey, String)>,
    /// The key and signature of mail that an earlier release has just delivered.
    pub acked: Vec<(MessageKey, u64)>,
    /// The pools and the claims as JSON, each under a key that starts with its kind.
    pub team: BTreeMap<String, String>,
    /// How many messages could not be read from the store.
    pub unreadable: usize,
}

/// A change to the store. They are made in order.
#[derive(Debug, Clone)]
pub enum Write {
    /// Adds or replaces a mailbox.
    Remember(SeenMailbox),
    /// Removes the mailbox with this id.
    Forget(Text<'static>),
    /// Adds a message, or replaces one with the same key.
    PutMail(Mail),
    /// Removes a message that has come to an end.
    DeleteMail(MessageKey),
    /// Adds or replaces a message's state.
    PutState(MessageKey, Json),
    /// Forgets a message.
    DeleteState(MessageKey),
    /// Adds or replaces a pool or a claim.
    PutTeamEntry(String, String),
    /// Removes the pool or the claim with this key.
    DeleteTeamEntry(String),
}

impl Write {
    pub(super) fn team_entry(key: String, value: &impl Serialize) -> Self {
        Self::PutTeamEntry(key, Json::serialized(value).into_string())
    }

    /// Whether the broker sends it again after a failed commit. If not, the store must try it again.
    pub fn is_repeated_by_broker(&self) -> bool {
        matches!(
            self,
            Self::PutMail(_) | Self::DeleteMail(_) | Self::PutState(..) | Self::DeleteState(_)
        )
    }
}

impl Stored {
    /// The pools or the claims. One that cannot be read is left out.
    pub(super) fn team_entries<T: DeserializeOwned>(&self, kind: &str) -> impl Iterator<Item = T> {
        let entries = self
            .team
            .iter()
            .filter(move |(key, _)| key.starts_with(kind));
        entries.filter_map(|(_, value)| serde_json::from_str(value).ok())
    }

    /// Makes a change as the store would, but in memory. The simulation and the fuzzer run a broker on this.
    pub fn apply(&mut self, write: Write) {
        match write {
            Write::Remember(seen) => {
                self.apply(Write::Forget(seen.mailbox.address().id.clone()));
                self.mailboxes.push(seen);
            }
            Write::Forget(id) => self
                .mailboxes
                .retain(|seen| seen.mailbox.address().id != id),
            Write::PutMail(mail) => {
                self.apply(Write::DeleteMail(mail.dedup_key.key));
                self.mail.push(mail);
            }
            Write::DeleteMail(key) => self.mail.retain(|it| it.dedup_key.key != key),
            Write::PutState(key, state) => {
                self.apply(Write::DeleteState(key));
                self.states.push((key, state.into_string()));
            }
            Write::DeleteState(key) => self.states.retain(|(other, _)| *other != key),
            Write::PutTeamEntry(key, value) => _ = self.team.insert(key, value),
            Write::DeleteTeamEntry(key) => _ = self.team.remove(&key),
        }
    }
}
