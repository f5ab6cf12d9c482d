//! Granting, refusing and ending claims on files.

use crate::address::glob::{self, Glob};
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::claims::{Obstacle, Waiter, Wanted};
use crate::broker::connections::ConnectionId;
use crate::broker::sessions::{Peer, Session};
use crate::broker::waits::ClaimWait;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::{ClaimHolder, ClaimLost, FileClaim, HeldClaim};
use crate::wire::write::Json;

impl Broker {
    pub(super) fn claim(
        &mut self,
        connection: ConnectionId,
        request_id: String,
        claim: FileClaim,
        deadline: Millis,
        now: Now,
    ) {
        let wanted = match Wanted::check(self.sessions[connection].uuid(), claim) {
            Ok(wanted) => wanted,
            Err(why) => return self.answer_team_call(connection, &request_id, Err(why), now),
        };
        // A replay brings a call again that is waiting, or has been granted.
        self.claims.take_waiters(|it| it.wanted.key == wanted.key);
        let waiter = Waiter {
            wanted,
            connection,
            request_id,
            since: now.steady,
            deadline,
        };
        self.decide_claim(waiter, Code::Claimed, now);
        self.review_waiting_claims(now);
    }

    /// Ends one of a session's claims, held or awaited, or else all. Returns their ids.
    pub(super) fn release_claims(
        &mut self,
        caller: ConnectionId,
        id: Option<&str>,
        now: Now,
    ) -> Json {
        let is_meant = |claim: &str| id.is_none_or(|id| id == claim);
        let is_waiter = |it: &Waiter| it.connection == caller && is_meant(&it.wanted.key.id);
        let mut ended = Vec::new();
        for waiter in self.claims.take_waiters(is_waiter) {
            let why = Code::Aborted.error("The claim was given up");
            self.answer_team_call(caller, &waiter.request_id, Err(why), now);
            ended.push(waiter.wanted.key.id);
        }
        for key in self.claims.keys_of(self.sessions[caller].uuid()) {
            if is_meant(&key.id) {
                self.claims.release(&key);
                ended.push(key.id);
            }
        }
        self.review_waiting_claims(now);
        Json::serialized(&ended)
    }

    /// A file that another process has claimed under the caller's own name is the caller's to edit.
    pub(super) fn check_claims(
        &self,
        caller: ConnectionId,
        files: &[String],
    ) -> Result<Json, Error> {
        glob::check_count(files.len())?;
        let own = Peer::of(self.sessions[caller].uuid());
        for file in files {
            let file = Glob::of_file(file)?;
            let mut obstacles = self.claims.overlapping(&file);
            if let Some(obstacle) = obstacles.find(|it| Peer::of(it.session) != own) {
                return Err(obstacle.error(Code::Claimed));
            }
        }
        Ok(Json::of(true))
    }

    pub(super) fn list_claims(&self) -> Json {
        let mut all: Vec<_> = self.claims.all().collect();
        all.sort_by_key(|held| held.since);
        Json::serialized(&all)
    }

    /// A session has resumed with these claims. Any other that the store has for it, it has released or never heard of.
    pub(super) fn restore_claims(
        &mut self,
        connection: ConnectionId,
        claims: &[FileClaim],
        now: Now,
    ) {
        let session = self.sessions[connection].uuid();
        self.claims.note_resumed(session);
        for key in self.claims.keys_of(session) {
            if !claims.iter().any(|claim| claim.id == key.id) {
                self.claims.release(&key);
            }
        }
        for claim in claims {
            if let Err(why) = self.restore_claim(connection, claim.clone(), now) {
                let lost = ClaimLost {
                    id: claim.id.as_str().into(),
                    why: why.refusal(),
                };
                self.connections.push(connection, lost, now);
                if self.sessions[connection].is_listed() {
                    let text = format!(
                        "Your claim {} ended while you were not connected. {why}",
                        claim.id
                    );
                    self.inform_session(connection, &text, now);
                }
            }
        }
        self.review_waiting_claims(now);
    }

