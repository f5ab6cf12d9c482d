//! Giving a pool's jobs to its free members, one at a time.
//!
//! A job stays in its pool's mailbox until it is done, also once it is read. So if its member leaves, it is requeued as
//! any unread message is.

use std::sync::Arc;

use uuid::Uuid;

use crate::address::presence::{Activity, is_free};
use crate::address::target::{EVERYONE, name_key};
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::mailbox::Mailbox;
use crate::broker::messages::{Asker, Audience, Kind, Record, RecordId};
use crate::broker::pools::MAX_TRIES;
use crate::broker::sessions::Role;
use crate::broker::waits::Ask;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::{PoolName, State};
use crate::wire::record::Priority;
use crate::wire::write::Json;
use crate::wire::{LimitError, Text};

const MAX_NAME_BYTES: usize = 256;
/// An agent that reads a job while it is idle has this long to say that it is busy with it.
const TURN_START_MS: Millis = 2000;

impl Broker {
    /// Without a name, the session leaves its pool. It still finishes the job that it has.
    pub(super) fn join_pool(
        &mut self,
        member: ConnectionId,
        name: Option<&str>,
        now: Now,
    ) -> Result<Json, Error> {
        let Some(name) = name else {
            self.pools.leave(member, now);
            return Ok(Json::serialized(&()));
        };
        let pool = PoolName {
            name: Text::from(name).trim().to_string(),
            group: self.sessions[member].group().to_string(),
        };
        self.add_member(member, &pool, now)?;
        Ok(Json::serialized(&pool))
    }

    pub(super) fn rejoin_pool(&mut self, member: ConnectionId, pool: &PoolName, now: Now) {
        if let Err(why) = self.add_member(member, pool, now) {
            let text = format!("You are no longer in the pool {:?}. {why}", pool.name);
            self.inform_session(member, &text, now);
        }
    }

    /// A listed consumer takes over the mailbox of a pool that has no members.
    pub(super) fn take_over_pool(&mut self, mailbox: &Mailbox) -> Result<(), Error> {
        if !self.pools.members(mailbox).is_empty() {
            let problem = "is a pool. Join it, or choose another name";
            return Err(mailbox.address().error(Code::IdInUse, problem));
        }
        self.pools.forget(mailbox);
        Ok(())
    }

    pub(super) fn is_job(&self, record: &Record) -> bool {
        record.audience == Audience::Pool && self.pools.is_pool(&record.to.mailbox)
    }

    /// The member that an ask waits for, if its job counts as done and goes to no other. That happens when the asker is
    /// without its connection for a moment.
    pub(super) fn last_member_asked(&self, ask: &Ask) -> Option<Uuid> {
        let job = self.messages.find(ask.sent())?;
        match (job.audience, &job.unread, job.state) {
            (Audience::Pool, None, State::Read) => job.holder,
            _ => None,
        }
    }

    /// Whether that member has left.
    pub(super) fn is_job_abandoned(&self, ask: &Ask) -> bool {
        self.last_member_asked(ask)
            .is_some_and(|member| self.sessions.find_uuid(member).is_none())
    }

    pub(super) fn assign_all_jobs(&mut self, now: Now) {
        let with_jobs = self.pools.all().filter(|it| self.messages.count(it) > 0);
        for pool in with_jobs.cloned().collect::<Vec<_>>() {
            self.assign_jobs(&pool, now);
        }
    }

    pub(super) fn assign_jobs(&mut self, pool: &Mailbox, now: Now) {
        let resumed = self.jobs_of_resumed(pool);
        for &(id, member) in &resumed {
            self.return_job(id, member, now);
        }
        for member in self.pools.members(pool).to_vec() {
            if self.is_free_member(member, pool, now)
                && !resumed.iter().any(|&(_, holder)| holder == member)
                && let Some(id) = self.next_job(pool, member, now)
            {
                self.messages.note_try(id);
                self.deliver(id, member, now);
                self.pools.note_assigned(member);
            }
        }
    }

    /// The status of a member that is catching up may be out of date.
    pub(in crate::broker) fn is_free_member(
        &self,
        member: ConnectionId,
        pool: &Mailbox,
        now: Now,
    ) -> bool {
        let session = &self.sessions[member];
        session.group() == pool.group()
            && is_free(session.status())
            && !self.recovery.is_catching_up(member)
            && self.job_of(member).is_none()
            && !self.waits.is_blocked(member, now)
    }

    pub(in crate::broker) fn job_of(&self, member: ConnectionId) -> Option<&Record> {
        self.messages.unacked(member).find(|it| self.is_job(it))
    }

