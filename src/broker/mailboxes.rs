//! The recipients that the broker has seen, so that mail can be held for one that is away.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use hashlink::LinkedHashMap;

use super::mailbox::{IdPrefix, Mailbox, MailboxKey};
use super::settings::Settings;
use super::stored::{SeenMailbox, Write};
use crate::time::{Millis, Now, WEEK_MS};
use crate::wire::Text;

/// How many sessions are remembered. All are read when a broker starts.
const MAX_KNOWN: usize = 2000;
const KNOWN_MS: Millis = WEEK_MS;

pub struct Mailboxes {
    /// By id, the one seen longest ago first. An agent's mailbox is here once for each session that it has had.
    known: LinkedHashMap<Text<'static>, SeenMailbox>,
    /// The same, in that order for each mailbox. No list is empty.
    by_key: BTreeMap<MailboxKey, Vec<SeenMailbox>>,
    /// The named mailboxes among them.
    by_prefix: HashMap<IdPrefix, SeenMailbox>,
    writes: Vec<Write>,
    holds_mail: bool,
}

impl Mailboxes {
    pub fn new(settings: &Settings, stored: Vec<SeenMailbox>) -> Self {
        let mut mailboxes = Self {
            known: LinkedHashMap::new(),
            by_key: BTreeMap::new(),
            by_prefix: HashMap::default(),
            writes: Vec::new(),
            holds_mail: settings.holds_mail(),
        };
        for seen in stored {
            mailboxes.insert(seen);
        }
        mailboxes
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// Remembers a session's mailbox as it is now. Returns false, and forgets the session, if no mail can be held for it.
    pub fn remember(&mut self, mailbox: &Arc<Mailbox>, now: Now) -> bool {
        if !self.holds_mail || !mailbox.can_be_remembered() {
            self.forget(&mailbox.address().id);
            return false;
        }
        let seen = SeenMailbox {
            mailbox: Arc::clone(mailbox),
            seen_at: now.unix,
        };
        self.writes.push(Write::Remember(seen.clone()));
        self.insert(seen);
        while let Some((id, oldest)) = self.known.front()
            && (self.known.len() > MAX_KNOWN || fresh(oldest, now).is_none())
        {
            self.forget(&id.clone());
        }
        true
    }

    /// The mailbox that has this id, or whose consumers have such ids.
    pub fn with_id(&self, id: &Text<'_>, now: Now) -> Option<&Arc<Mailbox>> {
        let named = IdPrefix::of(id).and_then(|prefix| self.by_prefix.get(&prefix));
        fresh(named.or_else(|| self.known.get(id.as_bytes()))?, now)
    }

    /// The mailboxes that have these keys, each as it was last seen.
    pub fn with_keys(
        &self,
        keys: RangeInclusive<MailboxKey>,
        now: Now,
    ) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.by_key
            .range(keys)
            .filter_map(move |(_, sessions)| fresh(sessions.last()?, now))
    }

    /// Each mailbox, once for each id that it has had.
    pub fn all(&self, now: Now) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.known.values().filter_map(move |seen| fresh(seen, now))
    }

    /// The mailbox of the session that had this id.
    pub fn of_session(&self, id: &Text<'_>) -> Option<Arc<Mailbox>> {
        Some(Arc::clone(&self.known.get(id.as_bytes())?.mailbox))
    }

    fn forget(&mut self, id: &Text<'static>) {
        if self.remove(id) {
            self.writes.push(Write::Forget(id.clone()));
        }
    }

    fn insert(&mut self, seen: SeenMailbox) {
        let id = seen.mailbox.address().id.clone();
        self.remove(&id);
        if let Some(prefix) = seen.mailbox.prefix() {
            self.by_prefix.insert(prefix, seen.clone());
        }
        // Most mailboxes have had one session.
        self.by_key
            .entry(seen.mailbox.key())
            .or_insert_with(|| Vec::with_capacity(1))
            .push(seen.clone());
        self.known.insert(id, seen);
    }

    /// Returns whether the id was known.
    fn remove(&mut self, id: &Text<'static>) -> bool {
        let Some(SeenMailbox { mailbox, .. }) = self.known.remove(id) else {
            return false;
        };
        if let Some(prefix) = mailbox.prefix() {
            self.by_prefix.remove(&prefix);
        }
        let sessions = self.by_key.get_mut(&mailbox.key()).expect("it is known");
        sessions.retain(|seen| !Arc::ptr_eq(&seen.mailbox, &mailbox));
        if sessions.is_empty() {
            self.by_key.remove(&mailbox.key());
        }
        true
    }
}

/// The mailbox, unless it was seen too long ago.
fn fresh(seen: &SeenMailbox, now: Now) -> Option<&Arc<Mailbox>> {
    (now.unix.saturating_sub(seen.seen_at) <= KNOWN_MS).then_some(&seen.mailbox)
}
