//! A session for front ends in Rust: a [`Connection`] whose calls can be awaited.

mod bridge;
mod mail;
mod records;
pub mod replies;
mod send;

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::{Mutex, Notify, watch};

pub use self::bridge::{BRIDGE_MODEL, ProxyIdentity};
pub use self::mail::Batch;
pub use self::records::{Attachment, Draft, Message, Row, Sender, Sent, SessionInfo, Status, Wait};
use super::{Connection, Destination};
use crate::address::presence::Presence;
use crate::address::target::name_key;
use crate::client::{Answer, BrokerInfo, CallId, Client, Event, Relay, Role};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::os::environment::Environment;
use crate::os::spawn::Launch;
use crate::time::Now;
use crate::wire::native::Unread;
use crate::wire::write::{Json, object};

/// What a sender without a name of its own is called.
const ANONYMOUS: &str = "cli";
const MAX_NAME_BYTES: usize = 256;
/// How often to start a broker that turns out to be exiting.
const CONNECT_ATTEMPTS: usize = 3;

/// A name that outlasts processes, and has an inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedMailbox {
    /// The name.
    pub name: String,
    /// The group that it belongs to, wherever its sessions are.
    pub group: String,
}

impl NamedMailbox {
    /// Whether this is its name, however it is typed.
    pub fn is_called(&self, name: &str) -> bool {
        name_key(&name.into()) == name_key(&self.name.as_str().into())
    }

    /// The trimmed name, if it can be a mailbox's.
    pub fn check_name(name: &str) -> Result<String, Error> {
        match name.trim() {
            "" => Err(Code::InvalidArgument.error("a name cannot be blank")),
            name if name.len() > MAX_NAME_BYTES => Err(Code::InvalidArgument
                .error(format!("a name can have {MAX_NAME_BYTES} bytes at most"))),
            name => Ok(name.into()),
        }
    }
}

/// Who a session is.
#[derive(Debug, Clone)]
pub struct Identity {
    /// Its group.
    pub group: String,
    /// The mailbox at which it works.
    pub mailbox: Option<NamedMailbox>,
    /// Set for a session that is listed and can be asked; says what it is, in the place of a model.
    pub listed_as: Option<&'static str>,
}

impl Identity {
    /// That of a session with no named mailbox.
    fn of(session: &SessionInfo) -> Self {
        Self {
            group: session.group.clone(),
            mailbox: None,
            listed_as: None,
        }
    }

    fn role(&self) -> Role {
        let listed = self.listed_as.is_some();
        match &self.mailbox {
            Some(mailbox) => Role::Consumer {
                mailbox_group: mailbox.group.clone().into(),
                listed,
            },
            None if listed => Role::Agent,
            None => Role::Command,
        }
    }

    fn session(&self) -> SessionInfo {
        let name = self.mailbox.as_ref().map_or(ANONYMOUS, |it| &it.name);
        let cwd = std::env::current_dir().unwrap_or_default();
        let status = match self.listed_as {
            Some(_) => "listening",
            None => "command",
        };
        SessionInfo {
            name: Some(name.into()),
            group: self.group.clone(),
            cwd: cwd.to_string_lossy().into(),
            model: self.listed_as.unwrap_or("intercom").into(),
            status: Some(status.into()),
            pid: std::process::id(),
            started_at: clock::now().unix,
        }
    }
}

/// Which sessions a listing covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Scope {
    OwnGroup,
    AllGroups,
}

/// A connected session.
pub struct AsyncClient {
    /// The session's id.
    pub id: String,
    /// Who it was when it connected.
    pub identity: Identity,
    /// What its broker said of itself, if that is ours.
    pub broker: Option<BrokerInfo>,
    /// Where that broker is.
    pub destination: Arc<Destination>,
    connection: Arc<Connection>,
    state: watch::Sender<State>,
    /// Held while mail is taken, so that each taker gets the letters that it asked for.
    fetching: Mutex<()>,
}

