//! The sends that a bridge has, and whose senders wait for its report.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::connections::ConnectionId;
use super::messages::{Record, RecordId};
use crate::wire::frames::OwnedSendIds;

/// Names a relayed send between the broker and the bridge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u128);

pub struct PendingRelay {
    pub bridge: ConnectionId,
    pub sender: Uuid,
    pub ids: OwnedSendIds,
    /// It is accepted once the bridge reports that the other machine has it.
    pub record: Box<Record>,
    /// For an ask: the proxy session that its sender waits for.
    pub asked: Option<Uuid>,
    pub replaces: Option<RecordId>,
}

#[derive(Default)]
pub struct Relays(BTreeMap<Ticket, PendingRelay>);

impl Relays {
    pub fn insert(&mut self, ticket: Ticket, relay: PendingRelay) {
        self.0.insert(ticket, relay);
    }

    /// Takes out a relay, if it is this bridge's.
    pub fn settle(&mut self, bridge: ConnectionId, ticket: Ticket) -> Option<PendingRelay> {
        if self.0.get(&ticket)?.bridge != bridge {
            return None;
        }
        self.0.remove(&ticket)
    }

    /// Takes out all that a bridge has.
    pub fn abandon(&mut self, bridge: ConnectionId) -> Vec<PendingRelay> {
        let abandoned = self.0.extract_if(.., |_, relay| relay.bridge == bridge);
        abandoned.map(|(_, relay)| relay).collect()
    }
}
