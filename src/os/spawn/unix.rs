//! Creating the broker's process on Unix.

use std::fs::File;
use std::io;
pub use std::process::Child;
use std::process::{Command, Stdio};

pub fn spawn(command: &mut Command, stderr: File) -> io::Result<Child> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(stderr)
        .spawn()
}
