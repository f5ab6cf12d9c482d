//! Whether a broker can be reached, and what to tell a user if it cannot.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::broker_lock::BrokerLock;
use super::paths::Paths;
use super::transport;
use crate::error::{Code, Error};

/// The socket that our clients would connect to, if a broker is alive.
pub fn find_broker(paths: &Paths) -> Result<Option<PathBuf>, Error> {
    if is_listening(&paths.socket())? || BrokerLock::is_held(paths) {
        return Ok(Some(paths.socket()));
    }
    if is_host_socket_served(paths) {
        return Ok(Some(paths.host_socket()));
    }
    Ok(None)
}

/// Fails if that cannot be known.
pub fn is_listening(socket: &Path) -> Result<bool, Error> {
    transport::probe(socket).map_err(|cause| connect_error(socket, &cause))
}

/// Whether this process could connect to the host's socket. On Windows that may be another user's.
pub fn is_host_socket_served(paths: &Paths) -> bool {
    transport::probe(&paths.host_socket()).unwrap_or(false)
}

/// A failed connect, with the fix for a denial.
pub fn connect_error(socket: &Path, cause: &io::Error) -> Error {
    let error = Error::syscall("connect", socket, cause);
    if cause.kind() != ErrorKind::PermissionDenied {
        return error;
    }
    error.code.error(format!(
        "{error}. The connection was denied, by a sandbox or because the socket is another user's. Let the sandbox \
         connect to this socket, or run outside it as the socket's owner. See docs/sandboxes.md in intercom-native."
    ))
}

/// The broker lives, and takes no connection or gives no answer.
pub fn busy_error(socket: &Path, pid_file: &Path) -> Error {
    let process = match read_pid(pid_file) {
        Some(pid) => format!("The broker (pid {pid})"),
        None => "The broker".into(),
    };
    Code::Timeout.error(format!(
        "Connection timeout. {process} is alive, but does not answer on {}: it is stopped or overloaded. Let it \
         continue, or end it, and a new one takes over its mail.",
        socket.display()
    ))
}

/// The process id in a pid file.
pub fn read_pid(pid_file: &Path) -> Option<u32> {
    std::fs::read_to_string(pid_file).ok()?.trim().parse().ok()
}
