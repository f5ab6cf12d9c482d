//! Accepting a message for a mailbox. Its sender is answered once the store has it.

use std::sync::Arc;

use super::answer::SendKind;
use crate::broker::Broker;
use crate::broker::answers::PendingSend;
use crate::broker::connections::{ConnectionId, Until};
use crate::broker::envelope::Envelope;
use crate::broker::journal::Labels;
use crate::broker::mailbox::{Mailbox, MailboxId};
use crate::broker::messages::{Audience, Record, RecordId, Route};
use crate::broker::outcome::Outcome;
use crate::error::{Code, Error};
use crate::time::{Now, in_words};
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::write::Json;

impl Broker {
    /// `recipient` is the listed consumer, or an agent for which the message is braked.
    pub(super) fn hold(
        &mut self,
        envelope: &Envelope<'_>,
        record: Box<Record>,
        recipient: Option<ConnectionId>,
        replaces: Option<RecordId>,
        now: Now,
    ) -> Result<Outcome, Error> {
        let asked = self.addressee(&record).cloned();
        if let Err(limit) = self.messages.check_room(&record) {
            let problem = match asked {
                Some(_) => format!("cannot take the message: {limit}"),
                None => format!("is not connected, and the message is not held: {limit}"),
            };
            return Err(record.to.address.error(Code::MailFull, &problem));
        }
        if let Some(recipient) = recipient
            && envelope.wait().is_some()
        {
            self.check_ask_against_claims(envelope.sender, recipient, now)?;
        }
        self.journal_held(envelope, &record, recipient, now);
        if let Some(recipient) = recipient {
            self.count_for_brake(envelope.sender, recipient, &record, now);
        }

        let is_job = self.is_job(&record);
        let is_for_human = record.to.mailbox.is_human();
        let id = self.messages.hold(record, now);
        if is_for_human {
            self.alert(id);
        }
        if let Some(asked) = asked {
            self.expect_reply(envelope, asked, now);
        }
        self.withdraw_if_over(envelope, id, now);
        if is_job {
            self.pools.note_change();
        }
        let batch = self.messages.get(id).map_or(0, Record::batch);
        self.answers.add_send(PendingSend {
            sender: envelope.sender,
            ids: envelope.ids.owned(),
            seq: envelope.seq,
            id,
            batch,
            replaces,
        });
        if !self.settings.holds_mail() {
            self.answer_sends(None, now);
        }
        Ok(Outcome::Pending)
    }

    fn journal_held(
        &mut self,
        envelope: &Envelope<'_>,
        record: &Record,
        recipient: Option<ConnectionId>,
        now: Now,
    ) {
        let from = self.sessions[envelope.sender].labels();
        let message = &envelope.message;
        let mailbox = || Labels::new(&record.to.address, &record.to.group);
        match recipient.map(|it| self.sessions[it].labels()) {
            Some(to) if record.is_braked() => self.journal.braked_message(from, to, message, now),
            Some(to) => self.journal.message(from, to, message, now),
            None if record.audience.is_mailbox() => {
                self.journal.message(from, &mailbox(), message, now)
            }
            None => self.journal.held_message(from, &mailbox(), message, now),
        }
    }

    pub(in crate::broker) fn on_stored(&mut self, outcome: Result<(), Error>, now: Now) {
        let batch = self.messages.finish_batch(outcome.clone(), now);
        self.answer_sends(outcome.err(), now);
        self.connections.clear_stops(|until| match until {
            Until::Stored(batch) => self.messages.is_batch_over(batch),
            Until::Passed(sent) => self
                .messages
                .find(sent)
                .is_none_or(|record| !self.messages.awaits_first_commit(record)),
        });
        self.connections.unpark();
        self.send_receipts_for(&batch, now);
    }

    /// What the sender of a message that went to a mailbox is told. `seq` is the number of its call.
    pub(super) fn outcome_of(
        &self,
        record: &Record,
        sender: ConnectionId,
        seq: Option<u64>,
        now: Now,
    ) -> Result<Outcome, Error> {
        if let Some(why) = &record.reason {
            return Err((**why).clone());
        }
        let has_consumer = self.sessions.listed_consumer(&record.to.mailbox).is_some();
        if let Some(asked) = self.addressee(record)
            && (has_consumer || record.is_ask())
        {
            let route = seq.zip(asked.id.parse()).map(|(seq, to)| Route {
                sender: self.sessions[sender].uuid(),
                seq,
                to,
                is_numbered: false,
            });
            return Ok(Outcome::Delivered(route));
        }
        match record.waiting() {
            Some(_) if record.is_ask() => Err(record.to.address.left_unanswered()),
            Some(_) => Ok(Outcome::Held(held_notice(record, now))),
            None => Ok(Outcome::Delivered(None)),
        }
    }

