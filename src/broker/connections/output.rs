//! What waits to be written to one connection, and how much of it is of which kind.

use std::ops::Range;

use bytes::Bytes;

use super::stops::{Stops, Until};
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
    /// How many bytes have left the queue in all.
    written: u64,
    stops: Stops,
}

impl Output {
    pub fn front(&self) -> &[u8] {
        let front = self.queue.front();
        match self.stops.first_position() {
            Some(stop) => &front[..front.len().min((stop - self.written) as usize)],
            None => front,
        }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// What `written` will be once all that is queued has gone.
    pub fn end(&self) -> u64 {
        self.written + self.queue.len() as u64
    }

    /// Stops what is queued from now on, and returns the stop's position.
    pub fn stop_until(&mut self, until: Until) -> u64 {
        self.stops.add(self.end(), until);
        self.end()
    }

    pub fn is_stopped(&self) -> bool {
        self.stops.first_position().is_some()
    }

    pub fn clear_stop(&mut self, position: u64, until: Until) {
        self.stops.clear(position, until);
    }

    pub fn clear_stops(&mut self, is_over: impl Fn(Until) -> bool) {
        self.stops.clear_where(is_over);
    }

    pub fn note_progress(&mut self, now: Now) {
        self.progress_at = now.steady;
    }

    /// Like [`Self::push`], for a frame whose last field has this value.
    pub fn push_with_last_value(&mut self, frame: impl ToJson, value: &Bytes) -> usize {
        self.queue.push_with_last_value(frame, value)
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
        self.written += bytes as u64;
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
