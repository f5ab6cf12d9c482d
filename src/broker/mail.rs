//! Mail for sessions that are away. All of it is in memory; the store only makes it outlast the broker.

mod known;
mod records;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;

pub use self::records::{Known, Letter, Postmark, Stored, Write};
use super::asks::stand_in;
use super::send::{Delivery, Envelope, Setback, check_signature};
use super::session::Session;
use super::{Broker, LinkId};
use crate::error::{Code, Error};
use crate::time::{Millis, Now, RECENT_MS, Recent};
use crate::wire::write::typed;
use crate::wire::{Text, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// On its way to the store. Its sender waits.
    Committing,
    Waiting,
    /// Queued on a link, whose session has not been seen to get it yet.
    Handed,
}

/// One recipient's letters, in order.
#[derive(Default)]
struct Pile {
    keys: VecDeque<u128>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Mailbox {
    known: LinkedHashMap<Text<'static>, Known>,
    letters: LinkedHashMap<u128, (Arc<Letter>, State)>,
    /// By the recipient's identity.
    piles: HashMap<u128, Pile>,
    handed: BTreeMap<LinkId, Vec<u128>>,
    bytes: usize,
    /// Why a letter could not be stored, until its sender has been told.
    failures: Recent<u128, Error>,
    problem: Option<Error>,
    writes: Vec<Write>,
}

impl Mailbox {
    /// What is wrong with the store, if its last use failed.
    pub fn problem(&self) -> Option<&Text<'static>> {
        self.problem.as_ref().map(|problem| &problem.message)
    }

    fn insert(&mut self, letter: Arc<Letter>, state: State) {
        let pile = self.piles.entry(letter.to.identity()).or_default();
        pile.keys.push_back(letter.postmark.key);
        pile.bytes += letter.size();
        self.bytes += letter.size();
        self.letters.insert(letter.postmark.key, (letter, state));
    }

    fn remove(&mut self, key: u128) -> Option<Arc<Letter>> {
        let (letter, _) = self.letters.remove(&key)?;
        let identity = letter.to.identity();
        let pile = self.piles.get_mut(&identity)?;
        pile.keys.remove(pile.keys.iter().position(|&other| other == key)?);
        pile.bytes -= letter.size();
        self.bytes -= letter.size();
        if pile.keys.is_empty() {
            self.piles.remove(&identity);
        }
        Some(letter)
    }
}

