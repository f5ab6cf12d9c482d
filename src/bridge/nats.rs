//! The connection to NATS. No message here holds a secret: a server is named by its host and port alone.

pub mod jetstream;

use std::path::PathBuf;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, Message, ServerAddr, Subscriber, jetstream,
};
use percent_encoding::percent_decode_str;

use crate::error::{Code, Error};

/// A server that has missed two pings is given up, so that the next in a cluster can take over.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const JETSTREAM_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// Where the server is, and how to be let in.
#[derive(clap::Args)]
pub struct Access {
    /// The NATS server, or several with commas
    #[arg(
        long = "nats",
        value_name = "URL",
        env = "NATS_URL",
        hide_env_values = true
    )]
    urls: String,
    /// A credentials file
    #[arg(long, value_name = "FILE", env = "NATS_CREDS", hide_env_values = true)]
    creds: Option<PathBuf>,
    /// A token
    #[arg(
        long,
        env = "NATS_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    token: Option<String>,
    /// A user's name
    #[arg(long, env = "NATS_USER", hide_env_values = true)]
    user: Option<String>,
    /// That user's password
    #[arg(
        long,
        env = "NATS_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    password: Option<String>,
    /// The authority that signed the server's certificate
    #[arg(long, value_name = "FILE", env = "NATS_CA")]
    tlsca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", env = "NATS_CERT", requires = "tlskey")]
    tlscert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", env = "NATS_KEY", requires = "tlscert")]
    tlskey: Option<PathBuf>,
}

pub struct Nats {
    pub client: Client,
    pub context: jetstream::Context,
    address: String,
}

impl Access {
    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions, Error> {
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let in_url = servers.iter().find(|server| server.has_user_pass());
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let user = given(&self.user).or_else(|| in_url?.username().map(decode));
        let password = given(&self.password).or_else(|| in_url?.password().map(decode));
        let mut options = match (given(&self.token), user, password) {
            // As in NATS's own tools, a user without a password is a token.
            (Some(token), ..) | (None, Some(token), None) => ConnectOptions::with_token(token),
            (None, Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(user, password)
            }
            (None, None, _) => ConnectOptions::new(),
        };
        for file in [&self.tlsca, &self.tlscert, &self.tlskey]
            .into_iter()
            .flatten()
        {
            std::fs::File::open(file).map_err(Error::at("read", file))?;
            options = options.require_tls(true);
        }
        if let Some(file) = &self.creds {
            options = options
                .credentials_file(file)
                .await
                .map_err(Error::at("use the credentials in", file))?;
        }
        if let Some(authority) = &self.tlsca {
            options = options.add_root_certificates(authority.clone());
        }
        if let Some((certificate, key)) = self.tlscert.clone().zip(self.tlskey.clone()) {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(options)
    }
}

impl Nats {
    pub async fn connect(access: &Access, machine: &str) -> Result<Self, Error> {
        let rule = "--nats needs a URL like nats://host:4222, with any of / ? # , in a secret percent-encoded";
        let servers = parse_urls(&access.urls).ok_or_else(|| Code::InvalidArgument.error(rule))?;
        let address = servers
            .iter()
            .map(|it| format!("{}:{}", it.host(), it.port()))
            .collect::<Vec<_>>()
            .join(",");
        let options = access
            .options(&servers)
            .await?
            .name(format!("intercom link {machine}"))
            .ping_interval(PING_INTERVAL);
        let options = options.reconnect_delay_callback(|tries| {
            MAX_RECONNECT_PAUSE.min(Duration::from_millis(20) * tries.min(99) as u32)
        });
        let options = options.event_callback(|event| async move {
            if let Event::Disconnected | Event::ServerError(_) | Event::SlowConsumer(_) = event {
                tracing::warn!("NATS: {event}");
            }
        });
        let client = options
            .connect(
                servers
                    .into_iter()
                    .filter_map(without_secrets)
                    .collect::<Vec<_>>(),
            )
            .await
            .map_err(|error| {
                let problem = match error.kind() {
                    ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                        "refused the user, password, token or credentials"
                    }
                    ConnectErrorKind::Tls => "failed the TLS handshake; check the certificates",
                    _ => "cannot be reached",
                };
                Code::Unreachable.error(format!("The NATS server {address} {problem}: {error}"))
            })?;
        let mut context = jetstream::new(client.clone());
        context.set_timeout(JETSTREAM_TIMEOUT);
        Ok(Self {
            client,
            context,
            address,
        })
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, Error> {
        let failed = |cause| {
            Code::Unreachable.error(format!("Cannot subscribe on {}: {cause}", self.address))
        };
        self.client.subscribe(subject).await.map_err(failed)
    }

    /// Publishes, unless that would only be buffered. Whoever waits for it has a timeout.
    pub async fn publish(&self, subject: async_nats::Subject, payload: Vec<u8>) {
        if self.is_connected() {
            _ = self.client.publish(subject, payload.into()).await;
        }
    }

    pub async fn answer(&self, request: &Message, payload: Vec<u8>) {
        if let Some(subject) = request.reply.clone() {
            self.publish(subject, payload).await;
        }
    }
}

/// `None` also where a delimiter inside a secret would have the start of that taken for a host.
fn parse_urls(urls: &str) -> Option<Vec<ServerAddr>> {
    let parse = |(index, url): (usize, &str)| {
        let server: ServerAddr = url.trim().parse().ok()?;
        let is_whole =
            !url.contains('@') || server.has_user_pass() && (index == 0 || url.contains("://"));
        is_whole.then_some(server)
    };
    urls.split(',').enumerate().map(parse).collect()
}

/// The library may log an address.
fn without_secrets(server: ServerAddr) -> Option<ServerAddr> {
    let mut url = server.into_inner();
    _ = (url.set_username(""), url.set_password(None));
    ServerAddr::from_url(url).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_a_secret_is_never_taken_for_a_host() {
        let hosts = |urls| {
            parse_urls(urls).map(|all| {
                all.iter()
                    .map(|it| it.host().to_owned())
                    .collect::<Vec<_>>()
                    .join(" ")
            })
        };
        for urls in [
            "nats://ab/cd@hub",
            "nats://ab#cd@hub",
            "nats://ab?cd@hub",
            "nats://ab,cd@hub",
            "nats://me:12/34@hub",
        ] {
            assert_eq!(hosts(urls), None, "{urls}");
        }
        assert_eq!(
            hosts("nats://ab%2Fcd@hub, tls://me:pw@second:4223,third").as_deref(),
            Some("hub second third")
        );
    }
}
