//! Broadcasts to a large group. They gather for a moment, so that each listener gets many in one write and all
//! listeners share one copy.

use std::ops::Range;

use bytes::Bytes;

use super::id::ConnectionId;
use crate::time::{Millis, Now};
use crate::wire::codec;
use crate::wire::write::Json;

/// A group with more sessions than this is large.
pub const LARGE_GROUP: usize = 64;
const GATHER_MS: Millis = 25;
const GATHER_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct BroadcastBatch {
    frames: Vec<u8>,
    /// The connections that have, or had, a share in the frames.
    listeners: Vec<ConnectionId>,
    due_at: Option<Millis>,
}

impl BroadcastBatch {
    /// Appends a frame, and returns where it is in [`Self::frames`].
    pub fn append(&mut self, frame: &Json, now: Now) -> Range<usize> {
        self.due_at.get_or_insert(now.steady + GATHER_MS);
        let start = self.frames.len();
        start..start + codec::append(&mut self.frames, frame)
    }

    pub fn add_listener(&mut self, listener: ConnectionId) {
        self.listeners.push(listener);
    }

    pub fn frames(&self) -> &[u8] {
        &self.frames
    }

    pub fn due_at(&self) -> Option<Millis> {
        self.due_at
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() >= GATHER_BYTES
    }

    /// Takes out the frames and their listeners, and starts the next batch.
    pub fn finish(&mut self) -> (Bytes, Vec<ConnectionId>) {
        let batch = std::mem::take(self);
        (batch.frames.into(), batch.listeners)
    }
}
