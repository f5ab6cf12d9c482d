//! What has really become of each job and each send to everyone, and the rules that this must meet.

use serde_json::Value;

use super::peer::{Manner, POOL, Peer, Seat, Stage};
use super::tally::{Case, Tally};
use crate::simulation::world::{Verdict, World, number};
use crate::wire::frames::{State, Status};

const MAX_TRIES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Pool,
    Everyone,
    One(Seat),
}

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pool => POOL,
            Self::Everyone => "*",
            Self::One(seat) => seat.name(),
        }
    }
}

/// What a sender chose for a message.
pub struct Order {
    pub sender: usize,
    pub to: Target,
    pub is_ask: bool,
    pub can_expire: bool,
    /// Whoever starts on it dies.
    pub is_deadly: bool,
}

/// The world when all was last calm.
#[derive(Default, Clone)]
struct Calm {
    live: Vec<usize>,
    cuts: usize,
    crashes: usize,
    lost_tries: usize,
}

/// One message. Its id is its index.
struct Entry {
    order: Order,
    before: Calm,
    /// Present once its sender knows that it was accepted: the names for which it must have a status.
    recipients: Option<Vec<String>>,
    /// The processes that were handed it, whether or not they went on to read it.
    holders: Vec<usize>,
    readers: Vec<usize>,
    is_done: bool,
    is_cancelling: bool,
    is_cancelled: bool,
    /// It is a job whose status has said that nobody will start on it any more.
    has_ended: bool,
    has_reply: bool,
    has_notice: bool,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    calm: Calm,
    cuts: usize,
    crashes: usize,
    /// How often something has happened that may cost a job a try.
    lost_tries: usize,
}

impl Ledger {
    pub fn next_id(&self) -> usize {
        self.entries.len()
    }

    pub fn order(&self, id: usize) -> &Order {
        &self.entries[id].order
    }

    /// The newest first.
    pub fn sent_by(&self, peer: usize) -> impl Iterator<Item = usize> {
        let ids = (0..self.entries.len()).rev();
        ids.filter(move |&id| self.order(id).sender == peer)
    }

    pub fn add(&mut self, order: Order) {
        self.entries.push(Entry {
            order,
            before: self.calm.clone(),
            recipients: None,
            holders: Vec::new(),
            readers: Vec::new(),
            is_done: false,
            is_cancelling: false,
            is_cancelled: false,
            has_ended: false,
            has_reply: false,
            has_notice: false,
        });
    }

    pub fn note_cut(&mut self) {
        self.cuts += 1;
    }

    pub fn note_crash(&mut self) {
        self.crashes += 1;
    }

    pub fn note_lost_try(&mut self) {
        self.lost_tries += 1;
    }

    pub fn note_done(&mut self, id: usize) {
        self.entries[id].is_done = true;
    }

    pub fn note_cancelling(&mut self, id: usize) {
        self.entries[id].is_cancelling = true;
    }

    /// A sender's name has been handed a reply, or the broker's notice.
    pub fn note_reply(&mut self, message: &Value) {
        if let Some(id) = number(&message["replyTo"]) {
            let is_notice = message["replyError"].is_string();
            self.entries[id].has_notice |= is_notice;
            self.entries[id].has_reply |= !is_notice;
        }
    }

    pub fn note_cancelled(&mut self, id: usize) {
        self.entries[id].is_cancelled = true;
    }

    /// A send to everyone must name each session that was there all along, unless that may have been without a connection.
    pub fn note_accepted(&mut self, id: usize, recipients: &Value, peers: &[Peer]) -> Verdict {
        let entry = &mut self.entries[id];
        let recipients = recipients.as_array().unwrap().iter();
        let mut names: Vec<String> = recipients
            .map(|it| it["name"].as_str().unwrap_or_default().into())
            .collect();
        match entry.order.to {
            Target::Pool => names.push(POOL.into()),
            Target::Everyone if entry.before.cuts == self.cuts => {
                for &peer in &entry.before.live {
                    let Peer { seat, is_live, .. } = peers[peer];
                    if is_live
                        && peer != entry.order.sender
                        && Seat::LISTED.contains(&seat)
                        && !names.iter().any(|name| name == seat.name())
                    {
                        return Err(format!("message {id} has left out {seat:?}"));
                    }
                }
            }
            _ => {}
        }
        entry.recipients = Some(names);
        Ok(())
    }

    /// A process has been handed a message.
    pub fn arrive(&mut self, id: usize, peer: usize, is_marked: bool, peers: &[Peer]) -> Verdict {
        let entry = &mut self.entries[id];
        let is_job = entry.order.to == Target::Pool;
        // A sender can be left the copy for an earlier process with its name.
        let is_own = entry.order.sender == peer && (is_job || !is_marked);
        if entry.holders.contains(&peer) || is_own {
            return Err(format!("message {id} came twice, or to its sender"));
        }
        let is_earlier = |&other: &usize| is_job || peers[other].seat == peers[peer].seat;
        // A process that is late may find in its socket what has since gone to another.
        if entry.holders.iter().any(is_earlier) && !is_marked && !peers[peer].is_late {
            return Err(format!("message {id} was repeated without a mark"));
        }
        entry.holders.push(peer);
        if !is_job {
            return Ok(());
        }
        if entry.holders.len() > MAX_TRIES {
            return Err(format!("job {id} has had more than three tries"));
        }
        // Only a status can show that a member is still at work on a job that it has read.
        let has_status = peers[peer].seat.manner() != Manner::Script;
        let mut own = peers[peer].jobs();
        if own.any(|job| job.stage == Stage::Unread || (has_status && job.stage == Stage::Working))
        {
            return Err(format!("job {id} came to a member that has another"));
        }
        if !peers[peer].is_late && peers.iter().flat_map(Peer::jobs).any(|job| job.id == id) {
            return Err(format!("job {id} is with two live members"));
        }
        Ok(())
    }

