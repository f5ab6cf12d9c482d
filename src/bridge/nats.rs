//! The connection to NATS. No message here holds a secret: a server is named by its host and port alone.

mod access;
mod held;
mod jetstream;

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{
    Client, ConnectError, ConnectErrorKind, Event, Message, Request, RequestErrorKind, ServerAddr,
    Subscriber,
};

pub use self::access::Access;
pub use self::held::HeldMail;
use self::jetstream::JetStream;
pub use self::jetstream::StreamOptions;
use super::input::{NoAnswer, ServerState};
use crate::error::{Code, Error};
use crate::time::Millis;

/// A server that has missed two pings is given up, so that the next in a cluster can take over.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// How long another process has to say that it has a machine's name.
const INQUIRY_MS: Millis = 1000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Nats {
    client: Client,
    jetstream: JetStream,
    address: String,
}

impl Nats {
    pub async fn connect(
        access: &Access,
        stream: &StreamOptions,
        machine: &str,
    ) -> Result<Self, Error> {
        let servers = access.servers()?;
        let hosts: Vec<_> = servers
            .iter()
            .map(|server| format!("{}:{}", server.host(), server.port()))
            .collect();
        let address = hosts.join(",");
        let options = access
            .options(&servers)
            .await?
            .name(format!("intercom link {machine}"))
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(reconnect_pause)
            .event_callback(log_trouble);
        let servers: Vec<_> = servers.into_iter().filter_map(without_secrets).collect();
        let client = options
            .connect(servers)
            .await
            .map_err(|error| connect_error(&address, &error))?;
        let jetstream = JetStream::new(client.clone(), stream.clone());
        Ok(Self {
            client,
            jetstream,
            address,
        })
    }

    /// Applies the options to a stream that exists. Live messages need none, so a failure is only logged.
    pub async fn configure_stream(&self) {
        if self.jetstream.has_domain()
            && let Err(cause) = self.jetstream.probe().await
        {
            tracing::warn!("No held message is stored or fetched for now: {cause}");
        } else if let Err(cause) = self.jetstream.configure_stream().await {
            tracing::warn!("The stream keeps its size and replicas: {cause}");
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn state(&self) -> ServerState {
        ServerState {
            is_connected: self.is_connected(),
            max_payload: self.client.max_payload(),
        }
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, Error> {
        self.client.subscribe(subject).await.map_err(|cause| {
            Code::Unreachable.error(format!("Cannot subscribe on {}: {cause}", self.address))
        })
    }

    /// Publishes, unless that would only be buffered. Whoever waits for the message has a timeout.
    pub async fn publish(&self, subject: String, payload: Vec<u8>) {
        if self.is_connected() {
            _ = self.client.publish(subject, payload.into()).await;
        }
    }

    pub async fn request(
        &self,
        subject: String,
        payload: Vec<u8>,
        timeout: Millis,
    ) -> Result<Message, NoAnswer> {
        let request = Request::new()
            .payload(payload.into())
            .timeout(Some(Duration::from_millis(timeout)));
        let answer = self.client.send_request(subject, request).await;
        answer.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => NoAnswer::NoResponders,
            _ => NoAnswer::Lost,
        })
    }

    /// Whether anyone answers an empty request.
    pub async fn is_answered(&self, subject: String) -> bool {
        self.request(subject, Vec::new(), INQUIRY_MS).await.is_ok()
    }

    /// Gives what has been published a moment to leave.
    pub async fn flush(&self) {
        _ = tokio::time::timeout(FLUSH_TIMEOUT, self.client.flush()).await;
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }
}

fn reconnect_pause(tries: usize) -> Duration {
    MAX_RECONNECT_PAUSE.min(Duration::from_millis(20) * tries.min(99) as u32)
}

async fn log_trouble(event: Event) {
    if let Event::Disconnected | Event::ServerError(_) | Event::SlowConsumer(_) = event {
        tracing::warn!("NATS: {event}");
    }
}

fn connect_error(address: &str, error: &ConnectError) -> Error {
    let problem = match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            "refused the user, password, token or credentials"
        }
        ConnectErrorKind::Tls => "failed the TLS handshake; check the certificates",
        _ => "cannot be reached",
    };
    Code::Unreachable.error(format!("The NATS server {address} {problem}: {error}"))
}

/// The address as the library gets it, which may log it.
fn without_secrets(server: ServerAddr) -> Option<ServerAddr> {
    let mut url = server.into_inner();
    _ = url.set_username("");
    _ = url.set_password(None);
    ServerAddr::from_url(url).ok()
}
