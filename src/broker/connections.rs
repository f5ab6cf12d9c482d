//! What waits to be written to each connection, and what happens when one falls behind.
//!
//! A slow reader is never dropped: an agent's event loop can block for minutes inside a tool. Instead each kind
//! of output has its own bound, so that a flood of one kind cannot crowd out another.

mod broadcast;
mod delay;
mod id;
mod output;
mod stops;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::Bytes;
use slab::Slab;

use self::broadcast::{BroadcastBatch, LARGE_GROUP};
use self::delay::Unwritten;
pub use self::id::{ByConnection, ConnectionId};
use self::output::Output;
pub use self::stops::Until;
use crate::time::{Millis, Now};
use crate::wire::frames::{MessageFrame, MessageText};
use crate::wire::write::{Json, ToJson};
use crate::wire::{MIB, pi};

/// With this much unread, a connection takes no more messages.
pub const MAX_UNREAD_BYTES: usize = 32 * MIB;
/// The same, with what its process has taken from the socket and not read.
const MAX_UNACKED_BYTES: usize = 40 * MIB;
/// With this much of its own answers unread, a connection's requests wait.
const MAX_ANSWER_BYTES: usize = 8 * MIB;
/// With this much of broadcasts unread, a connection misses further ones.
const MAX_BROADCAST_BYTES: usize = 4 * MIB;
/// A connection that has read nothing for this long has stopped reading.
pub const STALL_MS: Millis = 1000;

/// What the driver does after handing over a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Go on to the next frame.
    Next,
    /// The frame is not consumed. Hand it over again when the connection is next ready, or at this time.
    Wait(Option<Millis>),
    /// Read no more. Write what is queued, then close.
    Close,
}

/// Which frames a connection's client knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// Those of `@bastani/intercom`. Every client is taken for this until a frame shows otherwise.
    #[default]
    Reference,
    /// Those of pi-intercom, whose client hangs up on much that others take. Its output passes [`pi::fit`].
    Pi,
    /// Those of our own client, which resumes and gives receipts.
    Native,
}

/// Which of the broker's sockets a connection came to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Socket {
    /// The one at which the hosts' own clients look for a broker.
    #[default]
    Host,
    /// The one that only our broker has.
    Own,
}

/// Whether a connection can take a message.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Free,
    /// It is full but reading, so the sender waits.
    Soon(Flow),
    Stalled,
}

#[derive(Default)]
struct Connection {
    socket: Socket,
    dialect: Dialect,
    output: Output,
    /// The oldest first.
    unwritten: VecDeque<Unwritten>,
    /// Its client is ours, and of a release that reports what becomes of each message.
    knows_states: bool,
    /// A write has failed, and what follows it is dropped.
    is_write_closed: bool,
    /// It gets no broadcasts.
    is_muted: bool,
    /// It is in `Connections::ready`.
    is_ready: bool,
    /// The senders that wait for room here. Each has this connection as its `waits_for`.
    waiters: Vec<ConnectionId>,
    waits_for: Option<ConnectionId>,
    /// Since when its next frame has been waiting, for whatever reason.
    waiting_since: Option<Millis>,
    /// Set after a wait for room. One message then passes in any case, or an eager sender could starve the rest.
    has_turn: bool,
}

impl Connection {
    fn takes_broadcasts(&self) -> bool {
        !self.is_muted && self.output.unread().broadcasts < MAX_BROADCAST_BYTES
    }

    fn stalls_at(&self) -> Millis {
        self.output.progress_at() + STALL_MS
    }
}

#[derive(Default)]
pub struct Connections {
    open: Slab<Connection>,
    batch: BroadcastBatch,
    ready: VecDeque<ConnectionId>,
    /// The connections whose next frame waits for a session to return, or for the store.
    parked: Vec<ConnectionId>,
}

impl Connections {
    pub fn open(&mut self) -> ConnectionId {
        ConnectionId(self.open.insert(Connection::default()))
    }

    pub fn release(&mut self, id: ConnectionId) {
        self.stop_waiting(id);
        self.parked.retain(|&parked| parked != id);
        self.open.remove(id.0);
    }

    pub fn socket(&self, id: ConnectionId) -> Socket {
        self.open[id.0].socket
    }

    pub fn set_socket(&mut self, id: ConnectionId, socket: Socket) {
        self.open[id.0].socket = socket;
    }

    pub fn dialect(&self, id: ConnectionId) -> Dialect {
        self.open[id.0].dialect
    }

