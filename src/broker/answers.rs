//! Calls that have taken effect, and whose answers wait for the store or for a recipient.

use std::collections::VecDeque;

use super::connections::ConnectionId;
use super::messages::RecordId;
use crate::address::target::Address;
use crate::error::Error;
use crate::time::Millis;
use crate::wire::Text;
use crate::wire::frames::OwnedSendIds;

/// A send whose message is being committed.
pub struct PendingSend {
    pub sender: ConnectionId,
    pub ids: OwnedSendIds,
    pub seq: Option<u64>,
    pub id: RecordId,
    /// The batch of writes that has it.
    pub batch: u64,
    /// The message that it takes the place of.
    pub replaces: Option<RecordId>,
}

/// A send to everyone, of which some copy is neither finished nor stored.
pub struct PendingBroadcast {
    pub sender: ConnectionId,
    pub ids: OwnedSendIds,
    /// With the session that each is for.
    pub copies: Vec<(RecordId, Address)>,
    /// How many of the first copies need no more waiting for.
    pub settled: usize,
}

/// A `cancel`, or a `status` that another machine is asked for.
pub struct PendingStatus {
    pub caller: ConnectionId,
    pub request_id: Text<'static>,
    pub id: RecordId,
    pub is_cancel: bool,
    /// Why no more is known of the copies that are on other machines.
    pub remote_reasons: Vec<(RecordId, Error)>,
    /// When it is answered with whatever is known.
    pub deadline: Millis,
}

#[derive(Default)]
pub struct Answers {
    /// Their batches ascend.
    sends: VecDeque<PendingSend>,
    broadcasts: Vec<PendingBroadcast>,
    statuses: Vec<PendingStatus>,
}

impl Answers {
    pub fn add_send(&mut self, send: PendingSend) {
        self.sends.push_back(send);
    }

    pub fn has_send_of(&self, sender: ConnectionId) -> bool {
        self.sends.iter().rev().any(|send| send.sender == sender) || self.has_broadcast_of(sender)
    }

    pub fn has_broadcast_of(&self, sender: ConnectionId) -> bool {
        self.broadcasts.iter().any(|it| it.sender == sender)
    }

    pub fn add_broadcast(&mut self, broadcast: PendingBroadcast) {
        self.broadcasts.push(broadcast);
    }

    /// The next broadcast whose copies have all passed the test.
    pub fn poll_broadcast(
        &mut self,
        is_settled: impl Fn(RecordId) -> bool,
    ) -> Option<PendingBroadcast> {
        let index = self.broadcasts.iter_mut().position(|it| {
            let open = it.copies[it.settled..].iter();
            it.settled += open.take_while(|&&(id, _)| is_settled(id)).count();
            it.settled == it.copies.len()
        })?;
        Some(self.broadcasts.remove(index))
    }

    /// The next send whose batch is over.
    pub fn poll_send(&mut self, is_over: impl Fn(u64) -> bool) -> Option<PendingSend> {
        if !is_over(self.sends.front()?.batch) {
            return None;
        }
        self.sends.pop_front()
    }

    pub fn add_status(&mut self, status: PendingStatus) {
        self.statuses.push(status);
    }

    pub fn note_remote_reason(&mut self, id: RecordId, why: &Error) {
        for status in &mut self.statuses {
            status.remote_reasons.push((id, why.clone()));
        }
    }

    pub fn take_statuses(
        &mut self,
        is_ready: impl Fn(&PendingStatus) -> bool,
    ) -> Vec<PendingStatus> {
        self.statuses.extract_if(.., |it| is_ready(it)).collect()
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.statuses.iter().map(|status| status.deadline).min()
    }

    /// A session has left. Its messages are committed all the same.
    pub fn forget(&mut self, connection: ConnectionId) {
        self.sends.retain(|send| send.sender != connection);
        self.broadcasts.retain(|it| it.sender != connection);
        self.statuses.retain(|status| status.caller != connection);
    }
}
