//! Runs a [`Client`] on a real socket.
//!
//! A task reads, and keeps the time. Calls come from any thread and write to the socket themselves, which saves
//! a hop on every round trip; only what the socket does not take at once is left to the task.

#[cfg(feature = "cli")]
pub mod async_client;

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use uuid::Uuid;

use crate::client::{Client, Event};
use crate::error::{Code, Error};
use crate::os::clock::{self, Alarm};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::pump;
use crate::os::spawn::{self, Launch};
use crate::os::transport::{self, Stream};
use crate::time::{Millis, Now};
use crate::wire::codec::FrameReader;
use crate::wire::{MAX_REPLY_BYTES, MIB};

/// With this much read and not yet taken, the task stops reading, and the broker's limits take over.
const MAX_UNTAKEN_BYTES: usize = 4 * MIB;

/// How much of a burst of calls gathers before it is written.
const BURST_BYTES: usize = 8 * 1024;

/// How often a client that is not reading checks that the broker is still there.
const PING_MS: Millis = 250;
/// The pause before each further attempt to get a broker back.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// Where a broker is.
pub struct Destination {
    /// Its files.
    pub paths: Paths,
    socket: PathBuf,
    restart: Option<(Launch, Environment)>,
}

impl Destination {
    /// The broker of an environment. `launch` starts another when it goes; without one, that ends the session.
    pub fn new(env: &Environment, launch: Option<Launch>) -> Arc<Self> {
        let paths = Paths::of(env);
        Arc::new(Self {
            socket: paths.socket(),
            paths,
            restart: launch.map(|launch| (launch, env.clone())),
        })
    }

    /// Returns once a broker listens, if there is a way to start one.
    pub fn ensure_broker(&self) -> Result<(), Error> {
        self.restart
            .iter()
            .try_for_each(|(launch, env)| spawn::ensure_broker(launch, env))
    }
}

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
        destination: Arc<Destination>,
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
        Ok((Self(Arc::clone(&state)), drive(state, destination, notify)))
    }

    /// Makes a call on the client and writes out what it queued.
    pub fn call<T>(&self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.run(0, call)
    }

    /// Like [`Self::call`], but leaves a little output for the next call or the next answer to write along with it.
    pub fn call_in_burst<T>(&self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.run(BURST_BYTES, call)
    }

    fn run<T>(&self, unwritten: usize, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        let mut state = lock(&self.0);
        let result = call(&mut state.client, clock::now());
        let task = state.task.clone();
        if state.client.output().len() >= unwritten {
            state.write(&mut Context::from_waker(&task));
        }
        let needs_alarm = state
            .client
            .poll_timeout()
            .is_some_and(|due| state.alarm_at.is_none_or(|set| due < set));
        if needs_alarm
            || state.has_news()
            || state.client.is_closed()
            || state.write_error.is_some()
        {
            task.wake();
        }
        result
    }

    /// What has happened since the last time, in order.
    pub fn take_events(&self) -> Vec<Event> {
        let mut state = lock(&self.0);
        state.is_notified = false;
        let events = state.client.take_events();
        if std::mem::take(&mut state.untaken_bytes) >= MAX_UNTAKEN_BYTES
            || state.client.has_events()
        {
            state.task.wake_by_ref();
        }
        events
    }

    /// Closes the socket without a word to the broker.
    pub fn abort(&self) {
        let mut state = lock(&self.0);
        state.client.close(None);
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

type Connecting = Pin<Box<dyn Future<Output = Result<Stream, Error>> + Send>>;

async fn drive(state: Arc<Mutex<State>>, destination: Arc<Destination>, notify: impl Fn()) {
    let mut connecting: Option<Connecting> = Some(Box::pin(connect(Arc::clone(&destination))));
    let (mut reader, mut alarm, mut is_retry) =
        (FrameReader::new(MAX_REPLY_BYTES), Alarm::default(), false);
    poll_fn(move |cx| {
        let mut state = lock(&state);
        state.task.clone_from(cx.waker());
        if let Some(Poll::Ready(connected)) = connecting
            .as_mut()
            .map(|connecting| connecting.as_mut().poll(cx))
        {
            connecting = None;
            match connected {
                Ok(stream) => {
                    state.stream = Some(stream);
                    state.client.handle_new_connection(clock::now());
                }
                Err(error) => state.client.handle_end(Some(error), clock::now()),
            }
        }
        state.write(cx);
        // An answer may be among what is unread, so nothing times out until reading has caught up.
        let deadline = if state.read(&mut reader, &destination.socket, cx) {
            state.client.handle_timeout(clock::now());
            state.client.poll_timeout()
        } else {
            state.client.ping();
            Some(clock::now().steady + PING_MS)
        };
        state.alarm_at = alarm.wake_by(deadline, cx);
        state.write(cx);

        is_retry &= !state.client.is_open();
        if connecting.is_none() && state.client.needs_connection() {
            // Whoever deleted the directory wants no broker in it.
            if destination.restart.is_some() && destination.paths.dir().is_dir() {
                connecting = Some(Box::pin(reconnect(
                    Arc::clone(&destination),
                    std::mem::replace(&mut is_retry, true),
                )));
                cx.waker().wake_by_ref();
            } else {
                state.client.close(None);
            }
        } else if state.write_error.is_some() {
            cx.waker().wake_by_ref();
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
        if is_closed {
            // `Connected` is taken alone, and no task will be left to announce what follows it.
            notify();
            return Poll::Ready(());
        }
        Poll::Pending
    })
    .await;
}

async fn connect(destination: Arc<Destination>) -> Result<Stream, Error> {
    let socket = &destination.socket;
    transport::connect(socket)
        .await
        .map_err(|error| Error::syscall("connect", socket, &error))
}

async fn reconnect(destination: Arc<Destination>, is_retry: bool) -> Result<Stream, Error> {
    if is_retry {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    let target = Arc::clone(&destination);
    let start = move || target.ensure_broker();
    tokio::task::spawn_blocking(start)
        .await
        .map_err(|failure| Code::BrokerStart.error(failure.to_string()))??;
    connect(destination).await
}

impl State {
    fn has_news(&self) -> bool {
        !self.is_notified && self.client.has_events()
    }

    fn write(&mut self, cx: &mut Context<'_>) {
        let Some(stream) = self.stream.as_mut().filter(|_| self.write_error.is_none()) else {
            return;
        };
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
            if !stream.half_close() {
                self.write_error = Some(io::ErrorKind::BrokenPipe.into());
            }
        }
    }

    /// Hands the client what has arrived, and returns whether that was all there is.
    fn read(&mut self, reader: &mut FrameReader, socket: &Path, cx: &mut Context<'_>) -> bool {
        let Some(stream) = &mut self.stream else {
            return true;
        };
        for _ in 0..=pump::READS_PER_TURN {
            // What a broker that has gone left behind is little, and its successor must be heard.
            if self.untaken_bytes >= MAX_UNTAKEN_BYTES
                && self.client.is_open()
                && self.write_error.is_none()
            {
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
            self.client.handle_end(fault, clock::now());
            (self.stream, self.write_error) = (None, None);
            reader.clear();
            return true;
        }
        cx.waker().wake_by_ref();
        true
    }
}

/// Hands over every whole frame, and returns their size.
fn feed(reader: &mut FrameReader, client: &mut Client) -> usize {
    let (mut bytes, now) = (0, clock::now());
    while let Some(payload) = reader
        .peek()
        .inspect_err(|excess| client.handle_garbage(excess))
        .ok()
        .flatten()
    {
        client.handle_frame(payload, now);
        bytes += payload.len();
        reader.advance();
    }
    bytes
}
