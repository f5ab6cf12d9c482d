//! Listing, presence and supervisor capabilities.

use super::pending::Awaited;
use super::{Answer, CallId, Client, Event};
use crate::address::presence::{Patience, Presence};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::{self, Value};
use crate::wire::record::Session;
use crate::wire::request::PresenceFields;
use crate::wire::write::{Fields, Json, object, typed};
use crate::wire::{LimitError, MAX_SESSION_BYTES, Text};

impl Client {
    /// Lists a group. Takes `{group?, survey?, all?}`.
    pub fn list(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let [group, survey, all] =
            self.small_arguments("Group name", args, ["group", "survey", "all"])?;
        group
            .optional(Value::string)
            .ok_or_else(|| Code::InvalidArgument.error("Invalid list group"))?;
        Ok(self.request(
            Awaited::List,
            "list",
            |frame| {
                _ = frame
                    .add("group", group)
                    .add("survey", survey)
                    .add("all", all)
            },
            now,
        ))
    }

    /// Has the oldest letters at the session's desk sent as messages: up to this many bytes, but at least one.
    pub fn take(&mut self, bytes: u64, reply_to: Option<&str>, now: Now) -> Result<CallId, Error> {
        self.require_open()?;
        Ok(self.request(
            Awaited::Taken,
            "take",
            |frame| _ = frame.add("bytes", bytes).add("replyTo", reply_to),
            now,
        ))
    }

    /// Updates presence, with no answer. Takes `{name?, status?, model?, group?}`; false if not connected.
    pub fn update_presence(&mut self, args: &str, now: Now) -> Result<bool, Error> {
        if self.require_open().is_err() {
            return Ok(false);
        }
        let update = self.check_presence(args)?;
        let (call, frame) = (
            self.pending.next_id(),
            Json::of(typed("presence", |frame| update.write(frame))),
        );
        self.submit(call, Awaited::Nothing(update), frame, now);
        Ok(true)
    }

    /// Like [`Self::update_presence`], but answered with the group in force.
    pub fn update_presence_acked(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let update = self.check_presence(args)?;
        Ok(self.request(
            Awaited::PresenceAck(update.clone()),
            "presence",
            |frame| update.write(frame),
            now,
        ))
    }

    /// Asks for a child's capability, or restores one. Takes `{childName, capability?}`.
    pub fn authorize(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let [name, capability] =
            self.small_arguments("Child session name", args, ["childName", "capability"])?;
        let name = name.text().unwrap_or_default();
        if name.trim().is_empty() {
            return Err(Code::InvalidArgument.error("Child session name is required"));
        }
        if !self.standing.has_owner_token {
            return Err(Code::InvalidArgument
                .error("Only a session that connected with an owner token can supervise"));
        }
        capability
            .optional(Value::string)
            .ok_or_else(|| Code::InvalidArgument.error("Invalid supervisor capability"))?;
        let fields = |frame: &mut Fields<'_>| {
            _ = frame
                .add("childName", name.trim())
                .add("capability", capability)
        };
        Ok(self.request(Awaited::Authorization, "authorize_supervisor", fields, now))
    }

    pub(super) fn request(
        &mut self,
        awaited: Awaited,
        kind: &'static str,
        fields: impl Fn(&mut Fields<'_>),
        now: Now,
    ) -> CallId {
        let call = self.pending.next_id();
        self.submit(
            call,
            awaited,
            Json::of(typed(kind, |frame| fields(frame.add("requestId", call)))),
            now,
        );
        call
    }

    pub(super) fn handle_sessions(&mut self, request_id: &Text<'_>, sessions: &[Session<'_>]) {
        match self.answered(request_id, |awaited| {
            matches!(awaited, Awaited::List | Awaited::Asked { .. })
        }) {
            Some((_, Awaited::Asked { ask, target })) => {
                self.asks.find_asked(&ask, &target, sessions)
            }
            Some((call, _)) => {
                let sessions = sessions
                    .iter()
                    .map(|session| Json::of(session.json))
                    .collect();
                self.events
                    .push(Event::Settled(call, Ok(Answer::Sessions(sessions))));
            }
            None => {}
        }
    }

    pub(super) fn handle_taken(&mut self, request_id: &Text<'_>) {
        let answered = self.answered(request_id, |awaited| matches!(awaited, Awaited::Taken));
        self.events
            .extend(answered.map(|(call, _)| Event::Settled(call, Ok(Answer::Taken))));
    }

    pub(super) fn handle_presence(
        &mut self,
        request_id: &Text<'_>,
        outcome: Result<Text<'_>, Text<'_>>,
        now: Now,
    ) {
        let answered = self.answered(request_id, |awaited| {
            matches!(awaited, Awaited::PresenceAck(_))
        });
        let Some((call, Awaited::PresenceAck(update))) = answered else {
            return;
        };
        if outcome.is_ok() {
            self.standing.apply(update, now);
        }
        let outcome = outcome
            .map(|group| Answer::Group(group.owned()))
            .map_err(|reason| Code::Refused.error(reason));
        self.events.push(Event::Settled(call, outcome));
    }

    pub(super) fn handle_authorized(
        &mut self,
        request_id: &Text<'_>,
        [capability, id, name]: [Text<'_>; 3],
        now: Now,
    ) {
        let Some((call, _)) = self.answered(request_id, |awaited| {
            matches!(awaited, Awaited::Authorization)
        }) else {
            return;
        };
        self.standing
            .grants
            .insert(capability.owned(), name.owned(), now);
        let authorization = Json::of(object(|fields| {
            fields
                .add("capability", &capability)
                .add("supervisorSessionId", &id)
                .add("childName", &name);
        }));
        self.events.push(Event::Settled(
            call,
            Ok(Answer::Authorization(authorization)),
        ));
    }

    fn answered(
        &mut self,
        request_id: &Text<'_>,
        fits: fn(&Awaited) -> bool,
    ) -> Option<(CallId, Awaited)> {
        let call = CallId(request_id.parse()?);
        self.pending
            .finish(call, fits)
            .map(|open| (call, open.awaited))
    }

    fn check_presence(&mut self, args: &str) -> Result<Presence, Error> {
        let [name, status, model, group] =
            self.small_arguments("Session", args, ["name", "status", "model", "group"])?;
        let update = Presence::check(PresenceFields {
            name,
            status,
            model,
            group,
        })?;
        if let Some(status) = &update.status {
            self.asks.lose_patience(Patience::after(
                self.standing.status.replace(status.clone()).as_ref(),
                Some(status),
            ));
        }
        Ok(update)
    }

    /// The arguments of a call that is about sessions, and so cannot rightly be larger than one.
    fn small_arguments<'a, const N: usize>(
        &self,
        what: &'static str,
        args: &'a str,
        keys: [&str; N],
    ) -> Result<[Value<'a>; N], Error> {
        self.require_open()?;
        LimitError::check_size(what, args.len(), MAX_SESSION_BYTES)?;
        Ok(json::fields(args, keys)?)
    }
}
