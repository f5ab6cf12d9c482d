//! What each tool does.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use uuid::Uuid;

use super::MODEL_BYTES;
use super::agent::Agent;
use super::waiting_asks;
use crate::driver::async_client::{
    AsyncClient, Attachment, Batch, Draft, Recipient, Scope, Timing,
};
use crate::error::{Code, Error};
use crate::os::claim_paths;
use crate::wire::frames::Selection;
use crate::wire::record::Priority;

/// So many statuses fit in what a host shows of a result.
const MAX_STATUSES: usize = 20;
const JOINED_POOL: &str = "A job comes as mail when you are free: end your turn, or wait in inbox. Reply to it when it is done.";
/// How long an ask stays open. A later reply still arrives.
pub const ASK_LIMIT: Duration = Duration::from_secs(60 * 60);

/// A tool with its arguments. Hosts add arguments of their own, which are ignored.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Call {
    List {
        all: Option<bool>,
        idle: Option<String>,
    },
    Send {
        to: String,
        text: String,
        attachments: Option<Vec<Attachment>>,
        priority: Option<Priority>,
        expires_in_ms: Option<u64>,
        replaces: Option<String>,
        hold: Option<bool>,
    },
    Ask {
        to: String,
        text: String,
        attachments: Option<Vec<Attachment>>,
        wait_seconds: Option<f64>,
        priority: Option<Priority>,
    },
    Status {
        message_id: Option<String>,
    },
    Cancel {
        message_id: String,
    },
    Reply {
        message_id: String,
        text: String,
        attachments: Option<Vec<Attachment>>,
    },
    Inbox {
        wait_seconds: Option<f64>,
        reply_to: Option<String>,
    },
    Join {
        group: Option<String>,
        name: Option<String>,
        pool: Option<String>,
    },
    Claim {
        paths: Option<Vec<String>>,
        reason: Option<String>,
        wait_seconds: Option<f64>,
    },
    Release {
        id: Option<String>,
    },
}

impl Call {
    pub fn parse(tool: &str, arguments: JsonObject) -> Result<Self, Error> {
        let invalid =
            |cause| Code::InvalidArgument.error(format!("Invalid arguments for {tool}: {cause}"));
        serde_json::from_value(json!({tool: arguments})).map_err(invalid)
    }
}

/// What a tool call gives.
pub struct Output {
    pub result: Value,
    /// The mail in `result`, to be acked once that has been written.
    pub batch: Option<Batch>,
}

/// The tools of one agent.
pub struct Tools {
    agent: Arc<Agent>,
    /// How long the host lets a call wait.
    max_wait: Duration,
    is_leaving: watch::Sender<bool>,
}

/// Withdraws an ask if the call that made it is dropped, as one that the host has cancelled is.
struct RunningAsk<'a> {
    client: &'a AsyncClient,
    id: Option<&'a str>,
}

impl Drop for RunningAsk<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.client.withdraw_ask(id);
        }
    }
}

impl Tools {
    pub fn new(agent: Arc<Agent>, max_wait: Duration) -> Self {
        Self {
            agent,
            max_wait,
            is_leaving: watch::Sender::new(false),
        }
    }

    pub fn max_wait(&self) -> Duration {
        self.max_wait
    }

    /// Ends all waits: mail that came now would go to a host that has gone.
    pub fn stop_waiting(&self) {
        self.is_leaving.send_replace(true);
    }

