//! Sending and asking.

use std::time::Duration;

use tokio::time::timeout;
use uuid::Uuid;

use super::{AsyncClient, Draft, Message, Sent, Status};
use crate::client::{Answer, CallId, SendResult};
use crate::error::{Code, Error};
use crate::wire::write::{Fields, Json, object};

/// How long a send waits for its receipt. The recipient's event loop may be blocked for much longer.
const RECEIPT_WAIT: Duration = Duration::from_secs(2);

impl AsyncClient {
    /// Sends a plain message or a reply. A refusal is an error.
    pub async fn send(&self, draft: &Draft) -> Result<Sent, Error> {
        let id = Uuid::new_v4().to_string();
        let call = self.start(draft, &id, false, |args| _ = args.add("confirm", true))?;
        loop {
            if let Ok(answer) = timeout(RECEIPT_WAIT, self.result(call)).await {
                return sent(answer?, true);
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
        let call = self.start_ask(draft, limit, false)?;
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
        sent(
            self.result(self.start_ask(draft, limit, true)?).await?,
            false,
        )
        .map(|sent| sent.id)
    }

    /// Whether an ask of this session has neither had its reply nor ended.
    pub fn is_asking(&self, id: &str) -> bool {
        self.connection.call(|client, _| client.is_asking(id))
    }

    fn start_ask(
        &self,
        draft: &Draft,
        limit: Duration,
        is_detached: bool,
    ) -> Result<CallId, Error> {
        let ms = u64::try_from(limit.as_millis()).unwrap_or(u64::MAX);
        let wait = object(|wait| _ = wait.add("timeoutMs", ms).add("detached", is_detached));
        self.start(draft, &Uuid::new_v4().to_string(), true, |args| {
            _ = args.add("ask", &wait)
        })
    }

    fn start(
        &self,
        draft: &Draft,
        id: &str,
        is_ask: bool,
        options: impl Fn(&mut Fields<'_>),
    ) -> Result<CallId, Error> {
        let attachments = draft.attachments.iter().map(|file| {
            object(move |fields| {
                fields
                    .add("type", &*file.kind)
                    .add("name", &*file.name)
                    .add("content", &*file.content);
                fields.add("language", file.language.as_deref());
            })
        });
        let attachments: Vec<_> = attachments.collect();
        let content = object(|content| {
            content.add("text", &*draft.text).add(
                "attachments",
                (!attachments.is_empty()).then_some(&attachments[..]),
            );
        });
        let message = object(|message| {
            message
                .add("id", id)
                .add("expectsReply", is_ask.then_some(true))
                .add("content", &content);
            message
                .add("replyTo", draft.reply_to.as_deref())
                .add("replyError", draft.reply_error.as_deref());
        });
        let args = Json::of(object(|args| {
            options(args.add("to", &*draft.to).add("message", &message))
        }))
        .into_string();
        self.connection
            .call(|client, now| client.send(&args, false, now))
    }
}

fn sent(answer: Answer, wanted_receipt: bool) -> Result<Sent, Error> {
    let Answer::Sent(SendResult {
        id,
        refusal,
        lacks_receipt,
    }) = answer
    else {
        unreachable!("a send is answered with its result")
    };
    match refusal {
        None => Ok(Sent {
            id: id.to_string(),
            status: Status::Delivered,
            confirmed: wanted_receipt && !lacks_receipt,
        }),
        Some(Error {
            code: Code::Queued, ..
        }) => Ok(Sent {
            id: id.to_string(),
            status: Status::Held,
            confirmed: false,
        }),
        Some(refusal) => Err(refusal),
    }
}
