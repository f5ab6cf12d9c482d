//! The socket on which a session's MCP server hears from that session's hooks, and from no other's.
//!
//! A hook writes its event as a line, and reads a line that holds the answer or nothing. Once it has passed an answer
//! on to its host, it writes an empty line.

use std::io::{self, BufRead as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process as this_process};

use interprocess::local_socket::traits::Stream as _;
use interprocess::local_socket::traits::tokio::Listener as _;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::sync::mpsc;
use twox_hash::XxHash3_64;

use super::event::{Event, REPLACED, Step};
use super::{Host, process};
use crate::address::target::name_key;
use crate::driver::async_client::NamedMailbox;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::files;
use crate::os::paths::Paths;
use crate::os::transport::{self, PlainStream};

/// How long either end waits for the other. A server that hangs must not stop its agent.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long an event waits for a server that is yet to start.
const EARLY_EVENT_LIFETIME: Duration = Duration::from_secs(60);
const FILE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// How a server was started. Its hooks are started the same way.
#[derive(Debug, Clone)]
pub enum Mode {
    /// By the plugin that `intercom setup` has given this host.
    Plugin(Host),
    /// With `--as`.
    Named(NamedMailbox),
}

/// Where one session's socket is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address(PathBuf);

/// A hook's end of a connection.
pub struct Hook(io::BufReader<interprocess::local_socket::Stream>);

/// A server's end of a connection: a hook that waits for its answer.
pub struct Call {
    /// What the hook runs for.
    pub event: Event,
    /// `None` for an event that came before the server.
    stream: Option<BufReader<PlainStream>>,
}

impl Address {
    /// For a host that runs many sessions in one process.
    pub fn of_session(env: &Environment, mode: &Mode, session_id: &str) -> Self {
        Self::new(env, mode, &format!("session {session_id}"))
    }

    /// For a host that runs one session in a process.
    pub fn of_host(env: &Environment, mode: &Mode) -> Self {
        let pid = process::host_of(this_process::id()).unwrap_or_default();
        Self::of_process(env, mode, pid)
    }

    /// Like [`Self::of_host`], for the host with this pid.
    pub fn of_process(env: &Environment, mode: &Mode, pid: u32) -> Self {
        // Containers can share an agent directory, and their pids repeat.
        let machine = sysinfo::System::host_name().unwrap_or_default();
        let mut session = format!("process {pid} on {machine}");
        // One process of opencode can serve several projects, each with its own server and plugin.
        if matches!(mode, Mode::Plugin(Host::Opencode)) {
            session += &std::env::current_dir()
                .unwrap_or_default()
                .to_string_lossy();
        }
        Self::new(env, mode, &session)
    }

    fn new(env: &Environment, mode: &Mode, session: &str) -> Self {
        let server = match mode {
            Mode::Plugin(host) => host.command().into(),
            Mode::Named(it) => format!("{} in {}", name_key(&it.name.as_str().into()), it.group),
        };
        let hash = XxHash3_64::oneshot(format!("{server}\n{session}").as_bytes());
        Self(Paths::of(env).hooks().join(format!("{hash:016x}")))
    }

    fn socket(&self) -> PathBuf {
        if cfg!(windows) {
            let hash = XxHash3_64::oneshot(self.0.as_os_str().as_encoded_bytes());
            return format!(r"\\.\pipe\intercom-hooks-{hash:016x}").into();
        }
        self.0.with_extension("sock")
    }

    fn early_event(&self) -> PathBuf {
        self.file("json")
    }

    /// A file in which the session's hooks can leave each other something. It is removed after a day.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.0.with_extension(extension)
    }

    /// Tells the server there that another has taken over its terminal, and waits until it has left the line.
    /// False if none was on it.
    pub async fn replace(&self) -> bool {
        let Ok(mut stream) = transport::connect_plain(&self.socket()).await else {
            return false;
        };
        let line = format!("{}\n", json!({"name": REPLACED}));
        _ = stream.write_all(line.as_bytes()).await;
        matches!(
            tokio::time::timeout(PATIENCE, stream.read(&mut [0])).await,
            Ok(Ok(1))
        )
    }

    /// Creates the directory of the socket and the files.
    pub fn create_dir(&self) -> Result<(), Error> {
        files::create_dir(self.0.parent().unwrap_or(&self.0))
    }

    /// Passes on the calls of hooks for as long as the future lives.
    pub async fn serve(self, calls: mpsc::UnboundedSender<Call>) -> Result<(), Error> {
        struct Bound(PathBuf);
        impl Drop for Bound {
            fn drop(&mut self) {
                _ = fs::remove_file(&self.0);
            }
        }
        let socket = self.socket();
        self.create_dir()?;
        // A host that starts its server again may not have waited for the last one to end.
        while transport::connect_plain(&socket).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        let listener = transport::listen(&socket).map_err(Error::at("listen on", &socket))?;
        let _bound = Bound(socket.clone());
        remove_old_files(self.0.parent().unwrap_or(&self.0));
        if let Some(event) = take_early_event(&self.early_event()) {
            _ = calls.send(Call {
                event,
                stream: None,
            });
        }
        loop {
            let stream = listener.accept().await;
            let stream = stream.map_err(Error::at("listen on", &socket))?;
            tokio::spawn(read_call(stream, calls.clone()));
        }
    }
}

