//! Opening asks, and ending those that can get no answer.

use std::sync::Arc;

use super::notice::Notice;
use crate::address::presence::{Patience, is_idle};
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::keys::{IdHash, SentId};
use crate::broker::mailbox::Mailbox;
use crate::broker::messages::{Asker, Audience, Kind, Record, RecordId};
use crate::broker::sessions::{Departure, Session};
use crate::broker::waits::{Ask, AskId, STOPPED_WAITING};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{AskEnded, CancelAsk, RelayCall, State, Wait};
use crate::wire::record::placeholder_session;

impl Broker {
    pub(super) fn open_ask(
        &mut self,
        asker: ConnectionId,
        id: &Text<'_>,
        to: Address,
        wait: Wait,
        now: Now,
    ) {
        if !wait.each && self.recovery.was_answered_early(asker, id) {
            return;
        }
        let mut sent = SentId {
            id: IdHash::of_text(id),
            sender: self.sessions[asker].sender_key(),
        };
        if wait.each {
            sent = sent.of_copy(&to.id);
        }
        let mailbox = self.standing_mailbox(&to, asker);
        let is_to_mailbox = mailbox.is_some();
        let to = mailbox.map_or(to, |it| it.address().clone());
        let mut ask = Ask::new(sent, to, wait, now);
        if let Some(asked) = self.sessions.with_id(&ask.to().id) {
            if asked.status().is_some() && !is_idle(asked.status()) {
                ask.note_turn();
            }
            self.review_by(ask.next_review());
        } else if is_to_mailbox && !self.is_job_abandoned(&ask) {
            self.review_by(ask.next_review());
        } else {
            self.review_by(now.steady);
        }
        let opened = ask.id(asker, id);
        self.waits.open(asker, id, ask);
        self.note_open_ask(&opened, now);
    }

    /// The asker no longer waits. A question for the human outlasts that, unless it is taken back.
    pub(super) fn stop_asking(&mut self, asker: ConnectionId, cancel: &CancelAsk<'_>, now: Now) {
        let why = Code::Withdrawn.error(STOPPED_WAITING);
        if cancel.is_aborted
            && let Some(ask) = self.waits.get(asker, &cancel.message_id)
        {
            self.relays.note_aborted(ask.sent());
        }
        if cancel.is_aborted
            && let Some(ask) = self.waits.get(asker, &cancel.message_id)
            && let Some(record) = self.messages.find(ask.sent())
            && record.audience == Audience::Human
        {
            let id = record.id;
            self.end_unread(id, State::Withdrawn, why.clone(), now);
            self.inquire(id, RelayCall::Cancel, now);
        }
        self.waits.close(asker, &cancel.message_id, Some(why));
    }

    /// The pool or the human, here or on another machine, that has this very id. An ask to it needs no session.
    fn standing_mailbox(&self, to: &Address, asker: ConnectionId) -> Option<Arc<Mailbox>> {
        let id = &to.id;
        if self.sessions.find(id).is_some() {
            return None;
        }
        let group = self.sessions[asker].group();
        if to.is_remote_name() {
            return Some(Mailbox::remote(id.clone(), group.clone()));
        }
        let human = || Mailbox::human(group.clone());
        let mailbox = self.pools.with_id(id).cloned().unwrap_or_else(human);
        Some(mailbox).filter(|it| it.address().id == *id)
    }

    /// If this ask is open, its record learns so. If that has ended unread, the ask ends too.
    pub(super) fn note_asker(&mut self, asker: ConnectionId, id: &Text<'_>, now: Now) {
        if let Some(ask) = self.waits.get(asker, id) {
            self.note_open_ask(&ask.id(asker, id), now);
        }
    }

    fn note_open_ask(&mut self, ask: &AskId, now: Now) {
        let Some(record) = self.messages.find(ask.sent) else {
            return;
        };
        let why_ended = match &record.unread {
            Some(unread) => unread.ending.as_ref().map(|ending| ending.1.clone()),
            None => record.reason.as_deref().cloned(),
        };
        if let Some(why) = why_ended {
            return self.end_ask(ask, &why, now);
        }
        let was_undecided = record.kind == Kind::Ask(Asker::MayWait) && record.waiting().is_some();
        let to = Arc::clone(&record.to);
        self.messages.set_asker(record.id, Asker::Waits);
        if was_undecided {
            self.offer(&to, now);
        }
    }

    /// Nobody waits for an ask's reply any more.
    pub(super) fn withdraw_ask(&mut self, id: RecordId, why: Error, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let is_read = record.unread.is_none();
        let was_undecided = record.kind == Kind::Ask(Asker::MayWait);
        let is_for_human = record.audience == Audience::Human;
        let to = Arc::clone(&record.to);
        self.messages.set_asker(id, Asker::HasStopped);
        if is_read {
            if !is_for_human {
                self.inquire(id, RelayCall::Cancel, now);
            }
            return self.tell_ask_ended(id, now);
        }
        if is_for_human {
            self.messages.save(id);
        } else {
            self.end_unread(id, State::Withdrawn, why, now);
        }
        if was_undecided {
            self.offer(&to, now);
        }
    }

