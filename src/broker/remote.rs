//! Sessions on other machines.
//!
//! A link registers a stand-in for each of them, which shows its presence and sends in its name, and one gateway for
//! each group. What is sent to a stand-in, or to any other `target@machine`, goes to the gateway. The sender gets its
//! answer when the gateway reports the outcome.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::answer::write_ids;
use super::connections::Room;
use super::mail::Known;
use super::send::{Envelope, Route, Setback};
use super::{Broker, ConnectionId, Flow, journal};
use crate::address::target::{Address, NOT_FOUND};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::json::Str;
use crate::wire::write::{Json, ToJson, object, typed};

/// Stands in the place of a remote session's working directory, in the store.
const ELSEWHERE: &str = "(another machine)";

/// A recipient on another machine.
pub struct Remote {
    /// Its id or name, with `@machine`.
    pub target: Text<'static>,
    pub stand_in: Option<ConnectionId>,
    /// Whether it has ever been seen, so that a message may wait for it.
    pub is_known: bool,
}

/// The sends that gateways have, by ticket.
#[derive(Default)]
pub struct Relays(BTreeMap<u128, Relay>);

struct Relay {
    gateway: ConnectionId,
    sender: Uuid,
    ids: Json,
    target: Text<'static>,
    /// An ask's id, and the stand-in that it waits for.
    ask: Option<(Text<'static>, Uuid)>,
}

impl Known {
    /// A remote name is remembered once, whichever ids it has had. No mail is held for it here.
    pub(super) fn remote(name: Text<'static>, group: Text<'static>) -> Self {
        Self {
            address: Address {
                id: name.clone(),
                name: Some(name),
            },
            group,
            cwd: ELSEWHERE.into(),
            seen: 0,
        }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.cwd == *ELSEWHERE
    }
}

impl Broker {
    /// Tells a group's gateway that one of its local sessions has come, changed or gone.
    pub(super) fn tell_gateway(&mut self, group: &Text<'_>, now: Now) {
        if let Some(gateway) = self.sessions.gateway(group) {
            self.connections
                .notify(gateway, typed("changed", |_| ()), now);
        }
    }

    pub(super) fn relay(
        &mut self,
        envelope: &Envelope<'_>,
        remote: Remote,
        now: Now,
    ) -> Result<Flow, Setback> {
        let (sender, to) = (
            envelope.sender,
            Address {
                id: remote.target.clone(),
                name: None,
            },
        );
        if self.sessions[sender].is_remote {
            return Err(Code::NotFound.error(NOT_FOUND).into());
        }
        let Some(gateway) = self.sessions.gateway(self.sessions[sender].group()) else {
            return Err(match self.recovery.ends_at(now) {
                Some(end) => Setback::Deferred(self.connections.park(sender, Some(end))),
                None => to
                    .error(
                        Code::Unreachable,
                        "is on another machine, and `intercom link` is not running",
                    )
                    .into(),
            });
        };
        match self.connections.room(sender, gateway, now) {
            Room::Free => {}
            Room::Soon(flow) => return Ok(flow),
            Room::Stalled => {
                return Err(to
                    .error(Code::Unreachable, "is behind a link that is not reading")
                    .into());
            }
        }
        let (ticket, author) = (
            (self.new_id)().as_u128(),
            &self.sessions[self.author(envelope)],
        );
        let frame = relay_frame(
            Some(ticket),
            &author.json,
            !author.is_hidden,
            &remote,
            envelope.message.json,
        );
        self.connections.push(gateway, frame, now);

        let to = remote
            .stand_in
            .map_or(to, |stand_in| self.sessions[stand_in].address.clone());
        if let Some(lines) = &mut self.history {
            lines.message(
                &self.sessions[sender].origin,
                &journal::party(&to),
                &envelope.message,
                false,
                now,
            );
        }
        let asked = remote.stand_in.filter(|_| envelope.message.body.is_ask());
        let ask = asked.map(|asked| {
            (
                envelope.message.id.text().owned(),
                self.sessions[asked].uuid,
            )
        });
        if ask.is_some() {
            self.track(envelope, to.clone(), now);
        }
        let ids = Json::of(object(|ids| {
            write_ids(ids, Some(envelope.message.id), envelope.attempt_id)
        }));
        let relay = Relay {
            gateway,
            sender: self.sessions[sender].uuid,
            ids,
            target: to.label().clone(),
            ask,
        };
        self.relays.0.insert(ticket, relay);
        Ok(Flow::Next)
    }

