//! The recipients that the broker has seen, so that mail can be held for one that is away.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::mailbox::{IdPrefix, Mailbox, MailboxKey};
use super::settings::Settings;
use super::stored::{SeenMailbox, Write};
use crate::address::target::{self, Unresolved};
use crate::error::{Code, Error};
use crate::time::{Millis, Now, WEEK_MS};
use crate::wire::Text;

/// How many sessions are remembered. All are read when a broker starts.
const MAX_KNOWN: usize = 2000;
const KNOWN_MS: Millis = WEEK_MS;
/// As much of an id as listings print. Among so many sessions, a name like `bee` would be the start of some id.
const MIN_PREFIX_BYTES: usize = 8;

pub struct Mailboxes {
    /// By id, the one seen longest ago first. An agent's mailbox is here once for each session that it has had.
    known: LinkedHashMap<Text<'static>, SeenMailbox>,
    writes: Vec<Write>,
    holds_mail: bool,
    id_prefixes: bool,
}

impl Mailboxes {
    pub fn new(settings: &Settings, stored: Vec<SeenMailbox>) -> Self {
        let with_id = |seen: SeenMailbox| (seen.mailbox.address().id.clone(), seen);
        Self {
            known: stored.into_iter().map(with_id).collect(),
            writes: Vec::new(),
            holds_mail: settings.holds_mail(),
            id_prefixes: settings.id_prefixes,
        }
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// Remembers a session's mailbox as it is now. Returns false, and forgets the session, if no mail can be held for it.
    pub fn remember(&mut self, mailbox: &Arc<Mailbox>, now: Now) -> bool {
        let id = &mailbox.address().id;
        if !self.holds_mail || !mailbox.can_be_remembered() {
            self.forget(id);
            return false;
        }
        let seen = SeenMailbox {
            mailbox: Arc::clone(mailbox),
            seen_at: now.unix,
        };
        self.writes.push(Write::Remember(seen.clone()));
        self.known.insert(id.clone(), seen);
        while let Some((id, oldest)) = self.known.front()
            && (self.known.len() > MAX_KNOWN || !is_fresh(oldest, now))
        {
            self.forget(&id.clone());
        }
        true
    }

    /// The mailbox that a target names in a group. Of several with one name, the one in the sender's `cwd` wins.
    pub fn resolve(
        &self,
        target: &Text<'_>,
        group: &Text<'_>,
        cwd: &Text<'_>,
        now: Now,
    ) -> Result<Option<Arc<Mailbox>>, Error> {
        let candidates: Vec<&Arc<Mailbox>> = self
            .known
            .values()
            .filter(|seen| seen.mailbox.group() == group && is_fresh(seen, now))
            .map(|seen| &seen.mailbox)
            .collect();
        if let Some(prefix) = IdPrefix::of(&target.trim())
            && let Some(named) = candidates.iter().find(|it| it.prefix() == Some(prefix))
        {
            return Ok(Some(Arc::clone(named)));
        }

        let id_prefixes = self.id_prefixes && target.trim().as_bytes().len() >= MIN_PREFIX_BYTES;
        let addressed = candidates.iter().map(|&it| (it, it.address()));
        let matches = match target::resolve(addressed, target, id_prefixes) {
            Ok(only) => vec![only],
            Err(Unresolved::NotFound) => return Ok(None),
            Err(Unresolved::SharedName(all)) => match all.iter().rfind(|it| it.directory() == *cwd)
            {
                Some(&here) => vec![here],
                None => all,
            },
            Err(Unresolved::SharedPrefix(all)) => all,
        };
        let distinct: BTreeMap<MailboxKey, _> =
            matches.into_iter().map(|it| (it.key(), it)).collect();
        if distinct.len() > 1 {
            return Err(ambiguous(target, distinct.into_values()));
        }
        Ok(distinct.into_values().next().cloned())
    }

    /// The mailbox of the session that had this id.
    pub fn of_session(&self, id: &Text<'_>) -> Option<Arc<Mailbox>> {
        Some(Arc::clone(&self.known.get(id.as_bytes())?.mailbox))
    }

    fn forget(&mut self, id: &Text<'static>) {
        if self.known.remove(id).is_some() {
            self.writes.push(Write::Forget(id.clone()));
        }
    }
}

fn is_fresh(seen: &SeenMailbox, now: Now) -> bool {
    now.unix.saturating_sub(seen.seen_at) <= KNOWN_MS
}

fn ambiguous<'a>(target: &Text<'_>, matches: impl Iterator<Item = &'a Arc<Mailbox>>) -> Error {
    let places: Vec<_> = matches
        .map(|it| Text::concat(&[&it.address().id, &" in ", &it.directory()]))
        .collect();
    let problem = "\" is not connected, and several sessions that have left match it. Use an ID: ";
    Code::Ambiguous.error(Text::concat(&[
        &"\"",
        target,
        &problem,
        &places.join(&b", "[..]),
    ]))
}
