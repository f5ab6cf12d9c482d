//! A command's processes, as a process group.

use std::io;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::AsyncWriteExt as _;
use tokio::process::{Child, Command};

const SHELL: &str = "/bin/sh";

/// A command and all that it starts. They are killed when this is dropped, or when this process dies.
pub struct Processes {
    group: Pid,
    /// A shell that kills the group once its stdin closes, which even a SIGKILL of this process brings about.
    _watcher: Child,
}

impl Processes {
    /// Starts the command in a shell, whose standard streams are pipes.
    pub async fn start(command: &str) -> io::Result<(Child, Self)> {
        // The command waits for a first line, so that it never runs unwatched.
        let mut shell = Command::new(SHELL)
            .args(["-c", r#"read -r _ && exec "$0" -c "$1""#, SHELL, command])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let id = shell.id().expect("it has not been waited for");
        // In a group of its own, the watcher is spared by a signal to either of the others.
        let watcher = Command::new(SHELL)
            .args(["-c", &format!("read -r _; kill -s KILL -- -{id}")])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let processes = Self {
            group: Pid::from_raw(id.cast_signed()).expect("a child's id is not 0"),
            _watcher: watcher,
        };
        let stdin = shell.stdin.as_mut().expect("stdin is piped");
        stdin.write_all(b"\n").await?;
        Ok((shell, processes))
    }

    pub fn have_ended(&self) -> bool {
        test_kill_process_group(self.group).is_err()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        _ = kill_process_group(self.group, Signal::KILL);
    }
}
