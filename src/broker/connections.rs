//! What waits to be written to each connection, and what happens when one falls behind.
//!
//! A slow reader is never dropped: an agent's event loop can block for minutes inside a tool. Instead each kind
//! of output has its own bound, so that a flood of one kind cannot crowd out another.

mod broadcast;

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use self::broadcast::Bulletin;
use super::Flow;
use crate::time::{Millis, Now};
use crate::wire::frame::FrameQueue;
use crate::wire::write::{Json, ToJson};
use crate::wire::{MIB, pi};

/// With this much unread, a link takes no more messages.
pub const MAX_UNREAD_BYTES: usize = 32 * MIB;
/// With this much of its own answers unread, a link's requests wait.
const MAX_ANSWER_BYTES: usize = 8 * MIB;
/// With this much of broadcasts unread, a link misses further ones.
const MAX_NOTICE_BYTES: usize = 4 * MIB;
/// A link that has read nothing for this long has stopped reading.
pub const STALL_MS: Millis = 1000;

/// Names one connection until it is released.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(usize);

impl LinkId {
    /// A small number that no other open link has.
    pub fn index(self) -> usize {
        self.0
    }
}

/// Whether a link can take a message.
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
struct Link {
    queue: FrameQueue,
    /// The part of the bulletin that follows `queue`.
    share: Range<usize>,
    /// An upper bound on how much of both is of each kind.
    unread: Tally,
    /// `unread` as it once was, and how many bytes remain of those queued then.
    mark: (Tally, usize),
    /// When the link last read, or last had nothing to read.
    progress_at: Millis,
    is_ready: bool,
    /// Senders that wait for room here.
    waiters: Vec<LinkId>,
    waits_for: Option<LinkId>,
    /// Since when its next frame has been waiting.
    waiting_since: Option<Millis>,
    /// Set after a wait. One message then passes in any case, or an eager sender could starve the rest.
    has_turn: bool,
    /// Its client is pi-intercom's, which hangs up on much that others take.
    is_pi: bool,
    /// It wants no broadcasts.
    is_deaf: bool,
}

impl Link {
    fn takes_notices(&self) -> bool {
        !self.is_deaf && self.unread.notices < MAX_NOTICE_BYTES
    }

    /// Output is about to be queued. A link that had nothing to read has not stalled.
    fn start_waiting(&mut self, now: Now) {
        if self.queue.is_empty() {
            self.progress_at = now.steady;
        }
    }
}

#[derive(Default)]
pub struct Links {
    links: Slab<Link>,
    bulletin: Bulletin,
    ready: VecDeque<LinkId>,
    /// Links whose next frame waits for a session to return or for the store.
    parked: Vec<LinkId>,
}

impl Links {
    pub fn open(&mut self) -> LinkId {
        LinkId(self.links.insert(Link::default()))
    }

    pub fn release(&mut self, id: LinkId) {
        self.stop_waiting(id);
        self.parked.retain(|&parked| parked != id);
        self.links.remove(id.0);
    }

    pub fn mark_as_pi(&mut self, id: LinkId) {
        self.links[id.0].is_pi = true;
    }

    pub fn spare_broadcasts(&mut self, id: LinkId) {
        self.links[id.0].is_deaf = true;
    }

    pub fn is_pi(&self, id: LinkId) -> bool {
        self.links[id.0].is_pi
    }

