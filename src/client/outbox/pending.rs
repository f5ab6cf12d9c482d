//! The log of calls that the broker has not been seen to handle. Whatever is in it can be sent again, in order.

use std::collections::{BTreeMap, BTreeSet};

use crate::address::presence::Presence;
use crate::client::event::CallId;
use crate::client::outgoing::Channel;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::TeamCall;
use crate::wire::write::Json;
use crate::wire::{MIB, Text};

/// How many calls, and how many bytes of them, are written ahead of their answers.
const MAX_WINDOW: usize = 1024;
const MAX_WINDOW_BYTES: usize = 8 * MIB;
const SMALL_WINDOW: usize = 2;
/// No sum with this overflows.
const FOR_EVER_MS: Millis = 1 << 52;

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
    Fetch,
    Statuses,
    Team(Box<TeamCall>),
    Authorization,
    Delivery(PendingSend),
}

impl Awaited {
    /// Whether the broker may put off its answer, and answer later calls first. It must hold up nothing meanwhile.
    fn may_wait(&self) -> bool {
        matches!(self, Self::Team(call) if call.wait_ms() > 0)
    }

    /// How long the answer may take, and the error's message after that.
    fn timeout(&self) -> Option<(Millis, &'static str)> {
        match self {
            Self::List | Self::Asked { .. } => Some((5000, "List sessions timeout")),
            Self::PresenceAck(_) => Some((5000, "Presence update timeout")),
            Self::Fetch | Self::Statuses => Some((10_000, "The broker does not answer")),
            Self::Team(call) => Some((
                call.wait_ms().min(FOR_EVER_MS) + 10_000,
                "The broker does not answer",
            )),
            Self::Nothing(_) => None,
            Self::Authorization => Some((5000, "Supervisor authorization timeout")),
            Self::Delivery(_) => Some((10_000, "Send timeout")),
        }
    }
}

#[derive(Debug)]
pub struct PendingSend {
    pub id: Text<'static>,
    pub channel: Channel,
    /// Whether the call waits for the recipient's receipt.
    pub confirm: bool,
    /// Whether the call's result is the reply, not the delivery.
    pub awaits_reply: bool,
}

pub struct Call {
    pub awaited: Awaited,
    pub frame: Json,
    made_at: Millis,
    deadline: Option<Millis>,
}

/// How far calls are written ahead of their answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Windowed,
    /// For a broker that asks for no replay, and for a session that will not stay for one.
    Unlimited,
}

/// A call whose turn to be written has come.
pub struct Written<'a> {
    pub id: CallId,
    pub made_at: Millis,
    pub awaited: &'a Awaited,
    pub frame: &'a Json,
    /// The oldest send whose answer has not come. Other calls do not count, as a `cancel` can take seconds.
    pub oldest: Option<CallId>,
}

pub struct Expired {
    pub call: CallId,
    pub awaited: Awaited,
    pub error: Error,
}

/// The calls in the log that have been written, but for those that may wait.
#[derive(Default)]
struct InFlight {
    calls: usize,
    bytes: usize,
}

pub struct Pending {
    last_id: CallId,
    calls: BTreeMap<CallId, Call>,
    deadlines: BTreeSet<(Millis, CallId)>,
    /// Calls up to this one have been written.
    written: CallId,
    /// Calls up to this one may have been handled over an earlier connection.
    in_doubt: CallId,
    is_replaying: bool,
    in_flight: InFlight,
    /// Grows by one with each answer.
    window: usize,
}

