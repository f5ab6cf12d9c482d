//! The latest messages of the history, each with its conversation.

use crate::cli::log::threads::{Thread, Threads};
use crate::server::history::{Entry, Kind, Party};
use crate::wire::MIB;

/// When the lines are larger than this, the older half goes.
const MAX_BYTES: usize = 16 * MIB;
/// How far back the list of messages can be scrolled.
const LISTED: usize = 1000;

pub struct Line {
    /// Counts up, and is never used again.
    pub number: u64,
    pub entry: Entry,
    pub thread: Thread,
    bytes: usize,
}

#[derive(Default)]
pub struct History {
    lines: Vec<Line>,
    threads: Threads,
    bytes: usize,
    count: u64,
}

impl History {
    pub fn add(&mut self, mut entry: Entry) {
        let Some(place) = self.threads.place(&entry) else {
            return;
        };
        let bytes = std::mem::take(&mut entry.line).len();
        self.bytes += bytes;
        self.count += 1;
        self.lines.push(Line {
            number: self.count,
            entry,
            thread: place.thread,
            bytes,
        });
        if self.bytes > MAX_BYTES {
            self.forget_older_half();
        }
    }

    /// Changes whenever the lines do.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The oldest first.
    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    pub fn latest(&self) -> &[Line] {
        &self.lines[self.lines.len().saturating_sub(LISTED)..]
    }

    /// The line of a message, or else of its refusal or its end.
    pub fn find(&self, group: &str, from: &Party, id: &str) -> Option<&Line> {
        let is_it = |line: &&Line| {
            line.entry.id == id && line.entry.group == group && line.entry.from.is_same_as(from)
        };
        let lines = || self.lines.iter().rev().filter(is_it);
        lines()
            .find(|line| line.entry.kind == Kind::Message)
            .or_else(|| lines().next())
    }

    fn forget_older_half(&mut self) {
        self.lines.drain(..self.lines.len() / 2);
        self.bytes = self.lines.iter().map(|line| line.bytes).sum();
        self.threads = Threads::default();
        for line in &mut self.lines {
            if let Some(place) = self.threads.place(&line.entry) {
                line.thread = place.thread;
            }
        }
    }
}
