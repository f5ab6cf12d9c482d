//! A message that waits in JetStream for its machine: its arrival, its expiry, and a cancellation that has passed it.

use super::cancel::CANCELLED;
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::keys::DedupKey;
use crate::broker::mailbox::{Mailbox, Party};
use crate::broker::messages::RecordId;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{RelayCall, State};

impl Broker {
    /// A proxy session has registered, so its machine is up. That empties JetStream before it answers.
    pub(super) fn ask_after_held(&mut self, proxy: ConnectionId, now: Now) {
        let machine = self.sessions[proxy].address().machine();
        for id in self.messages.in_jetstream_for(&machine) {
            self.inquire(id, RelayCall::Status, now);
        }
    }

    /// When its time is up, its machine is asked a last time.
    pub(super) fn review_in_jetstream(&mut self, id: RecordId, now: Now) {
        match self.messages.get(id).map(|it| it.jetstream_expires) {
            Some(expires) if expires > now.unix => self
                .messages
                .review_in_jetstream_at(id, now.steady_at(expires)),
            _ => self.inquire(id, RelayCall::Status, now),
        }
    }

    /// A message's machine has not said that it has it. Returns whether it has expired.
    pub(super) fn expire_in_jetstream(&mut self, id: RecordId, now: Now) -> bool {
        let Some(record) = self.messages.get(id) else {
            return false;
        };
        if !record.is_in_jetstream() || now.unix < record.jetstream_expires {
            return false;
        }
        let problem = "is on a machine that has not confirmed the message in time. \
                       Unless it has arrived there unnoticed, the message has expired";
        let why = record.to.address.error(Code::MailExpired, problem);
        self.messages.finish(id, State::Expired, Some(why), now);
        true
    }

    /// Refuses a message whose cancellation has come first. Its sender can then ask after it.
    pub(super) fn check_early_cancel(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<(), Error> {
        let sender = &self.sessions[envelope.sender];
        if !sender.role().is_proxy() || !self.relays.take_early_cancel(dedup_key.key) {
            return Ok(());
        }
        let to = Address {
            id: envelope.to.text().owned(),
            name: None,
        };
        let to = Party::of(Mailbox::transient(to, sender.group().clone()));
        let record = self.new_record(envelope, dedup_key, to, now);
        let id = self.messages.hold(record, now);
        let why = Code::Withdrawn.error(CANCELLED);
        self.messages
            .finish(id, State::Withdrawn, Some(why.clone()), now);
        Err(why)
    }
}
