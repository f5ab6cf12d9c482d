//! Coming back after a lost link, and writing the log of calls out.

use super::pending::Awaited;
use super::{CallId, Client, Phase};
use crate::address::presence::Presence;
use crate::error::{Code, Error};
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;
use crate::wire::json::{self, Str};
use crate::wire::native::Extras;
use crate::wire::reply::Stage;
use crate::wire::request::Request;
use crate::wire::write::{Json, ToJson, object, typed};

/// How long a session tries to get a broker back.
const RESUME_TIMEOUT_MS: Millis = 5000;
const INVALID_REGISTRATION: &str = "Invalid registration: cwd and model must be strings; pid, startedAt and \
    lastActivity numbers; and name, status, group and the owner token strings if given";

/// Who a session is, as far as a new broker needs to be told.
pub struct ResumeState {
    /// The first `register` frame, without `native`.
    registration: Json,
    /// The fields of `native` that never change.
    hello: Json,
    pub id: Option<Text<'static>>,
    pub supervisor_id: Option<Text<'static>>,
    pub has_owner_token: bool,
    /// It stands for a session on another machine, whose own broker keeps its asks.
    pub is_stand_in: bool,
    /// The updates that have left the log, and the time of the last.
    presence: Presence,
    last_activity: Option<u64>,
    /// The latest status, whether or not it has left the log.
    pub status: Option<Text<'static>>,
    /// The child's name for each capability that the session was issued.
    pub grants: Recent<Text<'static>, Text<'static>>,
    /// The ids of its messages to its supervisor.
    pub crossings: Recent<Text<'static>, ()>,
}

impl ResumeState {
    pub fn new(registration: &str, key: Text<'static>) -> Result<Self, Error> {
        let [session, supervisor, token, hidden, desk] = json::fields(
            registration,
            [
                "session",
                "supervisor",
                "supervisorOwnerToken",
                "hidden",
                "desk",
            ],
        )?;
        let [gateway, remote] = json::fields(registration, ["gateway", "remote"])?;
        let registration = Json::of(typed("register", |frame| {
            frame
                .add("session", session)
                .add("supervisor", supervisor)
                .add("supervisorOwnerToken", token);
        }));
        let status = match Request::parse(&json::decode(registration.as_bytes())) {
            Ok(Request::Register(register)) => {
                register.check_limits()?;
                register
                    .session
                    .status
                    .map(Str::text)
                    .as_ref()
                    .map(Text::owned)
            }
            _ => return Err(Code::InvalidArgument.error(INVALID_REGISTRATION)),
        };
        Ok(Self {
            registration,
            hello: Json::of(object(|hello| {
                hello
                    .add("key", &key)
                    .add("hidden", hidden)
                    .add("desk", desk);
                hello.add("gateway", gateway).add("remote", remote);
            })),
            id: None,
            supervisor_id: None,
            has_owner_token: !token.is_absent(),
            is_stand_in: !remote.is_absent(),
            presence: Presence::default(),
            last_activity: None,
            status,
            grants: Recent::new(Millis::MAX),
            crossings: Recent::default(),
        })
    }

    pub fn apply(&mut self, update: Presence, now: Now) {
        (self.presence, self.last_activity) = (update.over(&self.presence), Some(now.unix));
    }

    pub fn register_frame(&self, resume: Option<Json>) -> impl ToJson {
        let hello = object(move |hello| _ = hello.extend(&self.hello).add("resume", &resume));
        object(move |frame| _ = frame.extend(&self.registration).add("native", &hello))
    }
}

impl Client {
    /// Whether the driver should start a broker if none runs, connect, and call [`Self::handle_new_connection`].
    pub fn needs_connection(&self) -> bool {
        matches!(
            self.phase,
            Phase::Resuming {
                has_link: false,
                ..
            }
        )
    }

