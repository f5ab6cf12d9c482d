//! Delaying a connection's output until the store, or another connection's socket, has something.

use super::stops::Until;
use super::{ConnectionId, Connections};
use crate::broker::keys::SentId;

/// A message in a recipient's output, whose sender has not been sent the answer.
#[derive(Clone, Copy)]
pub struct Unwritten {
    /// Where it ends in the recipient's output.
    end: u64,
    message: SentId,
    sender: ConnectionId,
    /// The position of its stop in the sender's output.
    stop: u64,
}

impl Connections {
    /// What is queued from now on is not written until the store is done with this batch.
    pub fn stop_until_stored(&mut self, id: ConnectionId, batch: u64) {
        self.open[id.0].output.stop_until(Until::Stored(batch));
    }

    /// What is queued for `sender` from now on is not written before all that is queued for `recipient`, unless
    /// [`Self::clear_stops`] lets it. A stop waits only for output that is older than itself, so no two block each other.
    pub fn stop_until_passed(
        &mut self,
        sender: ConnectionId,
        recipient: ConnectionId,
        message: SentId,
    ) {
        let end = self.end_of_output(recipient);
        if self.written(recipient) == Some(end) {
            return;
        }
        let stop = self.open[sender.0]
            .output
            .stop_until(Until::Passed(message));
        self.open[recipient.0].unwritten.push_back(Unwritten {
            end,
            message,
            sender,
            stop,
        });
    }

    pub fn is_stopped(&self, id: ConnectionId) -> bool {
        self.open[id.0].output.is_stopped()
    }

    pub fn clear_stops(&mut self, is_over: impl Fn(Until) -> bool) {
        let stopped = self.open.iter().filter(|(_, it)| it.output.is_stopped());
        let stopped: Vec<_> = stopped.map(|(index, _)| ConnectionId(index)).collect();
        for id in stopped {
            self.open[id.0].output.clear_stops(&is_over);
            self.set_ready(id);
        }
    }

    /// Lets out the answers for the messages that a recipient's socket has taken.
    pub(super) fn clear_stops_for_written(&mut self, recipient: ConnectionId) {
        let Some(written) = self.written(recipient) else {
            return;
        };
        while let Some(&passed) = self.open[recipient.0].unwritten.front()
            && passed.end <= written
        {
            self.open[recipient.0].unwritten.pop_front();
            if let Some(sender) = self.open.get_mut(passed.sender.0) {
                sender
                    .output
                    .clear_stop(passed.stop, Until::Passed(passed.message));
                self.set_ready(passed.sender);
            }
        }
    }
}
