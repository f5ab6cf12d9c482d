//! What waits to be written to each connection, and what happens when one falls behind.
//!
//! A slow reader is never dropped: an agent's event loop can block for minutes inside a tool. Instead each kind
//! of output has its own bound, so that a flood of one kind cannot crowd out another.

mod broadcast;

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use self::broadcast::BroadcastBatch;
use super::Flow;
use crate::time::{Millis, Now};
use crate::wire::codec::FrameQueue;
use crate::wire::write::{Json, ToJson};
use crate::wire::{MIB, pi};

/// With this much unread, a connection takes no more messages.
pub const MAX_UNREAD_BYTES: usize = 32 * MIB;
/// With this much of its own answers unread, a connection's requests wait.
const MAX_ANSWER_BYTES: usize = 8 * MIB;
/// With this much of broadcasts unread, a connection misses further ones.
const MAX_NOTICE_BYTES: usize = 4 * MIB;
/// A connection that has read nothing for this long has stopped reading.
pub const STALL_MS: Millis = 1000;

/// Names one connection until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(usize);

impl ConnectionId {
    /// A small number that no other open connection has.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Whether a connection can take a message.
pub enum Room {
    Free,
    /// It is full but reading, so the sender waits.
    Soon(Flow),
    Stalled,
}

#[derive(Default, Clone, Copy)]
struct Tally {
    answers: usize,
    notices: usize,
}

#[derive(Default)]
struct Connection {
    queue: FrameQueue,
    /// The part of the bulletin that follows `queue`.
    share: Range<usize>,
    /// An upper bound on how much of both is of each kind.
    unread: Tally,
    /// `unread` as it once was, and how many bytes remain of those queued then.
    mark: (Tally, usize),
    /// When the connection last read, or last had nothing to read.
    progress_at: Millis,
    is_ready: bool,
    /// Senders that wait for room here.
    waiters: Vec<ConnectionId>,
    waits_for: Option<ConnectionId>,
    /// Since when its next frame has been waiting.
    waiting_since: Option<Millis>,
    /// Set after a wait. One message then passes in any case, or an eager sender could starve the rest.
    has_turn: bool,
    /// Its client is pi-intercom's, which hangs up on much that others take.
    is_pi: bool,
    /// It wants no broadcasts.
    is_deaf: bool,
}

impl Connection {
    fn takes_notices(&self) -> bool {
        !self.is_deaf && self.unread.notices < MAX_NOTICE_BYTES
    }

    /// Output is about to be queued. A connection that had nothing to read has not stalled.
    fn start_waiting(&mut self, now: Now) {
        if self.queue.is_empty() {
            self.progress_at = now.steady;
        }
    }
}

#[derive(Default)]
pub struct Connections {
    connections: Slab<Connection>,
    bulletin: BroadcastBatch,
    ready: VecDeque<ConnectionId>,
    /// Connections whose next frame waits for a session to return or for the store.
    parked: Vec<ConnectionId>,
}

impl Connections {
    pub fn open(&mut self) -> ConnectionId {
        ConnectionId(self.connections.insert(Connection::default()))
    }

    pub fn release(&mut self, id: ConnectionId) {
        self.stop_waiting(id);
        self.parked.retain(|&parked| parked != id);
        self.connections.remove(id.0);
    }

    pub fn mark_as_pi(&mut self, id: ConnectionId) {
        self.connections[id.0].is_pi = true;
    }

    pub fn spare_broadcasts(&mut self, id: ConnectionId) {
        self.connections[id.0].is_deaf = true;
    }

    pub fn is_pi(&self, id: ConnectionId) -> bool {
        self.connections[id.0].is_pi
    }