fn age(path: &Path) -> Option<Duration> {
    let modified = fs::metadata(path).ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

fn remove_old_files(dir: &Path) {
    for file in fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = file.path();
        let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if age(&path).is_some_and(|age| age > FILE_LIFETIME)
            && (path.is_file() || transport::connect_blocking(&path).is_err_and(is_refused))
        {
            _ = fs::remove_file(path);
        }
    }
}

fn take_early_event(path: &Path) -> Option<Event> {
    let age = age(path)?;
    let event = serde_json::from_slice(&fs::read(path).ok()?).ok();
    _ = fs::remove_file(path);
    event.filter(|_| age < EARLY_EVENT_LIFETIME)
}

async fn read_call(stream: PlainStream, calls: mpsc::UnboundedSender<Call>) {
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    _ = stream.read_line(&mut line).await;
    if let Ok(event) = serde_json::from_str(&line) {
        let stream = Some(stream);
        _ = calls.send(Call { event, stream });
    }
}

impl Call {
    /// Returns whether the hook has passed the answer on. The hook ends when the call is dropped, answered or not.
    pub async fn answer(&mut self, answer: Value) -> bool {
        let Some(stream) = &mut self.stream else {
            return false;
        };
        let exchange = async {
            stream.write_all(format!("{answer}\n").as_bytes()).await?;
            stream.read_line(&mut String::new()).await
        };
        matches!(tokio::time::timeout(PATIENCE, exchange).await, Ok(Ok(1)))
    }
}

impl Hook {
    /// Connects to the server of the session that this event is from, if it has one and need be asked.
    pub fn connect(env: &Environment, mode: &Mode, event: &Event) -> Option<Self> {
        let of_session = || Self::at(&Address::of_session(env, mode, event.session_id.as_ref()?));
        let of_parent = || Self::at(&Address::of_process(env, mode, process::parent()?));
        let of_host = || Self::at(&Address::of_host(env, mode));
        match mode {
            Mode::Named(_) => of_session().or_else(of_host),
            Mode::Plugin(Host::Codex) if Self::subagent_may_edit(env, mode, event) => None,
            Mode::Plugin(Host::Codex) => of_session(),
            Mode::Plugin(_) if event.step() == Step::SessionStart => {
                Self::connect_or_leave(&Address::of_host(env, mode), event)
            }
            Mode::Plugin(_) => of_parent().or_else(of_host),
        }
    }

    /// A subagent of Codex claims files through a server of its own, but its events name its parent's session. It may
    /// edit under its own claims, and otherwise under its parent's.
    fn subagent_may_edit(env: &Environment, mode: &Mode, event: &Event) -> bool {
        let editor = event.agent_id.as_ref().filter(|_| !event.edited.is_empty());
        let mut refusal = Vec::new();
        editor
            .and_then(|id| Self::at(&Address::of_session(env, mode, id)))
            .is_some_and(|hook| hook.relay(event, &mut refusal).is_ok() && refusal.is_empty())
    }

    /// A session's first event can come before its server has started, and then waits for it in a file.
    fn connect_or_leave(address: &Address, event: &Event) -> Option<Self> {
        address.create_dir().ok()?;
        _ = fs::write(address.early_event(), serde_json::to_vec(event).ok()?);
        let hook = Self::at(address)?;
        _ = fs::remove_file(address.early_event());
        Some(hook)
    }

    fn at(address: &Address) -> Option<Self> {
        let stream = transport::connect_blocking(&address.socket()).ok()?;
        Some(Self(io::BufReader::new(stream)))
    }

    /// Tells the server of the event, and writes its answer, if it has one, to the host.
    pub fn relay(mut self, event: &Event, mut host: impl io::Write) -> io::Result<()> {
        if event.step() != Step::Wait {
            // Named pipes have no timeouts.
            _ = self.0.get_ref().set_recv_timeout(Some(PATIENCE));
        }
        let mut line = serde_json::to_vec(event)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line)?;
        let mut answer = String::new();
        self.0.read_line(&mut answer)?;
        if answer.ends_with('\n') {
            host.write_all(answer.as_bytes())?;
            host.flush()?;
            self.0.get_mut().write_all(b"\n")?;
            // The server hangs up once it has noted that, so the session's next event finds the mail read.
            self.0.read_line(&mut answer)?;
        }
        Ok(())
    }
}
