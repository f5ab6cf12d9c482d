//! Giving memory back after heavy traffic.
//!
//! glibc keeps freed memory that lies below anything still in use, so one stalled reader would leave the broker
//! 32 MiB larger for good.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Notify;

use crate::wire::MIB;

/// After this much output, memory is given back.
const HEAVY_BYTES: usize = 4 * MIB;
/// The wait before memory is given back, so that lasting traffic does not pay for its pages again and again.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Heap {
    written: Cell<usize>,
    is_due: Notify,
}

impl Heap {
    /// Notes that this much output has been written or dropped.
    pub fn count(&self, bytes: usize) {
        self.written.set(self.written.get().saturating_add(bytes));
        if self.written.get() >= HEAVY_BYTES {
            self.is_due.notify_one();
        }
    }

    /// Gives memory back after each spell of heavy output. Never returns.
    pub async fn keep_small(&self) -> &'static str {
        loop {
            self.is_due.notified().await;
            tokio::time::sleep(PAUSE).await;
            self.written.set(0);
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            // SAFETY: `malloc_trim` takes no pointers, locks each arena, and releases only free memory.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
