//! Who waits for whom, so that no ask or claim waits for what cannot come.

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
    /// Tells the recipients of an ask to everyone apart.
    pub sent: SentId,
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

    pub fn id(&self, asker: ConnectionId, message_id: &Text<'_>) -> AskId {
        AskId {
            asker,
            message_id: message_id.owned(),
            sent: self.sent,
        }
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

/// A claim that waits for others to end.
pub struct ClaimWait {
    pub id: String,
    /// Each with a path that it holds.
    pub holders: Vec<(Address, String)>,
    pub since: Millis,
}

#[derive(Default)]
pub struct WaitGraph {
    /// By asker, then by message id. An ask to everyone is here once for each recipient. No list is empty.
    asks: BTreeMap<ConnectionId, BTreeMap<Text<'static>, Vec<Ask>>>,
    closed: Vec<ClosedAsk>,
    claims: Vec<(ConnectionId, ClaimWait)>,
}

impl WaitGraph {
    pub fn open(&mut self, asker: ConnectionId, message_id: &Text<'_>, ask: Ask) {
        let of_asker = self.asks.entry(asker).or_default();
        let asks = of_asker.entry(message_id.owned()).or_default();
        asks.retain(|other| other.sent != ask.sent);
        asks.push(ask);
    }

    /// The first, if it went to everyone.
    pub fn get(&self, asker: ConnectionId, message_id: &Text<'_>) -> Option<&Ask> {
        self.asks.get(&asker)?.get(message_id.as_bytes())?.first()
    }

    /// Closes an ask for all its recipients, for this reason unless it was answered.
    pub fn close(&mut self, asker: ConnectionId, message_id: &Text<'_>, why: Option<Error>) {
        self.close_where(asker, message_id, why, |_| true);
    }

    /// Like [`Self::close`], for one recipient.
    pub fn close_one(&mut self, id: &AskId, why: Error) -> Option<Ask> {
        self.close_where(id.asker, &id.message_id, Some(why), |ask| {
            ask.sent == id.sent
        })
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
        self.close_where(asker, message_id, None, |ask| ask.to.id == *replier)
            .is_some()
    }

    pub fn forget_asker(&mut self, asker: ConnectionId) {
        for ask in self
            .asks
            .remove(&asker)
            .unwrap_or_default()
            .values()
            .flatten()
        {
            self.closed.push(ask.given_up("The asker has left"));
        }
        self.claims.retain(|&(waiter, _)| waiter != asker);
    }

    pub fn forget_expired(&mut self, now: Now) {
        self.asks.retain(|_, asks| {
            give_up_where(asks, &mut self.closed, |ask| !ask.is_open(now));
            !asks.is_empty()
        });
    }

    pub fn add_claim_wait(&mut self, waiter: ConnectionId, wait: ClaimWait) {
        self.claims.push((waiter, wait));
    }

    pub fn clear_claim_waits(&mut self) {
        self.claims.clear();
    }

    /// Each session that waits for a claim, with each holder in its way.
    pub fn claim_waits(&self) -> impl Iterator<Item = (ConnectionId, &Address)> {
        let waits = self.claims.iter();
        waits.flat_map(|(waiter, wait)| wait.holders.iter().map(|(holder, _)| (*waiter, holder)))
    }

    /// Whether a session can start on nothing else until some wait has ended.
    pub fn is_blocked(&self, session: ConnectionId, now: Now) -> bool {
        self.blocking(session, now).next().is_some()
            || self.claims.iter().any(|&(waiter, _)| waiter == session)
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
            .find(|(_, asks)| asks.values().flatten().any(|ask| ask.sent == sent))?;
        Some(asker)
    }

    pub fn asks_to(&self, session_id: &Text<'_>, now: Now) -> Vec<AskId> {
        self.all(now)
            .filter(|(_, _, ask)| ask.to.id == *session_id)
            .map(|(asker, id, ask)| ask.id(asker, id))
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
        let claims = self.claims.iter().filter(|&&(waiter, _)| waiter == asker);
        let claims = claims.flat_map(|(_, wait)| {
            wait.holders.iter().map(|(holder, path)| ListedWait {
                id: holder.id.borrowed(),
                name: holder.name.as_ref().map(Text::borrowed),
                message_id: wait.id.as_str().into(),
                waited_ms: now.steady - wait.since,
                is_blocking: false,
                claim: Some(path.as_str().into()),
            })
        });
        open.into_iter()
            .map(|(message_id, ask)| ListedWait {
                claim: None,
                id: ask.to.id.borrowed(),
                name: ask.to.name.as_ref().map(Text::borrowed),
                message_id: message_id.borrowed(),
                waited_ms: now.steady - ask.opened_at,
                is_blocking: ask.is_blocking,
            })
            .chain(claims)
            .collect()
    }

    /// The sessions, from `asked` on, that would wait in a cycle with `asker` if it waited for `asked`.
    ///
    /// `answered` is an ask of `asked` to `asker` that the same message replies to. `locate` finds the session that an ask
    /// waits for, unless it is absent or its waits do not count.
    pub fn cycle(
        &self,
        asker: ConnectionId,
        asked: ConnectionId,
        answered: Option<&Text<'_>>,
        locate: impl Fn(&Ask) -> Option<ConnectionId>,
        now: Now,
    ) -> Option<Vec<ConnectionId>> {
        // Most asked sessions wait for nobody, and need no search.
        self.blocking(asked, now).next()?;
        let locate = &locate;
        shortest_chain(asked, asker, |waiter| {
            self.blocking(waiter, now).filter_map(move |(id, ask)| {
                let awaited = locate(ask)?;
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
                for ask in asks.values_mut().flatten().filter(|ask| ask.ends_by_status) {
                    ask.is_blocking = false;
                }
            }
            Patience::Over => give_up_where(asks, &mut self.closed, |ask| ask.ends_by_status),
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
            .flat_map(|(id, asks)| asks.iter().map(move |ask| (id, ask)))
            .filter(move |(_, ask)| ask.is_open(now))
    }

    fn asks_to_mut(&mut self, session_id: &Text<'_>) -> impl Iterator<Item = &mut Ask> {
        let all = self.asks.values_mut().flat_map(BTreeMap::values_mut);
        all.flatten().filter(move |ask| ask.to.id == *session_id)
    }

    /// Returns the last of those that it has closed.
    fn close_where(
        &mut self,
        asker: ConnectionId,
        message_id: &Text<'_>,
        why: Option<Error>,
        test: impl Fn(&Ask) -> bool,
    ) -> Option<Ask> {
        let of_asker = self.asks.get_mut(&asker)?;
        let asks = of_asker.get_mut(message_id.as_bytes())?;
        let mut last = None;
        for ask in asks.extract_if(.., |ask| test(ask)) {
            self.closed.push(ClosedAsk {
                sent: ask.sent,
                why: why.clone(),
            });
            last = Some(ask);
        }
        if asks.is_empty() {
            of_asker.remove(message_id.as_bytes());
        }
        last
    }
}

/// All recipients of one ask share its time limit and its way of waiting, so the first is tested for all.
fn give_up_where(
    asks: &mut BTreeMap<Text<'static>, Vec<Ask>>,
    closed: &mut Vec<ClosedAsk>,
    test: impl Fn(&Ask) -> bool,
) {
    for (_, asks) in asks.extract_if(.., |_, asks| test(&asks[0])) {
        closed.extend(asks.iter().map(|ask| ask.given_up(STOPPED_WAITING)));
    }
}
