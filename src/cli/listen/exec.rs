//! Running the user's command for one message, which reaches it on stdin alone.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::{Child, Command};

use crate::cli::common::{input, terminal};
use crate::error::{Code, Error};
use crate::wire::MAX_REQUEST_BYTES;

/// How much of the end of stderr is kept.
const STDERR_BYTES: usize = 2048;

/// Ends the command, and all that it started, unless it has ended by itself.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self
            .0
            .id()
            .and_then(|pid| rustix::process::Pid::from_raw(pid.cast_signed()))
        {
            _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        _ = self.0.start_kill();
    }
}

/// The command's output.
pub async fn run(command: &str, stdin: String, limit: Duration) -> Result<String, Error> {
    let (name, output_name) = (Path::new("the command"), Path::new("The command's output"));
    let mut shell = shell(command);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = Running(shell.spawn().map_err(Error::at("run", name))?);
    let pipes = child
        .0
        .stdin
        .take()
        .zip(child.0.stdout.take())
        .zip(child.0.stderr.take());
    let ((mut to_stdin, stdout), stderr) = pipes.expect("all three are piped");

    let (mut output, mut complaints) = (Vec::new(), Vec::new());
    let work = async {
        // A command need not read its input.
        let feed = async move { Ok(_ = to_stdin.write_all(stdin.as_bytes()).await) };
        let read = async {
            let size = stdout
                .take(MAX_REQUEST_BYTES as u64 + 1)
                .read_to_end(&mut output)
                .await;
            let is_whole = size.map_err(Error::at("read from", name))? <= MAX_REQUEST_BYTES;
            is_whole
                .then_some(())
                .ok_or_else(|| input::too_large(output_name))
        };
        let keep = async {
            keep_end(stderr, &mut complaints)
                .await
                .map_err(Error::at("read from", name))
        };
        tokio::try_join!(feed, read, keep)?;
        child.0.wait().await.map_err(Error::at("wait for", name))
    };
    let status = tokio::time::timeout(limit, work).await;

    let complaints = String::from_utf8_lossy(&complaints);
    let problem = match (status, complaints.trim()) {
        (Ok(Ok(status)), complaints) if status.success() => {
            (!complaints.is_empty()).then(|| terminal::complain(complaints));
            return input::decode(&output, output_name);
        }
        (Ok(Ok(status)), _) => format!("The command failed ({status})"),
        (Ok(Err(error)), _) => return Err(error),
        (Err(_), _) => format!("The command did not end within {} s", limit.as_secs_f64()),
    };
    Err(Code::Refused.error([&*problem, complaints.trim()].join("\n").trim_end()))
}

async fn keep_end(mut source: impl AsyncRead + Unpin, end: &mut Vec<u8>) -> io::Result<()> {
    end.reserve(2 * STDERR_BYTES);
    while source.read_buf(end).await? > 0 {
        end.drain(..end.len().saturating_sub(STDERR_BYTES));
    }
    Ok(())
}

#[cfg(unix)]
fn shell(command: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).process_group(0);
    shell
}

#[cfg(windows)]
fn shell(command: &str) -> Command {
    let mut shell = Command::new("cmd");
    shell
        .args(["/d", "/s", "/c"])
        .raw_arg(format!("\"{command}\""));
    shell
}
