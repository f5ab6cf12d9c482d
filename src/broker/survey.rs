//! The listing that `intercom list` shows: sessions with their waits and their mail.

use super::asks::stand_in;
use super::mail::Known;
use super::{Broker, LinkId};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::write::{Json, object};

impl Broker {
    /// The listed sessions, the hidden ones that wait for a reply, and those that are away and have mail.
    pub(super) fn survey(&self, group: Option<&Text<'_>>, now: Now) -> Vec<Json> {
        let is_wanted = |other: &Text<'_>| group.is_none_or(|group| group == other);
        let row = |record: &Json, is_connected: bool, mail: usize, waits: &[Json]| {
            Json::of(object(|row| {
                row.extend(record).add("connected", is_connected).add("heldMail", mail as u64).add("waitsFor", waits);
            }))
        };
        let live_row = |link: LinkId| {
            let (session, waits) = (&self.directory[link], self.waits_of(link, now));
            let mail = session.desk.as_ref().filter(|_| !session.is_hidden).map_or(0, |desk| self.mailbox.count(desk));
            (is_wanted(session.group()) && !(session.is_hidden && waits.is_empty()))
                .then(|| row(&session.json, true, mail, &waits))
        };
        let away_row = |known: &Known| {
            let is_away = known.desk_key().is_none_or(|desk| self.attendant(desk).is_none());
            let record = || stand_in(&known.address, &known.cwd, &known.group);
            (is_away && is_wanted(&known.group)).then(|| row(&record(), false, self.mailbox.count(known), &[]))
        };
        let live = self.directory.in_order().into_iter().filter_map(live_row);
        live.chain(self.mailbox.recipients().filter_map(away_row)).collect()
    }
}
