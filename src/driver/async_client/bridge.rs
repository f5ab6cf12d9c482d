//! What a bridge does with its broker, through its bridge session and its proxy sessions.

use std::sync::Arc;

use super::{AsyncClient, Identity, SessionInfo, until};
use crate::client::{CallId, Registration, Relay, Role, SendOptions};
use crate::driver::Destination;
use crate::error::{Code, Error};
use crate::os::environment::Environment;
use crate::wire::frames::{Query, RelayCall, Relayed};
use crate::wire::json;

/// The `model` of a bridge session.
pub const BRIDGE_MODEL: &str = "intercom link";

/// Whom a proxy session stands for.
#[derive(Debug, Clone)]
pub struct ProxyIdentity {
    /// The id that the remote session has on this machine.
    pub id: String,
    /// The broker drops repeats by this token, so it is the same for each proxy of one remote session.
    pub owner_token: String,
    /// Whether the proxy is in listings and broadcasts.
    pub is_listed: bool,
}

impl AsyncClient {
    /// Starts a broker if none runs, and registers the bridge session of a group.
    pub async fn open_bridge(env: &Environment, session: &SessionInfo) -> Result<Self, Error> {
        let registration = Registration::new(session, Role::Bridge);
        Self::start_and_connect(env, registration, Identity::of(session)).await
    }

    /// Registers a proxy session with a broker that is running.
    pub async fn open_proxy(
        destination: &Arc<Destination>,
        session: &SessionInfo,
        proxy: ProxyIdentity,
    ) -> Result<Self, Error> {
        let role = Role::Proxy {
            id: proxy.id.into(),
            listed: proxy.is_listed,
        };
        let registration = Registration {
            owner_token: Some(proxy.owner_token.into()),
            ..Registration::new(session, role)
        };
        Self::connect(destination, registration, Identity::of(session)).await
    }

    /// Starts to send a message record from another machine, which is validated like any other, or to ask after or cancel
    /// the message with its id. [`Self::result`] gives the answer.
    pub fn forward(
        &self,
        to: &str,
        message: &str,
        call: Option<RelayCall>,
    ) -> Result<CallId, Error> {
        let id = || {
            let id = json::fields(message, ["id"])
                .ok()
                .and_then(|[id]| id.text());
            id.ok_or_else(|| Code::InvalidArgument.error("Invalid message id"))
        };
        match call {
            None | Some(RelayCall::Everyone) => {
                self.start_send(to, message, None, SendOptions::default())
            }
            Some(RelayCall::Status) => self
                .connection
                .call(|client, now| client.status(Query::One(id()?), now)),
            Some(RelayCall::Cancel) => self
                .connection
                .call(|client, now| client.cancel(id()?, now)),
        }
    }

    /// Waits for messages to other machines.
    pub async fn relays(&self) -> Result<Vec<Relay>, Error> {
        until(&self.state, |state| {
            if state.relays.is_empty() {
                return None;
            }
            Some(std::mem::take(&mut state.relays))
        })
        .await
    }

    /// Waits until a local session of the group has come, changed or gone.
    pub async fn changed(&self) -> Result<(), Error> {
        until(&self.state, |state| {
            std::mem::take(&mut state.has_group_changed).then_some(())
        })
        .await
    }

    /// Reports each ticket's refusal, its call's value, or that it was delivered.
    pub fn settle_relays<'a>(&self, reports: impl IntoIterator<Item = Relayed<'a>>) {
        self.connection.call(|client, _| {
            for report in reports {
                client.settle_relay(report);
            }
        });
    }

    /// Ends a local session's ask.
    pub fn end_ask(&self, asker: &str, message_id: &str, why: &Error) {
        self.connection
            .call(|client, _| client.end_ask_of(asker, message_id, why));
    }
}
