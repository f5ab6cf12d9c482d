//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};
use uuid::Uuid;

use crate::time::{Millis, Now};

/// Property tests see the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn at(steady: Millis) -> Now {
    Now {
        unix: 1_700_000_000_000 + steady,
        steady,
    }
}

/// Ids that look random and are the same on every run.
pub fn ids(seed: u64) -> Box<dyn FnMut() -> Uuid + Send> {
    let mut count = 0u64;
    Box::new(move || {
        count += 1;
        Uuid::from_u128(twox_hash::XxHash3_128::oneshot_with_seed(
            seed,
            &count.to_le_bytes(),
        ))
    })
}
