//! The way of held mail.
//!
//! 1. [`Broker::hold`] accepts a record, and the sender's frame waits for the store.
//! 2. [`Broker::on_stored`] has the record wait, and lets the sender's frame have its answer.
//! 3. An agent gets its mail when it registers, from [`Broker::deliver_held_mail`]. A named mailbox's consumers are
//!    told how much waits, and [`Broker::fetch`] it.
//! 4. The handlers in `ack` remove the record. If its recipient leaves first, [`Broker::keep_mail_of`] requeues it.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::journal::Labels;
use crate::broker::mailbox::{Mailbox, MailboxId};
use crate::broker::messages::{Held, State};
use crate::broker::pi_routes::PiRoute;
use crate::broker::record::{DedupKey, MessageKey, Record};
use crate::broker::sessions::Session;
use crate::error::{Code, Error};
use crate::time::{Millis, Now, in_words};
use crate::wire::Text;
use crate::wire::frames::{Fetch, Fetched, MailWaiting, MessageFrame};

/// What a sender can be told of a message that was accepted as mail.
pub enum MailOutcome {
    /// Nothing, until the store has committed it or sessions have stopped resuming.
    Undecided(Option<Millis>),
    /// Its mailbox has this listed consumer, which is as good as a live session.
    AtConsumer(ConnectionId),
    Delivered,
    Held(Text<'static>),
}

impl Broker {
    pub(super) fn hold(
        &mut self,
        envelope: &Envelope<'_>,
        to: Arc<Mailbox>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<(), Error> {
        let consumer = self.sessions.listed_consumer(&to);
        let author = &self.sessions[envelope.author(&self.sessions)];
        let message = &envelope.message;
        let expires = self.settings.expiry(now);
        let record = Record::new(
            dedup_key,
            to,
            author.record().clone(),
            author.id().clone(),
            message,
            expires,
        );
        if let Err(limit) = self.messages.check_room(&record) {
            let problem = match consumer {
                Some(_) => format!("cannot take the message: {limit}"),
                None => format!("is not connected, and the message is not held: {limit}"),
            };
            return Err(record.to.address().error(Code::MailFull, &problem));
        }

        let from = self.sessions[envelope.sender].labels();
        if let Some(consumer) = consumer {
            self.journal
                .message(from, self.sessions[consumer].labels(), message, now);
        } else {
            let to = Labels::new(record.to.address(), record.to.group());
            self.journal.held_message(from, &to, message, now);
        }
        self.commit(record, now);
        Ok(())
    }

    pub(super) fn commit(&mut self, record: Record, now: Now) {
        let key = record.key();
        self.messages.accept(record);
        // No store will report.
        if !self.settings.holds_mail() {
            self.requeue(key, now);
        }
    }

    pub(in crate::broker) fn on_stored(
        &mut self,
        keys: &[MessageKey],
        outcome: Result<(), Error>,
        now: Now,
    ) {
        for &key in keys {
            let Some(Held { record, .. }) = self.messages.get(key) else {
                continue;
            };
            match &outcome {
                // With a listed consumer it is a live message, and those flow whatever the disk does.
                Err(problem) if self.sessions.listed_consumer(&record.to).is_none() => {
                    let problem =
                        format!("is not connected, and the message could not be held: {problem}");
                    let why = record.to.address().error(Code::MailFailed, &problem);
                    self.messages.fail(key, why, now);
                }
                _ => self.requeue(key, now),
            }
        }
        self.messages.set_store_problem(outcome.err());
        self.connections.unpark();
    }

    /// For a message that `Messages` has accepted.
    pub(super) fn mail_outcome(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<MailOutcome, Error> {
        if let Some(failure) = self.messages.take_failure(dedup_key.key) {
            return Err(failure);
        }
        let Held { record, state } = self.messages.get(dedup_key.key).expect("it was accepted");
        envelope.check_repeat(record.dedup_key.signature, dedup_key)?;
        if *state == State::Committing {
            return Ok(MailOutcome::Undecided(None));
        }
        if let Some(consumer) = self.sessions.listed_consumer(&record.to) {
            return Ok(MailOutcome::AtConsumer(consumer));
        }
        if record.is_ask {
            return match self.recovery.ends_at(now) {
                Some(end) => Ok(MailOutcome::Undecided(Some(end))),
                None => Err(record.to.address().left_unanswered()),
            };
        }
        if *state == State::Delivered {
            return Ok(MailOutcome::Delivered);
        }
        Ok(MailOutcome::Held(held_notice(record, now)))
    }

    /// A session has registered, or taken another name or group.
    pub(super) fn deliver_held_mail(&mut self, connection: ConnectionId, now: Now) {
        self.connections.unpark();
        let Some(mailbox) = self.sessions[connection].mailbox() else {
            return;
        };
        let is_remembered = self.mailboxes.remember(&mailbox, now);
        if let MailboxId::Named { .. } = mailbox.id() {
            return self.tell_consumers(&mailbox, None, now);
        }
        let keys: Vec<_> = if self.connections.is_pi(connection) {
            // pi keeps its id when it comes back under another name.
            let is_own = |to: &Mailbox| {
                (is_remembered && to.key() == mailbox.key())
                    || (to.address().id == mailbox.address().id && to.group() == mailbox.group())
            };
            self.messages
                .waiting()
                .filter(|record| is_own(&record.to))
                .map(Record::key)
                .collect()
        } else if is_remembered {
            self.messages.keys(&mailbox).collect()
        } else {
            Vec::new()
        };
        for key in keys {
            self.deliver(key, connection, now);
        }
    }

    pub(super) fn fetch(&mut self, consumer: ConnectionId, fetch: Fetch<'_>, now: Now) {
        if let Some(mailbox) = self.sessions[consumer].role().named_mailbox().cloned() {
            let keys = self
                .messages
                .next_for(&mailbox, fetch.bytes, fetch.reply_to.as_ref());
            for &key in &keys {
                self.deliver(key, consumer, now);
            }
            if !keys.is_empty() {
                self.tell_consumers(&mailbox, None, now);
            }
        }
        let request_id = fetch.request_id;
        self.connections
            .answer(consumer, Fetched { request_id }, now);
    }

    /// A session has left. What it was sent and did not ack waits again.
    pub(super) fn keep_mail_of(&mut self, connection: ConnectionId, session: &Session, now: Now) {
        if let Some(mailbox) = session.mailbox() {
            self.mailboxes.remember(&mailbox, now);
        }
        // Mail does not expire while a consumer is listed, so its time starts now.
        if let Some(mailbox) = session.role().listed_mailbox() {
            self.renew_mail(mailbox, self.settings.expiry(now), now);
        }
        for key in self.messages.take_unacked(connection) {
            self.requeue(key, now);
        }
    }

    pub(super) fn renew_mail(&mut self, mailbox: &Mailbox, expires: Millis, now: Now) {
        if self.messages.renew(mailbox, expires) {
            self.review_by(now.steady_at(expires));
        }
    }

    /// Gives up a record that waits.
    pub(super) fn discard_mail(&mut self, key: MessageKey, now: Now) -> Option<Arc<Record>> {
        let record = self.messages.discard(key)?;
        self.tell_consumers(&record.to, None, now);
        Some(record)
    }

    /// `asker` has been sent a reply to its message `id`, by the session `replier`.
    pub(super) fn note_reply(&mut self, asker: ConnectionId, id: &Text<'_>, replier: &Text<'_>) {
        if !self.waits.answer(asker, id, replier) {
            self.recovery.note_early_reply(asker, id);
        }
    }

    /// Has a record wait. If somebody is there for it, it is delivered or announced at once.
    fn requeue(&mut self, key: MessageKey, now: Now) {
        let Some(record) = self.messages.requeue(key) else {
            return;
        };
        if let Some(agent) = self.sessions.agent_of(&record.to) {
            self.deliver(key, agent, now);
        }
        if let Some(ask) = &record.reply_to
            && let Some(consumer) = self.sessions.listed_consumer(&record.to)
        {
            self.note_reply(consumer, ask, &record.from_id);
        }
        self.tell_consumers(&record.to, record.reply_to.as_ref(), now);
        self.review_by(now.steady_at(record.expires));
    }

    /// Sends a record that waits. It stays held until it is acked.
    fn deliver(&mut self, key: MessageKey, recipient: ConnectionId, now: Now) {
        let Some(Held {
            record,
            state: State::Waiting,
        }) = self.messages.get(key)
        else {
            return;
        };
        // The steady clock stops while a machine sleeps, so the review can be late.
        if record.expires <= now.unix && self.sessions.listed_consumer(&record.to).is_none() {
            return self.review_by(now.steady);
        }
        let record = Arc::clone(record);
        let mut frame = MessageFrame::plain(&record.from, &record.message);
        if self.connections.is_native(recipient) {
            frame.mail = Some(key.0.to_string().into());
        }
        if !self.connections.fits(recipient, &frame) {
            return;
        }
        self.connections.push(recipient, frame, now);
        self.messages.mark_delivered(key, recipient);
        if self.connections.is_pi(recipient) {
            let route = PiRoute {
                from: record.from_id.clone(),
                to: self.sessions[recipient].id().clone(),
            };
            self.pi_routes.insert(&record.message_id, route, now);
        }
        if let Some(ask) = &record.reply_to {
            self.note_reply(recipient, ask, &record.from_id);
        }
    }

    /// Tells a named mailbox's consumers how much waits, and which ask the newest record replies to.
    fn tell_consumers(&mut self, mailbox: &Mailbox, answered: Option<&Text<'_>>, now: Now) {
        let consumers = self.sessions.consumers(mailbox);
        if consumers.is_empty() {
            return;
        }
        let waiting = MailWaiting {
            unread: self.messages.unread(mailbox),
            reply_to: answered.map(Text::borrowed),
        };
        for &consumer in consumers {
            self.connections.push(consumer, &waiting, now);
        }
    }
}

fn held_notice(record: &Record, now: Now) -> Text<'static> {
    let time = in_words(record.expires.saturating_sub(now.unix));
    let event = match record.to.id() {
        MailboxId::Named { .. } => "collects its mail".into(),
        _ => format!("returns to {}", record.to.directory()),
    };
    let held = format!(
        "is not connected. The message is held for {time}, and will be delivered if that session {event}. \
         Do not send it again."
    );
    record.to.address().error(Code::Queued, &held).message
}
