//! One session's side of the protocol, as a state machine: calls and frames in, bytes and events out.
//!
//! Calls are checked with the broker's own validator, so that a mistake costs one call rather than the connection.
//!
//! | Part | Owns |
//! |---|---|
//! | `outbox` | the calls that the broker has not answered, and the messages that have no receipt |
//! | `inbox` | what has arrived and is unread, the memory that drops repeats, and the acks that are owed |
//! | `asks` | the asks that wait for a reply; `replies` has those of one to everyone |
//! | `resume` | what a new broker must be told about the session |
//!
//! A part never names [`Client`]. The `handlers` call the parts, and turn what they return into frames and events.

mod asks;
mod event;
mod handlers;
mod inbox;
mod outbox;
mod outgoing;
mod registration;
mod replies;
pub mod reply_tracker;
mod resume;
#[cfg(test)]
mod tests;

use uuid::Uuid;

use self::asks::Asks;
pub use self::event::{Answer, Authorization, BrokerInfo, CallId, Event, Relay, SendResult};
pub use self::inbox::ArrivalId;
use self::inbox::Inbox;
use self::outbox::Outbox;
pub use self::outgoing::{AskOptions, Channel, Outgoing, SendOptions};
pub use self::registration::{Registration, Role};
use self::resume::ResumeState;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::broker_frame::Stage;
use crate::wire::codec::FrameQueue;
use crate::wire::write::ToJson;

const CONNECT_TIMEOUT_MS: Millis = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waiting for `registered`.
    Registering {
        deadline: Millis,
    },
    Open,
    /// The connection to our broker was lost. Calls wait in the outbox, and the caller is not told.
    Resuming {
        deadline: Millis,
        is_connected: bool,
    },
    /// Waiting for the broker to close.
    Leaving {
        deadline: Millis,
    },
    Closed,
}

impl Phase {
    fn deadline(self) -> Option<Millis> {
        match self {
            Self::Registering { deadline }
            | Self::Resuming { deadline, .. }
            | Self::Leaving { deadline } => Some(deadline),
            Self::Open | Self::Closed => None,
        }
    }
}

/// A session, from its registration to its end.
pub struct Client {
    phase: Phase,
    /// How far the present connection has come.
    stage: Stage,
    /// Whether the broker knows the frames about a message's state, or did when the connection was lost.
    knows_states: bool,
    outbox: Outbox,
    inbox: Inbox,
    asks: Asks,
    resume: ResumeState,
    output: FrameQueue,
    events: Vec<Event>,
    /// The caller has disconnected.
    wants_to_leave: bool,
    /// Why the last attempt to resume failed.
    resume_error: Option<Error>,
    new_id: Box<dyn FnMut() -> Uuid + Send>,
}

impl Client {
    /// Starts to register. `new_id` gives the session's key, and the ids of messages that have none.
    pub fn new(
        registration: Registration,
        mut new_id: Box<dyn FnMut() -> Uuid + Send>,
        now: Now,
    ) -> Result<Self, Error> {
        let resume = ResumeState::new(registration, new_id().to_string().into())?;
        let mut output = FrameQueue::default();
        output.push(resume.first_frame());
        Ok(Self {
            phase: Phase::Registering {
                deadline: now.steady + CONNECT_TIMEOUT_MS,
            },
            stage: Stage::Registering,
            knows_states: false,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            asks: Asks::default(),
            resume,
            output,
            events: Vec::new(),
            wants_to_leave: false,
            resume_error: None,
            new_id,
        })
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_timeout(&self) -> Option<Millis> {
        if self.is_closed() {
            return None;
        }
        let deadlines = [
            self.phase.deadline(),
            self.outbox.next_deadline(),
            self.inbox.next_deadline(),
            self.asks.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// What waits to be written to the broker.
    pub fn output(&mut self) -> &mut FrameQueue {
        &mut self.output
    }

    /// Whether [`Self::take_events`] has anything.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// What has happened since the last time, in order.
    pub fn take_events(&mut self) -> Vec<Event> {
        // This one comes alone, so that whoever waited for it can listen before the first message.
        if let Some(Event::Connected { .. }) = self.events.first() {
            return vec![self.events.remove(0)];
        }
        self.outbox.forget_settled();
        std::mem::take(&mut self.events)
    }

    /// Whether the session is registered on a connection, and not leaving.
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the driver should start a broker if none runs, connect, and call [`Self::handle_new_connection`].
    pub fn needs_connection(&self) -> bool {
        matches!(
            self.phase,
            Phase::Resuming {
                is_connected: false,
                ..
            }
        )
    }

    /// Whether the connection should be half-closed once the output is written.
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Leaving { .. })
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    /// Fails unless the session takes calls, which it does while it resumes.
    pub fn require_open(&self) -> Result<(), Error> {
        match self.phase {
            Phase::Closed => Err(disconnected()),
            _ if self.wants_to_leave => Err(Code::NotConnected.error("Client disconnecting")),
            Phase::Open | Phase::Resuming { .. } => Ok(()),
            Phase::Registering { .. } | Phase::Leaving { .. } => {
                Err(Code::NotConnected.error("Not connected"))
            }
        }
    }

    /// Fails unless the broker can do `what`, which has to do with a message's state.
    pub fn require_states(&self, what: &str) -> Result<(), Error> {
        self.require_open()?;
        if self.knows_states {
            return Ok(());
        }
        Err(needs_this_release(what))
    }

    fn is_resuming(&self) -> bool {
        matches!(self.phase, Phase::Resuming { .. })
    }

    /// Whether the broker is ours, or was when the connection was lost.
    fn is_native(&self) -> bool {
        self.stage == Stage::Native || self.is_resuming()
    }

    /// Writes a frame that only our broker knows. It bypasses the outbox, so it is dropped without a connection.
    fn tell_broker(&mut self, frame: impl ToJson) {
        let is_connected = matches!(
            self.phase,
            Phase::Open
                | Phase::Resuming {
                    is_connected: true,
                    ..
                }
        );
        if is_connected && self.is_native() {
            self.output.push(frame);
        }
    }

    fn settle(&mut self, call: CallId, result: Result<Answer, Error>) {
        self.events.push(Event::Settled(call, result));
    }
}

/// The error for something that the running broker is too old for.
pub fn needs_this_release(what: &str) -> Error {
    Code::Refused.error(format!(
        "{what} needs this release's broker, and another one is running. `intercom doctor` says which, and what to do."
    ))
}

fn disconnected() -> Error {
    Code::Disconnected.error("Client disconnected")
}
