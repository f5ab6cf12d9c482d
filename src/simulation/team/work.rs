//! How the processes take their messages, work on them, and answer.

use serde_json::Value;

use super::Story;
use super::calls::Call;
use super::ledger::Target;
use super::peer::{Manner, Seat, Stage, Task};
use super::tally::Case;
use crate::address::presence::Presence;
use crate::client::{ArrivalId, Event};
use crate::simulation::world::{Verdict, number, parse, trace};
use crate::wire::frames::{Progress, Selection};

impl Story<'_> {
    /// Has a process act on what has come for it. Returns whether there was anything.
    pub(super) fn listen(&mut self, peer: usize) -> Result<bool, String> {
        let events = self.world.clients[peer].take_events();
        let has_events = !events.is_empty();
        for event in events {
            match event {
                _ if !self.peers[peer].is_live => {}
                Event::Connected { .. } => self.begin(peer),
                Event::Message {
                    from,
                    message,
                    arrival,
                    ..
                } => self.receive(peer, &parse(&from), &parse(&message), arrival)?,
                Event::Withdrawn(arrival) => {
                    self.peers[peer].tasks.retain(|it| it.arrival != arrival);
                }
                Event::Mail(unread) if unread.waiting > 0 => self.fetch(peer),
                Event::Settled(call, result) => self.conclude(peer, call, result)?,
                Event::ClaimLost(id, _) => self.lose_claim(peer, &id)?,
                Event::Closed(_) => self.bury(peer),
                _ => {}
            }
        }
        Ok(has_events)
    }

    /// Takes the next step with a process's oldest message. Returns whether there was one.
    pub(super) fn work(&mut self, peer: usize) -> Result<bool, String> {
        if !self.peers[peer].is_live || self.peers[peer].is_blocked() {
            return Ok(false);
        }
        match self.peers[peer].tasks.first().map(|task| task.stage) {
            Some(Stage::Unread) => self.start_task(peer)?,
            Some(Stage::Working) => self.finish_task(peer),
            Some(Stage::Replying) | None => return Ok(false),
        }
        Ok(true)
    }

    /// A member stays, and will not read its job.
    pub(super) fn give_back(&mut self, peer: usize) {
        let now = self.world.now();
        let tasks = &mut self.peers[peer].tasks;
        for task in tasks.extract_if(.., |it| it.is_job && it.stage == Stage::Unread) {
            self.world.clients[peer].mark(task.arrival, Progress::Requeued, now);
            // It may be offered the job again after another member, and its client then gives that back too.
            self.ledger.note_lost_try();
            self.ledger.note_lost_try();
        }
    }

    /// A command is over, and its reply has been sent.
    pub(super) fn end_command(&mut self, peer: usize, id: usize) {
        let tasks = &mut self.peers[peer].tasks;
        if let Some(task) = tasks.first()
            && task.id == id
            && task.stage == Stage::Replying
        {
            let arrival = tasks.remove(0).arrival;
            self.set_status(peer, "listening");
            self.mark(peer, arrival, Progress::Read);
        }
    }

    fn begin(&mut self, peer: usize) {
        let seat = self.peers[peer].seat;
        if seat.manner() == Manner::Model {
            self.set_status(peer, "idle");
        }
        if seat.manner() == Manner::Command || (seat != Seat::Lead && self.rng.bool()) {
            self.join_pool(peer, true);
        }
    }

    fn fetch(&mut self, peer: usize) {
        let now = self.world.now();
        let selection = Selection {
            bytes: u64::MAX,
            ..Selection::default()
        };
        if let Ok(call) = self.world.clients[peer].fetch(selection, now) {
            self.peers[peer].calls.insert(call, Call::Fetch);
        }
    }

    fn receive(
        &mut self,
        peer: usize,
        from: &Value,
        message: &Value,
        arrival: Option<ArrivalId>,
    ) -> Verdict {
        if arrival.is_some_and(|it| !self.world.clients[peer].give(it)) {
            return Ok(());
        }
        let (Some(id), Some(arrival)) = (number(&message["id"]), arrival) else {
            self.ledger.note_reply(message);
            if let Some(arrival) = arrival {
                self.mark(peer, arrival, Progress::Read);
            }
            return Ok(());
        };
        let is_marked = message["redelivered"] == true;
        let to = self.ledger.order(id).to;
        match to {
            Target::Pool if is_marked => self.tally.add(Case::JobRedelivered),
            Target::Everyone if is_marked => self.tally.add(Case::CopyRedelivered),
            _ => {}
        }
        self.ledger.arrive(id, peer, is_marked, &self.peers)?;
        self.peers[peer].tasks.push(Task {
            id,
            arrival,
            from: from["id"].as_str().unwrap().into(),
            is_job: to == Target::Pool,
            stage: Stage::Unread,
            is_given_up: false,
        });
        if self.peers[peer].seat.manner() == Manner::Command && self.peers[peer].tasks.len() == 1 {
            return self.start_task(peer);
        }
        self.mark(peer, arrival, Progress::Kept);
        Ok(())
    }

    fn start_task(&mut self, peer: usize) -> Verdict {
        let Task { id, arrival, .. } = self.peers[peer].tasks[0];
        if !self.world.clients[peer].give(arrival) {
            self.peers[peer].tasks.remove(0);
            return Ok(());
        }
        trace(format_args!("{peer} starts on {id}"));
        self.peers[peer].tasks[0].stage = Stage::Working;
        self.ledger.read(id, peer, &self.peers)?;
        let order = self.ledger.order(id);
        let is_ask = order.is_ask;
        let is_deadly = order.is_deadly;
        match self.peers[peer].seat.manner() {
            Manner::Model => {
                self.set_status(peer, "thinking");
                self.mark(peer, arrival, Progress::Read);
            }
            Manner::Command => {
                self.set_status(peer, "working");
                self.mark(peer, arrival, Progress::Started);
            }
            Manner::Script => {
                self.mark(peer, arrival, Progress::Read);
                if !is_ask {
                    self.finish_task(peer);
                }
            }
        }
        if is_deadly {
            self.kill(peer);
        }
        Ok(())
    }

    fn finish_task(&mut self, peer: usize) {
        let task = &mut self.peers[peer].tasks[0];
        task.stage = Stage::Replying;
        let id = task.id;
        let from = task.from.clone();
        trace(format_args!("{peer} has done {id}"));
        self.ledger.note_done(id);
        let is_ask = self.ledger.order(id).is_ask;
        if is_ask {
            self.reply(peer, &from, id);
        }
        match self.peers[peer].seat.manner() {
            Manner::Command if is_ask => {}
            Manner::Command => self.end_command(peer, id),
            Manner::Model => {
                self.peers[peer].tasks.remove(0);
                self.set_status(peer, "idle");
            }
            Manner::Script => _ = self.peers[peer].tasks.remove(0),
        }
    }

    fn mark(&mut self, peer: usize, arrival: ArrivalId, progress: Progress) {
        let now = self.world.now();
        self.world.clients[peer].mark(arrival, progress, now);
    }

    fn set_status(&mut self, peer: usize, status: &'static str) {
        let now = self.world.now();
        let update = Presence {
            status: Some(status.into()),
            ..Presence::default()
        };
        _ = self.world.clients[peer].update_presence(update, now);
    }
}
