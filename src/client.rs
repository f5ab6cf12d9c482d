//! One session's side of the protocol, as a state machine: calls and frames in, bytes and events out.
//!
//! Arguments that come from a user's program are JSON text. They are checked here with the broker's own
//! validator, so that a mistake costs one call rather than the connection.

mod calls;
mod event;
mod pending;
pub mod reply_tracker;
mod send;

use uuid::Uuid;

pub use self::event::{Answer, Event, SendResult};
pub use self::pending::CallId;
use self::pending::{Awaited, Pending};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frame::FrameQueue;
use crate::wire::json::{self, Value};
use crate::wire::reply::Reply;
use crate::wire::request::Request;
use crate::wire::write::{Json, object, typed};

const CONNECT_TIMEOUT_MS: Millis = 10_000;
const CLOSE_TIMEOUT_MS: Millis = 2000;
const INVALID_REGISTRATION: &str = "Invalid registration: cwd and model must be strings; pid, startedAt and \
    lastActivity numbers; and name, status, group and the owner token strings if given";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waiting for `registered`, until this time.
    Registering(Millis),
    Open,
    /// Waiting for the broker to close, until this time.
    Leaving(Millis),
    Closed,
}

/// A session, from its registration to its end.
pub struct Client {
    phase: Phase,
    is_registered: bool,
    output: FrameQueue,
    events: Vec<Event>,
    pending: Pending,
    /// Goes into every message.
    source: Option<Json>,
    new_id: Box<dyn FnMut() -> Uuid + Send>,
}

impl Client {
    /// Starts to register. `registration` is `{session, supervisor?, supervisorOwnerToken?, source?}`.
    pub fn new(registration: &str, new_id: Box<dyn FnMut() -> Uuid + Send>, now: Now) -> Result<Self, Error> {
        let keys = ["session", "supervisor", "supervisorOwnerToken", "source"];
        let [session, supervisor, token, source] = arguments(registration, keys)?;
        let frame = Json::of(typed("register", |frame| {
            frame.add("session", session).add("supervisor", supervisor).add("supervisorOwnerToken", token);
            frame.add("native", object(|_| ()));
        }));
        match Request::parse(&json::decode(frame.as_bytes())) {
            Ok(Request::Register(register)) => register.check_limits()?,
            _ => return Err(Code::InvalidArgument.error(INVALID_REGISTRATION)),
        }
        let mut output = FrameQueue::default();
        output.push(frame);
        Ok(Self {
            phase: Phase::Registering(now.steady + CONNECT_TIMEOUT_MS),
            is_registered: false,
            output,
            events: Vec::new(),
            pending: Pending::default(),
            source: (!source.is_absent()).then(|| Json::of(source)),
            new_id,
        })
    }

    /// Rejects what is pending and unregisters. [`Event::Closed`] follows.
    pub fn disconnect(&mut self, now: Now) {
        if matches!(self.phase, Phase::Registering(_) | Phase::Open) {
            self.fail_pending(&disconnected());
            self.output.push(typed("unregister", |_| ()));
            self.phase = Phase::Leaving(now.steady + CLOSE_TIMEOUT_MS);
        }
    }

    /// One payload from the broker.
    pub fn handle_frame(&mut self, payload: &[u8]) {
        if self.phase == Phase::Closed {
            return;
        }
        match Reply::parse(&json::decode(payload), self.is_registered) {
            Ok(reply) => self.handle_reply(reply),
            Err(problem) => self.handle_garbage(&problem),
        }
    }

    /// The broker sent something that cannot be read.
    pub fn handle_garbage(&mut self, problem: &dyn std::error::Error) {
        self.handle_end(Some(Code::Protocol.error(format!("Intercom protocol error: {problem}"))));
    }

