//! One group's sessions at the local broker: the bridge session and the proxy sessions.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::address::presence::Presence;
use crate::bridge::Config;
use crate::bridge::action::{ProxyPresence, ProxyRegistration, Report};
use crate::bridge::input::{Relay, SendOutcome};
use crate::bridge::local::{LocalSession, OpenAsk};
use crate::client::{self, Answer, CallId, SendResult};
use crate::driver::Destination;
use crate::driver::async_client::{
    AsyncClient, BRIDGE_MODEL, ProxyIdentity, Row, Scope, SessionInfo,
};
use crate::error::{Code, Error};
use crate::os::clock;
use crate::os::environment::Environment;
use crate::proxies::{Peer, ProxyId, Visibility};
use crate::wire::frames::{RelayCall, Relayed};
use crate::wire::write::Json;

pub struct Sessions {
    group: String,
    bridge: Arc<AsyncClient>,
    /// Where the proxy sessions connect, all over one socket.
    destination: Arc<Destination>,
    /// The proxy sessions that are open.
    proxies: BTreeMap<ProxyId, ProxySession>,
}

#[derive(Clone)]
pub struct ProxySession(Arc<AsyncClient>);

/// A send whose outcome has not been read.
pub enum PendingSend {
    Started(ProxySession, CallId, Option<RelayCall>),
    Failed(Error),
}

impl Sessions {
    /// Starts a broker if none runs, and registers the bridge session.
    pub async fn open(env: &Environment, config: &Config) -> Result<Self, Error> {
        let session = SessionInfo {
            name: Some(format!("@{}", config.machine)),
            group: config.group.clone(),
            cwd: String::new(),
            model: BRIDGE_MODEL.into(),
            status: Some("connected".into()),
            pid: std::process::id(),
            started_at: config.instance.started_at,
        };
        let bridge = AsyncClient::open_bridge(env, &session).await?;
        bridge.require_named_mailboxes("A link")?;
        Ok(Self {
            group: session.group,
            destination: bridge.destination.with_shared_socket(),
            bridge: Arc::new(bridge),
            proxies: BTreeMap::new(),
        })
    }

    /// Waits for messages to other machines. An error means that the bridge session is over.
    pub async fn relays(&self) -> Result<Vec<Relay>, Error> {
        let relays = self.bridge.relays().await?;
        Ok(relays.into_iter().filter_map(read_relay).collect())
    }

    /// Waits until a local session has come, changed or gone. An error means that the bridge session is over.
    pub async fn changed(&self) -> Result<(), Error> {
        self.bridge.changed().await
    }

    pub fn list(&self) -> impl Future<Output = Option<Vec<LocalSession>>> + use<> {
        let bridge = Arc::clone(&self.bridge);
        async move {
            let rows = bridge.list(Scope::OwnGroup).await.ok()?;
            Some(rows.into_iter().map(local_session).collect())
        }
    }

    pub fn set_status(&self, status: String) {
        self.bridge.update_presence(Presence {
            status: Some(status.into()),
            ..Presence::default()
        });
    }

    pub fn settle(&self, reports: &[Report]) {
        let reports = reports.iter().map(|report| Relayed {
            ticket: report.ticket.as_str().into(),
            refusal: report.outcome.as_ref().err().map(Error::refusal),
            value: match &report.outcome {
                Ok(Some(value)) => Some(Json::serialized(value)),
                _ => None,
            },
            held_for: report.held_for,
        });
        self.bridge.settle_relays(reports);
    }

    pub fn end_ask(&self, asker: &str, message_id: &str, why: &Error) {
        self.bridge.end_ask(asker, message_id, why);
    }

    pub fn open_proxy(
        &self,
        registration: ProxyRegistration,
    ) -> impl Future<Output = Result<ProxySession, Error>> + use<> {
        let destination = Arc::clone(&self.destination);
        let session = SessionInfo {
            name: registration.presence.name,
            group: self.group.clone(),
            cwd: registration.cwd,
            model: registration.presence.model,
            status: registration.presence.status,
            pid: 0,
            started_at: clock::now().unix,
        };
        let identity = ProxyIdentity {
            id: registration.session_id,
            owner_token: registration.owner_token,
            is_listed: registration.visibility == Visibility::Listed,
        };
        async move {
            let client = AsyncClient::open_proxy(&destination, &session, identity).await?;
            Ok(ProxySession(Arc::new(client)))
        }
    }

