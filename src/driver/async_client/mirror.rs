//! What the mirror does with its two brokers.

use std::sync::Arc;

use uuid::Uuid;

use super::send::{message_record, send_result, status};
use super::{AsyncClient, Draft, Identity, Message, Row, SessionInfo, Timing, mail, until};
use crate::client::{AskOptions, Client, Registration, Role, SendOptions};
use crate::driver::Destination;
use crate::error::Error;
use crate::os::environment::Environment;
use crate::wire::frames::{Progress, Scope};

impl AsyncClient {
    /// Registers the mirror's own session with our broker.
    pub async fn open_mirror(env: &Environment, session: &SessionInfo) -> Result<Self, Error> {
        let registration = Registration::new(session, Role::Mirror);
        Self::start_and_connect(env, registration, Identity::of(session)).await
    }

    /// Registers, with our broker, the proxy of a session that the other broker has.
    pub async fn open_mirrored(
        destination: &Arc<Destination>,
        session: &SessionInfo,
        owner_token: String,
    ) -> Result<Self, Error> {
        let registration = Registration {
            owner_token: Some(owner_token.into()),
            ..Registration::new(session, Role::Mirrored)
        };
        Self::connect(destination, registration, Identity::of(session)).await
    }

    /// The listed sessions of any group, as every broker can give them.
    pub async fn list_group(&self, group: &str) -> Result<Vec<Row>, Error> {
        self.rows(Some(group.into()), Scope::Plain).await
    }

    /// Lets the sessions go on that have waited to see the other broker's.
    pub fn report_synced(&self) {
        self.connection.call(|client, _| client.report_synced());
    }

    /// The oldest message that has arrived. Those that are there when the session ends still come.
    pub async fn next_message(&self) -> Result<Message, Error> {
        until(&self.state, |state| state.messages.pop_front()).await
    }

    /// Sends a message that another session has got. A message that the broker holds has been passed on too.
    pub async fn pass_on(
        &self,
        to: &str,
        message: &Message,
        ask: Option<AskOptions>,
    ) -> Result<(), Error> {
        let draft = Draft {
            to: to.into(),
            text: message.text.clone(),
            attachments: message.attachments.clone(),
            reply_to: message.reply_to.clone(),
            reply_error: message.reply_error.clone(),
            timing: Timing {
                priority: message.priority,
                ..Timing::default()
            },
        };
        let record = message_record(&draft, &message.id, message.expects_reply);
        self.send_record(to, &record, ask).await
    }

    /// Tells a message's sender that it will not be read. Our broker then has it as failed.
    pub async fn turn_down(&self, message: &Message, reason: &str) -> Result<(), Error> {
        let reply = Draft {
            text: reason.into(),
            reply_to: Some(message.id.clone()),
            reply_error: Some(reason.into()),
            ..Draft::default()
        };
        let record = message_record(&reply, &Uuid::new_v4().to_string(), false);
        self.send_record(&message.from.id, &record, None).await
    }

    /// Whether a message may be passed on. It can then no longer be withdrawn, until it is marked as kept.
    pub fn give(&self, message: &Message) -> bool {
        mail::give(&self.connection, message)
    }

    /// Says what has been done with a message, if the broker wants to know.
    pub fn mark(&self, message: &Message, progress: Progress) {
        mail::mark(&self.connection, message, progress);
    }

    /// Starts to leave. Unlike [`Self::close`], this takes no messages.
    pub fn leave(&self) {
        self.connection.call(Client::disconnect);
    }

    async fn send_record(
        &self,
        to: &str,
        record: &str,
        ask: Option<AskOptions>,
    ) -> Result<(), Error> {
        let options = SendOptions {
            ask,
            ..SendOptions::default()
        };
        let call = self.start_send(to, record, None, options)?;
        status(send_result(self.result(call).await?).refusal).map(drop)
    }
}
