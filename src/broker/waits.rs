//! Who waits for whom, so that no ask waits for an answer that cannot come.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::connections::ConnectionId;
use super::keys::SentId;
use crate::address::presence::Patience;
use crate::address::target::Address;
use crate::cycle::shortest_chain;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{ListedWait, Wait};

/// Our client says when its ask has timed out, and an old one waits for ten minutes, so clearing away need not be punctual.
const CLEARING_MS: Millis = 10_000;

pub const STOPPED_WAITING: &str = "The asker has stopped waiting";

/// Names an open ask. A message's id is unique only for its sender.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AskId {
    pub asker: ConnectionId,
    pub message_id: Text<'static>,
}

/// An ask that is no longer open.
pub struct ClosedAsk {
    pub sent: SentId,
    /// Why, unless it was answered.
    pub why: Option<Error>,
}

pub struct Ask {
    sent: SentId,
    to: Address,
    opened_at: Millis,
    expires_at: Millis,
    is_blocking: bool,
    /// Whether only the asker's status shows when it has given up.
    ends_by_status: bool,
    /// Whether the asked session has been busy since it got the ask.
    had_turn: bool,
    /// When the asked session will have sat idle for too long.
    overdue_at: Option<Millis>,
}

impl Ask {
    pub fn new(sent: SentId, to: Address, wait: Wait, now: Now) -> Self {
        Self {
            sent,
            to,
            opened_at: now.steady,
            expires_at: now.steady.saturating_add(wait.ms),
            is_blocking: wait.blocking,
            ends_by_status: wait.by_status,
            had_turn: false,
            overdue_at: None,
        }
    }

    /// The asked session is in a turn, in which it can answer.
    pub fn note_turn(&mut self) {
        self.had_turn = true;
        self.overdue_at = None;
    }

    pub fn sent(&self) -> SentId {
        self.sent
    }

    pub fn to(&self) -> &Address {
        &self.to
    }

    pub fn is_overdue(&self, now: Now) -> bool {
        self.overdue_at.is_some_and(|time| time <= now.steady)
    }

    /// When it becomes overdue, or can be cleared away.
    pub fn next_review(&self) -> Millis {
        let clearing = (self.expires_at / CLEARING_MS + 1).saturating_mul(CLEARING_MS);
        clearing.min(self.overdue_at.unwrap_or(Millis::MAX))
    }

    fn given_up(&self, reason: &str) -> ClosedAsk {
        ClosedAsk {
            sent: self.sent,
            why: Some(Code::Withdrawn.error(reason)),
        }
    }

    fn is_open(&self, now: Now) -> bool {
        now.steady < self.expires_at
    }
}

#[derive(Default)]
pub struct WaitGraph {
    /// By asker, then by message id.
    asks: BTreeMap<ConnectionId, BTreeMap<Text<'static>, Ask>>,
    closed: Vec<ClosedAsk>,
}

impl WaitGraph {
    pub fn open(&mut self, asker: ConnectionId, message_id: &Text<'_>, ask: Ask) {
        self.asks
            .entry(asker)
            .or_default()
            .insert(message_id.owned(), ask);
    }

    pub fn get(&self, asker: ConnectionId, message_id: &Text<'_>) -> Option<&Ask> {
        self.asks.get(&asker)?.get(message_id.as_bytes())
    }

    /// Closes an ask, for this reason unless it was answered.
    pub fn close(
        &mut self,
        asker: ConnectionId,
        message_id: &Text<'_>,
        why: Option<Error>,
    ) -> Option<Ask> {
        let ask = self.asks.get_mut(&asker)?.remove(message_id.as_bytes())?;
        self.closed.push(ClosedAsk {
            sent: ask.sent,
            why,
        });
        Some(ask)
    }

    /// Every ask that is closed, in whichever way, comes out here once.
    pub fn poll_closed(&mut self) -> Option<ClosedAsk> {
        self.closed.pop()
    }

    /// Closes an ask if `replier` is the session that was asked, and returns whether it did.
    pub fn answer(
        &mut self,
        asker: ConnectionId,
        message_id: &Text<'_>,
        replier: &Text<'_>,
    ) -> bool {
        let is_answered = self
            .get(asker, message_id)
            .is_some_and(|ask| ask.to.id == *replier);
        if is_answered {
            self.close(asker, message_id, None);
        }
        is_answered
    }

    pub fn forget_asker(&mut self, asker: ConnectionId) {
        for ask in self.asks.remove(&asker).unwrap_or_default().values() {
            self.closed.push(ask.given_up("The asker has left"));
        }
    }

    pub fn forget_expired(&mut self, now: Now) {
        self.asks.retain(|_, asks| {
            for (_, ask) in asks.extract_if(.., |_, ask| !ask.is_open(now)) {
                self.closed.push(ask.given_up(STOPPED_WAITING));
            }
            !asks.is_empty()
        });
    }

