//! The stream, through JetStream's API.
//!
//! A machine takes the oldest of its own batches and then deletes it. The deletion is the acknowledgement: a consumer's
//! would leave the batch in the stream, where a released link would find it again. So no position is kept anywhere.

mod creation;

use std::cell::Cell;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::{PublishError, PublishErrorKind, RequestErrorKind};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, HeaderMap};
use futures_util::StreamExt as _;
use serde_json::{Value, json};

pub use self::creation::StreamOptions;
use crate::bridge::input::{HeldBatch, JetStreamError, Oldest, Unavailable};

const STREAM: &str = "INTERCOM";
pub const TIMEOUT: Duration = Duration::from_millis(1500);
/// A consumer whose server has missed two of these is given up.
const CONSUMER_HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a consumer outlasts a bridge that is killed.
const CONSUMER_LIFETIME: Duration = Duration::from_secs(30);

const NO_JETSTREAM: [ErrorCode; 2] = [
    ErrorCode::JETSTREAM_NOT_ENABLED,
    ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT,
];

pub struct JetStream {
    client: Client,
    context: Context,
    options: StreamOptions,
    /// Whether the API has ever answered. A server without JetStream may pass it on to one with.
    has_answered: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamState {
    Ready,
    Missing,
}

impl JetStream {
    pub fn new(client: Client, options: StreamOptions) -> Self {
        let mut context = match &options.stream_domain {
            Some(domain) => jetstream::with_domain(client.clone(), domain),
            None => jetstream::new(client.clone()),
        };
        context.set_timeout(TIMEOUT);
        Self {
            client,
            context,
            options,
            has_answered: Cell::new(false),
        }
    }

    /// Whether there is an API, so that its silence means trouble.
    pub fn is_expected(&self) -> bool {
        self.has_answered.get() || self.has_domain() || self.client.server_info().jetstream
    }

    pub fn has_domain(&self) -> bool {
        self.options.stream_domain.is_some()
    }

    /// Asks for a message that does not exist. It changes nothing, so no failure leaves a doubt.
    pub async fn probe(&self) -> Result<StreamState, JetStreamError> {
        let nothing = json!({"last_by_subj": "intercom.held._"});
        match self.call("STREAM.MSG.GET", &nothing).await? {
            Response::Ok(_) => Ok(StreamState::Ready),
            Response::Err { error } => match error.error_code() {
                ErrorCode::NO_MESSAGE_FOUND => Ok(StreamState::Ready),
                ErrorCode::STREAM_NOT_FOUND => Ok(StreamState::Missing),
                _ => Err(JetStreamError::Refused(error.to_string())),
            },
        }
    }

