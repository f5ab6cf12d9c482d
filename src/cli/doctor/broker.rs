//! The intercom directory, and whatever listens in it.

use std::fs;
use std::io::{ErrorKind, Write as _};
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;

use super::Report;
use crate::cli::runtime;
use crate::client::BrokerInfo;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, BRIDGE_MODEL, Row, Scope, SessionInfo};
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::{clock, reach, spawn_lock};
use crate::server::store;
use crate::setup::record;

const GROUP: &str = "intercom-doctor";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const END_PROCESS: &str = "End that process. Agents start a new broker by themselves.";

/// What a listening broker tells.
struct Answer {
    /// `None` for a broker that is not ours.
    broker: Option<BrokerInfo>,
    /// The sessions of every group, if the broker can list those.
    rows: Vec<Row>,
}

pub fn check(env: &Environment, report: &mut Report) {
    let paths = Paths::of(env);
    check_directory(&paths, report);
    let mut stale = Vec::new();
    if spawn_lock::is_stale(&paths.spawn_lock()) {
        stale.push(paths.spawn_lock());
    }
    let mut mail_problem = None;
    if matches!(reach::find_broker(&paths), Ok(Some(_))) {
        match ask_broker(env) {
            Ok(Answer { broker, rows }) => {
                check_broker(&paths, broker.as_ref(), report);
                check_links(&rows, report);
                mail_problem = broker.and_then(|broker| broker.mail_problem);
            }
            Err(error) => {
                let problem = format!(
                    "Something listens on {} ({}), but: {error}.",
                    paths.socket().display(),
                    describe_process(&paths)
                );
                report.problem("broker", problem, END_PROCESS);
            }
        }
    } else {
        report.fine(
            "broker",
            "No broker is running. One starts when an agent needs it.",
        );
        stale.extend(
            [paths.socket(), paths.pid()]
                .into_iter()
                .filter(|file| file.exists()),
        );
    }
    check_mail(&paths, mail_problem, report);
    for file in stale {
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
}

fn describe_process(paths: &Paths) -> String {
    let pid = fs::read_to_string(paths.pid()).unwrap_or_default();
    match pid.trim().parse::<u32>() {
        Ok(pid) => format!("pid {pid}"),
        Err(_) => "no pid file".into(),
    }
}

fn check_broker(paths: &Paths, broker: Option<&BrokerInfo>, report: &mut Report) {
    let process = describe_process(paths);
    let own_version = env!("CARGO_PKG_VERSION");
    match broker {
        Some(BrokerInfo { version, .. }) if version == own_version => {
            report.fine(
                "broker",
                format!("Our broker {version} answers ({process})."),
            );
        }
        Some(BrokerInfo { version, .. }) => {
            let problem = format!(
                "Our broker {version} answers ({process}), but this package is {own_version}."
            );
            report.problem("broker", problem, END_PROCESS);
        }
        None if record::path(paths).exists() => {
            let problem = format!("The extension's own broker answers ({process}), not ours.");
            report.problem(
                "broker",
                problem,
                "Quit the agents that were started before setup, and wait 5 s.",
            );
        }
        None => report.fine(
            "broker",
            format!("The extension's own broker answers ({process})."),
        ),
    }
}

fn ask_broker(env: &Environment) -> Result<Answer, Error> {
    let session = SessionInfo {
        group: GROUP.into(),
        ..SessionInfo::default()
    };
    let ask = async {
        let client = AsyncClient::open_unlisted(&Destination::new(env, None), &session).await?;
        let rows = client.list(Scope::AllGroups).await.unwrap_or_default();
        Ok(Answer {
            broker: client.broker,
            rows,
        })
    };
    let silent = |_| Code::Timeout.error("it does not answer, and may be stopped");
    runtime()?.block_on(async { timeout(ANSWER_TIMEOUT, ask).await.map_err(silent)? })
}

fn check_links(rows: &[Row], report: &mut Report) {
    for link in rows
        .iter()
        .filter(|row| row.model == BRIDGE_MODEL && !row.is_listed)
    {
        let status = link.status.as_deref().unwrap_or_default();
        let state = format!(
            "{} for the group {} (pid {}): {status}.",
            link.label(),
            link.group,
            link.pid
        );
        if status.starts_with("connected") {
            report.fine("link", state);
        } else {
            report.problem(
                "link",
                state,
                "Start the NATS server, or mend the way to it. The link keeps trying.",
            );
        }
    }
}

fn check_mail(paths: &Paths, reported: Option<String>, report: &mut Report) {
    let file = paths.mail();
    let fix = "Free some space if the disk is full, upgrade if the file is newer, or else move the file away and end \
        the broker. Live messages flow meanwhile.";
    match (store::load(&file, clock::now()), reported) {
        (Err(problem), _) => report.problem("mail", format!("No mail can be held. {problem}"), fix),
        (_, Some(problem)) => report.problem(
            "mail",
            format!("The broker's last write failed. {problem}"),
            fix,
        ),
        _ if is_disk_full(&paths.dir()) => {
            report.problem(
                "mail",
                format!(
                    "No mail can be held: the disk of {} is full.",
                    file.display()
                ),
                fix,
            );
        }
        (Ok(stored), None) if stored.unreadable > 0 => report.problem(
            "mail",
            format!(
                "{} of the messages in {} cannot be read. The others are delivered.",
                stored.unreadable,
                file.display()
            ),
            "They are rows of its table `letters`, where sqlite3 can show and delete them.",
        ),
        (Ok(stored), None) => report.fine(
            "mail",
            format!("{} held in {}.", stored.mail.len(), file.display()),
        ),
    }
}

fn is_disk_full(dir: &Path) -> bool {
    let written = tempfile::tempfile_in(dir).and_then(|mut probe| probe.write_all(&[1; 16 * 1024]));
    written.is_err_and(|error| {
        matches!(
            error.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded
        )
    })
}

fn check_directory(paths: &Paths, report: &mut Report) {
    let dir = paths.dir();
    let absolute = std::path::absolute(&dir).unwrap_or_else(|_| dir.clone());
    let Some(nearest) = absolute.ancestors().find(|place| place.exists()) else {
        return;
    };
    if !nearest.is_dir() || !is_writable(nearest) {
        let problem = format!(
            "{} is not a directory that you can write to.",
            nearest.display()
        );
        return report.problem(
            "directory",
            problem,
            "Make it one, or set ATOMIC_CODING_AGENT_DIR to another place.",
        );
    }
    let Some(mode) = mode_of(&dir) else {
        let note = if nearest == absolute {
            ""
        } else {
            " (not created yet)"
        };
        return report.fine("directory", format!("{}{note}", dir.display()));
    };
    // Mode 755 is what the reference leaves. It is harmless unless the socket is open too, and our broker closes it.
    let socket_is_open =
        mode & 0o011 != 0 && mode_of(&paths.socket()).is_some_and(|socket| socket & 0o022 != 0);
    if mode & 0o002 != 0 || socket_is_open {
        let problem = format!(
            "{} has mode {mode:o}, so other users can reach your agents.",
            dir.display()
        );
        report.problem("directory", problem, format!("Run `chmod 700 {dir:?}`."));
    } else {
        report.fine("directory", format!("{} (mode {mode:o})", dir.display()));
    }
}

#[cfg(unix)]
fn is_writable(dir: &Path) -> bool {
    use rustix::fs::Access;
    rustix::fs::access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}

#[cfg(windows)]
fn is_writable(dir: &Path) -> bool {
    tempfile::tempfile_in(dir).is_ok()
}

#[cfg(unix)]
fn mode_of(path: &Path) -> Option<u32> {
    use std::os::unix::fs::MetadataExt as _;
    fs::metadata(path).ok().map(|file| file.mode() & 0o777)
}

#[cfg(windows)]
fn mode_of(_: &Path) -> Option<u32> {
    None
}
