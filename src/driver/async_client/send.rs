//! Sending and asking.

use std::time::Duration;

use tokio::time::timeout;
use uuid::Uuid;

use super::status::Party;
use super::{AsyncClient, Draft, Message, Recipient, Sent, Status};
use crate::address::target::{NOT_FOUND, label};
use crate::client::{Answer, AskOptions, CallId, Outgoing, SendOptions, SendResult};
use crate::error::{Code, Error};
use crate::time::millis;
use crate::wire::Text;
use crate::wire::frames::State;
use crate::wire::json::Str;
use crate::wire::write::{Json, object};

/// How long a send waits for its receipt. The recipient's event loop may be blocked for much longer.
const RECEIPT_WAIT: Duration = Duration::from_secs(2);
/// How much of an id a listing shows.
const SHOWN_ID_CHARS: usize = 8;

impl AsyncClient {
    /// Sends a plain message or a reply. A refusal is an error.
    pub async fn send(&self, draft: &Draft) -> Result<Sent, Error> {
        let id = Uuid::new_v4().to_string();
        let options = SendOptions {
            confirm: true,
            ..SendOptions::default()
        };
        let call = self.start_draft(draft, &id, options)?;
        let delivery = self.await_delivery(call, &id).await;
        let mut sent = delivery.map_err(|why| self.with_directory(why))?;
        if let Some(earlier) = &draft.timing.replaces {
            sent.replaced = self.cancel(earlier).await.ok();
        }
        // Another machine would have to be asked.
        if !draft.to.contains('@')
            && !draft.is_for_everyone()
            && let Ok(status) = self.status(&id).await
        {
            sent.note = note_on_short_id(&draft.to, &status.to).or(status.note);
        }
        Ok(sent)
    }

    async fn await_delivery(&self, call: CallId, id: &str) -> Result<Sent, Error> {
        let unconfirmed = |status| Sent {
            id: id.into(),
            status,
            confirmed: false,
            replaced: None,
            note: None,
            recipients: Vec::new(),
        };
        loop {
            if let Ok(answer) = timeout(RECEIPT_WAIT, self.result(call)).await {
                let result = send_result(answer?);
                // The recipient has left since it was delivered, and the broker has the message.
                if self.knows_states()
                    && result
                        .refusal
                        .as_ref()
                        .is_some_and(|why| why.code == Code::Unconfirmed)
                    && self.has_delivered(id)
                {
                    return self.status_after_departure(id).await.map(unconfirmed);
                }
                let status = status(result.refusal)?;
                return Ok(Sent {
                    confirmed: status == Status::Delivered && !result.lacks_receipt,
                    recipients: result.recipients.iter().map(Recipient::of).collect(),
                    ..unconfirmed(status)
                });
            }
            if self.has_delivered(id) {
                return Ok(unconfirmed(Status::Delivered));
            }
        }
    }

    async fn status_after_departure(&self, id: &str) -> Result<Status, Error> {
        let status = self.status(id).await?;
        match status.state {
            State::Held => Ok(Status::Held),
            state if state.is_unread_end() => {
                Err(Code::Unconfirmed.error(status.reason.unwrap_or_default()))
            }
            _ => Ok(Status::Delivered),
        }
    }

    fn has_delivered(&self, id: &str) -> bool {
        self.connection
            .call(|client, now| client.has_delivered(id, now))
    }

    /// Asks, and returns the reply, which may carry a `replyError`. The ask is withdrawn when `stop` is ready.
    pub async fn ask(
        &self,
        id: &str,
        draft: &Draft,
        limit: Duration,
        stop: impl Future,
    ) -> Result<Message, Error> {
        let call = self.start_ask(id, draft, waiting_for(limit))?;
        let answer = tokio::select! {
            answer = self.result(call) => answer,
            _ = stop => {
                self.connection.call(|client, _| client.cancel_ask(call));
                self.result(call).await
            }
        };
        let answer = answer.map_err(|why| self.with_directory(why))?;
        let Answer::Reply { from, message } = answer else {
            unreachable!("an ask is answered with its reply")
        };
        Ok(Message::read(&from, &message, None).expect("the client has validated both records"))
    }

