//! Places in a connection's output that nothing may be written past yet.

use std::collections::VecDeque;

use crate::broker::keys::SentId;

/// What a stop waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The store has committed, or failed to commit, this batch.
    Stored(u64),
    /// This message has left the broker, for its recipient's socket or for the store.
    Passed(SentId),
}

struct Stop {
    position: u64,
    /// `None` once it is cleared.
    until: Option<Until>,
}

/// Their positions never descend, and the first is not cleared.
#[derive(Default)]
pub struct Stops(VecDeque<Stop>);

impl Stops {
    pub fn first_position(&self) -> Option<u64> {
        Some(self.0.front()?.position)
    }

    pub fn add(&mut self, position: u64, until: Until) {
        let until = Some(until);
        if self.0.back().is_none_or(|last| last.until != until) {
            self.0.push_back(Stop { position, until });
        }
    }

    /// Clears the stop that was added with these arguments, if it is still there.
    pub fn clear(&mut self, position: u64, until: Until) {
        let start = match self.first_position() {
            Some(first) if first < position => self.0.partition_point(|it| it.position < position),
            _ => 0,
        };
        let mut there = self
            .0
            .range_mut(start..)
            .take_while(|stop| stop.position == position);
        if let Some(stop) = there.find(|stop| stop.until == Some(until)) {
            stop.until = None;
        }
        while self.0.front().is_some_and(|stop| stop.until.is_none()) {
            self.0.pop_front();
        }
    }

    pub fn clear_where(&mut self, is_over: impl Fn(Until) -> bool) {
        self.0
            .retain(|stop| stop.until.is_some_and(|until| !is_over(until)));
    }
}
