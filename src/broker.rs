//! The broker as a state machine: frames in, bytes to write out.
//!
//! A driver opens a connection for each socket, hands over its frames one at a time, and writes out whatever
//! [`Broker::poll_ready`] points to.
//!
//! The state is in parts, which are the fields of [`Broker`]. A part has private fields, returns values, and never
//! names the broker. The [`handlers`] join the parts: they are the only other `impl Broker`.

mod answers;
mod brake;
mod claims;
mod connections;
mod envelope;
mod handlers;
mod journal;
mod keys;
mod listing;
mod mailbox;
mod mailboxes;
mod messages;
mod mirror;
mod outcome;
mod pools;
mod receipts;
mod recovery;
mod relays;
mod resolve;
mod sessions;
mod settings;
mod status;
pub mod stored;
mod supervision;
#[cfg(test)]
pub(crate) mod tests;
mod waits;
mod watches;

use uuid::Uuid;

use self::answers::Answers;
use self::brake::Brake;
use self::claims::Claims;
use self::connections::Connections;
pub use self::connections::{ConnectionId, Flow, Socket};
pub use self::journal::History;
use self::journal::Journal;
pub use self::mailbox::IdPrefix;
use self::mailboxes::Mailboxes;
use self::messages::Messages;
use self::mirror::Mirror;
use self::pools::Pools;
use self::receipts::Receipts;
use self::recovery::{RECOVERY_MS, Recovery};
use self::relays::Relays;
use self::sessions::Sessions;
pub use self::settings::Settings;
use self::stored::{Stored, Write};
use self::supervision::Supervision;
use self::waits::WaitGraph;
use self::watches::Watches;
use crate::error::Error;
use crate::time::{Millis, Now};
use crate::wire::frames::Status;
use crate::wire::write::Json;
use crate::wire::{LimitError, json};

/// How long a broker without sessions waits for one.
pub const IDLE_EXIT_MS: Millis = 5000;
/// A review goes through all asks, so deadlines this close together share one.
const REVIEW_STEP_MS: Millis = 50;

/// All routing state.
pub struct Broker {
    settings: Settings,
    connections: Connections,
    sessions: Sessions,
    mailboxes: Mailboxes,
    messages: Messages,
    waits: WaitGraph,
    pools: Pools,
    claims: Claims,
    brake: Brake,
    watches: Watches,
    supervision: Supervision,
    receipts: Receipts,
    recovery: Recovery,
    relays: Relays,
    mirror: Mirror,
    answers: Answers,
    journal: Journal,
    /// The new messages for the human, until the driver takes them.
    alerts: Vec<Json>,
    /// When asks, and the receipts that absent sessions owe, are next reviewed.
    review_at: Option<Millis>,
    last_departure: Millis,
    new_id: Box<dyn FnMut() -> Uuid>,
}

impl Broker {
    /// A broker that starts from what the store holds, and takes ids and nonces from `new_id`.
    pub fn new(
        settings: Settings,
        stored: Result<Stored, Error>,
        new_id: Box<dyn FnMut() -> Uuid>,
        now: Now,
    ) -> Self {
        let problem = stored.as_ref().err().cloned();
        let mut stored = stored.unwrap_or_default();
        let resumes_until = now.steady + RECOVERY_MS;
        let messages = Messages::new(&settings, &mut stored, problem, resumes_until, now);
        let mut broker = Self {
            connections: Connections::default(),
            sessions: Sessions::default(),
            pools: Pools::new(&stored, |pool| messages.count(pool) > 0, now),
            claims: Claims::new(&stored, settings.holds_mail(), resumes_until),
            brake: Brake::new(settings.loop_limit),
            watches: Watches::default(),
            alerts: Vec::new(),
            messages,
            mailboxes: Mailboxes::new(&settings, stored.mailboxes),
            waits: WaitGraph::default(),
            supervision: Supervision::default(),
            receipts: Receipts::default(),
            recovery: Recovery::default(),
            relays: Relays::default(),
            mirror: Mirror::default(),
            answers: Answers::default(),
            journal: Journal::new(&settings),
            review_at: None,
            last_departure: now.steady,
            new_id,
            settings,
        };
        broker.handle_timeout(now);
        broker
    }

    /// Connections are accepted from now on. Loading the store can be slow, so the time to resume starts again here.
    pub fn start_serving(&mut self, now: Now) {
        let resumes_until = now.steady + RECOVERY_MS;
        self.messages.await_resumes(resumes_until);
        self.claims.await_resumes(resumes_until);
        self.last_departure = now.steady;
    }

    /// A new connection to the host's socket.
    pub fn open(&mut self) -> ConnectionId {
        self.open_at(Socket::Host)
    }

    /// A new connection.
    pub fn open_at(&mut self, socket: Socket) -> ConnectionId {
        let connection = self.connections.open();
        self.connections.set_socket(connection, socket);
        connection
    }

    /// One payload from a connection.
    pub fn handle_frame(&mut self, connection: ConnectionId, payload: &[u8], now: Now) -> Flow {
        if let Some(wait) = self.connections.must_wait(connection, now) {
            return wait;
        }
        let flow = match self.dispatch(connection, &json::decode(payload), now) {
            Ok(flow) => flow,
            Err(error) => self.close(connection, &error, now),
        };
        self.connections.note_flow(connection, flow, now);
        self.watches.note_change(now);
        self.follow_changes(now);
        flow
    }

