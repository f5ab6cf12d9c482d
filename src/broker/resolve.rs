//! Whom a message is for. This reads several parts, and changes none.

mod known;

use std::sync::Arc;

pub use self::known::KnownMailboxes;
use self::known::MIN_PREFIX_BYTES;
use super::connections::{ConnectionId, Dialect};
use super::envelope::Envelope;
use super::mailbox::{IdPrefix, Mailbox, MailboxId, Party};
use super::mailboxes::Mailboxes;
use super::messages::{Audience, Messages};
use super::pools::Pools;
use super::recovery::Recovery;
use super::sessions::{Role, Session, Sessions};
use super::settings::Settings;
use super::supervision::Supervision;
use super::waits::WaitGraph;
use crate::address::target::{
    self, Address, EVERYONE, HUMAN, NOT_FOUND, Unresolved, name_key, nearest_name, uncomposed_key,
};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;

pub enum Recipient {
    Live(ConnectionId),
    /// An agent that has left, or a named mailbox.
    Mailbox(Arc<Mailbox>),
    /// A name that has not been seen, whose mail waits in this named mailbox.
    Unseen(Arc<Mailbox>),
    /// The mailbox of a pool, or the human's while it has no listed consumer.
    Shared(Arc<Mailbox>, Audience),
    /// Every other session of the group.
    Everyone,
    Remote(Remote),
    /// Nobody so far, but sessions are resuming until this time.
    NotYet(Millis),
}

/// A recipient on another machine.
pub struct Remote {
    /// Its id or name, with `@machine`.
    pub target: Text<'static>,
    pub proxy: Option<ConnectionId>,
    /// Whether it has ever been seen, so that a message may wait for it.
    pub is_known: bool,
}

impl Remote {
    fn known(mailbox: &Mailbox) -> Self {
        Self {
            target: mailbox.address().id.clone(),
            proxy: None,
            is_known: true,
        }
    }

    /// Whether it is the person at that machine.
    pub fn is_human(&self) -> bool {
        let target = name_key(&self.target).to_string();
        self.proxy.is_none()
            && target
                .rsplit_once('@')
                .is_some_and(|(name, _)| name == HUMAN)
    }

    /// Who it is to this sender.
    pub fn party(&self, sessions: &Sessions, sender: ConnectionId) -> Arc<Party> {
        let group = sessions[sender].group().clone();
        let address = match self.proxy {
            Some(proxy) => sessions[proxy].address().clone(),
            None => Address {
                id: self.target.clone(),
                name: Some(self.target.clone()),
            },
        };
        let mailbox = Mailbox::remote(address.label().clone(), group.clone());
        Arc::new(Party {
            address,
            group,
            mailbox,
        })
    }
}

pub struct Resolver<'a> {
    pub settings: &'a Settings,
    pub sessions: &'a Sessions,
    pub mailboxes: &'a Mailboxes,
    pub messages: &'a Messages,
    pub waits: &'a WaitGraph,
    pub pools: &'a Pools,
    pub supervision: &'a Supervision,
    pub recovery: &'a Recovery,
    pub envelope: &'a Envelope<'a>,
    pub now: Now,
}

