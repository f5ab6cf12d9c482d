//! The calls about pools and claims, and waiting for a session.

use crate::address::glob;
use crate::client::outbox::Awaited;
use crate::client::{Answer, CallId, Client, Event};
use crate::error::Error;
use crate::time::Now;
use crate::wire::frames::{ClaimLost, TeamAnswer, TeamCall, TeamRequest};
use crate::wire::write::Json;
use crate::wire::{LimitError, MIB, Text};

impl Client {
    /// Starts one of these calls. Its result is [`Answer::Value`].
    pub fn team_call(&mut self, call: TeamCall, now: Now) -> Result<CallId, Error> {
        self.require_states("A pool, a claim or a wait")?;
        if let TeamCall::Claim { claim, .. } = &call {
            glob::check_count(claim.paths.len())?;
        }
        LimitError::check_size("The call", Json::serialized(&call).as_bytes().len(), MIB)?;
        let awaited = Awaited::Team(Box::new(call.clone()));
        let frame = |request_id: Text<'_>| {
            let request_id = request_id.to_string();
            Json::serialized(&TeamRequest { request_id, call })
        };
        Ok(self.request(awaited, frame, now))
    }

    pub(super) fn handle_team_answer(&mut self, answer: TeamAnswer<'_>) {
        let fits = |it: &Awaited| matches!(it, Awaited::Team(_));
        let Some((call, Awaited::Team(request))) = self.outbox.finish(&answer.request_id, fits)
        else {
            return;
        };
        if let Ok(value) = &answer.outcome {
            self.resume.apply_team_call(*request, value);
        }
        self.settle(call, answer.outcome.map(Answer::Value).map_err(Error::from));
    }

    pub(super) fn handle_claim_lost(&mut self, lost: ClaimLost<'_>) {
        let id = lost.id.to_string();
        self.resume.forget_claim(&id);
        if !self.outbox.is_releasing(&id) {
            self.events.push(Event::ClaimLost(id, lost.why.into()));
        }
    }

    /// The broker may still grant a claim whose call has timed out here, and the next must not get back one that was released.
    pub(super) fn give_up_team_call(&mut self, call: &TeamCall, now: Now) {
        self.resume.forget_released(call);
        if let TeamCall::Claim { claim, .. } = call {
            let id = Some(claim.id.clone());
            _ = self.team_call(TeamCall::Release { id }, now);
        }
    }
}
