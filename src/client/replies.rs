//! The replies to an ask that takes one from each recipient.

use std::collections::BTreeMap;

use crate::address::target::Address;
use crate::error::Error;
use crate::wire::Text;
use crate::wire::frames::Reached;
use crate::wire::write::{Json, object};

#[derive(Default)]
pub struct Replies {
    /// Known once the ask is delivered. A reply can come before that.
    recipients: Option<Vec<Reached<'static>>>,
    /// By the replier's id. A reply that has been passed on as a message is not kept.
    by_replier: BTreeMap<Text<'static>, Option<Json>>,
}

impl Replies {
    pub fn set_recipients(&mut self, recipients: Vec<Reached<'static>>) {
        self.recipients = Some(recipients);
    }

    /// Returns false if no reply is expected from that session, or none any more.
    pub fn add(&mut self, replier: &Text<'_>, reply: Option<&Json>) -> bool {
        let is_expected = match &self.recipients {
            Some(_) => self.awaited().any(|it| it.id == *replier),
            None => !self.by_replier.contains_key(replier.as_bytes()),
        };
        if is_expected {
            self.by_replier.insert(replier.owned(), reply.cloned());
        }
        is_expected
    }

    /// The recipients that have got the ask, and not replied.
    pub fn awaited(&self) -> impl Iterator<Item = &Reached<'static>> {
        let recipients = self.recipients.iter().flatten();
        recipients.filter(|it| it.refusal.is_none() && !self.by_replier.contains_key(&it.id))
    }

    pub fn is_complete(&self) -> bool {
        self.recipients.is_some() && self.awaited().next().is_none()
    }

    /// For each recipient `{id, name?}`, with its `reply`, or with a `code` and a `reason`. `why_not` is for those that are
    /// still awaited. `None` if the ask was never delivered.
    pub fn outcomes(&self, why_not: impl Fn(&Address) -> Error) -> Option<Json> {
        let outcome = |recipient: &Reached<'static>| {
            let Reached { id, name, refusal } = recipient.clone();
            let address = Address { id, name };
            let reply = self.by_replier.get(&address.id).and_then(Option::as_ref);
            let error = refusal.map_or_else(|| why_not(&address), Error::from);
            Json::of(object(|fields| {
                fields.add("id", &address.id).add("name", &address.name);
                match reply {
                    Some(reply) => fields.add("reply", reply),
                    None => fields
                        .add("code", error.code.name())
                        .add("reason", &error.message),
                };
            }))
        };
        let outcomes: Vec<_> = self.recipients.as_ref()?.iter().map(outcome).collect();
        Some(Json::of(&outcomes[..]))
    }
}
