//! What the broker knows of another broker that has the host's socket, and of the mirror that joins the two.

use std::collections::{BTreeMap, BTreeSet};

use super::connections::ConnectionId;
use crate::time::{Millis, Now};
use crate::wire::Text;

/// How long a session waits to see the other broker's sessions, before it goes on without them.
const SYNC_MS: Millis = 2000;

/// How far the mirror is with the group of one session.
struct GroupSync {
    group: Text<'static>,
    progress: Progress,
    until: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Wanted,
    /// The mirror has been given a listing since.
    Started,
    Done,
}

/// Whether a session can be told who is in its group.
pub enum Readiness {
    Ready,
    /// The mirror must be asked, and the session waits until this time at most.
    Ask(Millis),
    Wait(Millis),
}

#[derive(Default)]
pub struct Mirror {
    has_other_broker: bool,
    session: Option<ConnectionId>,
    /// The sessions that stand for the other broker's.
    mirrored: BTreeSet<ConnectionId>,
    syncs: BTreeMap<ConnectionId, GroupSync>,
    /// The frame by which a newer host was last known, until the driver has acted on it.
    newer_host: Option<&'static str>,
}

impl Mirror {
    pub fn set_other_broker(&mut self, is_there: bool) {
        self.has_other_broker = is_there;
    }

    pub fn is_missing(&self) -> bool {
        self.has_other_broker && self.session.is_none()
    }

    pub fn session(&self) -> Option<ConnectionId> {
        self.session
    }

    pub fn set_session(&mut self, connection: ConnectionId) {
        self.session = Some(connection);
    }

    pub fn add_mirrored(&mut self, connection: ConnectionId) {
        self.mirrored.insert(connection);
    }

    pub fn is_mirrored(&self, connection: ConnectionId) -> bool {
        self.mirrored.contains(&connection)
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.session.take_if(|session| *session == connection);
        self.mirrored.remove(&connection);
        self.syncs.remove(&connection);
    }

    /// Whether a session may have to wait for the mirror at all.
    pub fn concerns(&self, connection: ConnectionId) -> bool {
        self.has_other_broker && self.session != Some(connection) && !self.is_mirrored(connection)
    }

    /// A session waits once in each group. After that the mirror follows the group for as long as the session is in it.
    pub fn readiness(&mut self, connection: ConnectionId, group: &Text<'_>, now: Now) -> Readiness {
        match self.syncs.get(&connection) {
            Some(sync) if sync.group != *group => {}
            Some(sync) if sync.progress == Progress::Done || sync.until <= now.steady => {
                return Readiness::Ready;
            }
            Some(sync) => return Readiness::Wait(sync.until),
            None => {}
        }
        let until = now.steady + SYNC_MS;
        let sync = GroupSync {
            group: group.owned(),
            progress: Progress::Wanted,
            until,
        };
        self.syncs.insert(connection, sync);
        Readiness::Ask(until)
    }

    /// The mirror is being given a listing.
    pub fn start_sync(&mut self) {
        self.advance(Progress::Wanted, Progress::Started);
    }

    pub fn finish_sync(&mut self) {
        self.advance(Progress::Started, Progress::Done);
    }

    pub fn note_newer_host(&mut self, frame: &'static str) {
        self.newer_host = Some(frame);
    }

    pub fn has_met_newer_host(&self) -> bool {
        self.newer_host.is_some()
    }

    pub fn take_newer_host(&mut self) -> Option<&'static str> {
        self.newer_host.take()
    }

    fn advance(&mut self, from: Progress, to: Progress) {
        for sync in self.syncs.values_mut() {
            if sync.progress == from {
                sync.progress = to;
            }
        }
    }
}