    pub async fn run(&self, call: Call) -> Result<Output, Error> {
        let result = match call {
            Call::List { all, idle } => {
                if let Some(name) = idle.filter(|name| !name.trim().is_empty()) {
                    self.agent
                        .client()
                        .await?
                        .await_session(&name, true, self.max_wait)
                        .await?;
                }
                let scope = if all == Some(true) {
                    Scope::AllGroups
                } else {
                    Scope::OwnGroup
                };
                let sessions = self.agent.client().await?.list(scope).await?;
                json!({"self": self.agent.describe().await?, "sessions": sessions})
            }
            Call::Send {
                to,
                text,
                attachments,
                priority,
                expires_in_ms,
                replaces,
                hold,
            } => {
                let client = self.agent.client().await?;
                let mut draft = draft(to, text, attachments)?;
                draft.timing = Timing {
                    priority: priority.unwrap_or_default(),
                    expires_in_ms,
                    replaces,
                    hold: hold == Some(true),
                };
                json!(waiting_asks::send(&client, draft).await?)
            }
            Call::Status {
                message_id: Some(id),
            } => json!(self.agent.client().await?.status(&id).await?),
            Call::Status { message_id: None } => {
                let mut messages = self.agent.client().await?.unfinished().await?;
                let total = messages.len();
                messages.truncate(MAX_STATUSES);
                json!({"messages": messages, "total": total})
            }
            Call::Cancel { message_id } => {
                json!(self.agent.client().await?.cancel(&message_id).await?)
            }
            Call::Ask {
                to,
                text,
                attachments,
                wait_seconds,
                priority,
            } => {
                let mut draft = draft(to, text, attachments)?;
                draft.timing.priority = priority.unwrap_or_default();
                let wait = self.wait(wait_seconds, self.max_wait)?;
                return self.ask(draft, wait).await;
            }
            Call::Reply {
                message_id,
                text,
                attachments,
            } => {
                let client = self.agent.client().await?;
                let name = client
                    .identity
                    .mailbox
                    .as_ref()
                    .map(|mailbox| &*mailbox.name);
                let origin = client.origin(&message_id, name, None).await?;
                let mut draft = draft(origin.sender.id.unwrap_or_default(), text, attachments)?;
                draft.reply_to = Some(origin.id);
                json!(client.send(&draft).await?)
            }
            Call::Inbox {
                wait_seconds,
                reply_to,
            } => {
                let wait = self.wait(wait_seconds, Duration::ZERO)?;
                return self.inbox(reply_to.as_deref(), wait).await;
            }
            Call::Join { group, name, pool } => {
                self.agent.join(group.as_deref(), name.as_deref()).await?;
                if let Some(pool) = &pool {
                    self.agent.join_pool(pool).await?;
                }
                let mut result = json!({"self": self.agent.describe().await?});
                if pool.is_some() && result["self"].get("pool").is_some() {
                    result["note"] = JOINED_POOL.into();
                }
                result
            }
            Call::Claim {
                paths,
                reason,
                wait_seconds,
            } => {
                let wait = self.wait(wait_seconds, Duration::ZERO)?;
                self.claim(paths.unwrap_or_default(), reason.unwrap_or_default(), wait)
                    .await?
            }
            Call::Release { id } => {
                let id = id
                    .map(|id| id.trim().to_owned())
                    .filter(|id| !id.is_empty());
                json!({"released": self.agent.client().await?.release(id).await?})
            }
        };
        Ok(Output {
            result,
            batch: None,
        })
    }

    async fn claim(
        &self,
        paths: Vec<String>,
        reason: String,
        wait: Duration,
    ) -> Result<Value, Error> {
        let client = self.agent.client().await?;
        if paths.is_empty() {
            let mut claims = client.claims().await?;
            let total = claims.len();
            claims.truncate(MAX_STATUSES);
            return Ok(json!({"claims": claims, "total": total}));
        }
        let paths = claim_paths::of_claim(&paths, Path::new("."), self.agent.env())?;
        Ok(json!(client.claim(paths, reason, wait).await?))
    }

