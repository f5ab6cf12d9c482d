//! Fetching from a named mailbox. A message stays in the broker's store until whoever fetched it acks it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use super::{AsyncClient, Message, State, replies, until};
use crate::driver::Connection;
use crate::error::Error;
use crate::wire::frames::Unread;

/// Messages that are being delivered. Dropped before [`Self::ack`], they can be fetched again.
pub struct Batch {
    /// The oldest first.
    pub messages: Vec<Message>,
    connection: Arc<Connection>,
    state: watch::Sender<State>,
}

impl Batch {
    /// The messages have reached their reader, and the broker can let go of them.
    pub fn ack(mut self) {
        self.connection.call(|client, _| {
            for message in self.messages.drain(..) {
                if let Some(mail) = &message.mail {
                    client.ack_mail(mail);
                }
            }
        });
    }

    /// Like [`Self::ack`], for the first message alone.
    pub fn ack_first(&mut self) {
        if let Some(mail) = self.messages.remove(0).mail {
            self.connection.call(|client, _| client.ack_mail(&mail));
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.messages.is_empty() {
            return;
        }
        self.state.send_modify(|state| {
            for message in self.messages.drain(..).rev() {
                state.messages.push_front(message);
            }
            state.mail_changes += 1;
        });
    }
}

impl AsyncClient {
    /// The oldest messages, or those that reply to one: about this many bytes, but at least one if there is any.
    pub async fn fetch(&self, bytes: u64, reply_to: Option<&str>) -> Result<Batch, Error> {
        let _turn = self.fetching.lock().await;
        let mut batch = self.next_batch(bytes, reply_to);
        while batch.messages.is_empty() && self.has_named_mailboxes() {
            self.call(|client, now| client.fetch(bytes, reply_to, now))
                .await?;
            batch = self.next_batch(bytes, reply_to);
            // The client drops what a broker delivers a second time after a crash, so a fetch can come back empty.
            if reply_to.is_some() || self.unread().waiting == 0 {
                break;
            }
        }
        if let Some(mailbox) = &self.identity.mailbox
            && !batch.messages.is_empty()
            && let Err(problem) = replies::note(&self.destination.paths, mailbox, &batch.messages)
        {
            tracing::warn!("{problem}. These messages cannot be answered by their ids.");
        }
        Ok(batch)
    }

    /// Like [`Self::fetch`], but waits for a message until `is_over` says so. That is asked whenever the mail changes.
    pub async fn receive(
        &self,
        bytes: u64,
        reply_to: Option<&str>,
        is_over: impl Fn() -> bool,
    ) -> Result<Batch, Error> {
        loop {
            let seen = self.state.borrow().mail_changes;
            let was_over = is_over();
            let batch = self.fetch(bytes, reply_to).await?;
            if was_over || !batch.messages.is_empty() {
                return Ok(batch);
            }
            until(&self.state, |state| {
                (state.mail_changes != seen).then_some(())
            })
            .await?;
        }
    }

    /// How much is left to fetch.
    pub fn unread(&self) -> Unread {
        self.state.borrow().unread()
    }

    /// Waits until more is left to fetch than at some moment before.
    pub async fn more_mail(&self, mut known: u64) -> Result<u64, Error> {
        until(&self.state, |state| {
            let waiting = state.unread().waiting;
            if waiting > known {
                return Some(waiting);
            }
            known = waiting;
            None
        })
        .await
    }

    fn next_batch(&self, bytes: u64, reply_to: Option<&str>) -> Batch {
        let mut messages = Vec::new();
        self.state.send_if_modified(|state| {
            messages = split_off_wanted(&mut state.messages, bytes, reply_to);
            false
        });
        Batch {
            messages,
            connection: Arc::clone(&self.connection),
            state: self.state.clone(),
        }
    }
}

/// A fetch that was given up leaves its messages in the queue, so there can be more than was asked for.
fn split_off_wanted(
    queue: &mut VecDeque<Message>,
    bytes: u64,
    reply_to: Option<&str>,
) -> Vec<Message> {
    let mut wanted = Vec::new();
    let mut total = 0;
    for message in std::mem::take(queue) {
        if reply_to.is_some() && message.reply_to.as_deref() != reply_to {
            queue.push_back(message);
            continue;
        }
        total += message.bytes;
        if wanted.is_empty() || total <= bytes {
            wanted.push(message);
        } else {
            queue.push_back(message);
        }
    }
    wanted
}
