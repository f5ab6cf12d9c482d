//! Registering, leaving, listing and presence.

use super::mail::Known;
use super::session::{Change, Session};
use super::{Broker, ConnectionId, Flow, ProtocolError, pi, resume};
use crate::address::group;
use crate::address::presence::Presence;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::request::{List, PresenceFields, Register};
use crate::wire::write::{Json, object, typed};

const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Broker {
    pub(super) fn register(
        &mut self,
        connection: ConnectionId,
        register: &Register<'_>,
        now: Now,
    ) -> Result<Flow, ProtocolError> {
        if !register.session_id.is_absent() || !register.scope_id.is_absent() {
            self.connections.mark_as_pi(connection);
        }
        let session = self
            .admit(register, now)
            .map_err(|why| self.refuse(connection, &why, now))?;
        if let Some(wait) = self
            .await_vacancy(connection, &session, now)
            .map_err(|why| self.refuse(connection, &why, now))?
        {
            return Ok(wait);
        }
        let about = object(|about| {
            about
                .add("version", VERSION)
                .add("mailProblem", self.mailbox.problem())
                .add("desks", true);
        });
        let registered = typed("registered", |frame| {
            frame.add("sessionId", &session.address.id);
            frame.add(
                "supervisorSessionId",
                session.supervisor.as_ref().map(|supervisor| &supervisor.id),
            );
            frame.add("native", session.native.as_ref().map(|_| &about));
        });
        self.connections.answer(connection, registered, now);
        drop(about);
        self.history
            .iter_mut()
            .for_each(|history| history.movement("joined", &session, now));
        if session.is_remote {
            self.connections.spare_broadcasts(connection);
        }
        self.sessions.insert(connection, session);
        match register
            .native
            .as_ref()
            .and_then(|hello| hello.resume.as_ref())
        {
            Some(resume) => self.resume(connection, resume, now),
            None => self.announce(connection, "session_joined", |_| true, now),
        }
        self.arrive(connection, now);
        Ok(Flow::Next)
    }

    fn admit(&mut self, register: &Register<'_>, now: Now) -> Result<Session, Error> {
        register.check_limits()?;
        let uuid = register
            .native
            .as_ref()
            .map_or_else(&mut self.new_id, |hello| resume::id_for(&hello.key));
        let desk = register
            .native
            .as_ref()
            .and_then(|hello| hello.desk.as_ref())
            .zip(register.session.name);
        let desk = desk
            .map(|(group, name)| Known::desk(name.text().owned(), group::normalize(Some(group))));
        let uuid = desk
            .as_ref()
            .and_then(Known::desk_key)
            .map_or(uuid, |desk| desk.brand(uuid));
        let id = match (&register.native, pi::chosen_id(register)?) {
            (Some(hello), _) => hello.remote.as_ref().map(Text::owned),
            (None, chosen) => chosen,
        };
        let id = id.unwrap_or_else(|| uuid.to_string().into());
        let resume = register
            .native
            .as_ref()
            .and_then(|hello| hello.resume.as_ref());
        let supervisor = register.claim.as_ref().map(|capability| {
            let (name, known_id) = (
                register.session.name.map(Str::text),
                resume.and_then(|to| to.supervisor_id.as_ref()),
            );
            let claimed = self.claim(capability.as_ref(), name, known_id, now);
            claimed.ok_or_else(|| Code::Refused.error("Invalid supervisor authorization"))
        });
        let mut session = Session::new(uuid, id, desk, register, supervisor.transpose()?);
        if let Some((resume, unix)) =
            resume.and_then(|resume| Some((resume, resume.last_activity?)))
        {
            session.apply(session.prepare(Presence::check(resume.presence)?, Now { unix, ..now })?);
        }
        Ok(session)
    }

    /// A session that did not say goodbye may only have lost its connection.
    pub(super) fn leave(&mut self, connection: ConnectionId, said_goodbye: bool, now: Now) {
        let Some(session) = self.sessions.remove(connection) else {
            return;
        };
        self.last_departure = now.steady;
        self.connections.wake_waiters(connection, false);
        if !session.is_hidden {
            self.broadcast(
                session.group(),
                |_| true,
                session_left(&session.address.id),
                now,
            );
        }
        if !session.is_hidden && !session.is_remote {
            self.tell_gateway(session.group(), now);
        }
        if session.is_gateway {
            self.abandon_relays(connection, now);
        }
        if let Some(history) = &mut self.history {
            history.movement("left", &session, now);
            history.is_urgent = true;
        }
        self.end_asks_to(&session, said_goodbye, now);
        if session.native.is_some() {
            self.recovery.note_departure(session.uuid, now);
            self.part_from_senders(&session, said_goodbye, now);
        }
        self.depart(connection, &session, now);
    }

    pub(super) fn list(&mut self, connection: ConnectionId, list: &List<'_>, now: Now) -> Flow {
        if let Some(settled) = self.recovery.settles_at(now) {
            return Flow::Wait(Some(settled));
        }
        let group = group::normalize(
            list.group
                .as_ref()
                .or(Some(self.sessions[connection].group())),
        );
        let records = self
            .sessions
            .members(&group)
            .map(|member| &self.sessions[member].json);
        let rewritten = match (self.connections.is_pi(connection), list.survey) {
            (true, _) => Some(crate::wire::pi::listing(
                records.clone(),
                &self.sessions[connection].json,
            )),
            (false, true) => Some(self.survey(connection, Some(&group).filter(|_| !list.all), now)),
            (false, false) => None,
        };
        let sessions: Vec<&Json> = rewritten
            .as_ref()
            .map_or_else(|| records.collect(), |rows| rows.iter().collect());
        let listing = typed("sessions", |frame| {
            _ = frame
                .add("requestId", list.request_id)
                .add("sessions", &sessions[..])
        });
        self.connections.answer(connection, listing, now);
        Flow::Next
    }

    pub(super) fn presence(
        &mut self,
        connection: ConnectionId,
        request_id: Option<Str<'_>>,
        update: PresenceFields<'_>,
        now: Now,
    ) -> Result<(), ProtocolError> {
        let change = Presence::check(update)
            .and_then(|update| Ok(self.sessions[connection].prepare(update, now)?));
        let (kind, key, value) = match (
            change.map(|change| self.apply_presence(connection, change, now)),
            request_id,
        ) {
            (Ok(()), None) => return Ok(()),
            (Ok(()), Some(_)) => (
                "presence_ack",
                "group",
                self.sessions[connection].group().clone(),
            ),
            (Err(error), Some(_)) => ("presence_failed", "reason", error.message),
            (
                Err(
                    error @ Error {
                        code: Code::TooLarge,
                        ..
                    },
                ),
                None,
            ) => {
                return Err(self.refuse(connection, &error, now));
            }
            (Err(error), None) => return Err(error.into()),
        };
        self.connections.answer(
            connection,
            typed(kind, |frame| {
                _ = frame.add("requestId", request_id).add(key, &value)
            }),
            now,
        );
        Ok(())
    }

    pub(super) fn apply_presence(&mut self, connection: ConnectionId, change: Change, now: Now) {
        let old = &self.sessions[connection];
        let (old_group, old_status, moves) = (
            old.group().clone(),
            old.status().cloned(),
            !old.keeps_address(&change),
        );
        let changes_group = change.group() != Some(&old_group);
        self.history
            .iter_mut()
            .filter(|_| changes_group)
            .for_each(|history| history.movement("left", old, now));
        self.sessions.apply(connection, change);
        let session = &self.sessions[connection];
        if !changes_group {
            self.announce(connection, "presence_update", |_| true, now);
        } else {
            self.history
                .iter_mut()
                .for_each(|history| history.movement("joined", session, now));
            let is_listed = !session.is_hidden;
            self.broadcast(
                &old_group,
                |_| is_listed,
                session_left(&session.address.id),
                now,
            );
            self.announce(connection, "session_joined", |_| true, now);
            self.review_asks(now);
            self.tell_gateway(&old_group, now);
        }
        self.asks_after_status(connection, old_status.as_ref(), now);
        if moves {
            self.arrive(connection, now);
        }
    }

    /// Sends a session's record to those of the rest of its group that `wants` picks.
    pub(super) fn announce(
        &mut self,
        connection: ConnectionId,
        kind: &'static str,
        wants: impl Fn(ConnectionId) -> bool,
        now: Now,
    ) {
        let session = &self.sessions[connection];
        if session.is_hidden {
            return;
        }
        let frame = Json::of(typed(kind, |frame| _ = frame.add("session", &session.json)));
        let (group, is_local) = (session.group().clone(), !session.is_remote);
        self.broadcast(
            &group,
            |member| member != connection && wants(member),
            frame,
            now,
        );
        if is_local {
            self.tell_gateway(&group, now);
        }
    }

    fn broadcast(
        &mut self,
        group: &Text<'_>,
        wants: impl Fn(ConnectionId) -> bool,
        frame: Json,
        now: Now,
    ) {
        let members = self.sessions.members(group);
        let size = members.len();
        self.connections
            .broadcast(members.filter(|&member| wants(member)), size, &frame, now);
    }
}

fn session_left(id: &Text<'_>) -> Json {
    Json::of(typed("session_left", |frame| {
        _ = frame.add("sessionId", id)
    }))
}
