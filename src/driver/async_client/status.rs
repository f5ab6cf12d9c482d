//! Asking after messages, and cancelling them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::AsyncClient;
use crate::address::target::label;
use crate::client::Answer;
use crate::error::{Code, Error};
use crate::os::clock;
use crate::time::Millis;
use crate::wire::frames::{Query, State, Status, StatusParty};
use crate::wire::record::Priority;
use crate::wire::write::Json;
use crate::wire::{Text, json};

/// What is known of one message.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are those of `intercom status`")]
pub struct MessageStatus {
    pub id: String,
    pub from: Party,
    pub to: Party,
    pub state: State,
    pub at: BTreeMap<State, Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub expects_reply: bool,
    #[serde(skip_serializing_if = "Priority::is_normal")]
    pub priority: Priority,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub redelivered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<MessageStatus>,
    /// Only in a list of unfinished messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_ms: Option<Millis>,
}

/// A message's sender or recipient.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the fields are those of `intercom status`")]
pub struct Party {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub group: String,
}

impl Party {
    fn of(party: &StatusParty<'_>) -> Self {
        Self {
            id: party.id.to_string(),
            name: party.name.as_ref().map(Text::to_string),
            group: party.group.to_string(),
        }
    }

    /// What to call it.
    pub fn label(&self) -> &str {
        label(self.name.as_deref(), &self.id)
    }
}

impl MessageStatus {
    /// The status with its strings made valid UTF-8.
    pub fn of(status: &Status<'_>) -> Self {
        Self {
            id: status.id.to_string(),
            from: Party::of(&status.from),
            to: Party::of(&status.to),
            state: status.state,
            at: status.at.iter().copied().collect(),
            reason: status.reason.as_ref().map(Text::to_string),
            code: status.code.as_ref().map(Text::to_string),
            note: status.note.as_ref().map(Text::to_string),
            expects_reply: status.expects_reply,
            priority: status.priority,
            redelivered: status.is_redelivered,
            cancelled: status.cancelled,
            member: status.member.as_ref().map(Text::to_string),
            recipients: status.recipients.iter().map(Self::of).collect(),
            age_ms: None,
        }
    }

    /// When the broker accepted it.
    pub fn sent_at(&self) -> Millis {
        self.at.values().copied().min().unwrap_or(0)
    }

    /// For the result of a cancellation: fails unless the message is sure not to be read.
    pub fn require_cancelled(&self) -> Result<(), Error> {
        if self.cancelled == Some(true) {
            return Ok(());
        }
        let reason = self.reason.as_deref().unwrap_or_default();
        let code = self
            .code
            .as_deref()
            .and_then(|code| code.parse().ok())
            .unwrap_or(Code::Refused);
        Err(code.error(reason))
    }
}

impl AsyncClient {
    /// The one message that this id, or the start of it, names in the session's group.
    pub async fn status(&self, id: &str) -> Result<MessageStatus, Error> {
        only(self.statuses(Query::One(id.into())).await?)
    }

    /// Why the recipient of a message cannot read or answer it now, if the broker knows of a cause.
    pub async fn note_on(&self, id: &str) -> Option<String> {
        self.status(id).await.ok()?.note
    }

    /// The group's unread messages and open asks, the oldest first.
    pub async fn unfinished(&self) -> Result<Vec<MessageStatus>, Error> {
        let mut all = self.statuses(Query::Unfinished).await?;
        let now = clock::now().unix;
        for status in &mut all {
            status.age_ms = Some(now.saturating_sub(status.sent_at()));
        }
        Ok(all)
    }

    /// The oldest first.
    pub async fn statuses(&self, query: Query<'_>) -> Result<Vec<MessageStatus>, Error> {
        Ok(read(
            self.call(|client, now| client.status(query, now)).await?,
        ))
    }

    /// Takes a message back. The status says whether that was in time.
    pub async fn cancel(&self, id: &str) -> Result<MessageStatus, Error> {
        only(read(
            self.call(|client, now| client.cancel(id.into(), now))
                .await?,
        ))
    }
}

fn read(answer: Answer) -> Vec<MessageStatus> {
    let Answer::Statuses(records) = answer else {
        unreachable!("these calls are answered with statuses")
    };
    let read_one = |record: &Json| {
        let text = json::decode(record.as_bytes());
        let value = json::parse(&text, |scanner| scanner.value()).ok()?;
        Some(MessageStatus::of(&Status::read(value)?))
    };
    records.iter().filter_map(read_one).collect()
}

fn only(mut statuses: Vec<MessageStatus>) -> Result<MessageStatus, Error> {
    statuses
        .pop()
        .ok_or_else(|| Code::Protocol.error("The broker answered with no status"))
}
