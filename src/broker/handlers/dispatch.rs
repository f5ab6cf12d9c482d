//! From a frame to its handler.

use super::error::ProtocolError;
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Dialect, Flow};
use crate::broker::sessions::Departure;
use crate::error::Code;
use crate::time::Now;
use crate::wire::frames::{ErrorFrame, HealthOk, RegistrationFailed};
use crate::wire::request::{NativeRequest, PiRequest, Request};

impl Broker {
    pub(in crate::broker) fn dispatch(
        &mut self,
        connection: ConnectionId,
        payload: &str,
        now: Now,
    ) -> Result<Flow, ProtocolError> {
        let is_registered = self.sessions.get(connection).is_some();
        let is_native = self.connections.is_native(connection);
        let request = Request::parse(payload).map_err(|problem| {
            ProtocolError::bad_request(problem, self.connections.socket(connection))
        })?;
        let from_other_dialect =
            || ProtocolError::misplaced(payload, "from a client of another kind");
        // Sends to mailboxes share commits. Nothing else overtakes them.
        let must_wait = match request {
            Request::Send(_) => self.answers.has_broadcast_of(connection),
            _ => self.answers.has_send_of(connection),
        };
        if must_wait {
            return Ok(self.connections.park(connection, None));
        }
        match request {
            Request::NewerHost(_) if is_native => return Err(from_other_dialect()),
            Request::NewerHost(frame) => {
                return Ok(self.turn_away_newer_host(connection, frame, now));
            }
            Request::Register(register) if register.is_from_newer_host => {
                return Ok(self.turn_away_newer_host(connection, "register", now));
            }
            Request::Health(health) => {
                let request_id = health.request_id;
                self.connections
                    .answer(connection, HealthOk { request_id }, now);
            }
            Request::Register(_) if is_registered => {
                return Err(ProtocolError::Unexpected("Received a second register"));
            }
            Request::Register(register) => {
                return self
                    .register(connection, &register, now)
                    .map_err(ProtocolError::Refused);
            }
            _ if !is_registered => {
                return Err(ProtocolError::misplaced(payload, "before register"));
            }
            Request::Unregister => return Ok(self.unregister(connection, now)),
            Request::Native(request) if is_native => {
                return self.dispatch_native(connection, request, now);
            }
            Request::Pi(request) if !is_native => self.dispatch_pi(connection, request, now),
            Request::Native(_) | Request::Pi(_) => return Err(from_other_dialect()),
            Request::CancelAsk(cancel) => {
                if !is_native {
                    self.connections.set_dialect(connection, Dialect::Pi);
                }
                self.stop_asking(connection, &cancel, now);
            }
            // The frames below are calls, which a session sends again when it replays.
            _ if self.recovery.awaits_replay(connection) => {}
            Request::Send(send) => return Ok(self.send(connection, send, now)),
            Request::List(list) => return Ok(self.list(connection, &list, now)),
            Request::Presence(presence) => self.presence(connection, presence, now)?,
            Request::Authorize(authorize) => self.authorize(connection, authorize, now)?,
        }
        Ok(Flow::Next)
    }

    fn dispatch_native(
        &mut self,
        connection: ConnectionId,
        request: NativeRequest<'_>,
        now: Now,
    ) -> Result<Flow, ProtocolError> {
        match request {
            NativeRequest::Ping => {}
            NativeRequest::Synced => self.synced(connection),
            NativeRequest::Receipt(receipt) => self.receipt(connection, &receipt, now),
            NativeRequest::MailAck(ack) => self.mail_ack(connection, &ack, now),
            NativeRequest::Report(report) => self.report(connection, &report, now),
            NativeRequest::Relayed(relayed) => self.relayed(connection, relayed, now),
            NativeRequest::EndAsk(end) => self.end_remote_ask(connection, end, now),
            NativeRequest::Replay(replay) => {
                self.start_replay(connection, replay, now)
                    .map_err(ProtocolError::Invalid)?;
            }
            // The frames below come again when the session replays.
            _ if self.recovery.awaits_replay(connection) => {}
            NativeRequest::CaughtUp => self.caught_up(connection, now),
            NativeRequest::Team(request) => self.team_call(connection, *request, now),
            NativeRequest::Fetch(fetch) => self.fetch(connection, fetch, now),
            NativeRequest::Status(request) => self.status(connection, request, now),
            NativeRequest::Read(request) => self.read(connection, &request, now),
            NativeRequest::Cancel(cancel) => return Ok(self.cancel(connection, &cancel, now)),
        }
        Ok(Flow::Next)
    }

    fn dispatch_pi(&mut self, connection: ConnectionId, request: PiRequest<'_>, now: Now) {
        self.connections.set_dialect(connection, Dialect::Pi);
        match request {
            PiRequest::Receipt(receipt) => self.pi_receipt(connection, &receipt, now),
            PiRequest::Cancel(cancel) => self.pi_cancel(connection, &cancel, now),
        }
    }

    /// Ends a connection's session. A refusal goes out first, in the one frame that the client can take at this point.
    pub(in crate::broker) fn close(
        &mut self,
        connection: ConnectionId,
        error: &ProtocolError,
        now: Now,
    ) -> Flow {
        let session = self.sessions.get(connection);
        let id = session.map(|session| tracing::field::display(session.id()));
        tracing::warn!(session = id, "closed a connection: {error}");
        if let ProtocolError::Refused(why) = error {
            let reason = why.message.borrowed();
            let code = match why.code {
                Code::IdInUse => Some(why.code.name().into()),
                _ => None,
            };
            if session.is_some() || self.connections.is_pi(connection) {
                self.connections.answer(
                    connection,
                    ErrorFrame {
                        error: reason,
                        code,
                    },
                    now,
                );
            } else {
                self.connections
                    .answer(connection, RegistrationFailed { reason, code }, now);
            }
        }
        self.leave(connection, Departure::ConnectionLost, now);
        Flow::Close
    }
}
