//! What waits to be written to one connection, and how much of it is of which kind.

use std::ops::Range;

use bytes::Bytes;

use crate::time::{Millis, Now};
use crate::wire::codec::FrameQueue;
use crate::wire::write::ToJson;

/// Unread bytes, by kind.
#[derive(Default, Clone, Copy)]
pub struct Tally {
    pub answers: usize,
    pub broadcasts: usize,
}

#[derive(Default)]
pub struct Output {
    queue: FrameQueue,
    /// The part of the broadcast batch that follows `queue`.
    share: Range<usize>,
    /// An upper bound on what is in `queue` and `share`.
    unread: Tally,
    /// `unread` as it once was. It is subtracted when all that was queued then has been written.
    marked: Tally,
    bytes_to_mark: usize,
    /// When the peer last read, or last had nothing to read.
    progress_at: Millis,
}

impl Output {
    pub fn front(&self) -> &[u8] {
        self.queue.front()
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.len()
    }

    pub fn unread(&self) -> Tally {
        self.unread
    }

    pub fn progress_at(&self) -> Millis {
        self.progress_at
    }

    pub fn count_answer(&mut self, bytes: usize) {
        self.unread.answers += bytes;
    }

    pub fn count_broadcast(&mut self, bytes: usize) {
        self.unread.broadcasts += bytes;
    }

    /// Queues a frame and returns its size. Call [`Self::queue_share`] first, or the frame overtakes the share.
    pub fn push(&mut self, frame: impl ToJson) -> usize {
        self.queue.push(frame)
    }

    /// Drops what has been written, and returns how many bytes are left.
    pub fn advance(&mut self, bytes: usize, now: Now) -> usize {
        self.queue.advance(bytes);
        self.progress_at = now.steady;
        let left = self.queue.len() + self.share.len();
        self.bytes_to_mark = self.bytes_to_mark.saturating_sub(bytes);
        if self.bytes_to_mark == 0 {
            self.unread = Tally {
                answers: (self.unread.answers - self.marked.answers).min(left),
                broadcasts: (self.unread.broadcasts - self.marked.broadcasts).min(left),
            };
            self.marked = self.unread;
            self.bytes_to_mark = left;
        }
        left
    }

    pub fn has_share(&self) -> bool {
        !self.share.is_empty()
    }

    /// Adds a frame of the batch to the share. A share has no gaps, so one that ends earlier is queued first.
    pub fn extend_share(&mut self, batch: &[u8], frame: Range<usize>, now: Now) {
        self.count_broadcast(frame.len());
        if !self.has_share() || self.share.end != frame.start {
            self.queue_share(batch, now);
            self.share.start = frame.start;
        }
        self.share.end = frame.end;
    }

    /// Copies the share, if there is one, into the queue.
    pub fn queue_share(&mut self, batch: &[u8], now: Now) {
        // A peer that had nothing to read has not stalled.
        if self.queue.is_empty() {
            self.progress_at = now.steady;
        }
        if self.has_share() {
            self.queue
                .push_framed(&batch[std::mem::take(&mut self.share)]);
        }
    }

    /// Queues the share of a batch that is complete.
    pub fn finish_share(&mut self, batch: &Bytes, now: Now) {
        // A peer that reads nothing must not keep much more alive than it is counted for.
        if !self.has_share() || self.share.len() < batch.len() / 2 {
            return self.queue_share(batch, now);
        }
        let share = std::mem::take(&mut self.share);
        self.queue_share(batch, now);
        self.queue.push_shared(batch.slice(share));
    }
}
