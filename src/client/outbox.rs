//! What a session has sent and cannot forget yet.
//!
//! A call is [`pending`] until the broker answers it. A delivered message is then [`unacked`] until its recipient's
//! receipt. Both can be written again, in order, to a broker that never saw them.

mod message_ids;
mod pending;
mod unacked;

use self::message_ids::MessageIds;
use self::pending::Pending;
pub use self::pending::{Awaited, Expired, Pace, PendingSend, Written};
use self::unacked::Unacked;
pub use self::unacked::UnackedMessage;
use super::event::{CallId, Event};
use crate::address::presence::Presence;
use crate::error::Error;
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::write::Json;

#[derive(Default)]
pub struct Outbox {
    pending: Pending,
    unacked: Unacked,
    message_ids: MessageIds,
}

/// A send that the broker has answered.
pub struct AnsweredSend {
    pub call: CallId,
    pub send: PendingSend,
    pub frame: Json,
}

impl Outbox {
    pub fn next_call(&mut self) -> CallId {
        self.pending.next_id()
    }

    /// Adds a call that is no send.
    pub fn push(&mut self, call: CallId, awaited: Awaited, frame: Json, now: Now) {
        self.pending.insert(call, awaited, frame, now);
    }

    pub fn push_send(
        &mut self,
        call: CallId,
        send: PendingSend,
        signature: u64,
        frame: Json,
        now: Now,
    ) {
        self.message_ids.start(&send.id, call, signature, now);
        self.pending
            .insert(call, Awaited::Delivery(send), frame, now);
    }

    /// Takes out the call that an answer names, unless the answer is late or of the wrong kind.
    pub fn finish(
        &mut self,
        request_id: &Text<'_>,
        fits: fn(&Awaited) -> bool,
    ) -> Option<(CallId, Awaited)> {
        let call = CallId(request_id.parse()?);
        let finished = self.pending.finish(call, fits)?;
        Some((call, finished.awaited))
    }

    /// Like [`Self::finish`], for a send.
    pub fn finish_send(
        &mut self,
        message_id: &Text<'_>,
        attempt_id: Option<&Text<'_>>,
    ) -> Option<AnsweredSend> {
        let call = match attempt_id {
            Some(attempt_id) => CallId(attempt_id.parse()?),
            None => self.message_ids.first_use(message_id)?,
        };
        let fits = |awaited: &Awaited| matches!(awaited, Awaited::Delivery(send) if send.id == *message_id);
        let finished = self.pending.finish(call, fits)?;
        let Awaited::Delivery(send) = finished.awaited else {
            return None;
        };
        self.message_ids.settle(&send.id);
        Some(AnsweredSend {
            call,
            send,
            frame: finished.frame,
        })
    }

    /// Whether a call that ends this claim waits for its answer.
    pub fn is_releasing(&self, claim: &str) -> bool {
        self.pending
            .awaited()
            .any(|awaited| matches!(awaited, Awaited::Team(call) if call.releases(claim)))
    }

    /// Notes a delivery that no receipt follows.
    pub fn mark_delivered(&mut self, id: &Text<'_>, now: Now) {
        self.message_ids.deliver(id, None, now);
    }

    /// Notes a delivery, and keeps its frame until the recipient's receipt.
    pub fn keep_unacked(
        &mut self,
        call: CallId,
        id: &Text<'_>,
        recipient: &Text<'_>,
        frame: Json,
        now: Now,
    ) {
        self.message_ids.deliver(id, Some(call), now);
        self.unacked.keep(recipient, call, frame);
    }

    /// The call and the signature of the send with this id whose result the caller has not been given.
    pub fn open_send(&self, id: &Text<'_>) -> Option<(CallId, u64)> {
        self.message_ids.open(id)
    }

    /// The signature of the message that was delivered under this id.
    pub fn delivered_signature(&mut self, id: &Text<'_>, now: Now) -> Option<u64> {
        Some(self.message_ids.delivered(id, now)?.signature)
    }

