//! The tools' part in a team: claims, pools, waiting for a session, and messages to everyone.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{MAX_STATUSES, Output, Tools, interruption};
use crate::address::target::{HUMAN, name_key};
use crate::driver::async_client::{AsyncClient, Recipient};
use crate::error::{Code, Error};
use crate::mcp::MODEL_BYTES;
use crate::os::claim_paths;

/// What `release` takes in place of an id.
const ALL: &str = "all";
const JOINED_POOL: &str = "A job comes as mail when you are free: end your turn, or wait in inbox. Reply to it when it is done.";
const CLAIMS_ENDED: &str = "Your claims have ended with your old name. Claim the files again.";

impl Tools {
    pub(super) async fn join(
        &self,
        group: Option<&str>,
        name: Option<&str>,
        pool: Option<&str>,
    ) -> Result<Value, Error> {
        if name.is_some_and(|name| name_key(&name.into()) == *HUMAN) {
            return Err(Code::InvalidArgument.error("That name is the person's. Choose another"));
        }
        let before = self.agent.current();
        let had_claims = match &before {
            Some(client) if name.is_some() => has_claims(client).await,
            _ => false,
        };
        self.agent.join(group, name).await?;
        if let Some(pool) = pool {
            self.agent.join_pool(pool).await?;
        }
        let mut result = json!({"self": self.agent.describe().await?});
        let mut notes = Vec::new();
        if had_claims && before.is_some_and(|client| client.is_closed()) {
            notes.push(CLAIMS_ENDED);
        }
        if pool.is_some() && result["self"].get("pool").is_some() {
            notes.push(JOINED_POOL);
        }
        if !notes.is_empty() {
            result["note"] = notes.join(" ").into();
        }
        Ok(result)
    }

    pub(super) async fn claim(
        &self,
        paths: &[String],
        reason: &str,
        wait: Duration,
    ) -> Result<Value, Error> {
        let client = self.agent.client().await?;
        let paths = claim_paths::of_claim(paths, Path::new("."), self.agent.env())?;
        let claim = |wait| client.claim(paths.clone(), reason.into(), wait);
        Ok(json!(self.wait_until_needed(&client, wait, claim).await?))
    }

    pub(super) async fn list_claims(&self) -> Result<Value, Error> {
        let mut claims = self.agent.client().await?.claims().await?;
        let total = claims.len();
        claims.truncate(MAX_STATUSES);
        Ok(json!({"claims": claims, "total": total}))
    }

    pub(super) async fn release(&self, id: &str) -> Result<Value, Error> {
        let client = self.agent.client().await?;
        if id.eq_ignore_ascii_case(ALL) {
            return Ok(json!({"released": client.release(None).await?}));
        }
        let released = client.release(Some(id.into())).await?;
        if released.is_empty() {
            let problem = format!("You have no claim with the id {id:?}. {ALL:?} ends every one");
            return Err(Code::NotFound.error(problem));
        }
        Ok(json!({"released": released}))
    }

    pub(super) async fn await_idle(&self, name: &str) -> Result<(), Error> {
        let client = self.agent.client().await?;
        let own = client.identity.mailbox.as_ref();
        if name == client.id || own.is_some_and(|it| it.is_called(name)) {
            return Err(Code::InvalidArgument.error("You cannot wait until you are idle yourself"));
        }
        let watch = |wait| client.await_session(name, true, wait);
        self.wait_until_needed(&client, self.max_wait, watch)
            .await
            .map(drop)
    }

    /// Gathers the replies to an ask to everyone, as many as fit in one result.
    pub(super) async fn gather(
        &self,
        client: &AsyncClient,
        id: &str,
        mut missed: Vec<Recipient>,
        wait: Duration,
    ) -> Result<Output, Error> {
        let deadline = Instant::now() + wait;
        let mut batch = self.receive(client, Some(id), wait).await?;
        let mut has_more = !batch.messages.is_empty();
        while has_more && batch.bytes() < MODEL_BYTES {
            let left = deadline.saturating_duration_since(Instant::now());
            let next = self.receive(client, Some(id), left).await?;
            has_more = !next.messages.is_empty();
            batch.append(next);
        }
        let mut result = json!({"id": id, "status": "answered", "replies": batch.messages});
        missed.retain(|recipient| !recipient.delivered);
        if !missed.is_empty() {
            result["undelivered"] = json!(missed);
        }
        if client.is_asking(id) {
            let awaited = client.awaited(id);
            result["status"] = "waiting".into();
            result["waitingFor"] = awaited.iter().map(Recipient::label).collect();
            result["note"] = self.note_on_ask(client, id).into();
        }
        Ok(Output {
            result,
            batch: Some(batch),
        })
    }

    /// Makes a call that waits at the broker. If the agent is needed meanwhile, the call is tried once more, at once.
    async fn wait_until_needed<T, F: Future<Output = Result<T, Error>>>(
        &self,
        client: &AsyncClient,
        wait: Duration,
        call: impl Fn(Duration) -> F,
    ) -> Result<T, Error> {
        if wait.is_zero() {
            return call(wait).await;
        }
        let needed = async {
            loop {
                let seen = client.mail_changes();
                if let Some(cause) = interruption(client) {
                    return Ok::<_, Error>(cause);
                }
                client.mail_changed(seen).await?;
            }
        };
        let cause = tokio::select! {
            biased;
            outcome = call(wait) => return outcome,
            cause = needed => cause?,
            gone = self.host_gone() => return Err(gone),
        };
        let explain = |why: Error| why.code.error(format!("{why}. {cause}, then try again."));
        call(Duration::ZERO).await.map_err(explain)
    }
}

/// Cuts a result's `recipients` to what a host shows. Those that are furthest behind are kept, and `total` counts all.
pub(super) fn with_few_recipients(mut result: Value) -> Value {
    if let Some(Value::Array(recipients)) = result.get_mut("recipients") {
        let total = recipients.len();
        recipients.sort_by_key(|it| {
            let has_read = it["state"] == "read" || it["state"] == "answered";
            (it.get("code").is_none(), has_read)
        });
        recipients.truncate(MAX_STATUSES);
        result["total"] = total.into();
    }
    result
}

async fn has_claims(client: &AsyncClient) -> bool {
    let claims = client.claims().await.unwrap_or_default();
    claims.iter().any(|claim| claim.holder.id == client.id)
}
