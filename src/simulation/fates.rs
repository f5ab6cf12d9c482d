//! The story of processes that die and are succeeded, of messages that are taken back or expire, and of a store that
//! fails. Every accepted message is read, or its sender can learn that it was not, and why.

mod acts;
mod ledger;

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use self::ledger::Ledger;
use super::world::{Process, Sabotage, TURN_MS, Verdict, World, trace};
use crate::client::{ArrivalId, CallId, Role};
use crate::time::Millis;
use crate::wire::frames::Progress;

pub const STEPS: usize = 200;

/// How often the interesting things happened, which shows that a run proves something.
#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    pub messages: u64,
    pub read: u64,
    pub repeated: u64,
    pub cancelled: u64,
    pub withdrawn: u64,
    pub expired: u64,
    /// Refused because the store had failed.
    pub unstored: u64,
    pub kills: u64,
    pub crashes: u64,
    /// Those that died with their broker before the write behind, while neither end kept a copy.
    pub lost_before_stored: u64,
}

/// A name that one process after another takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seat {
    Ann,
    Bob,
    /// An agent with the reference's client.
    Old,
    /// The listed consumer of a named mailbox.
    Listener,
    /// An unlisted consumer of the same.
    Hook,
}

impl Seat {
    const ALL: [Self; 5] = [Self::Ann, Self::Bob, Self::Old, Self::Listener, Self::Hook];

    fn name(self) -> &'static str {
        match self {
            Self::Ann => "ann",
            Self::Bob => "bob",
            Self::Old => "old",
            Self::Listener | Self::Hook => "bot",
        }
    }

    fn is_consumer(self) -> bool {
        matches!(self, Self::Listener | Self::Hook)
    }
}

/// What a call is about.
enum Call {
    Send(usize),
    Cancel(usize),
}

/// A message that waits for a model, or that a command is working on.
struct Kept {
    seat: Seat,
    client: usize,
    arrival: ArrivalId,
    message: Value,
    is_started: bool,
}

struct Story<'a> {
    world: World,
    rng: Rng,
    ledger: Ledger,
    /// Those that run. One that is leaving shares its seat with its successor.
    processes: Vec<(Seat, Process)>,
    calls: BTreeMap<(usize, CallId), Call>,
    kept: Vec<Kept>,
    settled_at: Millis,
    /// Until then, the store may lack what it has failed to take.
    store_behind_until: Millis,
    /// The faults have stopped, and all that arrives is read.
    is_ending: bool,
    tally: &'a mut Tally,
}