    /// The link that [`Self::needs_connection`] asked for is up.
    pub fn handle_new_connection(&mut self, now: Now) {
        let Phase::Resuming { has_link, .. } = &mut self.phase else {
            return;
        };
        *has_link = true;
        let ResumeState {
            presence,
            last_activity,
            supervisor_id,
            grants,
            crossings,
            ..
        } = &self.standing;
        let grant = |(capability, name)| {
            Json::of(object(|it| {
                _ = it.add("capability", capability).add("childName", name)
            }))
        };
        let grants: Vec<_> = grants.iter(now).map(grant).collect();
        let crossings: Vec<_> = crossings.iter(now).map(|(id, ())| id).collect();
        let asks = self.asks.to_restore(now);
        let resume = Json::of(object(|resume| {
            resume
                .add("presence", object(|fields| presence.write(fields)))
                .add("lastActivity", last_activity);
            resume
                .add("supervisorSessionId", supervisor_id)
                .add("grants", &grants[..]);
            resume
                .add("crossings", &crossings[..])
                .add("asks", &asks[..]);
        }));
        self.output.push(self.standing.register_frame(Some(resume)));
    }

    /// Writes a frame that means nothing, since only a write shows that the broker has gone while nothing is read.
    pub fn ping(&mut self) {
        if self.output.is_empty() {
            self.tell_broker(typed("ping", |_| ()));
        }
    }

    pub(super) fn lose_link(&mut self, fault: Option<Error>, now: Now) {
        let deadline = match self.phase {
            Phase::Resuming { deadline, .. } => deadline,
            _ => now.steady + RESUME_TIMEOUT_MS,
        };
        (self.phase, self.stage) = (
            Phase::Resuming {
                deadline,
                has_link: false,
            },
            Stage::Registering,
        );
        self.output = Default::default();
        self.in_doubt = self.in_doubt.max(self.pending.last_written());
        self.last_fault = fault.or(self.last_fault.take());
    }

    pub(super) fn handle_rewind(&mut self, copies: bool, now: Now) {
        if self.phase == Phase::Open {
            self.output
                .push(typed("replay", |frame| self.standing.presence.write(frame)));
            self.replay(copies, now);
        }
    }

    /// Starts again from the copies, if asked to, and then from the oldest call in the log.
    pub(super) fn replay(&mut self, copies: bool, now: Now) {
        for (to, frame, confirm) in self.copies.all().filter(|_| copies) {
            let extras = Extras {
                confirm,
                copy_for: Some(to.clone()),
                ..Extras::default()
            };
            self.output
                .push(object(|copy| _ = copy.extend(frame).add("extras", &extras)));
        }
        self.pending.rewind(!copies);
        self.is_catching_up = true;
        self.write_calls(false, now);
    }

    /// Adds a call to the log, and writes it if its turn has come.
    pub(super) fn submit(&mut self, call: CallId, awaited: Awaited, frame: Json, now: Now) {
        self.pending.insert(call, awaited, frame, now);
        self.write_calls(false, now);
    }

    /// Writes the calls that the window has room for, or `all` of them.
    pub(super) fn write_calls(&mut self, all: bool, now: Now) {
        while self.phase == Phase::Open {
            while let Some(update) = self.pending.pop_update() {
                self.standing.apply(update, now);
            }
            let next = self.pending.next_unwritten();
            if self.is_catching_up && next.is_none_or(|next| next > self.in_doubt) {
                self.is_catching_up = false;
                self.output.push(typed("caught_up", |_| ()));
            }
            let is_native = self.is_native();
            let Some(call) = next.filter(|_| all || !is_native || self.pending.has_room()) else {
                return;
            };
            let oldest = self
                .pending
                .oldest()
                .filter(|_| !all)
                .map_or(u64::MAX, |oldest| oldest.0);
            let open = self.pending.write(call);
            let extras = match &open.awaited {
                Awaited::Delivery(sent) if is_native => Some(Extras {
                    oldest,
                    wait: self.asks.wait(&sent.id, now),
                    confirm: sent.confirm,
                    copy_for: None,
                }),
                _ => None,
            };
            self.output.push(object(|frame| {
                _ = frame.extend(&open.frame).add("extras", &extras)
            }));
        }
    }

    /// Writes a frame that only our broker knows, and that is outside the log.
    pub(super) fn tell_broker(&mut self, frame: impl ToJson) {
        if self.is_native()
            && matches!(
                self.phase,
                Phase::Open | Phase::Resuming { has_link: true, .. }
            )
        {
            self.output.push(frame);
        }
    }
}
