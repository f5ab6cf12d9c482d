//! Getting the messages that wait in a mailbox to a session, and back if it leaves without reading them.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::mailbox::{Mailbox, Party};
use crate::broker::messages::Record;
use crate::broker::resolve::KnownMailboxes;
use crate::broker::sessions::{Role, Session};
use crate::time::{Millis, Now};

impl Broker {
    /// A session has registered, or taken another name or group.
    pub(super) fn deliver_held_mail(&mut self, connection: ConnectionId, now: Now) {
        self.connections.unpark();
        let session = &self.sessions[connection];
        if let Some(mailbox) = self.mailbox_to_remember(session, now) {
            self.mailboxes.remember(mailbox, now);
        }
        match session.role() {
            Role::Consumer { mailbox, .. } => {
                let mailbox = Arc::clone(mailbox);
                self.deliver_to_resumed(connection, now);
                self.tell_consumers(&mailbox, None, now);
            }
            Role::Agent => self.deliver_to_agent(connection, now),
            Role::Command => self.deliver_to_resumed(connection, now),
            Role::Companion { .. } | Role::Bridge | Role::Proxy { .. } => {}
        }
    }

    /// Delivers or announces what waits for a recipient, if somebody is there for it.
    pub(super) fn offer(&mut self, to: &Party, now: Now) {
        if to.mailbox.is_named() {
            return self.tell_consumers(&to.mailbox, None, now);
        }
        if let Some(agent) = self.agent_for(to) {
            self.deliver_to_agent(agent, now);
        }
    }

    /// The live agent that takes a recipient's mail: that very session, or else one with its mailbox.
    pub(super) fn agent_for(&self, to: &Party) -> Option<ConnectionId> {
        match self.sessions.find(&to.address.id) {
            Some(same) if self.sessions[same].party().mailbox.key() == to.mailbox.key() => {
                Some(same)
            }
            _ => self.sessions.agent_of(&to.mailbox),
        }
    }

    /// A session has left, and may resume until that time. What it has not read waits again.
    pub(super) fn requeue_mail_of(
        &mut self,
        connection: ConnectionId,
        session: &Session,
        resumes_until: Millis,
        now: Now,
    ) {
        if let Some(mailbox) = self.mailbox_to_remember(session, now) {
            self.mailboxes.remember(mailbox, now);
        }
        let mut unread: Vec<_> = self
            .messages
            .unacked(connection)
            .map(|record| record.id)
            .collect();
        unread.sort();
        let to = match session.role() {
            Role::Agent => Arc::clone(session.party()),
            _ => Party::of(Arc::clone(&session.party().mailbox)),
        };
        for &id in &unread {
            self.messages
                .requeue(id, Some(Arc::clone(&to)), resumes_until, now);
        }
        // What has outlived its time while a consumer was listed expires, unless that comes back.
        if let Some(mailbox) = session.role().listed_mailbox() {
            for id in self
                .messages
                .queue(mailbox)
                .map(|record| record.id)
                .collect::<Vec<_>>()
            {
                self.messages.review_by(id, resumes_until);
            }
        }
        if !unread.is_empty() {
            self.pools.note_change();
            self.offer(&to, now);
        }
    }

    /// A command that only looks at a name's mail must not take the name from whoever has it.
    fn mailbox_to_remember<'a>(&self, session: &'a Session, now: Now) -> Option<&'a Arc<Mailbox>> {
        let mailbox = session.mailbox()?;
        let known = KnownMailboxes {
            settings: &self.settings,
            mailboxes: &self.mailboxes,
            messages: &self.messages,
            now,
        };
        let is_own = |record: &Record| record.dedup_key.sender == session.sender_key();
        let only_looks = mailbox.is_named()
            && !session.is_listed()
            && known.would_rival(mailbox)
            && !self.messages.all().any(is_own);
        (!only_looks).then_some(mailbox)
    }

    fn deliver_to_agent(&mut self, agent: ConnectionId, now: Now) {
        let session = &self.sessions[agent];
        let party = session.party();
        let mut records: Vec<&Record> = self.messages.queue(&party.mailbox).collect();
        if let Some(name) = &party.address.name {
            let unseen = Mailbox::named(name.clone(), party.group.clone());
            records.extend(
                self.messages
                    .queue(&unseen)
                    .filter(|it| it.waiting().is_some_and(|unread| unread.is_for_anyone)),
            );
        }
        // pi keeps its id when it comes back under another name, and so does a session that resumes.
        if self.connections.is_pi(agent) || self.recovery.is_catching_up(agent) {
            let is_own = |record: &&Record| {
                record.to.address.id == party.address.id && record.to.group == party.group
            };
            records.extend(self.messages.queued().filter(is_own));
        }
        records.sort_by_key(|record| record.id);
        records.dedup_by_key(|record| record.id);
        // After a crash, a namesake that lives on keeps what it had.
        if self.recovery.has_resumed(agent) {
            records.retain(|record| {
                record.holder == Some(session.uuid()) || !record.awaits_holder(now)
            });
        }
        let ids: Vec<_> = self
            .deliverable(records.into_iter(), agent, now)
            .map(|record| record.id)
            .collect();
        self.withdraw_from_resumed(agent, now);
        for id in ids {
            self.deliver(id, agent, now);
        }
    }

    /// An unlisted session or a consumer gets again, without fetching, what it had when it lost its connection.
    fn deliver_to_resumed(&mut self, connection: ConnectionId, now: Now) {
        if !self.recovery.has_resumed(connection) {
            return;
        }
        let session = &self.sessions[connection];
        let is_own =
            |record: &&Record| record.holder == Some(session.uuid()) && !self.is_job(record);
        let own = self.messages.queue(&session.party().mailbox).filter(is_own);
        let ids: Vec<_> = self
            .deliverable(own, connection, now)
            .map(|record| record.id)
            .collect();
        self.withdraw_from_resumed(connection, now);
        for id in ids {
            self.deliver(id, connection, now);
        }
    }

    /// Passes on the withdrawals that came while a session was without its connection.
    fn withdraw_from_resumed(&mut self, connection: ConnectionId, now: Now) {
        let session = &self.sessions[connection];
        let is_ending = |record: &&Record| {
            record.holder == Some(session.uuid())
                && record
                    .waiting()
                    .is_some_and(|unread| unread.ending.is_some())
        };
        let ids: Vec<_> = self
            .messages
            .queue(&session.party().mailbox)
            .filter(is_ending)
            .map(|record| record.id)
            .collect();
        for id in ids {
            self.attach(id, connection, now);
            self.send_withdrawal(connection, id, now);
        }
    }
}
