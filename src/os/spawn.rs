//! Starting a broker when none listens. Everything here blocks.

#[cfg_attr(unix, path = "spawn/unix.rs")]
#[cfg_attr(windows, path = "spawn/windows.rs")]
mod platform;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::broker_lock::BrokerLock;
use super::environment::Environment;
use super::paths::Paths;
use super::spawn_lock::SpawnLock;
use super::{files, log, reach};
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
/// Tells a broker that its working directory is a user's, and not the extension of a host that has started it.
pub const STARTED_BY_OUR_CLIENT: (&str, &str) = ("INTERCOM_NATIVE_SPAWNED", "1");
/// The file name of the script that `intercom setup` makes the `brokerCommand`.
pub const LAUNCHER: &str = if cfg!(windows) {
    "intercom-native-broker.cmd"
} else {
    "intercom-native-broker"
};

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
        let is_ours = |command: &str| {
            let command = Path::new(command);
            (executable == command || command.ends_with(LAUNCHER)) && args == ["broker"]
        };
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

/// Where [`ensure_broker`] has found one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    /// On our own socket.
    Own,
    /// On that or on the host's.
    Any,
}

/// Returns once a broker listens in the intercom directory that `env` names.
///
/// Ours is started beside any other that has the host's socket. A custom command is not: it may be that other's.
pub fn ensure_broker(launch: &Launch, env: &Environment) -> Result<Found, Error> {
    let paths = Paths::of(env);
    let is_native = matches!(launch, Launch::Native(_));
    let is_ready = || {
        if is_native {
            reach::is_listening(&paths.socket())
        } else {
            is_any_listening(&paths)
        }
    };
    let ready = if is_native { Found::Own } else { Found::Any };
    if is_ready()? {
        return Ok(ready);
    }
    files::create_dir(&paths.dir())?;
    // Whoever has either lock may fail or die, so waiting for the socket alone is not enough.
    let lock = poll(&paths, POLL_INITIAL, START_TIMEOUT, is_ready, || {
        if BrokerLock::is_held(&paths) {
            return Ok(None);
        }
        SpawnLock::try_acquire(&paths)
    })?;
    if lock.is_none() || is_ready()? {
        return Ok(ready);
    }

    let failure = |cause| start_error(&paths, &format!("Failed to spawn intercom broker: {cause}"));
    let mut child = start(launch, env, &paths).map_err(failure)?;
    let first_pause = if is_native {
        Duration::from_millis(1)
    } else {
        POLL_INITIAL
    };
    let exit = poll(&paths, first_pause, START_TIMEOUT, is_ready, || {
        Ok(child.try_wait().ok().flatten())
    });
    // Without a wait, the broker would stay behind as a zombie for as long as this process lives.
    #[cfg(unix)]
    let _ = std::thread::Builder::new()
        .name("intercom-reap".into())
        .stack_size(64 * 1024)
        .spawn(move || child.wait());
    match exit? {
        // A broker exits at once if another of ours is listening, of this release or an earlier one.
        Some(status) if !is_any_listening(&paths)? => Err(start_error(
            &paths,
            &format!(
                "Intercom broker exited before startup with {}",
                describe(status)
            ),
        )),
        Some(_) => Ok(Found::Any),
        None => Ok(ready),
    }
}

/// Returns once a broker listens.
pub fn wait_for_broker(paths: &Paths, timeout: Duration) -> Result<(), Error> {
    let is_ready = || is_any_listening(paths);
    poll(paths, POLL_INITIAL, timeout, is_ready, || Ok(None::<()>)).map(drop)
}

fn is_any_listening(paths: &Paths) -> Result<bool, Error> {
    Ok(reach::is_listening(&paths.socket())? || reach::is_host_socket_served(paths))
}

/// Waits until `is_ready`, which gives `None`, or until `instead` has something.
fn poll<T>(
    paths: &Paths,
    mut pause: Duration,
    timeout: Duration,
    is_ready: impl Fn() -> Result<bool, Error>,
    mut instead: impl FnMut() -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    let started = Instant::now();
    while !is_ready()? {
        if let Some(found) = instead()? {
            return Ok(Some(found));
        }
        let left = timeout.saturating_sub(started.elapsed());
        if left.is_zero() && BrokerLock::is_held(paths) {
            let busy = reach::busy_error(&paths.socket(), &paths.pid());
            return Err(Code::BrokerStart.error(busy.message));
        }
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
    let stderr = fresh_log(paths).map_err(Error::at("open", &paths.log()))?;
    command.env_clear();
    if matches!(launch, Launch::Native(_)) {
        command.envs([ALLOCATOR_TUNING, STARTED_BY_OUR_CLIENT]);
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

/// The log is emptied, unless a broker on the host's socket is writing to it.
fn fresh_log(paths: &Paths) -> io::Result<std::fs::File> {
    if !reach::is_host_socket_served(paths) {
        files::options()
            .write(true)
            .create(true)
            .truncate(true)
            .open(paths.log())?;
    }
    log::open(&paths.log())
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
