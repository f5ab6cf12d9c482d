//! One session's side of the protocol, as a state machine: calls and frames in, bytes and events out.
//!
//! Arguments that come from a user's program are JSON text. They are checked here with the broker's own
//! validator, so that a mistake costs one call rather than the connection.

mod asks;
mod bridge;
mod calls;
mod copies;
mod event;
mod inbox;
mod message_ids;
mod pending;
mod registration;
pub mod reply_tracker;
mod resume;
mod send;
#[cfg(test)]
mod tests;

use uuid::Uuid;

use self::asks::Asks;
use self::copies::Copies;
pub use self::event::{Answer, BrokerInfo, Event, Relay, SendResult};
use self::inbox::Inbox;
use self::message_ids::MessageIds;
pub use self::pending::CallId;
use self::pending::{Awaited, Pending};
pub use self::registration::Role;
use self::resume::ResumeState;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::codec::FrameQueue;
use crate::wire::json;
use crate::wire::reply::{Reply, Stage};
use crate::wire::write::{Json, typed};

const CONNECT_TIMEOUT_MS: Millis = 10_000;
const CLOSE_TIMEOUT_MS: Millis = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waiting for `registered`, until this time.
    Registering(Millis),
    Open,
    /// The link to our broker was lost. Calls wait in the log, and the caller is not told.
    Resuming {
        deadline: Millis,
        has_link: bool,
    },
    /// Waiting for the broker to close, until this time.
    Leaving(Millis),
    Closed,
}

/// A session, from its registration to its end.
pub struct Client {
    phase: Phase,
    /// Of the present link.
    stage: Stage,
    standing: ResumeState,
    output: FrameQueue,
    events: Vec<Event>,
    pending: Pending,
    message_ids: MessageIds,
    asks: Asks,
    copies: Copies,
    inbox: Inbox,
    /// Calls up to this one may have been handled over an earlier link.
    in_doubt: CallId,
    is_catching_up: bool,
    /// The caller has disconnected.
    wants_to_leave: bool,
    /// Why the last attempt to resume failed.
    last_fault: Option<Error>,
    /// Goes into every message.
    source: Option<Json>,
    new_id: Box<dyn FnMut() -> Uuid + Send>,
}

impl Client {
    /// Starts to register. `registration` is `{session, supervisor?, supervisorOwnerToken?, source?, hidden?, desk?,
    /// gateway?, remote?}`.
    pub fn new(
        registration: &str,
        mut new_id: Box<dyn FnMut() -> Uuid + Send>,
        now: Now,
    ) -> Result<Self, Error> {
        let standing = ResumeState::new(registration, new_id().to_string().into())?;
        let [source] = json::fields(registration, ["source"])?;
        let mut output = FrameQueue::default();
        output.push(standing.register_frame(None));
        Ok(Self {
            phase: Phase::Registering(now.steady + CONNECT_TIMEOUT_MS),
            stage: Stage::Registering,
            standing,
            output,
            events: Vec::new(),
            pending: Pending::default(),
            message_ids: MessageIds::default(),
            asks: Asks::default(),
            copies: Copies::default(),
            inbox: Inbox::default(),
            in_doubt: CallId(0),
            is_catching_up: false,
            wants_to_leave: false,
            last_fault: None,
            source: (!source.is_absent()).then(|| Json::of(source)),
            new_id,
        })
    }

    /// Rejects what is pending and unregisters. [`Event::Closed`] follows.
    pub fn disconnect(&mut self, now: Now) {
        self.wants_to_leave = true;
        self.write_calls(true, now);
        self.fail_pending(&disconnected());
        let limit = now.steady + CLOSE_TIMEOUT_MS;
        match &mut self.phase {
            Phase::Registering(_) | Phase::Open => {
                self.send_last_receipts();
                self.output.push(typed("unregister", |_| ()));
                self.phase = Phase::Leaving(limit);
            }
            // Messages that were called delivered are worth coming back for.
            Phase::Resuming { deadline, .. } if !self.copies.is_empty() => {
                *deadline = limit.min(*deadline)
            }
            Phase::Resuming { .. } => self.close(None),
            Phase::Leaving(_) | Phase::Closed => {}
        }
    }

    /// One payload from the broker.
    pub fn handle_frame(&mut self, payload: &[u8], now: Now) {
        if self.is_closed() || self.needs_connection() {
            return;
        }
        match Reply::parse(&json::decode(payload), self.stage) {
            Ok(reply) => self.handle_reply(reply, now),
            Err(problem) => self.handle_garbage(&problem),
        }
        self.write_calls(false, now);
    }

