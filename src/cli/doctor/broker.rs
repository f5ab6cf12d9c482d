//! Whatever listens on our socket and on the host's.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::Report;
use crate::cli::runtime;
use crate::client::BrokerInfo;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, Row, Scope, SessionInfo};
use crate::error::{Code, Error};
use crate::os::paths::Paths;
use crate::os::{reach, spawn_lock};
use crate::setup::record;

const GROUP: &str = "intercom-doctor";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const END_PROCESS: &str = "End that process. Agents start a new broker by themselves.";

/// What the brokers tell.
#[derive(Default)]
pub struct Line {
    /// Whether no broker of any kind runs.
    pub is_down: bool,
    /// The sessions of every group, if a broker can list those.
    pub rows: Option<Vec<Row>>,
    /// Our brokers that have answered.
    pub pids: Vec<u32>,
    pub mail_problem: Option<String>,
}

/// What one listening broker tells.
struct Answer {
    /// `None` for a broker that is not ours.
    broker: Option<BrokerInfo>,
    rows: Option<Vec<Row>>,
}

pub fn check(paths: &Paths, report: &mut Report) -> Line {
    let mut line = Line::default();
    if let Err(error) = check_sockets(paths, &mut line, report) {
        let fix = if error.code == Code::Io(ErrorKind::PermissionDenied) {
            "Run this as the socket's owner, and outside any sandbox that forbids the connection."
        } else {
            "Mend the way to that socket, or set INTERCOM_DIR to another place."
        };
        report.problem("broker", error, fix);
    }
    if spawn_lock::is_stale(&paths.spawn_lock()) {
        report_stale(&paths.spawn_lock(), report);
    }
    line
}

/// Fails if it cannot be known who listens.
fn check_sockets(paths: &Paths, line: &mut Line, report: &mut Report) -> Result<(), Error> {
    let found = reach::find_broker(paths)?;
    let (own_pid, host_pid) = (
        reach::read_pid(&paths.pid()),
        reach::read_pid(&paths.host_pid()),
    );
    match found {
        Some(socket) if socket == paths.socket() => {
            check_socket(paths, &socket, own_pid, line, report);
            let is_another = host_pid.is_some() && host_pid != own_pid;
            if is_another && reach::is_listening(&paths.host_socket())? {
                check_socket(paths, &paths.host_socket(), host_pid, line, report);
            }
        }
        Some(socket) => check_socket(paths, &socket, host_pid, line, report),
        None => {
            // Only for its error. On Windows the pipe may well be another user's.
            if cfg!(unix) {
                reach::is_listening(&paths.host_socket())?;
            }
            line.is_down = true;
            report.fine(
                "broker",
                "No broker is running. One starts when an agent needs it.",
            );
            let files = [
                paths.socket(),
                paths.pid(),
                paths.host_socket(),
                paths.host_pid(),
            ];
            for file in files.iter().filter(|file| file.exists()) {
                report_stale(file, report);
            }
        }
    }
    Ok(())
}

fn report_stale(file: &Path, report: &mut Report) {
    let problem = format!(
        "{} is stale: the process that made it did not end cleanly.",
        file.display()
    );
    report.problem(
        "files",
        problem,
        "Delete it, or leave that to the next broker that starts.",
    );
}

fn check_socket(
    paths: &Paths,
    socket: &Path,
    pid: Option<u32>,
    line: &mut Line,
    report: &mut Report,
) {
    let process = pid.map_or("no pid file".into(), |pid| format!("pid {pid}"));
    let Answer { broker, rows } = match ask_broker(paths, socket) {
        Ok(answer) => answer,
        Err(error) => {
            let problem = format!(
                "A broker has {} ({process}), but: {error}.",
                socket.display()
            );
            return report.problem("broker", problem, END_PROCESS);
        }
    };
    let Some(BrokerInfo {
        version,
        mail_problem,
        ..
    }) = broker
    else {
        return report_hosts_broker(paths, &process, line.rows.is_some(), report);
    };
    let own_version = env!("CARGO_PKG_VERSION");
    if version == own_version {
        report.fine(
            "broker",
            format!("Our broker {version} answers ({process})."),
        );
    } else {
        let problem =
            format!("Our broker {version} answers ({process}), but this package is {own_version}.");
        report.problem("broker", problem, END_PROCESS);
    }
    line.pids.extend(pid);
    line.rows = line.rows.take().or(rows);
    line.mail_problem = line.mail_problem.take().or(mail_problem);
}

fn report_hosts_broker(paths: &Paths, process: &str, is_ours_running: bool, report: &mut Report) {
    let answers = format!("The extension's own broker answers ({process})");
    let should_be_ours = record::path(paths).exists() && !paths.newer_host().exists();
    if is_ours_running {
        report.fine(
            "broker",
            format!("{answers} on the host's socket, beside ours."),
        );
    } else if should_be_ours {
        report.problem(
            "broker",
            format!("{answers}, not ours."),
            "Quit the agents that were started before setup, and wait 5 s.",
        );
    } else {
        report.fine(
            "broker",
            format!("{answers}. Ours starts when a command or a plugin needs it."),
        );
    }
}

fn ask_broker(paths: &Paths, socket: &Path) -> Result<Answer, Error> {
    let session = SessionInfo {
        group: GROUP.into(),
        ..SessionInfo::default()
    };
    let destination = Destination::at(paths, socket);
    let silent = |_| Code::Timeout.error("it does not answer, and may be stopped");
    runtime()?.block_on(async {
        let open = AsyncClient::open_unlisted(&destination, &session);
        let client = timeout(ANSWER_TIMEOUT, open).await.map_err(silent)??;
        // A sound broker's listing may wait for the mirror.
        Ok(Answer {
            rows: client.list(Scope::AllGroups).await.ok(),
            broker: client.broker,
        })
    })
}
