//! What a send sets up when its sender waits for a reply.

use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::envelope::Envelope;
use crate::broker::messages::RecordId;
use crate::broker::waits::STOPPED_WAITING;
use crate::error::Code;
use crate::time::Now;

impl Broker {
    /// Notes what a reply to this message will need.
    pub(super) fn expect_reply(&mut self, envelope: &Envelope<'_>, recipient: Address, now: Now) {
        let id = envelope.message.id.text();
        if envelope.to_supervisor {
            self.permit_reply(envelope.sender, &id, now);
        }
        if let Some(wait) = envelope.wait() {
            self.open_ask(envelope.sender, &id, recipient, wait, now);
        }
    }

    /// Whether this is an ask that its client gave up before the frame went out.
    pub(super) fn is_over(&self, envelope: &Envelope<'_>) -> bool {
        envelope.is_ask()
            && envelope.wait().is_none()
            && self.connections.knows_states(envelope.sender)
            && !self.sessions[envelope.sender].role().is_proxy()
            && self
                .waits
                .get(envelope.sender, &envelope.message.id.text())
                .is_none()
    }

    pub(super) fn withdraw_if_over(&mut self, envelope: &Envelope<'_>, id: RecordId, now: Now) {
        if self.is_over(envelope) {
            self.withdraw_ask(id, Code::Withdrawn.error(STOPPED_WAITING), now);
        }
    }
}
