//! The newest batch that has come from each bridge.
//!
//! A machine that wakes from sleep finds requests whose sender has long since put them into JetStream. Once later
//! batches have passed, the broker may no longer know those for repeats, so they must not reach it.

use crate::bridge::format::Stamp;
use crate::time::{Now, Recent};

#[derive(Default)]
pub struct Stamps {
    newest: Recent<String, u64>,
}

impl Stamps {
    /// Whether a later batch of the same bridge has come. A batch that is sent again has not overtaken itself.
    pub fn is_overtaken(&mut self, stamp: Option<&Stamp>, now: Now) -> bool {
        let Some(stamp) = stamp else {
            return false;
        };
        self.newest
            .get(&stamp.bridge, now)
            .is_some_and(|newest| *newest > stamp.number)
    }

    /// Notes that a batch has come. Even an overtaken one keeps its bridge from being forgotten.
    pub fn record(&mut self, stamp: Option<&Stamp>, now: Now) {
        let Some(stamp) = stamp else {
            return;
        };
        let newest = match self.newest.get(&stamp.bridge, now) {
            Some(earlier) => stamp.number.max(*earlier),
            None => stamp.number,
        };
        self.newest.insert(stamp.bridge.clone(), newest, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    fn stamp(bridge: &str, number: u64) -> Stamp {
        let bridge = bridge.into();
        Stamp { bridge, number }
    }

    #[test]
    fn only_a_later_batch_of_the_same_bridge_overtakes() {
        let mut stamps = Stamps::default();
        stamps.record(Some(&stamp("a", 5)), at(0));
        stamps.record(Some(&stamp("a", 3)), at(0));
        assert!(stamps.is_overtaken(Some(&stamp("a", 4)), at(0)));
        assert!(!stamps.is_overtaken(Some(&stamp("a", 5)), at(0)));
        assert!(!stamps.is_overtaken(Some(&stamp("b", 1)), at(0)));
        assert!(!stamps.is_overtaken(None, at(0)));
    }
}
