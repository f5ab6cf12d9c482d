//! What each tool does.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use super::MODEL_BYTES;
use crate::address::group;
use crate::driver::async_client::{
    AsyncClient, Attachment, Batch, Draft, Identity, NamedMailbox, Scope, Timing,
};
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::wire::frames::Selection;
use crate::wire::record::Priority;

/// Some hosts give a tool call 60 s.
pub const MAX_WAIT_SECONDS: f64 = 45.0;
/// So many statuses fit in what a host shows of a result.
const MAX_STATUSES: usize = 20;
/// How long an ask stays open. A later reply still arrives.
const ASK_LIMIT: Duration = Duration::from_secs(60 * 60);

/// A tool with its arguments.
#[derive(Deserialize)]
#[serde(
    rename_all = "lowercase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Call {
    List {
        all: Option<bool>,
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

/// The agent's session, which is opened again whenever it is found missing.
pub struct Agent {
    env: Environment,
    /// Locked while the session is opened or changed.
    identity: Mutex<Identity>,
    client: watch::Sender<Option<Arc<AsyncClient>>>,
    is_leaving: watch::Sender<bool>,
}

impl Agent {
    pub fn new(env: Environment, mailbox: NamedMailbox) -> Self {
        let identity = Identity {
            group: mailbox.group.clone(),
            mailbox: Some(mailbox),
            listed_as: Some("intercom mcp"),
        };
        Self {
            env,
            identity: Mutex::new(identity),
            client: watch::Sender::new(None),
            is_leaving: watch::Sender::new(false),
        }
    }

    pub async fn client(&self) -> Result<Arc<AsyncClient>, Error> {
        let identity = self.identity.lock().await;
        match self.current() {
            Some(client) => Ok(client),
            None => self.open(identity.clone()).await,
        }
    }

    pub fn unread(&self) -> u64 {
        self.current().map_or(0, |client| client.unread().waiting)
    }

    /// Waits until more is unread than before, and returns how much.
    pub async fn more_mail(&self, mut known: u64) -> u64 {
        let mut clients = self.client.subscribe();
        loop {
            if let Some(client) = self.current()
                && let Ok(unread) = client.more_mail(known).await
            {
                return unread;
            }
            _ = clients.changed().await;
            known = 0;
        }
    }

    /// Ends all waits: mail that came now would go to a host that has gone.
    pub fn stop_waiting(&self) {
        self.is_leaving.send_replace(true);
    }

    pub async fn leave(&self) {
        if let Some(client) = self.current() {
            client.close().await;
        }
    }

    pub async fn run(&self, call: Call) -> Result<Output, Error> {
        let result = match call {
            Call::List { all } => {
                let scope = if all == Some(true) {
                    Scope::AllGroups
                } else {
                    Scope::OwnGroup
                };
                let sessions = self.client().await?.list(scope).await?;
                json!({"self": self.describe().await?, "sessions": sessions})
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
                let client = self.client().await?;
                let mut draft = draft(to, text, attachments)?;
                draft.timing = Timing {
                    priority: priority.unwrap_or_default(),
                    expires_in_ms,
                    replaces,
                    hold: hold == Some(true),
                };
                json!(client.send(&draft).await?)
            }
            Call::Status {
                message_id: Some(id),
            } => json!(self.client().await?.status(&id).await?),
            Call::Status { message_id: None } => {
                let mut messages = self.client().await?.unfinished().await?;
                let total = messages.len();
                messages.truncate(MAX_STATUSES);
                json!({"messages": messages, "total": total})
            }
            Call::Cancel { message_id } => json!(self.client().await?.cancel(&message_id).await?),
            Call::Ask {
                to,
                text,
                attachments,
                wait_seconds,
                priority,
            } => {
                let mut draft = draft(to, text, attachments)?;
                draft.timing.priority = priority.unwrap_or_default();
                let wait = wait(wait_seconds.unwrap_or(MAX_WAIT_SECONDS))?;
                return self.ask(draft, wait).await;
            }
            Call::Reply {
                message_id,
                text,
                attachments,
            } => {
                let client = self.client().await?;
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
                let wait = wait(wait_seconds.unwrap_or(0.0))?;
                return self.inbox(reply_to.as_deref(), wait).await;
            }
            Call::Join { group, name } => {
                self.join(group.as_deref(), name.as_deref()).await?;
                json!({"self": self.describe().await?})
            }
        };
        Ok(Output {
            result,
            batch: None,
        })
    }

    async fn ask(&self, draft: Draft, wait: Duration) -> Result<Output, Error> {
        let client = self.client().await?;
        let id = client.open_ask(&draft, ASK_LIMIT).await?;
        let batch = self.receive(&client, Some(&id), wait).await?;
        let result = match batch.messages.last() {
            None => json!({"id": id, "status": "waiting", "note": note_on_ask(&client, &id)}),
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
        let client = self.client().await?;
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
            result["note"] = note_on_ask(&client, ask).into();
        }
        Ok(Output {
            result,
            batch: Some(batch),
        })
    }

    /// A wait for a reply also ends when the ask does, and when somebody waits for this agent in turn.
    async fn receive(
        &self,
        client: &AsyncClient,
        reply_to: Option<&str>,
        wait: Duration,
    ) -> Result<Batch, Error> {
        let is_over = || {
            wait.is_zero()
                || reply_to.is_some_and(|ask| !client.is_asking(ask) || client.unread().asks > 0)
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

    async fn join(&self, group: Option<&str>, name: Option<&str>) -> Result<(), Error> {
        let mut identity = self.identity.lock().await;
        let mut wanted = identity.clone();
        if let Some(group) = group {
            wanted.group = group::joinable(Some(&group.into()))?.to_string();
        }
        if let Some(name) = name
            && let Some(mailbox) = &mut wanted.mailbox
            && !mailbox.is_called(name)
        {
            *mailbox = NamedMailbox {
                name: NamedMailbox::check_name(name)?,
                group: wanted.group.clone(),
            };
        }
        match self.current() {
            Some(client) if wanted.mailbox == identity.mailbox => {
                client.join(&wanted.group).await?
            }
            old => {
                self.open(wanted.clone()).await?;
                if let Some(old) = old {
                    old.close().await;
                }
            }
        }
        *identity = wanted;
        Ok(())
    }

    async fn describe(&self) -> Result<Value, Error> {
        let client = self.client().await?;
        let identity = self.identity.lock().await;
        let name = identity.mailbox.as_ref().map(|mailbox| &mailbox.name);
        Ok(json!({"id": client.id, "name": name, "group": identity.group}))
    }

    async fn open(&self, identity: Identity) -> Result<Arc<AsyncClient>, Error> {
        let client = match AsyncClient::open(&self.env, identity).await {
            Ok(client) => Arc::new(client),
            Err(error) if error.code == Code::IdInUse => {
                return Err(error.code.error(format!("{error}, with the join tool")));
            }
            Err(error) => return Err(error),
        };
        self.client.send_replace(Some(Arc::clone(&client)));
        Ok(client)
    }

    fn current(&self) -> Option<Arc<AsyncClient>> {
        self.client
            .borrow()
            .clone()
            .filter(|client| !client.is_closed())
    }
}

fn draft(to: String, text: String, attachments: Option<Vec<Attachment>>) -> Result<Draft, Error> {
    Draft::new(to, text, attachments.unwrap_or_default())
}

fn wait(seconds: f64) -> Result<Duration, Error> {
    let invalid = |_| Code::InvalidArgument.error("waitSeconds cannot be negative");
    Duration::try_from_secs_f64(seconds.min(MAX_WAIT_SECONDS)).map_err(invalid)
}

fn note_on_ask(client: &AsyncClient, id: &str) -> String {
    let go_on = format!(
        "call inbox with replyTo \"{id}\" and waitSeconds {MAX_WAIT_SECONDS} to go on waiting"
    );
    match (client.is_asking(id), client.unread().asks) {
        (false, _) => {
            "That ask is not open: its reply has been handed over already, or it has ended.".into()
        }
        (true, 0) => format!("No reply yet. The ask is still open, so do not ask again: {go_on}."),
        (true, _) => format!(
            "Another agent is waiting for you. Call inbox and reply to it first, then {go_on}."
        ),
    }
}
