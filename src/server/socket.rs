//! A socket that this broker listens on, with its pid file.

use std::fs;
use std::future::pending;
use std::io::Write as _;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Shared, connection};
use crate::broker;
use crate::error::Error;
use crate::os::files::{self, FileId};
use crate::os::reach;
use crate::os::transport::{self, Listener};

/// How often a broker looks whether its files are still there, and whether another broker has come.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Removes both files when dropped, if they are still this broker's.
pub struct Socket {
    listener: Listener,
    path: PathBuf,
    pid_file: PathBuf,
    file: Option<FileId>,
}

impl Socket {
    /// Replaces what is at `path`. The caller has proof that no live broker is there.
    pub fn listen(path: PathBuf, pid_file: PathBuf) -> Result<Self, Error> {
        let listener = transport::listen(&path).map_err(Error::at("listen on", &path))?;
        Ok(Self {
            listener,
            file: FileId::at(&path),
            path,
            pid_file,
        })
    }

    /// A full disk must not stop live messages, so a failure is only logged.
    pub fn write_pid(&self) {
        let mut options = files::options();
        let file = options.write(true).create(true).truncate(true);
        let pid = std::process::id().to_string();
        let written = file
            .open(&self.pid_file)
            .and_then(|mut file| file.write_all(pid.as_bytes()));
        if let Err(error) = written {
            tracing::warn!("{}", Error::at("write", &self.pid_file)(error));
        }
    }

    /// False once the socket has been deleted or replaced.
    pub fn is_in_place(&self) -> bool {
        FileId::at(&self.path) == self.file
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.file.is_some() && self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
        if reach::read_pid(&self.pid_file) == Some(std::process::id()) {
            _ = fs::remove_file(&self.pid_file);
        }
    }
}

/// Serves the connections that come to a socket, if there is one. It never returns, and can be dropped at any time.
pub(super) async fn accept_all(socket: Option<&Socket>, kind: broker::Socket, shared: &Rc<Shared>) {
    let Some(socket) = socket else {
        return pending().await;
    };
    loop {
        let accepted = transport::accept(&socket.listener).await;
        let was_failing = shared.cannot_accept.replace(accepted.is_err());
        match accepted {
            Ok(stream) => connection::spawn(shared, stream, kind),
            Err(error) => {
                if !was_failing {
                    tracing::warn!("cannot accept connections: {error}");
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
