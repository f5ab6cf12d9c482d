//! One connection. Calls take JSON text and return a number, under which the result comes back among the events.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use napi::bindgen_prelude::{Function, Object};
use napi::{Env, JsString};
use napi_derive::napi;

use super::calls;
use super::convert::{Result, callback, environment, error_json};
use super::io_thread;
use super::spawn::JsLaunch;
use crate::client::{ArrivalId, CallId, Channel, Client, Event};
use crate::driver::{Connection, Destination};
use crate::error::Error;
use crate::time::Now;
use crate::wire::frames::Progress;
use crate::wire::write::{Json, ToJson};

thread_local! {
    /// The connections of this thread's JavaScript environment.
    static OPENED: RefCell<Vec<Weak<Connection>>> = RefCell::default();
}

/// Without this, the sessions of a terminated worker would stay listed.
#[napi(module_exports)]
fn close_connections_with_environment(_exports: Object, env: Env) -> napi::Result<()> {
    let close_all = |()| {
        for connection in OPENED.take().iter().filter_map(Weak::upgrade) {
            connection.abort();
        }
    };
    env.add_env_cleanup_hook((), close_all).map(drop)
}

#[napi]
pub enum JsProgress {
    Kept,
    Read,
    Requeued,
}

#[napi]
pub struct NativeClient(Rc<Connection>);

#[napi]
impl NativeClient {
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: HashMap<String, String>,
        launch: JsLaunch,
        registration: String,
        on_events: Function<(), ()>,
    ) -> Result<Self> {
        let env = environment(env);
        let destination = Destination::new(&env, Some(launch.into()));
        let notify = callback(&on_events)?;
        let registration = calls::registration(&registration)?;
        let (connection, task) = Connection::open(destination, registration, move || notify(()))?;
        io_thread::spawn(task)?;
        let connection = Rc::new(connection);
        OPENED.with_borrow_mut(|opened| {
            opened.retain(|earlier| earlier.strong_count() > 0);
            opened.push(Rc::downgrade(&connection));
        });
        Ok(Self(connection))
    }

    #[napi(catch_unwind)]
    pub fn list(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::list(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn send(&self, args: String, to_supervisor: bool, in_burst: bool) -> Result<f64> {
        let channel = if to_supervisor {
            Channel::Supervisor
        } else {
            Channel::Group
        };
        let send = |client: &mut Client, now| calls::send(client, &args, channel, now);
        let call = if in_burst {
            self.0.call_in_burst(send)?
        } else {
            self.0.call(send)?
        };
        Ok(call.0 as f64)
    }

    #[napi(catch_unwind)]
    pub fn flush(&self) {
        self.0.call(|_, _| ());
    }

    #[napi(catch_unwind)]
    pub fn update_presence(&self, args: String) -> Result<bool> {
        Ok(self
            .0
            .call(|client, now| calls::update_presence(client, &args, now))?)
    }

    #[napi(catch_unwind)]
    pub fn update_presence_acked(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::update_presence_acked(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn authorize(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::authorize(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn disconnect(&self) {
        self.0.call(Client::disconnect);
    }

    #[napi(catch_unwind)]
    pub fn cancel_ask(&self, call: f64) {
        self.0
            .call(|client, _| client.cancel_ask(CallId(call as u64)));
    }

    #[napi(catch_unwind)]
    pub fn status(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::status(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn cancel(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::cancel(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn read(&self, args: String) -> Result<f64> {
        self.start(|client, now| calls::read(client, &args, now))
    }

    #[napi(catch_unwind)]
    pub fn team_call(
        &self,
        args: String,
        cwd: String,
        env: HashMap<String, String>,
    ) -> Result<f64> {
        let call = calls::team_call(&args, cwd.as_ref(), &environment(env))?;
        self.start(|client, now| client.team_call(call, now))
    }

    /// `None` once the session has left.
    #[napi(catch_unwind)]
    pub fn give(&self, arrival: f64) -> Option<bool> {
        self.0.call_in_burst(|client, _| {
            client.require_open().ok()?;
            Some(client.give(ArrivalId(arrival as u64)))
        })
    }

    /// What the broker is told of it may wait for `flush`.
    #[napi(catch_unwind)]
    pub fn mark(&self, arrival: f64, progress: JsProgress) {
        let progress = match progress {
            JsProgress::Kept => Progress::Kept,
            JsProgress::Read => Progress::Read,
            JsProgress::Requeued => Progress::Requeued,
        };
        self.0
            .call_in_burst(|client, now| client.mark(ArrivalId(arrival as u64), progress, now));
    }

    #[napi(catch_unwind)]
    pub fn flush_acks(&self) {
        self.0.call(Client::flush_acks);
    }

    /// A JSON array of events, each an array that starts with its name.
    #[napi(catch_unwind)]
    pub fn take_events<'env>(&self, env: &'env Env) -> napi::Result<JsString<'env>> {
        let events = self.0.take_events();
        let events: Vec<_> = events.iter().map(JsEvent).collect();
        let json = Json::with_capacity(256 * events.len(), &events[..]);
        // ASCII is copied as it is, while UTF-8 is decoded.
        if json.as_bytes().is_ascii() {
            env.create_string_latin1(json.as_bytes())
        } else {
            env.create_string(json.into_string())
        }
    }

    fn start(
        &self,
        call: impl FnOnce(&mut Client, Now) -> std::result::Result<CallId, Error>,
    ) -> Result<f64> {
        Ok(self.0.call(call)?.0 as f64)
    }
}

struct JsEvent<'a>(&'a Event);

impl ToJson for JsEvent<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let mut write = |parts: &[&dyn ToJson]| parts.write_json(out);
        match self.0 {
            Event::Connected {
                session_id,
                supervisor_session_id,
                ..
            } => {
                write(&[&"connected", session_id, supervisor_session_id]);
            }
            Event::Settled(call, Ok(answer)) => write(&[&"resolved", &call.0, answer]),
            Event::Settled(call, Err(error)) => write(&[&"rejected", &call.0, &error_json(error)]),
            Event::Message {
                from,
                message,
                from_child,
                arrival,
            } => write(&[
                &"message",
                from,
                message,
                from_child,
                &arrival.map(|it| it.0),
            ]),
            Event::Withdrawn(arrival) => write(&[&"withdrawn", &arrival.0]),
            Event::AskEnded(ask) => write(&[&"ask_ended", &ask.session_id, &ask.message_id]),
            Event::ClaimLost(id, why) => write(&[&"claim_lost", &&**id, &error_json(why)]),
            Event::Mail(_) | Event::Relay(_) | Event::GroupChanged => {
                unreachable!("the addon's sessions are neither consumers nor bridge sessions")
            }
            Event::Supervisor(id) => write(&[&"supervisor", id]),
            Event::SessionJoined(session) => write(&[&"session_joined", session]),
            Event::SessionLeft(id) => write(&[&"session_left", id]),
            Event::PresenceUpdate(session) => write(&[&"presence_update", session]),
            Event::Error(error) => write(&[&"error", &error_json(error)]),
            Event::Closed(cause) => write(&[&"closed", &error_json(cause)]),
        }
    }
}

/// The age in words of something that is older than a minute.
#[napi(catch_unwind)]
pub fn notable_age(sent_at: f64, now: f64) -> Option<String> {
    crate::time::notable_age(sent_at as u64, now as u64)
}