    /// Asks, and returns once the ask is delivered. The reply comes as mail. An ask to everyone gives its recipients.
    pub async fn open_ask(
        &self,
        id: &str,
        draft: &Draft,
        limit: Duration,
    ) -> Result<Vec<Recipient>, Error> {
        let ask = AskOptions {
            detached: true,
            each: draft.is_for_everyone(),
            ..waiting_for(limit)
        };
        let result = send_result(self.result(self.start_ask(id, draft, ask)?).await?);
        status(result.refusal).map_err(|why| self.with_directory(why))?;
        Ok(result.recipients.iter().map(Recipient::of).collect())
    }

    /// Those whose replies to an ask to everyone are still to come.
    pub fn awaited(&self, id: &str) -> Vec<Recipient> {
        let awaited = self.connection.call(|client, _| client.awaited(id));
        awaited.iter().map(Recipient::of).collect()
    }

    /// A shell with another `HOME` has a broker of its own, where nobody is.
    fn with_directory(&self, why: Error) -> Error {
        if !why.message.as_bytes().starts_with(NOT_FOUND.as_bytes()) {
            return why;
        }
        let dir = self.destination.paths.dir();
        why.code
            .error(format!("{why} (looked in {})", dir.display()))
    }

    /// Ends an ask of this session, if it is still open.
    pub fn withdraw_ask(&self, id: &str) {
        self.connection
            .call(|client, _| client.cancel_ask_by_id(id));
    }

    /// Whether an ask of this session has neither had its reply nor ended.
    pub fn is_asking(&self, id: &str) -> bool {
        self.connection.call(|client, _| client.is_asking(id))
    }

    /// Starts to send a message record, which the client validates.
    pub(super) fn start_send(
        &self,
        to: &str,
        message: &str,
        replaces: Option<&str>,
        options: SendOptions,
    ) -> Result<CallId, Error> {
        let to = Json::of(to).into_string();
        let mut outgoing = Outgoing::scan(Str::of(&to), message)?;
        outgoing.replaces = replaces.map(Text::from);
        self.connection
            .call(|client, now| client.send(outgoing, options, now))
    }

    fn start_ask(&self, id: &str, draft: &Draft, ask: AskOptions) -> Result<CallId, Error> {
        let options = SendOptions {
            ask: Some(ask),
            ..SendOptions::default()
        };
        self.start_draft(draft, id, options)
    }

    fn start_draft(&self, draft: &Draft, id: &str, options: SendOptions) -> Result<CallId, Error> {
        let message = message_record(draft, id, options.ask.is_some());
        let options = SendOptions {
            hold: draft.timing.hold,
            ..options
        };
        self.start_send(
            &draft.to,
            &message,
            draft.timing.replaces.as_deref(),
            options,
        )
    }
}

/// A mistyped name such as `a` or `bad` can be the start of a stranger's id.
fn note_on_short_id(target: &str, recipient: &Party) -> Option<String> {
    let target = target.trim();
    let name = label(recipient.name.as_deref(), &recipient.id);
    let is_start_of_id = target.len() < SHOWN_ID_CHARS
        && recipient.id.starts_with(target)
        && !name.trim().eq_ignore_ascii_case(target);
    is_start_of_id
        .then(|| format!("{target:?} is no name here. It went to {name:?}, whose id starts so."))
}

pub(super) fn message_record(draft: &Draft, id: &str, expects_reply: bool) -> String {
    let content = object(|content| {
        content.add("text", &*draft.text);
        if !draft.attachments.is_empty() {
            content.add("attachments", &draft.attachments[..]);
        }
    });
    let message = Json::of(object(|message| {
        message.add("id", id).add("content", &content);
        message.add("replyTo", draft.reply_to.as_deref());
        message.add("replyError", draft.reply_error.as_deref());
        message.add("priority", draft.timing.priority);
        message.add("expiresInMs", draft.timing.expires_in_ms);
        if expects_reply {
            message.add("expectsReply", true);
        }
    }));
    message.into_string()
}

fn waiting_for(limit: Duration) -> AskOptions {
    AskOptions {
        timeout_ms: millis(limit),
        blocking: false,
        detached: false,
        each: false,
    }
}

pub(super) fn send_result(answer: Answer) -> SendResult {
    let Answer::Sent(result) = answer else {
        unreachable!("a send is answered with its result")
    };
    result
}

/// The protocol calls a held message refused, which to a user it is not.
pub(super) fn status(refusal: Option<Error>) -> Result<Status, Error> {
    match refusal {
        None => Ok(Status::Delivered),
        Some(refusal) if refusal.code == Code::Queued => Ok(Status::Held),
        Some(refusal) => Err(refusal),
    }
}
