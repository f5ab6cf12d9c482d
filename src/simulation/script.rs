//! The story of sessions that outlive every fault: each message comes once and in order, and each ask ends.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::world::{Sabotage, Verdict, World};
use crate::client::{Answer, AskOptions, CallId, Event, Outgoing, Role, SendOptions};
use crate::error::{Code, Error};
use crate::wire::frames::{Progress, Wait};
use crate::wire::json::Str;
use crate::wire::write::Json;
use crate::wire::{Text, json};

const NAMES: [&str; 3] = ["s0", "s1", "s2"];
const STEPS: usize = 120;

/// How often the interesting things happened, which shows that a run proves something.
#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    pub delivered: u64,
    pub held: u64,
    pub answered: u64,
    pub deadlocks: u64,
    pub crashes: u64,
    pub cuts: u64,
}

/// One message. Its id is its index.
struct Sent {
    from: usize,
    to: usize,
    call: CallId,
    /// For an ask: whether it blocks.
    ask: Option<bool>,
    replies_to: Option<usize>,
    outcome: Option<Result<(), Code>>,
    arrivals: u32,
    /// The number of messages that had been sent when the broker was first sure to know that this ask is over.
    over_by: Option<usize>,
    /// The first message sent after this ask was cancelled. Its answer shows that the broker knows.
    cancelled_before: Option<usize>,
}

struct Story<'a> {
    world: World,
    rng: Rng,
    sent: Vec<Sent>,
    /// Asks that have arrived and that nobody has tried to answer.
    unanswered: Vec<usize>,
    /// The last live message that arrived, by sender and recipient.
    last_arrival: BTreeMap<(usize, usize), usize>,
    gone: Option<usize>,
    tally: &'a mut Tally,
}

