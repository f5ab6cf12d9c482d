//! Where the stream is, how large it is, and how many replicas it has.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use clap::value_parser;
use serde_json::json;

use super::{JetStream, STREAM};
use crate::bridge::input::JetStreamError;
use crate::bridge::names::Subjects;
use crate::wire::MIB;

const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Without an option, the stream gets the first of these that the servers can give.
const REPLICAS: [usize; 3] = [3, 2, 1];
const SIZES: [usize; 6] = [256 * MIB, 64 * MIB, 16 * MIB, 4 * MIB, MIB, MIB / 4];

/// The refusals after which a smaller stream, or one with fewer replicas, may be allowed.
const TOO_MUCH: [ErrorCode; 6] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::CLUSTER_NO_PEERS,
    ErrorCode::INSUFFICIENT_RESOURCES,
    ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED,
    ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED,
];

/// The stream in which messages wait for a machine that is down.
#[derive(Clone, clap::Args)]
pub struct StreamOptions {
    /// The JetStream domain that holds messages for machines that are down [default: the server's own]
    #[arg(long, value_name = "NAME", value_parser = domain_name)]
    pub(super) stream_domain: Option<String>,
    /// How much it holds, in MiB [default: 256, or less if the server has less]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    stream_size: Option<u32>,
    /// On how many servers [default: 3, or fewer if there are fewer]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u8).range(1..=5))]
    stream_replicas: Option<u8>,
}

impl StreamOptions {
    fn max_bytes(&self) -> Option<i64> {
        Some(i64::from(self.stream_size?) * MIB as i64)
    }

    /// The configurations to try, the best first.
    fn configs(&self) -> Vec<Config> {
        let replicas = match self.stream_replicas {
            Some(count) => vec![count.into()],
            None => REPLICAS.to_vec(),
        };
        let sizes = match self.max_bytes() {
            Some(bytes) => vec![bytes],
            None => SIZES.map(|bytes| bytes as i64).to_vec(),
        };
        let mut configs = Vec::new();
        for num_replicas in replicas {
            configs.extend(sizes.iter().map(|&max_bytes| Config {
                name: STREAM.into(),
                subjects: vec![Subjects::ALL_HELD.into()],
                max_bytes,
                max_age: MAX_AGE,
                discard: DiscardPolicy::New,
                num_replicas,
                ..Config::default()
            }));
        }
        configs
    }
}

impl JetStream {
    /// Creates the stream, unless another bridge just has. The servers are asked what they allow, because a client
    /// cannot tell: a cluster may advertise none of its servers, and a single leaf node calls itself a cluster.
    pub async fn create_stream(&self) -> Result<(), JetStreamError> {
        let mut refusal = String::new();
        for config in self.options.configs() {
            let Response::Err { error } = self.call("STREAM.CREATE", &json!(config)).await? else {
                return Ok(());
            };
            if error.error_code() == ErrorCode::STREAM_NAME_EXIST {
                return Ok(());
            }
            refusal = format!("the stream {STREAM} cannot be created: {error}");
            if !TOO_MUCH.contains(&error.error_code()) {
                break;
            }
        }
        Err(JetStreamError::Refused(refusal))
    }

    /// Gives a stream that exists the size and the replicas that the options name. An error says why not.
    pub async fn configure_stream(&self) -> Result<(), String> {
        let (max_bytes, replicas) = (self.options.max_bytes(), self.options.stream_replicas);
        if (max_bytes.is_none() && replicas.is_none()) || !self.is_expected() {
            return Ok(());
        }
        let info = match self.call("STREAM.INFO", &json!({})).await {
            Ok(Response::Ok(info)) => info,
            Ok(Response::Err { error }) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                return Ok(());
            }
            Ok(Response::Err { error }) => return Err(error.to_string()),
            Err(error) => return Err(error.to_string()),
        };
        let Some(mut config) = info["config"].as_object().cloned() else {
            return Err("the server did not send its configuration".into());
        };
        if let Some(max_bytes) = max_bytes {
            // The server would make room by deleting messages.
            if info["state"]["bytes"].as_i64() > Some(max_bytes) {
                return Err("it holds more than --stream-size".into());
            }
            config.insert("max_bytes".into(), max_bytes.into());
        }
        if let Some(replicas) = replicas {
            config.insert("num_replicas".into(), replicas.into());
        }
        if info["config"].as_object() == Some(&config) {
            return Ok(());
        }
        // A single server of version 2.9 takes an update to several replicas, and then cannot load the stream again.
        // It does refuse to create such a stream, and says so before it finds that the name is taken.
        let config = config.into();
        if let Ok(Response::Err { error }) = self.call("STREAM.CREATE", &config).await
            && error.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED
        {
            return Err(error.to_string());
        }
        match self.call("STREAM.UPDATE", &config).await {
            Ok(Response::Ok(_)) => Ok(()),
            Ok(Response::Err { error }) => Err(error.to_string()),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// A domain is one token of a subject.
fn domain_name(name: &str) -> Result<String, &'static str> {
    let is_forbidden = |c: char| ".*>".contains(c) || c.is_whitespace() || c.is_control();
    if name.is_empty() || name.contains(is_forbidden) {
        return Err("a domain's name is not empty, and has no space, dot, * or >");
    }
    Ok(name.into())
}