impl Resolver<'_> {
    pub fn resolve(&self) -> Result<Recipient, Error> {
        match self.recipient() {
            Ok(Recipient::Live(session)) if self.is_missed_by_reference(session) => {
                Err(self.explain(&Unresolved::NotFound))
            }
            Ok(Recipient::Mailbox(mailbox))
                if mailbox.is_human() || self.pools.is_pool(&mailbox) =>
            {
                self.by_audience(mailbox)
            }
            Ok(Recipient::Live(_) | Recipient::Mailbox(_)) if self.is_remote_ask_by_name() => {
                Err(self.explain(&Unresolved::NotFound))
            }
            Err(why) if why.message == *NOT_FOUND => Err(self.with_nearest_name(why)),
            outcome => outcome,
        }
    }

    /// Another machine sees a session leave only if it has that in its listing, and then it asks by the id.
    fn is_remote_ask_by_name(&self) -> bool {
        if !self.envelope.is_ask() || !self.sender().role().is_proxy() {
            return false;
        }
        let to = self.envelope.to.text();
        IdPrefix::of(&to).is_none() && self.sessions.find(&to).is_none()
    }

    fn by_audience(&self, mailbox: Arc<Mailbox>) -> Result<Recipient, Error> {
        if self.pools.is_pool(&mailbox) {
            if self.envelope.message.body.reply_to.is_some() {
                let problem = "is a pool, for which a reply would be a new job. Write to a member by its own name";
                return Err(mailbox.address().error(Code::Refused, problem));
            }
            return Ok(Recipient::Shared(mailbox, Audience::Pool));
        }
        if self.sessions.listed_consumer(&mailbox).is_some() {
            return Ok(Recipient::Mailbox(mailbox));
        }
        if !self.settings.holds_mail() {
            let problem = "is not listening, and config.json has mail turned off";
            return Err(mailbox.address().error(Code::NotFound, problem));
        }
        Ok(Recipient::Shared(mailbox, Audience::Human))
    }

    /// The pool, or the human's mailbox, that the target names. These are there whoever is connected.
    fn standing_mailbox(&self) -> Option<Arc<Mailbox>> {
        let to = self.envelope.to.text();
        let group = self.sender().group();
        let by_id = || {
            self.pools
                .with_id(&to.trim())
                .filter(|it| it.group() == group)
        };
        if let Some(pool) = self.pools.named(&to, group).or_else(by_id) {
            return Some(Arc::clone(pool));
        }
        let human = || Mailbox::human(group.clone());
        let is_human = match IdPrefix::of(&to.trim()) {
            None => to.trim().as_bytes().eq_ignore_ascii_case(HUMAN.as_bytes()),
            prefix => prefix == human().prefix(),
        };
        is_human.then(human)
    }

    fn is_for_everyone(&self) -> bool {
        let to = self.envelope.to.text();
        to.trim() == *EVERYONE && !self.known().has_name(&to, self.sender().group())
    }

    /// The reference's protocol says that a decomposed target does not find a composed name, so its clients are refused.
    fn is_missed_by_reference(&self, recipient: ConnectionId) -> bool {
        if self.envelope.dialect != Dialect::Reference {
            return false;
        }
        let to = self.envelope.to.text();
        if to.as_bytes().is_ascii() {
            return false;
        }
        let name = uncomposed_key(self.sessions[recipient].address().label());
        name == name_key(&to) && name != uncomposed_key(&to)
    }

    fn recipient(&self) -> Result<Recipient, Error> {
        let why = match self.session_or_mailbox() {
            Err(why) if why.code == Code::NotFound => why,
            found => return found,
        };
        if self.envelope.is_ask() || self.envelope.to_supervisor || !self.settings.holds_mail() {
            return Err(why);
        }
        if let Some(mailbox) = self.mailbox_of_command() {
            return Ok(Recipient::Mailbox(mailbox));
        }
        let name = self.envelope.to.text();
        let mailbox = Mailbox::named(name.trim().owned(), self.sender().group().clone());
        // A target with `@` is on another machine, and only a bridge could take it there.
        if self.envelope.hold && mailbox.can_be_remembered() && !name.as_bytes().contains(&b'@') {
            return Ok(Recipient::Unseen(mailbox));
        }
        Err(why)
    }

    /// Where a reply goes if the command that it answers has no name of its own, and waits for nothing.
    fn mailbox_of_command(&self) -> Option<Arc<Mailbox>> {
        let answered = self.envelope.message.body.reply_to?.text();
        let to = self.envelope.to.text();
        let mut senders = self.messages.with_id(&answered).map(|record| &record.from);
        let sender = senders.find(|from| {
            let only_candidate = std::iter::once(((), &from.address));
            from.mailbox.is_named()
                && from.group == *self.sender().group()
                && target::resolve(only_candidate, &to, self.may_be_id_prefix()).is_ok()
        })?;
        Some(Arc::clone(&sender.mailbox))
    }

    fn session_or_mailbox(&self) -> Result<Recipient, Error> {
        let found = if self.envelope.to_supervisor {
            self.supervisor()
        } else if let Some(asker) = self.unlisted_asker() {
            return Ok(Recipient::Live(asker));
        } else {
            self.peer()
        };
        let why = match found {
            Ok(session) => return self.by_role(session),
            Err(why) => why,
        };
        if why.code == Code::NotFound && !self.envelope.to_supervisor {
            if let Some(mailbox) = self.standing_mailbox() {
                return Ok(Recipient::Mailbox(mailbox));
            }
            if self.is_for_everyone() {
                return Ok(Recipient::Everyone);
            }
        }
        // The session, or the permit that lets a reply out of the group, may be about to come back.
        if matches!(why.code, Code::NotFound | Code::OtherGroup)
            && let Some(end) = self.recovery.ends_at(self.now)
        {
            return Ok(Recipient::NotYet(end));
        }
        if why.code != Code::NotFound || self.envelope.to_supervisor {
            return Err(why);
        }
        self.offline()?.ok_or(why)
    }

    fn sender(&self) -> &Session {
        &self.sessions[self.envelope.sender]
    }

    fn known(&self) -> KnownMailboxes<'_> {
        KnownMailboxes {
            settings: self.settings,
            mailboxes: self.mailboxes,
            messages: self.messages,
            now: self.now,
        }
    }

    /// A known name is no start of an id, also while it is away. Nor is a short one for which mail is to be held.
    fn may_be_id_prefix(&self) -> bool {
        let to = self.envelope.to.text();
        let is_new_name = self.envelope.hold && to.trim().as_bytes().len() < MIN_PREFIX_BYTES;
        self.settings.id_prefixes
            && !is_new_name
            && self.standing_mailbox().is_none()
            && !self.known().has_name(&to, self.sender().group())
    }

    /// Where a message for a live session goes.
    fn by_role(&self, recipient: ConnectionId) -> Result<Recipient, Error> {
        if recipient == self.envelope.sender {
            return Err(Code::OwnSession.error("Cannot message the current session"));
        }
        let session = &self.sessions[recipient];
        let is_ask = self.envelope.is_ask();
        let can_be_held = self.settings.holds_mail() && !is_ask;
        match session.role() {
            Role::Agent => Ok(Recipient::Live(recipient)),
            Role::Proxy { is_listed } if *is_listed || !is_ask => Ok(Recipient::Remote(Remote {
                target: session.id().clone(),
                proxy: Some(recipient),
                is_known: true,
            })),
            Role::Consumer { mailbox, .. }
                if can_be_held
                    || self.sessions.listed_consumer(mailbox).is_some()
                    || self.pools.is_pool(mailbox)
                    || mailbox.is_human() =>
            {
                Ok(Recipient::Mailbox(Arc::clone(mailbox)))
            }
            _ => {
                let problem = "is a command that takes only the reply to its ask";
                Err(session.address().error(Code::NotFound, problem))
            }
        }
    }

    /// The recipient of a message whose target matches no live session, if there is one.
    fn offline(&self) -> Result<Option<Recipient>, Error> {
        let to = self.envelope.to.text();
        let sender = self.sender();
        // The target may be the id of an earlier consumer of a named mailbox.
        if let Some(prefix) = IdPrefix::of(&to.trim())
            && let Some(consumer) = self.sessions.listed_consumer_by_prefix(prefix)
            && self.sessions[consumer].group() == sender.group()
        {
            return self.by_role(consumer).map(Some);
        }

        let found = self.known().resolve(&to, sender.group(), sender.cwd());
        // Its id differs from the listed consumer's if the two spell the name differently.
        if let Ok(Some(mailbox)) = &found
            && let Some(consumer) = self.sessions.listed_consumer(mailbox)
            && self.sessions[consumer].group() == sender.group()
        {
            return self.by_role(consumer).map(Some);
        }
        let is_remote = match &found {
            Ok(Some(mailbox)) => matches!(mailbox.id(), MailboxId::Remote { .. }),
            Ok(None) => to.as_bytes().contains(&b'@'),
            Err(_) => false,
        };
        if is_remote && self.sessions.bridge(sender.group()).is_some() {
            let mut remote = match found? {
                Some(mailbox) => Remote::known(&mailbox),
                None => Remote {
                    target: to.trim().owned(),
                    proxy: None,
                    is_known: false,
                },
            };
            remote.is_known |= remote.is_human();
            return Ok(Some(Recipient::Remote(remote)));
        }
        if self.envelope.is_ask() {
            let Ok(Some(mailbox)) = found else {
                return Ok(None);
            };
            if is_remote {
                let problem = "has left, or its machine cannot be reached. Asks are not held";
                return Err(mailbox.address().error(Code::Unreachable, problem));
            }
            let problem = match self.sessions.agent_of(&mailbox) {
                Some(_) => "has come back under another ID. Ask it by its name",
                None => {
                    "is away (not connected), and asks are not held. A plain message would wait for it"
                }
            };
            return Err(mailbox.address().error(Code::NotFound, problem));
        }
        let Some(mailbox) = found? else {
            return Ok(None);
        };
        if is_remote {
            return Ok(Some(Recipient::Remote(Remote::known(&mailbox))));
        }
        match self.sessions.agent_of(&mailbox) {
            Some(agent) => self.by_role(agent).map(Some),
            None if self.known().is_unseen(&mailbox) => Ok(Some(Recipient::Unseen(mailbox))),
            None => Ok(Some(Recipient::Mailbox(mailbox))),
        }
    }

    /// The unlisted session that waits for this message, if it is a reply.
    fn unlisted_asker(&self) -> Option<ConnectionId> {
        let ask = self.envelope.message.body.reply_to?.text();
        let to = self.envelope.to.text();
        self.sessions.unlisted().find(|&connection| {
            let asker = &self.sessions[connection];
            let may_wait = self.waits.get(connection, &ask).is_some()
                || (self.recovery.is_catching_up(connection) && *asker.id() == to);
            let only_candidate = std::iter::once(((), asker.address()));
            may_wait
                && !asker.role().is_proxy()
                && asker.group() == self.sender().group()
                && target::resolve(only_candidate, &to, self.may_be_id_prefix()).is_ok()
        })
    }

    fn supervisor(&self) -> Result<ConnectionId, Error> {
        let Some(binding) = self.supervision.binding(self.envelope.sender) else {
            return Err(Code::NotAuthorized.error("Supervisor channel is not authorized"));
        };
        if !binding.is_named_by(&self.envelope.to.text().trim()) {
            return Err(Code::NotAuthorized
                .error("Supervisor target does not match the authorized relationship"));
        }
        match self.sessions.find(binding.supervisor_id()) {
            Some(supervisor) if binding.is_checked() => Ok(supervisor),
            _ => Err(self.explain(&Unresolved::NotFound)),
        }
    }

    fn peer(&self) -> Result<ConnectionId, Error> {
        let sender = self.sender();
        let guests = match self.envelope.message.body.reply_to {
            Some(id) => {
                let locate = |id: &Text<'_>| self.sessions.find(id);
                self.supervision
                    .permitted_children(sender.id(), &id.text(), locate, self.now)
            }
            None => Vec::new(),
        };
        let to = self.envelope.to.text();
        let find = |id_prefixes| {
            self.sessions
                .resolve(&to, sender.group(), &guests, id_prefixes)
        };
        let found = match find(false) {
            Err(Unresolved::NotFound) if self.may_be_id_prefix() => find(true),
            found => found,
        };
        let recipient = found.map_err(|problem| self.explain(&problem))?;
        if self.sessions[recipient].group() != sender.group() && !guests.contains(&recipient) {
            return Err(Code::OtherGroup.error("Target session is in a different intercom group"));
        }
        Ok(recipient)
    }

    /// The reference's refusal. Our own client is also told the ids of namesakes.
    fn explain(&self, problem: &Unresolved<ConnectionId>) -> Error {
        let mut reason = problem.reason(&self.envelope.to.text(), |&session| {
            self.sessions[session].address()
        });
        if self.envelope.dialect == Dialect::Native
            && let Unresolved::SharedName(namesakes) = problem
        {
            let ids: Vec<_> = namesakes
                .iter()
                .map(|&it| self.sessions[it].id().as_bytes())
                .collect();
            reason = Text::concat(&[&reason, &" Their IDs: ", &ids.join(&b", "[..])]);
        }
        problem.code().error(reason)
    }

    /// Suggests a name to our own client. That takes long, so it is done only once the refusal is certain.
    fn with_nearest_name(&self, why: Error) -> Error {
        if self.envelope.dialect != Dialect::Native {
            return why;
        }
        let names = self
            .sessions
            .members(self.sender().group())
            .filter(|&peer| peer != self.envelope.sender)
            .filter_map(|peer| self.sessions[peer].address().name.as_ref());
        let pools = self
            .pools
            .all()
            .filter(|it| it.group() == self.sender().group());
        let names = names.chain(pools.map(|pool| pool.address().label()));
        let Some(nearest) = nearest_name(names, &self.envelope.to.text()) else {
            return why;
        };
        let reason = Text::concat(&[&why.message, &". Did you mean \"", nearest, &"\"?"]);
        why.code.error(reason)
    }
}
