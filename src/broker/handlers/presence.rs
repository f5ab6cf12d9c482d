//! Changing a session, and telling its group who has come, changed or gone.

use super::error::ProtocolError;
use crate::address::presence::{Activity, Presence};
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::sessions::Change;
use crate::time::Now;
use crate::wire::frames::{
    ErrorFrame, PresenceAnswer, PresenceRequest, PresenceUpdate, SessionJoined, SessionLeft,
};
use crate::wire::write::Json;
use crate::wire::{LimitError, Text};

impl Broker {
    pub(super) fn presence(
        &mut self,
        connection: ConnectionId,
        request: PresenceRequest<'_>,
        now: Now,
    ) -> Result<(), ProtocolError> {
        self.sessions.set_pi_fields(connection, request.pi_fields);
        let update = Presence::check(request.update);
        let Some(request_id) = request.request_id else {
            self.update_unanswered(connection, update.map_err(ProtocolError::Invalid)?, now);
            return Ok(());
        };
        let updated = update.and_then(|update| {
            update.check_limits()?;
            Ok(self.update_presence(connection, update, now)?)
        });
        let outcome = match updated {
            Ok(()) => Ok(self.sessions[connection].group().borrowed()),
            Err(why) => Err(why.message),
        };
        self.connections.answer(
            connection,
            PresenceAnswer {
                request_id,
                outcome,
            },
            now,
        );
        Ok(())
    }

    /// What is past a limit is left out, and the session stays. Only our client is told: the others throw on an `error`.
    fn update_unanswered(&mut self, connection: ConnectionId, update: Presence, now: Now) {
        let checked = update.check_limits();
        let updated = self.update_presence(connection, update, now);
        let Err(excess) = checked.and(updated) else {
            return;
        };
        let session = self.sessions[connection].id();
        tracing::warn!(%session, "refused a change of presence: {excess}");
        if self.connections.is_native(connection) {
            let error = ErrorFrame {
                error: excess.to_string().into(),
                code: None,
            };
            self.connections.answer(connection, error, now);
        }
    }

    fn update_presence(
        &mut self,
        connection: ConnectionId,
        update: Presence,
        now: Now,
    ) -> Result<(), LimitError> {
        let change = self.sessions[connection].prepare(update, now.unix)?;
        self.apply_presence(connection, change, now);
        Ok(())
    }

    pub(super) fn apply_presence(&mut self, connection: ConnectionId, change: Change, now: Now) {
        let session = &self.sessions[connection];
        let old_status = session.status().cloned();
        let is_moved = session.is_moved_by(&change);
        if change.group() == session.group() {
            self.sessions.apply(connection, change);
            let update = Json::of(PresenceUpdate(self.sessions[connection].record()));
            self.announce(connection, &update, |_| true, now);
        } else {
            self.change_group(connection, change, now);
        }
        self.on_status(connection, old_status.as_ref(), now);
        self.on_activity(connection, Activity::of(old_status.as_ref()), now);
        if is_moved {
            self.deliver_held_mail(connection, now);
        }
    }

    /// A turn that starts or ends can free a member of a pool, and take off a brake.
    fn on_activity(&mut self, connection: ConnectionId, old: Activity, now: Now) {
        let session = &self.sessions[connection];
        let new = Activity::of(session.status());
        if new != old && session.is_listed() && !session.role().is_proxy() {
            self.brake.note_activity(connection, old, new, now);
        }
        if self.pools.of_member(connection).is_some() {
            self.pools.note_change();
        }
        if old.is_busy()
            && !new.is_busy()
            && let Some(job) = self.job_of(connection)
        {
            self.finish_if_done(job.id, now);
        }
    }

    fn change_group(&mut self, connection: ConnectionId, change: Change, now: Now) {
        let session = &self.sessions[connection];
        let old_group = session.group().clone();
        if session.is_listed() {
            self.journal.left(session.labels(), session.cwd(), now);
        }
        self.sessions.apply(connection, change);
        let session = &self.sessions[connection];
        if session.is_listed() {
            self.journal.joined(session.labels(), session.cwd(), now);
            self.announce_departure(&session.id().clone(), &old_group, now);
        }
        self.announce_join(connection, |_| true, now);
        self.review_asks(now);
        self.tell_bridge(&old_group, now);
    }

    /// Tells those of the rest of its group that `wants` picks.
    pub(super) fn announce_join(
        &mut self,
        connection: ConnectionId,
        wants: impl Fn(ConnectionId) -> bool,
        now: Now,
    ) {
        let joined = Json::of(SessionJoined(self.sessions[connection].record()));
        self.announce(connection, &joined, wants, now);
    }

    pub(super) fn announce_departure(&mut self, id: &Text<'_>, group: &Text<'_>, now: Now) {
        let left = Json::of(SessionLeft {
            session_id: id.borrowed(),
        });
        self.broadcast(group, &left, |_| true, now);
    }

    fn announce(
        &mut self,
        connection: ConnectionId,
        frame: &Json,
        wants: impl Fn(ConnectionId) -> bool,
        now: Now,
    ) {
        let session = &self.sessions[connection];
        if !session.is_listed() {
            return;
        }
        let group = session.group().clone();
        let is_local = !session.role().is_proxy();
        self.broadcast(
            &group,
            frame,
            |member| member != connection && wants(member),
            now,
        );
        if is_local {
            self.tell_bridge(&group, now);
        }
    }

    fn broadcast(
        &mut self,
        group: &Text<'_>,
        frame: &Json,
        wants: impl Fn(ConnectionId) -> bool,
        now: Now,
    ) {
        let group_size = self.sessions.members(group).len();
        let members = self.sessions.local_members(group);
        let listeners = members.filter(|&member| wants(member));
        self.connections
            .broadcast(listeners, group_size, frame, now);
    }
}