    /// The broker sent something that cannot be read.
    pub fn handle_garbage(&mut self, problem: &dyn std::error::Error) {
        self.close(Some(
            Code::Protocol.error(format!("Intercom protocol error: {problem}")),
        ));
    }

    /// The link has ended, cleanly or with a fault, or a new one could not be had.
    pub fn handle_end(&mut self, fault: Option<Error>, now: Now) {
        match self.phase {
            Phase::Open | Phase::Resuming { .. } if self.is_native() => self.lose_link(fault, now),
            _ => self.close(fault),
        }
    }

    /// Ends the session here and now.
    pub fn close(&mut self, fault: Option<Error>) {
        let cause = match (std::mem::replace(&mut self.phase, Phase::Closed), fault) {
            (Phase::Closed, _) => return,
            (Phase::Leaving(_), _) if self.standing.id.is_some() => disconnected(),
            (Phase::Open | Phase::Resuming { .. }, None) => disconnected(),
            (Phase::Resuming { .. }, Some(fault)) => {
                Code::Disconnected.error(format!("{}: {fault}", disconnected()))
            }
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
        let waits = [
            self.pending.next_deadline(),
            self.asks.next_deadline(),
            self.copies.next_deadline(),
        ];
        let next = waits
            .into_iter()
            .chain([self.inbox.next_deadline(), self.phase_deadline()])
            .flatten()
            .min();
        next.filter(|_| !self.is_closed())
    }

    /// Ends whatever has waited too long.
    pub fn handle_timeout(&mut self, now: Now) {
        if self
            .phase_deadline()
            .is_some_and(|deadline| deadline <= now.steady)
        {
            let fault = match self.phase {
                Phase::Registering(_) => Some(Code::Timeout.error("Connection timeout")),
                Phase::Resuming { .. } => self.last_fault.take(),
                _ => None,
            };
            return self.close(fault);
        }
        while let Some((call, awaited, error)) = self.pending.pop_expired(now) {
            if let Awaited::Delivery(outgoing) = &awaited {
                self.message_ids.settle(&outgoing.id);
                self.tell_broker(typed("cancel_ask", |frame| {
                    _ = frame.add("messageId", &outgoing.id)
                }));
            }
            self.fail_call(call, awaited, error);
        }
        self.expire_asks(now);
        self.copies.handle_timeout(&mut self.events, now);
        self.send_due_receipts(now);
        self.write_calls(false, now);
    }

    /// What waits to be written to the broker.
    pub fn output(&mut self) -> &mut FrameQueue {
        &mut self.output
    }

    /// Whether [`Self::take_events`] has anything.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// What has happened since the last time, in order. Follow it with [`Self::acknowledge`].
    pub fn take_events(&mut self) -> Vec<Event> {
        // This one comes alone, so that whoever waited for it can listen before the first message.
        if let Some(Event::Connected { .. }) = self.events.first() {
            return vec![self.events.remove(0)];
        }
        self.message_ids.forget_settled();
        self.inbox.mark_taken();
        std::mem::take(&mut self.events)
    }

    /// Whether the session is registered on a link, and not leaving.
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the link should be half-closed once the output is written.
    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Leaving(_))
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    fn handle_reply(&mut self, reply: Reply<'_>, now: Now) {
        match reply {
            Reply::Registered {
                session_id,
                supervisor_session_id,
                broker,
            } => {
                let supervisor_id = supervisor_session_id.as_ref().map(Text::owned);
                self.handle_registered(
                    session_id.owned(),
                    supervisor_id,
                    BrokerInfo::read(broker),
                    now,
                );
            }
            Reply::RegistrationFailed { .. } if self.stage != Stage::Registering => {}
            // The broker has not yet seen the last link end. It closes this one, and the next will do.
            Reply::RegistrationFailed {
                code: Some(code), ..
            } if self.is_native() && code == *Code::IdInUse.name() => {}
            Reply::RegistrationFailed { reason, code } => {
                self.close(Some(
                    code.and_then(|code| code.parse())
                        .unwrap_or(Code::Refused)
                        .error(reason),
                ));
            }
            Reply::Message(incoming) => self.handle_message(incoming, now),
            Reply::Delivery(delivery) => self.handle_delivery(delivery, now),
            Reply::Sessions {
                request_id,
                sessions,
            } => self.handle_sessions(&request_id, &sessions),
            Reply::Presence {
                request_id,
                outcome,
            } => self.handle_presence(&request_id, outcome, now),
            Reply::Authorized {
                request_id,
                capability,
                supervisor_session_id,
                child_name,
            } => {
                self.handle_authorized(
                    &request_id,
                    [capability, supervisor_session_id, child_name],
                    now,
                );
            }
            Reply::SessionJoined(session) => self
                .events
                .push(Event::SessionJoined(Json::of(session.json))),
            Reply::SessionLeft(id) => {
                self.events.push(Event::SessionLeft(id.owned()));
                if !self.is_native() {
                    self.end_asks_to(&id);
                }
            }
            Reply::PresenceUpdate(session) => self
                .events
                .push(Event::PresenceUpdate(Json::of(session.json))),
            Reply::Error(error) => self.events.push(Event::Error(Code::Refused.error(error))),
            Reply::Receipt(by, seq) => self.copies.handle_receipt(&by, seq, &mut self.events),
            Reply::Parted {
                session_id,
                for_good,
            } => self
                .copies
                .handle_parted(&session_id, for_good, &mut self.events, now),
            Reply::Rewind { copies } => self.handle_rewind(copies, now),
            Reply::Supervisor(id) => self.set_supervisor(id.owned()),
            Reply::Ignored => {}
            Reply::Relay(frame) => {
                if let Some(relay) = Relay::read(frame) {
                    self.events.push(Event::Relay(relay));
                }
            }
            Reply::Changed => self.events.push(Event::Changed),
            Reply::Taken(request_id) => self.handle_taken(&request_id),
            Reply::Mail { unread, reply_to } => {
                reply_to.inspect(|ask| self.asks.answered_by_mail(ask));
                self.events.push(Event::Mail(unread));
            }
        }
    }

