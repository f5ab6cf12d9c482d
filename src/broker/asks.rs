//! Who waits for whom, so that no ask waits for an answer that cannot come.

use std::collections::{BTreeMap, VecDeque};

use super::session::Session;
use super::{Broker, ConnectionId, journal};
use crate::address::presence::{Patience, is_idle};
use crate::address::target::Address;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::native::Wait;
use crate::wire::record::{self, Draft};
use crate::wire::write::{Json, object, typed};
use crate::wire::{Text, json};

/// Nobody is told when an ask expires, so clearing it away need not be punctual.
const CLEARING_MS: Millis = 10_000;

/// An open ask, kept with the session that made it.
pub struct Ask {
    to: Address,
    opened: Millis,
    expires: Millis,
    blocking: bool,
    by_status: bool,
    /// Whether the asked session has been busy since it got the ask.
    had_turn: bool,
    /// When it will have sat idle for too long.
    overdue_at: Option<Millis>,
}

impl Broker {
    pub(super) fn open_ask(
        &mut self,
        asker: ConnectionId,
        id: &Text<'_>,
        to: Address,
        wait: Wait,
        now: Now,
    ) {
        let early_replies = self.sessions[asker]
            .native
            .as_ref()
            .and_then(|native| native.early_replies.as_ref());
        if early_replies.is_some_and(|answered| answered.contains(id.as_bytes())) {
            return;
        }
        let asked = self
            .sessions
            .find(&to.id)
            .map(|asked| &self.sessions[asked]);
        let had_turn =
            asked.is_some_and(|asked| asked.status().is_some() && !is_idle(asked.status()));
        let (
            Wait {
                ms,
                blocking,
                by_status,
            },
            is_absent,
        ) = (wait, asked.is_none());
        let expires = now.steady.saturating_add(ms);
        let ask = Ask {
            to,
            opened: now.steady,
            expires,
            blocking,
            by_status,
            had_turn,
            overdue_at: None,
        };
        self.sessions[asker].asks.insert(id.owned(), ask);
        self.schedule(if is_absent {
            now.steady
        } else {
            clearing_time(expires)
        });
    }

    /// `asker` has been sent a reply to this message by this session.
    pub(super) fn close_ask(&mut self, asker: ConnectionId, id: &Text<'_>, replier: &Text<'_>) {
        let asker = &mut self.sessions[asker];
        if asker
            .asks
            .get(id.as_bytes())
            .is_some_and(|ask| ask.to.id == *replier)
        {
            asker.asks.remove(id.as_bytes());
        } else if let Some(answered) = asker
            .native
            .as_mut()
            .and_then(|native| native.early_replies.as_mut())
        {
            answered.insert(id.owned());
        }
    }

    pub(super) fn cancel_ask(&mut self, asker: ConnectionId, id: &Text<'_>) {
        self.sessions[asker].asks.remove(id.as_bytes());
    }

    /// Whom a session waits for, as a survey shows it.
    pub(super) fn waits_of(&self, asker: ConnectionId, now: Now) -> Vec<Json> {
        let mut open: Vec<_> = self.sessions[asker]
            .asks
            .iter()
            .filter(|(_, ask)| now.steady < ask.expires)
            .collect();
        open.sort_by_key(|(_, ask)| ask.opened);
        let describe = |(
            id,
            Ask {
                to,
                opened,
                blocking,
                ..
            },
        ): (&Text<'_>, &Ask)| {
            Json::of(object(|wait| {
                wait.add("id", &to.id)
                    .add("name", &to.name)
                    .add("messageId", id)
                    .add("waitedMs", now.steady - opened)
                    .add("blocking", blocking);
            }))
        };
        open.into_iter().map(describe).collect()
    }

