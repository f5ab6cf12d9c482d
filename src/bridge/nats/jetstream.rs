//! Batches that wait in JetStream. A machine takes the oldest of its own and then deletes it, so no consumer or
//! position has to be kept anywhere.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::{CreateStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RawMessageErrorKind};
use async_nats::jetstream::{Context, ErrorCode};

use super::Nats;
use crate::bridge::input::{HeldBatch, JetStreamError, Unavailable};
use crate::bridge::names::Subjects;
use crate::wire::MIB;

const STREAM: &str = "INTERCOM";
const MAX_BYTES: usize = 256 * MIB;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const NO_JETSTREAM: [ErrorCode; 2] = [
    ErrorCode::JETSTREAM_NOT_ENABLED,
    ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT,
];

impl Nats {
    /// Stores a batch. Storing one with the same id again changes nothing.
    pub async fn hold(
        &self,
        subject: String,
        id: &str,
        batch: Vec<u8>,
    ) -> Result<(), JetStreamError> {
        let context = self.jetstream().ok_or(JetStreamError::Absent)?;
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, id);
        let publish = async || {
            context
                .publish_with_headers(subject.clone(), headers.clone(), batch.clone().into())
                .await?
                .await
        };
        let mut stored = publish().await;
        if stored
            .as_ref()
            .is_err_and(|error| error.kind() == PublishErrorKind::StreamNotFound)
        {
            self.create_stream(context).await?;
            stored = publish().await;
        }
        stored.map(drop).map_err(|error| match error.kind() {
            PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
                JetStreamError::Silent(error.to_string())
            }
            _ => JetStreamError::Refused(error.to_string()),
        })
    }

    /// The oldest batch on these subjects.
    pub async fn oldest_held(&self, subjects: &str) -> Result<Option<HeldBatch>, Unavailable> {
        let Some(context) = self.jetstream() else {
            return Ok(None);
        };
        let Ok(stream) = context.get_stream_no_info(STREAM).await else {
            return Err(Unavailable);
        };
        let is_nowhere = |code| code == ErrorCode::STREAM_NOT_FOUND || NO_JETSTREAM.contains(&code);
        match stream.get_first_raw_message_by_subject(subjects, 1).await {
            Ok(message) => Ok(Some(HeldBatch {
                subject: message.subject.into_string(),
                sequence: message.sequence,
                payload: message.payload.into(),
            })),
            Err(error) => match error.kind() {
                RawMessageErrorKind::NoMessageFound => Ok(None),
                RawMessageErrorKind::JetStream(cause) if is_nowhere(cause.error_code()) => Ok(None),
                _ => Err(Unavailable),
            },
        }
    }

    /// Deletes the batches on a subject up to this one.
    pub async fn release_held(&self, subject: &str, sequence: u64) -> Result<(), Unavailable> {
        let context = self.jetstream().ok_or(Unavailable)?;
        let Ok(stream) = context.get_stream_no_info(STREAM).await else {
            return Err(Unavailable);
        };
        match stream.purge().filter(subject).sequence(sequence + 1).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Unavailable),
        }
    }

    async fn create_stream(&self, context: &Context) -> Result<(), JetStreamError> {
        let config = |num_replicas| Config {
            name: STREAM.into(),
            subjects: vec![Subjects::ALL_HELD.into()],
            max_bytes: MAX_BYTES as i64,
            max_age: MAX_AGE,
            discard: DiscardPolicy::New,
            num_replicas,
            ..Config::default()
        };
        let info = self.client.server_info();
        let replicas = if info.cluster.is_some() {
            info.connect_urls.len().clamp(2, 3)
        } else {
            1
        };
        context
            .get_or_create_stream(config(replicas))
            .await
            .map(drop)
            .map_err(|error| match error.kind() {
                CreateStreamErrorKind::JetStream(cause)
                    if NO_JETSTREAM.contains(&cause.error_code()) =>
                {
                    JetStreamError::Absent
                }
                _ => JetStreamError::Refused(error.to_string()),
            })
    }

    fn jetstream(&self) -> Option<&Context> {
        if !self.client.server_info().jetstream {
            return None;
        }
        Some(&self.context)
    }
}
