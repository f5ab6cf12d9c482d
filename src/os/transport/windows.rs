//! Named pipes.

#[path = "windows/user.rs"]
mod user;

use std::io;
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use interprocess::ConnectWaitMode;
use interprocess::local_socket::{
    self, ConnectOptions, GenericFilePath, ListenerOptions, Name, ToFsName as _,
};
use interprocess::os::windows::local_socket::ListenerOptionsExt as _;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;

use tokio::io::{AsyncReadExt as _, AsyncWrite as _};

use super::{Listener, PROBE_TIMEOUT, PlainStream};

/// A pipe's name.
pub struct Address(PathBuf);

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self(path.into()))
    }

    pub fn name(&self) -> io::Result<Name<'_>> {
        self.0.as_path().to_fs_name::<GenericFilePath>()
    }
}

/// Only this user may open the pipe, and only from this machine: `interprocess` rejects remote clients.
pub fn listen_privately(options: ListenerOptions<'_>, _: &Path) -> io::Result<Listener> {
    // The user is named, because the default owner of what an elevated process creates is the administrators' group.
    let sid = user::sid()?;
    let sddl = widestring::U16CString::from_str_truncate(format!("O:{sid}D:P(A;;GA;;;{sid})"));
    options
        .security_descriptor(SecurityDescriptor::deserialize(&sddl)?)
        .create_tokio()
}

/// A pipe that has been opened is connected.
pub fn check_connected(stream: PlainStream) -> io::Result<PlainStream> {
    Ok(stream)
}

pub fn connect_and_hang_up(path: &Path) -> io::Result<()> {
    ConnectOptions::new()
        .name(path.to_fs_name::<GenericFilePath>()?)
        .wait_mode(ConnectWaitMode::Timeout(PROBE_TIMEOUT))
        .connect_sync()
        .map(drop)
}

/// One end of a connection.
pub struct Stream(local_socket::tokio::Stream);

impl Stream {
    pub(super) fn new(stream: local_socket::tokio::Stream) -> io::Result<Self> {
        Ok(Self(stream))
    }

    /// Reads once, into the spare capacity. `Ok(0)` is the end of the stream.
    pub fn poll_read(
        &mut self,
        buffer: &mut Vec<u8>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        pin!(self.0.read_buf(buffer)).poll(cx)
    }

    /// Writes once.
    pub fn poll_write(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    /// A pipe cannot be half-closed, so the peer will not hear of it.
    pub fn half_close(&self) -> bool {
        false
    }
}
