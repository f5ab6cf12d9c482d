//! The listing that `intercom list` shows: sessions with their waits and their mail.

use super::asks::stand_in;
use super::mail::Known;
use super::{Broker, ConnectionId};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::write::{Json, object};

impl Broker {
    /// The listed sessions, the hidden ones that wait for a reply, gateways, and those that are away and have mail.
    /// A gateway gets no stand-ins.
    pub(super) fn survey(
        &self,
        asker: ConnectionId,
        group: Option<&Text<'_>>,
        now: Now,
    ) -> Vec<Json> {
        let is_wanted = |other: &Text<'_>| group.is_none_or(|group| group == other);
        let row =
            |record: &Json, [is_connected, is_listed]: [bool; 2], mail: usize, waits: &[Json]| {
                Json::of(object(|row| {
                    row.extend(record)
                        .add("connected", is_connected)
                        .add("listed", is_listed)
                        .add("heldMail", mail as u64)
                        .add("waitsFor", waits);
                }))
            };
        let live_row = |connection: ConnectionId| {
            let (session, waits) = (&self.sessions[connection], self.waits_of(connection, now));
            let mail = session
                .desk
                .as_ref()
                .filter(|_| !session.is_hidden)
                .map_or(0, |desk| self.mailbox.count(desk));
            let is_shown = !(session.is_hidden && !session.is_gateway && waits.is_empty()
                || session.is_remote && self.sessions[asker].is_gateway);
            (is_wanted(session.group()) && is_shown)
                .then(|| row(&session.json, [true, !session.is_hidden], mail, &waits))
        };
        let away_row = |known: &Known| {
            let is_away = known
                .desk_key()
                .is_none_or(|desk| self.attendant(desk).is_none());
            let record = || stand_in(&known.address, &known.cwd, &known.group);
            (is_away && is_wanted(&known.group))
                .then(|| row(&record(), [false; 2], self.mailbox.count(known), &[]))
        };
        let live = self.sessions.in_order().into_iter().filter_map(live_row);
        live.chain(self.mailbox.recipients().filter_map(away_row))
            .collect()
    }
}