    /// The number of the first delivery under this id, if a receipt follows that.
    pub fn delivered_number(&mut self, id: &Text<'_>, now: Now) -> Option<CallId> {
        self.message_ids.delivered(id, now)?.number
    }

    /// The caller has been given all results so far.
    pub fn forget_settled(&mut self) {
        self.message_ids.forget_settled();
    }

    /// Has `call` wait for the receipt of the message that went out as `number`. Returns its result if that is known.
    pub fn await_receipt(
        &mut self,
        call: CallId,
        number: CallId,
        id: Text<'static>,
        now: Now,
    ) -> Option<Event> {
        self.unacked.await_receipt(call, number, id, now)
    }

    /// Returns the results of the calls that waited for this receipt.
    pub fn handle_receipt(
        &mut self,
        recipient: &Text<'_>,
        seq: u64,
        refusal: Option<Error>,
        now: Now,
    ) -> Vec<Event> {
        self.unacked.handle_receipt(recipient, seq, refusal, now)
    }

    /// Whether the message with this id was delivered, and its recipient never confirmed it. Only the broker knows
    /// what has become of it since.
    pub fn is_abandoned(&mut self, id: &Text<'_>, now: Now) -> bool {
        self.delivered_number(id, now)
            .is_some_and(|number| self.unacked.is_abandoned(number, now))
    }

    /// A recipient has lost its connection, and may come back.
    pub fn handle_peer_away(&mut self, recipient: &Text<'_>, now: Now) {
        self.unacked.handle_peer_away(recipient, now);
    }

    /// A recipient will not come back. Returns the results of the calls that waited for it.
    pub fn handle_peer_gone(&mut self, recipient: &Text<'_>, now: Now) -> Vec<Event> {
        self.unacked.handle_peer_gone(recipient, now)
    }

    pub fn has_unacked(&self) -> bool {
        !self.unacked.is_empty()
    }

    pub fn unacked(&self) -> impl Iterator<Item = UnackedMessage<'_>> {
        self.unacked.iter()
    }

    /// Takes out a written presence update that no open call precedes.
    pub fn pop_update(&mut self) -> Option<Presence> {
        self.pending.pop_update()
    }

    /// The next call to write, which then counts as written.
    pub fn write_next(&mut self, pace: Pace) -> Option<Written<'_>> {
        self.pending.write_next(pace)
    }

    /// The connection is lost, and the broker may or may not have handled what was written to it.
    pub fn doubt_written(&mut self) {
        self.pending.doubt_written();
    }

    /// Counts every call as unwritten.
    pub fn start_replay(&mut self) {
        self.pending.start_replay();
    }

    /// Starts the window small, which keeps a run of replays from costing a full window each.
    pub fn shrink_window(&mut self) {
        self.pending.shrink_window();
    }

    /// True once for each replay: when every call that is in doubt has been written again.
    pub fn finish_replay(&mut self) -> bool {
        self.pending.finish_replay()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        [self.pending.next_deadline(), self.unacked.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// A call that the broker has not answered in time.
    pub fn pop_expired(&mut self, now: Now) -> Option<Expired> {
        let expired = self.pending.pop_expired(now)?;
        if let Awaited::Delivery(send) = &expired.awaited {
            self.message_ids.settle(&send.id);
        }
        Some(expired)
    }

    /// Returns the results of the calls whose receipt is overdue.
    pub fn expire_receipts(&mut self, now: Now) -> Vec<Event> {
        self.unacked.handle_timeout(now)
    }

    /// Gives up the calls that wait for the broker, the oldest first.
    pub fn drain_pending(&mut self) -> impl Iterator<Item = (CallId, Awaited)> + use<> {
        self.pending.drain()
    }

    /// Gives up the calls that wait for a receipt. Their messages stay unacked.
    pub fn drain_confirms(&mut self) -> impl Iterator<Item = CallId> + use<> {
        self.unacked.drain_confirms()
    }
}
