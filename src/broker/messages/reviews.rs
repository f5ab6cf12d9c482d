//! When each record that is unread, or in JetStream, is next looked at. A record has at most one review, the earliest that was asked for.

use super::{Messages, RecordId};
use crate::time::{Millis, Now};

impl Messages {
    pub fn deadline(&self) -> Option<Millis> {
        let review = self.reviews.first().map(|&(time, _)| time);
        [review, self.saving.deadline()].into_iter().flatten().min()
    }

    /// The next record whose time may be up, or whose holder or asker has not come back.
    pub fn poll_review(&mut self, now: Now) -> Option<RecordId> {
        let &(_, id) = self
            .reviews
            .first()
            .filter(|(time, _)| *time <= now.steady)?;
        self.reviews.pop_first();
        if let Some(unread) = self.unread_mut(id) {
            unread.review_at = None;
        }
        Some(id)
    }

    /// Has a record reviewed when it expires, or its holder or asker is no longer waited for.
    pub fn schedule_review(&mut self, id: RecordId, now: Now) {
        let Some(unread) = self.unread_mut(id) else {
            return;
        };
        let resumes_until = unread.resumes_until;
        let expires = unread.expires;
        if expires > now.unix || unread.has_own_expiry && unread.ending.is_none() {
            self.review_by(id, now.steady_at(expires));
        }
        if resumes_until > now.steady {
            self.review_by(id, resumes_until);
        }
    }

    pub fn review_by(&mut self, id: RecordId, time: Millis) {
        let Some(unread) = self.unread_mut(id) else {
            return;
        };
        if unread.review_at.is_some_and(|set| set <= time) {
            return;
        }
        if let Some(later) = unread.review_at.replace(time) {
            self.reviews.remove(&(later, id));
        }
        self.reviews.insert((time, id));
    }
}