    /// The open asks of all sessions.
    pub fn all(&self, now: Now) -> impl Iterator<Item = (ConnectionId, &Text<'static>, &Ask)> {
        self.asks
            .keys()
            .flat_map(move |&asker| self.of(asker, now).map(move |(id, ask)| (asker, id, ask)))
    }

    /// The session that waits for the reply to this message.
    pub fn asker_of(&self, sent: SentId) -> Option<ConnectionId> {
        let (&asker, _) = self
            .asks
            .iter()
            .find(|(_, asks)| asks.values().any(|ask| ask.sent == sent))?;
        Some(asker)
    }

    pub fn asks_to(&self, session_id: &Text<'_>, now: Now) -> Vec<AskId> {
        self.all(now)
            .filter(|(_, _, ask)| ask.to.id == *session_id)
            .map(|(asker, id, _)| AskId {
                asker,
                message_id: id.clone(),
            })
            .collect()
    }

    /// The open asks during which a session answers nothing.
    pub fn blocking(
        &self,
        asker: ConnectionId,
        now: Now,
    ) -> impl Iterator<Item = (&Text<'static>, &Ask)> {
        self.of(asker, now).filter(|(_, ask)| ask.is_blocking)
    }

    /// Whom a session waits for, the longest wait first.
    pub fn listed(&self, asker: ConnectionId, now: Now) -> Vec<ListedWait<'_>> {
        let mut open: Vec<_> = self.of(asker, now).collect();
        open.sort_by_key(|(_, ask)| ask.opened_at);
        open.into_iter()
            .map(|(message_id, ask)| ListedWait {
                id: ask.to.id.borrowed(),
                name: ask.to.name.as_ref().map(Text::borrowed),
                message_id: message_id.borrowed(),
                waited_ms: now.steady - ask.opened_at,
                is_blocking: ask.is_blocking,
            })
            .collect()
    }

    /// The sessions, from `asked` on, that would wait in a cycle with `asker` if it waited for `asked`.
    ///
    /// `answered` is an ask of `asked` to `asker` that the same message replies to. `locate` finds a session by its id,
    /// unless it is absent or its waits do not count.
    pub fn cycle(
        &self,
        asker: ConnectionId,
        asked: ConnectionId,
        answered: Option<&Text<'_>>,
        locate: impl Fn(&Text<'_>) -> Option<ConnectionId>,
        now: Now,
    ) -> Option<Vec<ConnectionId>> {
        // Most asked sessions wait for nobody, and need no search.
        self.blocking(asked, now).next()?;
        let locate = &locate;
        shortest_chain(asked, asker, |waiter| {
            self.blocking(waiter, now).filter_map(move |(id, ask)| {
                let awaited = locate(&ask.to.id)?;
                if waiter == asked && awaited == asker && Some(id) == answered {
                    return None;
                }
                Some((waiter, awaited))
            })
        })
    }

    /// Applies what an asker's new status says about its asks.
    pub fn apply_patience(&mut self, asker: ConnectionId, patience: Patience) {
        let Some(asks) = self.asks.get_mut(&asker) else {
            return;
        };
        match patience {
            Patience::Waiting => {}
            Patience::Doubtful => {
                for ask in asks.values_mut().filter(|ask| ask.ends_by_status) {
                    ask.is_blocking = false;
                }
            }
            Patience::Over => {
                for (_, ask) in asks.extract_if(.., |_, ask| ask.ends_by_status) {
                    self.closed.push(ask.given_up(STOPPED_WAITING));
                }
            }
        }
    }

    pub fn note_busy(&mut self, session_id: &Text<'_>) {
        self.asks_to_mut(session_id).for_each(Ask::note_turn);
    }

    /// A session is between turns. The asks for which it has had a turn are overdue at this time, or sooner.
    pub fn note_idle(&mut self, session_id: &Text<'_>, overdue_at: Millis) {
        for ask in self.asks_to_mut(session_id).filter(|ask| ask.had_turn) {
            ask.overdue_at.get_or_insert(overdue_at);
        }
    }

    fn of(&self, asker: ConnectionId, now: Now) -> impl Iterator<Item = (&Text<'static>, &Ask)> {
        self.asks
            .get(&asker)
            .into_iter()
            .flatten()
            .filter(move |(_, ask)| ask.is_open(now))
    }

    fn asks_to_mut(&mut self, session_id: &Text<'_>) -> impl Iterator<Item = &mut Ask> {
        let all = self.asks.values_mut().flat_map(BTreeMap::values_mut);
        all.filter(move |ask| ask.to.id == *session_id)
    }
}
