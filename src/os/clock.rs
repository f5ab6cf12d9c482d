//! The real clocks.

use std::future::Future as _;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::Context;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::Sleep;

use crate::time::{Millis, Now};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Reads both clocks.
pub fn now() -> Now {
    let millis = |time: Duration| Millis::try_from(time.as_millis()).unwrap_or(Millis::MAX);
    Now {
        unix: SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis),
        steady: millis(START.elapsed()),
    }
}

/// The instant at which the steady clock reads `steady`.
pub fn instant(steady: Millis) -> tokio::time::Instant {
    // A deadline that is decades away is as good as none, and one that is further could overflow.
    (*START + Duration::from_millis(steady.min(1 << 40))).into()
}

/// Wakes a task by a deadline, and possibly sooner: a later deadline does not move the timer until it has fired.
#[derive(Default)]
pub(crate) struct Alarm(Option<Timer>);

struct Timer {
    deadline: Millis,
    sleep: Pin<Box<Sleep>>,
}

impl Alarm {
    /// Makes sure of a wake-up by `deadline`, and returns the time at which it will come.
    pub fn wake_by(&mut self, deadline: Option<Millis>, cx: &mut Context<'_>) -> Option<Millis> {
        if let Some(timer) = &self.0 {
            let is_too_late = deadline.is_some_and(|deadline| deadline < timer.deadline);
            if !timer.sleep.is_elapsed() && !is_too_late {
                return Some(timer.deadline);
            }
        }
        self.0 = None;
        let deadline = deadline?;
        let mut sleep = Box::pin(tokio::time::sleep_until(instant(deadline)));
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        self.0 = Some(Timer { deadline, sleep });
        Some(deadline)
    }
}
