//! The options that say where the NATS server is, and how to be let in.

use std::path::PathBuf;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::error::{Code, Error};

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

impl Access {
    /// The servers, with any secrets that their URLs hold.
    pub(super) fn servers(&self) -> Result<Vec<ServerAddr>, Error> {
        let rule = "--nats needs a URL like nats://host:4222, with any of / ? # , in a secret percent-encoded";
        parse_urls(&self.urls).ok_or_else(|| Code::InvalidArgument.error(rule))
    }

    pub(super) async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions, Error> {
        let mut options = self.login(servers);
        let tls_files = [&self.tlsca, &self.tlscert, &self.tlskey];
        for file in tls_files.into_iter().flatten() {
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
        if let Some(certificate) = &self.tlscert
            && let Some(key) = &self.tlskey
        {
            options = options.add_client_certificate(certificate.clone(), key.clone());
        }
        Ok(options)
    }

    /// An option or a variable counts before what a URL holds.
    fn login(&self, servers: &[ServerAddr]) -> ConnectOptions {
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let mut user = given(&self.user);
        let mut password = given(&self.password);
        if let Some(server) = servers.iter().find(|server| server.has_user_pass()) {
            user = user.or(server.username().map(decode));
            password = password.or(server.password().map(decode));
        }
        match (given(&self.token), user, password) {
            // As in NATS's own tools, a user without a password is a token.
            (Some(token), ..) | (None, Some(token), None) => ConnectOptions::with_token(token),
            (None, Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(user, password)
            }
            (None, None, _) => ConnectOptions::new(),
        }
    }
}

/// `None` also where a delimiter inside a secret would have the start of that taken for a host.
fn parse_urls(urls: &str) -> Option<Vec<ServerAddr>> {
    let mut servers = Vec::new();
    for url in urls.split(',') {
        let server: ServerAddr = url.trim().parse().ok()?;
        let is_start_of_url = servers.is_empty() || url.contains("://");
        if url.contains('@') && !(server.has_user_pass() && is_start_of_url) {
            return None;
        }
        servers.push(server);
    }
    Some(servers)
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
