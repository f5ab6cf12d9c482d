//! Finding the host's process, which a session's server and its hooks have in common.

use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};

use crate::os::environment::Environment;

const SHELLS: [&str; 9] = [
    "sh",
    "ash",
    "bash",
    "dash",
    "zsh",
    "fish",
    "cmd",
    "powershell",
    "pwsh",
];

/// The nearest ancestor of a process that does more than start it.
pub fn host_of(pid: u32) -> Option<u32> {
    let mut system = System::new();
    let mut ancestor = look_up(&mut system, Pid::from_u32(pid))?.parent()?;
    loop {
        match look_up(&mut system, ancestor) {
            Some(process) if only_starts_us(process) => ancestor = process.parent()?,
            _ => return Some(ancestor.as_u32()),
        }
    }
}

/// This process's parent, where that costs nothing to learn. A host that is set up by us is that parent.
pub fn parent() -> Option<u32> {
    #[cfg(unix)]
    return Some(std::os::unix::process::parent_id());
    #[cfg(windows)]
    return None;
}

/// The words of a process's command line.
pub fn arguments_of(pid: u32) -> Vec<String> {
    let mut system = System::new();
    let arguments = look_up(&mut system, Pid::from_u32(pid))
        .map(Process::cmd)
        .unwrap_or_default();
    arguments
        .iter()
        .map(|it| it.to_string_lossy().into())
        .collect()
}

/// Whether there is a process with this id.
pub fn is_running(pid: u32) -> bool {
    let mut system = System::new();
    look_up(&mut system, Pid::from_u32(pid)).is_some_and(|it| it.status() != ProcessStatus::Zombie)
}

/// The variables with which a process of this user was started.
pub fn environment_of(pid: u32) -> Environment {
    let pid = Pid::from_u32(pid);
    let mut system = System::new();
    let details = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    let variables = system
        .process(pid)
        .map(Process::environ)
        .unwrap_or_default();
    variables
        .iter()
        .filter_map(|variable| variable.to_str()?.split_once('='))
        .collect()
}

fn look_up(system: &mut System, pid: Pid) -> Option<&Process> {
    let details = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
    system.process(pid)
}

/// A shell, or a program such as `node` or `npx` that has our `--as` among its arguments.
fn only_starts_us(process: &Process) -> bool {
    let arguments: Vec<_> = process
        .cmd()
        .iter()
        .map(|it| it.to_string_lossy())
        .collect();
    let program = arguments.first().map(|it| std::path::Path::new(&**it));
    let is_shell = program
        .and_then(|path| path.file_stem()?.to_str())
        .is_some_and(|name| SHELLS.contains(&name));
    let mut words = arguments.iter().flat_map(|it| it.split([' ', '=']));
    is_shell || words.any(|word| word == "--as")
}
