//! The sessions that mail can be held for.

use std::collections::BTreeMap;

use super::{Known, Write};
use crate::address::target::{self, Unresolved};
use crate::broker::desk::DeskKey;
use crate::broker::session::Session;
use crate::broker::{Broker, ConnectionId};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;

/// How many sessions are remembered. All are read when a broker starts.
const MAX_KNOWN: usize = 2000;
const KNOWN_MS: Millis = 7 * 24 * 60 * 60 * 1000;
/// No real name, group and sessions come near this together.
const MAX_KNOWN_BYTES: usize = 8192;
/// As much of an id as listings print. Among so many sessions, a name like `bee` would be the start of some id.
const MIN_PREFIX_BYTES: usize = 8;

impl Broker {
    /// Remembers a session as it is now and returns its identity, unless mail cannot be held for it.
    pub(super) fn remember(&mut self, session: Known, now: Now) -> Option<u128> {
        let name = session
            .address
            .name
            .as_ref()
            .filter(|name| !name.trim().is_empty() && self.settings.mail_ms > 0);
        let size = name.map(|name| {
            [name, &session.group, &session.cwd]
                .map(|text| text.as_bytes().len())
                .iter()
                .sum()
        });
        let (known, writes) = (&mut self.mailbox.known, &mut self.mailbox.writes);
        if size.is_none_or(|size: usize| size > MAX_KNOWN_BYTES) {
            writes.extend(
                known
                    .remove(&session.address.id)
                    .map(|old| Write::Forget(old.address.id)),
            );
            return None;
        }
        let identity = session.identity();
        writes.push(Write::Remember(session.clone()));
        known.insert(session.address.id.clone(), session);
        while known.len() > MAX_KNOWN
            || known
                .front()
                .is_some_and(|(_, oldest)| !is_fresh(oldest, now))
        {
            writes.extend(known.pop_front().map(|(id, _)| Write::Forget(id)));
        }
        Some(identity)
    }

    /// The remembered session of the sender's group that a target names, given that no live one matches.
    pub(in crate::broker) fn absentee(
        &self,
        sender: ConnectionId,
        to: &Text<'_>,
        now: Now,
    ) -> Result<Option<Known>, Error> {
        let sender = &self.sessions[sender];
        let known = self
            .mailbox
            .known
            .values()
            .filter(|known| known.group == *sender.group() && is_fresh(known, now));
        let known: Vec<&Known> = known.collect();
        if let Some(key) = DeskKey::of(&to.trim())
            && let Some(&desk) = known.iter().find(|known| known.desk_key() == Some(key))
        {
            return Ok(Some(desk.clone()));
        }
        let id_prefixes =
            self.settings.id_prefixes && to.trim().as_bytes().len() >= MIN_PREFIX_BYTES;
        let matches =
            match target::resolve(known.iter().map(|&it| (it, &it.address)), to, id_prefixes) {
                Ok(only) => return Ok(Some(only.clone())),
                Err(Unresolved::NotFound) => return Ok(None),
                Err(Unresolved::SharedName(all)) => {
                    match all.iter().rfind(|known| known.cwd == sender.cwd) {
                        Some(&here) => vec![here],
                        None => all,
                    }
                }
                Err(Unresolved::SharedPrefix(all)) => all,
            };
        let distinct: BTreeMap<u128, &Known> = matches
            .into_iter()
            .map(|known| (known.identity(), known))
            .collect();
        if distinct.len() == 1 {
            return Ok(distinct.into_values().next().cloned());
        }
        let places: Vec<_> = distinct
            .values()
            .map(|known| Text::concat(&[&known.address.id, &" in ", &known.cwd]))
            .collect();
        let problem =
            "\" is not connected, and several sessions that have left match it. Use an ID: ";
        Err(Code::Ambiguous.error(Text::concat(&[
            &"\"",
            to,
            &problem,
            &places.join(&b", "[..]),
        ])))
    }

    /// The live session that counts as the same as a remembered one.
    pub(in crate::broker) fn successor_of(&self, known: &Known) -> Option<ConnectionId> {
        let namesakes = self
            .sessions
            .named(&known.group, known.address.name.as_ref()?);
        let is_same = |namesake: &Session| namesake.cwd == known.cwd && namesake.desk.is_none();
        namesakes
            .iter()
            .copied()
            .rfind(|&namesake| is_same(&self.sessions[namesake]))
    }
}

/// Whom mail for a session is held for, if for anyone.
pub(super) fn describe(session: &Session, now: Now) -> Option<Known> {
    let own = || Known {
        address: session.address.clone(),
        group: session.group().clone(),
        cwd: session.cwd.clone(),
        seen: 0,
    };
    let known = if session.is_remote {
        Known::remote(session.address.name.clone()?, session.group().clone())
    } else {
        session
            .desk
            .clone()
            .or_else(|| (!session.is_hidden).then(own))?
    };
    Some(Known {
        seen: now.unix,
        ..known
    })
}

fn is_fresh(known: &Known, now: Now) -> bool {
    now.unix.saturating_sub(known.seen) <= KNOWN_MS
}
