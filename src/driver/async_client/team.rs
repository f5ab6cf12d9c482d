//! Pools, claims, and waiting for a session.

use std::time::Duration;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{AsyncClient, Row, until};
use crate::client::Answer;
use crate::error::{Code, Error};
use crate::time::millis;
use crate::wire::frames::{FileClaim, HeldClaim, PoolName, TeamCall};
use crate::wire::write::Json;

/// Gives a claim up if the call that waits for it is dropped.
struct RunningClaim<'a> {
    client: &'a AsyncClient,
    id: Option<String>,
}

impl Drop for RunningClaim<'_> {
    fn drop(&mut self) {
        if self.id.is_some() {
            let release = TeamCall::Release { id: self.id.take() };
            _ = self
                .client
                .connection
                .call(|client, now| client.team_call(release, now));
        }
    }
}

impl AsyncClient {
    /// Joins a pool of the session's group or, without a name, leaves the one that it is in.
    pub async fn join_pool(&self, name: Option<&str>) -> Result<Option<PoolName>, Error> {
        let name = name.map(String::from);
        read(self.team_call(TeamCall::JoinPool { name }).await?)
    }

    /// Claims files, whose paths come from [`crate::os::claim_paths`].
    pub async fn claim(
        &self,
        paths: Vec<String>,
        reason: String,
        wait: Duration,
    ) -> Result<HeldClaim, Error> {
        let id = Uuid::new_v4().to_string();
        let mut running = RunningClaim {
            client: self,
            id: Some(id.clone()),
        };
        let claim = FileClaim { id, paths, reason };
        let wait_ms = millis(wait);
        let held = self.team_call(TeamCall::Claim { claim, wait_ms }).await;
        running.id = None;
        read(held?)
    }

    /// Ends one of the session's claims, or all. Returns their ids.
    pub async fn release(&self, id: Option<String>) -> Result<Vec<String>, Error> {
        read(self.team_call(TeamCall::Release { id }).await?)
    }

    /// The claims of all sessions, the oldest first.
    pub async fn claims(&self) -> Result<Vec<HeldClaim>, Error> {
        read(self.team_call(TeamCall::ListClaims).await?)
    }

    /// Fails with `CLAIMED` if one of these files is another's.
    pub async fn check_claims(&self, paths: Vec<String>) -> Result<(), Error> {
        self.team_call(TeamCall::CheckClaims { paths })
            .await
            .map(drop)
    }

    /// Waits until a claim of the session has ended without its leave, and returns why.
    pub async fn claim_lost(&self) -> Error {
        let (Ok(why) | Err(why)) = until(&self.state, |state| state.lost_claim.take()).await;
        why
    }

    /// Waits until a session or a pool with this name is there or, if so wanted, is idle.
    pub async fn await_session(
        &self,
        name: &str,
        idle: bool,
        wait: Duration,
    ) -> Result<Row, Error> {
        let call = TeamCall::AwaitSession {
            name: name.into(),
            idle,
            wait_ms: millis(wait),
        };
        let row = Row::read(&self.team_call(call).await?);
        row.ok_or_else(|| Code::Protocol.error("The broker answered with no session"))
    }

    async fn team_call(&self, call: TeamCall) -> Result<Json, Error> {
        let Answer::Value(value) = self.call(|client, now| client.team_call(call, now)).await?
        else {
            unreachable!("these calls are answered with a value")
        };
        Ok(value)
    }
}

fn read<T: DeserializeOwned>(value: Json) -> Result<T, Error> {
    serde_json::from_slice(value.as_bytes()).map_err(|cause| {
        Code::Protocol.error(format!("The broker's answer cannot be read: {cause}"))
    })
}
