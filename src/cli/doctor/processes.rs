//! This user's processes that are our broker, whether or not a socket still leads to them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::Report;
use super::broker::Line;
use super::sessions::is_present;
use crate::driver::async_client::Row;
use crate::hosts::process::environment_of;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::setup::is_same_dir;

/// A running broker.
struct Broker {
    pid: u32,
    dir: PathBuf,
    env: Environment,
}

pub fn check(env: &Environment, line: &Line, report: &mut Report) {
    let dir = Paths::of(env).dir();
    let (here, elsewhere): (Vec<_>, Vec<_>) = running_brokers()
        .into_iter()
        .partition(|broker| is_same_dir(&broker.dir, &dir));
    // A pid file may be from a container, whose numbers are not ours. So the two counts are not added up.
    let seen: BTreeSet<_> = here.iter().map(|broker| broker.pid).collect();
    let answering: BTreeSet<_> = line.pids.iter().copied().collect();
    if let Some(pids) = [seen, answering].iter().find(|pids| pids.len() > 1) {
        let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
        let problem = format!(
            "{} of our brokers run in {} (pids {}), so the sessions may be split between them.",
            pids.len(),
            dir.display(),
            pids.join(", ")
        );
        let fix = "End them all. Agents start one new broker by themselves.";
        report.problem("broker", problem, fix);
    }
    let has_no_session = |rows: &Vec<Row>| !rows.iter().any(is_present);
    let is_alone = line.is_down || line.rows.as_ref().is_some_and(has_no_session);
    // Whoever names a directory means a line of its own.
    let is_named = env.named_agent_dir().is_some() || env.named_intercom_dir().is_some();
    if is_alone && !is_named {
        check_home(env, elsewhere, report);
    }
}

/// Looks for the team of a shell that has none.
fn check_home(env: &Environment, elsewhere: Vec<Broker>, report: &mut Report) {
    let dir = Paths::of(env).dir();
    for Broker {
        pid,
        dir: other,
        env: theirs,
    } in elsewhere
    {
        let (home, their_home) = (env.home(), theirs.home());
        if is_same_dir(&home, &their_home) {
            let state = format!(
                "No session is in {}. Another broker (pid {pid}) runs in {}.",
                dir.display(),
                other.display()
            );
            report.note("shell", state);
        } else if other == Paths::new(their_home.join(".atomic/agent")).dir() {
            let problem = format!(
                "This shell's HOME is {}, where no session is. Your broker (pid {pid}) has the HOME {}.",
                home.display(),
                their_home.display()
            );
            report.problem("shell", problem, format!("Set INTERCOM_DIR={other:?}."));
        }
    }
}

fn running_brokers() -> Vec<Broker> {
    let details = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_user(UpdateKind::Always)
        .with_cmd(UpdateKind::Always)
        .with_cwd(UpdateKind::Always);
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    let own = system.process(Pid::from_u32(std::process::id()));
    let user = own.and_then(Process::user_id);
    let mut brokers: Vec<_> = system
        .processes()
        .values()
        .filter(|process| process.user_id() == user)
        .filter_map(as_broker)
        .collect();
    brokers.sort_by_key(|broker| broker.pid);
    brokers
}

fn as_broker(process: &Process) -> Option<Broker> {
    let (program, args) = process.cmd().split_first()?;
    let program = Path::new(program).file_stem()?;
    // With other arguments, its environment does not say where it runs.
    let is_plain = |arg: &OsString| arg == "--detach" || arg == "--keep-alive";
    let is_broker = match args {
        [command, rest @ ..] if program == "intercom" => {
            command == "broker" && rest.iter().all(is_plain)
        }
        _ => program == "intercom-broker",
    };
    if !is_broker {
        return None;
    }
    let pid = process.pid().as_u32();
    let env = environment_of(pid);
    // One whose environment cannot be read would seem to be in this user's default directory.
    env.iter().next()?;
    let dir = process
        .cwd()
        .unwrap_or(Path::new(""))
        .join(Paths::of(&env).dir());
    Some(Broker { pid, dir, env })
}