    pub fn read(&mut self, id: usize, peer: usize, peers: &[Peer]) -> Verdict {
        let entry = &mut self.entries[id];
        if entry.has_ended && !peers[peer].is_late {
            return Err(format!("job {id} was started after its end"));
        }
        entry.readers.push(peer);
        Ok(())
    }

    /// All frames have been handled, all sessions are connected, and the store is up to date.
    pub fn note_calm(&mut self, world: &World, live: Vec<usize>) {
        self.calm = Calm {
            live,
            cuts: self.cuts,
            crashes: self.crashes,
            lost_tries: self.lost_tries,
        };
        for (id, status) in statuses(world) {
            let entry = &mut self.entries[id];
            entry.has_ended |= entry.order.to == Target::Pool && status.state > State::Read;
        }
    }

    /// Every seat is taken, and each has done all that it could.
    pub fn check_the_end(&self, world: &World, peers: &[Peer]) -> Verdict {
        let statuses: Vec<_> = statuses(world).collect();
        for (id, entry) in self.entries.iter().enumerate() {
            if matches!(entry.order.to, Target::One(_)) {
                continue;
            }
            let own = || statuses.iter().filter(|it| it.0 == id).map(|it| &it.1);
            for name in entry.recipients.iter().flatten() {
                let is_for_it =
                    |it: &Status<'_>| it.to.name.as_ref().is_some_and(|it| *it == **name);
                // The state of a copy that is read at once is stored some seconds later.
                let is_reader = |&peer: &usize| peers[peer].seat.name() == name;
                let may_be_forgotten = entry.order.to == Target::Everyone
                    && self.crashes > entry.before.crashes
                    && entry.readers.iter().any(is_reader);
                if !own().any(is_for_it) && !may_be_forgotten {
                    return Err(format!("message {id} to {name} was lost untold"));
                }
            }
            if entry.is_cancelled && entry.readers.iter().any(|&it| peers[it].was_always_there()) {
                return Err(format!("message {id} was cancelled, and read"));
            }
            for status in own() {
                if let Err(problem) = self.check_status(entry, status, peers) {
                    let to = status.to.name.as_ref().unwrap_or(&status.to.id);
                    let state = status.state;
                    return Err(format!(
                        "message {id} to {to} is left as {state:?}, {problem}"
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn count_ends(&self, world: &World, tally: &mut Tally) {
        for (id, status) in statuses(world) {
            tally.add(match (self.order(id).to, status.state) {
                (Target::Pool, State::Read) => Case::JobRead,
                (Target::Pool, State::Answered) => Case::JobAnswered,
                (Target::Pool, State::Withdrawn) => Case::JobWithdrawn,
                (Target::Pool, State::Expired) => Case::JobExpired,
                (Target::Pool, State::Failed) => Case::JobFailed,
                (Target::Everyone, State::Read) => Case::CopyRead,
                (Target::Everyone, State::Withdrawn) => Case::CopyWithdrawn,
                _ => continue,
            });
        }
    }

    fn check_status(
        &self,
        entry: &Entry,
        status: &Status<'_>,
        peers: &[Peer],
    ) -> Result<(), &'static str> {
        let Order { sender, is_ask, .. } = entry.order;
        let is_job = entry.order.to == Target::Pool;
        let is_recipient = |&peer: &usize| {
            let name = status.to.name.as_ref();
            is_job || name.is_some_and(|name| *name == *peers[peer].seat.name())
        };
        let is_read = entry.readers.iter().any(is_recipient);
        // A member that is told to drop a job that it has started answers that it has read it.
        let has_late_reader = entry.readers.iter().any(|&peer| peers[peer].was_late);
        let is_plain_job = is_job && !is_ask;
        let is_wanted = is_plain_job && !entry.is_cancelling;
        let is_retried = is_wanted && !entry.order.can_expire;
        match status.state {
            State::Held | State::Delivered => Err("which is no end"),
            State::Read | State::Answered if !is_read => Err("and nobody has read it"),
            State::Read if is_plain_job && !entry.is_done && !has_late_reader => {
                Err("and nobody has done it")
            }
            State::Answered if is_job && peers[sender].is_live && !entry.has_reply => {
                Err("and its sender has no reply")
            }
            State::Read | State::Answered => Ok(()),
            _ if status.reason.is_none() => Err("for no reason"),
            State::Withdrawn if is_wanted => Err("and nobody has taken it back"),
            State::Failed
                if is_retried && self.lost_tries - entry.before.lost_tries < MAX_TRIES =>
            {
                Err("before its third try")
            }
            State::Expired | State::Failed if is_job && !is_ask && !entry.has_notice => {
                Err("and its sender got no notice")
            }
            _ => Ok(()),
        }
    }
}

/// Those of the story's own messages, each with its id. A send to everyone has one for each recipient.
fn statuses(world: &World) -> impl Iterator<Item = (usize, Status<'_>)> {
    world.statuses().filter_map(|it| Some((it.id.parse()?, it)))
}
