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
use crate::os::transport::Stream;
use crate::time::Now;
use crate::wire::MAX_REQUEST_BYTES;
use crate::wire::codec::FrameReader;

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
}

pub(super) async fn serve(shared: Rc<Shared>, stream: Stream, socket: Socket) {
    let id = shared.broker.borrow_mut().open_at(socket);
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let mut connection = Connection {
        shared,
        id,
        stream,
        reader: FrameReader::new(MAX_REQUEST_BYTES),
        alarm: Alarm::default(),
        is_write_closed: false,
    };
    connection.set_waker(waker);

    poll_fn(|cx| connection.poll_serve(cx)).await;
    connection.reader.clear();
    let flushed = timeout(FLUSH_LIMIT, poll_fn(|cx| connection.poll_flush(cx))).await;
    connection.shared.broker.borrow_mut().release(id);
    connection.set_waker(Waker::noop().clone());
    if flushed.is_ok() && !connection.shared.is_stopping.get() && connection.stream.half_close() {
        _ = timeout(LINGER, poll_fn(|cx| connection.poll_discard(cx))).await;
    }
}

impl Connection {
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
        loop {
            let flow = match self.reader.peek() {
                Ok(Some(payload)) => broker.handle_frame(self.id, payload, now),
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

    fn set_waker(&self, waker: Waker) {
        let mut wakers = self.shared.wakers.borrow_mut();
        if wakers.len() <= self.id.index() {
            wakers.resize(self.id.index() + 1, Waker::noop().clone());
        }
        wakers[self.id.index()] = waker;
    }
}
