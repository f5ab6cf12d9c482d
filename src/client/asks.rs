//! This session's open asks: those whose reply settles a call, and those that a new broker must be told of.

use std::collections::{BTreeMap, BTreeSet};

use super::event::CallId;
use crate::address::presence::Patience;
use crate::address::target::{self, Address};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{OpenAsk, Wait};
use crate::wire::record::Session;

struct Ask {
    /// The call that the reply settles. Without one, the reply is an ordinary message.
    call: Option<CallId>,
    /// As the caller wrote it.
    target: Text<'static>,
    /// Known once the ask is delivered.
    asked: Option<Address>,
    wait: Wait,
    expires: Millis,
}

impl Ask {
    fn wait_left(&self, now: Now) -> Wait {
        Wait {
            ms: self.expires.saturating_sub(now.steady),
            ..self.wait
        }
    }
}

/// An ask that has ended here without its reply.
pub struct Ended {
    pub id: Text<'static>,
    pub call: Option<CallId>,
    pub why: Error,
}

#[derive(Default)]
pub struct Asks {
    open: BTreeMap<Text<'static>, Ask>,
    by_call: BTreeMap<CallId, Text<'static>>,
    deadlines: BTreeSet<(Millis, Text<'static>)>,
}

impl Asks {
    /// A retry of an ask that is open changes nothing.
    pub fn open(
        &mut self,
        id: &Text<'_>,
        call: Option<CallId>,
        target: &Text<'_>,
        wait: Wait,
        now: Now,
    ) {
        if self.is_open(id) {
            return;
        }
        let expires = now.steady.saturating_add(wait.ms);
        let ask = Ask {
            call,
            target: target.owned(),
            asked: None,
            wait,
            expires,
        };
        self.open.insert(id.owned(), ask);
        self.deadlines.insert((expires, id.owned()));
        if let Some(call) = call {
            self.by_call.insert(call, id.owned());
        }
    }

    pub fn is_open(&self, id: &Text<'_>) -> bool {
        self.open.contains_key(id.as_bytes())
    }

    /// How the ask with this id waits from now on, if it is still open.
    pub fn wait(&self, id: &Text<'_>, now: Now) -> Option<Wait> {
        self.open.get(id.as_bytes()).map(|ask| ask.wait_left(now))
    }

    pub fn delivered(&mut self, id: &Text<'_>, asked: impl FnOnce() -> Address) {
        if let Some(ask) = self.open.get_mut(id.as_bytes()) {
            ask.asked = Some(asked());
        }
    }

    /// Works out from a listing whom an old broker will give the ask to.
    pub fn find_asked(&mut self, id: &Text<'_>, target: &Text<'_>, sessions: &[Session<'_>]) {
        let addresses: Vec<Address> = sessions.iter().map(Address::of).collect();
        let candidates = addresses.iter().map(|address| (address, address));
        if let Ok(asked) = target::resolve(candidates, target, true) {
            self.delivered(id, || asked.clone());
        }
    }

    /// A send with this id has failed. Returns whether that ends an ask: a failed retry of a delivered one does not,
    /// unless a call waits for it.
    pub fn undelivered(&mut self, id: &Text<'_>) -> bool {
        match self.open.get(id.as_bytes()) {
            Some(ask) if ask.call.is_some() || ask.asked.is_none() => {
                self.remove(id);
                true
            }
            _ => false,
        }
    }

    /// Closes the ask that a message replies to, and returns the call that waits for it.
    pub fn answered(&mut self, id: &Text<'_>, from: &Text<'_>) -> Option<CallId> {
        if let Some(asked) = &self.open.get(id.as_bytes())?.asked
            && asked.id != *from
        {
            return None;
        }
        self.remove(id)?.call
    }

    /// A reply waits in the session's named mailbox. Another process may be the one to fetch it.
    pub fn answered_by_mail(&mut self, id: &Text<'_>) {
        if let Some(ask) = self.open.get(id.as_bytes())
            && ask.call.is_none()
        {
            self.remove(id);
        }
    }

    /// Keeps step with what the broker makes of a new status.
    pub fn lose_patience(&mut self, patience: Patience) {
        match patience {
            Patience::Waiting => {}
            Patience::Doubtful => {
                for ask in self.open.values_mut() {
                    if ask.wait.by_status {
                        ask.wait.blocking = false;
                    }
                }
            }
            Patience::Over => {
                for id in self.ids_where(|ask| ask.wait.by_status) {
                    self.remove(&id);
                }
            }
        }
    }

    /// The asks that were delivered, for a broker that does not know of them.
    pub fn to_restore(&self, now: Now) -> Vec<OpenAsk<'static>> {
        let restore = |(id, ask): (&Text<'static>, &Ask)| {
            let Address { id: to, name } = ask.asked.clone()?;
            Some(OpenAsk {
                id: id.clone(),
                to,
                name,
                wait: ask.wait_left(now),
            })
        };
        self.open.iter().filter_map(restore).collect()
    }

    pub fn cancel(&mut self, call: CallId) -> Option<Ended> {
        self.cancel_by_id(self.by_call.get(&call)?.clone())
    }

    pub fn cancel_by_id(&mut self, id: Text<'static>) -> Option<Ended> {
        self.end(id, Code::Aborted.error("The ask was cancelled"))
    }

    /// `None` unless the ask is open.
    pub fn end(&mut self, id: Text<'static>, why: Error) -> Option<Ended> {
        let call = self.remove(&id)?.call;
        Some(Ended { id, call, why })
    }

    /// Ends the asks to a session that has left.
    pub fn end_all_to(&mut self, session_id: &Text<'_>) -> Vec<Ended> {
        let is_to_it = |ask: &Ask| ask.asked.as_ref().is_some_and(|it| it.id == *session_id);
        let mut ended = Vec::new();
        for id in self.ids_where(is_to_it) {
            if let Some(ask) = self.remove(&id)
                && let Some(asked) = ask.asked
            {
                ended.push(Ended {
                    id,
                    call: ask.call,
                    why: asked.left_unanswered(),
                });
            }
        }
        ended
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn pop_expired(&mut self, now: Now) -> Option<Ended> {
        let (deadline, id) = self.deadlines.first()?;
        if *deadline > now.steady {
            return None;
        }
        let id = id.clone();
        let ask = self.remove(&id)?;
        let limit = format!("\" within {} s", ask.wait.ms as f64 / 1000.0);
        let why = Code::Timeout.error(Text::concat(&[&"No reply from \"", &ask.target, &limit]));
        Some(Ended {
            id,
            call: ask.call,
            why,
        })
    }

    /// Gives up every ask, and returns the calls that waited.
    pub fn drain(&mut self) -> impl Iterator<Item = CallId> + use<> {
        std::mem::take(self).by_call.into_keys()
    }

    fn remove(&mut self, id: &Text<'_>) -> Option<Ask> {
        let (id, ask) = self.open.remove_entry(id.as_bytes())?;
        if let Some(call) = ask.call {
            self.by_call.remove(&call);
        }
        self.deadlines.remove(&(ask.expires, id));
        Some(ask)
    }

    fn ids_where(&self, test: impl Fn(&Ask) -> bool) -> Vec<Text<'static>> {
        let found = self.open.iter().filter(|(_, ask)| test(ask));
        found.map(|(id, _)| id.clone()).collect()
    }
}
