//! Who has claimed which files, and who waits for them. No two sessions hold claims that overlap.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::connections::ConnectionId;
use super::stored::{Stored, Write};
use crate::address::glob::Glob;
use crate::address::target::label;
use crate::error::{Code, Error};
use crate::time::Millis;
use crate::wire::frames::{FileClaim, HeldClaim};
use crate::wire::{KIB, LimitError};

/// The most paths in all held claims together.
const MAX_HELD_PATHS: usize = 50_000;
const MAX_WAITING: usize = 500;
const MAX_ID_BYTES: usize = 64;
const MAX_REASON_BYTES: usize = KIB;
const STORE_PREFIX: &str = "claim ";

/// The holder's session, and the id that it gave the claim.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimKey {
    pub session: Uuid,
    pub id: String,
}

impl ClaimKey {
    fn in_store(&self) -> String {
        format!("{STORE_PREFIX}{} {}", self.session, self.id)
    }
}

/// A claim that has passed its checks.
pub struct Wanted {
    pub key: ClaimKey,
    pub claim: FileClaim,
    globs: Vec<Glob>,
}

impl Wanted {
    pub fn check(session: Uuid, claim: FileClaim) -> Result<Self, Error> {
        LimitError::check_size("Claim id", claim.id.len(), MAX_ID_BYTES)?;
        LimitError::check_size("Reason", claim.reason.len(), MAX_REASON_BYTES)?;
        Ok(Self {
            key: ClaimKey {
                session,
                id: claim.id.clone(),
            },
            globs: Glob::parse_all(&claim.paths)?,
            claim,
        })
    }
}

/// A call that waits for its claim.
pub struct Waiter {
    pub wanted: Wanted,
    pub connection: ConnectionId,
    pub request_id: String,
    pub since: Millis,
    pub deadline: Millis,
}

/// One path of a claim that is in the way.
#[derive(Clone, Copy)]
pub struct Obstacle<'a> {
    pub session: Uuid,
    pub held: &'a HeldClaim,
    pub path: &'a str,
}

impl Obstacle<'_> {
    pub fn error(&self, code: Code) -> Error {
        let HeldClaim { claim, holder, .. } = self.held;
        let holder = label(holder.name.as_deref(), &holder.id);
        let mut text = format!("{:?} is claimed by {holder:?}", self.path);
        if !claim.reason.is_empty() {
            text += &format!(", for the reason {:?}", claim.reason);
        }
        code.error(text)
    }
}

struct Held {
    record: HeldClaim,
    globs: Vec<Glob>,
}

/// A claim as the store has it. Later releases must go on reading every field.
#[derive(Serialize, Deserialize)]
struct Saved {
    session: String,
    #[serde(flatten)]
    record: HeldClaim,
}

#[derive(Default)]
pub struct Claims {
    held: BTreeMap<ClaimKey, Held>,
    /// The held paths by [`Glob::fixed`], each as its claim and its place there. No set is empty.
    index: BTreeMap<String, BTreeSet<(ClaimKey, usize)>>,
    held_paths: usize,
    /// The holders that are without a connection, and until when each may resume.
    absent: BTreeMap<Uuid, Millis>,
    /// The oldest first.
    waiting: VecDeque<Waiter>,
    /// `None` if there is no store.
    writes: Option<Vec<Write>>,
}

impl Claims {
    /// The holders of the stored claims may resume until `resumes_until`.
    pub fn new(stored: &Stored, has_store: bool, resumes_until: Millis) -> Self {
        let mut claims = Self::default();
        for Saved { session, record } in stored.team_entries(STORE_PREFIX) {
            if let Ok(session) = session.parse()
                && let Ok(wanted) = Wanted::check(session, record.claim.clone())
            {
                claims.insert(wanted.key, record, wanted.globs);
                claims.absent.insert(session, resumes_until);
            }
        }
        if has_store {
            claims.writes = Some(Vec::new());
        }
        claims
    }

    pub fn get(&self, key: &ClaimKey) -> Option<&HeldClaim> {
        Some(&self.held.get(key)?.record)
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &HeldClaim> {
        self.held.values().map(|held| &held.record)
    }

    /// What other sessions hold of these files: one path for each such session.
    pub fn obstacles(&self, wanted: &Wanted) -> Vec<Obstacle<'_>> {
        let mut by_session = BTreeMap::new();
        for glob in &wanted.globs {
            for obstacle in self.overlapping(glob) {
                by_session.entry(obstacle.session).or_insert(obstacle);
            }
        }
        by_session.remove(&wanted.key.session);
        by_session.into_values().collect()
    }

