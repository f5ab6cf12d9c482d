//! Runs a [`Client`] on a real socket.
//!
//! A task reads, and keeps the time. Calls come from any thread and write to the socket themselves, which saves
//! a hop on every round trip; only what the socket does not take at once is left to the task.

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use uuid::Uuid;

use super::clock::{self, Alarm};
use super::pump;
use super::transport::{self, Stream};
use crate::client::{Client, Event};
use crate::error::Error;
use crate::time::{Millis, Now};
use crate::wire::frame::FrameReader;
use crate::wire::{MAX_REPLY_BYTES, MIB};

/// With this much read and not yet taken, the task stops reading, and the broker's limits take over.
const MAX_UNTAKEN_BYTES: usize = 4 * MIB;

/// A session on a broker. Dropping it closes the socket at once.
pub struct Connection(Arc<Mutex<State>>);

struct State {
    client: Client,
    stream: Option<Stream>,
    task: Waker,
    /// When the task's timer rings.
    alarm_at: Option<Millis>,
    untaken_bytes: usize,
    /// The owner has been told that there are events, and has not taken them yet.
    is_notified: bool,
    is_half_closed: bool,
    /// The broker takes no more output. What it sent before still counts.
    write_error: Option<io::Error>,
}

impl Connection {
    /// Connects and registers; `registration` is as for [`Client::new`]. The returned task does the work, and
    /// calls `notify` when [`Self::take_events`] has something.
    pub fn open(
        socket: PathBuf,
        registration: &str,
        notify: impl Fn() + Send + 'static,
    ) -> Result<(Self, impl Future<Output = ()> + Send + 'static), Error> {
        let state = Arc::new(Mutex::new(State {
            client: Client::new(registration, Box::new(Uuid::new_v4), clock::now())?,
            stream: None,
            task: Waker::noop().clone(),
            alarm_at: None,
            untaken_bytes: 0,
            is_notified: false,
            is_half_closed: false,
            write_error: None,
        }));
        Ok((Self(Arc::clone(&state)), drive(state, socket, notify)))
    }

    /// Makes a call on the client and writes out what it queued.
    pub fn call<T>(&self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        let mut state = lock(&self.0);
        let result = call(&mut state.client, clock::now());
        let task = state.task.clone();
        state.write(&mut Context::from_waker(&task));
        let needs_alarm = state.client.poll_timeout().is_some_and(|due| state.alarm_at.is_none_or(|set| due < set));
        if needs_alarm || state.has_news() || state.write_error.is_some() {
            task.wake();
        }
        result
    }

    /// What has happened since the last time, in order.
    pub fn take_events(&self) -> Vec<Event> {
        let mut state = lock(&self.0);
        state.is_notified = false;
        if std::mem::take(&mut state.untaken_bytes) >= MAX_UNTAKEN_BYTES {
            state.task.wake_by_ref();
        }
        state.client.take_events()
    }

    /// Closes the socket without a word to the broker.
    pub fn abort(&self) {
        let mut state = lock(&self.0);
        state.client.handle_end(None);
        state.task.wake_by_ref();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.abort();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn drive(state: Arc<Mutex<State>>, socket: PathBuf, notify: impl Fn()) {
    let mut connecting = pin!(transport::connect(&socket));
    let (mut reader, mut alarm) = (FrameReader::new(MAX_REPLY_BYTES), Alarm::default());
    let socket = socket.as_path();
    poll_fn(move |cx| {
        let mut state = lock(&state);
        state.task.clone_from(cx.waker());
        if state.stream.is_none() {
            match connecting.as_mut().poll(cx) {
                Poll::Ready(Ok(stream)) => state.stream = Some(stream),
                Poll::Ready(Err(error)) => state.client.handle_end(Some(Error::syscall("connect", socket, &error))),
                Poll::Pending => {}
            }
        }
        state.write(cx);
        // An answer may be among what is unread, so nothing times out until reading has caught up.
        if state.read(&mut reader, socket, cx) {
            state.client.handle_timeout(clock::now());
            state.alarm_at = alarm.wake_by(state.client.poll_timeout(), cx);
        }
        let (has_news, is_closed) = (state.has_news(), state.client.is_closed());
        state.is_notified |= has_news;
        if is_closed {
            state.stream = None;
        }
        drop(state);
        if has_news {
            notify();
        }
        if is_closed { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl State {
    fn has_news(&self) -> bool {
        !self.is_notified && self.client.has_events()
    }

    fn write(&mut self, cx: &mut Context<'_>) {
        let Some(stream) = self.stream.as_mut().filter(|_| self.write_error.is_none()) else { return };
        let output = self.client.output();
        loop {
            match pump::write(stream, output.front(), cx) {
                Ok(0) => break,
                Ok(bytes) => output.advance(bytes),
                Err(error) => return self.write_error = Some(error),
            }
        }
        if output.is_empty() && self.client.is_leaving() && !self.is_half_closed {
            self.is_half_closed = true;
            if !transport::half_close(stream) {
                self.write_error = Some(io::ErrorKind::BrokenPipe.into());
            }
        }
    }

    /// Hands the client what has arrived, and returns whether that was all there is.
    fn read(&mut self, reader: &mut FrameReader, socket: &Path, cx: &mut Context<'_>) -> bool {
        let Some(stream) = &mut self.stream else { return true };
        for _ in 0..=pump::READS_PER_TURN {
            if self.untaken_bytes >= MAX_UNTAKEN_BYTES {
                return false;
            }
            let fault = match pump::poll_read(stream, reader, cx) {
                Poll::Ready(Ok(1..)) => {
                    let bytes = feed(reader, &mut self.client);
                    self.untaken_bytes += if self.client.has_events() { bytes } else { 0 };
                    continue;
                }
                Poll::Ready(Ok(0)) => None,
                Poll::Ready(Err(error)) => Some(Error::syscall("read", socket, &error)),
                Poll::Pending => match &self.write_error {
                    Some(error) => Some(Error::syscall("write", socket, error)),
                    None => return true,
                },
            };
            self.client.handle_end(fault);
            return true;
        }
        cx.waker().wake_by_ref();
        true
    }
}

/// Hands over every whole frame, and returns their size.
fn feed(reader: &mut FrameReader, client: &mut Client) -> usize {
    let mut bytes = 0;
    while let Some(payload) = reader.peek().inspect_err(|excess| client.handle_garbage(excess)).ok().flatten() {
        client.handle_frame(payload);
        bytes += payload.len();
        reader.advance();
    }
    bytes
}