/// What the connection has reported, and nobody has picked up yet.
#[derive(Default)]
struct State {
    registered: Option<(String, Option<BrokerInfo>)>,
    results: HashMap<CallId, Result<Answer, Error>>,
    messages: VecDeque<Message>,
    unread: Unread,
    /// Grows whenever there may be more to take.
    mail_changes: u64,
    relays: Vec<Relay>,
    has_changed: bool,
    end: Option<Error>,
}

impl State {
    fn absorb(&mut self, event: Event) {
        match event {
            Event::Connected {
                session_id, broker, ..
            } => self.registered = Some((session_id.to_string(), broker)),
            Event::Settled(call, result) => _ = self.results.insert(call, result),
            Event::Message {
                from,
                message,
                mail,
                ..
            } => {
                self.messages.extend(Message::read(&from, &message, mail));
                self.mail_changes += 1;
            }
            Event::Mail(unread) => {
                (self.unread, self.mail_changes) = (unread, self.mail_changes + 1)
            }
            Event::Relay(frame) => self.relays.push(frame),
            Event::Changed => self.has_changed = true,
            Event::Closed(cause) => self.end = Some(cause),
            _ => {}
        }
    }
}

impl AsyncClient {
    /// Starts a broker if none runs, and registers.
    pub async fn open(env: &Environment, identity: Identity) -> Result<Self, Error> {
        let registration = registration(&identity.session(), identity.role(), None);
        Self::start_and_connect(env, &registration, &identity).await
    }

    /// Registers an unlisted session with a broker that is running.
    pub async fn open_unlisted(
        destination: &Arc<Destination>,
        session: &SessionInfo,
    ) -> Result<Self, Error> {
        let registration = registration(session, Role::Command, None);
        Self::connect(destination, &registration, &Identity::of(session)).await
    }

    async fn start_and_connect(
        env: &Environment,
        registration: &str,
        identity: &Identity,
    ) -> Result<Self, Error> {
        let executable = std::env::current_exe()
            .map_err(Error::at("find", Path::new("the running executable")))?;
        let destination = Destination::new(env, Some(Launch::Native(executable)));
        let mut attempts = 1..CONNECT_ATTEMPTS;
        loop {
            destination.ensure_broker()?;
            match Self::connect(&destination, registration, identity).await {
                Err(Error {
                    code: Code::Disconnected | Code::Io(_),
                    ..
                }) if attempts.next().is_some() => {}
                connected => return connected,
            }
        }
    }

    async fn connect(
        destination: &Arc<Destination>,
        registration: &str,
        identity: &Identity,
    ) -> Result<Self, Error> {
        let has_events = Arc::new(Notify::new());
        let notify = Arc::clone(&has_events);
        let (connection, task) =
            Connection::open(Arc::clone(destination), registration, move || {
                notify.notify_one()
            })?;
        let (connection, state) = (Arc::new(connection), watch::Sender::new(State::default()));
        tokio::spawn(task);
        let (source, sink) = (Arc::downgrade(&connection), state.clone());
        tokio::spawn(async move {
            while sink.borrow().end.is_none() {
                has_events.notified().await;
                let Some(source) = source.upgrade() else {
                    return;
                };
                for events in std::iter::repeat_with(|| source.take_events())
                    .take_while(|events| !events.is_empty())
                {
                    sink.send_modify(|state| {
                        events.into_iter().for_each(|event| state.absorb(event))
                    });
                    source.call(Client::acknowledge);
                }
            }
        });
        let (id, broker) = until(&state, |state| state.registered.take()).await?;
        let (identity, destination) = (identity.clone(), Arc::clone(destination));
        Ok(Self {
            id,
            identity,
            broker,
            destination,
            connection,
            state,
            fetching: Mutex::default(),
        })
    }

