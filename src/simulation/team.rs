//! The story of a team: jobs for a pool, messages to everyone, claims on files, and waits for all of these.
//!
//! A process that waits answers nothing and keeps its files, and most waits outlast the story. So a cycle that the broker
//! does not refuse shows as a call that never ends.

mod calls;
mod claims;
mod ledger;
mod peer;
mod tally;
mod work;

use fastrand::Rng;

use self::ledger::{Ledger, Target};
use self::peer::{Manner, POOL, Peer, Seat};
use self::tally::Case;
pub use self::tally::Tally;
use super::world::{Process, Sabotage, TURN_MS, Verdict, World, trace};
use crate::time::Millis;

pub const STEPS: usize = 250;
/// How long a session has to resume once its connection is lost, and once its broker is.
const GRACE_AFTER_CUT_MS: Millis = 1000;
const GRACE_AFTER_CRASH_MS: Millis = 3000;
/// When the faults have stopped, all is over within this time.
const ENDING_MS: Millis = 30_000;

struct Story<'a> {
    world: World,
    rng: Rng,
    ledger: Ledger,
    /// Every process so far, at its index among the world's clients.
    peers: Vec<Peer>,
    settled_at: Millis,
    tally: &'a mut Tally,
}

pub fn play(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Verdict {
    let mut story = Story {
        world: World::new(sabotage),
        rng: Rng::with_seed(seed),
        ledger: Ledger::default(),
        peers: Vec::new(),
        settled_at: 0,
        tally,
    };
    story.fill_seats(&Seat::ALL)?;
    for _ in 0..STEPS {
        story.step()?;
    }
    story.finish()
}

impl Story<'_> {
    fn step(&mut self) -> Verdict {
        let seat = Seat::ALL[self.rng.usize(..Seat::ALL.len())];
        let other = Seat::LISTED[self.rng.usize(..Seat::LISTED.len())];
        let connection = self.rng.usize(..self.world.connection_count().max(1));
        let has_connection = self.world.connection_count() > 0;
        match (self.rng.u32(..400), self.occupant(seat)) {
            (0..50, _) if has_connection => {
                for _ in 0..self.rng.u8(1..5) {
                    self.world.broker_reads(connection);
                }
            }
            (50..80, _) if has_connection => _ = self.world.broker_writes(connection),
            (80..110, _) if has_connection => {
                for _ in 0..self.rng.u8(1..7) {
                    self.world.client_reads(connection);
                }
            }
            (110..116, _) => self.world.start_commit(),
            (116..128, _) => _ = self.world.commit(),
            (128..144, _) => {
                let time = self.rng.u64(..70);
                self.pass(time)?;
            }
            (144..149, _) => {
                let time = self.rng.u64(..2000);
                self.pass(time)?;
            }
            (149..179, _) => _ = self.settle()?,
            (179..182, _) if has_connection => {
                let spared = [self.rng.usize(..4), self.rng.usize(..4)];
                self.ledger.note_cut();
                self.world.cut(connection, spared);
            }
            (182, _) => self.end_broker(World::crash),
            (183, _) => self.end_broker(World::crash_after_commit),
            (184, _) => self.end_broker(World::restart),
            (185.., None) => self.start(seat),
            (185..190, Some(peer)) => self.kill(peer),
            (190..192, Some(peer)) => self.quit(peer),
            (192..194, Some(peer)) => self.keep_away(peer)?,
            (194..205, Some(peer)) => _ = self.reconnect(peer),
            (205..235, Some(peer)) => _ = self.listen(peer)?,
            (235..280, Some(peer)) => _ = self.work(peer)?,
            (280..283, Some(peer)) => self.give_back(peer),
            (283..313, Some(peer)) => self.send(peer, Target::Pool),
            (313..323, Some(peer)) => self.send(peer, Target::Everyone),
            (323..335, Some(peer)) if other != seat => self.send(peer, Target::One(other)),
            (335..345, Some(peer)) => self.cancel(peer),
            (345..373, Some(peer)) => self.claim(peer),
            (373..388, Some(peer)) => self.release_one(peer),
            (388..390, Some(peer)) => self.release_all(peer),
            (390..393, Some(peer)) => self.await_session(peer, other.name()),
            (393..395, Some(peer)) => self.await_session(peer, POOL),
            (395.., Some(peer)) if seat.manner() != Manner::Command => {
                let joins = self.rng.bool();
                self.join_pool(peer, joins);
            }
            _ => {}
        }
        self.check_claims()
    }

    /// The faults stop, and each does all that its waits let it. A new worker comes, since the others may all be waiting.
    fn finish(mut self) -> Verdict {
        let start = self.world.clock;
        loop {
            self.fill_seats(&Seat::ALL)?;
            self.fill_seats(&[Seat::Spare])?;
            let mut has_worked = false;
            for peer in self.live() {
                has_worked |= self.work(peer)?;
                if !self.peers[peer].keeps_files() && self.peers[peer].has_claims() {
                    self.release_all(peer);
                }
            }
            if !has_worked {
                self.pass(TURN_MS)?;
            }
            let verdict = self.check_the_end();
            let time = self.world.clock - start;
            if time >= ENDING_MS || (time > GRACE_AFTER_CRASH_MS && verdict.is_ok()) {
                verdict?;
                self.ledger.count_ends(&self.world, self.tally);
                return Ok(());
            }
        }
    }

    fn check_the_end(&self) -> Verdict {
        for peer in self.live() {
            if let Some(call) = self.peers[peer].calls.values().next() {
                return Err(format!("{call:?} of process {peer} never ended"));
            }
        }
        self.ledger.check_the_end(&self.world, &self.peers)
    }

    fn live(&self) -> Vec<usize> {
        let all = 0..self.peers.len();
        all.filter(|&peer| self.peers[peer].is_live).collect()
    }

    fn occupant(&self, seat: Seat) -> Option<usize> {
        let is_it = |peer: &Peer| peer.is_live && peer.seat == seat;
        self.peers.iter().rposition(is_it)
    }

    fn fill_seats(&mut self, seats: &[Seat]) -> Verdict {
        for &seat in seats {
            if self.occupant(seat).is_none() {
                self.start(seat);
            }
        }
        self.settle().map(drop)
    }

    fn start(&mut self, seat: Seat) {
        let process = self.world.add_client(seat.name(), seat.role());
        trace(format_args!("start {process:?} as {seat:?}"));
        self.peers.push(Peer::new(seat));
    }

    fn kill(&mut self, peer: usize) {
        self.world.kill(Process::Ours(peer));
        self.bury(peer);
    }

    fn quit(&mut self, peer: usize) {
        trace(format_args!("quit {peer}"));
        let now = self.world.now();
        self.world.clients[peer].disconnect(now);
        self.bury(peer);
    }

    fn bury(&mut self, peer: usize) {
        if self.peers[peer].has_claims() {
            self.tally.add(Case::HolderDied);
        }
        self.peers[peer].is_live = false;
        self.ledger.note_lost_try();
    }

    /// A process loses its connection or its broker, and is slow to resume: maybe too slow.
    fn keep_away(&mut self, peer: usize) -> Verdict {
        if !self.settle()? || !self.peers[peer].is_live {
            return Ok(());
        }
        let grace = if self.rng.u8(..3) > 0 {
            self.world.cut_off(Process::Ours(peer));
            GRACE_AFTER_CUT_MS
        } else {
            self.end_broker(World::crash);
            GRACE_AFTER_CRASH_MS
        };
        let time = self.rng.u64(grace / 2..grace + 1500);
        trace(format_args!("{peer} stays away for {time} ms"));
        self.peers[peer].away_until = self.world.clock + time;
        self.peers[peer].late_from = Some(self.world.clock + grace);
        self.ledger.note_cut();
        self.ledger.note_lost_try();
        if self.rng.bool() {
            self.pass(grace)?;
            for other in self.live() {
                self.claim(other);
            }
        }
        Ok(())
    }

    fn reconnect(&mut self, peer: usize) -> bool {
        self.peers[peer].away_until <= self.world.clock && self.world.reconnect(peer)
    }

    fn end_broker(&mut self, how: fn(&mut World)) {
        for peer in self.live() {
            if self.peers[peer].has_claims() {
                self.tally.add(Case::CrashWithClaim);
            }
            if self.peers[peer].tasks.iter().any(|task| task.is_job) {
                self.tally.add(Case::CrashWithJob);
            }
        }
        self.ledger.note_crash();
        how(&mut self.world);
    }

    fn pass(&mut self, mut time: Millis) -> Verdict {
        loop {
            let until_turn = self.settled_at + TURN_MS - self.world.clock;
            self.world.wait(time.min(until_turn));
            for peer in &mut self.peers {
                peer.note_time(self.world.clock);
            }
            if time < until_turn {
                return Ok(());
            }
            time -= until_turn;
            self.settle()?;
        }
    }

    /// Runs everything, without faults and without time passing, until nothing moves. Returns whether all is calm: every
    /// session is connected, and no frame waits.
    fn settle(&mut self) -> Result<bool, String> {
        self.settled_at = self.world.clock;
        for round in 0..1000 {
            let mut moved = self.world.move_all();
            for peer in 0..self.peers.len() {
                // A client is turned away while its last connection has a frame that waits.
                moved |= self.listen(peer)? | (round < 6 && self.reconnect(peer));
            }
            if moved {
                continue;
            }
            let live = self.live();
            let is_open = |&peer: &usize| self.world.clients[peer].is_open();
            let is_calm = live.iter().all(is_open) && self.world.is_drained();
            if is_calm {
                self.peers.iter_mut().for_each(Peer::note_calm);
                self.ledger.note_calm(&self.world, live);
                self.check_claims()?;
            }
            return Ok(is_calm);
        }
        Err("frames never stop moving".into())
    }
}