    /// A connection has announced a frame that is too large to read.
    pub fn handle_oversized(
        &mut self,
        connection: ConnectionId,
        error: LimitError,
        now: Now,
    ) -> Flow {
        let error = handlers::ProtocolError::Refused(error.into());
        let flow = self.close(connection, &error, now);
        self.follow_changes(now);
        flow
    }

    /// Whether frames for a connection wait for the store or for a recipient. Its end should wait too, until it is next ready.
    pub fn awaits_store(&self, connection: ConnectionId) -> bool {
        self.answers.has_send_of(connection) || self.connections.is_stopped(connection)
    }

    /// A connection will bring no more frames.
    pub fn handle_end(&mut self, connection: ConnectionId, now: Now) {
        self.leave(connection, sessions::Departure::ConnectionLost, now);
        self.watches.note_change(now);
        self.follow_changes(now);
    }

    /// Forgets a connection that has ended, and whatever was still queued for it.
    pub fn release(&mut self, connection: ConnectionId) {
        self.connections.release(connection);
    }

    /// The next connection that has new output, or whose wait is over.
    pub fn poll_ready(&mut self) -> Option<ConnectionId> {
        self.connections.poll_ready()
    }

    /// The bytes to write to a connection next; empty if there are none.
    pub fn output(&self, connection: ConnectionId) -> &[u8] {
        self.connections.output(connection)
    }

    /// This many bytes of `output` have been written.
    pub fn handle_written(&mut self, connection: ConnectionId, bytes: usize, now: Now) {
        self.connections.advance(connection, bytes, now);
        self.ack_written(connection, now);
        self.follow_changes(now);
    }

    /// A write has failed. The driver drops the rest of the output through [`Self::handle_written`], and no message in
    /// it counts as having arrived.
    pub fn handle_write_failure(&mut self, connection: ConnectionId) {
        self.connections.close_for_writing(connection);
    }

    /// The next batch of writes for the store. There is none until the last has been reported on.
    pub fn take_writes(&mut self) -> Option<Vec<Write>> {
        let is_due = self.mailboxes.has_writes()
            || self.messages.has_writes()
            || self.claims.has_writes()
            || self.pools.has_writes();
        if !is_due || !self.messages.is_store_idle() {
            return None;
        }
        Some(self.start_batch())
    }

    /// The store has committed, or failed to commit, its batch.
    pub fn handle_stored(&mut self, outcome: Result<(), Error>, now: Now) {
        self.on_stored(outcome, now);
        self.follow_changes(now);
    }

    /// The store has been deleted, so all that it had is written again.
    pub fn handle_store_lost(&mut self) {
        self.messages.save_all_again();
        self.claims.save_all();
        self.pools.save_all();
    }

    /// The last batch, which has all that the next broker should know. Output no longer waits for the store.
    pub fn take_last_writes(&mut self) -> Vec<Write> {
        self.messages.save_all();
        self.connections.clear_stops(|_| true);
        self.start_batch()
    }

    fn start_batch(&mut self) -> Vec<Write> {
        let mut writes = self.mailboxes.take_writes();
        writes.append(&mut self.pools.take_writes());
        writes.append(&mut self.claims.take_writes());
        writes.append(&mut self.messages.start_batch());
        writes
    }

    /// What is known of each message, in no order.
    pub fn statuses(&self) -> impl Iterator<Item = Status<'_>> {
        self.messages
            .all()
            .map(|record| status::describe(record, &self.sessions, &self.messages))
    }

    /// The history's new lines, unless it is off.
    pub fn history(&mut self) -> Option<&mut History> {
        self.journal.pending()
    }

    /// The messages that have come for the human since the last time, each as `{from, message}`.
    pub fn take_alerts(&mut self) -> Vec<Json> {
        std::mem::take(&mut self.alerts)
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_timeout(&self) -> Option<Millis> {
        let deadlines = [
            self.review_at,
            self.connections.broadcasts_due_at(),
            self.messages.deadline(),
            self.answers.deadline(),
            self.claims.deadline(),
            self.watches.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Sends the broadcasts, stores the messages, and ends the asks and the mail, whose time is up.
    pub fn handle_timeout(&mut self, now: Now) {
        let is_due = |deadline: Option<Millis>| deadline.is_some_and(|time| time <= now.steady);
        if is_due(self.connections.broadcasts_due_at()) {
            self.connections.flush_broadcasts(now);
        }
        if is_due(self.review_at) {
            self.review_at = None;
            self.review_asks(now);
            self.send_all_receipts(now);
        }
        self.review_messages(now);
        self.messages.handle_timeout(now);
        self.review_claims(now);
        self.follow_changes(now);
        self.review_watches(now);
    }

    /// Whether any session is registered.
    pub fn has_sessions(&self) -> bool {
        !self.sessions.is_empty()
    }

    /// When to exit, unless a session registers first. Mail that the store has failed to take keeps the broker running.
    pub fn idle_deadline(&self) -> Option<Millis> {
        if self.has_sessions() || self.messages.has_unsaved_mail() {
            return None;
        }
        Some(self.last_departure + IDLE_EXIT_MS)
    }

    /// Makes sure that there is a review by this time, or a moment later.
    fn review_by(&mut self, time: Millis) {
        let time = time.saturating_add(REVIEW_STEP_MS - 1) / REVIEW_STEP_MS * REVIEW_STEP_MS;
        self.review_at = Some(self.review_at.map_or(time, |set| set.min(time)));
    }
}
