//! What the processes do: sending, cancelling, and taking their messages.

use serde_json::{Value, json};

use super::ledger::Order;
use super::{Call, Kept, Seat, Story, Verdict};
use crate::client::{Answer, ArrivalId, AskOptions, CallId, Event, Outgoing, SendOptions};
use crate::error::{Code, Error};
use crate::simulation::world::{Process, number, parse, trace};
use crate::wire::frames::{Progress, Selection};
use crate::wire::json::Str;

impl Story<'_> {
    pub(super) fn send(&mut self, from: Seat, to: Seat, reply_to: Option<usize>) {
        let Some(sender) = self.occupant(from) else {
            return;
        };
        let id = self.ledger.next_id();
        let is_free = from != Seat::Old && reply_to.is_none();
        let mut order = Order {
            sender,
            from,
            to,
            is_ask: is_free && self.rng.u8(..4) == 0,
            lifetime: None,
        };
        let mut message = json!({"id": id.to_string(), "timestamp": 1, "content": {"text": ""}});
        if order.is_ask {
            message["expectsReply"] = true.into();
        }
        if let Some(ask) = reply_to {
            message["replyTo"] = ask.to_string().into();
        }
        if is_free && self.rng.u8(..4) == 0 {
            order.lifetime = Some(self.rng.u64(1..600));
            message["expiresInMs"] = order.lifetime.into();
        }
        match sender {
            Process::Old(client) => {
                let frame = json!({"type": "send", "to": to.name(), "message": message});
                self.world.old_clients[client]
                    .output
                    .push(frame.to_string());
            }
            Process::Ours(client) => {
                let target = json!(to.name()).to_string();
                let message = message.to_string();
                let mut outgoing = Outgoing::scan(Str::of(&target), &message).unwrap();
                if is_free && self.rng.u8(..8) == 0 {
                    outgoing.replaces = self.recent_from(from).map(|id| id.to_string().into());
                }
                let mut options = SendOptions::default();
                if order.is_ask {
                    options.ask = Some(AskOptions {
                        timeout_ms: self.rng.u64(50..2500),
                        blocking: false,
                        detached: false,
                        each: false,
                    });
                }
                let now = self.world.now();
                let Ok(call) = self.world.clients[client].send(outgoing, options, now) else {
                    return;
                };
                self.calls.insert((client, call), Call::Send(id));
            }
        }
        self.ledger.add(order);
    }

    pub(super) fn cancel(&mut self, seat: Seat) {
        let now = self.world.now();
        if let Some(Process::Ours(client)) = self.occupant(seat)
            && let Some(id) = self.recent_from(seat)
            && let Ok(call) = self.world.clients[client].cancel(id.to_string().into(), now)
        {
            self.calls.insert((client, call), Call::Cancel(id));
        }
    }

    /// A model reads, or its queue gives back, one of the messages that are kept.
    pub(super) fn end_kept(&mut self, progress: Progress) -> Verdict {
        if self.kept.is_empty() {
            return Ok(());
        }
        let kept = self.kept.remove(self.rng.usize(..self.kept.len()));
        let now = self.world.now();
        let client = &mut self.world.clients[kept.client];
        if !client.give(kept.arrival) {
            return Ok(());
        }
        if kept.is_started {
            client.mark(kept.arrival, Progress::Read, now);
            return Ok(());
        }
        client.mark(kept.arrival, progress, now);
        if progress == Progress::Read {
            return self.read(kept.seat, Process::Ours(kept.client), &kept.message);
        }
        Ok(())
    }

    /// Has a process act on what has come for it. Returns whether there was anything.
    pub(super) fn listen(&mut self, seat: Seat, process: Process) -> Result<bool, String> {
        let client = match process {
            Process::Ours(client) => client,
            Process::Old(client) => return self.listen_as_old(client),
        };
        let events = self.world.clients[client].take_events();
        let has_events = !events.is_empty();
        for event in events {
            match event {
                Event::Message {
                    message, arrival, ..
                } => self.receive(seat, client, parse(&message), arrival)?,
                Event::Mail(unread) if unread.waiting > 0 => self.fetch(client),
                Event::Settled(call, result) => self.conclude(seat, client, call, result)?,
                Event::Closed(_) => self.vacate(seat, process),
                _ => {}
            }
        }
        Ok(has_events)
    }

    /// A consumer that is slow leaves its mail to another.
    pub(super) fn fetch(&mut self, client: usize) {
        let selection = Selection {
            bytes: 1000,
            count: Some(self.rng.u64(1..3)),
            ..Selection::default()
        };
        if self.is_ending || self.rng.u8(..3) == 0 {
            let now = self.world.now();
            _ = self.world.clients[client].fetch(selection, now);
        }
    }

    fn listen_as_old(&mut self, client: usize) -> Result<bool, String> {
        let process = Process::Old(client);
        let frames = std::mem::take(&mut self.world.old_clients[client].input);
        for frame in &frames {
            let frame: Value = serde_json::from_str(frame).unwrap();
            let is_held = frame["reason"]
                .as_str()
                .is_some_and(|it| it.contains("is held"));
            if let Some(id) = number(&frame["message"]["id"]) {
                let is_marked = frame["message"]["redelivered"] == true;
                self.ledger.arrive(id, Seat::Old, process, is_marked)?;
                self.read(Seat::Old, process, &frame["message"])?;
            } else if let Some(id) = number(&frame["messageId"]) {
                let outcome = match frame.get("reason") {
                    None => Ok(()),
                    Some(_) if is_held => Err(Code::Queued),
                    Some(_) => Err(Code::Refused),
                };
                self.ledger.note_outcome(id, outcome);
            }
        }
        if self.world.old_clients[client].is_closed {
            self.vacate(Seat::Old, process);
        }
        Ok(!frames.is_empty())
    }

    fn receive(
        &mut self,
        seat: Seat,
        client: usize,
        message: Value,
        arrival: Option<ArrivalId>,
    ) -> Verdict {
        let process = Process::Ours(client);
        let Some(arrival) = arrival else {
            return self.read(seat, process, &message);
        };
        if !self.world.clients[client].give(arrival) {
            return Ok(());
        }
        if let Some(id) = number(&message["id"]) {
            let is_marked = message["redelivered"] == true;
            self.ledger.arrive(id, seat, process, is_marked)?;
            if !seat.is_consumer() {
                self.ledger.check_order(id, process, is_marked)?;
            }
        }
        let progress = if self.is_ending || self.rng.u8(..3) == 0 {
            Progress::Read
        } else if seat.is_consumer() {
            Progress::Started
        } else {
            Progress::Kept
        };
        let now = self.world.now();
        self.world.clients[client].mark(arrival, progress, now);
        if progress != Progress::Kept {
            self.read(seat, process, &message)?;
        }
        if progress != Progress::Read {
            self.kept.push(Kept {
                seat,
                client,
                arrival,
                message,
                is_started: progress == Progress::Started,
            });
        }
        Ok(())
    }

    fn read(&mut self, seat: Seat, process: Process, message: &Value) -> Verdict {
        trace(format_args!("{process:?} reads {}", message["id"]));
        let Some(id) = number(&message["id"]) else {
            if let Some(ended) = number(&message["replyTo"]) {
                self.ledger.note_notice(ended);
            }
            return Ok(());
        };
        self.ledger.read(id, process)?;
        let order = self.ledger.order(id);
        if order.is_ask && seat != Seat::Hook && self.rng.bool() {
            self.send(seat, order.from, Some(id));
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        seat: Seat,
        client: usize,
        call: CallId,
        result: Result<Answer, Error>,
    ) -> Verdict {
        match (self.calls.remove(&(client, call)), result) {
            (Some(Call::Send(id)), Ok(Answer::Sent(sent))) => {
                let outcome = sent.refusal.map_or(Ok(()), |why| Err(why.code));
                self.ledger.note_outcome(id, outcome);
            }
            (Some(Call::Send(id)), Ok(Answer::Reply { message, .. })) => {
                let reply = parse(&message);
                let outcome = match reply["replyErrorCode"].as_str() {
                    Some(code) => Err(code.parse().unwrap()),
                    None => Ok(()),
                };
                self.ledger.note_outcome(id, outcome);
                return self.read(seat, Process::Ours(client), &reply);
            }
            (Some(Call::Send(id)), Err(why)) => self.ledger.note_outcome(id, Err(why.code)),
            (Some(Call::Cancel(id)), Ok(Answer::Statuses(statuses)))
                if parse(&statuses[0])["cancelled"] == true =>
            {
                self.tally.cancelled += 1;
                self.ledger.note_cancelled(id);
            }
            _ => {}
        }
        Ok(())
    }

    fn recent_from(&mut self, seat: Seat) -> Option<usize> {
        let ids = (0..self.ledger.next_id()).rev();
        let mut own = ids.filter(|&id| self.ledger.order(id).from == seat);
        own.nth(self.rng.usize(..3))
    }
}
