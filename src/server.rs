//! Runs a [`Broker`] on real sockets, on one thread.

mod alerts;
pub mod config;
mod connection;
mod heap;
pub mod history;
mod host_socket;
mod mirror_process;
mod other_broker;
mod own_command;
mod own_socket;
mod socket;
pub mod store;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use uuid::Uuid;

use self::alerts::Alerts;
use self::heap::Heap;
use self::host_socket::HostSocket;
pub use self::host_socket::leave_to_host;
pub use self::other_broker::OBSERVER;
use self::own_socket::{Directory, OwnSocket};
use self::store::Store;
use crate::broker::{Broker, ConnectionId, Settings};
use crate::error::Error;
use crate::os::clock;
use crate::os::environment::Environment;
use crate::os::paths::Paths;
use crate::time::Millis;

/// How long an exiting broker goes on writing what it has called delivered.
const FINAL_FLUSH: Duration = Duration::from_secs(1);
const EARLIER_RELEASE: &str = "another broker is listening, of an earlier release";

/// Lines of the journal gather for this long, or up to this size, so that its thread is not woken for each.
const HISTORY_PAUSE: Duration = Duration::from_millis(50);
const HISTORY_BATCH_BYTES: usize = 192 * 1024;

/// What the broker does once no session has been connected for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenIdle {
    /// The broker exits. The next client starts a new one.
    Exit,
    /// The broker runs until it is told to stop.
    KeepAlive,
}

/// What the tasks of all connections share.
struct Shared {
    broker: RefCell<Broker>,
    /// Each connection's task, by the connection's index.
    wakers: RefCell<Vec<Waker>>,
    connections: RefCell<JoinSet<()>>,
    /// Whether the last accept failed.
    cannot_accept: Cell<bool>,
    /// Tells the `HostSocket` that the broker has news for it.
    check_host_socket: Notify,
    store: Store,
    history: Option<history::Writer>,
    /// Tells `pace_history` that there are lines.
    has_history: Notify,
    alerts: Alerts,
    heap: Heap,
    /// The deadline that `keep_time` waits for.
    alarm_at: Cell<Option<Millis>>,
    /// Tells `keep_time` of a deadline before `alarm_at`.
    reschedule: Notify,
    when_idle: WhenIdle,
    is_stopping: Cell<bool>,
}

impl Shared {
    /// Acts on what the broker has just done. The connection in `running` needs no waking.
    fn follow_up(&self, broker: &mut Broker, running: Option<ConnectionId>) {
        let wakers = self.wakers.borrow();
        while let Some(ready) = broker.poll_ready() {
            if Some(ready) != running {
                wakers[ready.index()].wake_by_ref();
            }
        }
        if let Some(writes) = broker.take_writes() {
            self.store.submit(writes);
        }
        if let Some(history) = broker.history()
            && !history.lines.is_empty()
        {
            if history.is_urgent || history.lines.len() >= HISTORY_BATCH_BYTES {
                self.write_history(broker);
            } else {
                self.has_history.notify_one();
            }
        }
        for alert in broker.take_alerts() {
            self.alerts.add(alert);
        }
        if broker.has_met_newer_host() || broker.wants_mirror() {
            self.check_host_socket.notify_one();
        }
        if let Some(due) = self.next_deadline(broker)
            && self.alarm_at.get().is_none_or(|set| due < set)
        {
            self.reschedule.notify_one();
        }
    }

    fn write_history(&self, broker: &mut Broker) {
        if let Some(writer) = &self.history
            && let Some(history) = broker.history()
            && !history.lines.is_empty()
        {
            writer.submit(&mut history.lines);
            history.is_urgent = false;
        }
    }

    fn idle_deadline(&self, broker: &Broker) -> Option<Millis> {
        match self.when_idle {
            WhenIdle::Exit => broker.idle_deadline(),
            WhenIdle::KeepAlive => None,
        }
    }

    fn next_deadline(&self, broker: &Broker) -> Option<Millis> {
        match (self.idle_deadline(broker), broker.poll_timeout()) {
            (Some(idle), Some(timeout)) => Some(idle.min(timeout)),
            (idle, timeout) => idle.or(timeout),
        }
    }
}