impl Broker {
    /// The changes that the store has yet to be given.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.mailbox.writes)
    }

    /// The store has made, or failed to make, a batch of changes that held the letters with these keys.
    pub fn handle_stored(&mut self, held: &[u128], outcome: Result<(), Error>, now: Now) {
        self.mailbox.problem = outcome.err();
        for key in held {
            if let Some(problem) = self.mailbox.problem.clone() {
                let Some(letter) = self.mailbox.remove(*key) else { continue };
                let problem = format!("is not connected, and the message could not be held: {problem}");
                self.mailbox.failures.insert(*key, letter.to.address.error(Code::MailFailed, &problem), now);
            } else {
                self.offer(*key, now);
            }
        }
        self.links.unpark();
    }

    pub(super) fn open_mailbox(&mut self, stored: Result<Stored, Error>, now: Now) {
        let Ok(stored) = stored.map_err(|problem| self.mailbox.problem = Some(problem)) else { return };
        self.mailbox.known.extend(stored.known.into_iter().map(|known| (known.address.id.clone(), known)));
        for (key, signature) in stored.collected {
            self.deliveries.insert(key, Delivery { signature, route: None }, now);
        }
        for letter in stored.letters {
            self.mailbox.insert(Arc::new(letter), State::Waiting);
        }
        self.expire_mail(now);
    }

    /// Starts to hold a message. The sender's frame waits, and finds its answer in [`Self::fate_of_mail`].
    pub(super) fn hold(&mut self, envelope: &Envelope<'_>, to: Known, key: u128, signature: u64, now: Now) -> Setback {
        let sender = &self.directory[envelope.sender];
        let (postmark, from) =
            (Postmark { key, signature, sender: sender.sender_key }, json::decode(sender.json.as_bytes()));
        let expires = now.unix.saturating_add(self.settings.mail_ms);
        let letter = Letter::new(postmark, to, &from, envelope.message.json.raw(), expires);
        let letter = Arc::new(letter.expect("both records have been validated"));

        let (count, bytes) =
            self.mailbox.piles.get(&letter.to.identity()).map_or((0, 0), |it| (it.keys.len(), it.bytes));
        let limit = self.settings.mail_bytes;
        let full = if count >= self.settings.mail_per_recipient {
            Some(format!("its mailbox is full, with {count} messages"))
        } else if bytes + letter.size() > limit / 2 {
            Some(format!("its mailbox would pass {} bytes", limit / 2))
        } else {
            (self.mailbox.bytes + letter.size() > limit).then(|| format!("all held mail would pass {limit} bytes"))
        };
        if let Some(full) = full {
            let problem = format!("is not connected, and the message is not held: {full}");
            return letter.to.address.error(Code::MailFull, &problem).into();
        }
        self.mailbox.writes.push(Write::Hold(Arc::clone(&letter)));
        self.mailbox.insert(letter, State::Committing);
        Setback::Deferred(self.links.park(envelope.sender, None))
    }

    /// The answer to a send, if its message has been taken as mail.
    pub(super) fn fate_of_mail(
        &mut self,
        envelope: &Envelope<'_>,
        key: u128,
        signature: u64,
        now: Now,
    ) -> Option<Result<(), Setback>> {
        if let Some(failure) = self.mailbox.failures.remove(&key) {
            return Some(Err(failure.into()));
        }
        let (letter, state) = self.mailbox.letters.get(&key)?;
        Some(match (check_signature(&envelope.message, letter.postmark.signature == signature), state) {
            (Err(conflict), _) => Err(conflict.into()),
            (Ok(()), State::Committing) => Err(Setback::Deferred(self.links.park(envelope.sender, None))),
            (Ok(()), State::Handed) => Ok(()),
            (Ok(()), State::Waiting) => {
                let held = format!(
                    "is not connected. The message is held for {}, and will be delivered if that session returns \
                     to {}. Do not send it again.",
                    in_words(letter.expires.saturating_sub(now.unix)),
                    letter.to.cwd,
                );
                Err(letter.to.address.error(Code::Queued, &held).into())
            }
        })
    }

    /// A session has registered, or taken another name or group.
    pub(super) fn arrive(&mut self, link: LinkId, now: Now) {
        self.links.unpark();
        let identity = self.remember(known::describe(&self.directory[link], now), now);
        let keys = identity.and_then(|identity| self.mailbox.piles.get(&identity)).map(|pile| pile.keys.clone());
        for key in keys.unwrap_or_default() {
            self.hand_over(key, link, now);
        }
    }

    /// A session has left. What it was handed and did not get waits again.
    pub(super) fn depart(&mut self, link: LinkId, session: &Session, now: Now) {
        self.remember(known::describe(session, now), now);
        for key in self.mailbox.handed.remove(&link).unwrap_or_default() {
            self.offer(key, now);
        }
    }

    /// Our client says when its listener gets a letter.
    pub(super) fn mail_collected(&mut self, link: LinkId, name: &Text<'_>, now: Now) {
        let Some(key) = name.parse() else { return };
        if let Some(handed) = self.mailbox.handed.get_mut(&link) {
            handed.retain(|&other| other != key);
        }
        self.collect(key, now);
    }

    /// Of an old client, all that can be known is that its socket has taken everything.
    pub(super) fn mail_written(&mut self, link: LinkId, now: Now) {
        if self.mailbox.handed.contains_key(&link) && self.directory[link].native.is_none() {
            for key in self.mailbox.handed.remove(&link).unwrap_or_default() {
                self.collect(key, now);
            }
        }
    }

    pub(super) fn expire_mail(&mut self, now: Now) {
        let waiting = self.mailbox.letters.values().filter(|(_, state)| *state == State::Waiting);
        let (expired, left): (Vec<_>, Vec<_>) =
            waiting.map(|(letter, _)| letter).partition(|it| it.expires <= now.unix);
        let expired: Vec<_> = expired.into_iter().cloned().collect();
        if let Some(next) = left.iter().map(|letter| letter.expires).min() {
            self.schedule(now.steady.saturating_add(next - now.unix));
        }
        for letter in expired {
            self.mailbox.remove(letter.postmark.key);
            self.mailbox.writes.push(Write::Discard(letter.postmark));
            let sender = self.directory.all().find(|(_, session)| session.sender_key == letter.postmark.sender);
            if let Some((sender, _)) = sender {
                let Known { address, cwd, group, .. } = &letter.to;
                let why =
                    address.error(Code::MailExpired, "did not return in time. The message held for it has expired");
                self.fail_message(sender, &letter.message_id, &stand_in(address, cwd, group), &why, now);
            }
        }
    }

    /// Has a letter wait, hands it over if its recipient is here, and sees to its expiry.
    fn offer(&mut self, key: u128, now: Now) {
        let Some((letter, state)) = self.mailbox.letters.get_mut(&key) else { return };
        *state = State::Waiting;
        let letter = Arc::clone(letter);
        if let Some(recipient) = self.successor_of(&letter.to) {
            self.hand_over(key, recipient, now);
        }
        self.schedule(now.steady.saturating_add(letter.expires.saturating_sub(now.unix)));
    }

    fn hand_over(&mut self, key: u128, recipient: LinkId, now: Now) {
        let Some((letter, state @ State::Waiting)) = self.mailbox.letters.get_mut(&key) else { return };
        // The steady clock stops while a machine sleeps, so the alarm can be late.
        if letter.expires <= now.unix {
            return self.schedule(now.steady);
        }
        *state = State::Handed;
        let (letter, name) = (Arc::clone(letter), self.directory[recipient].native.as_ref().map(|_| key.to_string()));
        let frame = typed("message", |frame| {
            frame.add("from", &letter.from).add("message", &letter.message).add("mail", name.as_deref());
        });
        self.links.push(recipient, frame, now);
        self.mailbox.handed.entry(recipient).or_default().push(key);
        if let Some(ask) = &letter.reply_to {
            self.close_ask(recipient, ask, &letter.from_id);
        }
    }

    fn collect(&mut self, key: u128, now: Now) {
        let Some(letter) = self.mailbox.remove(key) else { return };
        self.deliveries.insert(key, Delivery { signature: letter.postmark.signature, route: None }, now);
        self.mailbox.writes.push(Write::Collect(letter.postmark, now.unix + RECENT_MS));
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
