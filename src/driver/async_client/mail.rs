//! Fetching from a named mailbox. A message stays in the broker's store until whoever fetched it acks it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use super::{AsyncClient, Message, State, until};
use crate::client::Answer;
use crate::driver::Connection;
use crate::error::{Code, Error};
use crate::wire::frames::{Progress, Selection, Unread};
use crate::wire::record::Priority;

/// Messages that are being passed on. Dropped before [`Self::ack`], they can be fetched again.
pub struct Batch {
    /// Urgent ones first, and then the oldest.
    pub messages: Vec<Message>,
    /// Why the store could not be read, so that there may be mail which no fetch brings.
    pub problem: Option<Error>,
    connection: Arc<Connection>,
    state: watch::Sender<State>,
}

impl Batch {
    /// The messages have reached their reader.
    pub fn ack(mut self) {
        for message in std::mem::take(&mut self.messages) {
            self.mark(&message, Progress::Read);
        }
    }

    /// Takes over the messages of a later batch.
    pub fn append(&mut self, mut later: Self) {
        self.messages.append(&mut later.messages);
    }

    /// Their size on the wire.
    pub fn bytes(&self) -> u64 {
        self.messages.iter().map(|message| message.bytes).sum()
    }

    /// The first message that has not been withdrawn while those before it were passed on.
    pub fn first(&mut self) -> Option<&Message> {
        while let Some(message) = self.messages.first() {
            self.mark(message, Progress::Arrived);
            if self.give(message) {
                break;
            }
            self.messages.remove(0);
        }
        self.messages.first()
    }

    /// The messages wait in a queue on the way to their reader, and can be withdrawn until [`Self::keep_wanted`].
    pub fn allow_withdrawal(&self) {
        for message in &self.messages {
            self.mark(message, Progress::Arrived);
        }
    }

    /// Leaves out the messages that have been withdrawn, and returns whether all are left. The rest can no longer be.
    pub fn keep_wanted(&mut self) -> bool {
        let mut messages = std::mem::take(&mut self.messages);
        let count = messages.len();
        messages.retain(|message| self.give(message));
        self.messages = messages;
        self.messages.len() == count
    }

    /// A command has been started on the first message.
    pub fn start_first(&self) {
        self.mark(&self.messages[0], Progress::Started);
    }

    /// Like [`Self::ack`], for the first message alone.
    pub fn ack_first(&mut self) {
        let message = self.messages.remove(0);
        self.mark(&message, Progress::Read);
    }

    fn give(&self, message: &Message) -> bool {
        give(&self.connection, message)
    }

    fn mark(&self, message: &Message, progress: Progress) {
        mark(&self.connection, message, progress);
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        if self.messages.is_empty() {
            return;
        }
        let messages = std::mem::take(&mut self.messages);
        self.state.send_modify(|state| {
            for message in messages.iter().rev() {
                state.messages.push_front(message.clone());
            }
            state.mail_changes += 1;
        });
        for message in &messages {
            self.mark(message, Progress::Arrived);
        }
    }
}

pub(super) fn give(connection: &Connection, message: &Message) -> bool {
    message
        .arrival
        .is_none_or(|arrival| connection.call(|client, _| client.give(arrival)))
}

pub(super) fn mark(connection: &Connection, message: &Message, progress: Progress) {
    if let Some(arrival) = message.arrival {
        connection.call(|client, now| client.mark(arrival, progress, now));
    }
}

/// Keeps the reply to an ask for the call that waits for it.
struct AwaitedReply<'a> {
    state: &'a watch::Sender<State>,
    ask: String,
}

impl<'a> AwaitedReply<'a> {
    fn new(state: &'a watch::Sender<State>, ask: String) -> Self {
        state.send_modify(|state| state.awaited.push(ask.clone()));
        Self { state, ask }
    }
}

impl Drop for AwaitedReply<'_> {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            if let Some(index) = state.awaited.iter().position(|ask| *ask == self.ask) {
                state.awaited.swap_remove(index);
            }
            // A reply that the call has left behind is anybody's now.
            state.mail_changes += u64::from(!state.messages.is_empty());
        });
    }
}

