//! A connected Unix socket that is watched for room to write only while it has been full.
//!
//! tokio's own is always watched for both, and the kernel then wakes the process each time the peer reads: two
//! wake-ups for nothing in every round trip.

use std::io::{self, ErrorKind, Write as _};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, ready};

use interprocess::local_socket;
use rustix::buffer::spare_capacity;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;

/// After this many writes in a row that went out whole, a socket counts as having room again.
const CALM_WRITES: u32 = 32;

/// One end of a connection.
pub struct Stream {
    /// `None` once registering the socket with the runtime has failed.
    socket: Option<AsyncFd<UnixStream>>,
    /// How many more writes must go out whole before room is no longer watched for.
    calm_writes_left: u32,
    /// A write has failed. The peer's last input may be there although the runtime has not heard of it yet.
    is_broken: bool,
    /// The runtime that watches the socket. Writes also come from threads outside it.
    runtime: Handle,
}

impl Stream {
    pub(in crate::os) fn new(stream: local_socket::tokio::Stream) -> io::Result<Self> {
        let local_socket::tokio::Stream::UdSocket(stream) = stream;
        let socket = register(OwnedFd::try_from(stream)?.into(), Interest::READABLE)?;
        Ok(Self {
            socket: Some(socket),
            calm_writes_left: 0,
            is_broken: false,
            runtime: Handle::current(),
        })
    }

    /// Reads once, into the spare capacity. `Ok(0)` is the end of the stream.
    pub fn poll_read(
        &mut self,
        buffer: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if self.is_broken {
            match rustix::io::read(self.socket()?, spare_capacity(buffer)) {
                Err(rustix::io::Errno::AGAIN) => {}
                read => return Poll::Ready(Ok(read?)),
            }
        }
        let room = buffer.capacity() - buffer.len();
        loop {
            let mut guard = ready!(self.socket()?.poll_read_ready(cx))?;
            if let Ok(read) =
                guard.try_io(|socket| Ok(rustix::io::read(socket, spare_capacity(buffer))?))
            {
                // A short read has emptied the socket, which saves a read that would only say so.
                if read.as_ref().is_ok_and(|bytes| (1..room).contains(bytes)) {
                    guard.clear_ready();
                }
                return Poll::Ready(read);
            }
        }
    }

    /// Writes once.
    pub fn poll_write(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let written = self.try_write(bytes, cx);
        self.is_broken |= matches!(written, Poll::Ready(Err(_)));
        written
    }

    fn try_write(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.calm_writes_left == 0 {
            match self.socket()?.get_ref().write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.watch(CALM_WRITES, cx)?
                }
                written => return Poll::Ready(written),
            }
        }
        let calm = std::mem::replace(&mut self.calm_writes_left, CALM_WRITES);
        let written = loop {
            let mut guard = ready!(self.socket()?.poll_write_ready(cx))?;
            if let Ok(written) = guard.try_io(|socket| socket.get_ref().write(bytes)) {
                break written?;
            }
        };
        if written == bytes.len() {
            match calm - 1 {
                0 => self.watch(0, cx)?,
                left => self.calm_writes_left = left,
            }
        }
        Poll::Ready(Ok(written))
    }

    /// Tells the peer that nothing more will be written. Returns whether it will hear of that.
    pub fn half_close(&self) -> bool {
        self.socket()
            .and_then(|socket| socket.get_ref().shutdown(Shutdown::Write))
            .is_ok()
    }

    fn socket(&self) -> io::Result<&AsyncFd<UnixStream>> {
        self.socket
            .as_ref()
            .ok_or_else(|| ErrorKind::NotConnected.into())
    }

    fn watch(&mut self, calm_writes_left: u32, cx: &mut Context<'_>) -> io::Result<()> {
        let interest = if calm_writes_left > 0 {
            Interest::READABLE | Interest::WRITABLE
        } else {
            Interest::READABLE
        };
        let _inside = self.runtime.enter();
        // The task waits for input on the old registration.
        cx.waker().wake_by_ref();
        self.calm_writes_left = calm_writes_left;
        if let Some(old) = self.socket.take() {
            self.socket = Some(register(old.into_inner(), interest)?);
        }
        Ok(())
    }
}

fn register(socket: UnixStream, interest: Interest) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: a `UnixStream` owns its descriptor and keeps it open, and nothing here takes it by `&mut` to replace it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[tokio::test]
    async fn input_that_came_before_a_failed_write_is_read_at_once() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let socket = Some(register(ours, Interest::READABLE).unwrap());
        let mut stream = Stream {
            socket,
            calm_writes_left: 0,
            is_broken: false,
            runtime: Handle::current(),
        };
        theirs.write_all(b"last words").unwrap();
        drop(theirs);

        let cx = &mut Context::from_waker(Waker::noop());
        let mut buffer = Vec::with_capacity(64);
        assert!(matches!(
            stream.poll_write(b"anyone?", cx),
            Poll::Ready(Err(_))
        ));
        assert!(stream.poll_read(&mut buffer, cx).is_ready());
        assert_eq!(buffer, b"last words");
    }
}