    /// Answers the sends whose batch is over, with `failure` if that has failed.
    fn answer_sends(&mut self, failure: Option<Error>, now: Now) {
        let mut fuller: Vec<Arc<Mailbox>> = Vec::new();
        while let Some(send) = self
            .answers
            .poll_send(|batch| self.messages.is_batch_over(batch))
        {
            // It may have been read and forgotten while the store was slow.
            let Some(record) = self.messages.get(send.id) else {
                self.answer_delivered(
                    send.sender,
                    send.ids.borrowed(),
                    None,
                    SendKind::Message,
                    now,
                );
                continue;
            };
            let mailbox = Arc::clone(&record.to.mailbox);
            let kind = if record.is_ask() {
                SendKind::Ask
            } else {
                SendKind::Message
            };
            let outcome = match &failure {
                Some(problem) if record.waiting().is_some() => {
                    Err(self.refuse_unstored(&send, problem))
                }
                _ => self.outcome_of(record, send.sender, send.seq, now),
            };
            let ids = send.ids.borrowed();
            match outcome {
                Ok(Outcome::Held(notice)) => self.answer_held(send.sender, ids, &notice, now),
                Ok(Outcome::Delivered(route)) => {
                    self.answer_delivered(send.sender, ids, route, kind, now)
                }
                Ok(_) => unreachable!("a record's outcome is known"),
                Err(why) => {
                    let target = Json::of(mailbox.address().label()).into_string();
                    self.recovery.note_refusal(send.sender, send.seq);
                    self.journal.refusal(
                        self.sessions[send.sender].labels(),
                        Str::of(&target),
                        None,
                        &why,
                        now,
                    );
                    self.answer_refused(send.sender, ids, &why, now);
                    continue;
                }
            }
            if let Some(replaced) = send.replaces
                && let Some(record) = self.messages.get(send.id)
            {
                self.replace(Some(replaced), &record.message_id.clone(), now);
            }
            if !self.announce_reply(send.id, now)
                && !fuller.iter().any(|other| other.key() == mailbox.key())
            {
                fuller.push(mailbox);
            }
        }
        for mailbox in fuller {
            self.tell_consumers(&mailbox, None, now);
        }
    }

    fn refuse_unstored(&mut self, send: &PendingSend, problem: &Error) -> Error {
        let record = self.messages.get(send.id).expect("it is waiting");
        let problem = match self.sessions.listed_consumer(&record.to.mailbox) {
            Some(_) => format!("cannot take the message, which could not be stored: {problem}"),
            None => format!("is not connected, and the message could not be held: {problem}"),
        };
        let why = record.to.address.error(Code::MailFailed, &problem);
        self.waits.close(send.sender, &record.message_id, None);
        self.messages.forget(send.id);
        why
    }

    /// If a stored message is a reply, takes it as the answer and tells the mailbox's consumers. Returns whether it is one.
    fn announce_reply(&mut self, id: RecordId, now: Now) -> bool {
        let Some(reply) = self.messages.get(id).and_then(Record::reply) else {
            return false;
        };
        self.accept_reply(&reply, now);
        if let Some(consumer) = self.sessions.listed_consumer(&reply.asker.mailbox) {
            self.note_reply(consumer, &reply.reply_to, &reply.replier.address.id);
        }
        self.tell_consumers(&reply.asker.mailbox, Some(&reply.reply_to), now);
        true
    }
}

fn held_notice(record: &Record, now: Now) -> Text<'static> {
    let expires = record.unread.as_ref().map_or(0, |unread| unread.expires);
    let time = in_words(expires.saturating_sub(now.unix));
    let why = match record.audience {
        Audience::Pool => Some("has no free member. The job waits for one"),
        Audience::Human => Some("is a person, who is being told. The message waits for them"),
        _ if record.is_braked() => Some(
            "is not woken by this: you two have only exchanged messages for too long. It waits until one of you does other work",
        ),
        _ => None,
    };
    if let Some(why) = why {
        let held = format!("{why}, for up to {time}. Do not send it again.");
        return record.to.address.error(Code::Queued, &held).message;
    }
    let event = match record.to.mailbox.id() {
        _ if record.waiting().is_some_and(|unread| unread.is_for_anyone) => "appears".into(),
        MailboxId::Named { .. } => "collects its mail".into(),
        _ => format!("returns to {}", record.to.mailbox.directory()),
    };
    let held = format!(
        "is not connected. The message is held for {time}, and will be delivered if that session {event}. \
         Do not send it again."
    );
    record.to.address.error(Code::Queued, &held).message
}