    pub fn insert_proxy(&mut self, proxy: ProxyId, session: ProxySession) {
        self.proxies.insert(proxy, session);
    }

    pub fn remove_proxy(&mut self, proxy: ProxyId) {
        self.proxies.remove(&proxy);
    }

    pub fn update_proxy(&self, proxy: ProxyId, presence: ProxyPresence) {
        if let Some(ProxySession(client)) = self.proxies.get(&proxy) {
            client.update_presence(Presence {
                name: presence.name.map(Into::into),
                status: presence.status.map(Into::into),
                model: Some(presence.model.into()),
                group: None,
            });
        }
    }

    pub fn close_proxy(&mut self, proxy: ProxyId) {
        if let Some(ProxySession(client)) = self.proxies.remove(&proxy) {
            tokio::spawn(async move { client.close().await });
        }
    }

    pub fn send(
        &self,
        proxy: ProxyId,
        to: &str,
        message: &RawValue,
        call: Option<RelayCall>,
    ) -> PendingSend {
        let Some(session) = self.proxies.get(&proxy) else {
            return PendingSend::Failed(Code::NotConnected.error("Not connected"));
        };
        match session.0.forward(to, message.get(), call) {
            Ok(number) => PendingSend::Started(session.clone(), number, call),
            Err(cause) => PendingSend::Failed(cause),
        }
    }
}

impl ProxySession {
    /// Waits until the session is over.
    pub async fn ended(&self) {
        // The broker reports changes only to a bridge session, so here the wait for one ends with the session.
        while self.0.changed().await.is_ok() {}
    }
}

impl PendingSend {
    pub async fn outcome(self) -> SendOutcome {
        let (answer, call) = match self {
            Self::Started(session, number, call) => (session.0.result(number).await, call),
            Self::Failed(cause) => return SendOutcome::Failed(cause),
        };
        let with_value =
            |value: Json| SendOutcome::Delivered(RawValue::from_string(value.into_string()).ok());
        match answer {
            Ok(Answer::Sent(SendResult {
                refusal: Some(why), ..
            })) => SendOutcome::Refused(why),
            Ok(Answer::Sent(sent)) if call.is_some() => with_value(Json::of(&sent.recipients[..])),
            Ok(Answer::Statuses(mut statuses)) if !statuses.is_empty() => {
                with_value(statuses.remove(0))
            }
            Ok(_) => SendOutcome::Delivered(None),
            // These are the broker's answers to a status or a cancellation.
            Err(why)
                if matches!(
                    why.code,
                    Code::NotFound | Code::NotAuthorized | Code::Ambiguous | Code::MailFailed
                ) =>
            {
                SendOutcome::Refused(why)
            }
            Err(cause) => SendOutcome::Failed(cause),
        }
    }
}

fn read_relay(relay: client::Relay) -> Option<Relay> {
    Some(Relay {
        ticket: relay.ticket,
        call: relay.call,
        from: Peer::of(Row::read(&relay.from)?),
        is_sender_listed: relay.is_listed,
        to: relay.to,
        is_known: relay.is_known,
        is_ask: relay.is_ask,
        message: RawValue::from_string(relay.message.into_string()).ok()?,
    })
}

fn local_session(mut row: Row) -> LocalSession {
    let waits = std::mem::take(&mut row.waits_for);
    let asks = waits.into_iter().map(|wait| OpenAsk {
        asked_label: wait.label().into(),
        asked_id: wait.id,
        message_id: wait.message_id,
        is_blocking: wait.is_blocking,
    });
    LocalSession {
        is_listed: row.is_listed,
        peer: Peer::of(row),
        asks: asks.collect(),
    }
}