    pub fn is_native(&self, id: ConnectionId) -> bool {
        self.dialect(id) == Dialect::Native
    }

    pub fn is_pi(&self, id: ConnectionId) -> bool {
        self.dialect(id) == Dialect::Pi
    }

    pub fn set_dialect(&mut self, id: ConnectionId, dialect: Dialect) {
        self.open[id.0].dialect = dialect;
    }

    pub fn knows_states(&self, id: ConnectionId) -> bool {
        self.open[id.0].knows_states
    }

    pub fn set_knows_states(&mut self, id: ConnectionId) {
        self.open[id.0].knows_states = true;
    }

    pub fn close_for_writing(&mut self, id: ConnectionId) {
        self.open[id.0].is_write_closed = true;
    }

    /// How many bytes the connection's socket has taken, unless a write has failed.
    pub fn written(&self, id: ConnectionId) -> Option<u64> {
        let connection = &self.open[id.0];
        if connection.is_write_closed {
            return None;
        }
        Some(connection.output.written())
    }

    /// What [`Self::written`] will be once all that is queued has gone.
    pub fn end_of_output(&self, id: ConnectionId) -> u64 {
        self.open[id.0].output.end()
    }

    /// Like [`Self::push`]. A large message is shared with its record, not copied.
    pub fn push_message(
        &mut self,
        id: ConnectionId,
        frame: MessageFrame<'_, &Bytes>,
        is_redelivered: bool,
        now: Now,
    ) {
        let json = frame.message;
        if is_redelivered || self.is_pi(id) {
            self.push(
                id,
                frame.with(MessageText {
                    json,
                    is_redelivered,
                }),
                now,
            );
            return;
        }
        self.set_ready(id);
        let output = &mut self.open[id.0].output;
        output.queue_share(self.batch.frames(), now);
        output.push_with_last_value(frame.with(0), json);
    }

    /// The connection's session has read some of its messages, which may have made room.
    pub fn note_reading(&mut self, id: ConnectionId, now: Now) {
        self.open[id.0].output.note_progress(now);
        self.wake_waiters(id);
    }

    pub fn mute(&mut self, id: ConnectionId) {
        self.open[id.0].is_muted = true;
    }

