//! Moving bytes between a socket and the codec without blocking.

use std::io;
use std::task::{Context, Poll};

use super::transport::Stream;
use crate::wire::codec::FrameReader;

/// After this many reads in a row, a task lets the others run.
pub const READS_PER_TURN: usize = 2;

/// Reads once. `Ok(0)` is the end of the stream.
pub fn poll_read(
    stream: &mut Stream,
    reader: &mut FrameReader,
    cx: &mut Context<'_>,
) -> Poll<io::Result<usize>> {
    let read = stream.poll_read(reader.input(), cx);
    if read.is_pending() {
        reader.rest();
    }
    read
}

/// Writes once, and returns how much went; 0 if there was nothing to write, or no room for it.
pub fn write(stream: &mut Stream, bytes: &[u8], cx: &mut Context<'_>) -> io::Result<usize> {
    if bytes.is_empty() {
        return Ok(0);
    }
    match stream.poll_write(bytes, cx) {
        Poll::Ready(Ok(0)) => Err(io::ErrorKind::WriteZero.into()),
        Poll::Ready(written) => written,
        Poll::Pending => Ok(0),
    }
}
