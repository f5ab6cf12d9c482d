//! The named mailboxes that are pools, and their members. A pool's jobs are the messages in its mailbox.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::connections::{ByConnection, ConnectionId};
use super::mailbox::{IdPrefix, Mailbox, MailboxKey};
use super::stored::{Stored, Write};
use crate::error::{Code, Error};
use crate::time::{Millis, Now, WEEK_MS};
use crate::wire::Text;

/// A job fails when so many members have left without finishing it.
pub const MAX_TRIES: u8 = 3;
const MAX_POOLS: usize = 100;
const MAX_MEMBERS: usize = 256;
const STORE_PREFIX: &str = "pool ";

struct Pool {
    mailbox: Arc<Mailbox>,
    /// The one that has gone longest without a job first.
    members: Vec<ConnectionId>,
    /// When a member last came or went, by the wall clock.
    seen_at: Millis,
}

/// A pool as the store has it. Later releases must go on reading every field.
#[derive(Serialize, Deserialize)]
struct Saved {
    name: String,
    group: String,
    seen: Millis,
}

#[derive(Default)]
pub struct Pools {
    pools: BTreeMap<MailboxKey, Pool>,
    /// A session is in one pool at most.
    by_member: ByConnection<MailboxKey>,
    /// Whether a job may have come, or a member may have become free.
    has_changed: bool,
    writes: Vec<Write>,
}

impl Pools {
    /// Forgets the pools that have been unused for a week.
    pub fn new(stored: &Stored, has_jobs: impl Fn(&Mailbox) -> bool, now: Now) -> Self {
        let mut pools = Self::default();
        for Saved { name, group, seen } in stored.team_entries(STORE_PREFIX) {
            let pool = Pool {
                mailbox: Mailbox::named(name.into(), group.into()),
                members: Vec::new(),
                seen_at: seen,
            };
            pools.pools.insert(pool.mailbox.key(), pool);
        }
        pools.forget_unused(now.unix.saturating_sub(WEEK_MS), has_jobs);
        pools
    }

    pub fn is_pool(&self, mailbox: &Mailbox) -> bool {
        self.pools.contains_key(&mailbox.key())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.pools.values().map(|pool| &pool.mailbox)
    }

    pub fn named(&self, name: &Text<'_>, group: &Text<'_>) -> Option<&Arc<Mailbox>> {
        if self.pools.is_empty() {
            return None;
        }
        let (_, pool) = self.pools.range(MailboxKey::all_of(name, group)).next()?;
        Some(&pool.mailbox)
    }

    /// The pool that has this id, or whose consumers have such ids.
    pub fn with_id(&self, id: &Text<'_>) -> Option<&Arc<Mailbox>> {
        let prefix = IdPrefix::of(id)?;
        self.all().find(|pool| pool.prefix() == Some(prefix))
    }

    pub fn members(&self, pool: &Mailbox) -> &[ConnectionId] {
        self.pools.get(&pool.key()).map_or(&[], |it| &it.members)
    }

    pub fn of_member(&self, member: ConnectionId) -> Option<&Arc<Mailbox>> {
        Some(&self.pools[self.by_member.get(member)?].mailbox)
    }

    /// Makes the mailbox a pool if it is none. The session leaves the pool that it was in.
    pub fn join(
        &mut self,
        member: ConnectionId,
        mailbox: Arc<Mailbox>,
        has_jobs: impl Fn(&Mailbox) -> bool,
        now: Now,
    ) -> Result<(), Error> {
        let key = mailbox.key();
        if self.by_member.get(member) == Some(&key) {
            return Ok(());
        }
        if self.members(&mailbox).len() >= MAX_MEMBERS {
            let limit = format!("A pool can have {MAX_MEMBERS} members at most");
            return Err(Code::TooLarge.error(limit));
        }
        if !self.is_pool(&mailbox) && self.pools.len() >= MAX_POOLS {
            self.forget_unused(Millis::MAX, has_jobs);
            if self.pools.len() >= MAX_POOLS {
                let limit = format!("At most {MAX_POOLS} pools can have members or jobs");
                return Err(Code::TooLarge.error(limit));
            }
        }
        self.leave(member, now);
        let pool = self.pools.entry(key).or_insert(Pool {
            mailbox,
            members: Vec::new(),
            seen_at: 0,
        });
        pool.members.push(member);
        pool.seen_at = now.unix;
        self.writes.push(saving(pool));
        self.by_member.insert(member, key);
        self.has_changed = true;
        Ok(())
    }

    pub fn leave(&mut self, member: ConnectionId, now: Now) {
        if let Some(key) = self.by_member.remove(member)
            && let Some(pool) = self.pools.get_mut(&key)
        {
            pool.members.retain(|&other| other != member);
            pool.seen_at = now.unix;
            self.writes.push(saving(pool));
        }
    }

    /// Makes a pool that has no members an ordinary named mailbox.
    pub fn forget(&mut self, mailbox: &Mailbox) {
        if let Some(pool) = self.pools.remove(&mailbox.key()) {
            debug_assert!(pool.members.is_empty());
            self.writes
                .push(Write::DeleteTeamEntry(store_key(&pool.mailbox)));
        }
    }

    /// The member has been given a job, so the others come before it.
    pub fn note_assigned(&mut self, member: ConnectionId) {
        if let Some(key) = self.by_member.get(member)
            && let Some(pool) = self.pools.get_mut(key)
        {
            pool.members.retain(|&other| other != member);
            pool.members.push(member);
        }
    }

    pub fn note_change(&mut self) {
        self.has_changed = !self.pools.is_empty();
    }

    /// Whether [`Self::note_change`] has been called since the last time.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// Has the next batch put every pool in a new store.
    pub fn save_all(&mut self) {
        self.writes.extend(self.pools.values().map(saving));
    }

    fn forget_unused(&mut self, since: Millis, has_jobs: impl Fn(&Mailbox) -> bool) {
        let is_unused = |pool: &&Pool| {
            pool.members.is_empty() && pool.seen_at < since && !has_jobs(&pool.mailbox)
        };
        let unused = self.pools.values().filter(is_unused);
        for mailbox in unused.map(|it| Arc::clone(&it.mailbox)).collect::<Vec<_>>() {
            self.forget(&mailbox);
        }
    }
}

fn store_key(pool: &Mailbox) -> String {
    format!("{STORE_PREFIX}{}", pool.address().id)
}

fn saving(pool: &Pool) -> Write {
    let saved = Saved {
        name: pool.mailbox.address().label().to_string(),
        group: pool.mailbox.group().to_string(),
        seen: pool.seen_at,
    };
    Write::team_entry(store_key(&pool.mailbox), &saved)
}
