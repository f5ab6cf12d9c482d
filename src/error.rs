//! The one error type of the client and its surroundings.

use std::io;
use std::path::Path;

use crate::wire::frames::Refusal;
use crate::wire::json::SyntaxError;
use crate::wire::{LimitError, Text};

/// A failure, with the reference's wording where it has one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of failure it is, for programs.
    pub code: Code,
    /// What happened, for people and models.
    pub message: Text<'static>,
}

/// The kinds of failure. Their names are part of the interface.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// An argument has the wrong type or value.
    InvalidArgument,
    /// Input is past a limit.
    TooLarge,
    /// A call came before `connect` or after `disconnect`.
    NotConnected,
    /// The connection ended first.
    Disconnected,
    /// No answer came in time.
    Timeout,
    /// The caller withdrew an ask.
    Aborted,
    /// The broker said no, for a reason that has no code of its own.
    Refused,
    /// The broker sent something that no broker may send.
    Protocol,
    /// A message id is in use for something else.
    IdConflict,
    /// A live session has the id that another asks for.
    IdInUse,
    /// No broker could be started.
    BrokerStart,
    /// No session matches the target.
    NotFound,
    /// Several sessions match the target.
    Ambiguous,
    /// The target is the sender.
    #[strum(serialize = "SELF")]
    OwnSession,
    /// The target is in another group.
    OtherGroup,
    /// The target is not the sender's supervisor.
    NotAuthorized,
    /// The recipient has stopped reading.
    Stalled,
    /// An ask or a claim would close a cycle of waiting sessions.
    Deadlock,
    /// The asked session has gone.
    RecipientLeft,
    /// The asked session sits idle without having answered.
    Unanswered,
    /// No receipt came.
    Unconfirmed,
    /// The message is held for a session that is away.
    Queued,
    /// There is no room to hold it.
    MailFull,
    /// The store could not hold it.
    MailFailed,
    /// It was held, and its recipient did not return in time.
    MailExpired,
    /// It was cancelled or replaced, or it was an ask that has ended.
    Withdrawn,
    /// It cannot be withdrawn any more.
    TooLate,
    /// Another machine, or the way to it, is down.
    Unreachable,
    /// Another session has claimed the file.
    Claimed,
    /// The operating system said no.
    #[strum(disabled)]
    Io(io::ErrorKind),
}

impl Code {
    /// The `code` that JavaScript sees. System errors have Node's names.
    pub fn name(self) -> &'static str {
        match self {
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
            other => other.into(),
        }
    }

    /// An error of this kind.
    pub fn error<'a>(self, message: impl Into<Text<'a>>) -> Error {
        Error {
            code: self,
            message: message.into().owned(),
        }
    }
}

impl Error {
    /// For `map_err`: a system error, with what was being done to which path.
    pub fn at(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            Code::Io(cause.kind()).error(format!("Cannot {verb} {}: {cause}", path.display()))
        }
    }

    /// How a frame carries it.
    pub fn refusal(&self) -> Refusal<'_> {
        Refusal {
            code: self.code.name().into(),
            reason: self.message.borrowed(),
        }
    }

    /// A message id that, as `state` says, stands for another message.
    pub fn id_reused(id: &Text<'_>, state: &str) -> Self {
        let parts: [&dyn AsRef<[u8]>; 5] = [
            &"Intercom message ID '",
            id,
            &"' ",
            &state,
            &" with a different target or payload",
        ];
        Code::IdConflict.error(Text::concat(&parts))
    }

    /// A failed system call, worded to start as in Node: `connect ENOENT /some/path`.
    pub fn syscall(call: &str, path: &Path, cause: &io::Error) -> Self {
        let code = Code::Io(cause.kind());
        code.error(format!(
            "{call} {} {}: {cause}",
            code.name(),
            path.display()
        ))
    }
}

impl From<LimitError> for Error {
    fn from(excess: LimitError) -> Self {
        Code::TooLarge.error(excess.to_string())
    }
}

impl From<Refusal<'_>> for Error {
    fn from(refusal: Refusal<'_>) -> Self {
        let code = refusal.code.parse().unwrap_or(Code::Refused);
        code.error(refusal.reason)
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Code::InvalidArgument.error(format!("Invalid argument: {error}"))
    }
}
