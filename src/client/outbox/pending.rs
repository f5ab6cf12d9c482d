//! The log of calls that the broker has not been seen to handle. Whatever is in it can be sent again, in order.

use std::collections::{BTreeMap, BTreeSet};

use crate::address::presence::Presence;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::write::{Json, ToJson};
use crate::wire::{MIB, Text};

/// How many calls, and how many bytes of them, are written ahead of their answers.
const MAX_WINDOW: usize = 1024;
const MAX_WINDOW_BYTES: usize = 8 * MIB;

/// Names a call. Its digits are the frame's `requestId` or `attemptId`, and a message's number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

impl ToJson for CallId {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.0.write_json(out);
        out.push(b'"');
    }
}

/// What a call waits for.
#[derive(Debug)]
pub enum Awaited {
    List,
    /// A listing that says whom the ask with this id went to, which an old broker does not.
    Asked {
        ask: Text<'static>,
        target: Text<'static>,
    },
    PresenceAck(Presence),
    /// Nothing: a presence update that gets no answer, or whose answer is overdue.
    Nothing(Presence),
    Taken,
    Authorization,
    Delivery(Outgoing),
}

#[derive(Debug)]
pub struct Outgoing {
    pub id: Text<'static>,
    pub to_supervisor: bool,
    pub confirm: bool,
    /// Whether the call's result is the reply, not the delivery.
    pub is_ask_call: bool,
}

impl Awaited {
    fn timeout(&self) -> Option<(Millis, &'static str)> {
        match self {
            Self::List | Self::Asked { .. } => Some((5000, "List sessions timeout")),
            Self::PresenceAck(_) => Some((5000, "Presence update timeout")),
            Self::Taken => Some((10_000, "The broker does not answer")),
            Self::Nothing(_) => None,
            Self::Authorization => Some((5000, "Supervisor authorization timeout")),
            Self::Delivery(_) => Some((10_000, "Send timeout")),
        }
    }
}

pub struct Call {
    pub awaited: Awaited,
    pub frame: Json,
    deadline: Option<Millis>,
}

pub struct Pending {
    last_id: CallId,
    calls: BTreeMap<CallId, Call>,
    deadlines: BTreeSet<(Millis, CallId)>,
    /// Calls up to this one have been written.
    written: CallId,
    /// How many of those are in the log, and their size.
    in_flight: (usize, usize),
    window: usize,
}

impl Default for Pending {
    fn default() -> Self {
        let (calls, deadlines, zero) = (BTreeMap::new(), BTreeSet::new(), CallId(0));
        Self {
            last_id: zero,
            calls,
            deadlines,
            written: zero,
            in_flight: (0, 0),
            window: MAX_WINDOW,
        }
    }
}

impl Pending {
    pub fn next_id(&mut self) -> CallId {
        self.last_id.0 += 1;
        self.last_id
    }

    pub fn insert(&mut self, call: CallId, awaited: Awaited, frame: Json, now: Now) {
        let deadline = awaited.timeout().map(|(limit, _)| now.steady + limit);
        self.deadlines
            .extend(deadline.map(|deadline| (deadline, call)));
        self.calls.insert(
            call,
            Call {
                awaited,
                frame,
                deadline,
            },
        );
    }

    /// Takes out the call that an answer names, unless the answer is late or of the wrong kind.
    pub fn finish(&mut self, call: CallId, fits: impl FnOnce(&Awaited) -> bool) -> Option<Call> {
        self.calls.get(&call).filter(|open| fits(&open.awaited))?;
        self.window = MAX_WINDOW.min(self.window + 1);
        self.remove(call)
    }

    /// The oldest call in the log.
    pub fn oldest(&self) -> Option<CallId> {
        self.calls.keys().next().copied()
    }

    pub fn last_written(&self) -> CallId {
        self.written
    }

    /// The first call that has not been written.
    pub fn next_unwritten(&self) -> Option<CallId> {
        self.calls
            .range(CallId(self.written.0 + 1)..)
            .next()
            .map(|(&call, _)| call)
    }

    pub fn has_room(&self) -> bool {
        self.in_flight.0 < self.window && self.in_flight.1 < MAX_WINDOW_BYTES
    }

    /// Counts the first unwritten call as written.
    pub fn write(&mut self, call: CallId) -> &Call {
        let open = &self.calls[&call];
        self.written = call;
        self.in_flight = (
            self.in_flight.0 + 1,
            self.in_flight.1 + open.frame.as_bytes().len(),
        );
        open
    }

    /// Counts every call as unwritten. Starting `cautiously` keeps a run of rewinds from costing a window each.
    pub fn rewind(&mut self, cautiously: bool) {
        (self.written, self.in_flight) = (CallId(0), (0, 0));
        if cautiously {
            self.window = 2;
        }
    }

    /// Takes out a written update that no open call precedes: sending it again is the same as starting from it.
    pub fn pop_update(&mut self) -> Option<Presence> {
        let (&call, open) = self
            .calls
            .first_key_value()
            .filter(|(call, _)| **call <= self.written)?;
        let Awaited::Nothing(update) = &open.awaited else {
            return None;
        };
        let update = update.clone();
        self.remove(call).map(|_| update)
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A call whose time is up, what it waited for, and its error.
    pub fn pop_expired(&mut self, now: Now) -> Option<(CallId, Awaited, Error)> {
        let (_, call) = self
            .next_deadline()
            .filter(|&due| due <= now.steady)
            .and_then(|_| self.deadlines.pop_first())?;
        let open = self.calls.get_mut(&call)?;
        let error = Code::Timeout.error(open.awaited.timeout()?.1);
        let awaited = match &open.awaited {
            // The broker may still apply it, so a later broker must too.
            Awaited::PresenceAck(update) => {
                let stays = Awaited::Nothing(update.clone());
                std::mem::replace(&mut open.awaited, stays)
            }
            _ => self.remove(call)?.awaited,
        };
        Some((call, awaited, error))
    }

    /// Gives up every call, the oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = (CallId, Awaited)> + use<> {
        self.deadlines.clear();
        self.in_flight = (0, 0);
        std::mem::take(&mut self.calls)
            .into_iter()
            .map(|(call, open)| (call, open.awaited))
    }

    fn remove(&mut self, call: CallId) -> Option<Call> {
        let open = self.calls.remove(&call)?;
        open.deadline
            .map(|deadline| self.deadlines.remove(&(deadline, call)));
        if call <= self.written {
            self.in_flight = (
                self.in_flight.0 - 1,
                self.in_flight.1 - open.frame.as_bytes().len(),
            );
        }
        Some(open)
    }
}
