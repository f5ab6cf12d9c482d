//! Opening asks, and ending those that can get no answer.

use std::sync::Arc;

use super::notice::Notice;
use crate::address::presence::{Patience, is_idle};
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::keys::{IdHash, SentId};
use crate::broker::messages::{Asker, Kind, Record, RecordId};
use crate::broker::sessions::{Departure, Session};
use crate::broker::waits::{Ask, AskId, STOPPED_WAITING};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{AskEnded, State, Wait};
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
        if self.recovery.was_answered_early(asker, id) {
            return;
        }
        let sent = SentId {
            id: IdHash::of_text(id),
            sender: self.sessions[asker].sender_key(),
        };
        let mut ask = Ask::new(sent, to, wait, now);
        if let Some(asked) = self.sessions.with_id(&ask.to().id) {
            if asked.status().is_some() && !is_idle(asked.status()) {
                ask.note_turn();
            }
            self.review_by(ask.next_review());
        } else {
            self.review_by(now.steady);
        }
        self.waits.open(asker, id, ask);
        self.note_asker(asker, id, now);
    }

    /// If this ask is open, its record learns so. If that has ended unread, the ask ends too.
    pub(super) fn note_asker(&mut self, asker: ConnectionId, id: &Text<'_>, now: Now) {
        let Some(ask) = self.waits.get(asker, id) else {
            return;
        };
        let Some(record) = self.messages.find(ask.sent()) else {
            return;
        };
        let why_ended = match &record.unread {
            Some(unread) => unread.ending.as_ref().map(|ending| ending.1.clone()),
            None => record.reason.as_deref().cloned(),
        };
        if let Some(why) = why_ended {
            return self.end_ask(asker, id, &why, now);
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
        let to = Arc::clone(&record.to);
        self.messages.set_asker(id, Asker::HasStopped);
        if is_read {
            return self.tell_ask_ended(id, now);
        }
        self.end_unread(id, State::Withdrawn, why, now);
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
            && record.state == State::Read
            && let Some(reader) = record
                .holder
                .and_then(|holder| self.sessions.find_uuid(holder))
            && self.connections.knows_states(reader)
        {
            self.connections
                .push(reader, AskEnded(record.received()), now);
        }
    }

    /// Fails if `asker` would wait for `asked`, which waits for it in turn. `answered` is an ask of `asked` that
    /// the same message replies to.
    pub(super) fn check_cycle(
        &self,
        asker: ConnectionId,
        asked: ConnectionId,
        answered: Option<&Text<'_>>,
        now: Now,
    ) -> Result<(), Error> {
        // The waits of a session that is catching up may be out of date. Its cycles are found afterwards.
        let counts = |session: &ConnectionId| !self.recovery.is_catching_up(*session);
        if !counts(&asker) || !counts(&asked) {
            return Ok(());
        }
        let locate = |id: &Text<'_>| self.sessions.find(id).filter(counts);
        let Some(others) = self.waits.cycle(asker, asked, answered, locate, now) else {
            return Ok(());
        };

        let label = |session: &ConnectionId| self.sessions[*session].address().label().as_bytes();
        let cycle: Vec<_> = [asker]
            .iter()
            .chain(&others)
            .chain([&asker])
            .map(label)
            .collect();
        Err(Code::Deadlock.error(Text::concat(&[
            &"Deadlock: ",
            &cycle.join(" → ".as_bytes()),
            &" would each wait for the next. Answer \"",
            &label(others.last().unwrap_or(&asker)),
            &"\" first, or send a plain message.",
        ])))
    }

    pub(super) fn break_cycles_through(&mut self, asker: ConnectionId, now: Now) {
        let mut deadlocks = Vec::new();
        for (id, ask) in self.waits.blocking(asker, now) {
            if let Some(asked) = self.sessions.find(&ask.to().id)
                && let Err(why) = self.check_cycle(asker, asked, None, now)
            {
                deadlocks.push((id.clone(), why));
            }
        }
        for (id, why) in deadlocks {
            self.end_ask(asker, &id, &why, now);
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
        for AskId { asker, message_id } in self.waits.asks_to(gone.id(), now) {
            let why = if gone.role().is_proxy() && departure == Departure::ConnectionLost {
                let problem = "cannot answer: the link on this machine has ended";
                gone.address().error(Code::RecipientLeft, problem)
            } else {
                gone.address().left_unanswered()
            };
            if self
                .waits
                .close(asker, &message_id, Some(why.clone()))
                .is_some()
            {
                self.notify_asker(
                    asker,
                    Notice {
                        reply_to: &message_id,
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
            .map(|(asker, id, ask)| (asker, id.clone(), self.judge(asker, ask, now)))
            .collect();
        for (asker, id, verdict) in verdicts {
            match verdict {
                Ok(next_review) => self.review_by(next_review),
                Err(why) => self.end_ask(asker, &id, &why, now),
            }
        }
    }

    /// When to look at an ask again, or why it ends.
    fn judge(&self, asker: ConnectionId, ask: &Ask, now: Now) -> Result<Millis, Error> {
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

    pub(super) fn end_ask(&mut self, asker: ConnectionId, id: &Text<'_>, why: &Error, now: Now) {
        let Some(ask) = self.waits.close(asker, id, Some(why.clone())) else {
            return;
        };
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
                reply_to: id,
                from: &from,
                why,
            },
            now,
        );
    }
}