pub fn play(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Verdict {
    let mut story = Story {
        world: World::new(sabotage),
        rng: Rng::with_seed(seed),
        sent: Vec::new(),
        unanswered: Vec::new(),
        last_arrival: BTreeMap::new(),
        gone: None,
        tally,
    };
    for name in NAMES {
        story.world.add_client(name, Role::Agent);
    }
    story.settle()?;
    for _ in 0..STEPS {
        story.step()?;
    }
    // The faults stop. Every ask that arrived is answered, and time passes for what waits on an absent session.
    for pause in [0, 300, 3100, 300, 3100, 100] {
        story.world.wait(pause);
        story.settle()?;
        while !story.unanswered.is_empty() {
            story.reply();
            story.settle()?;
        }
    }
    story.check_the_end()
}

impl Story<'_> {
    fn step(&mut self) -> Verdict {
        let client = self.rng.usize(..NAMES.len());
        let connection = self.rng.usize(..self.world.connection_count().max(1));
        let peer = (client + self.rng.usize(1..NAMES.len())) % NAMES.len();
        let has_connection = self.world.connection_count() > 0;
        match self.rng.u32(..200) {
            0..24 => self.send(client, peer, None, None),
            24..44 => {
                let blocking = self.rng.u8(..4) > 0;
                self.send(client, peer, Some(blocking), None);
            }
            44..54 => self.reply(),
            54..59 => self.cancel(),
            59..89 if has_connection => {
                for _ in 0..self.rng.u8(1..5) {
                    self.world.broker_reads(connection);
                }
            }
            89..114 if has_connection => _ = self.world.broker_writes(connection),
            114..139 if has_connection => {
                for _ in 0..self.rng.u8(1..7) {
                    self.world.client_reads(connection);
                }
            }
            139..157 => return self.listen(client).map(drop),
            157..172 => _ = self.world.reconnect(client),
            172..178 => _ = self.world.commit(),
            178..186 => self.world.wait(self.rng.u64(..70)),
            186..192 => return self.settle(),
            192..196 => {
                self.tally.crashes += 1;
                self.world.crash();
            }
            196..199 if has_connection => {
                self.tally.cuts += 1;
                self.world
                    .cut(connection, [self.rng.usize(..4), self.rng.usize(..4)]);
            }
            199 if self.gone.is_none() => {
                let now = self.world.now();
                self.gone = Some(client);
                self.world.clients[client].disconnect(now);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs everything, without faults and without time passing, until nothing moves.
    fn settle(&mut self) -> Verdict {
        // A client is turned away while its last connection still has a frame that waits, and only time ends that.
        for round in 0..1000 {
            let mut moved = self.world.move_all();
            for client in 0..NAMES.len() {
                moved |= self.listen(client)? | (round < 6 && self.world.reconnect(client));
            }
            if !moved {
                return Ok(());
            }
        }
        Err("frames never stop moving".into())
    }

    fn send(&mut self, from: usize, to: usize, ask: Option<bool>, replies_to: Option<usize>) {
        let id = self.sent.len();
        let reply = replies_to.map_or(String::new(), |ask| format!(r#""replyTo":"{ask}","#));
        let is_ask = ask.is_some();
        let message =
            format!(r#"{{"id":"{id}",{reply}"expectsReply":{is_ask},"content":{{"text":""}}}}"#);
        let target = Json::of(NAMES[to]).into_string();
        let outgoing = Outgoing::scan(Str::of(&target), &message).unwrap();
        let options = SendOptions {
            ask: ask.map(|blocking| AskOptions {
                timeout_ms: Wait::DEFAULT_MS,
                blocking,
                detached: false,
                each: false,
            }),
            ..SendOptions::default()
        };
        let now = self.world.now();
        if let Ok(call) = self.world.clients[from].send(outgoing, options, now) {
            self.sent.push(Sent {
                from,
                to,
                call,
                ask,
                replies_to,
                outcome: None,
                arrivals: 0,
                over_by: None,
                cancelled_before: None,
            });
        }
    }

    fn reply(&mut self) {
        if !self.unanswered.is_empty() {
            let ask = self
                .unanswered
                .swap_remove(self.rng.usize(..self.unanswered.len()));
            self.send(self.sent[ask].to, self.sent[ask].from, None, Some(ask));
        }
    }

    fn cancel(&mut self) {
        let next = self.sent.len();
        if let Some(ask) = self
            .sent
            .iter_mut()
            .find(|sent| sent.ask.is_some() && sent.outcome.is_none())
        {
            ask.cancelled_before.get_or_insert(next);
            self.world.clients[ask.from].cancel_ask(ask.call);
        }
    }

    fn listen(&mut self, client: usize) -> Result<bool, String> {
        let events = self.world.clients[client].take_events();
        let now = self.world.now();
        let has_events = !events.is_empty();
        for event in events {
            match event {
                Event::Message {
                    message, arrival, ..
                } => {
                    if let Some(arrival) = arrival {
                        if !self.world.clients[client].give(arrival) {
                            continue;
                        }
                        self.world.clients[client].mark(arrival, Progress::Read, now);
                    }
                    self.arrive(client, &message, true)?;
                }
                Event::Settled(call, result) => self.conclude(client, call, result)?,
                Event::Closed(cause) if self.gone != Some(client) => {
                    return Err(format!("disconnected: {cause}"));
                }
                _ => {}
            }
        }

        Ok(has_events)
    }

    fn arrive(&mut self, client: usize, message: &Json, is_ordered: bool) -> Verdict {
        let Some(id) = field(message, "id").and_then(|id| id.parse::<usize>()) else {
            return Ok(());
        };
        let sent = &mut self.sent[id];
        sent.arrivals += 1;
        if sent.to != client || sent.arrivals > 1 {
            return Err(format!(
                "message {id} arrived twice, or at the wrong session"
            ));
        }
        if is_ordered
            && self
                .last_arrival
                .insert((sent.from, client), id)
                .is_some_and(|last| last > id)
        {
            return Err(format!("message {id} arrived out of order"));
        }
        if sent.ask.is_some() {
            self.unanswered.push(id);
        }
        Ok(())
    }

    fn conclude(&mut self, client: usize, call: CallId, result: Result<Answer, Error>) -> Verdict {
        let id = self
            .sent
            .iter()
            .position(|sent| (sent.from, sent.call) == (client, call))
            .unwrap();
        let outcome = match result {
            Ok(Answer::Sent(result)) => result.refusal.map_or(Ok(()), |why| Err(why.code)),
            Ok(Answer::Reply { message: reply, .. }) => {
                // The event does not say whether this reply was held on its way, so its order is not judged.
                self.arrive(client, &reply, false)?;
                field(&reply, "replyErrorCode").map_or(Ok(()), |code| Err(code.parse().unwrap()))
            }
            Ok(other) => return Err(format!("unexpected {other:?}")),
            Err(error) => Err(error.code),
        };
        if self.sent[id].outcome.replace(outcome).is_some() {
            return Err(format!("call {id} was settled twice"));
        }
        let count = self.sent.len();
        let is_ask = self.sent[id].ask.is_some();
        let replies_to = self.sent[id].replies_to;
        match outcome {
            Ok(()) if is_ask => self.tally.answered += 1,
            Ok(()) => self.tally.delivered += 1,
            Err(Code::Queued) => self.tally.held += 1,
            Err(Code::Deadlock) => {
                self.tally.deadlocks += 1;
                self.check_cycle(id)?;
            }
            Err(_) => {}
        }
        let is_answer = !matches!(outcome, Err(Code::Aborted | Code::Disconnected));
        for (index, sent) in self.sent.iter_mut().enumerate() {
            let is_cancel_known =
                sent.from == client && sent.cancelled_before.is_some_and(|next| next <= id);
            if is_answer && (index == id || is_cancel_known)
                || outcome.is_ok() && replies_to == Some(index)
            {
                sent.over_by.get_or_insert(count);
            }
        }
        Ok(())
    }

    /// A deadlock needs a cycle of blocking asks, none of which was known to be over when this one was made.
    fn check_cycle(&self, id: usize) -> Verdict {
        let waits = || {
            self.sent
                .iter()
                .filter(|it| it.ask == Some(true) && it.over_by.is_none_or(|over| over > id))
        };
        let mut reached = vec![self.sent[id].to];
        for _ in NAMES {
            reached.extend(
                waits()
                    .filter(|ask| reached.contains(&ask.from))
                    .map(|ask| ask.to)
                    .collect::<Vec<_>>(),
            );
        }
        let is_cycle = self.sent[id].ask == Some(true) && reached.contains(&self.sent[id].from);
        if is_cycle {
            Ok(())
        } else {
            Err(format!("ask {id} was refused as a false deadlock"))
        }
    }

    fn check_the_end(&self) -> Verdict {
        for (id, sent) in self.sent.iter().enumerate() {
            let both_live = self.gone != Some(sent.from) && self.gone != Some(sent.to);
            match sent.outcome {
                None => return Err(format!("call {id} never ended")),
                Some(Ok(()) | Err(Code::Queued)) if both_live && sent.arrivals == 0 => {
                    return Err(format!("message {id} was lost"));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

fn field(record: &Json, key: &str) -> Option<Text<'static>> {
    let [value] = json::fields(str::from_utf8(record.as_bytes()).unwrap(), [key]).unwrap();
    value.text().as_ref().map(Text::owned)
}
