//! Deciding about an unread message whose time may be up, or whose holder or asker has not come back.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::mailbox::Party;
use crate::broker::messages::{Asker, Kind, Record, RecordId};
use crate::broker::pools::MAX_TRIES;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::State;

impl Broker {
    /// Returns the recipient, if the message has been kept for a holder and may now go to another session.
    fn review_message(&mut self, id: RecordId, now: Now) -> Option<Arc<Party>> {
        self.finish_if_done(id, now);
        let record = self.messages.get(id)?;
        if record.is_in_jetstream() {
            self.review_in_jetstream(id, now);
            return None;
        }
        let unread = record.unread.as_ref()?;
        let is_left = record.waiting().is_some() && unread.resumes_until <= now.steady;
        let mut freed = None;
        if is_left && unread.ending.is_some() {
            self.messages.complete_ending(id, now);
        } else if record.kind == Kind::Ask(Asker::MayWait) && unread.resumes_until <= now.steady {
            self.withdraw_ask(id, Code::Withdrawn.error("The asker has left"), now);
        } else if let Some((end, why)) = self.verdict(record, is_left, now) {
            self.end_unread(id, end, why, now);
        } else if is_left && record.holder.is_some() {
            freed = Some(Arc::clone(&record.to));
        }
        self.messages.schedule_review(id, now);
        freed
    }

    /// The end that a message has come to, if any. `is_left` says that it waits, and no session will resume with it.
    fn verdict(&self, record: &Record, is_left: bool, now: Now) -> Option<(State, Error)> {
        let unread = record.unread.as_ref()?;
        let to = &record.to.address;
        let has_consumer = self.sessions.listed_consumer(&record.to.mailbox).is_some();
        let is_alone = is_left && !has_consumer;
        if is_left && unread.is_last_try {
            let problem = "had a member start on the job, which has left without finishing it. \
                           No other gets the job, as that was withdrawn or has expired";
            return Some((State::Failed, to.error(Code::RecipientLeft, problem)));
        }
        if is_left && unread.tries >= MAX_TRIES {
            let problem = format!(
                "has given the job to {MAX_TRIES} members, and each has left without finishing it"
            );
            return Some((State::Failed, to.error(Code::RecipientLeft, &problem)));
        }
        if is_alone && record.is_ask() && !record.is_open_ask() && !record.audience.is_mailbox() {
            return Some((State::Withdrawn, to.left_unanswered()));
        }
        if is_alone && record.to.mailbox.is_transient() {
            let problem = "left without reading the message, and has no name to come back under";
            return Some((State::Failed, to.error(Code::RecipientLeft, problem)));
        }
        if is_alone && !self.settings.holds_mail() {
            let problem = "left without reading the message, and config.json has mail turned off";
            return Some((State::Failed, to.error(Code::RecipientLeft, problem)));
        }
        if unread.expires <= now.unix && is_alone {
            let problem = if self.is_job(record) {
                "had no free member in time. The job has expired"
            } else {
                "did not return in time. The message held for it has expired"
            };
            return Some((State::Expired, to.error(Code::MailExpired, problem)));
        }
        if unread.expires <= now.unix && unread.has_own_expiry {
            let problem = "did not read the message in time, and it has expired";
            return Some((State::Expired, to.error(Code::MailExpired, problem)));
        }
        if is_alone && record.holder.is_some() && self.messages.is_overfull() {
            let problem = "left without reading the message, and there is no room to hold it";
            return Some((State::Failed, to.error(Code::MailFull, problem)));
        }
        None
    }

    pub(in crate::broker) fn review_messages(&mut self, now: Now) {
        let mut freed: Vec<Arc<Party>> = Vec::new();
        while let Some(id) = self.messages.poll_review(now) {
            if let Some(to) = self.review_message(id, now)
                && !freed.iter().any(|other| other.is_same_as(&to))
            {
                freed.push(to);
            }
        }
        for to in freed {
            self.offer(&to, now);
        }
    }
}
