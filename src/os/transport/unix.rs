//! Unix sockets.

#[path = "unix/stream.rs"]
mod stream;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read as _};
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use interprocess::ConnectWaitMode;
use interprocess::local_socket::{
    self, ConnectOptions, GenericFilePath, ListenerOptions, Name, ToFsName as _,
};

pub use self::stream::Stream;
use super::{Listener, PROBE_TIMEOUT};
use crate::os::files;

/// How long a probe waits to see whether the process that let it in is dying.
const HANGUP_TIMEOUT: Duration = Duration::from_millis(200);

/// A path short enough for a socket address, valid while this value lives.
pub struct Address {
    path: PathBuf,
    _directory: Option<File>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        if SocketAddr::from_pathname(path).is_ok() {
            return Ok(Self {
                path: path.into(),
                _directory: None,
            });
        }
        // Linux reaches an open directory by a short path, however long its own is.
        if cfg!(target_os = "linux")
            && let Some(directory) = path.parent()
            && let Some(name) = path.file_name()
        {
            let directory = File::open(directory)?;
            let path = Path::new("/proc/self/fd")
                .join(directory.as_raw_fd().to_string())
                .join(name);
            return Ok(Self {
                path,
                _directory: Some(directory),
            });
        }
        let problem = "the path is too long for a socket; choose a shorter agent directory";
        Err(io::Error::new(ErrorKind::InvalidFilename, problem))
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

/// Whether a live process listens there. Sends nothing, and blocks for about a second at most.
pub fn is_listening(path: &Path) -> bool {
    let probe = || {
        let address = Address::of(path)?;
        let options = ConnectOptions::new()
            .name(address.name()?)
            .wait_mode(ConnectWaitMode::Timeout(PROBE_TIMEOUT));
        let local_socket::Stream::UdSocket(stream) = options.connect_sync()?;
        // A killed broker's socket accepts for a moment longer. A live one hangs up in turn; that one resets.
        let mut stream = UnixStream::from(OwnedFd::from(stream));
        stream.set_read_timeout(Some(HANGUP_TIMEOUT))?;
        stream.shutdown(std::net::Shutdown::Write)?;
        stream.read(&mut [0])
    };
    match probe() {
        Ok(_) => true,
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut),
    }
}