    /// A session that has resumed has sent again all the asks that it still waits for.
    pub(super) fn withdraw_unclaimed_asks(&mut self, asker: ConnectionId, now: Now) {
        let sender = &self.sessions[asker];
        let is_unclaimed = |record: &&Record| {
            record.kind == Kind::Ask(Asker::MayWait)
                && record.dedup_key.sender == sender.sender_key()
        };
        for id in self
            .messages
            .undecided_asks()
            .filter(is_unclaimed)
            .map(|record| record.id)
            .collect::<Vec<_>>()
        {
            self.withdraw_ask(id, Code::Withdrawn.error(STOPPED_WAITING), now);
        }
    }

    /// Tells the session that has read an ask that nobody waits any more.
    pub(super) fn tell_ask_ended(&mut self, id: RecordId, now: Now) {
        if let Some(record) = self.messages.get(id)
            && (record.state == State::Read || record.is_last_try())
            && let Some(reader) = record
                .holder
                .and_then(|holder| self.sessions.find_uuid(holder))
            && self.connections.knows_states(reader)
        {
            self.connections
                .push(reader, AskEnded(record.received()), now);
        }
    }

    pub(super) fn break_cycles_through(&mut self, asker: ConnectionId, now: Now) {
        let mut deadlocks = Vec::new();
        for (id, ask) in self.waits.blocking(asker, now) {
            if let Some(asked) = self.session_asked(ask)
                && let Err(why) = self.check_cycle(asker, asked, None, now)
            {
                deadlocks.push((ask.id(asker, id), why));
            }
        }
        for (id, why) in deadlocks {
            self.end_ask(&id, &why, now);
        }
    }

    /// Applies a session's new status to the asks that it made, and to those that it got.
    pub(super) fn on_status(
        &mut self,
        connection: ConnectionId,
        old_status: Option<&Text<'_>>,
        now: Now,
    ) {
        let session = &self.sessions[connection];
        if old_status == session.status() {
            return;
        }
        self.waits
            .apply_patience(connection, Patience::after(old_status, session.status()));

        let Some(limit) = self.settings.unanswered_ask_ms else {
            return;
        };
        if is_idle(session.status()) {
            self.waits.note_idle(session.id(), now.steady + limit);
            self.review_by(now.steady + limit);
        } else {
            self.waits.note_busy(session.id());
        }
    }

    pub(super) fn end_asks_to(&mut self, gone: &Session, departure: Departure, now: Now) {
        let is_abandoned = |(_, _, ask)| self.is_job_abandoned(ask);
        if self.waits.all(now).any(is_abandoned) {
            self.review_by(now.steady);
        }
        for ask in self.waits.asks_to(gone.id(), now) {
            let why = if gone.role().is_proxy() && departure == Departure::ConnectionLost {
                let problem = "cannot answer: the link on this machine has ended";
                gone.address().error(Code::RecipientLeft, problem)
            } else {
                gone.address().left_unanswered()
            };
            if self.waits.close_one(&ask, why.clone()).is_some() {
                self.notify_asker(
                    ask.asker,
                    Notice {
                        reply_to: &ask.message_id,
                        from: gone.record(),
                        why: &why,
                    },
                    now,
                );
            }
        }
    }

    /// Ends every ask that can get no answer or is overdue, and forgets those that have expired.
    pub(in crate::broker) fn review_asks(&mut self, now: Now) {
        self.waits.forget_expired(now);
        let verdicts: Vec<_> = self
            .waits
            .all(now)
            .map(|(asker, id, ask)| (ask.id(asker, id), self.judge(asker, ask, now)))
            .collect();
        for (id, verdict) in verdicts {
            match verdict {
                Ok(next_review) => self.review_by(next_review),
                Err(why) => self.end_ask(&id, &why, now),
            }
        }
    }

    /// When to look at an ask again, or why it ends.
    fn judge(&self, asker: ConnectionId, ask: &Ask, now: Now) -> Result<Millis, Error> {
        if self.standing_mailbox(ask.to(), asker).is_some() && !self.is_job_abandoned(ask) {
            return Ok(ask.next_review());
        }
        let Some(asked) = self.sessions.with_id(&ask.to().id) else {
            return self
                .recovery
                .ends_at(now)
                .ok_or_else(|| ask.to().left_unanswered());
        };
        let is_supervisor = self
            .supervision
            .binding(asker)
            .is_some_and(|binding| binding.supervisor_id() == asked.id());
        if self.sessions[asker].group() != asked.group() && !is_supervisor {
            let problem = "is no longer in your group, and cannot answer";
            return Err(asked.address().error(Code::RecipientLeft, problem));
        }
        if ask.is_overdue(now) {
            let problem =
                "ended its turn without answering. If it replies later, that arrives as a message";
            return Err(asked.address().error(Code::Unanswered, problem));
        }
        Ok(ask.next_review())
    }

    pub(super) fn end_ask(&mut self, id: &AskId, why: &Error, now: Now) {
        let Some(ask) = self.waits.close_one(id, why.clone()) else {
            return;
        };
        let asker = id.asker;
        let to = ask.to();
        let from = match self.sessions.with_id(&to.id) {
            Some(asked) => asked.record().clone(),
            None => placeholder_session(
                &to.id,
                to.name.as_ref(),
                &"".into(),
                self.sessions[asker].group(),
            ),
        };
        self.notify_asker(
            asker,
            Notice {
                reply_to: &id.message_id,
                from: &from,
                why,
            },
            now,
        );
    }
}
