//! Calls that have taken effect, and whose answers wait for the store or for a recipient.

use std::collections::VecDeque;

use super::connections::ConnectionId;
use super::messages::RecordId;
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
    cancels: Vec<PendingCancel>,
}

impl Answers {
    pub fn add_send(&mut self, send: PendingSend) {
        self.sends.push_back(send);
    }

    pub fn has_send_of(&self, sender: ConnectionId) -> bool {
        self.sends.iter().rev().any(|send| send.sender == sender)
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
        self.cancels.retain(|cancel| cancel.caller != connection);
    }
}
