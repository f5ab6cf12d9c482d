//! Whom a message is for.

use super::desk::DeskKey;
use super::mail::Known;
use super::remote::Remote;
use super::send::{Envelope, Setback};
use super::{Broker, ConnectionId};
use crate::address::target::{Unresolved, nearest_name};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;

pub enum Recipient {
    Live(ConnectionId),
    /// A session that has left, or a desk. The message becomes its mail.
    Mailbox(Known),
    Remote(Remote),
}

impl Broker {
    pub(super) fn recipient_for(
        &mut self,
        envelope: &Envelope<'_>,
        now: Now,
    ) -> Result<Recipient, Setback> {
        if let Some(asker) = self
            .hidden_asker(envelope)
            .filter(|_| !envelope.to_supervisor)
        {
            return Ok(Recipient::Live(asker));
        }
        let found = if envelope.to_supervisor {
            self.supervisor_of(envelope)
        } else {
            self.peer_for(envelope, now)
        };
        let live = match (found, self.recovery.ends_at(now)) {
            (Ok(live), _) => live,
            // The session, or the crossing that lets a reply out of the group, may be about to come back.
            (
                Err(Error {
                    code: Code::NotFound | Code::OtherGroup,
                    ..
                }),
                Some(end),
            ) => {
                return Err(Setback::Deferred(
                    self.connections.park(envelope.sender, Some(end)),
                ));
            }
            (Err(why), _) if why.code == Code::NotFound && !envelope.to_supervisor => {
                let to = envelope.to.text();
                match self.attendant_for_id(envelope.sender, &to) {
                    Some(attendant) => attendant,
                    None if envelope.message.body.is_ask() => {
                        let remote = self
                            .absentee(envelope.sender, &to, now)
                            .ok()
                            .flatten()
                            .filter(Known::is_remote);
                        let problem =
                            "has left, or its machine cannot be reached. Asks are not held";
                        return Err(remote
                            .map_or(why, |known| known.address.error(Code::Unreachable, problem))
                            .into());
                    }
                    None => {
                        let known = match self.absentee(envelope.sender, &to, now)? {
                            Some(known) if known.is_remote() => {
                                return Ok(Recipient::Remote(Remote {
                                    target: known.address.id,
                                    stand_in: None,
                                    is_known: true,
                                }));
                            }
                            None if to.as_bytes().contains(&b'@')
                                && self
                                    .sessions
                                    .gateway(self.sessions[envelope.sender].group())
                                    .is_some() =>
                            {
                                return Ok(Recipient::Remote(Remote {
                                    target: to.owned(),
                                    stand_in: None,
                                    is_known: false,
                                }));
                            }
                            known => known.ok_or(why)?,
                        };
                        let Some(successor) = self.successor_of(&known) else {
                            return Ok(Recipient::Mailbox(known));
                        };
                        successor
                    }
                }
            }
            (Err(why), _) => return Err(why.into()),
        };
        if live == envelope.sender {
            return Err(Code::OwnSession
                .error("Cannot message the current session")
                .into());
        }
        let session = &self.sessions[live];
        if session.is_remote && !(session.is_hidden && envelope.message.body.is_ask()) {
            return Ok(Recipient::Remote(Remote {
                target: session.address.id.clone(),
                stand_in: Some(live),
                is_known: true,
            }));
        }
        let can_wait = self.settings.mail_ms > 0 && !envelope.message.body.is_ask();
        match &session.desk {
            Some(desk) if can_wait || self.attendant_of(desk).is_some() => {
                Ok(Recipient::Mailbox(desk.clone()))
            }
            _ if session.is_hidden => Err(session
                .address
                .error(
                    Code::NotFound,
                    "is a command that takes only the reply to its ask",
                )
                .into()),
            _ => Ok(Recipient::Live(live)),
        }
    }

    /// The attendant, in the sender's group, of the desk at which the session with this id once worked.
    fn attendant_for_id(&self, sender: ConnectionId, id: &Text<'_>) -> Option<ConnectionId> {
        let attendant = self.attendant(DeskKey::of(&id.trim())?)?;
        (self.sessions[attendant].group() == self.sessions[sender].group()).then_some(attendant)
    }

    fn supervisor_of(
        &self,
        &Envelope { sender, to, .. }: &Envelope<'_>,
    ) -> Result<ConnectionId, Error> {
        let tie = self.sessions[sender].supervisor.as_ref();
        let tie =
            tie.ok_or_else(|| Code::NotAuthorized.error("Supervisor channel is not authorized"))?;
        if !tie.is_named_by(&to.text().trim()) {
            return Err(Code::NotAuthorized
                .error("Supervisor target does not match the authorized relationship"));
        }
        let found = tie.checked_id().and_then(|id| self.sessions.find(id));
        found.ok_or_else(|| self.explain(sender, &Unresolved::NotFound, &to.text()))
    }

    fn peer_for(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<ConnectionId, Error> {
        let (sender, to) = (envelope.sender, envelope.to.text());
        let guests = envelope
            .message
            .body
            .reply_to
            .map(|id| self.crossed_from(id, sender, now))
            .unwrap_or_default();
        let group = self.sessions[sender].group();
        let found = self
            .sessions
            .resolve(&to, group, &guests, self.settings.id_prefixes);
        let recipient = found.map_err(|problem| self.explain(sender, &problem, &to))?;
        if self.sessions[recipient].group() != group && !guests.contains(&recipient) {
            return Err(Code::OtherGroup.error("Target session is in a different intercom group"));
        }
        Ok(recipient)
    }

    /// The reference's refusal. Our own client also gets what the sender needs to put it right.
    fn explain(
        &self,
        sender: ConnectionId,
        problem: &Unresolved<ConnectionId>,
        to: &Text<'_>,
    ) -> Error {
        let address = |&connection: &ConnectionId| &self.sessions[connection].address;
        let hint = match problem {
            _ if self.sessions[sender].native.is_none() => None,
            Unresolved::NotFound => {
                let peers = self
                    .sessions
                    .members(self.sessions[sender].group())
                    .filter(|&peer| peer != sender);
                let nearest =
                    nearest_name(peers.filter_map(|peer| address(&peer).name.as_ref()), to);
                nearest.map(|name| Text::concat(&[&". Did you mean \"", name, &"\"?"]))
            }
            Unresolved::SharedName(namesakes) => {
                let ids: Vec<_> = namesakes
                    .iter()
                    .map(|namesake| address(namesake).id.as_bytes())
                    .collect();
                Some(Text::concat(&[&" Their IDs: ", &ids.join(&b", "[..])]))
            }
            Unresolved::SharedPrefix(_) => None,
        };
        problem.code().error(Text::concat(&[
            &problem.reason(to, address),
            &hint.unwrap_or_default(),
        ]))
    }
}
