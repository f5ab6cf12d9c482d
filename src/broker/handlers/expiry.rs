//! Giving up held mail whose time is over.

use std::sync::Arc;

use crate::broker::Broker;
use crate::broker::record::{MessageKey, Record};
use crate::error::Code;
use crate::time::{Millis, Now};

/// The mail of a listed consumer is renewed for at least this long, however short a time mail is held.
const MIN_RENEWAL_MS: Millis = 60_000;

impl Broker {
    pub(in crate::broker) fn expire_mail(&mut self, now: Now) {
        let (due, later): (Vec<&Record>, Vec<&Record>) = self
            .messages
            .waiting()
            .partition(|record| record.expires <= now.unix);
        let due: Vec<_> = due.into_iter().map(Record::key).collect();
        if let Some(next) = later.iter().map(|record| record.expires).min() {
            self.review_by(now.steady_at(next));
        }
        for key in due {
            let Some(held) = self.messages.get(key) else {
                continue;
            };
            let record = Arc::clone(&held.record);
            if self.sessions.listed_consumer(&record.to).is_none() {
                self.expire(key, now);
            } else if record.expires <= now.unix {
                let expires = self.settings.expiry(now).max(now.unix + MIN_RENEWAL_MS);
                self.renew_mail(&record.to, expires, now);
            }
        }
    }

    fn expire(&mut self, key: MessageKey, now: Now) {
        let Some(record) = self.discard_mail(key, now) else {
            return;
        };
        let sender = self
            .sessions
            .all()
            .find(|(_, session)| session.sender_key() == record.dedup_key.sender);
        let Some((sender, _)) = sender else { return };
        let problem = "did not return in time. The message held for it has expired";
        let why = record.to.address().error(Code::MailExpired, problem);
        self.send_notice(
            sender,
            &record.message_id,
            &record.to.placeholder_session(),
            &why,
            now,
        );
    }
}
