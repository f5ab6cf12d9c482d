//! Time as the rules see it: always an argument, never a clock.

use std::hash::Hash;

use hashlink::LinkedHashMap;

/// A point on, or a stretch of, a steady clock.
pub type Millis = u64;

/// One reading of both clocks.
#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// The wall clock, for what other programs see.
    pub unix: Millis,
    /// A clock that never jumps, for deadlines.
    pub steady: Millis,
}

impl Now {
    /// The steady clock's reading when the wall clock will show `unix`, or its present one if that is past.
    pub fn steady_at(self, unix: Millis) -> Millis {
        self.steady.saturating_add(unix.saturating_sub(self.unix))
    }
}

/// A span in milliseconds. One that is too long is the longest.
pub fn millis(span: std::time::Duration) -> Millis {
    span.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// A duration, rounded to a unit that suits it.
pub fn in_words(time: Millis) -> String {
    let (unit, size) = match time {
        ..120_000 => ("second", 1000),
        120_000..7_000_000 => ("minute", 60_000),
        7_000_000..172_000_000 => ("hour", 3_600_000),
        _ => ("day", DAY_MS),
    };
    match time.saturating_add(size / 2) / size {
        0 | 1 => format!("1 {unit}"),
        count => format!("{count} {unit}s"),
    }
}

/// The age of something that is older than a minute, in words. A model is told this.
pub fn notable_age(sent_at: Millis, now: Millis) -> Option<String> {
    let age = now.saturating_sub(sent_at);
    if age > 60_000 {
        Some(in_words(age))
    } else {
        None
    }
}

/// 24 hours.
pub const DAY_MS: Millis = 24 * 60 * 60 * 1000;
/// Seven days.
pub const WEEK_MS: Millis = 7 * DAY_MS;
/// How many entries a [`Recent`] keeps.
pub const RECENT_ENTRIES: usize = 10_000;
/// How long deliveries and reply permits are remembered.
pub const RECENT_MS: Millis = 10 * 60 * 1000;

/// A map that forgets: entries go when they are too old or too many, the oldest first.
pub struct Recent<K, V> {
    entries: LinkedHashMap<K, (Millis, V), foldhash::fast::FixedState>,
    lifetime: Millis,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    /// A map whose entries last for `lifetime`.
    pub fn new(lifetime: Millis) -> Self {
        Self {
            entries: LinkedHashMap::default(),
            lifetime,
        }
    }

    /// The value under `key`, unless it has expired.
    pub fn get(&mut self, key: &K, now: Now) -> Option<&mut V> {
        let (expiry, value) = self.entries.get_mut(key)?;
        if now.steady <= *expiry {
            Some(value)
        } else {
            None
        }
    }

    /// Like [`Self::get`], for reading.
    pub fn peek(&self, key: &K, now: Now) -> Option<&V> {
        let (expiry, value) = self.entries.get(key)?;
        if now.steady <= *expiry {
            Some(value)
        } else {
            None
        }
    }

    /// Takes out the value under `key`.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).map(|(_, value)| value)
    }

    /// The entries that have not expired, the oldest first.
    pub fn iter(&self, now: Now) -> impl Iterator<Item = (&K, &V)> {
        self.entries
            .iter()
            .filter(move |(_, (expiry, _))| now.steady <= *expiry)
            .map(|(key, (_, value))| (key, value))
    }

    /// Stores `value` as the newest entry.
    pub fn insert(&mut self, key: K, value: V, now: Now) {
        self.entries
            .insert(key, (now.steady.saturating_add(self.lifetime), value));
        while self.entries.len() > RECENT_ENTRIES
            || self
                .entries
                .front()
                .is_some_and(|(_, old)| old.0 < now.steady)
        {
            self.entries.pop_front();
        }
    }
}

impl<K: Hash + Eq, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self::new(RECENT_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn entries_expire() {
        let mut recent = Recent::default();
        recent.insert("a", 1, at(5));
        assert_eq!(recent.get(&"a", at(5 + RECENT_MS)), Some(&mut 1));
        assert_eq!(recent.get(&"a", at(6 + RECENT_MS)), None);
    }

    #[test]
    fn the_entry_stored_longest_ago_goes_first() {
        let mut recent = Recent::default();
        for key in (0..RECENT_ENTRIES).chain([0, RECENT_ENTRIES]) {
            recent.insert(key, (), at(0));
        }
        assert_eq!(
            [0, 1, 2].map(|key| recent.get(&key, at(0)).is_some()),
            [true, false, true]
        );
    }
}
