//! Starting a broker when none listens. Everything here blocks.

#[cfg_attr(unix, path = "spawn/unix.rs")]
#[cfg_attr(windows, path = "spawn/windows.rs")]
mod platform;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::environment::Environment;
use super::paths::Paths;
use super::spawn_lock::SpawnLock;
use super::{files, log, transport};
use crate::error::{Code, Error};

/// The first pause between probes. It doubles up to [`POLL_MAX`].
pub const POLL_INITIAL: Duration = Duration::from_millis(10);
/// The longest pause between probes.
pub const POLL_MAX: Duration = Duration::from_millis(100);
/// How long a new broker has to listen.
pub const START_TIMEOUT: Duration = Duration::from_secs(5);
/// The extension's default `brokerCommand` and `brokerArgs`. They stand for the built-in broker and are never run.
pub const DEFAULT_COMMAND: [&str; 3] = ["npx", "--no-install", "tsx"];
/// What a broker's environment has on top of its host's.
pub const CHILD_VARIABLES: [(&str, &str); 2] = [("NODE_NO_WARNINGS", "1"), ("AI_AGENT", "atomic")];
/// glibc keeps 7 freed blocks of each size at hand, and a broker frees dozens at a time, after each write. Only a variable
/// can make it keep more. The user's own comes after this one.
pub const ALLOCATOR_TUNING: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=128");

/// What to run as the broker.
#[derive(Debug, Clone)]
pub enum Launch {
    /// Our own executable.
    Native(PathBuf),
    /// The user's `brokerCommand`.
    Custom {
        /// The program.
        command: String,
        /// Its arguments.
        args: Vec<String>,
        /// The extension's `broker/broker.ts`, which becomes the last argument.
        script: Option<PathBuf>,
    },
}

impl Launch {
    /// What the extension's `brokerCommand` and `brokerArgs` ask for.
    pub fn configured(
        executable: PathBuf,
        command: Option<String>,
        args: Vec<String>,
        script: Option<PathBuf>,
    ) -> Self {
        let is_default =
            |command: &str| command == DEFAULT_COMMAND[0] && args == DEFAULT_COMMAND[1..];
        let is_ours = |command: &str| executable == Path::new(command) && args == ["broker"];
        match command {
            Some(command) if !is_default(&command) && !is_ours(&command) => Self::Custom {
                command,
                args,
                script,
            },
            _ => Self::Native(executable),
        }
    }
}

/// The `intercom-broker` that belongs to an `intercom`, unless that has been copied somewhere without it.
pub fn small_broker(executable: &Path) -> Option<PathBuf> {
    if !executable.ends_with("intercom") {
        return None;
    }
    let small = executable.with_file_name("intercom-broker");
    #[cfg(unix)]
    if rustix::fs::access(&small, rustix::fs::Access::EXEC_OK).is_err() {
        return None;
    }
    Some(small)
}

/// Returns once a broker listens in the agent directory that `env` names.
pub fn ensure_broker(launch: &Launch, env: &Environment) -> Result<(), Error> {
    let paths = Paths::of(env);
    if transport::is_listening(&paths.socket()) {
        return Ok(());
    }
    files::create_dir(&paths.dir())?;
    // Whoever has the lock may fail or die, so waiting for the socket alone is not enough.
    let lock = poll(&paths, POLL_INITIAL, START_TIMEOUT, || {
        SpawnLock::try_acquire(&paths)
    })?;
    if lock.is_none() || transport::is_listening(&paths.socket()) {
        return Ok(());
    }

    let failure = |cause| start_error(&paths, &format!("Failed to spawn intercom broker: {cause}"));
    let mut child = start(launch, env, &paths).map_err(failure)?;
    let first_pause = if matches!(launch, Launch::Native(_)) {
        Duration::from_millis(1)
    } else {
        POLL_INITIAL
    };
    let exit = poll(&paths, first_pause, START_TIMEOUT, || {
        Ok(child.try_wait().ok().flatten())
    });
    // Without a wait, the broker would stay behind as a zombie for as long as this process lives.
    #[cfg(unix)]
    let _ = std::thread::Builder::new()
        .name("intercom-reap".into())
        .stack_size(64 * 1024)
        .spawn(move || child.wait());
    match exit? {
        // A broker that finds another one listening exits at once.
        Some(status) if !transport::is_listening(&paths.socket()) => Err(start_error(
            &paths,
            &format!(
                "Intercom broker exited before startup with {}",
                describe(status)
            ),
        )),
        _ => Ok(()),
    }
}

/// Returns once a broker listens.
pub fn wait_for_broker(paths: &Paths, timeout: Duration) -> Result<(), Error> {
    poll(paths, POLL_INITIAL, timeout, || Ok(None::<()>)).map(drop)
}

/// Waits until a broker listens, which gives `None`, or until `instead` has something.
fn poll<T>(
    paths: &Paths,
    mut pause: Duration,
    timeout: Duration,
    mut instead: impl FnMut() -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    let started = Instant::now();
    while !transport::is_listening(&paths.socket()) {
        if let Some(found) = instead()? {
            return Ok(Some(found));
        }
        let left = timeout.saturating_sub(started.elapsed());
        if left.is_zero() {
            return Err(start_error(paths, "Broker failed to start within timeout"));
        }
        std::thread::sleep(pause.min(left));
        pause = POLL_MAX.min(pause * 2);
    }
    Ok(None)
}

fn start(launch: &Launch, env: &Environment, paths: &Paths) -> Result<platform::Child, Error> {
    let mut command = match launch {
        Launch::Native(executable) => native_command(executable),
        Launch::Custom {
            command,
            args,
            script,
        } => custom_command(command, args, script.as_deref()),
    };
    let stderr = fresh_log(&paths.log()).map_err(Error::at("open", &paths.log()))?;
    command.env_clear();
    if matches!(launch, Launch::Native(_)) {
        command.envs([ALLOCATOR_TUNING]);
    }
    command.envs(env.iter()).envs(CHILD_VARIABLES);
    platform::spawn(&mut command, stderr)
        .map_err(|cause| Error::syscall("spawn", Path::new(command.get_program()), &cause))
}

fn native_command(executable: &Path) -> Command {
    let mut command = match small_broker(executable) {
        Some(small) => Command::new(small),
        None => {
            let mut command = Command::new(executable);
            command.arg("broker");
            command
        }
    };
    command.arg("--detach");
    command
}

/// A custom broker runs in the extension's directory and, as it knows no `--detach`, in a session of its own.
fn custom_command(program: &str, args: &[String], script: Option<&Path>) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    if let Some(script) = script {
        command.arg(script);
        if let Some(extension_dir) = script.parent().and_then(Path::parent) {
            command.current_dir(extension_dir);
        }
    }
    #[cfg(unix)]
    // SAFETY: `setsid` is async-signal-safe, and the closure neither allocates nor locks.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            rustix::process::setsid()?;
            Ok(())
        });
    }
    command
}

fn fresh_log(path: &Path) -> io::Result<std::fs::File> {
    files::options()
        .write(true)
        .create(true)
        .truncate(true)
        .open(path)?;
    log::open(path)
}

fn start_error(paths: &Paths, problem: &str) -> Error {
    Code::BrokerStart.error(format!("{problem}\n{}", log::describe(&paths.log())))
}

fn describe(status: ExitStatus) -> String {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!("signal {name}"),
            None => format!("signal {signal}"),
        };
    }
    match status.code() {
        Some(code) => format!("code {code}"),
        None => "code unknown".into(),
    }
}
