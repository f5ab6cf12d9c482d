//! Starting `intercom mirror`. It is a process of its own, so that it outlives a crash of the broker as any client does,
//! and the broker stays small.

use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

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
        let mut executable =
            std::env::current_exe().map_err(Error::at("find", "the executable".as_ref()))?;
        let name = executable.file_name().unwrap_or_default();
        if name.as_encoded_bytes().starts_with(b"intercom-broker") {
            executable.set_file_name("intercom");
        }
        let mut command = Command::new(&executable);
        command.arg("mirror").arg("--").arg(socket);
        command.env_clear().envs(env.iter());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        #[cfg(windows)]
        std::os::windows::process::CommandExt::creation_flags(
            &mut command,
            windows_sys::Win32::System::Threading::CREATE_NO_WINDOW,
        );
        let child = command.spawn();
        self.0 = Some(child.map_err(|cause| Error::syscall("spawn", &executable, &cause))?);
        Ok(())
    }

    /// How it has ended, once.
    pub fn poll_exit(&mut self) -> Option<ExitStatus> {
        let status = self.0.as_mut()?.try_wait().ok()??;
        self.0 = None;
        Some(status)
    }
}
