//! The mailboxes that a target can name: those that are remembered, and those that have mail.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::address::spelling::directory_key;
use crate::broker::mailbox::{IdPrefix, Mailbox, MailboxKey};
use crate::broker::mailboxes::Mailboxes;
use crate::broker::messages::{Messages, Record};
use crate::broker::settings::Settings;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;

/// As much of an id as listings print. Among so many sessions, a name like `bee` would be the start of some id.
pub const MIN_PREFIX_BYTES: usize = 8;

pub struct KnownMailboxes<'a> {
    pub settings: &'a Settings,
    pub mailboxes: &'a Mailboxes,
    pub messages: &'a Messages,
    pub now: Now,
}

impl<'a> KnownMailboxes<'a> {
    /// The mailbox that a target names in a group: by its id, its name, or the start of its id.
    pub fn resolve(
        &self,
        target: &Text<'_>,
        group: &Text<'_>,
        cwd: &Text<'_>,
    ) -> Result<Option<Arc<Mailbox>>, Error> {
        let trimmed = target.trim();
        if let Some(mailbox) = self.mailboxes.with_id(&trimmed, self.now)
            && mailbox.group() == group
        {
            return Ok(Some(Arc::clone(mailbox)));
        }
        let mut matches = distinct(self.with_name(&trimmed, group));
        if matches.len() > 1 {
            self.narrow(&mut matches, cwd);
        } else if matches.is_empty() {
            matches = distinct(self.with_id(&trimmed, group));
        }
        match matches[..] {
            [] => Ok(None),
            [only] => Ok(Some(Arc::clone(only))),
            _ => Err(ambiguous(target, &matches)),
        }
    }

    pub fn has_name(&self, name: &Text<'_>, group: &Text<'_>) -> bool {
        self.with_name(name, group).next().is_some()
    }

    /// Whether the mailbox only has mail for a name that has not been seen.
    pub fn is_unseen(&self, mailbox: &Mailbox) -> bool {
        let is_for_anyone = |record: &Record| record.waiting().is_some_and(|it| it.is_for_anyone);
        mailbox.is_named()
            && !self.is_remembered(mailbox)
            && self
                .messages
                .queue(mailbox)
                .next()
                .is_some_and(is_for_anyone)
    }

    /// Whether remembering this mailbox would give a second meaning to a name that has one.
    pub fn would_rival(&self, mailbox: &Mailbox) -> bool {
        let name = mailbox.address().label();
        !self.is_remembered(mailbox) && self.has_name(name, mailbox.group())
    }

    fn is_remembered(&self, mailbox: &Mailbox) -> bool {
        let keys = mailbox.key()..=mailbox.key();
        self.mailboxes.with_keys(keys, self.now).next().is_some()
    }

    /// A mailbox may come twice, and then last as it was last seen.
    fn with_name(
        &self,
        name: &Text<'_>,
        group: &Text<'_>,
    ) -> impl Iterator<Item = &'a Arc<Mailbox>> + use<'a> {
        let keys = MailboxKey::all_of(name, group);
        self.recipients(self.messages.firsts_of(keys.clone()))
            .chain(self.mailboxes.with_keys(keys, self.now))
    }

    /// Goes through all mailboxes, for the start of an id or for one that is known only by its mail.
    fn with_id(&self, id: &Text<'_>, group: &Text<'_>) -> Vec<&'a Arc<Mailbox>> {
        let takes_start = self.settings.id_prefixes && id.as_bytes().len() >= MIN_PREFIX_BYTES;
        let prefix = IdPrefix::of(id);
        let has_id = |mailbox: &Mailbox| {
            let own = &mailbox.address().id;
            own == id
                || (prefix.is_some() && mailbox.prefix() == prefix)
                || (takes_start && own.as_bytes().starts_with(id.as_bytes()))
        };
        self.recipients(self.messages.queued())
            .chain(self.mailboxes.all(self.now))
            .filter(|mailbox| mailbox.group() == group && has_id(mailbox))
            .collect()
    }

    /// The mailboxes in which these messages wait, as far as more can be held for them.
    fn recipients<R: Iterator<Item = &'a Record>>(
        &self,
        records: R,
    ) -> impl Iterator<Item = &'a Arc<Mailbox>> + use<'a, R> {
        let holds_mail = self.settings.holds_mail();
        records
            .map(|record| &record.to.mailbox)
            .filter(move |mailbox| holds_mail && mailbox.can_be_remembered())
    }

    /// Of several with one name, the one in the sender's directory is meant, or else the only one that has mail.
    fn narrow(&self, namesakes: &mut Vec<&Arc<Mailbox>>, cwd: &Text<'_>) {
        let cwd = directory_key(cwd);
        let is_here = |mailbox: &&Arc<Mailbox>| directory_key(&mailbox.directory()) == cwd;
        let has_mail = |mailbox: &&Arc<Mailbox>| self.messages.count(mailbox) > 0;
        if namesakes.iter().any(is_here) {
            namesakes.retain(is_here);
        } else if namesakes.iter().filter(|it| has_mail(it)).count() == 1 {
            namesakes.retain(has_mail);
        }
    }
}

/// Each mailbox once, as it came last.
fn distinct<'a>(mailboxes: impl IntoIterator<Item = &'a Arc<Mailbox>>) -> Vec<&'a Arc<Mailbox>> {
    let mut by_key = BTreeMap::new();
    for mailbox in mailboxes {
        by_key.insert(mailbox.key(), mailbox);
    }
    by_key.into_values().collect()
}

fn ambiguous(target: &Text<'_>, matches: &[&Arc<Mailbox>]) -> Error {
    let places: Vec<_> = matches
        .iter()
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
