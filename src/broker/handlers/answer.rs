//! Telling a sender what became of its message, in the form that its client takes.

use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Dialect};
use crate::broker::envelope::Envelope;
use crate::broker::messages::{RecordId, Route};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{
    Delivered, DeliveredTo, DeliveryFailed, QueuedForPi, ReplayWanted, SendIds,
};

/// An asker is told its recipient's name too, which a new broker needs if the ask has to be ended.
pub enum SendKind {
    Message,
    Ask,
}

impl SendKind {
    pub fn of(envelope: &Envelope<'_>) -> Self {
        match envelope.extras.wait {
            Some(_) => Self::Ask,
            None => Self::Message,
        }
    }
}

impl Broker {
    /// Has a sender's next answer wait until its message is in the recipient's socket or in the store. Otherwise the
    /// message could be called delivered, and die with its sender and the broker.
    pub(super) fn delay_answer(&mut self, sender: ConnectionId, id: RecordId) {
        if let Some(record) = self.messages.get(id)
            && let Some(recipient) = record.connection()
            && self.messages.awaits_first_commit(record)
        {
            self.connections
                .stop_until_passed(sender, recipient, record.dedup_key.sent_id());
        }
    }

    pub(super) fn answer_delivered(
        &mut self,
        sender: ConnectionId,
        ids: SendIds<'_>,
        route: Option<Route>,
        kind: SendKind,
        now: Now,
    ) {
        let Some(route) = route else {
            return self.connections.answer(
                sender,
                Delivered {
                    ids,
                    to: None,
                    recipients: &[],
                },
                now,
            );
        };
        let recipient = self.sessions.address_of(route.to);
        let to = DeliveredTo {
            id: &recipient.id,
            name: match kind {
                SendKind::Ask => recipient.name.as_ref(),
                SendKind::Message => None,
            },
            is_numbered: route.is_numbered,
        };
        self.connections.answer(
            sender,
            Delivered {
                ids,
                to: Some(to),
                recipients: &[],
            },
            now,
        );
    }

    /// Only pi's client can tell held mail from a delivery. The others get it in the form of a refusal.
    pub(super) fn answer_held(
        &mut self,
        sender: ConnectionId,
        ids: SendIds<'_>,
        notice: &Text<'_>,
        now: Now,
    ) {
        if self.connections.is_pi(sender) {
            self.connections.answer(sender, QueuedForPi(ids), now);
        } else {
            self.answer_refused(sender, ids, &Code::Queued.error(notice.borrowed()), now);
        }
    }

    pub(super) fn answer_refused(
        &mut self,
        sender: ConnectionId,
        ids: SendIds<'_>,
        why: &Error,
        now: Now,
    ) {
        let code = match self.connections.dialect(sender) {
            Dialect::Native => Some(why.code.name()),
            Dialect::Reference | Dialect::Pi => None,
        };
        let reason = &why.message;
        self.connections
            .answer(sender, DeliveryFailed { ids, reason, code }, now);
    }

    /// Ignores a session's calls until it has started to send them again. Its client must be ours.
    pub(super) fn want_replay(&mut self, sender: ConnectionId, now: Now) {
        self.recovery.want_replay(sender);
        self.connections.push(
            sender,
            ReplayWanted {
                with_unacked: false,
            },
            now,
        );
    }
}
