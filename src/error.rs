//! The one error type of the client and its surroundings.

use std::io;
use std::path::Path;

use crate::wire::json::SyntaxError;
use crate::wire::{Excess, Text};

/// A failure, with the reference's wording where it has one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of failure it is, for programs.
    pub code: Code,
    /// What happened, for people and models.
    pub message: Text<'static>,
}

/// The kinds of failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// An argument has the wrong type or value.
    InvalidArgument,
    /// Input is past a limit.
    TooLarge,
    /// A call came before `connect` or after `disconnect`.
    NotConnected,
    /// The link ended first.
    Disconnected,
    /// The broker did not answer in time.
    Timeout,
    /// The broker said no.
    Refused,
    /// The broker sent something that no broker may send.
    Protocol,
    /// A message id is in use for something else.
    IdConflict,
    /// No broker could be started.
    BrokerStart,
    /// The operating system said no.
    Io(io::ErrorKind),
}

impl Code {
    /// The `code` that JavaScript sees. System errors have Node's names.
    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidArgument => "INVALID_ARGUMENT",
            Self::TooLarge => "TOO_LARGE",
            Self::NotConnected => "NOT_CONNECTED",
            Self::Disconnected => "DISCONNECTED",
            Self::Timeout => "TIMEOUT",
            Self::Refused => "REFUSED",
            Self::Protocol => "PROTOCOL",
            Self::IdConflict => "ID_CONFLICT",
            Self::BrokerStart => "BROKER_START",
            Self::Io(kind) => match kind {
                io::ErrorKind::NotFound => "ENOENT",
                io::ErrorKind::PermissionDenied => "EACCES",
                io::ErrorKind::ConnectionRefused => "ECONNREFUSED",
                io::ErrorKind::ConnectionReset => "ECONNRESET",
                io::ErrorKind::BrokenPipe => "EPIPE",
                io::ErrorKind::AlreadyExists => "EEXIST",
                io::ErrorKind::NotADirectory => "ENOTDIR",
                io::ErrorKind::IsADirectory => "EISDIR",
                io::ErrorKind::ReadOnlyFilesystem => "EROFS",
                io::ErrorKind::StorageFull => "ENOSPC",
                io::ErrorKind::InvalidFilename => "ENAMETOOLONG",
                io::ErrorKind::InvalidInput => "EINVAL",
                _ => "EIO",
            },
        }
    }

    /// An error of this kind.
    pub fn error<'a>(self, message: impl Into<Text<'a>>) -> Error {
        Error { code: self, message: message.into().owned() }
    }
}

impl Error {
    /// For `map_err`: a system error, with what was being done to which path.
    pub fn at(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Code::Io(cause.kind()).error(format!("Cannot {verb} {}: {cause}", path.display()))
    }

    /// A failed system call, worded to start as in Node: `connect ENOENT /some/path`.
    pub fn syscall(call: &str, path: &Path, cause: &io::Error) -> Self {
        let code = Code::Io(cause.kind());
        code.error(format!("{call} {} {}: {cause}", code.name(), path.display()))
    }
}

impl From<Excess> for Error {
    fn from(excess: Excess) -> Self {
        Code::TooLarge.error(excess.to_string())
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Code::InvalidArgument.error(format!("Invalid argument: {error}"))
    }
}