impl Default for Pending {
    fn default() -> Self {
        Self {
            last_id: CallId(0),
            calls: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            written: CallId(0),
            in_doubt: CallId(0),
            is_replaying: false,
            in_flight: InFlight::default(),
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
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline, call));
        }
        self.calls.insert(
            call,
            Call {
                awaited,
                frame,
                made_at: now.steady,
                deadline,
            },
        );
    }

    pub fn finish(&mut self, call: CallId, fits: impl FnOnce(&Awaited) -> bool) -> Option<Call> {
        if !fits(&self.calls.get(&call)?.awaited) {
            return None;
        }
        self.window = MAX_WINDOW.min(self.window + 1);
        self.remove(call)
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Awaited> {
        self.calls.values().map(|call| &call.awaited)
    }

    pub fn write_next(&mut self, pace: Pace) -> Option<Written<'_>> {
        let oldest = match pace {
            Pace::Windowed if !self.has_room() => return None,
            Pace::Windowed => self.oldest_send(),
            Pace::Unlimited => None,
        };
        let (&call, open) = self.calls.range(self.unwritten()).next()?;
        self.written = call;
        if !open.awaited.may_wait() {
            self.in_flight.calls += 1;
            self.in_flight.bytes += open.frame.as_bytes().len();
        }
        Some(Written {
            id: call,
            made_at: open.made_at,
            awaited: &open.awaited,
            frame: &open.frame,
            oldest,
        })
    }

    pub fn doubt_written(&mut self) {
        self.in_doubt = self.in_doubt.max(self.written);
    }

    pub fn start_replay(&mut self) {
        self.written = CallId(0);
        self.in_flight = InFlight::default();
        self.is_replaying = true;
    }

    pub fn shrink_window(&mut self) {
        self.window = SMALL_WINDOW;
    }

    pub fn finish_replay(&mut self) -> bool {
        if !self.is_replaying {
            return false;
        }
        let next = self.calls.range(self.unwritten()).next();
        self.is_replaying = next.is_some_and(|(&call, _)| call <= self.in_doubt);
        !self.is_replaying
    }

    /// Such an update needs no place in the log: sending it again is the same as starting from it.
    pub fn pop_update(&mut self) -> Option<Presence> {
        let mut calls = self.calls.iter();
        let (&call, open) = calls.find(|(_, open)| !open.awaited.may_wait())?;
        match &open.awaited {
            Awaited::Nothing(update) if call <= self.written => {
                let update = update.clone();
                self.remove(call);
                Some(update)
            }
            _ => None,
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn pop_expired(&mut self, now: Now) -> Option<Expired> {
        if self.next_deadline()? > now.steady {
            return None;
        }
        let (_, call) = self.deadlines.pop_first()?;
        let open = self.calls.get_mut(&call)?;
        let (_, problem) = open.awaited.timeout()?;
        let awaited = match &open.awaited {
            // The broker may still apply it, so a later broker must too.
            Awaited::PresenceAck(update) => {
                let stays = Awaited::Nothing(update.clone());
                std::mem::replace(&mut open.awaited, stays)
            }
            _ => self.remove(call)?.awaited,
        };
        Some(Expired {
            call,
            awaited,
            error: Code::Timeout.error(problem),
        })
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (CallId, Awaited)> + use<> {
        self.deadlines.clear();
        self.in_flight = InFlight::default();
        let calls = std::mem::take(&mut self.calls);
        calls.into_iter().map(|(call, open)| (call, open.awaited))
    }

    fn oldest_send(&self) -> Option<CallId> {
        let mut calls = self.calls.iter();
        let (&call, _) = calls.find(|(_, open)| matches!(open.awaited, Awaited::Delivery(_)))?;
        Some(call)
    }

    fn unwritten(&self) -> std::ops::RangeFrom<CallId> {
        CallId(self.written.0 + 1)..
    }

    fn has_room(&self) -> bool {
        self.in_flight.calls < self.window && self.in_flight.bytes < MAX_WINDOW_BYTES
    }

    fn remove(&mut self, call: CallId) -> Option<Call> {
        let open = self.calls.remove(&call)?;
        if let Some(deadline) = open.deadline {
            self.deadlines.remove(&(deadline, call));
        }
        if call <= self.written && !open.awaited.may_wait() {
            self.in_flight.calls -= 1;
            self.in_flight.bytes -= open.frame.as_bytes().len();
        }
        Some(open)
    }
}
