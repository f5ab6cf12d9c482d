//! The calls that one frame answers: listing, fetching, presence and supervisor capabilities.

use crate::address::presence::Presence;
use crate::client::outbox::{Awaited, Expired};
use crate::client::{Answer, Authorization, CallId, Client};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{
    Authorize, Authorized, Cancel, CancelAsk, Fetch, Fetched, List, PresenceAnswer, PresenceFrame,
    Query, ReadRequest, Scope, Selection, Sessions, StatusRequest, Statuses,
};
use crate::wire::write::{Json, ToJson};
use crate::wire::{LimitError, MAX_NAME_BYTES, MAX_SESSION_BYTES, Text};

impl Client {
    /// Lists `group`, or else the session's own.
    pub fn list(
        &mut self,
        group: Option<Text<'_>>,
        scope: Scope,
        now: Now,
    ) -> Result<CallId, Error> {
        self.require_open()?;
        LimitError::check_text("Group name", group.as_ref(), MAX_NAME_BYTES)?;
        let frame = |request_id| List {
            request_id,
            group,
            scope,
        };
        Ok(self.request(Awaited::List, frame, now))
    }

    /// Has some of the mail in the session's named mailbox delivered.
    pub fn fetch(&mut self, selection: Selection<'_>, now: Now) -> Result<CallId, Error> {
        self.require_open()?;
        if selection.is_peek {
            self.require_states("Peeking")?;
        }
        Ok(self.request(
            Awaited::Fetch,
            |request_id| Fetch {
                request_id,
                selection,
            },
            now,
        ))
    }

    /// Asks after messages.
    pub fn status(&mut self, query: Query<'_>, now: Now) -> Result<CallId, Error> {
        self.require_states("A message's status")?;
        if let Query::One(id) | Query::Received(id) = &query {
            LimitError::check_size("Message id", id.as_bytes().len(), MAX_SESSION_BYTES)?;
        }
        Ok(self.request(
            Awaited::Statuses,
            |request_id| StatusRequest { request_id, query },
            now,
        ))
    }

    /// Takes a message back. The result is its status, once it is known whether that was too late.
    pub fn cancel(&mut self, message_id: Text<'_>, now: Now) -> Result<CallId, Error> {
        self.require_states("Cancelling")?;
        LimitError::check_size("Message id", message_id.as_bytes().len(), MAX_SESSION_BYTES)?;
        Ok(self.request(
            Awaited::Statuses,
            |request_id| Cancel {
                request_id,
                message_id,
            },
            now,
        ))
    }

    /// For a companion: marks a message read, unless it has ended unread. The result is its status.
    pub fn read(&mut self, message_id: Text<'_>, now: Now) -> Result<CallId, Error> {
        self.require_states("Reporting a read")?;
        LimitError::check_size("Message id", message_id.as_bytes().len(), MAX_SESSION_BYTES)?;
        let frame = |request_id| ReadRequest {
            request_id,
            message_id,
        };
        Ok(self.request(Awaited::Statuses, frame, now))
    }

    /// Updates presence, with no answer. A group in it must be joinable, as the broker has no way to refuse.
    pub fn update_presence(&mut self, update: Presence, now: Now) -> Result<(), Error> {
        self.start_presence_update(&update)?;
        let call = self.outbox.next_call();
        let frame = Json::of(PresenceFrame {
            request_id: None,
            change: update.change(),
        });
        self.outbox.push(call, Awaited::Nothing(update), frame, now);
        self.write_calls(now);
        Ok(())
    }

    /// Like [`Self::update_presence`], but answered with the group in force.
    pub fn update_presence_acked(&mut self, update: Presence, now: Now) -> Result<CallId, Error> {
        self.start_presence_update(&update)?;
        let frame = |request_id| PresenceFrame {
            request_id: Some(request_id),
            change: update.change(),
        };
        Ok(self.request(Awaited::PresenceAck(update.clone()), frame, now))
    }

    /// Asks for a child's capability, or restores the one given.
    pub fn authorize(
        &mut self,
        child_name: &Text<'_>,
        capability: Option<Text<'_>>,
        now: Now,
    ) -> Result<CallId, Error> {
        self.require_supervisor_of(child_name)?;
        let frame = |request_id| Authorize {
            request_id,
            child_name: child_name.trim(),
            capability,
        };
        Ok(self.request(Awaited::Authorization, frame, now))
    }

