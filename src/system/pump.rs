//! Moving bytes between a socket and the codec without blocking.

use std::future::Future as _;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::io::{AsyncReadExt as _, AsyncWrite as _};

use super::transport::Stream;
use crate::wire::frame::FrameReader;

/// After this many reads in a row, a task lets the others run.
pub const READS_PER_TURN: usize = 2;

/// Reads once. `Ok(0)` is the end of the stream.
pub fn poll_read(stream: &mut Stream, reader: &mut FrameReader, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
    let read = pin!(stream.read_buf(reader.input())).poll(cx);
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
    match Pin::new(stream).poll_write(cx, bytes) {
        Poll::Ready(Ok(0)) => Err(io::ErrorKind::WriteZero.into()),
        Poll::Ready(written) => written,
        Poll::Pending => Ok(0),
    }
}
