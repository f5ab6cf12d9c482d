//! Unix sockets.

#[path = "unix/shortcut.rs"]
mod shortcut;
#[path = "unix/stream.rs"]
mod stream;

use std::fs::{self, Permissions};
use std::io::{self, Read as _};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use interprocess::ConnectWaitMode;
use interprocess::local_socket::{
    self, ConnectOptions, GenericFilePath, ListenerOptions, Name, ToFsName as _,
};

use self::shortcut::Shortcut;
pub use self::stream::Stream;
use super::{Listener, PROBE_TIMEOUT, PlainStream};
use crate::os::files;

/// How long a probe waits to see whether the process that let it in is dying.
const HANGUP_TIMEOUT: Duration = Duration::from_millis(200);

/// A path short enough for a socket address, valid while this value lives.
pub struct Address {
    path: PathBuf,
    _shortcut: Option<Shortcut>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        if SocketAddr::from_pathname(path).is_err()
            && let Some(directory) = path.parent()
            && let Some(name) = path.file_name()
        {
            let shortcut = Shortcut::to(directory)?;
            return Ok(Self {
                path: shortcut.path().join(name),
                _shortcut: Some(shortcut),
            });
        }
        Ok(Self {
            path: path.into(),
            _shortcut: None,
        })
    }

    pub fn name(&self) -> io::Result<Name<'_>> {
        self.path.as_path().to_fs_name::<GenericFilePath>()
    }
}

pub fn listen_privately(options: ListenerOptions<'_>, path: &Path) -> io::Result<Listener> {
    // The directory goes first, as it covers the moment between bind and chmod.
    fs::set_permissions(path.parent().unwrap_or(path), Permissions::from_mode(0o700))?;
    files::remove(path)?;
    let listener = options.create_tokio()?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Fails with `WouldBlock` if the listener's queue was full.
pub fn check_connected(stream: PlainStream) -> io::Result<PlainStream> {
    let PlainStream::UdSocket(socket) = &stream;
    check_queued(socket)?;
    Ok(stream)
}

/// `interprocess` takes Linux's word for a full queue to mean a connect in progress, and returns a socket without a peer.
fn check_queued(socket: &impl AsFd) -> io::Result<()> {
    if cfg!(target_os = "linux") && rustix::net::getpeername(socket).is_err() {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Ok(())
}

pub fn connect_and_hang_up(path: &Path) -> io::Result<()> {
    let address = Address::of(path)?;
    let options = ConnectOptions::new()
        .name(address.name()?)
        .wait_mode(ConnectWaitMode::Timeout(PROBE_TIMEOUT));
    let local_socket::Stream::UdSocket(stream) = options.connect_sync()?;
    check_queued(&stream)?;
    // A killed broker's socket accepts for a moment longer. A live one hangs up in turn; that one resets.
    let mut stream = UnixStream::from(OwnedFd::from(stream));
    stream.set_read_timeout(Some(HANGUP_TIMEOUT))?;
    stream.shutdown(std::net::Shutdown::Write)?;
    stream.read(&mut [0]).map(drop)
}