    /// Fails if `asker` would wait for `asked`, which waits for it in turn. `answered` is an ask of `asked` that
    /// the same message replies to.
    pub(super) fn check_ring(
        &self,
        asker: ConnectionId,
        asked: ConnectionId,
        answered: Option<&Text<'_>>,
        now: Now,
    ) -> Result<(), Error> {
        // What is known about a session that is catching up may be out of date. Its rings are found afterwards.
        let counts = |connection: ConnectionId| !self.sessions[connection].is_catching_up();
        if self.sessions[asked].asks.is_empty() || !counts(asker) || !counts(asked) {
            return Ok(());
        }
        let (mut reached_from, mut frontier) =
            (BTreeMap::from([(asked, asker)]), VecDeque::from([asked]));
        while let Some(waiter) = frontier
            .pop_front()
            .filter(|_| !reached_from.contains_key(&asker))
        {
            for (id, ask) in &self.sessions[waiter].asks {
                let next = Some(ask).filter(|ask| ask.blocking && now.steady < ask.expires);
                let next = next
                    .and_then(|ask| self.sessions.find(&ask.to.id))
                    .filter(|&next| counts(next));
                let is_answered = waiter == asked && next == Some(asker) && Some(id) == answered;
                if let Some(next) =
                    next.filter(|next| !is_answered && !reached_from.contains_key(next))
                {
                    reached_from.insert(next, waiter);
                    frontier.push_back(next);
                }
            }
        }
        let Some(&last) = reached_from.get(&asker) else {
            return Ok(());
        };
        let label = |connection: ConnectionId| self.sessions[connection].address.label().clone();
        let others = std::iter::successors(Some(last), |connection| {
            Some(reached_from[connection]).filter(|&connection| connection != asker)
        });
        let mut ring: Vec<_> = [asker]
            .into_iter()
            .chain(others)
            .chain([asker])
            .map(label)
            .collect();
        ring.reverse();
        let advice = "\" first, or send a plain message.";
        let parts: [&dyn AsRef<[u8]>; 5] = [
            &"Deadlock: ",
            &ring.join(" → ".as_bytes()),
            &" would each wait for the next. Answer \"",
            &label(last),
            &advice,
        ];
        Err(Code::Deadlock.error(Text::concat(&parts)))
    }

    pub(super) fn break_rings_through(&mut self, asker: ConnectionId, now: Now) {
        let open = self.sessions[asker]
            .asks
            .iter()
            .filter(|(_, ask)| ask.blocking && now.steady < ask.expires);
        let ring = |ask: &Ask| {
            self.check_ring(asker, self.sessions.find(&ask.to.id)?, None, now)
                .err()
        };
        let doomed: Vec<_> = open
            .filter_map(|(id, ask)| Some((id.clone(), ring(ask)?)))
            .collect();
        for (id, why) in doomed {
            self.end_ask(asker, &id, None, &why, now);
        }
    }

    /// Applies a session's new status to the asks that it made, and to those that it got.
    pub(super) fn asks_after_status(
        &mut self,
        connection: ConnectionId,
        old_status: Option<&Text<'_>>,
        now: Now,
    ) {
        let session = &mut self.sessions[connection];
        if old_status == session.status() {
            return;
        }
        match Patience::after(old_status, session.status()) {
            Patience::Waiting => {}
            Patience::Doubtful => session
                .asks
                .values_mut()
                .for_each(|ask| ask.blocking &= !ask.by_status),
            Patience::Over => session.asks.retain(|_, ask| !ask.by_status),
        }

        let Some(limit) = self.settings.unanswered_ask_ms else {
            return;
        };
        let (id, is_idle, overdue_at) = (
            session.address.id.clone(),
            is_idle(session.status()),
            now.steady + limit,
        );
        for ask in self
            .sessions
            .all_mut()
            .flat_map(|(_, asker)| asker.asks.values_mut())
            .filter(|ask| ask.to.id == id)
        {
            ask.had_turn |= !is_idle;
            ask.overdue_at =
                (is_idle && ask.had_turn).then_some(ask.overdue_at.unwrap_or(overdue_at));
        }
        if is_idle {
            self.schedule(overdue_at);
        }
    }

    pub(super) fn end_asks_to(&mut self, gone: &Session, said_goodbye: bool, now: Now) {
        let is_doomed = |ask: &Ask| ask.to.id == gone.address.id && now.steady < ask.expires;
        let doomed: Vec<_> = self
            .all_asks()
            .filter(|(.., ask)| is_doomed(ask))
            .map(|(by, id, _)| (by, id.clone()))
            .collect();
        for (asker, id) in doomed {
            let why = match gone.is_remote && !said_goodbye {
                true => gone.address.error(
                    Code::RecipientLeft,
                    "cannot answer: the link on this machine has ended",
                ),
                false => gone.address.left_unanswered(),
            };
            self.end_ask(asker, &id, Some(&gone.json), &why, now);
        }
    }

    /// Ends every ask that can get no answer or is overdue, and forgets those that have expired.
    pub(super) fn review_asks(&mut self, now: Now) {
        self.sessions
            .all_mut()
            .for_each(|(_, asker)| asker.asks.retain(|_, ask| now.steady < ask.expires));
        let verdicts: Vec<_> = self
            .all_asks()
            .map(|(by, id, ask)| (by, id.clone(), self.judge(by, ask, now)))
            .collect();
        for (asker, id, verdict) in verdicts {
            match verdict {
                Ok(next_review) => self.schedule(next_review),
                Err(why) => self.end_ask(asker, &id, None, &why, now),
            }
        }
    }

