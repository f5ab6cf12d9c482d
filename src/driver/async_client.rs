//! A session for front ends in Rust: a [`Connection`] whose calls can be awaited.

mod bridge;
mod identity;
mod mail;
mod mirror;
mod records;
pub mod replies;
mod send;
mod state;
mod status;
mod team;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Notify, watch};

pub use self::bridge::{BRIDGE_MODEL, ProxyIdentity};
pub use self::identity::{Identity, Listing, NamedMailbox};
pub use self::mail::Batch;
pub use self::records::{
    Attachment, Draft, Message, Recipient, Row, Sender, Sent, Status, Timing, Wait,
};
use self::state::{State, absorb_events, until};
pub use self::status::{MessageStatus, Party};
use super::{Connection, Destination};
use crate::address::presence::Presence;
use crate::client::{Answer, BrokerInfo, CallId, Client, Registration, Role, needs_this_release};
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::os::spawn::Launch;
use crate::time::Now;
pub use crate::wire::frames::SessionInfo;
use crate::wire::{Text, frames};

/// What a sender without a name of its own is called.
pub const ANONYMOUS: &str = "cli";
/// How often to start a broker that turns out to be exiting.
const CONNECT_ATTEMPTS: usize = 3;

/// Which sessions a listing covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Scope {
    OwnGroup,
    AllGroups,
}

/// A connected session.
pub struct AsyncClient {
    /// The id that the broker gave the session.
    pub id: String,
    /// Who the session was when it connected.
    pub identity: Identity,
    /// What the broker said of itself, if it is ours.
    pub broker: Option<BrokerInfo>,
    /// Where that broker is.
    pub destination: Arc<Destination>,
    connection: Arc<Connection>,
    state: watch::Sender<State>,
    /// Held during a fetch, so that each caller gets the messages that it asked for.
    fetching: Mutex<()>,
}

impl AsyncClient {
    /// Starts a broker if none runs, and registers.
    pub async fn open(env: &Environment, identity: Identity) -> Result<Self, Error> {
        Self::start_and_connect(env, identity.registration(), identity).await
    }

    /// Registers an unlisted session with a broker that is running.
    pub async fn open_unlisted(
        destination: &Arc<Destination>,
        session: &SessionInfo,
    ) -> Result<Self, Error> {
        let registration = Registration::new(session, Role::Command);
        Self::connect(destination, registration, Identity::of(session)).await
    }

    /// False if the broker is the extension's own, or an earlier one of ours.
    pub fn has_named_mailboxes(&self) -> bool {
        self.broker
            .as_ref()
            .is_some_and(|broker| broker.has_named_mailboxes)
    }

    /// Whether the broker keeps each message's state.
    pub fn knows_states(&self) -> bool {
        self.broker
            .as_ref()
            .is_some_and(|broker| broker.knows_states)
    }

    /// Fails unless [`Self::has_named_mailboxes`].
    pub fn require_named_mailboxes(&self, what: &str) -> Result<(), Error> {
        if self.has_named_mailboxes() {
            return Ok(());
        }
        Err(needs_this_release(what))
    }

    /// A detailed list, as far as the broker gives one.
    pub async fn list(&self, scope: Scope) -> Result<Vec<Row>, Error> {
        let scope = match scope {
            Scope::OwnGroup => frames::Scope::Detailed,
            Scope::AllGroups => {
                self.require_named_mailboxes("Listing every group")?;
                frames::Scope::AllGroups
            }
        };
        let mut rows = self.rows(None, scope).await?;
        // Another broker lists every session, this unlisted one too.
        if !self.has_named_mailboxes() && self.identity.listed_as.is_none() {
            rows.retain(|row| row.id != self.id);
        }
        Ok(rows)
    }

    /// Moves to another group.
    pub async fn join(&self, group: &str) -> Result<(), Error> {
        let update = Presence {
            group: Some(group.to_owned().into()),
            ..Presence::default()
        };
        self.call(|client, now| client.update_presence_acked(update, now))
            .await?;
        Ok(())
    }

    /// Changes any of the session's name, status and model.
    pub fn update_presence(&self, update: Presence) {
        _ = self
            .connection
            .call(|client, now| client.update_presence(update, now));
    }

    /// Waits for a call's result.
    pub async fn result(&self, call: CallId) -> Result<Answer, Error> {
        until(&self.state, |state| state.results.remove(&call)).await?
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.state.borrow().end.is_some()
    }

    /// Waits until the session is over.
    pub async fn closed(&self) {
        _ = until(&self.state, |_| None::<()>).await;
    }

    /// Leaves. Returns the messages that came at the last moment, and that no broker holds.
    pub async fn close(&self) -> Vec<Message> {
        self.connection.call(Client::disconnect);
        self.closed().await;
        let mut strays = Vec::new();
        let is_kept = self.knows_states() || self.identity.mailbox.is_some();
        self.state.send_modify(|state| {
            strays.extend(
                state
                    .messages
                    .drain(..)
                    .filter(|it| it.arrival.is_none() || !is_kept),
            );
        });
        strays
    }

    async fn rows(&self, group: Option<Text<'_>>, scope: frames::Scope) -> Result<Vec<Row>, Error> {
        let answer = self
            .call(|client, now| client.list(group, scope, now))
            .await?;
        let Answer::Sessions(records) = answer else {
            unreachable!("a listing is answered with sessions")
        };
        Ok(records.iter().filter_map(Row::read).collect())
    }

    async fn start_and_connect(
        env: &Environment,
        registration: Registration,
        identity: Identity,
    ) -> Result<Self, Error> {
        let executable = std::env::current_exe()
            .map_err(Error::at("find", Path::new("the running executable")))?;
        let destination = Destination::new(env, Some(Launch::Native(executable)));
        let is_exiting = |error: &Error| matches!(error.code, Code::Disconnected | Code::Io(_));
        let mut attempt = 1;
        loop {
            destination.ensure_broker()?;
            match Self::connect(&destination, registration.clone(), identity.clone()).await {
                Err(error) if is_exiting(&error) && attempt < CONNECT_ATTEMPTS => attempt += 1,
                connected => return connected,
            }
        }
    }

    async fn connect(
        destination: &Arc<Destination>,
        registration: Registration,
        identity: Identity,
    ) -> Result<Self, Error> {
        let has_events = Arc::new(Notify::new());
        let notifier = Arc::clone(&has_events);
        let notify = move || notifier.notify_one();
        let (connection, task) = Connection::open(Arc::clone(destination), registration, notify)?;
        let connection = Arc::new(connection);
        let state = watch::Sender::new(State::default());
        tokio::spawn(task);
        tokio::spawn(absorb_events(
            Arc::downgrade(&connection),
            has_events,
            state.clone(),
        ));
        let (id, broker) = match until(&state, |state| state.registered.take()).await {
            Err(error) if error.code == Code::Timeout => return Err(destination.busy_error()),
            registered => registered?,
        };
        Ok(Self {
            id,
            identity,
            broker,
            destination: Arc::clone(destination),
            connection,
            state,
            fetching: Mutex::default(),
        })
    }

    async fn call(
        &self,
        start: impl FnOnce(&mut Client, Now) -> Result<CallId, Error>,
    ) -> Result<Answer, Error> {
        self.result(self.connection.call(start)?).await
    }
}
