//! Why the broker closes a connection.

use crate::error::{Code, Error};
use crate::wire::request::BadRequest;

/// It goes into the log. Only [`Self::Refused`] is also sent to the client.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error(transparent)]
    BadRequest(BadRequest),
    /// The frame is well formed, and not allowed here.
    #[error("{0}")]
    Unexpected(&'static str),
    /// A value is wrong, and the frame gets no answer that could say so.
    #[error(transparent)]
    Invalid(Error),
    #[error(transparent)]
    Refused(Error),
}

impl From<BadRequest> for ProtocolError {
    /// The reference's protocol closes on a malformed registration without a word, so only a native one gets the reason.
    fn from(problem: BadRequest) -> Self {
        match problem {
            BadRequest::Register {
                is_native: true, ..
            } => Self::Refused(Code::InvalidArgument.error(problem.to_string())),
            _ => Self::BadRequest(problem),
        }
    }
}
