//! A held message, and what makes two sends the same message.

use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::mailbox::Mailbox;
use crate::time::Millis;
use crate::wire::json::Str;
use crate::wire::record::{Draft, Message, Session};
use crate::wire::write::Json;
use crate::wire::{Text, json};

/// What a record counts for against the limits, beyond its JSON.
const BOOKKEEPING_BYTES: usize = 288;

/// The hash of who a sender is. Unlike a session's id, it lasts across reconnects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SenderKey(pub u128);

/// The hash of a sender and a message's id. Our client sees it as `mail`, and the store keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageKey(pub u128);

impl MessageKey {
    pub(super) fn of(id: Str<'_>, sender: SenderKey) -> Self {
        Self(XxHash3_128::oneshot(&id.canonical()) ^ sender.0)
    }
}

/// A send with the same `key` is a repeat if it has the same `signature` too, and a conflict if not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DedupKey {
    /// Stands for the sender and the message's id.
    pub key: MessageKey,
    /// The hash of the target and the content.
    pub signature: u64,
    /// Who is told if the message expires.
    pub sender: SenderKey,
}

/// A held message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the types say what the fields are")]
pub struct Record {
    pub dedup_key: DedupKey,
    pub to: Arc<Mailbox>,
    /// The sender's session, as the recipient gets it.
    pub from: Json,
    pub message: Json,
    /// By the wall clock, which goes on while no broker runs.
    pub expires: Millis,
    pub(super) from_id: Text<'static>,
    pub(super) message_id: Text<'static>,
    pub(super) reply_to: Option<Text<'static>>,
    pub(super) is_ask: bool,
}

impl Record {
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
        let from_id = from.id?.text().owned();
        Some(Self::new(
            dedup_key,
            to,
            Json::of(from.json),
            from_id,
            &message,
            expires,
        ))
    }

    pub(super) fn new(
        dedup_key: DedupKey,
        to: Arc<Mailbox>,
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

    pub(super) fn key(&self) -> MessageKey {
        self.dedup_key.key
    }

    pub(super) fn json_bytes(&self) -> usize {
        self.from.as_bytes().len() + self.message.as_bytes().len()
    }

    /// What it counts for against the limits.
    pub(super) fn size(&self) -> usize {
        self.json_bytes() + BOOKKEEPING_BYTES
    }
}