    /// False if the broker is the extension's own, or an earlier one of ours.
    pub fn has_named_mailboxes(&self) -> bool {
        self.broker
            .as_ref()
            .is_some_and(|broker| broker.has_named_mailboxes)
    }

    /// Fails unless [`Self::has_named_mailboxes`].
    pub fn require_named_mailboxes(&self, what: &str) -> Result<(), Error> {
        let problem = format!(
            "{what} needs this release's broker, and another one is running. `intercom doctor` says which, and what to do."
        );
        self.has_named_mailboxes()
            .then_some(())
            .ok_or_else(|| Code::Refused.error(problem))
    }

    /// The session's group, or every group.
    pub async fn list(&self, scope: Scope) -> Result<Vec<Row>, Error> {
        let all = scope == Scope::AllGroups;
        if all {
            self.require_named_mailboxes("Listing every group")?;
        }
        let args = json!({"survey": true, "all": all}).to_string();
        let Answer::Sessions(records) = self.call(|client, now| client.list(&args, now)).await?
        else {
            unreachable!("a listing is answered with sessions")
        };
        let is_shown = |row: &Row| {
            self.has_named_mailboxes() || row.id != self.id || self.identity.listed_as.is_some()
        };
        Ok(records
            .iter()
            .filter_map(Row::read)
            .filter(is_shown)
            .collect())
    }

    /// Moves to another group.
    pub async fn join(&self, group: &str) -> Result<(), Error> {
        let args = json!({"group": group}).to_string();
        self.call(|client, now| client.update_presence_acked(&args, now))
            .await
            .map(drop)
    }

    /// Changes any of the session's name, status and model.
    pub fn update_presence(&self, update: Presence) {
        let update = Json::of(object(|fields| update.write(fields))).into_string();
        _ = self
            .connection
            .call(|client, now| client.update_presence(&update, now));
    }

    /// Whether the session is over.
    pub fn is_closed(&self) -> bool {
        self.state.borrow().end.is_some()
    }

    /// Leaves. Returns the messages that came at the last moment, and that no broker holds.
    pub async fn close(&self) -> Vec<Message> {
        self.connection.call(Client::disconnect);
        _ = until(&self.state, |_| None::<()>).await;
        let mut strays = Vec::new();
        self.state.send_modify(|state| {
            strays.extend(state.messages.drain(..).filter(|it| it.mail.is_none()))
        });
        strays
    }

    async fn call(
        &self,
        start: impl FnOnce(&mut Client, Now) -> Result<CallId, Error>,
    ) -> Result<Answer, Error> {
        self.result(self.connection.call(start)?).await
    }

    /// Waits for a call's result.
    pub async fn result(&self, call: CallId) -> Result<Answer, Error> {
        until(&self.state, |state| state.results.remove(&call)).await?
    }
}

/// Waits until `pick` finds something, or the session is over.
async fn until<T>(
    state: &watch::Sender<State>,
    mut pick: impl FnMut(&mut State) -> Option<T>,
) -> Result<T, Error> {
    let mut changes = state.subscribe();
    loop {
        let mut found = None;
        state.send_if_modified(|state| {
            found = pick(state).map(Ok).or_else(|| state.end.clone().map(Err));
            false
        });
        match found {
            Some(found) => return found,
            None => _ = changes.changed().await,
        }
    }
}

fn registration(session: &SessionInfo, role: Role, owner_token: Option<&str>) -> String {
    Json::of(object(|it| {
        it.add("session", session)
            .add("supervisorOwnerToken", owner_token);
        match &role {
            Role::Agent => it,
            Role::Consumer {
                mailbox_group,
                listed,
            } => it.add("hidden", !listed).add("desk", mailbox_group),
            Role::Command => it.add("hidden", true),
            Role::Bridge => it.add("hidden", true).add("gateway", true),
            Role::Proxy { id, listed } => it.add("hidden", !listed).add("remote", id),
        };
    }))
    .into_string()
}