    pub fn poll_ready(&mut self) -> Option<LinkId> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(link) = self.links.get_mut(id.0) {
                link.is_ready = false;
                return Some(id);
            }
        }
    }

    pub fn output(&self, id: LinkId) -> &[u8] {
        self.links[id.0].queue.front()
    }

    pub fn advance(&mut self, id: LinkId, bytes: usize, now: Now) {
        let link = &mut self.links[id.0];
        link.queue.advance(bytes);
        link.progress_at = now.steady;
        let (left, (marked, until_mark)) = (link.queue.len() + link.share.len(), link.mark);
        link.mark.1 = until_mark.saturating_sub(bytes);
        if link.mark.1 == 0 {
            let Tally { answers, notices } = link.unread;
            link.unread = Tally {
                answers: (answers - marked.answers).min(left),
                notices: (notices - marked.notices).min(left),
            };
            link.mark = (link.unread, left);
        }
        if left < MAX_UNREAD_BYTES {
            self.wake_waiters(id, true);
        }
    }

    /// Queues the answer to one of the link's own requests.
    pub fn answer(&mut self, id: LinkId, frame: impl ToJson, now: Now) {
        self.links[id.0].unread.answers += self.push(id, frame, now);
    }

    /// Queues a broadcast, unless the link is too far behind with those.
    pub fn notify(&mut self, id: LinkId, frame: impl ToJson, now: Now) {
        if self.links[id.0].takes_notices() {
            self.links[id.0].unread.notices += self.push(id, frame, now);
        }
    }

    /// Queues a frame whatever waits already, and returns its size. For a message, ask `room` first.
    pub fn push(&mut self, id: LinkId, frame: impl ToJson, now: Now) -> usize {
        self.set_ready(id);
        let link = &mut self.links[id.0];
        link.start_waiting(now);
        self.bulletin.copy_out(&mut link.share, &mut link.queue);
        if link.is_pi {
            return pi::fit(&Json::of(frame)).map_or(0, |frame| link.queue.push(frame));
        }
        link.queue.push(frame)
    }

    /// Whether `recipient` can take a message from `sender`.
    pub fn room(&mut self, sender: LinkId, recipient: LinkId, now: Now) -> Room {
        let has_turn = std::mem::take(&mut self.links[sender.0].has_turn);
        let link = &mut self.links[recipient.0];
        if has_turn || link.queue.len() < MAX_UNREAD_BYTES {
            return Room::Free;
        }
        let stalls_at = link.progress_at + STALL_MS;
        if now.steady >= stalls_at {
            return Room::Stalled;
        }
        link.waiters.push(sender);
        self.links[sender.0].waits_for = Some(recipient);
        Room::Soon(Flow::Wait(Some(stalls_at)))
    }

    /// Why a link's next frame cannot be looked at yet.
    pub fn held_back(&mut self, id: LinkId, now: Now) -> Option<Flow> {
        let link = &self.links[id.0];
        if link.unread.answers >= MAX_ANSWER_BYTES {
            return Some(Flow::Wait(None));
        }
        let stalls_at = self.links[link.waits_for?.0].progress_at + STALL_MS;
        if now.steady < stalls_at {
            return Some(Flow::Wait(Some(stalls_at)));
        }
        self.stop_waiting(id);
        None
    }

    /// Takes note of what became of a link's frame.
    pub fn note(&mut self, id: LinkId, flow: Flow, now: Now) {
        let since = &mut self.links[id.0].waiting_since;
        *since = matches!(flow, Flow::Wait(_)).then(|| since.unwrap_or(now.steady));
    }

    pub fn waiting_since(&self, id: LinkId) -> Option<Millis> {
        self.links[id.0].waiting_since
    }

    /// Has a link wait until the next `unpark`, or until this time.
    pub fn park(&mut self, id: LinkId, until: Option<Millis>) -> Flow {
        if !self.parked.contains(&id) {
            self.parked.push(id);
        }
        Flow::Wait(until)
    }

    /// Something has changed for the links that are parked.
    pub fn unpark(&mut self) {
        for id in std::mem::take(&mut self.parked) {
            self.set_ready(id);
        }
    }

    /// Ends the wait of all who wait for room on this link.
    pub fn wake_waiters(&mut self, id: LinkId, has_room: bool) {
        for waiter in std::mem::take(&mut self.links[id.0].waiters) {
            let link = &mut self.links[waiter.0];
            (link.waits_for, link.has_turn) = (None, has_room);
            self.set_ready(waiter);
        }
    }

    fn stop_waiting(&mut self, id: LinkId) {
        if let Some(recipient) = self.links[id.0].waits_for.take() {
            self.links[recipient.0]
                .waiters
                .retain(|&waiter| waiter != id);
        }
    }

    fn set_ready(&mut self, id: LinkId) {
        if !std::mem::replace(&mut self.links[id.0].is_ready, true) {
            self.ready.push_back(id);
        }
    }
}