    /// Gathers the replies to an ask to everyone, as many as fit in one result.
    async fn gather(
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

    async fn ask(&self, draft: Draft, wait: Duration) -> Result<Output, Error> {
        let client = self.agent.client().await?;
        let id = Uuid::new_v4().to_string();
        let mut running = RunningAsk {
            client: &client,
            id: Some(&id),
        };
        let recipients = client.open_ask(&id, &draft, ASK_LIMIT).await?;
        if draft.is_for_everyone() {
            let output = self.gather(&client, &id, recipients, wait).await?;
            running.id = None;
            return Ok(output);
        }
        // A reply that needs a person first can take hours, and the agent may have better things to do.
        let hindrance = client.note_on(&id).await;
        let wait = if hindrance.is_some() {
            Duration::ZERO
        } else {
            wait
        };
        let batch = self.receive(&client, Some(&id), wait).await?;
        running.id = None;
        let result = match batch.messages.last() {
            None => {
                let notes: Vec<_> = hindrance
                    .into_iter()
                    .chain([self.note_on_ask(&client, &id)])
                    .collect();
                json!({"id": id, "status": "waiting", "note": notes.join(" ")})
            }
            Some(reply) => match reply.failure() {
                Some((code, message)) => {
                    json!({"id": id, "error": {"code": code, "message": message}})
                }
                None => json!({"id": id, "status": "answered", "reply": reply}),
            },
        };
        Ok(Output {
            result,
            batch: Some(batch),
        })
    }

    async fn inbox(&self, reply_to: Option<&str>, wait: Duration) -> Result<Output, Error> {
        let client = self.agent.client().await?;
        let mut batch = self.receive(&client, reply_to, wait).await?;
        if batch.messages.is_empty()
            && let Some(problem) = batch.problem.take()
        {
            return Err(problem);
        }
        let mut result = json!({"messages": batch.messages});
        if batch.messages.is_empty()
            && let Some(ask) = reply_to
        {
            result["note"] = self.note_on_ask(&client, ask).into();
        }
        Ok(Output {
            result,
            batch: Some(batch),
        })
    }

    /// A wait for a reply also ends when the ask does, when somebody waits for this agent in turn, and when
    /// urgent mail comes.
    async fn receive(
        &self,
        client: &AsyncClient,
        reply_to: Option<&str>,
        wait: Duration,
    ) -> Result<Batch, Error> {
        let is_over = || {
            let unread = client.unread();
            let is_needed = unread.asks > 0 || unread.urgent > 0;
            wait.is_zero() || reply_to.is_some_and(|ask| !client.is_asking(ask) || is_needed)
        };
        // One message at a time fits an ask's result.
        let bytes = if reply_to.is_some() { 0 } else { MODEL_BYTES };
        let selection = Selection {
            bytes,
            reply_to: reply_to.map(Into::into),
            ..Selection::default()
        };
        let mut is_leaving = self.is_leaving.subscribe();
        let has_left = async { _ = is_leaving.wait_for(|&is_leaving| is_leaving).await };
        tokio::select! {
            biased;
            batch = client.receive(&selection, is_over) => return batch,
            () = tokio::time::sleep(wait), if !wait.is_zero() => {}
            () = has_left, if !wait.is_zero() => return Err(Code::Aborted.error("The host has gone")),
        }
        client.fetch(&selection).await
    }

    fn wait(&self, seconds: Option<f64>, default: Duration) -> Result<Duration, Error> {
        let Some(seconds) = seconds else {
            return Ok(default);
        };
        let invalid = |_| Code::InvalidArgument.error("waitSeconds cannot be negative");
        Duration::try_from_secs_f64(seconds.min(self.max_wait.as_secs_f64())).map_err(invalid)
    }

    fn note_on_ask(&self, client: &AsyncClient, id: &str) -> String {
        let go_on = format!(
            "call inbox with replyTo \"{id}\" and waitSeconds {} to go on waiting",
            self.max_wait.as_secs()
        );
        let unread = client.unread();
        if !client.is_asking(id) {
            "That ask is not open: its reply has been handed over already, or it has ended.".into()
        } else if unread.asks > 0 {
            format!(
                "Another agent is waiting for you. Call inbox and reply to it first, then {go_on}."
            )
        } else if unread.urgent > 0 {
            format!("Urgent mail has come. Read it first, then {go_on}.")
        } else {
            format!("No reply yet. The ask is still open, so do not ask again: {go_on}.")
        }
    }
}

fn draft(to: String, text: String, attachments: Option<Vec<Attachment>>) -> Result<Draft, Error> {
    Draft::new(to, text, attachments.unwrap_or_default())
}