    /// A member says that it has read an unfinished job.
    pub(super) fn note_job_read(&mut self, id: RecordId, member: ConnectionId, now: Now) {
        let session = &self.sessions[member];
        let activity = Activity::of(session.status());
        let Some(job) = self.messages.get(id) else {
            return;
        };
        if job.holder != Some(session.uuid()) {
            return;
        }
        if job.waiting().is_some() {
            self.attach(id, member, now);
        }
        self.messages.note_job_read(id, now);
        if activity == Activity::Idle {
            self.messages.review_by(id, now.steady + TURN_START_MS);
        } else {
            self.finish_if_done(id, now);
        }
    }

    /// A job was to end unread, but its member has started.
    pub(super) fn leave_job_with_member(&mut self, id: RecordId, now: Now) {
        self.messages.note_last_try(id, now);
        let has_stopped = |job: &Record| job.kind == Kind::Ask(Asker::HasStopped);
        if self.messages.get(id).is_some_and(has_stopped) {
            self.tell_ask_ended(id, now);
        }
    }

    /// A job that is no open ask is done once its member has read it and is not busy.
    pub(super) fn finish_if_done(&mut self, id: RecordId, now: Now) {
        if let Some(job) = self.messages.get(id)
            && job.unread.as_ref().is_some_and(|it| it.is_job_read)
            && !job.may_be_awaited()
            && let Some(member) = job.connection()
            && !Activity::of(self.sessions[member].status()).is_busy()
        {
            self.messages.finish(id, State::Read, None, now);
        }
    }

    fn add_member(&mut self, member: ConnectionId, pool: &PoolName, now: Now) -> Result<(), Error> {
        LimitError::check_size("Pool name", pool.name.len(), MAX_NAME_BYTES)?;
        let mailbox = Mailbox::named(pool.name.clone().into(), pool.group.clone().into());
        let name = mailbox.address().label();
        if !mailbox.can_be_remembered() || mailbox.is_human() || name_key(name) == *EVERYONE {
            return Err(Code::InvalidArgument.error(format!("A pool cannot be called {name:?}")));
        }
        if !self.settings.holds_mail() {
            return Err(Code::Refused.error("A pool needs mail, which config.json has turned off"));
        }
        if !matches!(
            self.sessions[member].role(),
            Role::Agent | Role::Consumer { .. }
        ) {
            return Err(Code::Refused.error("This kind of session cannot join a pool"));
        }
        let namesake = self.sessions.resolve(name, mailbox.group(), &[], false);
        if !namesake.is_err_and(|it| it.code() == Code::NotFound) {
            let problem = "is the name of a connected session. Give the pool another";
            return Err(mailbox.address().error(Code::IdInUse, problem));
        }
        let has_jobs = |pool: &Mailbox| self.messages.count(pool) > 0;
        self.pools.join(member, Arc::clone(&mailbox), has_jobs, now)
    }

    /// The jobs that wait, though the member that had them is back.
    fn jobs_of_resumed(&self, pool: &Mailbox) -> Vec<(RecordId, ConnectionId)> {
        let jobs = self.messages.queue(pool);
        jobs.filter(|job| {
            job.waiting()
                .is_some_and(|it| it.tries > 0 && !it.is_returned)
        })
        .filter_map(|job| Some((job.id, self.sessions.find_uuid(job.holder?)?)))
        .collect()
    }

    /// A member drops a job that it has had, and says again how far it is. It may have forgotten one that it read long ago.
    fn return_job(&mut self, id: RecordId, member: ConnectionId, now: Now) {
        let Some(job) = self.messages.get(id) else {
            return;
        };
        let Some(unread) = job.waiting() else { return };
        if unread.ending.is_some() {
            self.attach(id, member, now);
            self.send_withdrawal(member, id, now);
        } else if unread.is_job_read {
            self.note_job_read(id, member, now);
        } else if self.deliverable([job].into_iter(), member, now).count() > 0 {
            self.deliver(id, member, now);
        }
    }

    /// Urgent jobs come first, and then the oldest. No member gets a job of its own.
    fn next_job(&self, pool: &Mailbox, member: ConnectionId, now: Now) -> Option<RecordId> {
        let own = self.sessions[member].sender_key();
        let is_open = |job: &&Record| {
            let is_kept = job
                .holder
                .is_some_and(|it| self.sessions.find_uuid(it).is_some());
            job.waiting()
                .is_some_and(|it| it.tries < MAX_TRIES && (it.is_returned || !is_kept))
                && !job.is_last_try()
                && !job.awaits_holder(now)
                && job.dedup_key.sender != own
        };
        let jobs = self.deliverable(self.messages.queue(pool), member, now);
        let next = jobs
            .filter(is_open)
            .min_by_key(|job| job.priority != Priority::Urgent)?;
        Some(next.id)
    }
}
