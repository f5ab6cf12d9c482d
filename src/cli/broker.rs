//! `intercom broker`, and `intercom-broker`, which is that command alone.
//!
//! A process has the pages around each piece of code that it runs in memory too. In the whole executable those are
//! the other commands', and they would double the broker's size.

mod host_broker;

use std::ffi::OsString;
use std::io::{self, IsTerminal as _, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use same_file::Handle;

use super::common::failure::{Failure, Outcome};
use super::common::signals;
use super::common::terminal::{self, Format};
use crate::broker::Settings;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::{files, log, spawn};
use crate::server::config::Config;
use crate::server::{self, WhenIdle};

const KEEP_ALIVE: &str = "--keep-alive";
const DETACH: &str = "--detach";

#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  intercom broker --keep-alive")]
pub struct Args {
    /// Keep running when no session is connected
    #[arg(long)]
    keep_alive: bool,
    /// Leave the terminal, descriptors and directory of the process that started the broker
    #[arg(long, hide = true)]
    detach: bool,
    /// The path of its own broker, which the extension appends
    #[arg(hide = true)]
    script: Option<PathBuf>,
}

impl Args {
    /// The arguments with which programs start a broker. Building the parser for these would slow every start.
    ///
    /// The extension runs its `brokerCommand` with its `brokerArgs`, the default ones unless they are set, and then
    /// the path of its own broker script.
    pub fn of_launch(args: &[OsString]) -> Option<Self> {
        let is_script = |arg: &&OsString| {
            let mut names = host_broker::SCRIPTS.iter();
            names.any(|name| Path::new(arg).ends_with(name))
        };
        let script = args.last().filter(is_script).map(PathBuf::from);
        let is_plain = match args {
            [only] => only == "broker" || script.is_some(),
            _ => args
                .get(..2)
                .is_some_and(|first| *first == spawn::DEFAULT_COMMAND[1..]),
        };
        let detach = args == ["broker", DETACH];
        if !is_plain && !detach {
            return None;
        }
        Some(Self {
            detach,
            script,
            ..Self::default()
        })
    }
}

/// The `intercom-broker` executable.
pub fn main() -> ExitCode {
    let given: Vec<OsString> = std::env::args_os().skip(1).collect();
    let args = Args {
        keep_alive: given.iter().any(|arg| arg == KEEP_ALIVE),
        detach: given.iter().any(|arg| arg == DETACH),
        script: None,
    };
    let known = usize::from(args.keep_alive) + usize::from(args.detach);
    let outcome = if given.len() == known {
        run_here(&args, &Environment::current())
    } else {
        Err(Failure::Usage(
            "intercom-broker is what `intercom broker` runs. Use that command.".into(),
        ))
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.report(Format::Text)),
    }
}

pub fn run(args: &Args, env: &Environment) -> Outcome {
    if let Some(script) = host_broker::script(args.script.as_deref(), args.detach, env) {
        let paths = Paths::of(env);
        files::create_dir(&paths.dir())?;
        server::leave_to_host(&paths);
        return replace_process(host_broker::command(&script)?);
    }
    #[cfg(unix)]
    exec_small_broker(args, env)?;
    run_here(args, env)
}

/// Becomes `intercom-broker`, if there is one.
#[cfg(unix)]
fn exec_small_broker(args: &Args, env: &Environment) -> Outcome {
    let Some(small) = std::env::current_exe()
        .ok()
        .and_then(|own| spawn::small_broker(&own))
    else {
        return Ok(());
    };
    let mut command = Command::new(small);
    if args.keep_alive {
        command.arg(KEEP_ALIVE);
    }
    if args.detach {
        command.arg(DETACH);
    }
    command.env_clear().envs([spawn::ALLOCATOR_TUNING]);
    command.envs(env.iter());
    replace_process(command)
}

/// Windows cannot replace a process, so there this one waits for the other.
fn replace_process(mut command: Command) -> Outcome {
    #[cfg(unix)]
    let status: io::Result<ExitStatus> =
        Err(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(windows)]
    let status: io::Result<ExitStatus> = command.status();
    match status {
        Ok(status) => Err(Failure::Quiet(u8::from(!status.success()))),
        Err(cause) => Err(Error::syscall("spawn", command.get_program().as_ref(), &cause).into()),
    }
}

fn run_here(args: &Args, env: &Environment) -> Outcome {
    let paths = Paths::of(env);
    if args.detach {
        detach(&paths);
    }
    start_logging(paths.log());
    // Each session takes a descriptor, and the usual soft limit is 256 or 1024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    let Err(error) = serve(args, env, &paths) else {
        return Ok(());
    };

    tracing::error!("{error}");
    let stderr_is_log = Handle::stderr()
        .is_ok_and(|stderr| Handle::from_path(paths.log()).is_ok_and(|log| log == stderr));
    if !stderr_is_log && !io::stderr().is_terminal() {
        terminal::complain(&error);
    }
    Err(Failure::Quiet(1))
}

fn serve(args: &Args, env: &Environment, paths: &Paths) -> Result<(), Error> {
    files::create_dir(&paths.dir())?;
    let when_idle = if args.keep_alive {
        WhenIdle::KeepAlive
    } else {
        WhenIdle::Exit
    };
    tokio::task::LocalSet::new().block_on(&super::runtime()?, async {
        server::run(env, settings(env), when_idle, signals::stop()?).await
    })
}

/// A mistake in config.json must not keep agents from talking, so it is logged and the defaults apply.
fn settings(env: &Environment) -> Settings {
    match Config::read(&Config::path_in_force(env)) {
        Ok(config) => {
            for problem in config.broker_problems() {
                tracing::warn!("ignoring {problem}");
            }
            config.settings()
        }
        Err(problem) => {
            tracing::warn!("ignoring {problem}");
            Settings::default()
        }
    }
}

/// The broker detaches itself, because doing it between fork and exec would cost a large host a real fork.
fn detach(paths: &Paths) {
    #[cfg(unix)]
    {
        _ = rustix::process::setsid();
        // SAFETY: nothing in this process has opened a descriptor yet, so none that is closed has an owner.
        unsafe { close_fds::close_open_fds(3, &[]) };
    }
    if let Some(root) = paths.dir().ancestors().last()
        && root.has_root()
    {
        _ = std::env::set_current_dir(root);
    }
}

pub fn start_logging(path: PathBuf) {
    let writer = move || LogWriter(path.clone());
    tracing_subscriber::fmt()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer)
        .init();
    // Routing state may be half changed. Clients recover from an exit, and start a new broker.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("{panic}");
        std::process::exit(70);
    }));
}

/// Takes one event for each write. It also goes to a terminal, but to no pipe: a full one would stop routing.
struct LogWriter(PathBuf);

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if io::stderr().is_terminal() {
            io::stderr().write_all(line)?;
        }
        log::append(&self.0, &String::from_utf8_lossy(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
