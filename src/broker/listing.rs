//! The detailed list that `intercom list` shows: sessions with their waits and their mail.

use super::connections::ConnectionId;
use super::messages::Messages;
use super::sessions::{Role, Sessions};
use super::waits::WaitGraph;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::Details;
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
        let held_mail = session
            .role()
            .listed_mailbox()
            .map_or(0, |mailbox| messages.count(mailbox));
        let details = Details {
            is_connected: true,
            is_listed: session.is_listed(),
            held_mail: held_mail as u64,
            waits_for,
        };
        rows.push(details.added_to(session.record()));
    }
    for mailbox in messages.recipients() {
        if sessions.listed_consumer(mailbox).is_some() || !is_wanted(mailbox.group()) {
            continue;
        }
        let details = Details {
            is_connected: false,
            is_listed: false,
            held_mail: messages.count(mailbox) as u64,
            waits_for: Vec::new(),
        };
        rows.push(details.added_to(&mailbox.placeholder_session()));
    }
    rows
}
