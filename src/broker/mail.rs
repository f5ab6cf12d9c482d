//! Mail for sessions that are away. All of it is in memory; the store only makes it outlast the broker.

mod known;
mod records;
mod taking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;

pub use self::records::{Known, Letter, Postmark, Stored, Write};
use super::asks::stand_in;
use super::send::{Delivery, Envelope, Setback, check_signature};
use super::session::Session;
use super::{Broker, LinkId, history};
use crate::error::{Code, Error};
use crate::time::{Millis, Now, RECENT_MS, Recent};
use crate::wire::Text;
use crate::wire::write::typed;

/// An attended desk's mail is renewed for at least this long, however short a time mail is held.
const MIN_RENEWAL_MS: Millis = 60_000;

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

    /// Whether a message has become mail, or has failed to and its sender is yet to be told.
    pub fn has_taken(&mut self, key: u128, now: Now) -> bool {
        self.letters.contains_key(&key) || self.failures.get(&key, now).is_some()
    }

    /// How many letters there are for a recipient.
    pub fn count(&self, recipient: &Known) -> usize {
        self.piles.get(&recipient.identity()).map_or(0, |pile| pile.keys.len())
    }

    /// All who have mail, in the order of their first letters.
    pub fn recipients(&self) -> impl Iterator<Item = &Known> {
        let firsts: BTreeSet<u128> = self.piles.values().filter_map(|pile| pile.keys.front().copied()).collect();
        self.letters.iter().filter(move |(key, _)| firsts.contains(key)).map(|(_, (letter, _))| &letter.to)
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
        // With mail off, only attended desks have any, and it stays in memory.
        Some(std::mem::take(&mut self.mailbox.writes)).filter(|_| self.settings.mail_ms > 0).unwrap_or_default()
    }

    /// The store has made, or failed to make, a batch of changes that held the letters with these keys.
    pub fn handle_stored(&mut self, held: &[u128], outcome: Result<(), Error>, now: Now) {
        self.mailbox.problem = outcome.err();
        for key in held {
            // An attended desk is as good as a live session, and live messages flow whatever the disk does.
            let is_attended =
                self.mailbox.letters.get(key).is_some_and(|(letter, _)| self.attendant_of(&letter.to).is_some());
            if let Some(problem) = self.mailbox.problem.clone().filter(|_| !is_attended) {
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

    /// Starts to hold a message. [`Self::fate_of_mail`] has the sender's answer.
    pub(super) fn hold(
        &mut self,
        envelope: &Envelope<'_>,
        to: Known,
        key: u128,
        signature: u64,
        now: Now,
    ) -> Result<(), Error> {
        let (sender, attendant) = (&self.directory[envelope.sender], self.attendant_of(&to));
        let postmark = Postmark { key, signature, sender: sender.sender_key };
        let author = &self.directory[self.author(envelope)];
        let letter = Letter::of(
            postmark,
            to,
            author.json.clone(),
            author.address.id.clone(),
            &envelope.message,
            self.expiry(now),
        );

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
            let state = if attendant.is_some() {
                "cannot take the message"
            } else {
                "is not connected, and the message is not held"
            };
            return Err(letter.to.address.error(Code::MailFull, &format!("{state}: {full}")));
        }
        if let Some(history) = &mut self.history {
            let to =
                history::party(attendant.map_or(&letter.to.address, |attendant| &self.directory[attendant].address));
            history.message(&sender.origin, &to, &envelope.message, attendant.is_none(), now);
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
    ) -> Result<Option<LinkId>, Setback> {
        if let Some(failure) = self.mailbox.failures.remove(&key) {
            return Err(failure.into());
        }
        let (letter, state) = &self.mailbox.letters[&key];
        check_signature(&envelope.message, letter.postmark.signature == signature)?;
        match (state, self.attendant_of(&letter.to), self.recovery.ends_at(now)) {
            (State::Committing, ..) => Err(Setback::Deferred(self.links.park(envelope.sender, None))),
            (_, Some(attendant), _) => Ok(Some(attendant)),
            (_, None, Some(end)) if letter.is_ask => {
                Err(Setback::Deferred(self.links.park(envelope.sender, Some(end))))
            }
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

    /// A session has registered, or taken another name or group.
    pub(super) fn arrive(&mut self, link: LinkId, now: Now) {
        self.links.unpark();
        let Some(known) = known::describe(&self.directory[link], now) else { return };
        if known.desk_key().is_some() {
            self.tell_desk(&known, None, now);
            self.remember(known, now);
            return;
        }
        let (id, group) = (known.address.id.clone(), known.group.clone());
        let identity = self.remember(known, now);
        let keys = if self.links.is_pi(link) {
            // pi keeps its id when it comes back under another name.
            let is_own = |to: &Known| Some(to.identity()) == identity || (to.address.id == id && to.group == group);
            self.mailbox.letters.iter().filter(|(_, (letter, _))| is_own(&letter.to)).map(|(&key, _)| key).collect()
        } else {
            identity
                .and_then(|identity| self.mailbox.piles.get(&identity))
                .map(|pile| pile.keys.clone())
                .unwrap_or_default()
        };
        for key in keys {
            self.hand_over(key, link, now);
        }
    }

    /// A session has left. What it was handed and did not get waits again.
    pub(super) fn depart(&mut self, link: LinkId, session: &Session, now: Now) {
        known::describe(session, now).map(|known| self.remember(known, now));
        if let Some(desk) = session.desk.as_ref().filter(|_| !session.is_hidden) {
            self.renew_mail(desk, self.expiry(now), now);
        }
        for key in self.mailbox.handed.remove(&link).unwrap_or_default() {
            self.offer(key, now);
        }
    }

    /// Discards a letter that nobody has been handed. Returns whether there was one.
    pub(super) fn withdraw_mail(&mut self, key: u128, now: Now) -> bool {
        let is_waiting = self.mailbox.letters.get(&key).is_some_and(|(_, state)| *state == State::Waiting);
        is_waiting && self.discard(key, now).is_some()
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
        let (due, left): (Vec<_>, Vec<_>) = waiting.map(|(letter, _)| letter).partition(|it| it.expires <= now.unix);
        let due: Vec<_> = due.into_iter().map(|letter| letter.postmark.key).collect();
        if let Some(next) = left.iter().map(|letter| letter.expires).min() {
            self.schedule(now.steady.saturating_add(next - now.unix));
        }
        for key in due {
            let letter = &self.mailbox.letters[&key].0;
            if self.attendant_of(&letter.to).is_none() {
                self.expire(key, now);
            } else if letter.expires <= now.unix {
                self.renew_mail(&letter.to.clone(), self.expiry(now).max(now.unix + MIN_RENEWAL_MS), now);
            }
        }
    }

    fn expire(&mut self, key: u128, now: Now) {
        let Some(letter) = self.discard(key, now) else { return };
        let sender = self.directory.all().find(|(_, session)| session.sender_key == letter.postmark.sender);
        if let Some((sender, _)) = sender {
            let Known { address, cwd, group, .. } = &letter.to;
            let why = address.error(Code::MailExpired, "did not return in time. The message held for it has expired");
            self.fail_message(sender, &letter.message_id, &stand_in(address, cwd, group), &why, now);
        }
    }

    fn discard(&mut self, key: u128, now: Now) -> Option<Arc<Letter>> {
        let letter = self.mailbox.remove(key)?;
        self.mailbox.writes.push(Write::Discard(letter.postmark));
        self.tell_desk(&letter.to, None, now);
        Some(letter)
    }

    /// When mail that is held from now on is given up.
    fn expiry(&self, now: Now) -> Millis {
        now.unix.saturating_add(self.settings.mail_ms)
    }

    fn post(&mut self, letter: Letter, now: Now) {
        let (key, letter) = (letter.postmark.key, Arc::new(letter));
        self.mailbox.writes.push(Write::Hold(Arc::clone(&letter)));
        self.mailbox.insert(letter, State::Committing);
        if self.settings.mail_ms == 0 {
            self.offer(key, now);
        }
    }

    /// Has a letter wait, hands it over or announces it if its recipient is here, and sees to its expiry.
    fn offer(&mut self, key: u128, now: Now) {
        let Some((letter, state)) = self.mailbox.letters.get_mut(&key) else { return };
        *state = State::Waiting;
        let letter = Arc::clone(letter);
        if let Some(recipient) = self.successor_of(&letter.to) {
            self.hand_over(key, recipient, now);
        }
        if let Some((attendant, ask)) = self.attendant_of(&letter.to).zip(letter.reply_to.as_ref()) {
            self.close_ask(attendant, ask, &letter.from_id);
        }
        self.tell_desk(&letter.to, letter.reply_to.as_ref(), now);
        self.schedule(now.steady.saturating_add(letter.expires.saturating_sub(now.unix)));
    }

    fn hand_over(&mut self, key: u128, recipient: LinkId, now: Now) {
        let Some((letter, State::Waiting)) = self.mailbox.letters.get(&key) else { return };
        // The steady clock stops while a machine sleeps, so the alarm can be late.
        if letter.expires <= now.unix && self.attendant_of(&letter.to).is_none() {
            return self.schedule(now.steady);
        }
        let (letter, name) = (Arc::clone(letter), self.directory[recipient].native.as_ref().map(|_| key.to_string()));
        let frame = typed("message", |frame| {
            frame.add("from", &letter.from).add("message", &letter.message).add("mail", name.as_deref());
        });
        if self.check_fit(recipient, &frame).is_err() {
            return;
        }
        self.mailbox.letters[&key].1 = State::Handed;
        self.links.push(recipient, frame, now);
        self.mailbox.handed.entry(recipient).or_default().push(key);
        if self.links.is_pi(recipient) {
            self.pi_routes.insert(&letter.message_id, [&letter.from_id, &self.directory[recipient].address.id], now);
        }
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
