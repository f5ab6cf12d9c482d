//! Messages between two of our clients are numbered. The sender keeps a copy of each until the recipient's receipt
//! comes, and the recipient drops a number that it has had. The broker only notes who owes whom.

use uuid::Uuid;

use super::session::Session;
use super::{Broker, ConnectionId};
use crate::time::{Millis, Now, RECENT_MS};
use crate::wire::Text;
use crate::wire::write::typed;

/// Where a recipient stands with one sender's messages.
#[derive(Debug, Clone, Copy)]
pub enum AckState {
    /// Those up to this number have been queued on its present connection.
    Queued(u64),
    /// It has had no connection since this time, and needs the copies if it comes back.
    Away(Millis),
}

impl Broker {
    /// Notes that a numbered message goes to a recipient. False if it is already on its way.
    pub(super) fn note_numbered(
        &mut self,
        sender: ConnectionId,
        recipient: Uuid,
        seq: u64,
    ) -> bool {
        let Some(native) = &mut self.sessions[sender].native else {
            return true;
        };
        let owed = native.owed.entry(recipient).or_insert(AckState::Queued(0));
        let is_new = !matches!(*owed, AckState::Queued(queued) if queued >= seq);
        if is_new {
            *owed = AckState::Queued(seq);
        }
        is_new
    }

    pub(super) fn pass_receipt(
        &mut self,
        recipient: ConnectionId,
        sender: &Text<'_>,
        seq: u64,
        now: Now,
    ) {
        let (uuid, Some(sender)) = (self.sessions[recipient].uuid, self.sessions.find(sender))
        else {
            return;
        };
        let Some(native) = &mut self.sessions[sender].native else {
            return;
        };
        if matches!(native.owed.get(&uuid), Some(&AckState::Queued(queued)) if queued <= seq) {
            native.owed.remove(&uuid);
        }
        self.send_receipt(recipient, sender, seq, now);
    }

    pub(super) fn send_receipt(
        &mut self,
        recipient: ConnectionId,
        sender: ConnectionId,
        seq: u64,
        now: Now,
    ) {
        let id = &self.sessions[recipient].address.id;
        self.connections.push(
            sender,
            typed("receipt", |frame| {
                _ = frame.add("sessionId", id).add("seq", seq)
            }),
            now,
        );
    }

    /// The sessions to which this one owes receipts.
    pub(super) fn senders_to(&self, recipient: Uuid) -> Vec<ConnectionId> {
        let is_owed = |sender: &Session| {
            sender
                .native
                .as_ref()
                .is_some_and(|own| own.owed.contains_key(&recipient))
        };
        self.sessions
            .all()
            .filter(|(_, sender)| is_owed(sender))
            .map(|(connection, _)| connection)
            .collect()
    }

    pub(super) fn part_from_senders(&mut self, recipient: &Session, for_good: bool, now: Now) {
        for sender in self.senders_to(recipient.uuid) {
            self.part(sender, recipient.uuid, for_good, now);
        }
    }

    /// Tells a sender that no receipts will come from this recipient, unless it resumes.
    pub(super) fn part(&mut self, sender: ConnectionId, recipient: Uuid, for_good: bool, now: Now) {
        let Some(native) = &mut self.sessions[sender].native else {
            return;
        };
        native.owed.retain(
            |_, owed| !matches!(*owed, AckState::Away(since) if since + RECENT_MS < now.steady),
        );
        if for_good {
            native.owed.remove(&recipient);
        } else if let Some(AckState::Away(_)) =
            native.owed.insert(recipient, AckState::Away(now.steady))
        {
            return;
        }
        let id = recipient.to_string();
        self.connections.push(
            sender,
            typed("parted", |frame| {
                _ = frame.add("sessionId", &*id).add("forGood", for_good)
            }),
            now,
        );
    }
}
