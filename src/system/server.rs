//! Runs a [`Broker`] on a real socket, on one thread.

mod link;
mod tenancy;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use interprocess::local_socket::traits::tokio::Listener as _;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use uuid::Uuid;

use self::tenancy::Tenancy;
use super::clock;
use super::paths::Paths;
use super::transport::Listener;
use crate::broker::{Broker, Settings};
use crate::error::Error;

/// How long an exiting broker goes on writing what it has called delivered.
const FINAL_FLUSH: Duration = Duration::from_secs(1);
/// The pause after a failed accept, which usually means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// What the tasks of all connections share.
struct Hub {
    broker: RefCell<Broker>,
    /// Each link's task, by the link's index.
    wakers: RefCell<Vec<Waker>>,
    became_idle: Notify,
    is_stopping: Cell<bool>,
}

/// Serves until `stop` is ready or, unless `keep_alive`, until no session has been there for a while.
/// Returns at once if another broker is listening. Must run in a local runtime.
pub async fn run(paths: &Paths, settings: Settings, keep_alive: bool, stop: impl Future) -> Result<(), Error> {
    let Some((tenancy, listener)) = Tenancy::take(paths)? else {
        tracing::info!("another broker is listening on {}", paths.socket().display());
        return Ok(());
    };
    let hub = Rc::new(Hub {
        broker: RefCell::new(Broker::new(settings, Box::new(Uuid::new_v4), clock::now())),
        wakers: RefCell::default(),
        became_idle: Notify::new(),
        is_stopping: Cell::new(false),
    });
    tracing::info!(pid = std::process::id(), version = env!("CARGO_PKG_VERSION"), "listening");

    let mut links = JoinSet::new();
    let why = tokio::select! {
        never = accept(&listener, &hub, &mut links) => never,
        () = idle(&hub), if !keep_alive => "no sessions",
        _ = stop => "signal",
    };
    drop((tenancy, listener));
    tracing::info!("exiting: {why}");
    hub.is_stopping.set(true);
    hub.wakers.borrow().iter().for_each(Waker::wake_by_ref);
    if timeout(FINAL_FLUSH, links.join_all()).await.is_err() {
        tracing::warn!("a session had not read all that was queued for it");
    }
    Ok(())
}

async fn accept(listener: &Listener, hub: &Rc<Hub>, links: &mut JoinSet<()>) -> &'static str {
    let mut is_failing = false;
    loop {
        let accepted = listener.accept().await;
        while links.try_join_next().is_some() {}
        match (std::mem::replace(&mut is_failing, accepted.is_err()), accepted) {
            (_, Ok(stream)) => drop(links.spawn_local(link::serve(Rc::clone(hub), stream))),
            (was_failing, Err(error)) => {
                if !was_failing {
                    tracing::warn!("cannot accept connections: {error}");
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

async fn idle(hub: &Hub) {
    loop {
        let deadline = hub.broker.borrow().idle_deadline();
        match deadline {
            Some(deadline) if deadline <= clock::now().steady => return,
            Some(deadline) => sleep_until(clock::instant(deadline)).await,
            None => hub.became_idle.notified().await,
        }
    }
}
