//! The broker as a state machine: frames in, bytes to write out.
//!
//! A driver opens a connection for each connection, hands over its frames one at a time, and writes out whatever
//! [`Broker::poll_ready`] points to.

mod answer;
mod asks;
mod connections;
mod desk;
mod journal;
pub mod mail;
mod membership;
mod pi;
mod receipts;
mod recipient;
mod remote;
mod resume;
mod send;
mod session;
mod sessions;
mod succession;
mod supervisor;
mod survey;
#[cfg(test)]
pub(crate) mod tests;

use uuid::Uuid;

pub use self::connections::ConnectionId;
use self::connections::Connections;
pub use self::journal::History;
use self::mail::{Mailbox, Stored};
use self::resume::Recovery;
use self::send::Delivery;
use self::sessions::Sessions;
use self::supervisor::Supervision;
use crate::error::{Code, Error};
use crate::time::{Millis, Now, Recent};
use crate::wire::request::{NativeRequest, Request};
use crate::wire::write::typed;
use crate::wire::{LimitError, MIB, json};

/// How long a broker without sessions waits for one.
pub const IDLE_EXIT_MS: Millis = 5000;

/// What config.json can change about routing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether the start of an id is a target.
    pub id_prefixes: bool,
    /// How long an asked session may sit idle after a turn before the ask is ended.
    pub unanswered_ask_ms: Option<Millis>,
    /// How long mail is held; 0 holds none.
    pub mail_ms: Millis,
    /// How many messages are held for one session.
    pub mail_per_recipient: usize,
    /// How many bytes are held in all. One session can have half.
    pub mail_bytes: usize,
    /// How large the journal can get; 0 keeps none.
    pub history_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            id_prefixes: true,
            unanswered_ask_ms: None,
            mail_ms: 60 * 60 * 1000,
            mail_per_recipient: 1000,
            mail_bytes: 64 * MIB,
            history_bytes: 16 * MIB as u64,
        }
    }
}

/// What the driver does after handing over a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Go on to the next frame.
    Next,
    /// Nothing happened. Hand the same frame over again when the connection is next ready, or at this time.
    Wait(Option<Millis>),
    /// Read no more. Write what is queued, then close.
    Close,
}

/// Why a connection is closed.
type ProtocolError = Box<dyn std::error::Error>;

/// All routing state.
pub struct Broker {
    settings: Settings,
    connections: Connections,
    sessions: Sessions,
    supervision: Supervision,
    /// What was delivered, by sender and message id.
    deliveries: Recent<u128, Delivery>,
    mailbox: Mailbox,
    recovery: Recovery,
    pi_routes: pi::Routes,
    relays: remote::Relays,
    history: Option<History>,
    /// When asks and mail are next looked over.
    alarm: Option<Millis>,
    last_departure: Millis,
    new_id: Box<dyn FnMut() -> Uuid>,
}

impl Broker {
    /// A broker that starts from what the store holds, and takes ids and nonces from `new_id`.
    pub fn new(
        settings: Settings,
        stored: Result<Stored, Error>,
        new_id: Box<dyn FnMut() -> Uuid>,
        now: Now,
    ) -> Self {
        let mut broker = Self {
            mailbox: Mailbox::default(),
            recovery: Recovery::default(),
            pi_routes: pi::Routes::default(),
            relays: remote::Relays::default(),
            history: (settings.history_bytes > 0).then(History::default),
            alarm: None,
            settings,
            connections: Connections::default(),
            sessions: Sessions::default(),
            supervision: Supervision::default(),
            deliveries: Recent::default(),
            last_departure: now.steady,
            new_id,
        };
        broker.open_mailbox(stored, now);
        broker
    }

    /// A new connection.
    pub fn open(&mut self) -> ConnectionId {
        self.connections.open()
    }

    /// One payload from a connection.
    pub fn handle_frame(&mut self, connection: ConnectionId, payload: &[u8], now: Now) -> Flow {
        if let Some(wait) = self.connections.held_back(connection, now) {
            return wait;
        }
        let flow = self
            .dispatch(connection, &json::decode(payload), now)
            .unwrap_or_else(|fault| self.expel(connection, &fault, now));
        self.connections.note(connection, flow, now);
        flow
    }

    /// A connection announced a frame that is too large to read.
    pub fn handle_oversized(
        &mut self,
        connection: ConnectionId,
        excess: LimitError,
        now: Now,
    ) -> Flow {
        let fault = self.refuse(connection, &excess.into(), now);
        self.expel(connection, &fault, now)
    }

    /// A connection will bring no more frames.
    pub fn handle_end(&mut self, connection: ConnectionId, now: Now) {
        self.leave(connection, false, now);
    }

    /// Forgets a connection that has ended, and whatever was still queued for it.
    pub fn release(&mut self, connection: ConnectionId) {
        self.connections.release(connection);
    }

    /// The next connection that has new output, or whose wait is over.
    pub fn poll_ready(&mut self) -> Option<ConnectionId> {
        self.connections.poll_ready()
    }

    /// The bytes to write to a connection next; empty if there are none.
    pub fn output(&self, connection: ConnectionId) -> &[u8] {
        self.connections.output(connection)
    }

