//! Giving letters up: when their time is over, or their sender takes them back.

use std::sync::Arc;

use super::{Known, Record, State, Write};
use crate::broker::Broker;
use crate::broker::asks::stand_in;
use crate::error::Code;
use crate::time::{Millis, Now};

/// An attended desk's mail is renewed for at least this long, however short a time mail is held.
const MIN_RENEWAL_MS: Millis = 60_000;

impl Broker {
    /// Discards a letter that nobody has been handed. Returns whether there was one.
    pub(in crate::broker) fn withdraw_mail(&mut self, key: u128, now: Now) -> bool {
        let is_waiting = self
            .mailbox
            .letters
            .get(&key)
            .is_some_and(|(_, state)| *state == State::Waiting);
        is_waiting && self.discard(key, now).is_some()
    }

    pub(in crate::broker) fn expire_mail(&mut self, now: Now) {
        let waiting = self
            .mailbox
            .letters
            .values()
            .filter(|(_, state)| *state == State::Waiting);
        let (due, left): (Vec<_>, Vec<_>) = waiting
            .map(|(letter, _)| letter)
            .partition(|it| it.expires <= now.unix);
        let due: Vec<_> = due.into_iter().map(|letter| letter.dedup_key.key).collect();
        if let Some(next) = left.iter().map(|letter| letter.expires).min() {
            self.schedule(now.steady.saturating_add(next - now.unix));
        }
        for key in due {
            let letter = &self.mailbox.letters[&key].0;
            if self.attendant_of(&letter.to).is_none() {
                self.expire(key, now);
            } else if letter.expires <= now.unix {
                self.renew_mail(
                    &letter.to.clone(),
                    self.expiry(now).max(now.unix + MIN_RENEWAL_MS),
                    now,
                );
            }
        }
    }

    fn expire(&mut self, key: u128, now: Now) {
        let Some(letter) = self.discard(key, now) else {
            return;
        };
        let sender = self
            .sessions
            .all()
            .find(|(_, session)| session.sender_key == letter.dedup_key.sender);
        if let Some((sender, _)) = sender {
            let Known {
                address,
                cwd,
                group,
                ..
            } = &letter.to;
            let why = address.error(
                Code::MailExpired,
                "did not return in time. The message held for it has expired",
            );
            self.fail_message(
                sender,
                &letter.message_id,
                &stand_in(address, cwd, group),
                &why,
                now,
            );
        }
    }

    fn discard(&mut self, key: u128, now: Now) -> Option<Arc<Record>> {
        let letter = self.mailbox.remove(key)?;
        self.mailbox.writes.push(Write::Discard(letter.dedup_key));
        self.tell_desk(&letter.to, None, now);
        Some(letter)
    }

    /// When mail that is held from now on is given up.
    pub(super) fn expiry(&self, now: Now) -> Millis {
        now.unix.saturating_add(self.settings.mail_ms)
    }

    /// Sets when all of a desk's mail expires.
    pub(super) fn renew_mail(&mut self, desk: &Known, expires: Millis, now: Now) {
        let keys = self
            .mailbox
            .piles
            .get(&desk.identity())
            .map(|pile| pile.keys.clone())
            .unwrap_or_default();
        for key in keys {
            if let Some((letter, _)) = self.mailbox.letters.get_mut(&key) {
                Arc::make_mut(letter).expires = expires;
                self.mailbox
                    .writes
                    .push(Write::Renew(letter.dedup_key, expires));
                self.schedule(now.steady.saturating_add(expires - now.unix));
            }
        }
    }
}
