//! What makes two sends the same message.

use twox_hash::XxHash3_128;
use uuid::Uuid;

use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::write::Json;

/// The hash of who a sender is. Unlike a session's id, it lasts across reconnects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SenderKey(pub u128);

/// The hash of a sender and a message's id. Our client sees it as `mail`, and the store keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageKey(pub u128);

/// The hash of a message's id alone. Several senders may have used one id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdHash(pub(super) u128);

impl IdHash {
    pub fn of(id: Str<'_>) -> Self {
        Self(XxHash3_128::oneshot(&id.canonical()))
    }

    pub fn of_text(id: &Text<'_>) -> Self {
        Self(XxHash3_128::oneshot(Json::of(id).as_bytes()))
    }

    /// What all copies of a send to everyone are found by.
    pub(super) fn short(self) -> u64 {
        self.0 as u64
    }
}

/// Names one sender's message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SentId {
    pub id: IdHash,
    pub sender: SenderKey,
}

impl SentId {
    /// That of one recipient's copy of a send to everyone. A named mailbox's consumers all give the same.
    pub fn of_copy(self, recipient_id: &Text<'_>) -> Self {
        let recipient = match recipient_id.parse::<Uuid>() {
            Some(uuid) => XxHash3_128::oneshot(&uuid.as_bytes()[..8]),
            None => XxHash3_128::oneshot(recipient_id.as_bytes()),
        };
        Self {
            id: IdHash(self.id.0 ^ recipient),
            ..self
        }
    }

    pub fn key(self) -> MessageKey {
        MessageKey(self.id.0 ^ self.sender.0)
    }
}

/// A send with the same `key` is a repeat if it has the same `signature` too, and a conflict if not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DedupKey {
    /// Stands for the sender and the message's id.
    pub key: MessageKey,
    /// The hash of the target and the content.
    pub signature: u64,
    /// Who sent it.
    pub sender: SenderKey,
}

impl DedupKey {
    pub(crate) fn sent_id(self) -> SentId {
        SentId {
            id: IdHash(self.key.0 ^ self.sender.0),
            sender: self.sender,
        }
    }
}
