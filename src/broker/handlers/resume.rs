//! Restoring what a session brings back, and following its replay.

use std::collections::BTreeSet;

use crate::address::presence::Presence;
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::sessions::Role;
use crate::error::Error;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{GroupChanged, Replay, Resume};

impl Broker {
    pub(super) fn resume(&mut self, connection: ConnectionId, resume: &Resume<'_>, now: Now) {
        let uuid = self.sessions[connection].uuid();
        let was_missed = self.recovery.resume(connection, uuid, now);
        // A session that came through the same crash never saw this one leave.
        let members = self
            .sessions
            .local_members(self.sessions[connection].group());
        let unaware: BTreeSet<_> = members
            .filter(|&member| self.recovery.has_resumed(member))
            .collect();
        self.announce_join(
            connection,
            |member| was_missed || !unaware.contains(&member),
            now,
        );

        // No departure is reported of a session that has died with the last broker.
        if *self.sessions[connection].role() == Role::Bridge {
            self.connections.notify(connection, GroupChanged, now);
        }

        for grant in &resume.grants {
            self.restore_grant(connection, grant, now);
        }
        for message_id in &resume.reply_permits {
            self.permit_reply(connection, message_id, now);
        }
        self.restore_team(connection, &resume.team, now);
        for ask in &resume.asks {
            let to = Address {
                id: ask.to.owned(),
                name: ask.name.as_ref().map(Text::owned),
            };
            self.open_ask(connection, &ask.id, to, ask.wait, now);
        }
        for sender in self.receipts.senders_to(uuid) {
            self.tell_peer_back(sender, uuid, now);
        }
    }

    pub(super) fn start_replay(
        &mut self,
        connection: ConnectionId,
        replay: Replay<'_>,
        now: Now,
    ) -> Result<(), Error> {
        self.recovery.start_replay(connection);
        // A presence update gets no answer, so the client cannot know which of them were ignored.
        let presence = Presence::check(replay.0)?;
        let session = &self.sessions[connection];
        if !session.has(&presence) {
            let change = session.prepare(presence, now.unix)?;
            self.apply_presence(connection, change, now);
        }
        Ok(())
    }

    pub(super) fn caught_up(&mut self, connection: ConnectionId, now: Now) {
        if self.recovery.finish_catching_up(connection) {
            self.withdraw_unclaimed_asks(connection, now);
            self.break_cycles_through(connection, now);
            self.review_waiting_claims(now);
            self.pools.note_change();
        }
    }
}
