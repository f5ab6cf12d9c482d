//! When the local sessions are listed, and what for. The broker has one listing at a time.

use std::collections::VecDeque;

use super::format::Instance;
use crate::time::{Millis, Now};

/// The broker reports each change, so a listing at rest only shows that it still answers.
const REST_MS: Millis = 30_000;
/// Changes that follow each other this closely share a roster.
const GATHER_MS: Millis = 20;

/// Whatever its purpose, each listing is announced.
#[derive(Debug, PartialEq)]
pub enum Purpose {
    /// To look for silent machines and for cycles.
    Check,
    /// To publish that a local session has changed.
    Change,
    /// To send the roster to a machine that needs it.
    Greeting,
    /// To end the asks to a machine whose bridge has stopped.
    Goodbye { machine: String, instance: Instance },
}

#[derive(Default)]
pub struct Listings {
    finished_at: Millis,
    /// The purpose of the listing that the broker has.
    current: Option<Purpose>,
    /// No purpose is in here twice.
    waiting: VecDeque<Purpose>,
    /// Whether there is a change that no current or waiting listing is for.
    has_changed: bool,
    gathers_until: Option<Millis>,
}

impl Listings {
    pub fn deadline(&self) -> Option<Millis> {
        self.gathers_until
    }

    pub fn is_overdue(&self, now: Now) -> bool {
        now.steady >= self.finished_at + REST_MS
    }

    pub fn handle_timeout(&mut self, now: Now) {
        if self.gathers_until.is_some_and(|end| end <= now.steady) {
            self.gathers_until = None;
            if std::mem::take(&mut self.has_changed) {
                self.request(Purpose::Change);
            }
        }
    }

    pub fn handle_change(&mut self) {
        if self.gathers_until.is_some() || self.current == Some(Purpose::Change) {
            self.has_changed = true;
        } else {
            self.request(Purpose::Change);
        }
    }

    pub fn request(&mut self, purpose: Purpose) {
        if !self.waiting.contains(&purpose) {
            self.waiting.push_back(purpose);
        }
    }

    /// Returns whether the broker is to be asked for a listing now.
    pub fn start_next(&mut self) -> bool {
        if self.current.is_some() {
            return false;
        }
        self.current = self.waiting.pop_front();
        self.current.is_some()
    }

    /// Ends the current listing, and returns what it was for.
    pub fn finish(&mut self, now: Now) -> Option<Purpose> {
        if self.current == Some(Purpose::Change) {
            self.gathers_until = Some(now.steady + GATHER_MS);
        }
        self.finished_at = now.steady;
        self.current.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    /// The purposes of all listings that are due, if the broker answers each at once.
    fn run(listings: &mut Listings, time: Millis) -> Vec<Purpose> {
        listings.handle_timeout(at(time));
        let mut purposes = Vec::new();
        while listings.start_next() {
            purposes.extend(listings.finish(at(time)));
        }
        purposes
    }

    #[test]
    fn the_first_change_is_listed_at_once_and_those_after_it_together() {
        let mut listings = Listings::default();
        listings.handle_change();
        assert_eq!(run(&mut listings, 100), [Purpose::Change]);
        listings.handle_change();
        listings.handle_change();
        assert_eq!(run(&mut listings, 119), []);
        assert_eq!(listings.deadline(), Some(120));
        assert_eq!(run(&mut listings, 120), [Purpose::Change]);
        assert_eq!(run(&mut listings, 140), []);
        assert_eq!(listings.deadline(), None);
    }

    #[test]
    fn a_change_during_its_listing_gets_another() {
        let mut listings = Listings::default();
        listings.handle_change();
        assert!(listings.start_next());
        listings.handle_change();
        listings.finish(at(0));
        assert_eq!(run(&mut listings, 20), [Purpose::Change]);
    }

    #[test]
    fn checks_do_not_pile_up_behind_a_slow_broker() {
        let mut listings = Listings::default();
        listings.request(Purpose::Check);
        assert!(listings.start_next());
        for _ in 0..3 {
            listings.request(Purpose::Check);
            assert!(!listings.start_next());
        }
        listings.finish(at(3500));
        assert_eq!(run(&mut listings, 3500), [Purpose::Check]);
    }
}
