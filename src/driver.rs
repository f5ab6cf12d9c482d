//! Runs a [`Client`] on a real socket.
//!
//! A task reads, and keeps the time. Calls come from any thread and write to the socket themselves, which saves
//! a hop on every round trip; only what the socket does not take at once is left to the task.

#[cfg(feature = "cli")]
pub mod async_client;
mod destination;
mod shared;
mod shared_socket;
mod task;

use std::sync::Arc;
use std::task::Context;

use uuid::Uuid;

pub use self::destination::Destination;
use self::shared::Shared;
use crate::client::{Client, Event, Registration};
use crate::error::Error;
use crate::os::clock;
use crate::time::Now;

/// How much of a burst of calls gathers before it is written.
const BURST_BYTES: usize = 32 * 1024;

/// A session on a broker. Dropping it closes the socket at once.
pub struct Connection(Shared);

impl Connection {
    /// Connects and registers. The returned task does the work, and calls `notify` when [`Self::take_events`] has
    /// something.
    pub fn open(
        destination: Arc<Destination>,
        registration: Registration,
        notify: impl Fn() + Send + 'static,
    ) -> Result<(Self, impl Future<Output = ()> + Send + 'static), Error> {
        let client = Client::new(registration, Box::new(Uuid::new_v4), clock::now())?;
        let shared = Shared::new(client);
        Ok((Self(shared.clone()), task::run(shared, destination, notify)))
    }

    /// Makes a call on the client and writes out what it queued.
    pub fn call<T>(&self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.run(0, call)
    }

    /// Like [`Self::call`], but leaves a little output for the next call or the next answer to write along with it.
    pub fn call_in_burst<T>(&self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.run(BURST_BYTES, call)
    }

    /// What has happened since the last time, in order.
    pub fn take_events(&self) -> Vec<Event> {
        self.0.lock().take_events()
    }

    /// Closes the socket without a word to the broker.
    pub fn abort(&self) {
        let mut state = self.0.lock();
        state.client.close(None);
        state.task.wake_by_ref();
    }

    fn run<T>(&self, min_write_bytes: usize, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        let mut state = self.0.lock();
        let result = call(&mut state.client, clock::now());
        let task = state.task.clone();
        if state.client.output().len() >= min_write_bytes {
            state.write(&mut Context::from_waker(&task));
        }
        if state.needs_task() {
            task.wake();
        }
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.abort();
    }
}
