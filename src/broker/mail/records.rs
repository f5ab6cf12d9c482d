//! What passes between the broker and the store.

use std::sync::Arc;

use twox_hash::XxHash3_128;

use crate::address::target::{Address, name_key};
use crate::time::Millis;
use crate::wire::record::{Draft, Message, Session};
use crate::wire::write::{Json, ToJson};
use crate::wire::{Text, json};

/// A named session that the broker has seen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Known {
    /// Its id and name.
    pub address: Address,
    /// Its group.
    pub group: Text<'static>,
    /// Its working directory.
    pub cwd: Text<'static>,
    /// When it last came or went, by the wall clock.
    pub seen: Millis,
}

impl Known {
    /// Equal for sessions that count as the same: those with one name, group and working directory.
    pub(in crate::broker) fn identity(&self) -> u128 {
        let name = self.address.name.as_ref().map(name_key).unwrap_or_default();
        let parts: [&dyn ToJson; 3] = [&name, &self.group, &self.cwd];
        XxHash3_128::oneshot(Json::of(&parts[..]).as_bytes())
    }
}

/// What makes a held message the same as one that is sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DedupKey {
    /// Stands for the sender and the message's id.
    pub key: u128,
    /// Stands for the target and the content.
    pub signature: u64,
    /// Stands for the sender, across its sessions.
    pub sender: u128,
}

/// A held message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Which it is.
    pub dedup_key: DedupKey,
    /// Whom it is for.
    pub to: Known,
    /// The sender's record.
    pub from: Json,
    /// The message.
    pub message: Json,
    /// When it is given up, by the wall clock.
    pub expires: Millis,
    pub(super) from_id: Text<'static>,
    pub(super) message_id: Text<'static>,
    pub(super) reply_to: Option<Text<'static>>,
    pub(super) is_ask: bool,
}

impl Record {
    /// `None` unless `from` and `message` are records that a client would accept.
    pub fn new(
        dedup_key: DedupKey,
        to: Known,
        from: &str,
        message: &str,
        expires: Millis,
    ) -> Option<Self> {
        let from = json::parse(from, Session::scan_registered).ok()??;
        let message = json::parse(message, Draft::scan).ok()?.into_message()?;
        Some(Self::of(
            dedup_key,
            to,
            Json::of(from.json),
            from.id?.text().owned(),
            &message,
            expires,
        ))
    }

    pub(super) fn of(
        dedup_key: DedupKey,
        to: Known,
        from: Json,
        from_id: Text<'static>,
        message: &Message<'_>,
        expires: Millis,
    ) -> Self {
        Self {
            dedup_key,
            to,
            from,
            message: Json::of(message.json),
            expires,
            from_id,
            message_id: message.id.text().owned(),
            reply_to: message.body.reply_to.map(|id| id.text().owned()),
            is_ask: message.body.is_ask(),
        }
    }

    /// What it counts for against the limits, its bookkeeping included.
    pub(super) fn size(&self) -> usize {
        self.from.as_bytes().len() + self.message.as_bytes().len() + size_of::<Self>()
    }
}

/// What the store holds when a broker starts.
#[derive(Debug, Clone, Default)]
pub struct Stored {
    /// The sessions, the one seen longest ago first.
    pub known: Vec<Known>,
    /// The mail, in the order in which it was held.
    pub letters: Vec<Record>,
    /// The key and signature of mail that was handed over lately, so that a retry does not deliver it again.
    pub collected: Vec<(u128, u64)>,
}

/// A change to the store. They are made in order.
#[derive(Debug, Clone)]
pub enum Write {
    /// Adds or replaces a session.
    Remember(Known),
    /// Removes the session with this id.
    Forget(Text<'static>),
    /// Adds a letter. The broker must be told how that went.
    Hold(Arc<Record>),
    /// Removes a letter that was handed over, and notes that until this time on the wall clock.
    Collect(DedupKey, Millis),
    /// Sets when a letter expires.
    Renew(DedupKey, Millis),
    /// Removes a letter that has expired or was withdrawn.
    Discard(DedupKey),
}