/// Serves until `stop` is ready or, with [`WhenIdle::Exit`], until no session has been there for a while.
/// Returns at once if another broker is listening. Must run in a local runtime.
pub async fn run(
    env: &Environment,
    settings: Settings,
    when_idle: WhenIdle,
    stop: impl Future,
) -> Result<(), Error> {
    let paths = &Paths::of(env);
    let Some(directory) = Directory::take(paths).await? else {
        tracing::info!(
            "another broker is listening on {}",
            paths.socket().display()
        );
        host_socket::await_served(paths).await;
        return Ok(());
    };
    // The host's socket comes first: a program that has started a broker may connect to either.
    let Ok(mut host_socket) = HostSocket::open(env, directory.clone()).await? else {
        tracing::info!("{EARLIER_RELEASE}");
        return Ok(());
    };
    let mut own_socket = OwnSocket::listen(paths, directory.clone())?;
    host_socket.write_pid();
    let stored = if settings.holds_mail() {
        store::load(&paths.mail(), clock::now())
    } else {
        Ok(Default::default())
    };
    match &stored {
        Err(problem) => tracing::warn!("{problem}"),
        Ok(stored) if stored.unreadable > 0 => {
            tracing::warn!(
                "{} messages in {} cannot be read, and are left there",
                stored.unreadable,
                paths.mail().display()
            );
        }
        Ok(_) => {}
    }
    let holds_mail = settings.holds_mail();
    let (store, mut outcomes) =
        Store::start(paths.mail(), stored.is_ok(), move || directory.is_ours())?;
    let history = if settings.history_bytes > 0 {
        Some(history::Writer::start(paths, settings.history_bytes)?)
    } else {
        None
    };
    let shared = Rc::new(Shared {
        history,
        has_history: Notify::new(),
        alerts: Alerts::default(),
        heap: Heap::default(),
        broker: RefCell::new(Broker::new(
            settings,
            stored,
            Box::new(Uuid::new_v4),
            clock::now(),
        )),
        wakers: RefCell::default(),
        connections: RefCell::default(),
        cannot_accept: Cell::new(false),
        check_host_socket: Notify::new(),
        store,
        alarm_at: Cell::new(None),
        reschedule: Notify::new(),
        when_idle,
        is_stopping: Cell::new(false),
    });
    let has_other_broker = host_socket.has_other_broker();
    shared
        .broker
        .borrow_mut()
        .set_other_broker(has_other_broker);
    shared.broker.borrow_mut().start_serving(clock::now());
    tracing::info!(
        pid = std::process::id(),
        version = env!("CARGO_PKG_VERSION"),
        "listening"
    );

    let why: String = tokio::select! {
        why = own_socket.serve(&shared) => why,
        _ = host_socket.serve(&shared) => EARLIER_RELEASE.into(),
        never = pace_history(&shared) => never.into(),
        never = shared.alerts.announce(env) => never.into(),
        never = shared.heap.keep_small() => never.into(),
        () = keep_time(&shared) => "no sessions".into(),
        () = report_stored(&shared, &mut outcomes) => "the store has stopped".into(),
        _ = stop => "signal".into(),
    };
    // The next broker reads the store as soon as it has the lock, which goes with the sockets.
    let last_writes = shared.broker.borrow_mut().take_last_writes();
    if holds_mail && !last_writes.is_empty() {
        shared.store.submit(last_writes);
    }
    shared.store.finish();
    shared.write_history(&mut shared.broker.borrow_mut());
    if let Some(writer) = &shared.history {
        writer.finish();
    }
    drop(host_socket);
    drop(own_socket);
    tracing::info!("exiting: {why}");
    shared.alerts.hand_over(env).await;
    shared.is_stopping.set(true);
    for waker in shared.wakers.borrow().iter() {
        waker.wake_by_ref();
    }
    let connections = shared.connections.take();
    if timeout(FINAL_FLUSH, connections.join_all()).await.is_err() {
        tracing::warn!("a session had not read all that was queued for it");
    }
    Ok(())
}

/// Returns when the broker has been idle for long enough.
async fn keep_time(shared: &Shared) {
    loop {
        let deadline = {
            let mut broker = shared.broker.borrow_mut();
            let now = clock::now();
            if shared
                .idle_deadline(&broker)
                .is_some_and(|deadline| deadline <= now.steady)
            {
                return;
            }
            broker.handle_timeout(now);
            shared.alarm_at.set(shared.next_deadline(&broker));
            shared.follow_up(&mut broker, None);
            shared.alarm_at.get()
        };
        tokio::select! {
            () = sleep_until(clock::instant(deadline.unwrap_or(Millis::MAX))) => {}
            () = shared.reschedule.notified() => {}
        }
    }
}

async fn pace_history(shared: &Shared) -> &'static str {
    loop {
        shared.has_history.notified().await;
        shared.write_history(&mut shared.broker.borrow_mut());
        sleep(HISTORY_PAUSE).await;
    }
}

async fn report_stored(shared: &Shared, outcomes: &mut UnboundedReceiver<store::Outcome>) {
    while let Some(outcome) = outcomes.recv().await {
        let mut broker = shared.broker.borrow_mut();
        broker.handle_stored(outcome, clock::now());
        shared.follow_up(&mut broker, None);
    }
}
