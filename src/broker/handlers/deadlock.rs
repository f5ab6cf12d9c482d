//! Refusing a wait that would close a cycle.

use std::collections::BTreeMap;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::messages::Record;
use crate::broker::sessions::Peer;
use crate::broker::waits::Ask;
use crate::cycle::shortest_chain;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;

/// What a session waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Awaited {
    Reply,
    Claim,
}

impl Broker {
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
        let locate = |ask: &Ask| self.session_asked(ask).filter(counts);
        let Some(others) = self.waits.cycle(asker, asked, answered, locate, now) else {
            return Ok(());
        };
        let last = self.sessions[*others.last().unwrap_or(&asker)].address();
        let advice = Text::concat(&[
            &"Answer \"",
            last.label(),
            &"\" first, or send a plain message.",
        ]);
        Err(self.deadlock(asker, &others, &advice))
    }

    /// Fails if `waiter` would wait for a claim of `holder`, which waits for it in turn.
    pub(super) fn check_claim_cycle(
        &self,
        waiter: ConnectionId,
        holder: ConnectionId,
        now: Now,
    ) -> Result<(), Error> {
        self.check_mixed_cycle(waiter, holder, Awaited::Claim, now)
    }

    /// Fails if `asked` waits for `asker`, and a claim is among those waits.
    pub(super) fn check_ask_against_claims(
        &self,
        asker: ConnectionId,
        asked: ConnectionId,
        now: Now,
    ) -> Result<(), Error> {
        if self.waits.claim_waits().next().is_none() {
            return Ok(());
        }
        self.check_mixed_cycle(asker, asked, Awaited::Reply, now)
    }

    /// The session from which an ask's reply must come. For a pool, that is the member that has the job.
    pub(super) fn session_asked(&self, ask: &Ask) -> Option<ConnectionId> {
        let member = || Record::connection(self.messages.find(ask.sent())?);
        let last_member = || self.sessions.find_uuid(self.last_member_asked(ask)?);
        self.sessions
            .find(&ask.to().id)
            .or_else(member)
            .or_else(last_member)
    }

    /// In a cycle with a claim every ask counts, blocking or not, since an asker keeps its files until it has its answer.
    /// All processes under one name count as one, since a command that holds a claim asks through another. But they can
    /// also wait for each other.
    fn check_mixed_cycle(
        &self,
        waiter: ConnectionId,
        awaited: ConnectionId,
        first: Awaited,
        now: Now,
    ) -> Result<(), Error> {
        let process = |session| self.sessions.acted_for(session).uuid();
        let peer = |session| Peer::of(process(session));
        let others = self
            .mixed_cycle(waiter, awaited, first, peer, now)
            .or_else(|| self.mixed_cycle(waiter, awaited, first, process, now));
        let Some(others) = others else {
            return Ok(());
        };
        let advice = "Release your claims, or answer what you were asked, and then try again.";
        Err(self.deadlock(waiter, &others, &advice.into()))
    }

    /// The sessions, from `awaited` on, that would wait in such a cycle. Those with the same `peer` count as one.
    fn mixed_cycle<P: Ord + Copy>(
        &self,
        waiter: ConnectionId,
        awaited: ConnectionId,
        first: Awaited,
        peer: impl Fn(ConnectionId) -> P + Copy,
        now: Now,
    ) -> Option<Vec<ConnectionId>> {
        if peer(waiter) == peer(awaited) {
            return None;
        }
        let asks = self
            .waits
            .all(now)
            .filter_map(|(asker, _, ask)| Some((asker, self.session_asked(ask)?, Awaited::Reply)));
        let claims = self.waits.claim_waits().filter_map(|(waiter, holder)| {
            Some((waiter, self.sessions.find(&holder.id)?, Awaited::Claim))
        });
        let mut edges: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (from, to, what) in asks.chain(claims) {
            if peer(from) != peer(to) && !self.recovery.is_catching_up(from) {
                edges.entry(peer(from)).or_default().push((from, to, what));
            }
        }
        // A step of the search is a peer, and whether a claim has been passed on the way to it.
        let goal = (peer(waiter), Awaited::Claim);
        shortest_chain((peer(awaited), first), goal, |(at, passed)| {
            let next = edges.get(&at).filter(|_| at != peer(waiter));
            let next = next.into_iter().flatten();
            next.map(move |&(from, to, what)| (from, (peer(to), passed.max(what))))
        })
    }

    fn deadlock(&self, first: ConnectionId, others: &[ConnectionId], advice: &Text<'_>) -> Error {
        let label = |&session| {
            self.sessions
                .acted_for(session)
                .address()
                .label()
                .as_bytes()
        };
        let cycle: Vec<_> = [&first]
            .into_iter()
            .chain(others)
            .chain([&first])
            .map(label)
            .collect();
        Code::Deadlock.error(Text::concat(&[
            &"Deadlock: ",
            &cycle.join(" → ".as_bytes()),
            &" would each wait for the next. ",
            advice,
        ]))
    }
}
