//! Which broker has the socket.
//!
//! The lock is held only while the socket changes hands. Held for life, it would let a broker whose socket was
//! deleted block its own replacement.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;

use crate::error::Error;
use crate::os::files;
use crate::os::paths::Paths;
use crate::os::transport::{self, Listener};

/// Removes the socket and the pid file when dropped, if they are still this broker's.
pub struct SocketLock {
    paths: Paths,
    guard: File,
    /// The socket's inode, which no other file can get while the listener is open.
    inode: Option<u64>,
}

impl SocketLock {
    /// Starts to listen; `None` if a live broker already does.
    pub fn acquire(paths: &Paths) -> Result<Option<(Self, Listener)>, Error> {
        let socket = paths.socket();
        let pid = paths.pid();
        let guard_path = paths.socket_guard();
        files::create_dir(&paths.dir())?;
        let guard = files::open_guard(&guard_path)?;
        guard.lock().map_err(Error::at("lock", &guard_path))?;
        if transport::is_listening(&socket) {
            return Ok(None);
        }
        let listener = transport::listen(&socket).map_err(Error::at("listen on", &socket))?;
        let pid_file = files::options()
            .write(true)
            .create(true)
            .truncate(true)
            .open(&pid);
        // A full disk must not stop live messages.
        if let Err(error) = pid_file.and_then(|mut file| file.write_all(own_pid().as_bytes())) {
            tracing::warn!("{}", Error::at("write", &pid)(error));
        }
        // On Windows `unlock` releases twice, and Wine answers the second time with an error that it does not expect.
        if let Err(error) = guard.unlock()
            && !cfg!(windows)
        {
            return Err(Error::at("unlock", &guard_path)(error));
        }
        let lock = Self {
            paths: paths.clone(),
            guard,
            inode: inode(&socket),
        };
        Ok(Some((lock, listener)))
    }
}

impl Drop for SocketLock {
    fn drop(&mut self) {
        _ = self.guard.lock();
        if self.inode.is_some() && inode(&self.paths.socket()) == self.inode {
            _ = fs::remove_file(self.paths.socket());
        }
        if fs::read_to_string(self.paths.pid()).is_ok_and(|pid| pid == own_pid()) {
            _ = fs::remove_file(self.paths.pid());
        }
    }
}

fn own_pid() -> String {
    std::process::id().to_string()
}

#[cfg(unix)]
fn inode(socket: &Path) -> Option<u64> {
    use std::os::unix::fs::MetadataExt as _;
    Some(fs::metadata(socket).ok()?.ino())
}

/// A pipe is no file, and goes with its process.
#[cfg(windows)]
fn inode(_: &Path) -> Option<u64> {
    None
}
