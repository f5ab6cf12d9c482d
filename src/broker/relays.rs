//! The sends and the inquiries that a bridge has, and has yet to report on, and the cancellations that it has brought
//! before their messages.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::connections::ConnectionId;
use super::keys::{MessageKey, SentId};
use super::messages::{Record, RecordId};
use crate::address::target::Address;
use crate::time::{Now, Recent, WEEK_MS};
use crate::wire::frames::{OwnedSendIds, RelayCall};

/// Names a relayed send between the broker and the bridge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u128);

pub struct PendingRelay {
    pub bridge: ConnectionId,
    pub sender: Uuid,
    pub ids: OwnedSendIds,
    /// It is accepted once the bridge reports that the other machine has it.
    pub record: Box<Record>,
    /// For an ask: whom its sender waits for.
    pub asked: Option<Address>,
    pub replaces: Option<RecordId>,
    /// It is an ask that its sender has taken back on its way.
    pub is_aborted: bool,
}

/// A call to one machine about accepted messages, which are copies of one send.
pub struct Inquiry {
    pub bridge: ConnectionId,
    pub call: RelayCall,
    pub records: Vec<RecordId>,
}

pub struct Relays {
    sends: BTreeMap<Ticket, PendingRelay>,
    inquiries: BTreeMap<Ticket, Inquiry>,
    /// The records of those inquiries.
    awaiting: BTreeSet<(RecordId, Ticket)>,
    early_cancels: Recent<MessageKey, ()>,
}

impl Default for Relays {
    fn default() -> Self {
        Self {
            sends: BTreeMap::new(),
            inquiries: BTreeMap::new(),
            awaiting: BTreeSet::new(),
            early_cancels: Recent::new(WEEK_MS),
        }
    }
}

impl Relays {
    pub fn insert(&mut self, ticket: Ticket, relay: PendingRelay) {
        self.sends.insert(ticket, relay);
    }

    pub fn note_aborted(&mut self, ask: SentId) {
        for relay in self.sends.values_mut() {
            relay.is_aborted |= relay.record.dedup_key.sent_id() == ask;
        }
    }

    pub fn insert_inquiry(&mut self, ticket: Ticket, inquiry: Inquiry) {
        self.awaiting
            .extend(inquiry.records.iter().map(|&id| (id, ticket)));
        self.inquiries.insert(ticket, inquiry);
    }

    /// Whether a record waits for the answer to this call, or to any.
    pub fn has_inquiry(&self, id: RecordId, call: Option<RelayCall>) -> bool {
        let mut own = self
            .awaiting
            .range((id, Ticket(0))..=(id, Ticket(u128::MAX)));
        own.any(|(_, ticket)| call.is_none_or(|call| call == self.inquiries[ticket].call))
    }

    pub fn note_early_cancel(&mut self, message: MessageKey, now: Now) {
        self.early_cancels.insert(message, (), now);
    }

    pub fn take_early_cancel(&mut self, message: MessageKey) -> bool {
        self.early_cancels.remove(&message).is_some()
    }

    /// Takes out a relay, if it is this bridge's.
    pub fn settle(&mut self, bridge: ConnectionId, ticket: Ticket) -> Option<PendingRelay> {
        if self.sends.get(&ticket)?.bridge != bridge {
            return None;
        }
        self.sends.remove(&ticket)
    }

    pub fn settle_inquiry(&mut self, bridge: ConnectionId, ticket: Ticket) -> Option<Inquiry> {
        if self.inquiries.get(&ticket)?.bridge != bridge {
            return None;
        }
        let inquiry = self.inquiries.remove(&ticket)?;
        for &id in &inquiry.records {
            self.awaiting.remove(&(id, ticket));
        }
        Some(inquiry)
    }

    /// The tickets of all that a bridge has.
    pub fn tickets_of(&self, bridge: ConnectionId) -> Vec<Ticket> {
        let sends = self.sends.iter().map(|(&ticket, it)| (ticket, it.bridge));
        let inquiries = self
            .inquiries
            .iter()
            .map(|(&ticket, it)| (ticket, it.bridge));
        let own = sends.chain(inquiries).filter(|&(_, its)| its == bridge);
        own.map(|(ticket, _)| ticket).collect()
    }
}
