//! Becoming the one broker of a directory, and staying that when its files are deleted.

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::socket::{CHECK_INTERVAL, Socket, accept_all};
use super::{Shared, WhenIdle};
use crate::broker;
use crate::error::Error;
use crate::os::broker_lock::BrokerLock;
use crate::os::paths::Paths;
use crate::os::reach;

/// How long a broker waits for one that has the lock and does not listen. It is less than a client waits.
const LOCK_TIMEOUT: Duration = Duration::from_secs(4);
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// The lock on the intercom directory, which the store's thread looks at too.
#[derive(Clone)]
pub struct Directory(Arc<Mutex<BrokerLock>>);

impl Directory {
    /// `None` if another broker has it, and listens.
    pub async fn take(paths: &Paths) -> Result<Option<Self>, Error> {
        let started = Instant::now();
        loop {
            if let Some(lock) = BrokerLock::try_acquire(paths)? {
                return Ok(Some(Self(Arc::new(Mutex::new(lock)))));
            }
            if reach::is_listening(&paths.socket())? {
                return Ok(None);
            }
            if started.elapsed() > LOCK_TIMEOUT {
                return Err(reach::busy_error(&paths.socket(), &paths.pid()));
            }
            sleep(LOCK_PAUSE).await;
        }
    }

    /// False if what is at the directory's path now may be another broker's.
    pub fn is_ours(&self) -> bool {
        self.lock().is_in_place()
    }

    fn lock(&self) -> MutexGuard<'_, BrokerLock> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct OwnSocket {
    paths: Paths,
    socket: Socket,
    /// After the socket, so that it is released once that is gone.
    directory: Directory,
}

impl OwnSocket {
    pub fn listen(paths: &Paths, directory: Directory) -> Result<Self, Error> {
        let socket = Socket::listen(paths.socket(), paths.pid())?;
        socket.write_pid();
        Ok(Self {
            paths: paths.clone(),
            socket,
            directory,
        })
    }

    /// Returns why the broker must exit. Its clients then resume on the one that has taken its place.
    pub(super) async fn serve(&mut self, shared: &Rc<Shared>) -> String {
        loop {
            _ = timeout(
                CHECK_INTERVAL,
                accept_all(Some(&self.socket), broker::Socket::Own, shared),
            )
            .await;
            if let Err(why) = self.restore(shared) {
                return why;
            }
        }
    }

    fn restore(&mut self, shared: &Shared) -> Result<(), String> {
        if !self.directory.is_ours() {
            self.restore_directory(shared)?;
        }
        if !self.socket.is_in_place() {
            tracing::warn!("{} is gone: listening anew", self.paths.socket().display());
            self.socket = Socket::listen(self.paths.socket(), self.paths.pid())
                .map_err(|error| error.to_string())?;
            // The old socket has removed the pid file as it went.
            self.socket.write_pid();
        }
        Ok(())
    }

    fn restore_directory(&mut self, shared: &Shared) -> Result<(), String> {
        let mut broker = shared.broker.borrow_mut();
        if shared.when_idle == WhenIdle::Exit && !broker.has_sessions() {
            return Err("its directory is gone".into());
        }
        let lock = BrokerLock::try_acquire(&self.paths).map_err(|error| error.to_string())?;
        *self.directory.lock() = lock.ok_or("another broker has replaced its directory")?;
        broker.handle_store_lost();
        shared.follow_up(&mut broker, None);
        Ok(())
    }
}
