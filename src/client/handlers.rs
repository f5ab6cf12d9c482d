//! What the client does with each call, frame and timeout.

mod ask;
mod bridge;
mod calls;
mod receive;
mod send;
mod session;
mod write;

use super::{Client, Event, Relay};
use crate::error::Code;
use crate::time::Now;
use crate::wire::frames::{PresenceUpdate, SessionJoined};
use crate::wire::json;
use crate::wire::reply::Reply;
use crate::wire::write::Json;

impl Client {
    /// One payload from the broker.
    pub fn handle_frame(&mut self, payload: &[u8], now: Now) {
        if self.is_closed() || self.needs_connection() {
            return;
        }
        match Reply::parse(&json::decode(payload), self.stage) {
            Ok(reply) => self.dispatch(reply, now),
            Err(problem) => self.handle_garbage(&problem),
        }
        self.write_calls(now);
    }

    /// The broker sent something that cannot be read.
    pub fn handle_garbage(&mut self, problem: &dyn std::error::Error) {
        let error = Code::Protocol.error(format!("Intercom protocol error: {problem}"));
        self.close(Some(error));
    }

    /// Ends whatever has waited too long.
    pub fn handle_timeout(&mut self, now: Now) {
        if self.phase.deadline().is_some_and(|due| due <= now.steady) {
            self.handle_phase_timeout();
            return;
        }
        while let Some(expired) = self.outbox.pop_expired(now) {
            self.handle_call_timeout(expired);
        }
        while let Some(ask) = self.asks.pop_expired(now) {
            self.withdraw_ask(ask);
        }
        self.events.extend(self.outbox.expire_receipts(now));
        let receipts = self.inbox.due_receipts(now);
        self.send_receipts(receipts);
        self.write_calls(now);
    }

    fn dispatch(&mut self, reply: Reply<'_>, now: Now) {
        match reply {
            Reply::Registered(frame) => self.handle_registered(&frame, now),
            Reply::RegistrationFailed(frame) => self.handle_registration_failed(frame),
            Reply::SupervisorMoved(frame) => self.handle_supervisor(&frame.supervisor_session_id),
            Reply::ReplayWanted(frame) => self.handle_replay_wanted(&frame, now),
            Reply::Message(frame) => self.handle_message(&frame, now),
            Reply::MailWaiting(frame) => self.handle_mail_waiting(&frame),
            Reply::Fetched(frame) => self.handle_fetched(&frame),
            Reply::Delivery(frame) => self.handle_delivery(frame, now),
            Reply::Receipt(frame) => self.handle_receipt(&frame),
            Reply::PeerGone(frame) => self.handle_peer_gone(&frame, now),
            Reply::Sessions(frame) => self.handle_sessions(&frame),
            Reply::Presence(frame) => self.handle_presence_answer(frame, now),
            Reply::Authorized(frame) => self.handle_authorized(&frame, now),
            Reply::SessionLeft(frame) => self.handle_session_left(&frame),
            Reply::SessionJoined(SessionJoined(session)) => self
                .events
                .push(Event::SessionJoined(Json::of(session.json))),
            Reply::PresenceUpdate(PresenceUpdate(session)) => self
                .events
                .push(Event::PresenceUpdate(Json::of(session.json))),
            Reply::Error(frame) => self
                .events
                .push(Event::Error(Code::Refused.error(frame.error))),
            Reply::Relay(relay) => self.events.push(Event::Relay(Relay::of(relay))),
            Reply::GroupChanged => self.events.push(Event::GroupChanged),
            Reply::Ignored => {}
        }
    }
}
