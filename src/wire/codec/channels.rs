//! The framing of a shared socket, which carries many connections as numbered channels.
//!
//! After the [`GREETING`], a frame's payload is a [`Packet`]: a byte for its kind, the channel's number in 8 bytes, and a body.

use super::FrameQueue;
use crate::wire::KIB;

/// The payload of the first frame in each direction.
pub const GREETING: &[u8] = br#"{"type":"channels"}"#;
/// How much a side may send on a channel beyond what the other has given credit for.
pub const WINDOW_BYTES: usize = 256 * KIB;
/// The largest body.
pub const MAX_DATA_BYTES: usize = 64 * KIB;
/// The largest payload.
pub const MAX_PACKET_BYTES: usize = PREFIX_BYTES + MAX_DATA_BYTES;
const PREFIX_BYTES: usize = size_of::<u8>() + size_of::<Number>();

const OPEN: u8 = 1;
const DATA: u8 = 2;
const CREDIT: u8 = 3;
const END: u8 = 4;
const CLOSE: u8 = 5;

/// A channel's number. None is used twice on a socket, so a late packet cannot reach another channel.
pub type Number = u64;

/// What one side says about a channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packet<'a> {
    /// It is a new connection.
    Open,
    /// The next bytes of its stream.
    Data(&'a [u8]),
    /// This many more of its bytes have been read.
    Credit(u32),
    /// The sender writes no more, and still reads.
    End,
    /// The sender neither writes nor reads any more.
    Close,
}

impl<'a> Packet<'a> {
    /// `None` if the payload is no packet.
    pub fn read(payload: &'a [u8]) -> Option<(Number, Self)> {
        let (&kind, rest) = payload.split_first()?;
        let (number, body) = rest.split_first_chunk()?;
        let packet = match (kind, body) {
            (OPEN, []) => Self::Open,
            (DATA, _) => Self::Data(body),
            (CREDIT, _) => Self::Credit(u32::from_be_bytes(body.try_into().ok()?)),
            (END, []) => Self::End,
            (CLOSE, []) => Self::Close,
            _ => return None,
        };
        Some((Number::from_be_bytes(*number), packet))
    }

    /// Appends the packet as a frame.
    pub fn write(self, number: Number, out: &mut FrameQueue) {
        let (kind, body): (u8, &[u8]) = match self {
            Self::Open => (OPEN, &[]),
            Self::Data(bytes) => (DATA, bytes),
            Self::Credit(bytes) => (CREDIT, &bytes.to_be_bytes()),
            Self::End => (END, &[]),
            Self::Close => (CLOSE, &[]),
        };
        out.push_parts(&[&[kind], &number.to_be_bytes(), body]);
    }
}
