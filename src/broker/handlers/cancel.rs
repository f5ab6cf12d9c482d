//! Answering `status` and `cancel`.

use crate::broker::answers::PendingStatus;
use crate::broker::connections::{ConnectionId, Flow};
use crate::broker::keys::{IdHash, SentId};
use crate::broker::messages::{Kind, Record, RecordId};
use crate::broker::waits::AskId;
use crate::broker::{Broker, status};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{
    Cancel, MessageControl, Query, RelayCall, State, StatusRequest, Statuses,
};
use crate::wire::write::Json;

pub(super) const CANCELLED: &str = "The message was cancelled";

/// How long a cancellation waits for the message's holder. It is longer than a session takes to resume.
const CANCEL_MS: Millis = 4000;
/// That of another machine holds up what comes behind it.
const REMOTE_CANCEL_MS: Millis = 1000;

impl Broker {
    pub(super) fn status(&mut self, caller: ConnectionId, request: StatusRequest<'_>, now: Now) {
        let session = self.sessions.acted_for(caller);
        if let Query::One(id) = &request.query
            && let Ok(record) = status::find(&self.messages, session, id)
            && self
                .messages
                .copies_of(record)
                .into_iter()
                .any(Record::is_unread_elsewhere)
        {
            let id = record.id;
            self.await_status(caller, &request.request_id, id, false, now);
            return self.inquire(id, RelayCall::Status, now);
        }
        let found = match &request.query {
            Query::One(id) => status::find(&self.messages, session, id).map(|record| vec![record]),
            Query::Received(id) => Ok(status::matching(&self.messages, id, |record| {
                record.to.mailbox.is_named() && record.kind != Kind::Notice
            })),
            Query::Unfinished => {
                let is_unfinished = |record: &&Record| {
                    record.unread.is_some() || record.is_open_ask() || record.is_in_jetstream()
                };
                let unfinished = self.messages.all().filter(is_unfinished);
                match self.messages.load_problem() {
                    Some(problem) => Err(problem.clone()),
                    None => Ok(unfinished
                        .filter(|record| status::is_in_group(record, session.group()))
                        .collect()),
                }
            }
            Query::All => Ok(self.messages.all().collect()),
        };
        let outcome = found.map(|mut records| {
            records.sort_by_key(|record| (record.at.accepted, record.id));
            let describe_one = |record| status::describe(record, &self.sessions, &self.messages);
            let describe = |record| match request.query {
                Query::One(_) => {
                    Json::of(status::describe_send(record, &self.messages, describe_one))
                }
                _ => Json::of(describe_one(record)),
            };
            records.into_iter().map(describe).collect()
        });
        self.answer_statuses(caller, &request.request_id, outcome, now);
    }

    pub(super) fn cancel(&mut self, caller: ConnectionId, cancel: &Cancel<'_>, now: Now) -> Flow {
        let id = match status::find_own(&self.messages, &self.sessions[caller], &cancel.message_id)
        {
            Ok(record) => record.id,
            Err(why) => {
                // After a crash, its sender may be about to send it again.
                if let Some(settled) = self.recovery.settles_at(now) {
                    return Flow::Wait(Some(settled));
                }
                // From another machine, it may have passed its message in JetStream.
                let session = &self.sessions[caller];
                if session.role().is_proxy() {
                    let sent = SentId {
                        id: IdHash::of_text(&cancel.message_id),
                        sender: session.sender_key(),
                    };
                    self.relays.note_early_cancel(sent.key(), now);
                }
                self.answer_statuses(caller, &cancel.request_id, Err(why), now);
                return Flow::Next;
            }
        };
        self.await_status(caller, &cancel.request_id, id, true, now);
        self.withdraw(id, Code::Withdrawn.error(CANCELLED), now);
        Flow::Next
    }

    fn await_status(
        &mut self,
        caller: ConnectionId,
        request_id: &Text<'_>,
        id: RecordId,
        is_cancel: bool,
        now: Now,
    ) {
        let limit = if self.sessions[caller].role().is_proxy() {
            REMOTE_CANCEL_MS
        } else {
            CANCEL_MS
        };
        self.answers.add_status(PendingStatus {
            caller,
            request_id: request_id.owned(),
            id,
            is_cancel,
            remote_reasons: Vec::new(),
            deadline: now.steady + limit,
        });
    }

