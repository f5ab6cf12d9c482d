//! The calls that the processes make, and what each may end in.

use serde_json::{Value, json};

use super::Story;
use super::ledger::{Order, Target};
use super::peer::{Manner, POOL, Seat};
use super::tally::Case;
use crate::client::{Answer, AskOptions, CallId, Outgoing, SendOptions};
use crate::error::{Code, Error};
use crate::simulation::world::{Verdict, parse};
use crate::time::Millis;
use crate::wire::frames::TeamCall;
use crate::wire::json::Str;
use crate::wire::write::Json;

/// No story lasts this long.
const FOR_EVER_MS: Millis = 600_000;

/// What a call is about.
#[derive(Debug)]
pub enum Call {
    Send(usize),
    Ask {
        id: usize,
        is_blocking: bool,
    },
    Reply(usize),
    Cancel(usize),
    Claim {
        id: String,
        since: Millis,
        wait_ms: Millis,
    },
    Release,
    JoinPool,
    Fetch,
    AwaitSession {
        deadline: Millis,
    },
}

impl Story<'_> {
    pub(super) fn send(&mut self, peer: usize, to: Target) {
        let seat = self.peers[peer].seat;
        if seat.manner() == Manner::Command || self.peers[peer].is_blocked() {
            return;
        }
        let id = self.ledger.next_id();
        let is_ask = matches!(to, Target::One(_)) || self.rng.u8(..3) == 0;
        let order = Order {
            sender: peer,
            to,
            is_ask,
            can_expire: !is_ask && self.rng.u8(..5) == 0,
            is_deadly: to == Target::Pool && self.rng.u8(..12) == 0,
        };
        let mut message = json!({"id": id.to_string(), "content": {"text": ""}});
        let mut options = SendOptions::default();
        let mut call = Call::Send(id);
        if order.is_ask {
            // An MCP server's ask returns when another comes in.
            let is_blocking = seat != Seat::Cy && self.rng.bool();
            message["expectsReply"] = true.into();
            options.ask = Some(AskOptions {
                timeout_ms: self.patience(),
                blocking: is_blocking,
                detached: false,
                each: to == Target::Everyone,
            });
            call = Call::Ask { id, is_blocking };
        } else if order.can_expire {
            message["expiresInMs"] = self.rng.u64(1..1500).into();
        }
        if self.rng.u8(..8) == 0 {
            message["priority"] = "urgent".into();
        }
        if self.post(peer, to.name(), &message, options, call) {
            self.ledger.add(order);
        }
    }

    pub(super) fn reply(&mut self, peer: usize, to: &str, ask: usize) {
        let id = format!("reply of {peer} to {ask}");
        let message = json!({"id": id, "replyTo": ask.to_string(), "content": {"text": ""}});
        self.post(peer, to, &message, SendOptions::default(), Call::Reply(ask));
    }

    /// Stops waiting for an ask, or takes back one of the process's last messages.
    pub(super) fn cancel(&mut self, peer: usize) {
        let now = self.world.now();
        let Some(id) = self.ledger.sent_by(peer).nth(self.rng.usize(..2)) else {
            return;
        };
        let client = &mut self.world.clients[peer];
        if self.ledger.order(id).is_ask && self.rng.bool() {
            client.cancel_ask_by_id(&id.to_string());
        } else if let Ok(call) = client.cancel(id.to_string().into(), now) {
            self.ledger.note_cancelling(id);
            self.peers[peer].calls.insert(call, Call::Cancel(id));
        }
    }

    pub(super) fn join_pool(&mut self, peer: usize, joins: bool) {
        let name = joins.then(|| POOL.to_owned());
        self.call(peer, TeamCall::JoinPool { name }, Call::JoinPool);
    }

    pub(super) fn await_session(&mut self, peer: usize, name: &str) {
        let wait_ms = self.patience();
        let request = TeamCall::AwaitSession {
            name: name.into(),
            idle: self.rng.bool(),
            wait_ms,
        };
        let deadline = self.world.clock + wait_ms;
        self.call(peer, request, Call::AwaitSession { deadline });
    }

    pub(super) fn patience(&mut self) -> Millis {
        match self.rng.u8(..3) {
            0 => self.rng.u64(50..2500),
            _ => FOR_EVER_MS,
        }
    }

    /// Returns whether the client has taken the call.
    pub(super) fn call(&mut self, peer: usize, request: TeamCall, call: Call) -> bool {
        let now = self.world.now();
        let Ok(id) = self.world.clients[peer].team_call(request, now) else {
            return false;
        };
        self.peers[peer].calls.insert(id, call);
        true
    }

    pub(super) fn conclude(
        &mut self,
        peer: usize,
        call: CallId,
        result: Result<Answer, Error>,
    ) -> Verdict {
        // A process that has resumed too late finds its session over.
        if self.world.clients[peer].is_closed() {
            return Ok(());
        }
        let clock = self.world.clock;
        match (self.peers[peer].calls.remove(&call), result) {
            (Some(Call::Send(id)), Ok(Answer::Sent(sent))) => {
                if sent.refusal.is_none_or(|why| why.code == Code::Queued) {
                    let answer = parse(&Json::of(&sent.recipients[..]));
                    return self.ledger.note_accepted(id, &answer, &self.peers);
                }
            }
            (Some(Call::Ask { id, .. }), Ok(Answer::Reply { message, .. })) => {
                self.ledger.note_reply(&parse(&message));
                self.ledger.note_accepted(id, &json!([]), &self.peers)?;
            }
            (Some(Call::Ask { id, .. }), Ok(Answer::Value(outcomes))) => {
                let outcomes = parse(&outcomes);
                let mut replies = outcomes.as_array().unwrap().iter().map(|it| &it["reply"]);
                let is_answer = |reply: &Value| reply.is_object() && reply["replyError"].is_null();
                self.tally.add(match replies.all(is_answer) {
                    true => Case::EveryoneAnswered,
                    false => Case::SomeDidNotAnswer,
                });
                return self.ledger.note_accepted(id, &outcomes, &self.peers);
            }
            (Some(Call::Ask { .. }), Err(why)) => {
                if why.code == Code::Deadlock && why.to_string().contains("claims") {
                    self.tally.add(Case::AskInCycleWithClaim);
                }
            }
            (Some(Call::Reply(ask)), _) => self.end_command(peer, ask),
            (Some(Call::Cancel(id)), Ok(Answer::Statuses(statuses))) => {
                if parse(&statuses[0])["cancelled"] == true {
                    self.ledger.note_cancelled(id);
                }
            }
            (Some(Call::Claim { id, since, wait_ms }), result) => {
                return self.conclude_claim(peer, &id, clock - since, wait_ms, result.map(drop));
            }
            (Some(Call::AwaitSession { .. }), Ok(_)) => self.tally.add(Case::SessionCame),
            (Some(Call::AwaitSession { deadline }), Err(_)) if deadline <= clock => {
                self.tally.add(Case::SessionDidNotCome);
            }
            // The broker has not yet seen the last process of that name end.
            (Some(Call::AwaitSession { .. }), Err(why)) if why.code == Code::Ambiguous => {}
            (Some(Call::Release | Call::JoinPool | Call::Fetch), Ok(_)) => {}
            (Some(Call::Cancel(_) | Call::Send(_)), Err(_)) => {}
            (call, result) => return Err(format!("{call:?} has ended in {result:?}")),
        }
        Ok(())
    }

    /// Returns whether the client has taken the message.
    fn post(
        &mut self,
        peer: usize,
        to: &str,
        message: &Value,
        options: SendOptions,
        call: Call,
    ) -> bool {
        let target = json!(to).to_string();
        let message = message.to_string();
        let outgoing = Outgoing::scan(Str::of(&target), &message).unwrap();
        let now = self.world.now();
        let Ok(id) = self.world.clients[peer].send(outgoing, options, now) else {
            return false;
        };
        self.peers[peer].calls.insert(id, call);
        true
    }
}