    /// Stores a batch in whichever stream has its subject. Storing one with the same id again changes nothing.
    pub async fn publish(&self, subject: &str, id: &str, batch: &[u8]) -> Result<(), PublishError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, id);
        let payload = batch.to_vec().into();
        let context = &self.context;
        let sent = context.publish_with_headers(subject.to_owned(), headers, payload);
        sent.await?.await.map(drop)
    }

    /// The oldest batch on these subjects.
    pub async fn oldest(&self, subjects: &str) -> Result<Oldest, Unavailable> {
        if !self.is_expected() {
            return Ok(Oldest::NoStream);
        }
        let server = self.client.server_info();
        if server.jetstream && (!self.has_domain() || self.options.stream_domain == server.domain) {
            self.get_oldest(subjects).await
        } else {
            self.pull_oldest(subjects).await
        }
    }

    /// Deletes the batches on a subject up to this one.
    pub async fn release(&self, subject: &str, sequence: u64) -> Result<(), Unavailable> {
        let up_to = json!({"filter": subject, "seq": sequence + 1});
        match self.call("STREAM.PURGE", &up_to).await {
            Ok(Response::Ok(_)) => Ok(()),
            _ => Err(Unavailable),
        }
    }

    /// Waits until there is a batch on these subjects, or the consumer is lost. An error means that it could not wait.
    pub async fn await_batch(&self, subjects: &str) -> Result<(), Unavailable> {
        let config = pull::Config {
            headers_only: true,
            ..consumer_config(subjects)
        };
        let consumer = self.create_consumer(config).await?;
        let pulling = consumer.stream().max_messages_per_batch(1);
        let messages = pulling.heartbeat(CONSUMER_HEARTBEAT).messages().await;
        messages.map_err(|_| Unavailable)?.next().await;
        self.delete_consumer(&consumer).await;
        Ok(())
    }

    /// Needs no consumer, so it works however few an account may have, and as soon as the stream has a leader.
    async fn get_oldest(&self, subjects: &str) -> Result<Oldest, Unavailable> {
        let Ok(stream) = self.context.get_stream_no_info(STREAM).await else {
            return Err(Unavailable);
        };
        let is_nowhere = |code| code == ErrorCode::STREAM_NOT_FOUND || NO_JETSTREAM.contains(&code);
        match stream.get_first_raw_message_by_subject(subjects, 1).await {
            Ok(message) => Ok(Oldest::Batch(HeldBatch {
                subject: message.subject.into_string(),
                sequence: message.sequence,
                payload: message.payload.into(),
            })),
            Err(error) => match error.kind() {
                RawMessageErrorKind::NoMessageFound => Ok(Oldest::Nothing),
                RawMessageErrorKind::JetStream(cause) if is_nowhere(cause.error_code()) => {
                    Ok(Oldest::NoStream)
                }
                _ => Err(Unavailable),
            },
        }
    }

    /// For a stream behind a leaf node. [`Self::get_oldest`] gets a batch in base64, which can be larger than
    /// `max_payload`, and a leaf node closes its connection over that.
    async fn pull_oldest(&self, subjects: &str) -> Result<Oldest, Unavailable> {
        // Only the stream's leader knows that nothing waits. A consumer may read a replica that lags.
        let filter = json!({"subjects_filter": subjects});
        match self.call("STREAM.INFO", &filter).await {
            Ok(Response::Ok(info)) if info["state"]["subjects"].is_object() => {}
            Ok(Response::Ok(_)) => return Ok(Oldest::Nothing),
            Ok(Response::Err { error }) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                return Ok(Oldest::NoStream);
            }
            Err(JetStreamError::Absent) => return Ok(Oldest::NoStream),
            _ => return Err(Unavailable),
        }
        let consumer = self.create_consumer(consumer_config(subjects)).await?;
        let first = async {
            let pulling = consumer.batch().max_messages(1).expires(TIMEOUT);
            let message = pulling.messages().await.ok()?.next().await?.ok()?;
            Some(Oldest::Batch(HeldBatch {
                subject: message.subject.to_string(),
                sequence: message.info().ok()?.stream_sequence,
                payload: message.payload.to_vec(),
            }))
        };
        let first = first.await;
        self.delete_consumer(&consumer).await;
        first.ok_or(Unavailable)
    }

    async fn create_consumer(&self, config: pull::Config) -> Result<PullConsumer, Unavailable> {
        let created = self.context.create_consumer_on_stream(config, STREAM).await;
        created.map_err(|_| Unavailable)
    }

    /// One that cannot be deleted expires.
    async fn delete_consumer(&self, consumer: &PullConsumer) {
        let name = &consumer.cached_info().name;
        _ = self.context.delete_consumer_from_stream(name, STREAM).await;
    }

    /// A request about the stream.
    async fn call(&self, operation: &str, body: &Value) -> Result<Response<Value>, JetStreamError> {
        let subject = format!("{operation}.{STREAM}");
        match self.context.request(subject, body).await {
            Ok(Response::Err { error }) if NO_JETSTREAM.contains(&error.error_code()) => {
                Err(JetStreamError::Absent)
            }
            Ok(response) => {
                self.has_answered.set(true);
                Ok(response)
            }
            Err(error) => Err(JetStreamError::Refused(match &self.options.stream_domain {
                Some(domain) if error.kind() == RequestErrorKind::NoResponders => {
                    format!("no server of the domain \"{domain}\" can be reached")
                }
                _ => error.to_string(),
            })),
        }
    }
}

impl From<PublishError> for JetStreamError {
    fn from(error: PublishError) -> Self {
        match error.kind() {
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
                Self::Silent(error.to_string())
            }
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// A consumer that starts at the oldest batch, and is used for that one alone.
fn consumer_config(subjects: &str) -> pull::Config {
    pull::Config {
        filter_subject: subjects.into(),
        max_ack_pending: 1,
        inactive_threshold: CONSUMER_LIFETIME,
        memory_storage: true,
        ..pull::Config::default()
    }
}
