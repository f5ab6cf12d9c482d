//! A deadline that repeats.

use crate::time::{Millis, Now};

/// A tick that is at most this late keeps the rhythm. A later one starts it afresh, so missed ticks are not made up.
const SLACK_MS: Millis = 5;

pub struct Interval {
    period: Millis,
    deadline: Millis,
}

impl Interval {
    /// An interval whose first tick is due at once.
    pub fn new(period: Millis, now: Now) -> Self {
        Self {
            period,
            deadline: now.steady,
        }
    }

    pub fn deadline(&self) -> Millis {
        self.deadline
    }

    /// Takes the tick, if one is due.
    pub fn tick(&mut self, now: Now) -> bool {
        if now.steady < self.deadline {
            return false;
        }
        if now.steady > self.deadline + SLACK_MS {
            self.deadline = now.steady;
        }
        self.deadline += self.period;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn keeps_its_rhythm_but_makes_up_no_missed_tick() {
        let mut interval = Interval::new(1000, at(0));
        assert!(interval.tick(at(2)));
        assert!(!interval.tick(at(999)));
        assert_eq!(interval.deadline(), 1000);
        assert!(interval.tick(at(7300)));
        assert_eq!(interval.deadline(), 8300);
    }
}
