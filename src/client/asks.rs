//! This session's open asks: those whose reply settles a call, and those that a new broker must be told of.

use std::collections::{BTreeMap, BTreeSet};

use super::{CallId, Client, Event};
use crate::address::presence::Patience;
use crate::address::target::{self, Address};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::native::{OpenAsk, Wait};
use crate::wire::record::Session;
use crate::wire::write::typed;

struct Ask {
    /// The call that the reply settles. Without one, the reply is an ordinary message.
    call: Option<CallId>,
    /// As it was written.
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
        target: Text<'_>,
        wait: Wait,
        now: Now,
    ) {
        if !self.open.contains_key(id.as_bytes()) {
            let expires = now.steady.saturating_add(wait.ms);
            self.open.insert(
                id.owned(),
                Ask {
                    call,
                    target: target.owned(),
                    asked: None,
                    wait,
                    expires,
                },
            );
            self.by_call.extend(call.map(|call| (call, id.owned())));
            self.deadlines.insert((expires, id.owned()));
        }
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
        if let Ok(asked) = target::resolve(
            addresses.iter().map(|address| (address, address)),
            target,
            true,
        ) {
            self.delivered(id, || asked.clone());
        }
    }

    /// A send with this id has failed. Returns whether that ends an ask.
    pub fn undelivered(&mut self, id: &Text<'_>) -> bool {
        let is_ended = self
            .open
            .get(id.as_bytes())
            .is_some_and(|ask| ask.call.is_some() || ask.asked.is_none());
        is_ended && self.remove(id).is_some()
    }

    /// Closes the ask that a message replies to, and returns the call that waits for it.
    pub fn answered(&mut self, id: &Text<'_>, from: &Text<'_>) -> Option<CallId> {
        self.open
            .get(id.as_bytes())
            .filter(|ask| ask.asked.as_ref().is_none_or(|asked| asked.id == *from))?;
        self.remove(id)?.call
    }

    /// A reply waits at the session's desk. Another process may be the one to take it.
    pub fn answered_by_mail(&mut self, id: &Text<'_>) {
        if self
            .open
            .get(id.as_bytes())
            .is_some_and(|ask| ask.call.is_none())
        {
            self.remove(id);
        }
    }

    /// Keeps step with what the broker makes of a new status.
    pub fn lose_patience(&mut self, patience: Patience) {
        match patience {
            Patience::Waiting => {}
            Patience::Doubtful => self
                .open
                .values_mut()
                .for_each(|ask| ask.wait.blocking &= !ask.wait.by_status),
            Patience::Over => drop(self.remove_where(|ask| ask.wait.by_status)),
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

    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Gives up every ask, and returns the calls that waited.
    pub fn drain(&mut self) -> impl Iterator<Item = CallId> + use<> {
        std::mem::take(self).by_call.into_keys()
    }

    fn remove(&mut self, id: &Text<'_>) -> Option<Ask> {
        let (id, ask) = self.open.remove_entry(id.as_bytes())?;
        ask.call.map(|call| self.by_call.remove(&call));
        self.deadlines.remove(&(ask.expires, id));
        Some(ask)
    }

    fn remove_where(&mut self, test: impl Fn(&Ask) -> bool) -> Vec<Ask> {
        let ids: Vec<_> = self
            .open
            .iter()
            .filter(|(_, ask)| test(ask))
            .map(|(id, _)| id.clone())
            .collect();
        ids.iter().filter_map(|id| self.remove(id)).collect()
    }
}

impl Client {
    /// Whether the ask with this message id has neither had its reply nor ended.
    pub fn is_asking(&self, id: &str) -> bool {
        self.asks.open.contains_key(id.as_bytes())
    }

    /// Stops waiting for the reply to an ask. If it still comes, it is an ordinary message.
    pub fn cancel_ask(&mut self, call: CallId) {
        if let Some(id) = self.asks.by_call.get(&call).cloned() {
            self.withdraw(&id, |_| Code::Aborted.error("The ask was cancelled"));
        }
    }

    pub(super) fn expire_asks(&mut self, now: Now) {
        while let Some((_, id)) = self
            .asks
            .deadlines
            .first()
            .filter(|(deadline, _)| *deadline <= now.steady)
            .cloned()
        {
            self.withdraw(&id, |ask| {
                let limit = format!("\" within {} s", ask.wait.ms as f64 / 1000.0);
                Code::Timeout.error(Text::concat(&[&"No reply from \"", &ask.target, &limit]))
            });
        }
    }

    /// An old broker does not end the asks to a session that leaves.
    pub(super) fn end_asks_to(&mut self, session_id: &Text<'_>) {
        for ask in self.asks.remove_where(|ask| {
            ask.asked
                .as_ref()
                .is_some_and(|asked| asked.id == *session_id)
        }) {
            let failure = ask
                .call
                .zip(ask.asked)
                .map(|(call, asked)| Event::Settled(call, Err(asked.left_unanswered())));
            self.events.extend(failure);
        }
    }

    fn withdraw(&mut self, id: &Text<'_>, why: impl FnOnce(&Ask) -> Error) {
        let Some(ask) = self.asks.remove(id) else {
            return;
        };
        self.events
            .extend(ask.call.map(|call| Event::Settled(call, Err(why(&ask)))));
        self.tell_broker(typed("cancel_ask", |frame| _ = frame.add("messageId", id)));
    }
}
