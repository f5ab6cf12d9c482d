//! The task that reads, keeps the time and reconnects, for as long as the session lasts.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::destination::Destination;
use super::shared::{Reading, Shared, State};
use crate::error::Error;
use crate::os::clock::{self, Alarm};
use crate::os::transport::Stream;
use crate::time::Millis;
use crate::wire::MAX_REPLY_BYTES;
use crate::wire::codec::FrameReader;

/// How often a client that is not reading checks that the broker is still there.
const PING_MS: Millis = 250;
/// The pause before each further attempt to get a broker back.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

type Connecting = Pin<Box<dyn Future<Output = Result<Stream, Error>> + Send>>;

struct Task {
    destination: Arc<Destination>,
    connecting: Option<Connecting>,
    reader: FrameReader,
    alarm: Alarm,
    /// `None` before the first attempt to reconnect since the session was last open.
    retry_pause: Option<Duration>,
}

/// `notify` is never called with the lock held.
pub async fn run(shared: Shared, destination: Arc<Destination>, notify: impl Fn()) {
    let mut task = Task {
        connecting: Some(Box::pin(Arc::clone(&destination).connect())),
        destination,
        reader: FrameReader::new(MAX_REPLY_BYTES),
        alarm: Alarm::default(),
        retry_pause: None,
    };
    poll_fn(move |cx| {
        let mut state = shared.lock();
        task.turn(&mut state, cx);
        let has_news = state.claim_news();
        let is_closed = state.client.is_closed();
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

impl Task {
    fn turn(&mut self, state: &mut State, cx: &mut Context<'_>) {
        state.task.clone_from(cx.waker());
        self.poll_connecting(state, cx);
        state.write(cx);
        // An answer may be among what is unread, so nothing times out until reading has caught up.
        let deadline = match state.read(&mut self.reader, self.destination.socket(), cx) {
            Reading::CaughtUp => {
                state.client.handle_timeout(clock::now());
                state.client.poll_timeout()
            }
            Reading::Paused => {
                state.client.ping();
                Some(clock::now().steady + PING_MS)
            }
        };
        state.alarm_at = self.alarm.wake_by(deadline, cx);
        state.write(cx);

        if state.client.is_open() {
            self.retry_pause = None;
        }
        if self.connecting.is_none() && state.client.needs_connection() {
            self.reconnect(state, cx);
        } else if state.has_write_failed() {
            cx.waker().wake_by_ref();
        }
    }

    fn poll_connecting(&mut self, state: &mut State, cx: &mut Context<'_>) {
        let Some(connecting) = &mut self.connecting else {
            return;
        };
        let Poll::Ready(connected) = connecting.as_mut().poll(cx) else {
            return;
        };
        self.connecting = None;
        match connected {
            Ok(stream) => {
                state.stream = Some(stream);
                state.client.handle_new_connection(clock::now());
            }
            Err(error) => state.client.handle_end(Some(error), clock::now()),
        }
    }

    fn reconnect(&mut self, state: &mut State, cx: &mut Context<'_>) {
        if !self.destination.can_restart() {
            state.client.close(None);
            return;
        }
        let pause = self.retry_pause.replace(RETRY_PAUSE);
        self.connecting = Some(Box::pin(Arc::clone(&self.destination).reconnect(pause)));
        cx.waker().wake_by_ref();
    }
}
