//! The client and its socket, which the callers' threads and the task share.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::client::{Client, Event};
use crate::error::Error;
use crate::os::transport::Stream;
use crate::os::{clock, pump};
use crate::time::Millis;
use crate::wire::MIB;
use crate::wire::codec::FrameReader;

/// With this much read and not yet taken, the task stops reading, and the broker's limits take over.
const MAX_UNTAKEN_BYTES: usize = 4 * MIB;

#[derive(Clone)]
pub struct Shared(Arc<Mutex<State>>);

impl Shared {
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Mutex::new(State {
            client,
            stream: None,
            task: Waker::noop().clone(),
            alarm_at: None,
            untaken_bytes: 0,
            is_notified: false,
            is_half_closed: false,
            write_error: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct State {
    pub client: Client,
    pub stream: Option<Stream>,
    pub task: Waker,
    /// When the task's timer fires.
    pub alarm_at: Option<Millis>,
    untaken_bytes: usize,
    /// The owner has been told that there are events, and has not taken them yet.
    is_notified: bool,
    is_half_closed: bool,
    /// The broker takes no more output. What it sent before still counts.
    write_error: Option<io::Error>,
}

/// Why reading has stopped.
pub enum Reading {
    /// The task is woken when there is more.
    CaughtUp,
    /// The owner must take its events first.
    Paused,
}

impl State {
    /// Whether a call has left the task something to do.
    pub fn needs_task(&self) -> bool {
        let needs_earlier_alarm = self
            .client
            .poll_timeout()
            .is_some_and(|due| self.alarm_at.is_none_or(|set| due < set));
        needs_earlier_alarm || self.has_news() || self.client.is_closed() || self.has_write_failed()
    }

    pub fn has_write_failed(&self) -> bool {
        self.write_error.is_some()
    }

    /// Whether the owner must be told that there are events. It is told once, until it takes them.
    pub fn claim_news(&mut self) -> bool {
        let has_news = self.has_news();
        self.is_notified |= has_news;
        has_news
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.is_notified = false;
        let events = self.client.take_events();
        let was_paused = self.untaken_bytes >= MAX_UNTAKEN_BYTES;
        self.untaken_bytes = 0;
        if was_paused || self.client.has_events() {
            self.task.wake_by_ref();
        }
        events
    }

    /// Writes as much of the client's output as the socket takes.
    pub fn write(&mut self, cx: &mut Context<'_>) {
        if self.has_write_failed() {
            return;
        }
        let Some(stream) = &mut self.stream else {
            return;
        };
        let output = self.client.output();
        loop {
            match pump::write(stream, output.front(), cx) {
                Ok(0) => break,
                Ok(bytes) => output.advance(bytes),
                Err(error) => {
                    self.write_error = Some(error);
                    return;
                }
            }
        }
        if output.is_empty() && self.client.is_leaving() && !self.is_half_closed {
            self.is_half_closed = true;
            if !stream.half_close() {
                self.write_error = Some(io::ErrorKind::BrokenPipe.into());
            }
        }
    }

    /// Gives the client what has arrived.
    pub fn read(
        &mut self,
        reader: &mut FrameReader,
        socket: &Path,
        cx: &mut Context<'_>,
    ) -> Reading {
        let Some(stream) = &mut self.stream else {
            return Reading::CaughtUp;
        };
        for _ in 0..=pump::READS_PER_TURN {
            // What a broker that has gone left behind is little, and the next broker must be heard.
            if self.untaken_bytes >= MAX_UNTAKEN_BYTES
                && self.client.is_open()
                && self.write_error.is_none()
            {
                return Reading::Paused;
            }
            let error = match pump::poll_read(stream, reader, cx) {
                Poll::Ready(Ok(1..)) => {
                    let bytes = feed(reader, &mut self.client);
                    if self.client.has_events() {
                        self.untaken_bytes += bytes;
                    }
                    continue;
                }
                Poll::Ready(Ok(0)) => None,
                Poll::Ready(Err(error)) => Some(Error::syscall("read", socket, &error)),
                Poll::Pending => match &self.write_error {
                    Some(error) => Some(Error::syscall("write", socket, error)),
                    None => return Reading::CaughtUp,
                },
            };
            self.client.handle_end(error, clock::now());
            self.stream = None;
            self.write_error = None;
            reader.clear();
            return Reading::CaughtUp;
        }
        cx.waker().wake_by_ref();
        Reading::CaughtUp
    }

    fn has_news(&self) -> bool {
        !self.is_notified && self.client.has_events()
    }
}

/// Gives the client every whole frame, and returns their size.
fn feed(reader: &mut FrameReader, client: &mut Client) -> usize {
    let now = clock::now();
    let mut bytes = 0;
    loop {
        match reader.peek() {
            Ok(Some(payload)) => {
                client.handle_frame(payload, now);
                bytes += payload.len();
                reader.advance();
            }
            Ok(None) => return bytes,
            Err(problem) => {
                client.handle_garbage(&problem);
                return bytes;
            }
        }
    }
}
