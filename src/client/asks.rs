//! This session's open asks: those whose reply settles a call, and those that a new broker must be told of.

use std::collections::{BTreeMap, BTreeSet};

use super::event::CallId;
use super::replies::Replies;
use crate::address::presence::Patience;
use crate::address::target::{self, Address};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::{OpenAsk, Reached, Wait};
use crate::wire::record::Session;
use crate::wire::write::Json;

struct Ask {
    /// The call that the reply settles. Without one, the reply is an ordinary message.
    call: Option<CallId>,
    /// As the caller wrote it.
    target: Text<'static>,
    /// Known once the ask is delivered.
    asked: Option<Address>,
    /// Present if it takes a reply from each recipient.
    replies: Option<Replies>,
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
    /// The call's result in the place of `why`, if it has waited for everyone.
    pub outcomes: Option<Json>,
}

/// What a reply has done to the ask that it names.
pub enum Answered {
    /// No call waits for it, so it is an ordinary message.
    Unawaited,
    /// It is this call's result.
    Call(CallId),
    /// It will be part of a call's result.
    Kept,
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
            replies: wait.each.then(Replies::default),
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
            let asked = asked();
            // A session has the name `*`, and is the only recipient.
            if let Some(replies) = &mut ask.replies {
                let Address { id, name } = asked.clone();
                replies.set_recipients(vec![Reached {
                    id,
                    name,
                    refusal: None,
                }]);
                ask.wait.each = false;
            }
            ask.asked = Some(asked);
        }
    }

    pub fn delivered_to_all(&mut self, id: &Text<'_>, recipients: &[Reached<'static>]) {
        if let Some(replies) = self
            .open
            .get_mut(id.as_bytes())
            .and_then(|it| it.replies.as_mut())
        {
            replies.set_recipients(recipients.to_vec());
        }
    }

    /// Those whose replies to an ask to everyone are still to come.
    pub fn awaited(&self, id: &Text<'_>) -> Vec<Reached<'static>> {
        let replies = self
            .open
            .get(id.as_bytes())
            .and_then(|it| it.replies.as_ref());
        replies
            .into_iter()
            .flat_map(Replies::awaited)
            .cloned()
            .collect()
    }

    /// Ends an ask to everyone if nobody is awaited any more.
    pub fn end_if_complete(&mut self, id: &Text<'_>) -> Option<Ended> {
        if !self
            .open
            .get(id.as_bytes())?
            .replies
            .as_ref()?
            .is_complete()
        {
            return None;
        }
        let ask = self.remove(id)?;
        Some(Ended {
            id: id.owned(),
            call: ask.call,
            why: Code::Unanswered.error("All have replied"),
            outcomes: ask.replies?.outcomes(Address::left_unanswered),
        })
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

    /// Closes the ask that a message replies to, unless that waits for others too.
    pub fn answered(&mut self, id: &Text<'_>, from: &Text<'_>, reply: &Json) -> Answered {
        let Some(ask) = self.open.get_mut(id.as_bytes()) else {
            return Answered::Unawaited;
        };
        if let Some(replies) = &mut ask.replies {
            let kept = ask.call.map(|_| reply);
            return match (replies.add(from, kept), kept) {
                (true, Some(_)) => Answered::Kept,
                _ => Answered::Unawaited,
            };
        }
        if ask.asked.as_ref().is_some_and(|asked| asked.id != *from) {
            return Answered::Unawaited;
        }
        let call = self.remove(id).and_then(|ask| ask.call);
        call.map_or(Answered::Unawaited, Answered::Call)
    }

    /// A reply waits in the session's named mailbox. Another process may be the one to fetch it.
    pub fn answered_by_mail(&mut self, id: &Text<'_>) {
        if let Some(ask) = self.open.get(id.as_bytes())
            && ask.call.is_none()
            && ask.replies.is_none()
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
        let mut restored = Vec::new();
        for (id, ask) in &self.open {
            let asked: Vec<_> = match &ask.replies {
                Some(replies) => replies.awaited().map(|it| (&it.id, &it.name)).collect(),
                None => ask.asked.iter().map(|it| (&it.id, &it.name)).collect(),
            };
            restored.extend(asked.into_iter().map(|(to, name)| OpenAsk {
                id: id.clone(),
                to: to.clone(),
                name: name.clone(),
                wait: ask.wait_left(now),
            }));
        }
        restored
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
        Some(Ended {
            id,
            call,
            why,
            outcomes: None,
        })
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
                    outcomes: None,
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
        let no_reply =
            |from| Code::Timeout.error(Text::concat(&[&"No reply from \"", &from, &limit]));
        Some(Ended {
            id,
            call: ask.call,
            why: no_reply(ask.target.clone()),
            outcomes: ask
                .replies
                .and_then(|it| it.outcomes(|from| no_reply(from.label().clone()))),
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
