//! Working beside another broker.
//!
//! The mirror registers an agent for each session of the other broker, so nearly all else here needs to know nothing
//! of it.

use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Flow};
use crate::broker::mirror::Readiness;
use crate::broker::sessions::Departure;
use crate::time::Now;
use crate::wire::frames::{GroupChanged, State};

impl Broker {
    /// Whether another broker has the host's socket, and can be mirrored.
    pub fn set_other_broker(&mut self, is_there: bool) {
        self.mirror.set_other_broker(is_there);
        self.connections.unpark();
    }

    /// Whether the mirror has a session here.
    pub fn has_mirror(&self) -> bool {
        self.mirror.session().is_some()
    }

    /// Whether the driver should start the mirror.
    pub fn wants_mirror(&self) -> bool {
        self.mirror.is_missing() && self.has_sessions()
    }

    /// Whether [`Self::take_newer_host`] has anything.
    pub fn has_met_newer_host(&self) -> bool {
        self.mirror.has_met_newer_host()
    }

    /// The frame by which a host that this broker cannot serve has shown itself. The driver must give up its socket.
    pub fn take_newer_host(&mut self) -> Option<&'static str> {
        self.mirror.take_newer_host()
    }

    /// Ends a newer host's connection, so that it starts a broker of its own.
    pub(super) fn turn_away_newer_host(
        &mut self,
        connection: ConnectionId,
        frame: &'static str,
        now: Now,
    ) -> Flow {
        self.mirror.note_newer_host(frame);
        self.leave(connection, Departure::ConnectionLost, now);
        Flow::Close
    }

    /// A session has come, changed or gone.
    pub(super) fn tell_mirror(&mut self, now: Now) {
        if let Some(mirror) = self.mirror.session() {
            self.connections.notify(mirror, GroupChanged, now);
        }
    }

    /// The wait, if the other broker's sessions may still be missing from this session's group.
    pub(super) fn await_mirror(&mut self, connection: ConnectionId, now: Now) -> Option<Flow> {
        if !self.mirror.concerns(connection) {
            return None;
        }
        let group = self.sessions[connection].group();
        let until = match self.mirror.readiness(connection, group, now) {
            Readiness::Ready => return None,
            Readiness::Wait(until) => until,
            Readiness::Ask(until) => {
                self.tell_mirror(now);
                until
            }
        };
        Some(self.connections.park(connection, Some(until)))
    }

    pub(super) fn synced(&mut self, connection: ConnectionId) {
        if self.mirror.session() == Some(connection) {
            self.mirror.finish_sync();
            self.connections.unpark();
        }
    }

    /// What a session's ack says of a message. Of one that has gone on to the other broker, no more can be known.
    pub(super) fn state_after_ack(&self, recipient: ConnectionId) -> State {
        if self.mirror.is_mirrored(recipient) {
            State::Delivered
        } else {
            State::Read
        }
    }
}