    /// A session has left, and may resume until that time.
    pub(super) fn abandon_claims(
        &mut self,
        connection: ConnectionId,
        session: &Session,
        resumes_until: Millis,
    ) {
        self.claims.take_waiters(|it| it.connection == connection);
        self.claims.note_absent(session.uuid(), resumes_until);
    }

    /// Ends the claims and the waits whose time is up.
    pub(in crate::broker) fn review_claims(&mut self, now: Now) {
        if self.claims.deadline().is_some_and(|due| due <= now.steady) {
            self.claims.release_abandoned(now.steady);
            self.review_waiting_claims(now);
        }
    }

    fn restore_claim(
        &mut self,
        connection: ConnectionId,
        claim: FileClaim,
        now: Now,
    ) -> Result<(), Error> {
        let wanted = Wanted::check(self.sessions[connection].uuid(), claim)?;
        if self.claims.get(&wanted.key).is_some() {
            return Ok(());
        }
        match self.claims.obstacles(&wanted).first() {
            Some(obstacle) => Err(obstacle.error(Code::Claimed)),
            None => self.grant_claim(connection, wanted, now).map(drop),
        }
    }

    /// A grant can put a claim in the way of an earlier waiter, so this goes on until there is none.
    pub(super) fn review_waiting_claims(&mut self, now: Now) {
        let mut has_granted = true;
        while std::mem::take(&mut has_granted) {
            self.waits.clear_claim_waits();
            for waiter in self.claims.take_waiters(|_| true) {
                has_granted |= self.decide_claim(waiter, Code::Timeout, now);
            }
        }
    }

    /// Grants a claim, refuses it, or has it wait. `when_late` is the refusal past its deadline. Returns whether it was granted.
    fn decide_claim(&mut self, waiter: Waiter, when_late: Code, now: Now) -> bool {
        let obstacles = self.claims.obstacles(&waiter.wanted);
        let connection = waiter.connection;
        let outcome = match obstacles.first() {
            None => self.grant_claim(connection, waiter.wanted, now),
            Some(first) if waiter.deadline <= now.steady => Err(first.error(when_late)),
            Some(_) => match self.claim_wait(&waiter, &obstacles, now) {
                Ok(wait) => {
                    self.waits.add_claim_wait(connection, wait);
                    self.claims.add_waiter(waiter);
                    return false;
                }
                Err(why) => Err(why),
            },
        };
        let is_granted = outcome.is_ok();
        self.pools.note_change();
        self.answer_team_call(connection, &waiter.request_id, outcome, now);
        is_granted
    }

    /// The edges that a waiting claim adds to the wait graph. Fails if one would close a cycle.
    fn claim_wait(
        &self,
        waiter: &Waiter,
        obstacles: &[Obstacle<'_>],
        now: Now,
    ) -> Result<ClaimWait, Error> {
        self.claims.check_room_to_wait()?;
        let mut holders = Vec::new();
        for obstacle in obstacles {
            if let Some(holder) = self.sessions.find_uuid(obstacle.session) {
                self.check_claim_cycle(waiter.connection, holder, now)?;
            }
            let ClaimHolder { id, name, .. } = obstacle.held.holder.clone();
            let address = Address {
                id: id.into(),
                name: name.map(Into::into),
            };
            holders.push((address, obstacle.path.to_owned()));
        }
        Ok(ClaimWait {
            id: waiter.wanted.key.id.clone(),
            holders,
            since: waiter.since,
        })
    }

    /// The holder hears of it once the store has it. Otherwise the next broker might grant the same files to another.
    fn grant_claim(
        &mut self,
        connection: ConnectionId,
        wanted: Wanted,
        now: Now,
    ) -> Result<Json, Error> {
        let session = self.sessions.acted_for(connection);
        let holder = ClaimHolder {
            id: session.id().to_string(),
            name: session.address().name.as_ref().map(ToString::to_string),
            group: session.group().to_string(),
        };
        let record = self.claims.grant(wanted, |claim| HeldClaim {
            claim,
            holder,
            since: now.unix,
        })?;
        let record = Json::serialized(record);
        if let Some(batch) = self.messages.next_batch() {
            self.connections.stop_until_stored(connection, batch);
        }
        Ok(record)
    }
}
