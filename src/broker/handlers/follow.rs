//! All that follows from the end of a message or of an ask. It runs after each event, so no handler can forget a step.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::mailbox::Mailbox;
use crate::broker::messages::{Asker, Kind, Transition};
use crate::broker::waits::ClosedAsk;
use crate::time::Now;
use crate::wire::frames::State;

impl Broker {
    pub(in crate::broker) fn follow_changes(&mut self, now: Now) {
        let mut numbered = Vec::new();
        let mut emptier: Vec<Arc<Mailbox>> = Vec::new();
        self.follow_released(now);
        self.answer_broadcasts(now);
        loop {
            if let Some(closed) = self.waits.poll_closed() {
                self.pools.note_change();
                self.follow_closed_ask(closed, now);
                continue;
            }
            let Some(transition) = self.messages.poll_transition() else {
                if !self.pools.take_change() {
                    break;
                }
                self.assign_all_jobs(now);
                continue;
            };
            self.watches.note_change(now);
            let Some(record) = self.messages.get(transition.id) else {
                continue;
            };
            if record.route.is_some_and(|route| route.is_numbered) {
                numbered.push(record.id);
            }
            let mailbox = &record.to.mailbox;
            if self.pools.is_pool(mailbox) {
                self.pools.note_change();
            } else if transition.was_waiting
                && !emptier.iter().any(|other| other.key() == mailbox.key())
            {
                emptier.push(Arc::clone(mailbox));
            }
            self.follow_transition(&transition, now);
        }
        self.send_receipts_for(&numbered, now);
        for mailbox in emptier {
            self.tell_consumers(&mailbox, None, now);
        }
        self.answer_pending_statuses(now);
        self.messages.forget_oldest();
    }

    fn follow_closed_ask(&mut self, closed: ClosedAsk, now: Now) {
        let Some(record) = self.messages.find(closed.sent) else {
            return;
        };
        match closed.why {
            Some(why) => self.withdraw_ask(record.id, why, now),
            None => self.messages.set_asker(record.id, Asker::HasStopped),
        }
    }

    fn follow_transition(&mut self, transition: &Transition, now: Now) {
        let Some(record) = self.messages.get(transition.id) else {
            return;
        };
        // The member that has a job is told before that is done.
        if transition.state == State::Read
            && record.kind == Kind::Ask(Asker::HasStopped)
            && !self.is_job(record)
        {
            return self.tell_ask_ended(transition.id, now);
        }
        if !transition.state.is_unread_end() || record.kind == Kind::Notice {
            return;
        }
        self.journal.unread_end(record, now);
        if transition.is_sender_told {
            return;
        }
        if record.is_open_ask()
            && let Some(why) = record.reason.clone()
        {
            self.end_ask_of(transition.id, &why, now);
        } else if transition.state != State::Withdrawn {
            self.notify_sender(transition.id, now);
        }
    }
}