    /// When to look at an ask again, or why it ends.
    fn judge(&self, asker: ConnectionId, ask: &Ask, now: Now) -> Result<Millis, Error> {
        let Some(asked) = self
            .sessions
            .find(&ask.to.id)
            .map(|asked| &self.sessions[asked])
        else {
            return self
                .recovery
                .ends_at(now)
                .ok_or_else(|| ask.to.left_unanswered());
        };
        let asker = &self.sessions[asker];
        if asker.group() != asked.group()
            && asker
                .supervisor
                .as_ref()
                .is_none_or(|tie| tie.id != ask.to.id)
        {
            return Err(asked.address.error(
                Code::RecipientLeft,
                "is no longer in your group, and cannot answer",
            ));
        }
        match ask.overdue_at {
            Some(overdue_at) if overdue_at <= now.steady => {
                let problem = "ended its turn without answering. If it replies later, that arrives as a message";
                Err(asked.address.error(Code::Unanswered, problem))
            }
            overdue_at => Ok(overdue_at
                .unwrap_or(Millis::MAX)
                .min(clearing_time(ask.expires))),
        }
    }

    fn all_asks(&self) -> impl Iterator<Item = (ConnectionId, &Text<'static>, &Ask)> {
        self.sessions.all().flat_map(|(connection, asker)| {
            asker
                .asks
                .iter()
                .map(move |(id, ask)| (connection, id, ask))
        })
    }

    pub(super) fn end_ask(
        &mut self,
        asker: ConnectionId,
        id: &Text<'_>,
        last_record: Option<&Json>,
        why: &Error,
        now: Now,
    ) {
        let Some(ask) = self.sessions[asker].asks.remove(id.as_bytes()) else {
            return;
        };
        let record = last_record.or_else(|| {
            self.sessions
                .find(&ask.to.id)
                .map(|asked| &self.sessions[asked].json)
        });
        let from = record
            .cloned()
            .unwrap_or_else(|| stand_in(&ask.to, &"".into(), self.sessions[asker].group()));
        self.fail_message(asker, id, &from, why, now);
    }

    /// Answers a message in its recipient's name, which is the one form that every client takes as a failed reply.
    pub(super) fn fail_message(
        &mut self,
        sender: ConnectionId,
        id: &Text<'_>,
        from: &Json,
        why: &Error,
        now: Now,
    ) {
        let notice_id = (self.new_id)().to_string();
        let message = Json::of(object(|message| {
            message
                .add("id", &*notice_id)
                .add("timestamp", now.unix)
                .add("replyTo", id);
            message
                .add("replyError", &why.message)
                .add("replyErrorCode", why.code.name());
            message.add(
                "content",
                object(|content| _ = content.add("text", &why.message)),
            );
        }));
        let recipient = &self.sessions[sender];
        if let Some(history) = &mut self.history {
            let [from, message] = [from, &message].map(|record| json::decode(record.as_bytes()));
            let from = json::parse(&from, record::Session::scan).ok().flatten();
            if let Some((from, message)) = from.zip(
                json::parse(&message, Draft::scan)
                    .ok()
                    .and_then(Draft::into_message),
            ) {
                history.message(
                    &journal::origin(&Address::of(&from), recipient.group()),
                    &recipient.party,
                    &message,
                    false,
                    now,
                );
            }
        }
        match recipient.desk.clone().filter(|_| !recipient.is_hidden) {
            _ if recipient.is_remote => self.relay_notice(sender, from, &message, now),
            Some(desk) => self.post_notice(desk, from, &message, now),
            None => {
                _ = self.connections.push(
                    sender,
                    typed("message", |frame| {
                        _ = frame.add("from", from).add("message", &message)
                    }),
                    now,
                )
            }
        }
    }
}

/// A valid record for a session of which little is known.
pub fn stand_in(address: &Address, cwd: &Text<'_>, group: &Text<'_>) -> Json {
    Json::of(object(|session| {
        session
            .add("id", &address.id)
            .add("name", &address.name)
            .add("cwd", cwd)
            .add("group", group);
        session
            .add("model", "")
            .add("pid", 0)
            .add("startedAt", 0)
            .add("lastActivity", 0);
    }))
}

fn clearing_time(expires: Millis) -> Millis {
    (expires / CLEARING_MS + 1).saturating_mul(CLEARING_MS)
}
