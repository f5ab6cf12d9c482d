//! Whom a message is for. This reads several parts, and changes none.

use std::sync::Arc;

use super::connections::{ConnectionId, Dialect};
use super::envelope::Envelope;
use super::mailbox::{IdPrefix, Mailbox, MailboxId, Party};
use super::mailboxes::Mailboxes;
use super::messages::Messages;
use super::recovery::Recovery;
use super::sessions::{Role, Session, Sessions};
use super::settings::Settings;
use super::supervision::Supervision;
use super::waits::WaitGraph;
use crate::address::target::{self, Address, Unresolved, nearest_name};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;

pub enum Recipient {
    Live(ConnectionId),
    /// An agent that has left, or a named mailbox.
    Mailbox(Arc<Mailbox>),
    /// A name that has not been seen, whose mail waits in this named mailbox.
    Unseen(Arc<Mailbox>),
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
    /// Who it is to this sender.
    pub fn party(&self, sessions: &Sessions, sender: ConnectionId) -> Arc<Party> {
        let group = sessions[sender].group().clone();
        let address = match self.proxy {
            Some(proxy) => sessions[proxy].address().clone(),
            None => Address {
                id: self.target.clone(),
                name: None,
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
    pub supervision: &'a Supervision,
    pub recovery: &'a Recovery,
    pub envelope: &'a Envelope<'a>,
    pub now: Now,
}

impl Resolver<'_> {
    pub fn resolve(&self) -> Result<Recipient, Error> {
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
                && target::resolve(only_candidate, &to, self.settings.id_prefixes).is_ok()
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
                if can_be_held || self.sessions.listed_consumer(mailbox).is_some() =>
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

        let found = self
            .mailboxes
            .resolve(&to, sender.group(), sender.cwd(), self.now);
        if self.envelope.is_ask() {
            let Ok(Some(mailbox)) = found else {
                return Ok(None);
            };
            if let MailboxId::Remote { .. } = mailbox.id() {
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
            if !to.as_bytes().contains(&b'@') || self.sessions.bridge(sender.group()).is_none() {
                return Ok(None);
            }
            return Ok(Some(Recipient::Remote(Remote {
                target: to.owned(),
                proxy: None,
                is_known: false,
            })));
        };
        if let MailboxId::Remote { .. } = mailbox.id() {
            let target = mailbox.address().id.clone();
            return Ok(Some(Recipient::Remote(Remote {
                target,
                proxy: None,
                is_known: true,
            })));
        }
        match self.sessions.agent_of(&mailbox) {
            Some(agent) => self.by_role(agent).map(Some),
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
                && target::resolve(only_candidate, &to, self.settings.id_prefixes).is_ok()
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
        let recipient = self
            .sessions
            .resolve(
                &self.envelope.to.text(),
                sender.group(),
                &guests,
                self.settings.id_prefixes,
            )
            .map_err(|problem| self.explain(&problem))?;
        if self.sessions[recipient].group() != sender.group() && !guests.contains(&recipient) {
            return Err(Code::OtherGroup.error("Target session is in a different intercom group"));
        }
        Ok(recipient)
    }

    /// The reference's refusal. Our own client also gets a hint.
    fn explain(&self, problem: &Unresolved<ConnectionId>) -> Error {
        let reason = problem.reason(&self.envelope.to.text(), |&session| {
            self.sessions[session].address()
        });
        if self.envelope.dialect == Dialect::Native
            && let Some(hint) = self.hint(problem)
        {
            return problem.code().error(Text::concat(&[&reason, &hint]));
        }
        problem.code().error(reason)
    }

    fn hint(&self, problem: &Unresolved<ConnectionId>) -> Option<Text<'static>> {
        match problem {
            Unresolved::NotFound => {
                let names = self
                    .sessions
                    .members(self.sender().group())
                    .filter(|&peer| peer != self.envelope.sender)
                    .filter_map(|peer| self.sessions[peer].address().name.as_ref());
                let nearest = nearest_name(names, &self.envelope.to.text())?;
                Some(Text::concat(&[&". Did you mean \"", nearest, &"\"?"]))
            }
            Unresolved::SharedName(namesakes) => {
                let ids: Vec<_> = namesakes
                    .iter()
                    .map(|&it| self.sessions[it].id().as_bytes())
                    .collect();
                Some(Text::concat(&[&" Their IDs: ", &ids.join(&b", "[..])]))
            }
            Unresolved::SharedPrefix(_) => None,
        }
    }
}
