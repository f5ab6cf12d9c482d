//! A command's processes, as a process group.

use std::ffi::OsString;
use std::io::{self, IsTerminal as _};
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::io::AsyncWriteExt as _;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

const SHELL: &str = "/bin/sh";

/// A command and all that it starts. They are killed when this is dropped, or when this process dies.
pub struct Processes {
    leader: Pid,
    reach: Reach,
    /// A shell that kills the group once its stdin closes, which even a SIGKILL of this process brings about.
    watcher: Child,
}

/// Whom a signal goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Group,
    /// A command that uses the terminal must stay in this process's group.
    Leader,
    Nobody,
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
        let processes = Self::watch(&shell, Reach::Group)?;
        let stdin = shell.stdin.as_mut().expect("stdin is piped");
        stdin.write_all(b"\n").await?;
        Ok((shell, processes))
    }

    /// Runs a program on this process's streams, and passes on the signals that would end this process. What the program
    /// leaves running goes on.
    pub async fn run(words: &[OsString]) -> io::Result<ExitStatus> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut command = Command::new(&words[0]);
        let mut reach = Reach::Leader;
        if !io::stdin().is_terminal() && !io::stdout().is_terminal() && !io::stderr().is_terminal()
        {
            command.process_group(0);
            reach = Reach::Group;
        }
        let mut child = command.args(&words[1..]).kill_on_drop(true).spawn()?;
        let mut processes = Self::watch(&child, reach)?;
        loop {
            tokio::select! {
                status = child.wait() => {
                    processes.reach = Reach::Nobody;
                    processes.watcher.kill().await?;
                    return status;
                }
                _ = terminate.recv() => processes.signal(Signal::TERM),
                // A terminal sends its Ctrl-C to the whole group itself.
                _ = interrupt.recv(), if reach == Reach::Group => processes.signal(Signal::INT),
            }
        }
    }

    pub fn have_ended(&self) -> bool {
        test_kill_process_group(self.leader).is_err()
    }

    fn watch(leader: &Child, reach: Reach) -> io::Result<Self> {
        let id = leader.id().expect("it has not been waited for");
        let sign = if reach == Reach::Group { "-" } else { "" };
        // In a group of its own, the watcher is spared by a signal to either of the others.
        let watcher = Command::new(SHELL)
            .args(["-c", &format!("read -r _; kill -s KILL -- {sign}{id}")])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            leader: Pid::from_raw(id.cast_signed()).expect("a child's id is not 0"),
            reach,
            watcher,
        })
    }

    fn signal(&self, signal: Signal) {
        match self.reach {
            Reach::Group => _ = kill_process_group(self.leader, signal),
            Reach::Leader => _ = kill_process(self.leader, signal),
            Reach::Nobody => {}
        }
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
