//! Why the broker closes a connection.

use crate::error::Error;
use crate::wire::request::BadRequest;

/// It goes into the log. Only [`Self::Refused`] is also sent to the client.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error(transparent)]
    BadRequest(#[from] BadRequest),
    /// The frame is well formed, and not allowed here.
    #[error("{0}")]
    Unexpected(&'static str),
    /// A value is wrong, and the frame gets no answer that could say so.
    #[error(transparent)]
    Invalid(Error),
    #[error(transparent)]
    Refused(Error),
}
