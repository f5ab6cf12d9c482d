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

use self::frames::PresenceChange;

/// One kibibyte, the unit in which small limits are stated.
pub const KIB: usize = 1 << 10;
/// One mebibyte, the unit in which large limits are stated.
pub const MIB: usize = 1 << 20;
/// The largest payload that a client may send.
pub const MAX_REQUEST_BYTES: usize = 40 * MIB;
/// The largest payload that a client accepts. A listing holds many sessions, so it can pass any single request.
pub const MAX_REPLY_BYTES: usize = 256 * MIB;
/// The largest session record. It travels with every message and listing, so others pay for its size.
pub const MAX_SESSION_BYTES: usize = MIB;
/// The longest name, group, session id or target. No release has held mail for a longer name or group.
pub const MAX_NAME_BYTES: usize = 8 * KIB;
/// The longest status of a session.
pub const MAX_STATUS_BYTES: usize = 32 * KIB;
/// The longest id of a new message.
pub const MAX_MESSAGE_ID_BYTES: usize = KIB;
/// The deepest nesting in a frame that is relayed. `JSON.stringify` overflows its stack at a few thousand levels.
pub const MAX_DEPTH: usize = 512;

/// Input past one of the limits above.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    /// Too many bytes.
    #[error("{what} is too large: {bytes} bytes, and the limit is {}", in_units(*limit))]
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

    /// Fails if there is a text, and it is over `limit`.
    pub fn check_text(
        what: &'static str,
        text: Option<&Text<'_>>,
        limit: usize,
    ) -> Result<(), Self> {
        Self::check_size(what, text.map_or(0, |text| text.as_bytes().len()), limit)
    }

    /// Fails if a send's target or its message's id is too long.
    pub fn check_send(to: &Text<'_>, id: &Text<'_>) -> Result<(), Self> {
        Self::check_text("Target", Some(to), MAX_NAME_BYTES)?;
        Self::check_text("Message id", Some(id), MAX_MESSAGE_ID_BYTES)
    }

    /// Fails if a session's name, status or group is too long.
    pub fn check_presence(presence: PresenceChange<'_>) -> Result<(), Self> {
        Self::check_text("Name", presence.name, MAX_NAME_BYTES)?;
        Self::check_text("Status", presence.status, MAX_STATUS_BYTES)?;
        Self::check_text("Group name", presence.group, MAX_NAME_BYTES)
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

fn in_units(bytes: usize) -> String {
    if bytes >= MIB {
        format!("{} MiB", bytes / MIB)
    } else if bytes < KIB {
        format!("{bytes} bytes")
    } else {
        format!("{} KiB", bytes / KIB)
    }
}