    pub fn poll_ready(&mut self) -> Option<ConnectionId> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(connection) = self.connections.get_mut(id.0) {
                connection.is_ready = false;
                return Some(id);
            }
        }
    }

    pub fn output(&self, id: ConnectionId) -> &[u8] {
        self.connections[id.0].queue.front()
    }

    pub fn advance(&mut self, id: ConnectionId, bytes: usize, now: Now) {
        let connection = &mut self.connections[id.0];
        connection.queue.advance(bytes);
        connection.progress_at = now.steady;
        let (left, (marked, until_mark)) = (
            connection.queue.len() + connection.share.len(),
            connection.mark,
        );
        connection.mark.1 = until_mark.saturating_sub(bytes);
        if connection.mark.1 == 0 {
            let Tally { answers, notices } = connection.unread;
            connection.unread = Tally {
                answers: (answers - marked.answers).min(left),
                notices: (notices - marked.notices).min(left),
            };
            connection.mark = (connection.unread, left);
        }
        if left < MAX_UNREAD_BYTES {
            self.wake_waiters(id, true);
        }
    }

    /// Queues the answer to one of the connection's own requests.
    pub fn answer(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) {
        self.connections[id.0].unread.answers += self.push(id, frame, now);
    }

    /// Queues a broadcast, unless the connection is too far behind with those.
    pub fn notify(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) {
        if self.connections[id.0].takes_notices() {
            self.connections[id.0].unread.notices += self.push(id, frame, now);
        }
    }

    /// Queues a frame whatever waits already, and returns its size. For a message, ask `room` first.
    pub fn push(&mut self, id: ConnectionId, frame: impl ToJson, now: Now) -> usize {
        self.set_ready(id);
        let connection = &mut self.connections[id.0];
        connection.start_waiting(now);
        self.bulletin
            .copy_out(&mut connection.share, &mut connection.queue);
        if connection.is_pi {
            return pi::fit(&Json::of(frame)).map_or(0, |frame| connection.queue.push(frame));
        }
        connection.queue.push(frame)
    }

    /// Whether `recipient` can take a message from `sender`.
    pub fn room(&mut self, sender: ConnectionId, recipient: ConnectionId, now: Now) -> Room {
        let has_turn = std::mem::take(&mut self.connections[sender.0].has_turn);
        let connection = &mut self.connections[recipient.0];
        if has_turn || connection.queue.len() < MAX_UNREAD_BYTES {
            return Room::Free;
        }
        let stalls_at = connection.progress_at + STALL_MS;
        if now.steady >= stalls_at {
            return Room::Stalled;
        }
        connection.waiters.push(sender);
        self.connections[sender.0].waits_for = Some(recipient);
        Room::Soon(Flow::Wait(Some(stalls_at)))
    }

    /// Why a connection's next frame cannot be looked at yet.
    pub fn held_back(&mut self, id: ConnectionId, now: Now) -> Option<Flow> {
        let connection = &self.connections[id.0];
        if connection.unread.answers >= MAX_ANSWER_BYTES {
            return Some(Flow::Wait(None));
        }
        let stalls_at = self.connections[connection.waits_for?.0].progress_at + STALL_MS;
        if now.steady < stalls_at {
            return Some(Flow::Wait(Some(stalls_at)));
        }
        self.stop_waiting(id);
        None
    }

    /// Takes note of what became of a connection's frame.
    pub fn note(&mut self, id: ConnectionId, flow: Flow, now: Now) {
        let since = &mut self.connections[id.0].waiting_since;
        *since = matches!(flow, Flow::Wait(_)).then(|| since.unwrap_or(now.steady));
    }

    pub fn waiting_since(&self, id: ConnectionId) -> Option<Millis> {
        self.connections[id.0].waiting_since
    }

    /// Has a connection wait until the next `unpark`, or until this time.
    pub fn park(&mut self, id: ConnectionId, until: Option<Millis>) -> Flow {
        if !self.parked.contains(&id) {
            self.parked.push(id);
        }
        Flow::Wait(until)
    }

    /// Something has changed for the connections that are parked.
    pub fn unpark(&mut self) {
        for id in std::mem::take(&mut self.parked) {
            self.set_ready(id);
        }
    }

    /// Ends the wait of all who wait for room on this connection.
    pub fn wake_waiters(&mut self, id: ConnectionId, has_room: bool) {
        for waiter in std::mem::take(&mut self.connections[id.0].waiters) {
            let connection = &mut self.connections[waiter.0];
            (connection.waits_for, connection.has_turn) = (None, has_room);
            self.set_ready(waiter);
        }
    }

    fn stop_waiting(&mut self, id: ConnectionId) {
        if let Some(recipient) = self.connections[id.0].waits_for.take() {
            self.connections[recipient.0]
                .waiters
                .retain(|&waiter| waiter != id);
        }
    }

    fn set_ready(&mut self, id: ConnectionId) {
        if !std::mem::replace(&mut self.connections[id.0].is_ready, true) {
            self.ready.push_back(id);
        }
    }
}