impl AsyncClient {
    /// Some of the waiting messages: at least one, if there is any that the selection allows.
    pub async fn fetch(&self, selection: &Selection<'_>) -> Result<Batch, Error> {
        let _turn = self.fetching.lock().await;
        let mut batch = self.next_batch(selection);
        while batch.messages.is_empty() && self.has_named_mailboxes() {
            let seen = self.state.borrow().arrivals;
            let answer = self
                .call(|client, now| client.fetch(selection.clone(), now))
                .await?;
            batch = self.next_batch(selection);
            if let Answer::Fetched {
                problem: Some(problem),
            } = answer
            {
                batch.problem = Some(Code::MailFailed.error(problem));
            }
            // What came may have been withdrawn at once, or dropped as a repeat after a crash.
            let was_withdrawn = self.state.borrow().arrivals != seen;
            let may_be_repeat =
                !self.knows_states() && selection.reply_to.is_none() && self.unread().waiting > 0;
            if !was_withdrawn && !may_be_repeat {
                break;
            }
        }
        self.note_origins(&batch.messages);
        Ok(batch)
    }

    /// Like [`Self::fetch`], but waits for a message until `is_over` says so. That is asked whenever the mail changes.
    pub async fn receive(
        &self,
        selection: &Selection<'_>,
        is_over: impl Fn() -> bool,
    ) -> Result<Batch, Error> {
        let ask = selection.reply_to.as_ref();
        let _awaited = ask.map(|ask| AwaitedReply::new(&self.state, ask.to_string()));
        loop {
            let seen = self.mail_changes();
            let was_over = is_over();
            let batch = self.fetch(selection).await?;
            if was_over || !batch.messages.is_empty() {
                return Ok(batch);
            }
            self.mail_changed(seen).await?;
        }
    }

    /// A number that grows whenever there may be more to fetch.
    pub fn mail_changes(&self) -> u64 {
        self.state.borrow().mail_changes
    }

    /// Waits until [`Self::mail_changes`] is no longer `seen`.
    pub async fn mail_changed(&self, seen: u64) -> Result<(), Error> {
        until(&self.state, |state| {
            (state.mail_changes != seen).then_some(())
        })
        .await
    }

    /// How much is left to fetch.
    pub fn unread(&self) -> Unread {
        self.state.borrow().unread()
    }

    /// Waits until more is left to fetch than at some moment before, leaving out what is to wake nobody.
    pub async fn more_mail(&self, mut known: u64) -> Result<u64, Error> {
        until(&self.state, |state| {
            let unread = state.unread();
            let waiting = unread.waiting - unread.fyi;
            if waiting > known {
                return Some(waiting);
            }
            known = waiting;
            None
        })
        .await
    }

    /// Copies of the messages that wait, or of those with one id. They stay unread.
    pub async fn peek(&self, id: Option<&str>) -> Result<Vec<Message>, Error> {
        let _turn = self.fetching.lock().await;
        let selection = Selection {
            bytes: u64::MAX,
            message_id: id.map(Into::into),
            is_peek: true,
            ..Selection::default()
        };
        self.call(|client, now| client.fetch(selection, now))
            .await?;
        let mut copies = Vec::new();
        self.state.send_if_modified(|state| {
            copies = state.messages.iter().cloned().collect();
            state.messages.retain(|message| message.arrival.is_some());
            false
        });
        Ok(copies)
    }

    fn next_batch(&self, selection: &Selection<'_>) -> Batch {
        let mut batch = Batch {
            messages: Vec::new(),
            problem: None,
            connection: Arc::clone(&self.connection),
            state: self.state.clone(),
        };
        let mut wanted = Vec::new();
        self.state.send_if_modified(|state| {
            wanted = split_off_wanted(&mut state.messages, selection, &state.awaited);
            false
        });
        batch.messages = wanted;
        batch.keep_wanted();
        batch
    }
}

/// A fetch that was given up leaves its messages in the queue, so there can be more than was asked for.
fn split_off_wanted(
    queue: &mut VecDeque<Message>,
    selection: &Selection<'_>,
    awaited: &[String],
) -> Vec<Message> {
    let reply_to = selection.reply_to.as_ref().map(|id| id.to_string());
    let mut wanted = Vec::new();
    let mut total = 0;
    queue
        .make_contiguous()
        .sort_by_key(|message| message.priority != Priority::Urgent);
    for message in std::mem::take(queue) {
        let is_for_another = match &reply_to {
            Some(_) => message.reply_to != reply_to,
            None => message
                .reply_to
                .as_ref()
                .is_some_and(|ask| awaited.contains(ask)),
        };
        let has_other_id = selection
            .message_id
            .as_ref()
            .is_some_and(|id| *id != *message.id);
        if is_for_another || has_other_id {
            queue.push_back(message);
            continue;
        }
        total += message.bytes;
        let has_room = total <= selection.bytes
            && selection
                .count
                .is_none_or(|count| (wanted.len() as u64) < count);
        if wanted.is_empty() || has_room {
            wanted.push(message);
        } else {
            queue.push_back(message);
        }
    }
    wanted
}
