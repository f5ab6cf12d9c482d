//! What a send sets up when its sender waits for a reply.

use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::messages::{Record, RecordId};
use crate::broker::waits::STOPPED_WAITING;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::Wait;
use crate::wire::json::Str;

impl Broker {
    /// Notes what a reply to this message will need.
    pub(super) fn expect_reply(&mut self, envelope: &Envelope<'_>, recipient: Address, now: Now) {
        let id = envelope.message.id.text();
        if envelope.to_supervisor {
            self.permit_reply(envelope.sender, &id, now);
        }
        if let Some(wait) = envelope.wait() {
            let wait = Wait {
                each: false,
                ..wait
            };
            self.open_ask(envelope.sender, &id, recipient, wait, now);
        }
    }

    /// Fails if this is an ask that would close a cycle.
    pub(super) fn check_ask(
        &self,
        envelope: &Envelope<'_>,
        asked: ConnectionId,
        now: Now,
    ) -> Result<(), Error> {
        let Some(wait) = envelope.wait() else {
            return Ok(());
        };
        if wait.blocking {
            let answered = envelope.message.body.reply_to.map(Str::text);
            self.check_cycle(envelope.sender, asked, answered.as_ref(), now)?;
        }
        self.check_ask_against_claims(envelope.sender, asked, now)
    }

    /// Whom an ask waits for while its message is in a mailbox. `None` if nobody is there to answer.
    pub(super) fn addressee<'a>(&'a self, record: &'a Record) -> Option<&'a Address> {
        if record.audience.is_mailbox() {
            return Some(record.to.mailbox.address());
        }
        let session = match self.sessions.listed_consumer(&record.to.mailbox) {
            None if record.is_braked() => self.sessions.find(&record.to.address.id),
            consumer => consumer,
        };
        Some(self.sessions[session?].address())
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
