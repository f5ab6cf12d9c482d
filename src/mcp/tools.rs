//! What each tool does.

mod team;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use uuid::Uuid;

use self::team::with_few_recipients;
use super::MODEL_BYTES;
use super::agent::Agent;
use super::waiting_asks;
use crate::driver::async_client::{AsyncClient, Attachment, Batch, Draft, Scope, Timing};
use crate::error::{Code, Error};
use crate::wire::frames::Selection;
use crate::wire::record::Priority;

/// So many statuses fit in what a host shows of a result.
const MAX_STATUSES: usize = 20;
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
        release: Option<String>,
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
                if let Some(name) = unless_blank(idle.as_deref()) {
                    self.await_idle(name).await?;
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
                with_few_recipients(json!(waiting_asks::send(&client, draft).await?))
            }
            Call::Status {
                message_id: Some(id),
            } => with_few_recipients(json!(self.agent.client().await?.status(&id).await?)),
            Call::Status { message_id: None } => {
                let mut messages = self.agent.client().await?.unfinished().await?;
                let total = messages.len();
                messages.truncate(MAX_STATUSES);
                json!({"messages": messages, "total": total})
            }
            Call::Cancel { message_id } => {
                with_few_recipients(json!(self.agent.client().await?.cancel(&message_id).await?))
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
                self.join(group.as_deref(), name.as_deref(), pool.as_deref())
                    .await?
            }
            Call::Claim {
                paths,
                reason,
                wait_seconds,
                release,
            } => {
                let wait = self.wait(wait_seconds, Duration::ZERO)?;
                let paths = paths.unwrap_or_default();
                match (&paths[..], unless_blank(release.as_deref())) {
                    ([], None) => self.list_claims().await?,
                    ([], Some(id)) => self.release(id).await?,
                    (paths, None) => self.claim(paths, &reason.unwrap_or_default(), wait).await?,
                    (_, Some(_)) => {
                        return Err(Code::InvalidArgument.error("Give paths or release, not both"));
                    }
                }
            }
        };
        Ok(Output {
            result,
            batch: None,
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
            let is_needed = interruption(client).is_some();
            wait.is_zero() || reply_to.is_some_and(|ask| !client.is_asking(ask) || is_needed)
        };
        // One message at a time fits an ask's result.
        let bytes = if reply_to.is_some() { 0 } else { MODEL_BYTES };
        let selection = Selection {
            bytes,
            reply_to: reply_to.map(Into::into),
            ..Selection::default()
        };
        tokio::select! {
            biased;
            batch = client.receive(&selection, is_over) => return batch,
            () = tokio::time::sleep(wait), if !wait.is_zero() => {}
            gone = self.host_gone(), if !wait.is_zero() => return Err(gone),
        }
        client.fetch(&selection).await
    }

    async fn host_gone(&self) -> Error {
        let mut is_leaving = self.is_leaving.subscribe();
        _ = is_leaving.wait_for(|&is_leaving| is_leaving).await;
        Code::Aborted.error("The host has gone")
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
        if !client.is_asking(id) {
            "That ask is not open: its reply has been handed over already, or it has ended.".into()
        } else if let Some(cause) = interruption(client) {
            format!("{cause}, then {go_on}.")
        } else {
            format!("No reply yet. The ask is still open, so do not ask again: {go_on}.")
        }
    }
}

/// Why the agent should not go on waiting, and what it is to do.
fn interruption(client: &AsyncClient) -> Option<&'static str> {
    let unread = client.unread();
    if unread.asks > 0 {
        Some("Another agent is waiting for you. Call inbox and reply to it first")
    } else if unread.urgent > 0 {
        Some("Urgent mail has come. Read it first")
    } else {
        None
    }
}

/// Some models give every argument, and leave those that they do not mean blank.
fn unless_blank(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

fn draft(to: String, text: String, attachments: Option<Vec<Attachment>>) -> Result<Draft, Error> {
    Draft::new(to, text, attachments.unwrap_or_default())
}
