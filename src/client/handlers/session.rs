//! A session's life: registering, resuming after a lost connection, and leaving.

use crate::client::{BrokerInfo, Client, Event, Phase, disconnected};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::broker_frame::Stage;
use crate::wire::codec::FrameQueue;
use crate::wire::frames::{Ping, Registered, RegistrationFailed, Unregister};

/// How long a session tries to get a broker back.
const RESUME_TIMEOUT_MS: Millis = 5000;
const CLOSE_TIMEOUT_MS: Millis = 2000;

impl Client {
    /// Rejects what is pending and unregisters. [`Event::Closed`] follows.
    pub fn disconnect(&mut self, now: Now) {
        self.wants_to_leave = true;
        self.write_all_calls(now);
        self.fail_all_calls(&disconnected());
        let limit = now.steady + CLOSE_TIMEOUT_MS;
        match &mut self.phase {
            Phase::Registering { .. } | Phase::Open => {
                self.flush_acks(now);
                self.output.push(Unregister);
                self.phase = Phase::Leaving { deadline: limit };
            }
            // Messages that were called delivered are worth coming back for.
            Phase::Resuming { deadline, .. } if self.outbox.has_unacked() => {
                *deadline = limit.min(*deadline);
            }
            Phase::Resuming { .. } => self.close(None),
            Phase::Leaving { .. } | Phase::Closed => {}
        }
    }

    /// Ends the session here and now.
    pub fn close(&mut self, error: Option<Error>) {
        let phase = std::mem::replace(&mut self.phase, Phase::Closed);
        let cause = match (phase, error) {
            (Phase::Closed, _) => return,
            (Phase::Leaving { .. }, _) if self.resume.id().is_some() => disconnected(),
            (Phase::Open | Phase::Resuming { .. }, None) => disconnected(),
            (Phase::Resuming { .. }, Some(error)) => {
                Code::Disconnected.error(format!("{}: {error}", disconnected()))
            }
            (Phase::Open, Some(error)) => {
                self.events.push(Event::Error(error.clone()));
                error
            }
            (_, Some(error)) => error,
            (_, None) => Code::Disconnected.error("Connection closed before registration"),
        };
        self.fail_all_calls(&cause);
        self.events.push(Event::Closed(cause));
    }

    /// The connection has ended, cleanly or with an error, or a new one could not be had.
    pub fn handle_end(&mut self, error: Option<Error>, now: Now) {
        let deadline = match self.phase {
            Phase::Open if self.is_native() => now.steady + RESUME_TIMEOUT_MS,
            Phase::Resuming { deadline, .. } => deadline,
            _ => return self.close(error),
        };
        self.phase = Phase::Resuming {
            deadline,
            is_connected: false,
        };
        self.stage = Stage::Registering;
        self.output = FrameQueue::default();
        self.outbox.doubt_written();
        if error.is_some() {
            self.resume_error = error;
        }
    }

    /// The connection that [`Self::needs_connection`] asked for is up.
    pub fn handle_new_connection(&mut self, now: Now) {
        if let Phase::Resuming { is_connected, .. } = &mut self.phase {
            *is_connected = true;
            let asks = self.asks.to_restore(now);
            self.output.push(self.resume.resume_frame(asks, now));
        }
    }

    /// Writes a frame that means nothing, since only a write shows that the broker has gone while nothing is read.
    pub fn ping(&mut self) {
        if self.output.is_empty() {
            self.tell_broker(Ping);
        }
    }

    pub(super) fn handle_registered(&mut self, frame: &Registered<'_>, now: Now) {
        self.stage = match frame.native {
            Some(_) => Stage::Native,
            None => Stage::Plain,
        };
        self.knows_states = frame
            .native
            .as_ref()
            .is_some_and(|about| about.knows_states);
        self.inbox.handle_broker(self.knows_states);
        if self.is_resuming() {
            self.handle_resumed(frame, now);
            return;
        }
        if !self.is_leaving() {
            self.phase = Phase::Open;
        }
        self.resume.set_id(&frame.session_id);
        if let Some(id) = &frame.supervisor_session_id {
            self.resume.set_supervisor(id);
        }
        self.events.push(Event::Connected {
            session_id: frame.session_id.owned(),
            supervisor_session_id: frame.supervisor_session_id.as_ref().map(Text::owned),
            broker: frame.native.as_ref().map(BrokerInfo::of),
        });
    }

    fn handle_resumed(&mut self, frame: &Registered<'_>, now: Now) {
        if frame.native.is_none() || self.resume.id() != Some(&frame.session_id) {
            let error = Code::Refused.error("the broker that took over cannot resume sessions");
            self.close(Some(error));
            return;
        }
        self.phase = Phase::Open;
        self.resume_error = None;
        if let Some(id) = &frame.supervisor_session_id {
            self.handle_supervisor(id);
        }
        self.send_acks(now);
        self.write_unacked();
        self.replay_calls(now);
        if self.wants_to_leave {
            self.disconnect(now);
        }
    }

    pub(super) fn handle_registration_failed(&mut self, frame: RegistrationFailed<'_>) {
        if self.stage != Stage::Registering {
            return;
        }
        let code = frame.code.and_then(|code| code.parse());
        // The broker has not yet seen the last connection end. It closes this one, and the next will do.
        if self.is_resuming() && code == Some(Code::IdInUse) {
            return;
        }
        self.close(Some(code.unwrap_or(Code::Refused).error(frame.reason)));
    }

    pub(super) fn handle_supervisor(&mut self, id: &Text<'_>) {
        if self.resume.supervisor_id() != Some(id) {
            self.resume.set_supervisor(id);
            self.events.push(Event::Supervisor(id.owned()));
        }
    }

    pub(super) fn handle_phase_timeout(&mut self) {
        let error = match self.phase {
            Phase::Registering { .. } => Some(Code::Timeout.error("Connection timeout")),
            Phase::Resuming { .. } => self.resume_error.take(),
            _ => None,
        };
        self.close(error);
    }

    fn fail_all_calls(&mut self, error: &Error) {
        for (call, awaited) in self.outbox.drain_pending() {
            self.fail_call(call, awaited, error.clone());
        }
        for call in self.asks.drain().chain(self.outbox.drain_confirms()) {
            self.settle(call, Err(error.clone()));
        }
    }
}
