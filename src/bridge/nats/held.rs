//! One group's held batches, wherever the stream is.
//!
//! A published batch crosses a leaf node's connection, but JetStream's API does so only if a domain is named. A bridge
//! that finds no stream therefore fetches its batches through one that does.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::{HeaderMap, Message, Subject};
use futures_util::StreamExt as _;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::jetstream::{StreamState, TIMEOUT};
use super::{INQUIRY_MS, Nats};
use crate::bridge::input::{HeldBatch, JetStreamError, Oldest, Unavailable};
use crate::bridge::names::Subjects;
use crate::time::Millis;

/// How often a bridge that knows of no stream looks for one.
const SEARCH_PAUSE: Duration = Duration::from_secs(2);
/// How long another bridge has to read or to delete a batch.
const FETCH_MS: Millis = 2 * TIMEOUT.as_millis() as Millis;
/// How long a bridge has to deliver a batch that it has fetched through another.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_FETCHES: usize = 64;

/// The request that only asks whether any bridge can read the stream.
const INQUIRY: &[u8] = b"?";
/// The header of an answer that has a batch: the last token of the batch's subject.
const SENDER: &str = "Intercom-From";
/// The answers without that header. Any other means that the stream is unavailable.
const NOTHING: &[u8] = b"nothing";
const RELEASED: &[u8] = b"released";

pub struct HeldMail<'a> {
    nats: &'a Nats,
    subjects: Subjects,
    /// Whether the latest answer of JetStream's API found the stream.
    has_stream: Cell<bool>,
    stream_found: Notify,
    /// Whether any bridge, this one included, is known to have found the stream.
    knows_reader: Cell<bool>,
    /// Where to acknowledge the latest batch, if it came through another bridge.
    ack_subject: RefCell<Option<Subject>>,
}

impl<'a> HeldMail<'a> {
    pub fn new(nats: &'a Nats, subjects: Subjects) -> Self {
        Self {
            nats,
            subjects,
            has_stream: Cell::new(false),
            stream_found: Notify::new(),
            knows_reader: Cell::new(false),
            ack_subject: RefCell::new(None),
        }
    }

    /// Stores a batch. Storing one with the same id again changes nothing.
    pub async fn hold(&self, subject: &str, id: &str, batch: &[u8]) -> Result<(), JetStreamError> {
        let jetstream = &self.nats.jetstream;
        // A batch for a stream that is unavailable would stay in doubt, and keep later live ones back.
        let mut is_missing = false;
        if jetstream.is_expected() {
            is_missing = jetstream.probe().await? == StreamState::Missing;
            self.note_stream(!is_missing);
        } else if !self.knows_reader.get() {
            return Err(JetStreamError::Absent);
        }
        // Unless a domain says where the stream belongs, it may exist beyond a leaf node's connection.
        if !(is_missing && jetstream.has_domain()) {
            match jetstream.publish(subject, id, batch).await {
                Err(error) if is_missing && error.kind() == PublishErrorKind::StreamNotFound => {}
                stored => return stored.map_err(JetStreamError::from),
            }
        }
        jetstream.create_stream().await?;
        self.note_stream(true);
        Ok(jetstream.publish(subject, id, batch).await?)
    }

    /// This machine's next batch.
    pub async fn oldest(&self) -> Result<Oldest, Unavailable> {
        self.ack_subject.take();
        let oldest = self.read(&self.subjects.held_from_any()).await?;
        if matches!(oldest, Oldest::NoStream) && self.knows_reader.get() {
            return self.fetch_through_other().await;
        }
        Ok(oldest)
    }

    /// Deletes the batch that [`Self::oldest`] has last given.
    pub async fn release(&self, subject: &str, sequence: u64) -> Result<(), Unavailable> {
        let Some(ack_subject) = self.ack_subject.take() else {
            return self.nats.jetstream.release(subject, sequence).await;
        };
        let ack_subject = ack_subject.into_string();
        match self.nats.request(ack_subject, Vec::new(), FETCH_MS).await {
            Ok(answer) if answer.payload == RELEASED => Ok(()),
            _ => Err(Unavailable),
        }
    }

    /// Waits until this machine may have a batch.
    pub async fn await_batch(&self) -> Result<(), Unavailable> {
        if !self.has_stream.get() {
            return Err(Unavailable);
        }
        let subjects = self.subjects.held_from_any();
        self.nats.jetstream.await_batch(&subjects).await
    }

