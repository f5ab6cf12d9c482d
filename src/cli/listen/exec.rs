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
        if let Some(pid) = self.0.id()
            && let Some(group) = rustix::process::Pid::from_raw(pid.cast_signed())
        {
            _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        _ = self.0.start_kill();
    }
}

/// Runs the command in a shell, and returns its output. It fails unless it exits with 0 within `limit`.
pub async fn run(command: &str, stdin: String, limit: Duration) -> Result<String, Error> {
    let name = Path::new("the command");
    let output_name = Path::new("The command's output");
    let mut shell = shell(command);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = Running(shell.spawn().map_err(Error::at("run", name))?);
    let mut to_stdin = child.0.stdin.take().expect("stdin is piped");
    let stdout = child.0.stdout.take().expect("stdout is piped");
    let stderr = child.0.stderr.take().expect("stderr is piped");

    let mut output = Vec::new();
    let mut complaints = Vec::new();
    let work = async {
        // A command need not read its input.
        let feed = async move {
            _ = to_stdin.write_all(stdin.as_bytes()).await;
            Ok(())
        };
        let read = async {
            let size = stdout
                .take(MAX_REQUEST_BYTES as u64 + 1)
                .read_to_end(&mut output)
                .await
                .map_err(Error::at("read from", name))?;
            if size > MAX_REQUEST_BYTES {
                return Err(input::too_large(output_name));
            }
            Ok(())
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
    let complaints = complaints.trim();
    let problem = match status {
        Ok(Ok(status)) if status.success() => {
            if !complaints.is_empty() {
                terminal::complain(complaints);
            }
            return input::decode(&output, output_name);
        }
        Ok(Ok(status)) => format!("The command failed ({status})"),
        Ok(Err(error)) => return Err(error),
        Err(_) => format!("The command did not end within {} s", limit.as_secs_f64()),
    };
    Err(Code::Refused.error(format!("{problem}\n{complaints}").trim_end()))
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
