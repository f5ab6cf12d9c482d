//! Named pipes.

#[path = "windows/user.rs"]
mod user;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use interprocess::ConnectWaitMode;
use interprocess::local_socket::{ConnectOptions, GenericFilePath, ListenerOptions, Name, ToFsName as _};
use interprocess::os::windows::local_socket::ListenerOptionsExt as _;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;

use super::{Listener, PROBE_TIMEOUT, Stream};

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
    options.security_descriptor(SecurityDescriptor::deserialize(&sddl)?).create_tokio()
}

/// Whether a live process listens there. Sends nothing, and blocks for about a second at most.
pub fn is_listening(path: &Path) -> bool {
    let probe = || {
        let name = path.to_fs_name::<GenericFilePath>()?;
        ConnectOptions::new().name(name).wait_mode(ConnectWaitMode::Timeout(PROBE_TIMEOUT)).connect_sync()
    };
    probe().err().is_none_or(|error| error.kind() == ErrorKind::TimedOut)
}

/// A pipe cannot be half-closed, so the peer will not hear of it.
pub fn half_close(_: &Stream) -> bool {
    false
}
