//! Starting `intercom mirror`. It is a process of its own, so that it outlives a crash of the broker as any client does,
//! and the broker stays small.

use std::path::Path;
use std::process::{Child, ExitStatus};

use super::own_command::own_command;
use crate::error::Error;
use crate::os::environment::Environment;

#[derive(Default)]
pub struct MirrorProcess(Option<Child>);

impl MirrorProcess {
    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Has the broker on this socket mirrored.
    pub fn start(&mut self, socket: &Path, env: &Environment) -> Result<(), Error> {
        let mut command = own_command(env)?;
        let child = command.arg("mirror").arg("--").arg(socket).spawn();
        let executable = command.get_program().as_ref();
        self.0 = Some(child.map_err(|cause| Error::syscall("spawn", executable, &cause))?);
        Ok(())
    }

    /// How it has ended, once.
    pub fn poll_exit(&mut self) -> Option<ExitStatus> {
        let status = self.0.as_mut()?.try_wait().ok()??;
        self.0 = None;
        Some(status)
    }
}
