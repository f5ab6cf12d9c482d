//! How the broker runs the `intercom` executable.

use std::process::{Command, Stdio};

use crate::error::Error;
use crate::os::environment::Environment;

/// A command without arguments, streams or a window.
pub fn own_command(env: &Environment) -> Result<Command, Error> {
    let mut executable =
        std::env::current_exe().map_err(Error::at("find", "the executable".as_ref()))?;
    let name = executable.file_name().unwrap_or_default();
    if name.as_encoded_bytes().starts_with(b"intercom-broker") {
        executable.set_file_name("intercom");
    }
    let mut command = Command::new(&executable);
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
    Ok(command)
}