pub fn play(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Verdict {
    let mut story = Story {
        world: World::new(sabotage),
        rng: Rng::with_seed(seed),
        ledger: Ledger::default(),
        processes: Vec::new(),
        calls: BTreeMap::new(),
        kept: Vec::new(),
        settled_at: 0,
        store_behind_until: 0,
        is_ending: false,
        tally,
    };
    story.fill_seats()?;
    for _ in 0..STEPS {
        story.step()?;
    }
    story.finish()
}

impl Story<'_> {
    fn step(&mut self) -> Verdict {
        let seat = Seat::ALL[self.rng.usize(..5)];
        let from = Seat::ALL[self.rng.usize(..5) % 3];
        let to = Seat::ALL[(from as usize + self.rng.usize(1..4)) % 4];
        let process = self.occupant(seat);
        let connection = self.rng.usize(..self.world.connection_count().max(1));
        let has_connection = self.world.connection_count() > 0;
        match (self.rng.u32(..300), process) {
            (0..45, _) => self.send(from, to, None),
            (45..55, _) => self.cancel(from),
            (55..64, _) => return self.end_kept(Progress::Read),
            (64..66, _) => return self.end_kept(Progress::Requeued),
            (66..111, _) if has_connection => {
                for _ in 0..self.rng.u8(1..5) {
                    self.world.broker_reads(connection);
                }
            }
            (111..141, _) if has_connection => _ = self.world.broker_writes(connection),
            (141..171, _) if has_connection => {
                for _ in 0..self.rng.u8(1..7) {
                    self.world.client_reads(connection);
                }
            }
            (171..200, Some(process)) => return self.listen(seat, process).map(drop),
            (171..215, None) => self.start(seat),
            (200..215, Some(Process::Ours(client))) => _ = self.world.reconnect(client),
            (215..220, Some(Process::Ours(client))) if seat.is_consumer() => self.fetch(client),
            (220..227, _) => self.world.start_commit(),
            (227..237, _) => _ = self.world.commit(),
            (237..255, _) => {
                let time = self.rng.u64(..70);
                return self.pass(time);
            }
            (255..258, _) => {
                let time = self.rng.u64(..1500);
                return self.pass(time);
            }
            (258..278, _) => return self.settle(),
            (278..285, Some(process)) => {
                self.tally.kills += 1;
                self.world.kill(process);
                self.listen(seat, process)?;
            }
            (285..288, Some(process)) => self.quit(seat, process),
            (288..291, _) if has_connection => {
                let spared = [self.rng.usize(..4), self.rng.usize(..4)];
                self.ledger.note_cut();
                self.world.cut(connection, spared);
            }
            (291, _) => self.end_broker(World::crash),
            (292, _) => self.end_broker(World::crash_after_commit),
            (293, _) => self.end_broker(World::restart),
            (294, _) => self.set_disk_full(true),
            (295.., _) => self.set_disk_full(false),
            _ => {}
        }
        Ok(())
    }

    /// The faults stop. What was given back or left waiting goes to a last successor.
    fn finish(mut self) -> Verdict {
        self.is_ending = true;
        self.set_disk_full(false);
        self.pass(4500)?;
        while !self.kept.is_empty() {
            self.end_kept(Progress::Read)?;
        }
        self.settle()?;
        for (seat, process) in self.processes.clone() {
            self.quit(seat, process);
        }
        self.settle()?;
        self.fill_seats()?;
        self.pass(3500)?;
        self.ledger.check_the_end(&self.world, self.tally)
    }

    fn occupant(&self, seat: Seat) -> Option<Process> {
        let &(_, process) = self.processes.iter().rfind(|it| it.0 == seat)?;
        Some(process)
    }

    fn fill_seats(&mut self) -> Verdict {
        for seat in Seat::ALL {
            if self.occupant(seat).is_none() {
                self.start(seat);
            }
        }
        self.settle()
    }

    fn start(&mut self, seat: Seat) {
        let consumer = Role::Consumer {
            mailbox_group: "default".into(),
            listed: seat == Seat::Listener,
        };
        let process = match seat {
            Seat::Old => self.world.add_old_client(seat.name()),
            Seat::Ann | Seat::Bob => self.world.add_client(seat.name(), Role::Agent),
            Seat::Listener | Seat::Hook => self.world.add_client(seat.name(), consumer),
        };
        trace(format_args!("start {process:?} as {seat:?}"));
        self.processes.push((seat, process));
    }

    fn quit(&mut self, seat: Seat, process: Process) {
        trace(format_args!("quit {process:?}"));
        self.ledger.note_departure(seat, process);
        let now = self.world.now();
        match process {
            Process::Ours(client) => self.world.clients[client].disconnect(now),
            Process::Old(_) => self.world.kill(process),
        }
    }

    fn vacate(&mut self, seat: Seat, process: Process) {
        self.ledger.note_departure(seat, process);
        self.processes.retain(|it| it.1 != process);
    }

    fn end_broker(&mut self, how: fn(&mut World)) {
        self.tally.crashes += 1;
        self.ledger.note_crash(self.is_store_behind());
        how(&mut self.world);
    }

    fn set_disk_full(&mut self, is_full: bool) {
        if self.world.is_disk_full {
            self.store_behind_until = self.world.clock + 1000 + 2 * TURN_MS;
        }
        self.world.is_disk_full = is_full;
    }

    /// A batch that has failed is tried again after a second.
    fn is_store_behind(&self) -> bool {
        self.world.is_disk_full || self.world.clock < self.store_behind_until
    }

    fn pass(&mut self, mut time: Millis) -> Verdict {
        loop {
            let until_turn = self.settled_at + TURN_MS - self.world.clock;
            if time < until_turn {
                self.world.wait(time);
                return Ok(());
            }
            self.world.wait(until_turn);
            time -= until_turn;
            self.settle()?;
        }
    }

    /// Runs everything, without faults and without time passing, until nothing moves.
    fn settle(&mut self) -> Verdict {
        self.settled_at = self.world.clock;
        for round in 0..1000 {
            let mut moved = self.world.move_all();
            let mut are_all_open = true;
            for (seat, process) in self.processes.clone() {
                moved |= self.listen(seat, process)?;
                if let Process::Ours(client) = process {
                    // A client is turned away while its last connection has a frame that waits.
                    moved |= round < 6 && self.world.reconnect(client);
                    are_all_open &= self.world.clients[client].is_open();
                }
            }
            if !moved {
                if are_all_open && self.world.is_drained() && !self.is_store_behind() {
                    self.ledger.note_calm(&self.world);
                }
                return Ok(());
            }
        }
        Err("frames never stop moving".into())
    }
}
