//! The socket at which the hosts' own clients look for a broker. This broker serves it if it is free and the host is
//! not too new, and has another broker that is there mirrored.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Shared;
use super::mirror_process::MirrorProcess;
use super::other_broker::{self, Occupant};
use super::own_socket::Directory;
use super::socket::{CHECK_INTERVAL, Socket, accept_all};
use crate::broker;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::files::{self, FileId};
use crate::os::paths::Paths;
use crate::os::{reach, spawn, transport};

/// The wait before a broker that could not be mirrored is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Our broker of an earlier release has the host's socket, and with it the store.
pub struct EarlierRelease;

/// A broker that can be mirrored.
struct Other {
    socket: PathBuf,
    file: Option<FileId>,
}

pub struct HostSocket {
    env: Environment,
    paths: Paths,
    served: Option<Socket>,
    other: Option<Other>,
    mirror: MirrorProcess,
    /// Until then, nothing is asked of another broker.
    paused_until: Instant,
    /// The last failure that was logged.
    problem: Option<Error>,
    directory: Directory,
}

impl HostSocket {
    /// Fails if whatever has the socket does not say who it is: it might be using the store.
    pub async fn open(
        env: &Environment,
        directory: Directory,
    ) -> Result<Result<Self, EarlierRelease>, Error> {
        let mut host = Self {
            env: env.clone(),
            paths: Paths::of(env),
            served: None,
            other: None,
            mirror: MirrorProcess::default(),
            paused_until: Instant::now(),
            problem: None,
            directory,
        };
        match host.look().await {
            Occupant::EarlierRelease => Ok(Err(EarlierRelease)),
            Occupant::Silent => Err(reach::busy_error(
                &host.paths.host_socket(),
                &host.paths.host_pid(),
            )),
            _ => Ok(Ok(host)),
        }
    }

    /// Whoever waits for the pid file connects next, so it is written once both sockets listen.
    pub fn write_pid(&self) {
        if let Some(socket) = &self.served {
            socket.write_pid();
        }
    }

    pub fn has_other_broker(&self) -> bool {
        self.other.is_some()
    }

    pub(super) async fn serve(&mut self, shared: &Rc<Shared>) -> EarlierRelease {
        loop {
            tokio::select! {
                () = accept_all(self.served.as_ref(), broker::Socket::Host, shared) => {}
                () = sleep(CHECK_INTERVAL) => {}
                () = shared.check_host_socket.notified() => {}
            }
            if let Err(earlier) = self.check(shared).await {
                return earlier;
            }
        }
    }

    async fn check(&mut self, shared: &Shared) -> Result<(), EarlierRelease> {
        if let Some(frame) = shared.broker.borrow_mut().take_newer_host() {
            tracing::warn!("a newer host has sent {frame}: leaving its socket to it");
            leave_to_host(&self.paths);
        }
        if self.served.is_some() && self.paths.newer_host().exists() {
            self.served = None;
        }
        self.served.take_if(|socket| !socket.is_in_place());

        if let Some(status) = self.mirror.poll_exit() {
            self.other = None;
            if !status.success() {
                self.paused_until = Instant::now() + RETRY_PAUSE;
            }
        }
        let is_mirrored = self.mirror.is_running() || shared.broker.borrow().has_mirror();
        if is_mirrored {
            return Ok(());
        }
        self.other
            .take_if(|other| FileId::at(&other.socket) != other.file);
        if self.other.is_none() && self.paused_until <= Instant::now() && self.directory.is_ours() {
            let was_served = self.served.is_some();
            if self.look().await == Occupant::EarlierRelease {
                return Err(EarlierRelease);
            }
            if !was_served {
                self.write_pid();
            }
        }

        let mut broker = shared.broker.borrow_mut();
        broker.set_other_broker(self.has_other_broker());
        if broker.wants_mirror()
            && let Some(other) = &self.other
            && let Err(problem) = self.mirror.start(&other.socket, &self.env)
        {
            self.report(problem);
            self.other = None;
            self.paused_until = Instant::now() + RETRY_PAUSE;
            broker.set_other_broker(false);
        }
        shared.follow_up(&mut broker, None);
        Ok(())
    }

    /// Takes the host's socket if it is free, and finds another broker. Returns who had the socket.
    async fn look(&mut self) -> Occupant {
        for socket in self.paths.moved_host_sockets(&self.env) {
            if other_broker::is_private(&socket) && self.other.is_none() {
                self.identify(&socket).await;
            }
        }
        if self.served.is_some() {
            return Occupant::Nobody;
        }
        let occupant = self.identify(&self.paths.host_socket()).await;
        if occupant == Occupant::Nobody
            && !self.paths.newer_host().exists()
            && let Err(problem) = self.take()
        {
            self.report(problem);
        }
        occupant
    }

    async fn identify(&mut self, socket: &Path) -> Occupant {
        let file = FileId::at(socket);
        if cfg!(unix) && file.is_none() {
            return Occupant::Nobody;
        }
        let occupant = other_broker::identify(socket).await;
        match occupant {
            Occupant::Host | Occupant::NewerHost => {
                let socket = socket.into();
                self.other.get_or_insert(Other { socket, file });
            }
            Occupant::Silent | Occupant::Stranger => {
                self.paused_until = Instant::now() + RETRY_PAUSE;
            }
            Occupant::Nobody | Occupant::EarlierRelease => {}
        }
        if occupant == Occupant::NewerHost {
            leave_to_host(&self.paths);
        }
        occupant
    }

    fn take(&mut self) -> Result<(), Error> {
        let socket = self.paths.host_socket();
        let guard_path = self.paths.socket_guard();
        let guard = files::open_guard(&guard_path)?;
        guard.lock().map_err(Error::at("lock", &guard_path))?;
        let is_taken = transport::probe(&socket).map_err(Error::at("connect to", &socket))?;
        if !is_taken && other_broker::is_proven_dead(&self.paths) {
            self.served = Some(Socket::listen(socket, self.paths.host_pid())?);
        }
        Ok(())
    }

    fn report(&mut self, problem: Error) {
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!("{problem}");
            self.problem = Some(problem);
        }
    }
}

/// Has this broker and all later ones leave the host's socket alone.
pub fn leave_to_host(paths: &Paths) {
    let path = paths.newer_host();
    let text =
        "While this file exists, intercom-native leaves broker.sock to the host's own broker.\n";
    if !path.exists()
        && let Err(error) = std::fs::write(&path, text)
    {
        tracing::warn!("{}", Error::at("write", &path)(error));
    }
}

/// A broker that finds ours running may have been started by a host's client, which takes an exit for a failure until
/// it has seen the host's socket listen.
pub async fn await_served(paths: &Paths) {
    let started = Instant::now();
    if paths.newer_host().exists() || reach::is_host_socket_served(paths) {
        return;
    }
    while !reach::is_host_socket_served(paths) && started.elapsed() < 4 * CHECK_INTERVAL {
        sleep(spawn::POLL_INITIAL).await;
    }
    sleep(2 * spawn::POLL_MAX).await;
}
