//! From a call about pools, claims or a wait for a session to its handler, and its answer.

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::watches::Watch;
use crate::error::Error;
use crate::time::Now;
use crate::wire::frames::{TeamAnswer, TeamCall, TeamRequest, TeamState};
use crate::wire::write::Json;

impl Broker {
    pub(super) fn team_call(&mut self, caller: ConnectionId, request: TeamRequest, now: Now) {
        let TeamRequest { request_id, call } = request;
        let deadline = now.steady.saturating_add(call.wait_ms());
        let outcome = match call {
            TeamCall::JoinPool { name } => self.join_pool(caller, name.as_deref(), now),
            TeamCall::Claim { claim, .. } => {
                return self.claim(caller, request_id, claim, deadline, now);
            }
            TeamCall::Release { id } => Ok(self.release_claims(caller, id.as_deref(), now)),
            TeamCall::CheckClaims { paths } => self.check_claims(caller, &paths),
            TeamCall::ListClaims => Ok(self.list_claims()),
            TeamCall::AwaitSession { name, idle, .. } => {
                let watch = Watch {
                    caller,
                    request_id,
                    name,
                    wants_idle: idle,
                    deadline,
                    settles_at: None,
                };
                return self.watch(watch, now);
            }
        };
        self.answer_team_call(caller, &request_id, outcome, now);
    }

    pub(super) fn restore_team(&mut self, session: ConnectionId, team: &TeamState, now: Now) {
        if let Some(pool) = &team.pool {
            self.rejoin_pool(session, pool, now);
        }
        // It may still have a job of a pool that it has left.
        self.pools.note_change();
        self.restore_claims(session, &team.claims, now);
    }

    pub(super) fn answer_team_call(
        &mut self,
        caller: ConnectionId,
        request_id: &str,
        outcome: Result<Json, Error>,
        now: Now,
    ) {
        let answer = TeamAnswer {
            request_id: request_id.into(),
            outcome: outcome.as_ref().cloned().map_err(Error::refusal),
        };
        self.connections.answer(caller, answer, now);
    }
}