    fn handle_registered(
        &mut self,
        id: Text<'static>,
        supervisor_id: Option<Text<'static>>,
        broker: Option<BrokerInfo>,
        now: Now,
    ) {
        self.stage = if broker.is_some() {
            Stage::Native
        } else {
            Stage::Plain
        };
        if !matches!(self.phase, Phase::Resuming { .. }) {
            if !self.is_leaving() {
                self.phase = Phase::Open;
            }
            (self.standing.id, self.standing.supervisor_id) =
                (Some(id.clone()), supervisor_id.clone());
            return self.events.push(Event::Connected {
                session_id: id,
                supervisor_session_id: supervisor_id,
                broker,
            });
        }
        if broker.is_none() || self.standing.id != Some(id) {
            return self.close(Some(
                Code::Refused.error("the broker that took over cannot resume sessions"),
            ));
        }
        (self.phase, self.last_fault) = (Phase::Open, None);
        supervisor_id
            .into_iter()
            .for_each(|id| self.set_supervisor(id));
        self.replay(true, now);
        if self.wants_to_leave {
            self.disconnect(now);
        }
    }

    fn set_supervisor(&mut self, id: Text<'static>) {
        if self.standing.supervisor_id.replace(id.clone()).as_ref() != Some(&id) {
            self.events.push(Event::Supervisor(id));
        }
    }

    /// Whether the broker is ours, or was when the link was lost.
    fn is_native(&self) -> bool {
        self.stage == Stage::Native || matches!(self.phase, Phase::Resuming { .. })
    }

    fn phase_deadline(&self) -> Option<Millis> {
        match self.phase {
            Phase::Registering(deadline)
            | Phase::Resuming { deadline, .. }
            | Phase::Leaving(deadline) => Some(deadline),
            Phase::Open | Phase::Closed => None,
        }
    }

    fn require_open(&self) -> Result<(), Error> {
        match self.phase {
            Phase::Closed => Err(disconnected()),
            _ if self.wants_to_leave => Err(Code::NotConnected.error("Client disconnecting")),
            Phase::Open | Phase::Resuming { .. } => Ok(()),
            Phase::Registering(_) | Phase::Leaving(_) => {
                Err(Code::NotConnected.error("Not connected"))
            }
        }
    }

    fn fail_pending(&mut self, error: &Error) {
        for (call, awaited) in self.pending.drain() {
            self.fail_call(call, awaited, error.clone());
        }
        let waiting = self.asks.drain().chain(self.copies.drain_confirms());
        self.events
            .extend(waiting.map(|call| Event::Settled(call, Err(error.clone()))));
    }

    fn fail_call(&mut self, call: CallId, awaited: Awaited, error: Error) {
        match awaited {
            Awaited::Nothing(_) | Awaited::Asked { .. } => {}
            Awaited::Delivery(outgoing) => self.fail_send(call, outgoing, error, false),
            _ => self.events.push(Event::Settled(call, Err(error))),
        }
    }
}

fn disconnected() -> Error {
    Code::Disconnected.error("Client disconnected")
}
