//! Bytes to frames and back. A payload is validated in one pass and then handled as slices of its own text.

pub mod broker_frame;
pub mod codec;
pub mod frames;
pub mod json;
pub mod pi;
pub mod record;
pub mod request;
mod text;
pub mod write;

pub use text::Text;

/// One mebibyte, the unit in which limits are stated.
pub const MIB: usize = 1 << 20;
/// The largest payload that a client may send.
pub const MAX_REQUEST_BYTES: usize = 40 * MIB;
/// The largest payload that a client accepts. A listing holds many sessions, so it can pass any single request.
pub const MAX_REPLY_BYTES: usize = 256 * MIB;
/// The largest session record. It travels with every message and listing, so others pay for its size.
pub const MAX_SESSION_BYTES: usize = MIB;
/// The deepest nesting in a frame that is relayed. `JSON.stringify` overflows its stack at a few thousand levels.
pub const MAX_DEPTH: usize = 512;

/// Input past one of the limits above.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    /// Too many bytes.
    #[error("{what} is too large: {bytes} bytes, and the limit is {} MiB", limit / MIB)]
    Size {
        /// What was measured.
        what: &'static str,
        /// Its size.
        bytes: usize,
        /// The limit that it passed.
        limit: usize,
    },
    /// Too many levels of arrays and objects in the named record.
    #[error("{0} is nested more than {MAX_DEPTH} levels deep")]
    Depth(&'static str),
}

impl LimitError {
    /// Fails if `bytes` is over `limit`.
    pub fn check_size(what: &'static str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes > limit {
            Err(Self::Size { what, bytes, limit })
        } else {
            Ok(())
        }
    }

    /// Fails if `depth` is over [`MAX_DEPTH`].
    pub fn check_depth(what: &'static str, depth: usize) -> Result<(), Self> {
        if depth > MAX_DEPTH {
            Err(Self::Depth(what))
        } else {
            Ok(())
        }
    }
}
