//! Taking a mailbox's mail. A letter stays in the broker's store until whoever took it says that it was handed over.

use std::sync::Arc;

use tokio::sync::watch;

use super::{AsyncClient, Message, State, replies, until};
use crate::driver::Connection;
use crate::error::Error;
use crate::wire::native::Unread;

/// Messages that are being handed over. Dropped before [`Self::ack`], they can be taken again.
pub struct Batch {
    /// The oldest first.
    pub messages: Vec<Message>,
    connection: Arc<Connection>,
    state: watch::Sender<State>,
}

impl Batch {
    /// The messages have been handed over, and the broker can let go of them.
    pub fn ack(mut self) {
        let names = self.messages.drain(..).filter_map(|message| message.mail);
        self.connection
            .call(|client, _| names.for_each(|mail| client.collect(&mail)));
    }

    /// Like [`Self::ack`], for the first message alone.
    pub fn ack_first(&mut self) {
        if let Some(mail) = self.messages.remove(0).mail {
            self.connection.call(|client, _| client.collect(&mail));
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if !self.messages.is_empty() {
            self.state.send_modify(|state| {
                self.messages
                    .drain(..)
                    .rev()
                    .for_each(|message| state.messages.push_front(message));
                state.mail_changes += 1;
            });
        }
    }
}

impl AsyncClient {
    /// The oldest messages, or those that reply to one: about this many bytes, but at least one if there is any.
    pub async fn fetch(&self, bytes: u64, reply_to: Option<&str>) -> Result<Batch, Error> {
        let _turn = self.fetching.lock().await;
        let mut batch = self.drain(bytes, reply_to);
        while batch.messages.is_empty() && self.has_named_mailboxes() {
            self.call(|client, now| client.take(bytes, reply_to, now))
                .await?;
            batch = self.drain(bytes, reply_to);
            // The client swallows letters that a crashed broker offers a second time.
            if reply_to.is_some() || self.unread().waiting == 0 {
                break;
            }
        }
        if let Some(mailbox) = self
            .identity
            .mailbox
            .as_ref()
            .filter(|_| !batch.messages.is_empty())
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
            let (seen, was_over) = (self.state.borrow().mail_changes, is_over());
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

    /// How much is left to take.
    pub fn unread(&self) -> Unread {
        self.state.borrow().all_unread()
    }

    /// Waits until more is left to take than at some moment before.
    pub async fn more_mail(&self, mut known: u64) -> Result<u64, Error> {
        until(&self.state, |state| {
            let waiting = state.all_unread().waiting;
            (waiting > std::mem::replace(&mut known, waiting)).then_some(waiting)
        })
        .await
    }

    /// A take that was given up leaves its letters here, so there can be more than was asked for.
    fn drain(&self, bytes: u64, reply_to: Option<&str>) -> Batch {
        let mut messages = Vec::new();
        self.state.send_if_modified(|state| {
            let mut total = 0;
            let is_wanted = |message: &Message| {
                let (is_match, is_first) = (
                    reply_to.is_none() || message.reply_to.as_deref() == reply_to,
                    total == 0,
                );
                total += if is_match { message.bytes } else { 0 };
                is_match && (is_first || total <= bytes)
            };
            let (wanted, rest): (Vec<_>, _) = state.messages.drain(..).partition(is_wanted);
            (messages, state.messages) = (wanted, rest.into());
            false
        });
        Batch {
            messages,
            connection: Arc::clone(&self.connection),
            state: self.state.clone(),
        }
    }
}

impl State {
    fn all_unread(&self) -> Unread {
        let asks = self
            .messages
            .iter()
            .filter(|message| message.expects_reply)
            .count();
        Unread {
            waiting: self.unread.waiting + self.messages.len() as u64,
            asks: self.unread.asks + asks as u64,
        }
    }
}
