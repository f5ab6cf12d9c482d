//! One connection's task.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::timeout;

use super::Shared;
use crate::broker::{Broker, ConnectionId, Flow, Socket};
use crate::os::clock::{self, Alarm};
use crate::os::pump;
use crate::os::transport::{Carrier, Stream};
use crate::time::Now;
use crate::wire::MAX_REQUEST_BYTES;
use crate::wire::codec::FrameReader;
use crate::wire::codec::channels::GREETING;

/// How long a connection without a session gets to read what was queued for it.
const FLUSH_LIMIT: Duration = Duration::from_secs(60);
/// How long a closed connection's input is discarded. Closing on a client that is still writing would hide the last
/// frames from it.
const LINGER: Duration = Duration::from_secs(1);

struct Connection {
    shared: Rc<Shared>,
    id: ConnectionId,
    stream: Stream,
    reader: FrameReader,
    alarm: Alarm,
    /// The peer takes no more output. What it sent before still counts.
    is_write_closed: bool,
    /// It has a socket to itself, and the broker has had no frame from it.
    may_share: bool,
}

/// Starts a connection's task.
pub(super) fn spawn(shared: &Rc<Shared>, stream: Stream, socket: Socket) {
    let mut connections = shared.connections.borrow_mut();
    while connections.try_join_next().is_some() {}
    connections.spawn_local(serve(Rc::clone(shared), stream, socket));
}

async fn serve(shared: Rc<Shared>, stream: Stream, socket: Socket) {
    let id = shared.broker.borrow_mut().open_at(socket);
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut connection = Connection {
        shared,
        id,
        may_share: socket == Socket::Own && matches!(stream, Stream::Socket(_)),
        stream,
        reader: FrameReader::new(MAX_REQUEST_BYTES),
        alarm: Alarm::default(),
        is_write_closed: false,
    };
    set_waker(&connection.shared, id, waker);

    poll_fn(|cx| connection.poll_serve(cx)).await;
    if connection.wants_to_share() {
        return Box::pin(serve_channels(connection)).await;
    }
    connection.reader.clear();
    let flushed = timeout(FLUSH_LIMIT, poll_fn(|cx| connection.poll_flush(cx))).await;
    release(&connection.shared, id);
    if flushed.is_ok() && !connection.shared.is_stopping.get() && connection.stream.half_close() {
        _ = timeout(LINGER, poll_fn(|cx| connection.poll_discard(cx))).await;
    }
}

/// Serves each channel of a shared socket as a connection. The socket keeps its id, by which it is woken when the broker stops.
async fn serve_channels(connection: Connection) {
    let Connection { shared, id, .. } = connection;
    let mut carrier = Carrier::for_broker(connection.stream, connection.reader);
    let mut poll_accept = |cx: &mut Context<'_>| {
        if shared.is_stopping.get() {
            carrier.channels().finish();
        }
        carrier.poll_accept(cx)
    };
    while let Some(channel) = poll_fn(&mut poll_accept).await {
        spawn(&shared, channel, Socket::Own);
    }
    release(&shared, id);
}

fn release(shared: &Shared, id: ConnectionId) {
    shared.broker.borrow_mut().release(id);
    set_waker(shared, id, Waker::noop().clone());
}

fn set_waker(shared: &Shared, id: ConnectionId, waker: Waker) {
    let mut wakers = shared.wakers.borrow_mut();
    if wakers.len() <= id.index() {
        wakers.resize(id.index() + 1, Waker::noop().clone());
    }
    wakers[id.index()] = waker;
}

impl Connection {
    fn wants_to_share(&self) -> bool {
        self.may_share && self.reader.peek() == Ok(Some(GREETING))
    }

    /// Ready once the connection brings no more frames.
    fn poll_serve(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Sessions are not told of each other's departure when the broker itself goes.
        if self.shared.is_stopping.get() {
            return Poll::Ready(());
        }
        let shared = Rc::clone(&self.shared);
        let mut broker = shared.broker.borrow_mut();
        let now = clock::now();
        let ended = self.poll_frames(&mut broker, now, cx);
        if ended.is_ready() {
            broker.handle_end(self.id, now);
        }
        shared.follow_up(&mut broker, Some(self.id));
        ended
    }

    fn poll_frames(&mut self, broker: &mut Broker, now: Now, cx: &mut Context<'_>) -> Poll<()> {
        for _ in 0..=pump::READS_PER_TURN {
            let flow = self.handle_input(broker, now);
            let wrote = self.write(broker, now, cx);
            match flow {
                Flow::Close => return Poll::Ready(()),
                Flow::Wait(_) if wrote => continue,
                Flow::Wait(deadline) => {
                    self.alarm.wake_by(deadline, cx);
                    return Poll::Pending;
                }
                Flow::Next => match pump::poll_read(&mut self.stream, &mut self.reader, cx) {
                    Poll::Ready(Ok(1..)) => {}
                    Poll::Pending if !self.is_write_closed => return Poll::Pending,
                    _ if broker.awaits_store(self.id) => return Poll::Pending,
                    _ => return Poll::Ready(()),
                },
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn handle_input(&mut self, broker: &mut Broker, now: Now) -> Flow {
        if self.wants_to_share() {
            return Flow::Close;
        }
        loop {
            let flow = match self.reader.peek() {
                Ok(Some(payload)) => {
                    self.may_share = false;
                    broker.handle_frame(self.id, payload, now)
                }
                Ok(None) => return Flow::Next,
                Err(error) => broker.handle_oversized(self.id, error, now),
            };
            if flow != Flow::Next {
                return flow;
            }
            self.reader.advance();
        }
    }

    /// Writes what the socket takes, and returns whether that was anything.
    fn write(&mut self, broker: &mut Broker, now: Now, cx: &mut Context<'_>) -> bool {
        let mut wrote = false;
        loop {
            let output = broker.output(self.id);
            // Output for a peer that takes no more is dropped.
            let mut bytes = output.len();
            if !self.is_write_closed {
                match pump::write(&mut self.stream, output, cx) {
                    Ok(written) => bytes = written,
                    Err(_) => {
                        self.is_write_closed = true;
                        broker.handle_write_failure(self.id);
                    }
                }
            }
            if bytes == 0 {
                return wrote;
            }
            self.shared.heap.count(bytes);
            broker.handle_written(self.id, bytes, now);
            wrote = true;
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let shared = Rc::clone(&self.shared);
        let mut broker = shared.broker.borrow_mut();
        self.write(&mut broker, clock::now(), cx);
        shared.follow_up(&mut broker, Some(self.id));
        if broker.output(self.id).is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn poll_discard(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Ok(1..) = ready!(pump::poll_read(&mut self.stream, &mut self.reader, cx)) {
            self.reader.clear();
        }
        Poll::Ready(())
    }
}
