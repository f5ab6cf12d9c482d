//! The start and the end of a session.

use crate::address::presence::Presence;
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Dialect, Flow};
use crate::broker::recovery::{self, RETURN_MS};
use crate::broker::sessions::{Departure, Role, Session};
use crate::broker::supervision::Binding;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{About, Claim, Hello, Register, Registered};

/// How long a rival gets to have its last frames read.
pub const GRACE_MS: Millis = 100;
/// How long it gets if one of them waits.
pub const PATIENCE_MS: Millis = 4000;
const RETRY_MS: Millis = 10;

impl Broker {
    pub(super) fn register(
        &mut self,
        connection: ConnectionId,
        register: &Register<'_>,
        now: Now,
    ) -> Result<Flow, Error> {
        if register.native.is_some() {
            self.connections.set_dialect(connection, Dialect::Native);
        } else if register.is_from_pi() || self.connections.is_pi(connection) {
            self.connections.set_dialect(connection, Dialect::Pi);
        } else {
            self.connections.set_dialect(connection, Dialect::Reference);
        }
        let mut session = self.new_session(register)?;
        let binding = self.claim_supervisor(register, now)?;
        if let Some(resume) = register.resume()
            && let Some(last_activity) = resume.last_activity
        {
            session.apply(session.prepare(Presence::check(resume.presence)?, last_activity)?);
        }
        if let Some((rival, refusal)) = self.sessions.rival_of(&session) {
            return self.await_takeover(connection, rival, now).ok_or(refusal);
        }

        if let Some(mailbox) = session.role().listed_mailbox() {
            self.take_over_pool(mailbox)?;
        }

        self.answer_registered(connection, &session, binding.as_ref(), now);
        if let Some(binding) = binding {
            self.supervision.bind(connection, binding);
        }
        if let Some(hello) = &register.native {
            if hello.knows_states {
                self.connections.set_knows_states(connection);
            }
            if hello.is_mirror {
                self.mirror.set_session(connection);
            }
            if hello.is_mirrored {
                self.mirror.add_mirrored(connection);
            }
            self.receipts.add_sender(connection);
            self.recovery.add(connection);
        }
        if session.role().is_proxy() || self.mirror.is_mirrored(connection) {
            self.connections.mute(connection);
        }
        if session.is_listed() {
            self.journal.joined(session.labels(), session.cwd(), now);
        }
        self.sessions.insert(connection, session);
        match register.resume() {
            Some(resume) => self.resume(connection, resume, now),
            None => self.announce_join(connection, |_| true, now),
        }
        self.deliver_held_mail(connection, now);
        if self.sessions[connection].role().is_proxy() {
            self.ask_after_held(connection, now);
        }
        Ok(Flow::Next)
    }

    /// A sender that leaves keeps nothing any more, so its unread messages are stored first.
    pub(super) fn unregister(&mut self, connection: ConnectionId, now: Now) -> Flow {
        if self
            .messages
            .save_all_from(self.sessions[connection].sender_key())
        {
            return self.connections.park(connection, None);
        }
        self.leave(connection, Departure::ForGood, now);
        Flow::Next
    }

    pub(in crate::broker) fn leave(
        &mut self,
        connection: ConnectionId,
        departure: Departure,
        now: Now,
    ) {
        let Some(session) = self.sessions.remove(connection) else {
            return;
        };
        self.last_departure = now.steady;
        self.connections.wake_waiters(connection);
        self.answers.forget(connection);
        self.waits.forget_asker(connection);
        self.supervision.unbind(connection);
        self.receipts.remove_sender(connection);
        self.recovery.remove(connection, session.uuid(), now);
        self.mirror.remove(connection);
        self.pools.leave(connection, now);
        self.brake.remove(connection);
        self.watches.forget(connection);

        if session.is_listed() {
            self.announce_departure(session.id(), session.group(), now);
            if !session.role().is_proxy() {
                self.tell_bridge(session.group(), now);
            }
        }
        if *session.role() == Role::Bridge {
            self.abandon_relays(connection, now);
        }
        if session.is_listed() {
            self.journal.left(session.labels(), session.cwd(), now);
        }
        self.journal.mark_urgent();
        self.end_asks_to(&session, departure, now);
        let resumes_until = match departure {
            Departure::ConnectionLost if self.connections.is_native(connection) => {
                now.steady + RETURN_MS
            }
            _ => now.steady,
        };
        self.abandon_claims(connection, &session, resumes_until);
        self.requeue_mail_of(connection, &session, resumes_until, now);
        self.review_claims(now);
        for sender in self.receipts.senders_to(session.uuid()) {
            self.tell_peer_gone(sender, session.uuid(), resumes_until, now);
        }
    }

