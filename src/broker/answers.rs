//! Calls that have taken effect, and whose answers wait for the store or for a recipient.

use std::collections::VecDeque;

use super::connections::ConnectionId;
use super::messages::RecordId;
use crate::address::target::Address;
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

pub struct PendingCancel {
    pub caller: ConnectionId,
    pub request_id: Text<'static>,
    pub id: RecordId,
    /// When it is answered with whatever is known.
    pub deadline: Millis,
}

#[derive(Default)]
pub struct Answers {
    /// Their batches ascend.
    sends: VecDeque<PendingSend>,
    broadcasts: Vec<PendingBroadcast>,
    cancels: Vec<PendingCancel>,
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

    pub fn add_cancel(&mut self, cancel: PendingCancel) {
        self.cancels.push(cancel);
    }

    pub fn take_cancels(
        &mut self,
        is_ready: impl Fn(&PendingCancel) -> bool,
    ) -> Vec<PendingCancel> {
        self.cancels
            .extract_if(.., |cancel| is_ready(cancel))
            .collect()
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.cancels.first().map(|cancel| cancel.deadline)
    }

    /// A session has left. Its messages are committed all the same.
    pub fn forget(&mut self, connection: ConnectionId) {
        self.sends.retain(|send| send.sender != connection);
        self.broadcasts.retain(|it| it.sender != connection);
        self.cancels.retain(|cancel| cancel.caller != connection);
    }
}
