//! Having mail between models that only wake each other wait as `fyi`, and telling them and the human.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::messages::Record;
use crate::time::Now;
use crate::wire::record::Priority;

impl Broker {
    /// Marks a new record as braked, if it would keep a loop going. A reply that somebody waits for always passes.
    pub(super) fn brake_if_looping(
        &self,
        envelope: &Envelope<'_>,
        record: &mut Record,
        recipient: ConnectionId,
    ) {
        if !self.brake.stops(envelope.sender, recipient)
            || record.priority == Priority::Fyi
            || !self.settings.holds_mail()
        {
            return;
        }
        let answered = envelope.message.body.reply_to;
        if answered.is_none_or(|ask| self.waits.get(recipient, &ask.text()).is_none()) {
            record.brake();
        }
    }

    /// Counts a message that is about to be accepted.
    pub(super) fn count_for_brake(
        &mut self,
        sender: ConnectionId,
        recipient: ConnectionId,
        record: &Record,
        now: Now,
    ) {
        if record.is_braked() {
            self.apply_brake(sender, recipient, now);
        } else if record.priority != Priority::Fyi {
            self.brake.note_message(sender, recipient, now);
        }
    }

    /// Hands over the mail that has waited for a brake which is off now.
    pub(super) fn follow_released(&mut self, now: Now) {
        while let Some(session) = self.brake.poll_released() {
            self.offer(&Arc::clone(self.sessions[session].party()), now);
        }
    }

    fn apply_brake(&mut self, sender: ConnectionId, recipient: ConnectionId, now: Now) {
        let untold = self.brake.apply(sender, recipient);
        if untold.is_empty() {
            return;
        }
        let [from, to] = [sender, recipient].map(|it| self.sessions[it].address().label());
        let text = format!(
            "{from:?} and {to:?} have exchanged messages {} times with no other work between. Their mail to each other now \
             waits as fyi, until one of them runs another tool or hears from a person.",
            self.settings.loop_limit
        );
        for session in untold {
            self.inform_session(session, &format!("{text} Do not answer this."), now);
        }
        self.inform_human(&self.sessions[sender].group().clone(), &text, now);
    }
}