    /// The link has ended, cleanly or with a fault.
    pub fn handle_end(&mut self, fault: Option<Error>) {
        let cause = match (std::mem::replace(&mut self.phase, Phase::Closed), fault) {
            (Phase::Closed, _) => return,
            (Phase::Leaving(_), _) if self.is_registered => disconnected(),
            (Phase::Open, None) => disconnected(),
            (Phase::Open, Some(fault)) => {
                self.events.push(Event::Error(fault.clone()));
                fault
            }
            (_, Some(fault)) => fault,
            (_, None) => Code::Disconnected.error("Connection closed before registration"),
        };
        self.fail_pending(&cause);
        self.events.push(Event::Closed(cause));
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_timeout(&self) -> Option<Millis> {
        match self.phase {
            Phase::Registering(deadline) | Phase::Leaving(deadline) => Some(deadline),
            Phase::Open | Phase::Closed => self.pending.next_deadline(),
        }
    }

    /// Ends whatever has waited too long.
    pub fn handle_timeout(&mut self, now: Now) {
        match self.phase {
            Phase::Registering(deadline) if now.steady >= deadline => {
                self.handle_end(Some(Code::Timeout.error("Connection timeout")));
            }
            Phase::Leaving(deadline) if now.steady >= deadline => self.handle_end(None),
            _ => {}
        }
        while let Some((call, error)) = self.pending.pop_expired(now) {
            self.events.push(Event::Settled(call, Err(error)));
        }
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
        self.pending.forget_settled();
        std::mem::take(&mut self.events)
    }

    /// Whether the link should be half-closed once the output is written.
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Leaving(_))
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn handle_reply(&mut self, reply: Reply<'_>) {
        let event = match reply {
            Reply::Registered { session_id, supervisor_session_id, broker_version } => {
                self.is_registered = true;
                if !self.is_leaving() {
                    self.phase = Phase::Open;
                }
                Some(Event::Connected {
                    session_id: session_id.owned(),
                    supervisor_session_id: supervisor_session_id.map(|id| id.owned()),
                    broker_version: broker_version.map(|version| version.owned()),
                })
            }
            Reply::RegistrationFailed { .. } if self.is_registered => None,
            Reply::RegistrationFailed { reason } => return self.handle_end(Some(Code::Refused.error(reason))),
            Reply::Message { from, message, from_child } => {
                Some(Event::Message { from: Json::of(from.json), message: Json::of(message.json), from_child })
            }
            Reply::Delivery { message_id, attempt_id, refusal } => {
                self.pending.finish_send(&message_id, attempt_id.as_ref()).map(|call| {
                    let result = SendResult { id: message_id.owned(), refusal: refusal.map(|reason| reason.owned()) };
                    Event::Settled(call, Ok(Answer::Sent(result)))
                })
            }
            Reply::Sessions { request_id, sessions } => self.pending.finish(&request_id, &Awaited::List).map(|call| {
                let sessions = sessions.iter().map(|session| Json::of(session.json)).collect();
                Event::Settled(call, Ok(Answer::Sessions(sessions)))
            }),
            Reply::Presence { request_id, outcome } => {
                self.pending.finish(&request_id, &Awaited::Presence).map(|call| {
                    let outcome = outcome.map(|group| Answer::Group(group.owned()));
                    Event::Settled(call, outcome.map_err(|reason| Code::Refused.error(reason)))
                })
            }
            Reply::Authorized { request_id, capability, supervisor_session_id, child_name } => {
                self.pending.finish(&request_id, &Awaited::Authorization).map(|call| {
                    let authorization = Json::of(object(|fields| {
                        fields.add("capability", &capability).add("supervisorSessionId", &supervisor_session_id);
                        fields.add("childName", &child_name);
                    }));
                    Event::Settled(call, Ok(Answer::Authorization(authorization)))
                })
            }
            Reply::SessionJoined(session) => Some(Event::SessionJoined(Json::of(session.json))),
            Reply::SessionLeft(id) => Some(Event::SessionLeft(id.owned())),
            Reply::PresenceUpdate(session) => Some(Event::PresenceUpdate(Json::of(session.json))),
            Reply::Error(error) => Some(Event::Error(Code::Refused.error(error))),
        };
        self.events.extend(event);
    }

    fn require_open(&self) -> Result<(), Error> {
        match self.phase {
            Phase::Open => Ok(()),
            Phase::Registering(_) => Err(Code::NotConnected.error("Not connected")),
            Phase::Leaving(_) => Err(Code::NotConnected.error("Client disconnecting")),
            Phase::Closed => Err(disconnected()),
        }
    }

    fn fail_pending(&mut self, error: &Error) {
        self.events.extend(self.pending.drain().map(|call| Event::Settled(call, Err(error.clone()))));
    }
}

fn disconnected() -> Error {
    Code::Disconnected.error("Client disconnected")
}

/// The named fields of a call's JSON arguments.
fn arguments<'a, const N: usize>(text: &'a str, keys: [&str; N]) -> Result<[Value<'a>; N], Error> {
    Ok(json::parse(text, |scanner| scanner.fields(keys))?)
}
