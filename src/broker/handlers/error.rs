//! Why the broker closes a connection.

use crate::broker::Socket;
use crate::error::{Code, Error};
use crate::wire::request::{BadRequest, Request};

/// It goes into the log. Only [`Self::Refused`] is also sent to the client.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error(transparent)]
    BadRequest(BadRequest),
    /// The frame is of another dialect, or comes before `register`.
    #[error("Received {kind:?} {when}")]
    Misplaced { kind: String, when: &'static str },
    /// The frame is well formed, and not allowed here.
    #[error("{0}")]
    Unexpected(&'static str),
    /// A value is wrong, and the frame gets no answer that could say so.
    #[error(transparent)]
    Invalid(Error),
    #[error(transparent)]
    Refused(Error),
}

impl ProtocolError {
    /// For a frame that was read as a request, so that its type is one that the broker knows.
    pub fn misplaced(payload: &str, when: &'static str) -> Self {
        let kind = Request::type_of(payload).unwrap_or_default();
        Self::Misplaced { kind, when }
    }

    /// On the host's socket, the reference's protocol closes on a malformed registration without a word. So there only a
    /// native one gets the reason.
    pub fn bad_request(problem: BadRequest, socket: Socket) -> Self {
        match problem {
            BadRequest::Register { is_native, .. } if is_native || socket == Socket::Own => {
                Self::Refused(Code::InvalidArgument.error(problem.to_string()))
            }
            _ => Self::BadRequest(problem),
        }
    }
}
