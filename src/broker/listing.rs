//! The detailed list that `intercom list` shows: sessions with their waits and their mail.

use super::connections::{ConnectionId, Connections, Dialect};
use super::mailbox::Mailbox;
use super::messages::{Audience, Messages, Record, WRITE_BEHIND_MS};
use super::mirror::Mirror;
use super::pools::Pools;
use super::sessions::{Role, Sessions};
use super::waits::WaitGraph;
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{ClientKind, Details, ListedJob, ListedMember, ListedPool, State};
use crate::wire::write::Json;

/// What one session is shown. This reads several parts, and changes none.
pub struct DetailedList<'a> {
    pub connections: &'a Connections,
    pub sessions: &'a Sessions,
    pub waits: &'a WaitGraph,
    pub messages: &'a Messages,
    pub mirror: &'a Mirror,
    pub pools: &'a Pools,
    /// Whether a member of this pool would be given a job now.
    pub is_free: &'a dyn Fn(ConnectionId, &Mailbox) -> bool,
    pub viewer: ConnectionId,
    pub now: Now,
}

impl DetailedList<'_> {
    /// The rows of one group, or of all: the sessions in order of registration, then the pools, then the mailboxes that
    /// have mail and nobody to take it.
    pub fn rows(&self, group: Option<&Text<'_>>) -> Vec<Json> {
        let is_wanted = |other: &Text<'_>| group.is_none_or(|group| group == other);
        let sessions = self.sessions.in_order().into_iter();
        let mut rows: Vec<_> = sessions
            .filter(|&connection| is_wanted(self.sessions[connection].group()))
            .filter_map(|connection| self.session_row(connection))
            .collect();
        let pools = self.pools.all().filter(|pool| is_wanted(pool.group()));
        rows.extend(pools.filter_map(|pool| self.pool_row(pool)));
        let oldest = self.messages.firsts();
        rows.extend(
            oldest
                .filter(|oldest| is_wanted(oldest.to.mailbox.group()))
                .filter_map(|oldest| self.mailbox_row(oldest)),
        );
        rows
    }

    fn session_row(&self, connection: ConnectionId) -> Option<Json> {
        let session = &self.sessions[connection];
        let waits_for = self.waits.listed(connection, self.now);
        let is_shown = match session.role() {
            // The mirror follows the group of every session, a command's too.
            _ if self.mirror.session() == Some(self.viewer) => connection != self.viewer,
            Role::Bridge => true,
            // A bridge publishes what it is shown, and must not publish another machine's sessions.
            Role::Proxy { .. } if *self.sessions[self.viewer].role() == Role::Bridge => false,
            role => role.is_listed() || !waits_for.is_empty(),
        };
        if !is_shown {
            return None;
        }
        let mut held_mail = 0;
        let mut oldest = self
            .messages
            .unacked(connection)
            .filter(|record| is_unread(record, self.now))
            .min_by_key(|record| record.id);
        if let Some(mailbox) = session.role().listed_mailbox() {
            held_mail = self.messages.count(mailbox);
            oldest = self
                .messages
                .queue(mailbox)
                .find(|record| record.state != State::Read);
        }
        let details = Details {
            is_connected: true,
            is_listed: session.is_listed(),
            client: Some(self.client_of(connection)),
            held_mail: held_mail as u64,
            oldest_unread_ms: oldest.map(|record| age(record, self.now)),
            waits_for,
            pool: None,
        };
        Some(details.added_to(session.record()))
    }

    fn mailbox_row(&self, oldest: &Record) -> Option<Json> {
        let mailbox = &oldest.to.mailbox;
        let is_there = self.sessions.listed_consumer(mailbox).is_some()
            || self.sessions.find(&mailbox.address().id).is_some();
        if is_there || mailbox.is_transient() || self.pools.is_pool(mailbox) {
            return None;
        }
        let details = Details {
            is_connected: false,
            is_listed: false,
            client: None,
            held_mail: self.messages.count(mailbox) as u64,
            oldest_unread_ms: Some(age(oldest, self.now)),
            waits_for: Vec::new(),
            pool: None,
        };
        Some(details.added_to(&mailbox.placeholder_session()))
    }

    fn pool_row(&self, pool: &Mailbox) -> Option<Json> {
        let mut members = self.pools.members(pool).to_vec();
        if members.is_empty() && self.messages.count(pool) == 0 {
            return None;
        }
        members.sort();
        let waiting = || {
            self.messages
                .queue(pool)
                .filter(|job| job.waiting().is_some())
        };
        let count = waiting().count() as u64;
        let details = Details {
            is_connected: false,
            is_listed: false,
            client: None,
            held_mail: count,
            oldest_unread_ms: waiting().next().map(|job| age(job, self.now)),
            waits_for: Vec::new(),
            pool: Some(ListedPool {
                waiting: count,
                members: members.iter().map(|&it| self.member(it, pool)).collect(),
            }),
        };
        Some(details.added_to(&pool.placeholder_session()))
    }

    fn member(&self, connection: ConnectionId, pool: &Mailbox) -> ListedMember {
        let session = &self.sessions[connection];
        let mut unacked = self.messages.unacked(connection);
        let job = unacked.find(|it| it.audience == Audience::Pool);
        ListedMember {
            id: session.id().to_string(),
            name: session.name_in_pool(pool).to_string(),
            free: (self.is_free)(connection, pool),
            job: job.map(|job| ListedJob {
                id: job.message_id.to_string(),
                from: job.from.address.label().to_string(),
                running_ms: self.now.unix.saturating_sub(job.at.delivered),
            }),
        }
    }

    fn client_of(&self, connection: ConnectionId) -> ClientKind {
        match self.connections.dialect(connection) {
            _ if self.mirror.is_mirrored(connection) => ClientKind::Mirrored,
            Dialect::Native => ClientKind::Native,
            Dialect::Reference => ClientKind::Reference,
            Dialect::Pi => ClientKind::Pi,
        }
    }
}

/// A message that has only just been delivered may have been read, with its receipt still to come.
fn is_unread(record: &Record, now: Now) -> bool {
    record.state != State::Read && age(record, now) > WRITE_BEHIND_MS
}

fn age(record: &Record, now: Now) -> Millis {
    now.unix.saturating_sub(record.at.accepted)
}