    /// This many bytes of `output` have been written.
    pub fn handle_written(&mut self, connection: ConnectionId, bytes: usize, now: Now) {
        self.connections.advance(connection, bytes, now);
        if self.connections.output(connection).is_empty() {
            self.mail_written(connection, now);
        }
    }

    /// When to call [`Self::handle_timeout`] next.
    pub fn poll_timeout(&self) -> Option<Millis> {
        self.alarm
            .into_iter()
            .chain(self.connections.publishes_at())
            .min()
    }

    /// Sends the broadcasts, and ends the asks and the mail, whose time is up.
    pub fn handle_timeout(&mut self, now: Now) {
        if self
            .connections
            .publishes_at()
            .is_some_and(|due| due <= now.steady)
        {
            self.connections.publish(now);
        }
        if self.alarm.take_if(|alarm| *alarm <= now.steady).is_some() {
            self.review_asks(now);
            self.expire_mail(now);
        }
    }

    /// When to exit, unless a session registers first.
    pub fn idle_deadline(&self) -> Option<Millis> {
        self.sessions
            .is_empty()
            .then_some(self.last_departure + IDLE_EXIT_MS)
    }

    fn dispatch(
        &mut self,
        connection: ConnectionId,
        payload: &str,
        now: Now,
    ) -> Result<Flow, ProtocolError> {
        let request = Request::parse(payload)?;
        if let Request::Health { request_id } = request {
            self.connections
                .answer(connection, crate::wire::pi::health_ok(request_id), now);
            return Ok(Flow::Next);
        }
        let Some(session) = self.sessions.get(connection) else {
            let Request::Register(register) = request else {
                return Err("Received a frame before register".into());
            };
            return self.register(connection, &register, now);
        };
        let (is_native, is_rewinding) = (session.native.is_some(), session.is_rewinding());
        match request {
            Request::Register(_) => return Err("Received a second register".into()),
            Request::Health { .. } => {}
            Request::Unregister => self.leave(connection, true, now),
            Request::Native(_) if !is_native => return Err("Unknown client message type".into()),
            Request::Pi(_) if is_native => return Err("Unknown client message type".into()),
            Request::Pi(request) => self.handle_pi(connection, request, now),
            Request::Native(NativeRequest::Ping) => {}
            Request::Native(NativeRequest::Relayed(ticket, refusal)) => {
                self.settle_relay(connection, &ticket, refusal.map(Error::named), now)
            }
            Request::Native(NativeRequest::EndAsk([asker, id], why)) => {
                self.break_ask(connection, &asker, &id, &Error::named(why), now)
            }
            Request::Native(NativeRequest::Receipt(sender, seq)) => {
                self.pass_receipt(connection, &sender, seq, now)
            }
            Request::Native(NativeRequest::Collected(mail)) => {
                self.mail_collected(connection, &mail, now)
            }
            Request::CancelAsk { message_id } => {
                if !is_native {
                    self.connections.mark_as_pi(connection);
                }
                self.cancel_ask(connection, &message_id);
            }
            Request::Native(NativeRequest::Replay(presence)) => {
                self.begin_replay(connection, presence, now)?
            }
            _ if is_rewinding => {}
            Request::Native(NativeRequest::CaughtUp) => self.caught_up(connection, now),
            Request::Send(send) => return Ok(self.send(connection, send, now)),
            Request::Native(NativeRequest::Take(take)) => self.take_mail(connection, &take, now),
            Request::List(list) => return Ok(self.list(connection, &list, now)),
            Request::Presence {
                request_id,
                update,
                pi_fields,
            } => {
                self.sessions[connection].set_pi_fields(pi_fields);
                self.presence(connection, request_id, update, now)?;
            }
            Request::Authorize {
                request_id,
                child_name,
                capability,
            } => {
                self.authorize(connection, request_id, &child_name.trim(), capability, now)?;
            }
        }
        Ok(Flow::Next)
    }

    /// Makes sure that asks and mail are looked over by this time.
    fn schedule(&mut self, time: Millis) {
        // Each look goes through all of them, so times that are close together share one.
        let time = time.saturating_add(49) / 50 * 50;
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// Tells a connection why it is about to be closed, in the one frame that its client can take at this point.
    fn refuse(&mut self, connection: ConnectionId, why: &Error, now: Now) -> ProtocolError {
        let takes_error = self.sessions.contains(connection) || self.connections.is_pi(connection);
        let (kind, key) = if takes_error {
            ("error", "error")
        } else {
            ("registration_failed", "reason")
        };
        let code = (why.code == Code::IdInUse).then(|| why.code.name());
        self.connections.answer(
            connection,
            typed(kind, |frame| {
                _ = frame.add(key, &why.message).add("code", code)
            }),
            now,
        );
        why.clone().into()
    }

    fn expel(&mut self, connection: ConnectionId, fault: &ProtocolError, now: Now) -> Flow {
        let session = self
            .sessions
            .get(connection)
            .map(|session| &session.address.id);
        tracing::warn!(
            session = session.map(tracing::field::display),
            "closed a connection: {fault}"
        );
        self.leave(connection, false, now);
        Flow::Close
    }
}
