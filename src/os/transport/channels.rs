//! Many connections over one socket.
//!
//! A [`Channel`] behaves as a socket of its own does, and only fills and empties buffers. The [`Carrier`] moves those over
//! the socket. It never waits for a channel's reader: a writer needs that reader's credit, so there is always room for
//! what arrives, and a channel that is not read holds up no other.

mod state;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

pub use self::state::State;
use super::Stream;
use crate::os::pump;
use crate::wire::MIB;
use crate::wire::codec::channels::{GREETING, MAX_PACKET_BYTES, Number};
use crate::wire::codec::{FrameQueue, FrameReader};

/// Enough to empty the socket, so that no call times out while its answer is in there.
const READS_PER_TURN: usize = 8;
/// With this much unwritten, the broker reads no more. A client always reads, so the two never wait for each other.
const MAX_BROKER_BACKLOG_BYTES: usize = 8 * MIB;

/// The channels of one socket.
#[derive(Clone, Default)]
pub struct Channels(Arc<Mutex<State>>);

impl Channels {
    /// A new connection, unless the socket has ended.
    pub fn open(&self) -> Option<Stream> {
        let number = self.lock().open()?;
        Some(self.stream(number))
    }

    /// Takes no more channels, and has the carrier end after the last.
    pub fn finish(&self) {
        self.lock().finish();
    }

    fn stream(&self, number: Number) -> Stream {
        Stream::Channel(Channel {
            channels: self.clone(),
            number,
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One end of a connection over a shared socket. Dropping it closes the connection.
pub struct Channel {
    channels: Channels,
    number: Number,
}

impl Channel {
    pub(super) fn poll_read(
        &self,
        buffer: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        self.channels.lock().read(self.number, buffer, cx).map(Ok)
    }

    pub(super) fn poll_write(&self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.channels.lock().write(self.number, bytes, cx)
    }

    pub(super) fn half_close(&self) -> bool {
        self.channels.lock().half_close(self.number)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.channels.lock().close(self.number);
    }
}

/// Reads and writes a shared socket. Dropping it ends every channel.
pub struct Carrier {
    channels: Channels,
    socket: Stream,
    reader: FrameReader,
    /// The channels that the peer has opened, until they are accepted.
    opened: VecDeque<Number>,
    max_backlog_bytes: usize,
    /// The peer takes no more output. What it sent before still counts.
    is_write_closed: bool,
    is_over: bool,
}

impl Carrier {
    /// Greets a broker. `None` if it does not greet back, as one that does not know channels hangs up.
    pub async fn for_client(mut socket: Stream) -> Option<Self> {
        let mut greeting = FrameQueue::default();
        greeting.push_parts(&[GREETING]);
        while !greeting.is_empty() {
            let written = poll_fn(|cx| socket.poll_write(greeting.front(), cx)).await;
            greeting.advance(written.ok().filter(|&bytes| bytes > 0)?);
        }
        let mut reader = FrameReader::new(MAX_PACKET_BYTES);
        while reader.peek().ok()?.is_none() {
            let read = poll_fn(|cx| pump::poll_read(&mut socket, &mut reader, cx)).await;
            read.ok().filter(|&bytes| bytes > 0)?;
        }
        let is_greeted = reader.peek() == Ok(Some(GREETING));
        is_greeted.then(|| Self::new(socket, reader, usize::MAX))
    }

    /// Greets back the client whose greeting is the next frame in `reader`.
    pub fn for_broker(socket: Stream, reader: FrameReader) -> Self {
        let carrier = Self::new(socket, reader, MAX_BROKER_BACKLOG_BYTES);
        carrier.channels.lock().output().push_parts(&[GREETING]);
        carrier
    }

    fn new(socket: Stream, mut reader: FrameReader, max_backlog_bytes: usize) -> Self {
        reader.advance();
        reader.set_limit(MAX_PACKET_BYTES);
        Self {
            channels: Channels::default(),
            socket,
            reader,
            opened: VecDeque::new(),
            max_backlog_bytes,
            is_write_closed: false,
            is_over: false,
        }
    }

    /// The socket's channels.
    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Does the carrying, and gives the next connection that the peer has opened. `None` is the end of the socket.
    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Option<Stream>> {
        if self.opened.is_empty() && !self.is_over {
            let channels = self.channels.clone();
            self.is_over = match self.poll_carry(&mut channels.lock(), cx) {
                Poll::Pending => false,
                Poll::Ready(Ok(())) => true,
                Poll::Ready(Err(problem)) => {
                    tracing::warn!("closed a shared socket: {problem}");
                    true
                }
            };
        }
        match self.opened.pop_front() {
            Some(number) => Poll::Ready(Some(self.channels.stream(number))),
            None if self.is_over => Poll::Ready(None),
            None => Poll::Pending,
        }
    }

    /// Ready at the end of the socket, with an error if the peer has broken the rules.
    fn poll_carry(&mut self, state: &mut State, cx: &mut Context<'_>) -> Poll<Result<(), String>> {
        state.note_carrier(cx);
        for _ in 0..=READS_PER_TURN {
            while let Some(payload) = self.reader.peek().map_err(|limit| limit.to_string())? {
                self.opened.extend(state.handle_packet(payload)?);
                self.reader.advance();
            }
            self.write(state.output(), cx);
            if state.is_finished() {
                return Poll::Ready(Ok(()));
            }
            if state.output().len() >= self.max_backlog_bytes {
                return Poll::Pending;
            }
            match pump::poll_read(&mut self.socket, &mut self.reader, cx) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Pending if !self.is_write_closed => return Poll::Pending,
                _ => return Poll::Ready(Ok(())),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn write(&mut self, output: &mut FrameQueue, cx: &mut Context<'_>) {
        while !self.is_write_closed {
            match pump::write(&mut self.socket, output.front(), cx) {
                Ok(0) => return,
                Ok(bytes) => output.advance(bytes),
                Err(_) => self.is_write_closed = true,
            }
        }
        *output = FrameQueue::default();
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.channels.lock().handle_end();
    }
}