    /// Looks for the ways to the stream that the server does not tell of. Where there are none, the requests may time
    /// out, so no message must wait for this.
    pub async fn search(&self) {
        let probe = async {
            if !self.nats.jetstream.is_expected() {
                _ = self.nats.jetstream.probe().await;
            }
        };
        let inquiry = async {
            if !self.knows_reader.get() {
                let subject = self.subjects.own_fetch();
                let answer = self.nats.request(subject, INQUIRY.into(), INQUIRY_MS).await;
                if answer.is_ok() {
                    self.knows_reader.set(true);
                }
            }
        };
        tokio::join!(probe, inquiry);
    }

    /// Searches until this bridge can read the stream itself, and then reads it for those that cannot.
    pub async fn serve(&self) {
        let found = || self.stream_found.notified();
        while timeout(SEARCH_PAUSE, found()).await.is_err() {
            if self.nats.is_connected() {
                self.search().await;
            }
        }
        let client = &self.nats.client;
        let subscribing = client.queue_subscribe(self.subjects.fetches(), "intercom".into());
        if let Ok(requests) = subscribing.await {
            let answer = async |request| _ = self.answer(request).await;
            requests
                .for_each_concurrent(MAX_CONCURRENT_FETCHES, answer)
                .await;
        }
    }

    /// The oldest batch, but cancellations pass the messages that they may be for.
    async fn read(&self, subjects: &str) -> Result<Oldest, Unavailable> {
        let jetstream = &self.nats.jetstream;
        let oldest = jetstream.oldest(subjects).await?;
        self.note_stream(!matches!(oldest, Oldest::NoStream));
        if let Oldest::Batch(_) = oldest
            && let cancel @ Oldest::Batch(_) =
                jetstream.oldest(&Subjects::cancels_among(subjects)).await?
        {
            return Ok(cancel);
        }
        Ok(oldest)
    }

    fn note_stream(&self, is_there: bool) {
        self.has_stream.set(is_there);
        if is_there {
            self.knows_reader.set(true);
            self.stream_found.notify_one();
        }
    }

    async fn fetch_through_other(&self) -> Result<Oldest, Unavailable> {
        let subject = self.subjects.own_fetch();
        let Ok(answer) = self.nats.request(subject, Vec::new(), FETCH_MS).await else {
            return Ok(Oldest::NoStream);
        };
        let sender = answer.headers.as_ref().and_then(|all| all.get(SENDER));
        match (sender, &*answer.payload) {
            (Some(sender), batch) if answer.reply.is_some() => {
                self.ack_subject.replace(answer.reply.clone());
                Ok(Oldest::Batch(HeldBatch {
                    subject: self.subjects.held_from_any().replace('>', sender.as_str()),
                    sequence: 0,
                    payload: batch.into(),
                }))
            }
            (None, NOTHING) => Ok(Oldest::Nothing),
            _ => Err(Unavailable),
        }
    }

    async fn answer(&self, request: Message) -> Option<()> {
        let machine = Subjects::source(&request.subject)?;
        let reply = request.reply?;
        let answer: &[u8] = if request.payload == INQUIRY {
            b""
        } else {
            match self.read(&self.subjects.all_held_for(&machine)).await {
                Ok(Oldest::Batch(held)) => return self.hand_over(held, reply).await,
                // This bridge has found the stream before, so that is gone with all that it held.
                Ok(Oldest::Nothing | Oldest::NoStream) => NOTHING,
                Err(Unavailable) => b"",
            }
        };
        self.nats.publish(reply.into_string(), answer.into()).await;
        Some(())
    }

    /// Sends a batch to its machine, and deletes it once that has acknowledged it.
    async fn hand_over(&self, held: HeldBatch, reply: Subject) -> Option<()> {
        let client = &self.nats.client;
        let ack_subject = client.new_inbox();
        let mut acks = client.subscribe(ack_subject.clone()).await.ok()?;
        let mut headers = HeaderMap::new();
        headers.insert(SENDER, held.subject.rsplit('.').next()?);
        client
            .publish_with_reply_and_headers(reply, ack_subject, headers, held.payload.into())
            .await
            .ok()?;
        let ack = timeout(DELIVERY_TIMEOUT, acks.next()).await.ok()??;
        // The server's own notice that nobody has got the batch has no reply subject.
        let reply = ack.reply?.into_string();
        let jetstream = &self.nats.jetstream;
        let answer = match jetstream.release(&held.subject, held.sequence).await {
            Ok(()) => RELEASED,
            Err(Unavailable) => b"",
        };
        self.nats.publish(reply, answer.into()).await;
        Some(())
    }
}
