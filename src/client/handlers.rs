//! What the client does with each call, frame and timeout.

mod ask;
mod bridge;
mod calls;
mod receive;
mod send;
mod session;
mod team;
mod write;

use super::{Client, Event, Relay};
use crate::error::Code;
use crate::time::Now;
use crate::wire::broker_frame::BrokerFrame;
use crate::wire::frames::{AskEnded, PresenceUpdate, SessionJoined};
use crate::wire::json;
use crate::wire::write::Json;

impl Client {
    /// One payload from the broker.
    pub fn handle_frame(&mut self, payload: &[u8], now: Now) {
        if self.is_closed() || self.needs_connection() {
            return;
        }
        match BrokerFrame::parse(&json::decode(payload), self.stage) {
            Ok(frame) => self.dispatch(frame, now),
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
            self.handle_call_timeout(expired, now);
        }
        while let Some(ask) = self.asks.pop_expired(now) {
            self.withdraw_ask(ask);
        }
        self.events.extend(self.outbox.expire_receipts(now));
        self.send_acks(now);
        self.write_calls(now);
    }

    fn dispatch(&mut self, frame: BrokerFrame<'_>, now: Now) {
        match frame {
            BrokerFrame::Registered(frame) => self.handle_registered(&frame, now),
            BrokerFrame::RegistrationFailed(frame) => self.handle_registration_failed(frame),
            BrokerFrame::SupervisorMoved(frame) => {
                self.handle_supervisor(&frame.supervisor_session_id)
            }
            BrokerFrame::ReplayWanted(frame) => self.handle_replay_wanted(&frame, now),
            BrokerFrame::Message(frame) => self.handle_message(&frame, now),
            BrokerFrame::MailWaiting(frame) => self.handle_mail_waiting(&frame),
            BrokerFrame::Withdraw(frame) => self.handle_withdraw(&frame, now),
            BrokerFrame::AskEnded(AskEnded(ask)) => self.events.push(Event::AskEnded(ask.owned())),
            BrokerFrame::Statuses(frame) => self.handle_statuses(frame),
            BrokerFrame::TeamAnswer(frame) => self.handle_team_answer(frame),
            BrokerFrame::ClaimLost(frame) => self.handle_claim_lost(frame),
            BrokerFrame::Fetched(frame) => self.handle_fetched(&frame),
            BrokerFrame::Delivery(frame) => self.handle_delivery(frame, now),
            BrokerFrame::Receipt(frame) => self.handle_receipt(frame, now),
            BrokerFrame::PeerGone(frame) => self.handle_peer_gone(&frame, now),
            BrokerFrame::Sessions(frame) => self.handle_sessions(&frame),
            BrokerFrame::Presence(frame) => self.handle_presence_answer(frame, now),
            BrokerFrame::Authorized(frame) => self.handle_authorized(&frame, now),
            BrokerFrame::SessionLeft(frame) => self.handle_session_left(&frame),
            BrokerFrame::SessionJoined(SessionJoined(session)) => self
                .events
                .push(Event::SessionJoined(Json::of(session.json))),
            BrokerFrame::PresenceUpdate(PresenceUpdate(session)) => self
                .events
                .push(Event::PresenceUpdate(Json::of(session.json))),
            BrokerFrame::Error(frame) => self
                .events
                .push(Event::Error(Code::Refused.error(frame.error))),
            BrokerFrame::Relay(relay) => self.events.push(Event::Relay(Relay::of(relay))),
            BrokerFrame::GroupChanged => self.events.push(Event::GroupChanged),
            BrokerFrame::Held(frame) => self.handle_held(&frame),
            BrokerFrame::RecipientLeft(frame) => self.handle_recipient_left(&frame),
            BrokerFrame::Unknown => {}
        }
    }
}
