//! Finding a broker, and starting one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::shared_socket::SharedSocket;
use crate::error::{Code, Error};
use crate::os::broker_lock::BrokerLock;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::reach;
use crate::os::spawn::{self, Found, Launch};
use crate::os::transport::{self, Stream};

/// How long a live broker has to take a connection. It is less than a registration may take, so the cause is told.
const BUSY_TIMEOUT: Duration = Duration::from_secs(8);
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// What to do if no broker runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absent {
    Fail,
    Start,
}

/// Where a broker is.
pub struct Destination {
    /// The broker's files.
    pub paths: Paths,
    /// The sockets to try, in order. There is at least one.
    sockets: Vec<PathBuf>,
    restart: Option<(Launch, Environment)>,
    shared_socket: Option<SharedSocket>,
}

impl Destination {
    /// The broker of an environment: ours, or else whichever has the host's socket. `launch` starts another when it
    /// goes; without one, that ends the session.
    pub fn new(env: &Environment, launch: Option<Launch>) -> Arc<Self> {
        let paths = Paths::of(env);
        Arc::new(Self {
            sockets: vec![paths.socket(), paths.host_socket()],
            paths,
            restart: launch.map(|launch| (launch, env.clone())),
            shared_socket: None,
        })
    }

    /// The broker on this socket alone, which is never started.
    pub fn at(paths: &Paths, socket: &Path) -> Arc<Self> {
        Arc::new(Self {
            paths: paths.clone(),
            sockets: vec![socket.into()],
            restart: None,
            shared_socket: None,
        })
    }

    /// The same broker, for sessions that share one socket to it. They must be of a kind that gets no messages, since the
    /// broker takes what it has queued for a shared socket as written.
    pub fn with_shared_socket(&self) -> Arc<Self> {
        Arc::new(Self {
            paths: self.paths.clone(),
            sockets: self.sockets.clone(),
            restart: self.restart.clone(),
            shared_socket: Some(SharedSocket::default()),
        })
    }

    /// Returns once a broker listens, if there is a way to start one.
    pub fn ensure_broker(&self) -> Result<Found, Error> {
        match &self.restart {
            Some((launch, env)) => spawn::ensure_broker(launch, env),
            None => Ok(Found::Any),
        }
    }

    /// The socket that errors name.
    pub(super) fn socket(&self) -> &Path {
        &self.sockets[0]
    }

    /// The broker is there, and has not answered.
    pub(super) fn busy_error(&self) -> Error {
        if self.socket() == self.paths.socket() && BrokerLock::is_held(&self.paths) {
            return reach::busy_error(self.socket(), &self.paths.pid());
        }
        reach::busy_error(self.last_socket(), &self.paths.host_pid())
    }

    /// Whoever deleted the directory wants no new broker in it.
    pub(super) fn can_restart(&self) -> bool {
        self.restart.is_some() && self.paths.dir().is_dir()
    }

    pub(super) async fn connect(self: Arc<Self>) -> Result<Stream, Error> {
        self.open_stream(Absent::Fail).await
    }

    /// Starts a broker if none runs, and connects.
    pub(super) async fn reconnect(
        self: Arc<Self>,
        pause: Option<Duration>,
    ) -> Result<Stream, Error> {
        if let Some(pause) = pause {
            sleep(pause).await;
        }
        self.open_stream(Absent::Start).await
    }

    async fn open_stream(self: &Arc<Self>, absent: Absent) -> Result<Stream, Error> {
        // Boxed, because thousands of sessions may be waiting for the one that gets to call it.
        let connect = || Box::pin(self.connect_socket(absent));
        let Some(shared) = &self.shared_socket else {
            return connect().await;
        };
        let opened = timeout(BUSY_TIMEOUT, shared.open(connect)).await;
        match opened.map_err(|_| self.busy_error())?? {
            Some(channel) => Ok(channel),
            None => connect().await,
        }
    }

    async fn connect_socket(self: &Arc<Self>, absent: Absent) -> Result<Stream, Error> {
        let mut found = Found::Any;
        if absent == Absent::Start {
            let destination = Arc::clone(self);
            found = tokio::task::spawn_blocking(move || destination.ensure_broker())
                .await
                .map_err(|failure| Code::BrokerStart.error(failure.to_string()))??;
        }
        let connected = timeout(BUSY_TIMEOUT, self.connect_to_first(found)).await;
        connected.map_err(|_| self.busy_error())?
    }

    /// Our broker is waited for as long as it lives, even if its socket turns the connection away. If it was found and
    /// has died since, the next attempt starts another: the host's broker could not resume the session.
    async fn connect_to_first(&self, found: Found) -> Result<Stream, Error> {
        let mut index = 0;
        loop {
            let socket = &self.sockets[index];
            let cause = match transport::connect(socket).await {
                Ok(stream) => return Ok(stream),
                Err(cause) => cause,
            };
            let is_nobody = transport::means_nobody(&cause);
            if is_nobody && *socket == self.paths.socket() && BrokerLock::is_held(&self.paths) {
                sleep(BUSY_PAUSE).await;
            } else if is_nobody && found == Found::Any && socket != self.last_socket() {
                index += 1;
            } else {
                return Err(reach::connect_error(socket, &cause));
            }
        }
    }

    fn last_socket(&self) -> &Path {
        &self.sockets[self.sockets.len() - 1]
    }
}
