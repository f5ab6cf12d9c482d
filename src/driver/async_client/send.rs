//! Sending and asking.

use std::time::Duration;

use tokio::time::timeout;
use uuid::Uuid;

use super::{AsyncClient, Draft, Message, Sent, Status};
use crate::client::{Answer, AskOptions, CallId, Outgoing, SendOptions, SendResult};
use crate::error::{Code, Error};
use crate::wire::json::Str;
use crate::wire::write::{Json, object};

/// How long a send waits for its receipt. The recipient's event loop may be blocked for much longer.
const RECEIPT_WAIT: Duration = Duration::from_secs(2);

impl AsyncClient {
    /// Sends a plain message or a reply. A refusal is an error.
    pub async fn send(&self, draft: &Draft) -> Result<Sent, Error> {
        let id = Uuid::new_v4().to_string();
        let options = SendOptions {
            confirm: true,
            ..SendOptions::default()
        };
        let call = self.start_draft(draft, &id, options)?;
        loop {
            if let Ok(answer) = timeout(RECEIPT_WAIT, self.result(call)).await {
                let result = send_result(answer?);
                let status = status(result.refusal)?;
                let confirmed = status == Status::Delivered && !result.lacks_receipt;
                return Ok(Sent {
                    id,
                    status,
                    confirmed,
                });
            }
            if self
                .connection
                .call(|client, now| client.has_delivered(&id, now))
            {
                return Ok(Sent {
                    id,
                    status: Status::Delivered,
                    confirmed: false,
                });
            }
        }
    }

    /// Asks, and returns the reply, which may carry a `replyError`. The ask is withdrawn when `stop` is ready.
    pub async fn ask(
        &self,
        draft: &Draft,
        limit: Duration,
        stop: impl Future,
    ) -> Result<Message, Error> {
        let call = self.start_ask(draft, waiting_for(limit))?;
        let answer = tokio::select! {
            answer = self.result(call) => answer,
            _ = stop => {
                self.connection.call(|client, _| client.cancel_ask(call));
                self.result(call).await
            }
        };
        let Answer::Reply { from, message } = answer? else {
            unreachable!("an ask is answered with its reply")
        };
        Ok(Message::read(&from, &message, None).expect("the client has validated both records"))
    }

    /// Asks, and returns the ask's id once it is delivered. The reply comes as mail.
    pub async fn open_ask(&self, draft: &Draft, limit: Duration) -> Result<String, Error> {
        let ask = AskOptions {
            detached: true,
            ..waiting_for(limit)
        };
        let result = send_result(self.result(self.start_ask(draft, ask)?).await?);
        status(result.refusal)?;
        Ok(result.id.to_string())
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
        options: SendOptions,
    ) -> Result<CallId, Error> {
        let to = Json::of(to).into_string();
        let outgoing = Outgoing::scan(Str::of(&to), message)?;
        self.connection
            .call(|client, now| client.send(outgoing, options, now))
    }

    fn start_ask(&self, draft: &Draft, ask: AskOptions) -> Result<CallId, Error> {
        let options = SendOptions {
            ask: Some(ask),
            ..SendOptions::default()
        };
        self.start_draft(draft, &Uuid::new_v4().to_string(), options)
    }

    fn start_draft(&self, draft: &Draft, id: &str, options: SendOptions) -> Result<CallId, Error> {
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
            if options.ask.is_some() {
                message.add("expectsReply", true);
            }
        }));
        self.start_send(&draft.to, &message.into_string(), options)
    }
}

fn waiting_for(limit: Duration) -> AskOptions {
    AskOptions {
        timeout_ms: u64::try_from(limit.as_millis()).unwrap_or(u64::MAX),
        blocking: false,
        detached: false,
    }
}

fn send_result(answer: Answer) -> SendResult {
    let Answer::Sent(result) = answer else {
        unreachable!("a send is answered with its result")
    };
    result
}

/// The protocol calls a held message refused, which to a user it is not.
fn status(refusal: Option<Error>) -> Result<Status, Error> {
    match refusal {
        None => Ok(Status::Delivered),
        Some(refusal) if refusal.code == Code::Queued => Ok(Status::Held),
        Some(refusal) => Err(refusal),
    }
}