    pub fn poll_ready(&mut self) -> Option<ConnectionId> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(connection) = self.open.get_mut(id.0) {
                connection.is_ready = false;
                return Some(id);
            }
        }
    }

    pub fn output(&self, id: ConnectionId) -> &[u8] {
        self.open[id.0].output.front()
    }

    pub fn advance(&mut self, id: ConnectionId, bytes: usize, now: Now) {
        let bytes_left = self.open[id.0].output.advance(bytes, now);
        self.clear_stops_for_written(id);
        if bytes_left >= MAX_UNREAD_BYTES {
            return;
        }
        for index in 0..self.open[id.0].waiters.len() {
            let waiter = self.open[id.0].waiters[index];
            self.open[waiter.0].has_turn = true;
        }
        self.wake_waiters(id);
    }

    /// Whether the connection's client can take a frame of this size.
    pub fn fits(&self, id: ConnectionId, frame: impl ToJson) -> bool {
        !self.is_pi(id) || pi::fit(&Json::of(frame)).is_some()
    }

    /// Queues a frame whatever waits already, and returns its size. For a message, ask [`Self::room`] first.
    pub fn push(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) -> usize {
        self.set_ready(id);
        let connection = &mut self.open[id.0];
        connection.output.queue_share(self.batch.frames(), now);
        if connection.dialect != Dialect::Pi {
            return connection.output.push(frame);
        }
        match pi::fit(&Json::of(frame)) {
            Some(fitted) => connection.output.push(fitted),
            None => 0,
        }
    }

    /// Queues the answer to one of the connection's own requests.
    pub fn answer(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) {
        let bytes = self.push(id, frame, now);
        self.open[id.0].output.count_answer(bytes);
    }

    /// Queues a broadcast, unless the connection is too far behind with those.
    pub fn notify(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) {
        if self.open[id.0].takes_broadcasts() {
            let bytes = self.push(id, frame, now);
            self.open[id.0].output.count_broadcast(bytes);
        }
    }

    /// Like [`Self::notify`], for some of the sessions of a group that has `group_size` in all.
    pub fn broadcast(
        &mut self,
        listeners: impl Iterator<Item = ConnectionId>,
        group_size: usize,
        frame: &Json,
        now: Now,
    ) {
        if group_size <= LARGE_GROUP {
            return listeners.for_each(|id| self.notify(id, frame, now));
        }
        let place = self.batch.append(frame, now);
        for id in listeners {
            let connection = &mut self.open[id.0];
            if connection.dialect == Dialect::Pi {
                self.notify(id, frame, now);
            } else if connection.takes_broadcasts() {
                if !connection.output.has_share() {
                    self.batch.add_listener(id);
                }
                connection
                    .output
                    .extend_share(self.batch.frames(), place.clone(), now);
            }
        }
        if self.batch.is_full() {
            self.flush_broadcasts(now);
        }
    }

    pub fn broadcasts_due_at(&self) -> Option<Millis> {
        self.batch.due_at()
    }

    pub fn flush_broadcasts(&mut self, now: Now) {
        let (frames, listeners) = self.batch.finish();
        for id in listeners {
            if let Some(connection) = self.open.get_mut(id.0) {
                connection.output.finish_share(&frames, now);
                self.set_ready(id);
            }
        }
    }

    /// Whether `recipient` can take a message from `sender`. With [`Room::Soon`], the sender is waiting for it.
    /// `unacked_bytes` is the size of the messages that the recipient has not read, written or not.
    pub fn room(
        &mut self,
        sender: ConnectionId,
        recipient: ConnectionId,
        unacked_bytes: usize,
        now: Now,
    ) -> Room {
        let has_turn = std::mem::take(&mut self.open[sender.0].has_turn);
        let connection = &mut self.open[recipient.0];
        let is_full = connection.output.queued_bytes() >= MAX_UNREAD_BYTES;
        if (has_turn || !is_full) && unacked_bytes < MAX_UNACKED_BYTES {
            return Room::Free;
        }
        let stalls_at = connection.stalls_at();
        if now.steady >= stalls_at {
            return Room::Stalled;
        }
        connection.waiters.push(sender);
        self.open[sender.0].waits_for = Some(recipient);
        Room::Soon(Flow::Wait(Some(stalls_at)))
    }

    /// Whether [`Self::room`] would be other than free.
    pub fn is_full(&self, recipient: ConnectionId, unacked_bytes: usize) -> bool {
        self.open[recipient.0].output.queued_bytes() >= MAX_UNREAD_BYTES
            || unacked_bytes >= MAX_UNACKED_BYTES
    }

    /// The wait, if a connection's next frame cannot be looked at yet.
    pub fn must_wait(&mut self, id: ConnectionId, now: Now) -> Option<Flow> {
        let connection = &self.open[id.0];
        if connection.output.unread().answers >= MAX_ANSWER_BYTES {
            return Some(Flow::Wait(None));
        }
        let stalls_at = self.open[connection.waits_for?.0].stalls_at();
        if now.steady < stalls_at {
            return Some(Flow::Wait(Some(stalls_at)));
        }
        self.stop_waiting(id);
        None
    }

    /// Takes note of what became of a connection's frame.
    pub fn note_flow(&mut self, id: ConnectionId, flow: Flow, now: Now) {
        let since = &mut self.open[id.0].waiting_since;
        if let Flow::Wait(_) = flow {
            since.get_or_insert(now.steady);
        } else {
            *since = None;
        }
    }

    pub fn waiting_since(&self, id: ConnectionId) -> Option<Millis> {
        self.open[id.0].waiting_since
    }

    /// Has a connection's frame wait until the next [`Self::unpark`], or until this time.
    pub fn park(&mut self, id: ConnectionId, until: Option<Millis>) -> Flow {
        if !self.parked.contains(&id) {
            self.parked.push(id);
        }
        Flow::Wait(until)
    }

    /// Has all parked frames tried again.
    pub fn unpark(&mut self) {
        for id in std::mem::take(&mut self.parked) {
            self.set_ready(id);
        }
    }

    /// Ends the wait of all who wait for room on this connection.
    pub fn wake_waiters(&mut self, id: ConnectionId) {
        for waiter in std::mem::take(&mut self.open[id.0].waiters) {
            self.open[waiter.0].waits_for = None;
            self.set_ready(waiter);
        }
    }

    fn stop_waiting(&mut self, id: ConnectionId) {
        if let Some(recipient) = self.open[id.0].waits_for.take() {
            self.open[recipient.0]
                .waiters
                .retain(|&waiter| waiter != id);
        }
    }

    fn set_ready(&mut self, id: ConnectionId) {
        let connection = &mut self.open[id.0];
        if !connection.is_ready {
            connection.is_ready = true;
            self.ready.push_back(id);
        }
    }
}
