//! The detailed list that `intercom list` shows: sessions with their waits and their mail.

use super::connections::ConnectionId;
use super::messages::{Messages, Record, WRITE_BEHIND_MS};
use super::sessions::{Role, Sessions};
use super::waits::WaitGraph;
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{Details, State};
use crate::wire::write::Json;

/// The rows of one group, or of all: the sessions in order of registration, then the mailboxes that have mail and
/// nobody to take it.
pub fn detailed(
    sessions: &Sessions,
    waits: &WaitGraph,
    messages: &Messages,
    viewer: ConnectionId,
    group: Option<&Text<'_>>,
    now: Now,
) -> Vec<Json> {
    let is_wanted = |other: &Text<'_>| group.is_none_or(|group| group == other);
    let mut rows = Vec::new();
    for connection in sessions.in_order() {
        let session = &sessions[connection];
        let waits_for = waits.listed(connection, now);
        let is_shown = match session.role() {
            Role::Bridge => true,
            // A bridge publishes what it is shown, and must not publish another machine's sessions.
            Role::Proxy { .. } if *sessions[viewer].role() == Role::Bridge => false,
            role => role.is_listed() || !waits_for.is_empty(),
        };
        if !is_shown || !is_wanted(session.group()) {
            continue;
        }
        let mut held_mail = 0;
        let mut oldest = messages
            .unacked(connection)
            .filter(|record| is_unread(record, now))
            .min_by_key(|record| record.id);
        if let Some(mailbox) = session.role().listed_mailbox() {
            held_mail = messages.count(mailbox);
            oldest = messages
                .queue(mailbox)
                .find(|record| record.state != State::Read);
        }
        let details = Details {
            is_connected: true,
            is_listed: session.is_listed(),
            held_mail: held_mail as u64,
            oldest_unread_ms: oldest.map(|record| age(record, now)),
            waits_for,
        };
        rows.push(details.added_to(session.record()));
    }
    for oldest in messages.firsts() {
        let mailbox = &oldest.to.mailbox;
        let is_there = sessions.listed_consumer(mailbox).is_some()
            || sessions.find(&mailbox.address().id).is_some();
        if is_there || mailbox.is_transient() || !is_wanted(mailbox.group()) {
            continue;
        }
        let details = Details {
            is_connected: false,
            is_listed: false,
            held_mail: messages.count(mailbox) as u64,
            oldest_unread_ms: Some(age(oldest, now)),
            waits_for: Vec::new(),
        };
        rows.push(details.added_to(&mailbox.placeholder_session()));
    }
    rows
}

/// A message that has only just been delivered may have been read, with its receipt still to come.
fn is_unread(record: &Record, now: Now) -> bool {
    record.state != State::Read && age(record, now) > WRITE_BEHIND_MS
}

fn age(record: &Record, now: Now) -> Millis {
    now.unix.saturating_sub(record.at.accepted)
}