    fn new_session(&mut self, register: &Register<'_>) -> Result<Session, Error> {
        register.check_limits()?;
        let role = Role::of(register);
        let mut uuid = match &register.native {
            // With another id it is another session, whatever its key.
            Some(Hello {
                key,
                proxy_for: Some(id),
                ..
            }) => recovery::id_for(&Text::concat(&[key, &"\0", id])),
            Some(hello) => recovery::id_for(&hello.key),
            None => (self.new_id)(),
        };
        if let Some(prefix) = role.named_mailbox().and_then(|mailbox| mailbox.prefix()) {
            uuid = prefix.put_on(uuid);
        }
        let pi_id = id_chosen_by_pi(register)?;
        let chosen_id = match &register.native {
            Some(hello) => hello.proxy_for.as_ref().map(Text::owned),
            None => pi_id,
        };
        let id = chosen_id.unwrap_or_else(|| uuid.to_string().into());
        Ok(Session::new(uuid, id, role, register))
    }

    fn claim_supervisor(
        &mut self,
        register: &Register<'_>,
        now: Now,
    ) -> Result<Option<Binding>, Error> {
        let Some(claim) = &register.claim else {
            return Ok(None);
        };
        let known_id = register
            .resume()
            .and_then(|resume| resume.supervisor_id.as_ref());
        let is_connected = |id: &Text<'_>| self.sessions.find(id).is_some();
        if let Claim::Capability(capability) = claim
            && let Some(name) = register.session.name
            && let Some(binding) =
                self.supervision
                    .claim(capability, &name.text(), known_id, is_connected, now)
        {
            return Ok(Some(binding));
        }
        Err(Code::Refused.error("Invalid supervisor authorization"))
    }

    /// The wait, until a newcomer has waited long enough for its rival to leave.
    ///
    /// The rival's process may be dead already: the end of a connection is seen only after its last frame, and a frame
    /// can wait for seconds. A restart must not fail on what is left of the process before it.
    fn await_takeover(
        &self,
        newcomer: ConnectionId,
        rival: ConnectionId,
        now: Now,
    ) -> Option<Flow> {
        let limit = match self.connections.waiting_since(rival) {
            Some(_) => PATIENCE_MS,
            None => GRACE_MS,
        };
        let since = self
            .connections
            .waiting_since(newcomer)
            .unwrap_or(now.steady);
        if now.steady - since >= limit {
            return None;
        }
        Some(Flow::Wait(Some(now.steady + RETRY_MS)))
    }

    fn answer_registered(
        &mut self,
        connection: ConnectionId,
        session: &Session,
        binding: Option<&Binding>,
        now: Now,
    ) {
        let mut registered = Registered {
            session_id: session.id().borrowed(),
            supervisor_session_id: binding.map(|binding| binding.supervisor_id().borrowed()),
            native: None,
            names_protocol: false,
        };
        if self.connections.is_native(connection) {
            registered.native = Some(About {
                version: env!("CARGO_PKG_VERSION").into(),
                mail_problem: self
                    .messages
                    .store_problem()
                    .map(|problem| problem.message.borrowed()),
                has_named_mailboxes: true,
                knows_states: true,
            });
        }
        self.connections.answer(connection, registered, now);
    }
}

fn id_chosen_by_pi(register: &Register<'_>) -> Result<Option<Text<'static>>, Error> {
    let is_blank = |text: &Text<'_>| text.trim().is_empty();
    // Ignoring a scope would let its sessions see the others.
    if !register.scope_id.is_absent() && !register.scope_id.text().as_ref().is_some_and(is_blank) {
        let problem = "This broker (intercom-native) does not support scopeId. Give each scope its own agent directory.";
        return Err(Code::Refused.error(problem));
    }
    match register.session_id.text() {
        Some(id) if !is_blank(&id) => Ok(Some(id.owned())),
        None if register.session_id.is_absent() => Ok(None),
        _ => Err(Code::InvalidArgument.error("Invalid register sessionId")),
    }
}