    /// The held paths that overlap this one. Only those around it and inside it are looked at.
    pub fn overlapping<'a>(&'a self, glob: &Glob) -> impl Iterator<Item = Obstacle<'a>> {
        let fixed = glob.fixed();
        let around = fixed
            .match_indices('/')
            .filter_map(|(end, _)| self.index.get(&fixed[..=end]));
        let inside = self
            .index
            .range::<str, _>((Bound::Excluded(fixed), Bound::Unbounded))
            .take_while(move |(other, _)| other.starts_with(fixed))
            .map(|(_, paths)| paths);
        around.chain(inside).flatten().filter_map(|(key, place)| {
            let Held { record, globs } = &self.held[key];
            if !globs[*place].overlaps(glob) {
                return None;
            }
            Some(Obstacle {
                session: key.session,
                held: record,
                path: &record.claim.paths[*place],
            })
        })
    }

    /// Grants a claim that has no obstacles. `record` makes what others are told of it.
    pub fn grant(
        &mut self,
        wanted: Wanted,
        record: impl FnOnce(FileClaim) -> HeldClaim,
    ) -> Result<&HeldClaim, Error> {
        if self.held_paths + wanted.globs.len() > MAX_HELD_PATHS {
            let limit = format!("All claims together can have {MAX_HELD_PATHS} paths at most");
            return Err(Code::TooLarge.error(limit));
        }
        let key = wanted.key;
        self.release(&key);
        self.insert(key.clone(), record(wanted.claim), wanted.globs);
        self.save(&key);
        Ok(&self.held[&key].record)
    }

    pub fn release(&mut self, key: &ClaimKey) {
        let Some(Held { globs, .. }) = self.held.remove(key) else {
            return;
        };
        self.held_paths -= globs.len();
        for (place, glob) in globs.iter().enumerate() {
            let paths = self.index.get_mut(glob.fixed()).expect("it is indexed");
            paths.remove(&(key.clone(), place));
            if paths.is_empty() {
                self.index.remove(glob.fixed());
            }
        }
        if let Some(writes) = &mut self.writes {
            writes.push(Write::DeleteTeamEntry(key.in_store()));
        }
    }

    pub fn keys_of(&self, session: Uuid) -> Vec<ClaimKey> {
        let id = String::new();
        let from_first = self.held.range(ClaimKey { session, id }..);
        let keys = from_first.map(|(key, _)| key);
        keys.take_while(|key| key.session == session)
            .cloned()
            .collect()
    }

    /// A session has left. Its claims stay until then, in case it resumes.
    pub fn note_absent(&mut self, session: Uuid, resumes_until: Millis) {
        if !self.keys_of(session).is_empty() {
            self.absent.insert(session, resumes_until);
        }
    }

    /// All absent holders may resume until this time.
    pub fn await_resumes(&mut self, resumes_until: Millis) {
        for until in self.absent.values_mut() {
            *until = resumes_until;
        }
    }

    pub fn note_resumed(&mut self, session: Uuid) {
        self.absent.remove(&session);
    }

    /// Ends the claims of the holders that have not resumed in time.
    pub fn release_abandoned(&mut self, now: Millis) {
        let gone = self.absent.extract_if(.., |_, until| *until <= now);
        for (session, _) in gone.collect::<Vec<_>>() {
            for key in self.keys_of(session) {
                self.release(&key);
            }
        }
    }

    pub fn check_room_to_wait(&self) -> Result<(), Error> {
        if self.waiting.len() >= MAX_WAITING {
            let limit = format!("At most {MAX_WAITING} claims can wait");
            return Err(Code::TooLarge.error(limit));
        }
        Ok(())
    }

    pub fn add_waiter(&mut self, waiter: Waiter) {
        self.waiting.push_back(waiter);
    }

    /// Takes out the waiters that pass the test, the oldest first.
    pub fn take_waiters(&mut self, test: impl Fn(&Waiter) -> bool) -> VecDeque<Waiter> {
        let (taken, left) = self.waiting.drain(..).partition(test);
        self.waiting = left;
        taken
    }

    /// When a wait, or an absent holder's claim, next ends.
    pub fn deadline(&self) -> Option<Millis> {
        let waits = self.waiting.iter().map(|waiter| waiter.deadline);
        waits.chain(self.absent.values().copied()).min()
    }

    pub fn has_writes(&self) -> bool {
        self.writes.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        self.writes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Has the next batch put every claim in a new store.
    pub fn save_all(&mut self) {
        for key in self.held.keys().cloned().collect::<Vec<_>>() {
            self.save(&key);
        }
    }

    fn save(&mut self, key: &ClaimKey) {
        if let Some(writes) = &mut self.writes {
            let saved = Saved {
                session: key.session.to_string(),
                record: self.held[key].record.clone(),
            };
            writes.push(Write::team_entry(key.in_store(), &saved));
        }
    }

    fn insert(&mut self, key: ClaimKey, record: HeldClaim, globs: Vec<Glob>) {
        self.held_paths += globs.len();
        for (place, glob) in globs.iter().enumerate() {
            let paths = self.index.entry(glob.fixed().into()).or_default();
            paths.insert((key.clone(), place));
        }
        self.held.insert(key, Held { record, globs });
    }
}