    /// Fails unless the session can authorize a child with this name.
    pub fn require_supervisor_of(&self, child_name: &Text<'_>) -> Result<(), Error> {
        self.require_open()?;
        if child_name.trim().is_empty() {
            return Err(Code::InvalidArgument.error("Child session name is required"));
        }
        LimitError::check_text("Child session name", Some(child_name), MAX_NAME_BYTES)?;
        if self.resume.registration().owner_token.is_none() {
            return Err(Code::InvalidArgument
                .error("Only a session that connected with an owner token can supervise"));
        }
        Ok(())
    }

    /// Starts a call. `frame` gets its request id.
    pub(super) fn request<F: ToJson>(
        &mut self,
        awaited: Awaited,
        frame: impl FnOnce(Text<'static>) -> F,
        now: Now,
    ) -> CallId {
        let call = self.outbox.next_call();
        let frame = Json::of(frame(call.0.to_string().into()));
        self.outbox.push(call, awaited, frame, now);
        self.write_calls(now);
        call
    }

    pub(super) fn handle_sessions(&mut self, frame: &Sessions<'_>) {
        let fits = |it: &Awaited| matches!(it, Awaited::List | Awaited::Asked { .. });
        match self.outbox.finish(&frame.request_id, fits) {
            Some((_, Awaited::Asked { ask, target })) => {
                self.asks.find_asked(&ask, &target, &frame.sessions);
            }
            Some((call, _)) => {
                let records = frame.sessions.iter().map(|session| Json::of(session.json));
                self.settle(call, Ok(Answer::Sessions(records.collect())));
            }
            None => {}
        }
    }

    pub(super) fn handle_fetched(&mut self, frame: &Fetched<'_>) {
        let fits = |it: &Awaited| matches!(it, Awaited::Fetch);
        if let Some((call, _)) = self.outbox.finish(&frame.request_id, fits) {
            let problem = frame.problem.as_ref().map(Text::owned);
            self.settle(call, Ok(Answer::Fetched { problem }));
        }
    }

    pub(super) fn handle_statuses(&mut self, frame: Statuses<'_>) {
        let fits = |it: &Awaited| matches!(it, Awaited::Statuses);
        if let Some((call, _)) = self.outbox.finish(&frame.request_id, fits) {
            self.settle(
                call,
                frame.outcome.map(Answer::Statuses).map_err(Error::from),
            );
        }
    }

    pub(super) fn handle_presence_answer(&mut self, frame: PresenceAnswer<'_>, now: Now) {
        let fits = |it: &Awaited| matches!(it, Awaited::PresenceAck(_));
        let Some((call, Awaited::PresenceAck(update))) =
            self.outbox.finish(&frame.request_id, fits)
        else {
            return;
        };
        match frame.outcome {
            Ok(group) => {
                self.resume.apply(update, now);
                self.settle(call, Ok(Answer::Group(group.owned())));
            }
            Err(reason) => self.settle(call, Err(Code::Refused.error(reason))),
        }
    }

    pub(super) fn handle_authorized(&mut self, frame: &Authorized<'_>, now: Now) {
        let fits = |it: &Awaited| matches!(it, Awaited::Authorization);
        let Some((call, _)) = self.outbox.finish(&frame.request_id, fits) else {
            return;
        };
        self.resume
            .add_grant(&frame.capability, &frame.child_name, now);
        let authorization = Authorization {
            capability: frame.capability.owned(),
            supervisor_session_id: frame.supervisor_session_id.owned(),
            child_name: frame.child_name.owned(),
        };
        self.settle(call, Ok(Answer::Authorization(authorization)));
    }

    pub(super) fn handle_call_timeout(&mut self, expired: Expired, now: Now) {
        // The broker may still take the send, and must not count its sender as waiting.
        if let Awaited::Delivery(send) = &expired.awaited {
            self.tell_broker(CancelAsk {
                message_id: send.id.borrowed(),
                is_aborted: true,
            });
        }
        if let Awaited::Team(call) = &expired.awaited {
            self.give_up_team_call(call, now);
        }
        self.fail_call(expired.call, expired.awaited, expired.error);
    }

    /// A call will get no answer.
    pub(super) fn fail_call(&mut self, call: CallId, awaited: Awaited, error: Error) {
        match awaited {
            Awaited::Nothing(_) | Awaited::Asked { .. } => {}
            Awaited::Delivery(send) => self.fail_send(call, &send, error),
            _ => self.settle(call, Err(error)),
        }
    }

    fn start_presence_update(&mut self, update: &Presence) -> Result<(), Error> {
        self.require_open()?;
        update.check_limits()?;
        let bytes = Json::of(update.change()).as_bytes().len();
        LimitError::check_size("Session", bytes, MAX_SESSION_BYTES)?;
        if let Some(status) = &update.status {
            let patience = self.resume.set_status(status);
            self.asks.lose_patience(patience);
        }
        Ok(())
    }
}
