//! Running the user's command for one message, which reaches it on stdin alone.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::time::{sleep, timeout};

use super::processes::Processes;
use crate::cli::common::{input, terminal};
use crate::error::{Code, Error};
use crate::wire::MAX_REQUEST_BYTES;

const COMMAND: &str = "the command";
const OUTPUT: &str = "The command's output";
/// How much of the end of stderr is kept.
const STDERR_BYTES: usize = 2048;
/// How long the output is read after the command's exit, if a process that it left running keeps the pipes open.
const LAST_READ: Duration = Duration::from_millis(250);
/// How often it is checked whether such processes have ended.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the command in a shell, and returns its output. It fails unless it exits with 0 within `limit`.
pub async fn run(command: &str, stdin: String, limit: Duration) -> Result<String, Error> {
    let name = Path::new(COMMAND);
    let (mut shell, processes) = Processes::start(command)
        .await
        .map_err(Error::at("run", name))?;
    let mut to_stdin = shell.stdin.take().expect("stdin is piped");
    let mut pipes = Pipes {
        stdout: shell.stdout.take().expect("stdout is piped"),
        stderr: shell.stderr.take().expect("stderr is piped"),
    };

    let mut printed = Printed::default();
    let work = async {
        // A command need not read its input.
        let feed = async move {
            _ = to_stdin.write_all(stdin.as_bytes()).await;
            Ok(())
        };
        tokio::select! {
            status = shell.wait() => status.map_err(Error::at("wait for", name)),
            Err(error) = async { tokio::try_join!(feed, pipes.read(&mut printed)) } => Err(error),
        }
    };
    let problem = if let Ok(status) = timeout(limit, work).await {
        let status = status?;
        let rest = timeout(LAST_READ, pipes.read(&mut printed)).await;
        rest.unwrap_or(Ok(()))?;
        tokio::spawn(leave_running(processes, pipes));
        (!status.success()).then(|| format!("The command failed ({status})"))
    } else {
        let seconds = limit.as_secs_f64();
        Some(format!("The command did not end within {seconds} s"))
    };

    let complaints = String::from_utf8_lossy(&printed.complaints);
    let complaints = complaints.trim();
    if let Some(problem) = problem {
        return Err(Code::Refused.error(format!("{problem}\n{complaints}").trim_end()));
    }
    if !complaints.is_empty() {
        terminal::complain(complaints);
    }
    input::decode(&printed.output, Path::new(OUTPUT))
}

/// Lets what a command has left in the background go on, until it ends or `listen` does.
async fn leave_running(processes: Processes, pipes: Pipes) {
    // A closed pipe would end a process at its next write, and a full one would block it.
    tokio::spawn(discard(pipes.stdout));
    tokio::spawn(discard(pipes.stderr));
    while !processes.have_ended() {
        sleep(CHECK_INTERVAL).await;
    }
}

#[derive(Default)]
struct Printed {
    output: Vec<u8>,
    complaints: Vec<u8>,
}

struct Pipes {
    stdout: ChildStdout,
    stderr: ChildStderr,
}

impl Pipes {
    /// Reads both to their ends. If it is cancelled, the next call goes on from there.
    async fn read(&mut self, printed: &mut Printed) -> Result<(), Error> {
        let name = Path::new(COMMAND);
        let Printed { output, complaints } = printed;
        let room = (MAX_REQUEST_BYTES + 1).saturating_sub(output.len());
        let read = async {
            (&mut self.stdout)
                .take(room as u64)
                .read_to_end(output)
                .await
                .map_err(Error::at("read from", name))?;
            if output.len() > MAX_REQUEST_BYTES {
                return Err(input::too_large(Path::new(OUTPUT)));
            }
            Ok(())
        };
        let keep = async {
            keep_end(&mut self.stderr, complaints)
                .await
                .map_err(Error::at("read from", name))
        };
        tokio::try_join!(read, keep).map(drop)
    }
}

async fn keep_end(mut source: impl AsyncRead + Unpin, end: &mut Vec<u8>) -> io::Result<()> {
    end.reserve(2 * STDERR_BYTES);
    while source.read_buf(end).await? > 0 {
        end.drain(..end.len().saturating_sub(STDERR_BYTES));
    }
    Ok(())
}

async fn discard(mut source: impl AsyncRead + Unpin) {
    _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
}
