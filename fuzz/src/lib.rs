//! What the fuzz targets share: a source of JSON, a checked byte stream, and a judge of JSON that is not our scanner.

mod pipe;
mod source;

use std::sync::LazyLock;

use intercom_native::time::{Millis, Now};
pub use pipe::Pipe;
pub use source::Source;
use uuid::{Builder, Uuid};

/// Both clocks at this time.
pub fn at(steady: Millis) -> Now {
    Now {
        unix: 1_700_000_000_000 + steady,
        steady,
    }
}

/// Ids that are the same on every run.
pub fn ids(seed: u64) -> Box<dyn FnMut() -> Uuid + Send> {
    let mut random = fastrand::Rng::with_seed(seed);
    Box::new(move || Builder::from_random_bytes(random.u128(..).to_be_bytes()).into_uuid())
}

/// The text of these bytes, which must be JSON. A value that serde skips is held to the grammar and nothing more.
#[track_caller]
pub fn require_json(bytes: &[u8]) -> &str {
    let text = str::from_utf8(bytes).expect("output is UTF-8");
    if let Err(problem) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
        panic!("not JSON ({problem}): {text:.2000}");
    }
    text
}

/// Prints one step of a story, if `FUZZ_TRACE` is set.
pub fn trace(step: std::fmt::Arguments<'_>, payload: &[u8]) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FUZZ_TRACE").is_some());
    if *IS_ON {
        let text = String::from_utf8_lossy(payload);
        let words: Vec<_> = text.split('~').filter(|word| !word.is_empty()).collect();
        eprintln!("{step} {:.1500} ({} bytes)", words.join("~"), payload.len());
    }
}
