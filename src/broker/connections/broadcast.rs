//! Broadcasts to a large group. They gather for a moment, so that each listener gets many in one write and all
//! listeners share one copy.

use std::ops::Range;
use std::sync::Arc;

use super::{ConnectionId, Connections};
use crate::time::{Millis, Now};
use crate::wire::codec::{self, FrameQueue};
use crate::wire::write::Json;

/// A group with more sessions than this is large.
const CROWD: usize = 64;
/// How long broadcasts gather, and up to how many bytes.
const GATHER_MS: Millis = 25;
const GATHER_BYTES: usize = 128 * 1024;

#[derive(Default)]
pub struct BroadcastBatch {
    frames: Vec<u8>,
    /// The connections that have, or had, a share in them.
    listeners: Vec<ConnectionId>,
    due_at: Option<Millis>,
}

impl BroadcastBatch {
    /// Moves a connection's share to its queue, so that nothing overtakes it.
    pub(super) fn copy_out(&self, share: &mut Range<usize>, queue: &mut FrameQueue) {
        if !Range::is_empty(share) {
            queue.push_framed(&self.frames[std::mem::take(share)]);
        }
    }
}

impl Connections {
    /// Queues a frame for each of these connections, out of a group of `size`, that is not too far behind.
    pub fn broadcast(
        &mut self,
        listeners: impl Iterator<Item = ConnectionId>,
        size: usize,
        frame: &Json,
        now: Now,
    ) {
        if size <= CROWD {
            return listeners.for_each(|id| self.notify(id, frame, now));
        }
        let start = self.bulletin.frames.len();
        let end = start + codec::append(&mut self.bulletin.frames, frame);
        for id in listeners {
            let connection = &mut self.connections[id.0];
            if connection.is_pi {
                self.notify(id, frame, now);
            } else if connection.takes_notices() {
                connection.unread.notices += end - start;
                if connection.share.is_empty() || connection.share.end != start {
                    connection.start_waiting(now);
                    self.bulletin
                        .listeners
                        .extend(connection.share.is_empty().then_some(id));
                    self.bulletin
                        .copy_out(&mut connection.share, &mut connection.queue);
                    connection.share.start = start;
                }
                connection.share.end = end;
            }
        }
        self.bulletin.due_at.get_or_insert(now.steady + GATHER_MS);
        if end >= GATHER_BYTES {
            self.publish(now);
        }
    }

    /// When to call [`Self::publish`].
    pub fn publishes_at(&self) -> Option<Millis> {
        self.bulletin.due_at
    }

    /// Queues what has gathered.
    pub fn publish(&mut self, now: Now) {
        let BroadcastBatch {
            frames, listeners, ..
        } = std::mem::take(&mut self.bulletin);
        let frames = Arc::new(frames);
        for id in listeners {
            let Some(connection) = self.connections.get_mut(id.0) else {
                continue;
            };
            connection.start_waiting(now);
            match std::mem::take(&mut connection.share) {
                share if share.is_empty() => {}
                // A connection that reads nothing must not keep much more alive than it is counted for.
                share if share.len() < frames.len() / 2 => {
                    connection.queue.push_framed(&frames[share])
                }
                share => connection.queue.push_shared(Arc::clone(&frames), share),
            }
            self.set_ready(id);
        }
    }
}