    /// Sends one of the broker's own messages to the session that a stand-in stands for.
    pub(super) fn relay_notice(
        &mut self,
        stand_in: ConnectionId,
        from: &Json,
        message: &Json,
        now: Now,
    ) {
        let session = &self.sessions[stand_in];
        let remote = Remote {
            target: session.address.id.clone(),
            stand_in: None,
            is_known: true,
        };
        if let Some(gateway) = self.sessions.gateway(session.group()) {
            self.connections.push(
                gateway,
                relay_frame(None, from, false, &remote, message),
                now,
            );
        }
    }

    /// A gateway reports what became of a message.
    pub(super) fn settle_relay(
        &mut self,
        gateway: ConnectionId,
        ticket: &Text<'_>,
        refusal: Option<Error>,
        now: Now,
    ) {
        let ticket = ticket.parse().filter(|it| {
            self.relays
                .0
                .get(it)
                .is_some_and(|relay| relay.gateway == gateway)
        });
        if let Some(relay) = ticket.and_then(|ticket| self.relays.0.remove(&ticket)) {
            self.answer_relay(relay, refusal, now);
        }
    }

    pub(super) fn abandon_relays(&mut self, gateway: ConnectionId, now: Now) {
        let open: Vec<_> = self
            .relays
            .0
            .extract_if(.., |_, relay| relay.gateway == gateway)
            .collect();
        let why = Code::Unconfirmed
            .error("The link ended before it knew whether the message had arrived");
        open.into_iter()
            .for_each(|(_, relay)| self.answer_relay(relay, Some(why.clone()), now));
    }

    /// A gateway ends an ask of its group that can get no answer from another machine.
    pub(super) fn break_ask(
        &mut self,
        gateway: ConnectionId,
        asker: &Text<'_>,
        id: &Text<'_>,
        why: &Error,
        now: Now,
    ) {
        let is_served = |&asker: &ConnectionId| {
            self.sessions.gateway(self.sessions[asker].group()) == Some(gateway)
        };
        if let Some(asker) = self.sessions.find(asker).filter(is_served) {
            self.end_ask(asker, id, None, why, now);
        }
    }

    fn answer_relay(
        &mut self,
        Relay {
            sender,
            ids,
            target,
            ask,
            ..
        }: Relay,
        refusal: Option<Error>,
        now: Now,
    ) {
        let Some(sender) = self.sessions.find_uuid(sender) else {
            return;
        };
        let Some(why) = refusal else {
            let route = ask
                .filter(|_| self.sessions[sender].native.is_some())
                .map(|(_, asked)| Route::unnumbered(asked));
            return self.answer_delivered(sender, |frame| _ = frame.extend(&ids), route, true, now);
        };
        ask.inspect(|(id, _)| self.cancel_ask(sender, id));
        if let Some(history) = self.history.as_mut().filter(|_| why.code != Code::Queued) {
            let target = Json::of(target).into_string();
            history.refusal(&self.sessions[sender], Str::of(&target), None, &why, now);
        }
        self.answer_refused(sender, |frame| _ = frame.extend(&ids), &why, now);
    }
}

fn relay_frame(
    ticket: Option<u128>,
    from: &Json,
    is_listed: bool,
    to: &Remote,
    message: impl ToJson,
) -> impl ToJson {
    let ticket = ticket.map(|ticket| ticket.to_string());
    typed("relay", move |frame| {
        frame
            .add("ticket", ticket.as_deref())
            .add("from", from)
            .add("listed", is_listed);
        frame
            .add("to", &to.target)
            .add("known", to.is_known)
            .add("message", &message);
    })
}