    /// Takes a message back, if it is not too late. An ask ends in any case.
    pub(super) fn withdraw(&mut self, id: RecordId, why: Error, now: Now) {
        let copies = self.messages.get(id).map(|it| self.messages.copies_of(it));
        for id in copies
            .into_iter()
            .flatten()
            .map(|it| it.id)
            .collect::<Vec<_>>()
        {
            self.withdraw_one(id, why.clone(), now);
        }
        self.inquire(id, RelayCall::Cancel, now);
    }

    fn withdraw_one(&mut self, id: RecordId, why: Error, now: Now) {
        self.end_unread(id, State::Withdrawn, why.clone(), now);
        self.end_ask_of(id, &why, now);
        // pi's client drops a message that it has queued, and says so in a receipt.
        if let Some(record) = self.messages.get(id)
            && let Some(recipient) = self.pi_recipient(record)
        {
            let placeholder = record.from.mailbox.placeholder_session();
            let from = self
                .sessions
                .with_id(&record.from.address.id)
                .map_or(&placeholder, |it| it.record());
            let control = MessageControl {
                from,
                message_id: &record.message_id,
                superseded_by: None,
                timestamp: now.unix,
            };
            self.connections.notify(recipient, control, now);
        }
    }

    /// Withdraws the message, if any, whose place the accepted message `by` takes.
    pub(super) fn replace(&mut self, replaced: Option<RecordId>, by: &Text<'_>, now: Now) {
        if let Some(replaced) = replaced {
            let why = Code::Withdrawn.error(Text::concat(&[&"The message was replaced by ", by]));
            self.withdraw(replaced, why, now);
        }
    }

    /// The live pi session that has been sent a message.
    pub(super) fn pi_recipient(&self, record: &Record) -> Option<ConnectionId> {
        let recipient = self.sessions.find(&record.to.address.id)?;
        if record.holder.is_some() && self.connections.is_pi(recipient) {
            Some(recipient)
        } else {
            None
        }
    }

    /// Ends the wait for this message's reply, if there is one, and tells the asker why.
    pub(super) fn end_ask_of(&mut self, id: RecordId, why: &Error, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        if !record.is_open_ask() {
            return;
        }
        let message_id = record.message_id.clone();
        let sent = record.dedup_key.sent_id();
        match self.waits.asker_of(sent) {
            Some(asker) => self.end_ask(
                &AskId {
                    asker,
                    message_id,
                    sent,
                },
                why,
                now,
            ),
            None => self.withdraw_ask(id, why.clone(), now),
        }
    }

    /// Answers the calls whose outcome is known and stored, or that can wait no longer.
    pub(super) fn answer_pending_statuses(&mut self, now: Now) {
        let is_ready = |call: &PendingStatus| {
            let Some(record) = self.messages.get(call.id) else {
                return true;
            };
            let is_settled = |record: &Record| {
                let will_hear = record
                    .connection()
                    .is_none_or(|holder| self.connections.knows_states(holder));
                let is_decided = record.unread.is_none() || record.is_last_try() || !will_hear;
                let is_stored = !self.messages.is_being_saved(record);
                (!call.is_cancel || (is_decided && is_stored))
                    && !self.relays.has_inquiry(record.id, None)
            };
            call.deadline <= now.steady
                || self.messages.copies_of(record).into_iter().all(is_settled)
        };
        for call in self.answers.take_statuses(is_ready) {
            let outcome = match (self.messages.get(call.id), self.messages.store_problem()) {
                (None, _) => Err(Code::NotFound.error("The message is no longer known")),
                (Some(record), Some(problem))
                    if call.is_cancel && record.is_committed() && record.state.is_unread_end() =>
                {
                    let risk = "The message is withdrawn, but a broker that starts before the store works again will deliver it";
                    Err(problem.code.error(format!("{risk}. {problem}")))
                }
                (Some(record), _) => {
                    let one =
                        |it| status::describe_awaited(it, &call, &self.sessions, &self.messages);
                    Ok(vec![Json::of(status::describe_send(
                        record,
                        &self.messages,
                        one,
                    ))])
                }
            };
            self.answer_statuses(call.caller, &call.request_id, outcome, now);
        }
    }

    pub(super) fn answer_statuses(
        &mut self,
        caller: ConnectionId,
        request_id: &Text<'_>,
        outcome: Result<Vec<Json>, Error>,
        now: Now,
    ) {
        let request_id = request_id.borrowed();
        match outcome {
            Ok(records) => self.connections.answer(
                caller,
                Statuses {
                    request_id,
                    outcome: Ok(records),
                },
                now,
            ),
            Err(why) => self.connections.answer(
                caller,
                Statuses {
                    request_id,
                    outcome: Err(why.refusal()),
                },
                now,
            ),
        }
    }
}
