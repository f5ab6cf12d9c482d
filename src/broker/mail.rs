//! Mail for sessions that are away. All of it is in memory; the store only makes it outlast the broker.

mod expiry;
mod handover;
mod known;
mod mailbox;
mod records;
mod taking;

use std::sync::Arc;

pub(super) use self::mailbox::Mailbox;
use self::mailbox::State;
pub use self::records::{DedupKey, Known, Record, Stored, Write};
use super::send::{Delivery, Envelope, Setback, check_signature};
use super::{Broker, ConnectionId, journal};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};

impl Broker {
    /// The changes that the store has yet to be given.
    pub fn take_writes(&mut self) -> Vec<Write> {
        // With mail off, only attended desks have any, and it stays in memory.
        Some(std::mem::take(&mut self.mailbox.writes))
            .filter(|_| self.settings.mail_ms > 0)
            .unwrap_or_default()
    }

    /// The store has made, or failed to make, a batch of changes that held the letters with these keys.
    pub fn handle_stored(&mut self, held: &[u128], outcome: Result<(), Error>, now: Now) {
        self.mailbox.problem = outcome.err();
        for key in held {
            // An attended desk is as good as a live session, and live messages flow whatever the disk does.
            let is_attended = self
                .mailbox
                .letters
                .get(key)
                .is_some_and(|(letter, _)| self.attendant_of(&letter.to).is_some());
            if let Some(problem) = self.mailbox.problem.clone().filter(|_| !is_attended) {
                let Some(letter) = self.mailbox.remove(*key) else {
                    continue;
                };
                let problem =
                    format!("is not connected, and the message could not be held: {problem}");
                self.mailbox.failures.insert(
                    *key,
                    letter.to.address.error(Code::MailFailed, &problem),
                    now,
                );
            } else {
                self.offer(*key, now);
            }
        }
        self.connections.unpark();
    }

    pub(super) fn open_mailbox(&mut self, stored: Result<Stored, Error>, now: Now) {
        let Ok(stored) = stored.map_err(|problem| self.mailbox.problem = Some(problem)) else {
            return;
        };
        self.mailbox.known.extend(
            stored
                .known
                .into_iter()
                .map(|known| (known.address.id.clone(), known)),
        );
        for (key, signature) in stored.collected {
            self.deliveries.insert(
                key,
                Delivery {
                    signature,
                    route: None,
                },
                now,
            );
        }
        for letter in stored.letters {
            self.mailbox.insert(Arc::new(letter), State::Waiting);
        }
        self.expire_mail(now);
    }

    /// Starts to hold a message. [`Self::fate_of_mail`] has the sender's answer.
    pub(super) fn hold(
        &mut self,
        envelope: &Envelope<'_>,
        to: Known,
        key: u128,
        signature: u64,
        now: Now,
    ) -> Result<(), Error> {
        let (sender, attendant) = (&self.sessions[envelope.sender], self.attendant_of(&to));
        let dedup_key = DedupKey {
            key,
            signature,
            sender: sender.sender_key,
        };
        let author = &self.sessions[self.author(envelope)];
        let letter = Record::of(
            dedup_key,
            to,
            author.json.clone(),
            author.address.id.clone(),
            &envelope.message,
            self.expiry(now),
        );

        let (count, bytes) = self
            .mailbox
            .piles
            .get(&letter.to.identity())
            .map_or((0, 0), |it| (it.keys.len(), it.bytes));
        let limit = self.settings.mail_bytes;
        let full = if count >= self.settings.mail_per_recipient {
            Some(format!("its mailbox is full, with {count} messages"))
        } else if bytes + letter.size() > limit / 2 {
            Some(format!("its mailbox would pass {} bytes", limit / 2))
        } else {
            (self.mailbox.bytes + letter.size() > limit)
                .then(|| format!("all held mail would pass {limit} bytes"))
        };
        if let Some(full) = full {
            let state = if attendant.is_some() {
                "cannot take the message"
            } else {
                "is not connected, and the message is not held"
            };
            return Err(letter
                .to
                .address
                .error(Code::MailFull, &format!("{state}: {full}")));
        }
        if let Some(history) = &mut self.history {
            let to = journal::party(attendant.map_or(&letter.to.address, |attendant| {
                &self.sessions[attendant].address
            }));
            history.message(
                &sender.origin,
                &to,
                &envelope.message,
                attendant.is_none(),
                now,
            );
        }
        self.post(letter, now);
        Ok(())
    }

    /// The answer to a send whose message has been taken as mail. `Ok` means delivered, and names the attendant if
    /// that is to a desk.
    pub(super) fn fate_of_mail(
        &mut self,
        envelope: &Envelope<'_>,
        key: u128,
        signature: u64,
        now: Now,
    ) -> Result<Option<ConnectionId>, Setback> {
        if let Some(failure) = self.mailbox.failures.remove(&key) {
            return Err(failure.into());
        }
        let (letter, state) = &self.mailbox.letters[&key];
        check_signature(&envelope.message, letter.dedup_key.signature == signature)?;
        match (
            state,
            self.attendant_of(&letter.to),
            self.recovery.ends_at(now),
        ) {
            (State::Committing, ..) => Err(Setback::Deferred(
                self.connections.park(envelope.sender, None),
            )),
            (_, Some(attendant), _) => Ok(Some(attendant)),
            (_, None, Some(end)) if letter.is_ask => Err(Setback::Deferred(
                self.connections.park(envelope.sender, Some(end)),
            )),
            (_, None, None) if letter.is_ask => Err(letter.to.address.left_unanswered().into()),
            (State::Handed, ..) => Ok(None),
            (State::Waiting, ..) => {
                let time = in_words(letter.expires.saturating_sub(now.unix));
                let event = if letter.to.desk_key().is_some() {
                    "collects its mail".into()
                } else {
                    format!("returns to {}", letter.to.cwd)
                };
                let held = format!(
                    "is not connected. The message is held for {time}, and will be delivered if that session {event}. \
                     Do not send it again."
                );
                Err(letter.to.address.error(Code::Queued, &held).into())
            }
        }
    }

    fn post(&mut self, letter: Record, now: Now) {
        let (key, letter) = (letter.dedup_key.key, Arc::new(letter));
        self.mailbox.writes.push(Write::Hold(Arc::clone(&letter)));
        self.mailbox.insert(letter, State::Committing);
        if self.settings.mail_ms == 0 {
            self.offer(key, now);
        }
    }
}

/// A duration, rounded to a unit that suits it.
fn in_words(time: Millis) -> String {
    let (unit, size) = match time {
        ..120_000 => ("second", 1000),
        120_000..7_000_000 => ("minute", 60_000),
        _ => ("hour", 3_600_000),
    };
    match time.saturating_add(size / 2) / size {
        0 | 1 => format!("1 {unit}"),
        count => format!("{count} {unit}s"),
    }
}
