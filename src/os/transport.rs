//! The local socket: a Unix socket, or a named pipe on Windows.

mod channels;
#[cfg_attr(unix, path = "transport/unix.rs")]
#[cfg_attr(windows, path = "transport/windows.rs")]
mod platform;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

pub use interprocess::local_socket::tokio::{Listener, Stream as PlainStream};
use interprocess::local_socket::traits::tokio::Listener as _;
use interprocess::local_socket::{ConnectOptions, ListenerOptions};

pub use self::channels::{Carrier, Channel, Channels, State as ChannelsState};

/// How long a probe waits to be let in.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// One end of a connection.
pub enum Stream {
    /// It has a socket to itself.
    Socket(platform::Stream),
    /// It shares a socket with others.
    Channel(Channel),
}

impl Stream {
    fn new(stream: PlainStream) -> io::Result<Self> {
        platform::Stream::new(stream).map(Self::Socket)
    }

    /// Reads once, into the spare capacity. `Ok(0)` is the end of the stream.
    pub fn poll_read(
        &mut self,
        buffer: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Socket(socket) => socket.poll_read(buffer, cx),
            Self::Channel(channel) => channel.poll_read(buffer, cx),
        }
    }

    /// Writes once.
    pub fn poll_write(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match self {
            Self::Socket(socket) => socket.poll_write(bytes, cx),
            Self::Channel(channel) => channel.poll_write(bytes, cx),
        }
    }

    /// Tells the peer that nothing more will be written. Returns whether it will hear of that.
    pub fn half_close(&self) -> bool {
        match self {
            Self::Socket(socket) => socket.half_close(),
            Self::Channel(channel) => channel.half_close(),
        }
    }
}

/// Whether a live process listens there. An error, such as a denial, means that this cannot be known.
///
/// It sends nothing, and blocks for about a second at most.
pub fn probe(path: &Path) -> io::Result<bool> {
    match platform::connect_and_hang_up(path) {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            Ok(true)
        }
        Err(error) if means_nobody(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Whether a connect has failed because nothing took it. On macOS a listener with a full queue looks the same.
pub fn means_nobody(error: &io::Error) -> bool {
    #[cfg(unix)]
    if rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::NOTSOCK) {
        return true;
    }
    matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::NotADirectory
            | ErrorKind::ConnectionRefused
            | ErrorKind::ConnectionReset
            | ErrorKind::NotConnected
            | ErrorKind::BrokenPipe
    )
}

/// Connects, waiting while the listener's backlog is full.
pub async fn connect(path: &Path) -> io::Result<Stream> {
    Stream::new(connect_plain(path).await?)
}

/// Like [`connect`], with a stream that has tokio's usual traits.
pub async fn connect_plain(path: &Path) -> io::Result<PlainStream> {
    let address = platform::Address::of(path)?;
    loop {
        match ConnectOptions::new()
            .name(address.name()?)
            .connect_tokio()
            .await
            .and_then(platform::check_connected)
        {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            result => return result,
        }
    }
}

/// Connects without a runtime.
pub fn connect_blocking(path: &Path) -> io::Result<interprocess::local_socket::Stream> {
    let address = platform::Address::of(path)?;
    ConnectOptions::new().name(address.name()?).connect_sync()
}

/// The next connection.
pub async fn accept(listener: &Listener) -> io::Result<Stream> {
    Stream::new(listener.accept().await?)
}

/// Listens, for the owner only. The caller has made sure that no live broker is there.
pub fn listen(path: &Path) -> io::Result<Listener> {
    let address = platform::Address::of(path)?;
    // With `reclaim_name`, dropping the listener would remove the socket of the broker that took over.
    platform::listen_privately(
        ListenerOptions::new()
            .name(address.name()?)
            .reclaim_name(false),
        path,
    )
}
