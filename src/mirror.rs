//! What `intercom mirror` runs: it joins our broker with another that has the host's socket.
//!
//! It is an ordinary client of both, and sends the other only the reference's frames. Each session of one broker gets a
//! proxy session at the other. A message to a proxy session is sent on by its sender's proxy session at the other broker.
//!
//! | Part | Job |
//! |---|---|
//! | `rosters` | decides, from the two brokers' listings, which sessions each is shown |
//! | `side` | keeps the proxy sessions at one broker |
//! | `messages` | passes messages on, or tells their senders why not |

mod messages;
mod rosters;
mod side;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::TryLockError;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::rosters::Rosters;
use self::side::{Broker, Process, ProxySession, Side};
use crate::address::group;
use crate::driver::Destination;
use crate::driver::async_client::{AsyncClient, Scope, SessionInfo};
use crate::error::Error;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::os::{clock, files};
use crate::server::OBSERVER;

/// How often both brokers are listed. The other broker reports changes only in groups where it has a proxy session.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// How long an ending mirror goes on passing on what the other broker has called delivered.
const FINAL_WAIT: Duration = Duration::from_secs(5);

struct Mirror {
    paths: Paths,
    process: Process,
    /// The sessions through which the two brokers are listed.
    our_observer: AsyncClient,
    host_observer: AsyncClient,
    ours: Rc<Side>,
    host: Rc<Side>,
    rosters: RefCell<Rosters>,
    sync_wanted: Rc<Notify>,
    syncs_started: Cell<u64>,
    syncs_finished: watch::Sender<u64>,
}

/// Runs until the other broker goes, or there is nobody to mirror. Returns at once if another mirror runs.
pub async fn run(env: &Environment, socket: &Path) -> Result<(), Error> {
    let paths = Paths::of(env);
    // Two mirrors would mirror each other's proxy sessions.
    let guard = files::open_guard(&paths.mirror_guard())?;
    match guard.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(()),
        Err(TryLockError::Error(error)) => {
            return Err(Error::at("lock", &paths.mirror_guard())(error));
        }
    }
    let (opened, mut sessions) = mpsc::unbounded_channel();
    let mirror = Rc::new(Mirror::connect(env, socket, opened).await?);
    tracing::info!(pid = std::process::id(), "mirroring {}", socket.display());

    let mut from_ours = JoinSet::new();
    let mut from_host = JoinSet::new();
    let carry_all = async {
        while let Some(session) = sessions.recv().await {
            let tasks = match session.broker {
                Broker::Ours => &mut from_ours,
                Broker::Host => &mut from_host,
            };
            while tasks.try_join_next().is_some() {}
            tasks.spawn_local(messages::carry(Rc::clone(&mirror), session));
        }
    };
    tokio::select! {
        outcome = mirror.keep_in_sync() => outcome?,
        () = mirror.host_observer.closed() => {}
        () = carry_all => {}
    }

    // Our broker holds again what has not been passed on. The other broker has let go of its messages.
    from_ours.abort_all();
    mirror.syncs_finished.send_replace(u64::MAX);
    _ = timeout(FINAL_WAIT, async {
        mirror.host.close().await;
        from_host.join_all().await;
        mirror.ours.close().await;
        mirror.our_observer.close().await;
    })
    .await;
    Ok(())
}

impl Mirror {
    async fn connect(
        env: &Environment,
        socket: &Path,
        opened: mpsc::UnboundedSender<Rc<ProxySession>>,
    ) -> Result<Self, Error> {
        let paths = Paths::of(env);
        let process = Process {
            pid: std::process::id(),
            started_at: clock::now().unix,
        };
        let session = SessionInfo {
            name: Some(OBSERVER.into()),
            group: OBSERVER.into(),
            model: "intercom mirror".into(),
            status: Some("takes no messages".into()),
            pid: process.pid,
            started_at: process.started_at,
            ..SessionInfo::default()
        };
        let host_observer =
            AsyncClient::open_unlisted(&Destination::at(&paths, socket), &session).await?;
        // pi's broker has no groups, and lists all sessions whichever is asked for.
        let usual_group = host_observer.list_group(group::DEFAULT).await?;
        let has_groups = usual_group.iter().all(|row| row.id != host_observer.id);
        let our_observer = AsyncClient::open_mirror(env, &session).await?;

        let sync_wanted = Rc::<Notify>::default();
        let side = |broker, observer: &AsyncClient| {
            let destination = Arc::clone(&observer.destination);
            Side::new(
                broker,
                destination,
                process,
                opened.clone(),
                Rc::clone(&sync_wanted),
            )
        };
        Ok(Self {
            ours: side(Broker::Ours, &our_observer),
            host: side(Broker::Host, &host_observer),
            paths,
            process,
            our_observer,
            host_observer,
            rosters: RefCell::new(Rosters::new(has_groups)),
            sync_wanted,
            syncs_started: Cell::new(0),
            syncs_finished: watch::Sender::new(0),
        })
    }

    fn side(&self, broker: Broker) -> &Rc<Side> {
        match broker {
            Broker::Ours => &self.ours,
            Broker::Host => &self.host,
        }
    }

    /// Returns when there is nobody to mirror.
    async fn keep_in_sync(&self) -> Result<(), Error> {
        loop {
            let number = self.syncs_started.get() + 1;
            self.syncs_started.set(number);
            // A broker that does not answer is taken to have the sessions that it had.
            if self.sync().await.is_ok() && self.rosters.borrow().is_empty() {
                return Ok(());
            }
            self.our_observer.report_synced();
            self.syncs_finished.send_replace(number);
            tokio::select! {
                changed = self.our_observer.changed() => changed?,
                () = self.sync_wanted.notified() => {}
                () = sleep(SYNC_INTERVAL) => {}
            }
        }
    }

    async fn sync(&self) -> Result<(), Error> {
        let our_rows = self.our_observer.list(Scope::AllGroups).await?;
        let groups = self.rosters.borrow().groups(&our_rows);
        let mut host_rows = BTreeMap::new();
        for group in groups {
            let mut rows = self.host_observer.list_group(&group).await?;
            rows.retain(|row| !self.process.has(row));
            host_rows.insert(group, rows);
        }
        {
            let mut rosters = self.rosters.borrow_mut();
            rosters.update(our_rows, host_rows, clock::now());
            self.ours.show(rosters.of(Broker::Host));
            self.host.show(rosters.of(Broker::Ours));
        }
        self.ours.all_opened().await;
        Ok(())
    }

    /// Waits until the rosters and the proxy sessions are as new as this call.
    async fn sync_now(&self) {
        let wanted = self.syncs_started.get() + 1;
        self.sync_wanted.notify_one();
        let mut finished = self.syncs_finished.subscribe();
        _ = finished.wait_for(|&number| number >= wanted).await;
    }
}
