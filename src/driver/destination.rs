//! Finding a broker, and starting one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::spawn::{self, Launch};
use crate::os::transport::{self, Stream};

/// Where a broker is.
pub struct Destination {
    /// The broker's files.
    pub paths: Paths,
    socket: PathBuf,
    restart: Option<(Launch, Environment)>,
}

impl Destination {
    /// The broker of an environment. `launch` starts another when it goes; without one, that ends the session.
    pub fn new(env: &Environment, launch: Option<Launch>) -> Arc<Self> {
        let paths = Paths::of(env);
        Arc::new(Self {
            socket: paths.socket(),
            paths,
            restart: launch.map(|launch| (launch, env.clone())),
        })
    }

    /// Returns once a broker listens, if there is a way to start one.
    pub fn ensure_broker(&self) -> Result<(), Error> {
        match &self.restart {
            Some((launch, env)) => spawn::ensure_broker(launch, env),
            None => Ok(()),
        }
    }

    pub(super) fn socket(&self) -> &Path {
        &self.socket
    }

    /// Whoever deleted the directory wants no broker in it.
    pub(super) fn can_restart(&self) -> bool {
        self.restart.is_some() && self.paths.dir().is_dir()
    }

    pub(super) async fn connect(self: Arc<Self>) -> Result<Stream, Error> {
        let connected = transport::connect(&self.socket).await;
        connected.map_err(|error| Error::syscall("connect", &self.socket, &error))
    }

    /// Starts a broker if none runs, and connects.
    pub(super) async fn reconnect(
        self: Arc<Self>,
        pause: Option<Duration>,
    ) -> Result<Stream, Error> {
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        let destination = Arc::clone(&self);
        tokio::task::spawn_blocking(move || destination.ensure_broker())
            .await
            .map_err(|failure| Code::BrokerStart.error(failure.to_string()))??;
        self.connect().await
    }
}
