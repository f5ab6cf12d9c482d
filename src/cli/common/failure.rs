//! How a command can end badly, and the exit code of each way.

use serde_json::json;

use super::terminal::{self, Format};
use crate::error::{Code, Error};

pub const USAGE: u8 = 2;

pub type Outcome = Result<(), Failure>;

pub enum Failure {
    Error(Error),
    /// An ask was answered with a `replyError`, under this code.
    Reply {
        code: String,
        reason: String,
    },
    Usage(String),
    /// All that there is to say has been said; only the exit code is left.
    Quiet(u8),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Failure {
    /// Whoever read the output has had enough.
    pub const CLOSED_PIPE: Self = Self::Quiet(0);
    pub const INTERRUPTED: Self = Self::Quiet(130);

    /// An error that goes to stderr alone, because stdout already has the result.
    pub fn after_output(error: Error) -> Self {
        Self::Quiet(Self::Error(error).report(Format::Text))
    }

    /// Says what happened, and returns the exit code.
    pub fn report(self, format: Format) -> u8 {
        let (exit, code, message) = match self {
            Self::Quiet(exit) => return exit,
            Self::Usage(message) => (USAGE, Code::InvalidArgument.name().into(), message),
            Self::Reply { code, reason } => (1, code, reason),
            Self::Error(Error { code, message }) => {
                let exit = match code {
                    Code::NotFound | Code::Ambiguous | Code::OtherGroup => 3,
                    Code::Timeout => 4,
                    _ => 1,
                };
                (exit, code.name().into(), message.to_string())
            }
        };
        terminal::complain(&message);
        if format == Format::Json {
            _ = terminal::write_json(&json!({"error": {"code": code, "message": message}}));
        }
        exit
    }
}

/// Prints clap's complaint, or the help that was asked for.
pub fn report_usage(usage: &clap::Error, format: Format) -> u8 {
    // The complaint quotes the arguments, which may hold control characters.
    let is_harmless =
        !std::env::args_os().any(|arg| arg.to_string_lossy().contains(char::is_control));
    if usage.use_stderr() && (format == Format::Json || !is_harmless) {
        let complaint = usage.render().to_string();
        let complaint = complaint.trim_start_matches("error: ").trim_end();
        return Failure::Usage(complaint.into()).report(format);
    }
    _ = usage.print();
    if usage.use_stderr() { USAGE } else { 0 }
}
