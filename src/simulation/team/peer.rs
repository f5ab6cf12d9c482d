//! One process of the team, and what it believes that it has.

use std::collections::BTreeMap;

use super::calls::Call;
use super::claims::Claim;
use crate::client::{ArrivalId, CallId, Role};
use crate::time::Millis;

pub const POOL: &str = "crew";

/// A name that one process after another takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seat {
    Lead,
    Ann,
    Bob,
    /// The listed consumer of a named mailbox, as an MCP server is.
    Cy,
    Worker,
    OtherWorker,
    /// A worker that comes when the faults have stopped.
    Spare,
}

/// How a process goes about a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// It reads each in a turn of its own, which its status shows.
    Model,
    /// It has no status, as a client of the addon need not.
    Script,
    /// It runs a command, and calls the message read when that is over, as `listen --pool` does.
    Command,
}

impl Seat {
    pub const LISTED: [Self; 4] = [Self::Lead, Self::Ann, Self::Bob, Self::Cy];
    pub const ALL: [Self; 6] = [
        Self::Lead,
        Self::Ann,
        Self::Bob,
        Self::Cy,
        Self::Worker,
        Self::OtherWorker,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Lead => "lead",
            Self::Ann => "ann",
            Self::Bob => "bob",
            Self::Cy => "cy",
            Self::Worker | Self::OtherWorker | Self::Spare => POOL,
        }
    }

    pub fn manner(self) -> Manner {
        match self {
            Self::Ann | Self::Cy => Manner::Model,
            Self::Lead | Self::Bob => Manner::Script,
            Self::Worker | Self::OtherWorker | Self::Spare => Manner::Command,
        }
    }

    pub fn role(self) -> Role {
        match self {
            Self::Lead | Self::Ann | Self::Bob => Role::Agent,
            _ => Role::Consumer {
                mailbox_group: "default".into(),
                listed: self == Self::Cy,
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unread,
    Working,
    /// A command's reply is on its way.
    Replying,
}

/// A message that a process has been handed, and is not done with.
pub struct Task {
    pub id: usize,
    pub arrival: ArrivalId,
    /// The sender's session id.
    pub from: String,
    pub is_job: bool,
    pub stage: Stage,
    /// Its process has counted as dead since it came.
    pub is_given_up: bool,
}

pub struct Peer {
    pub seat: Seat,
    pub is_live: bool,
    /// It does not connect again before this.
    pub away_until: Millis,
    /// From then on, the broker need not have waited for it.
    pub late_from: Option<Millis>,
    /// It counts as dead, until it has resumed and heard what it has lost.
    pub is_late: bool,
    pub was_late: bool,
    pub calls: BTreeMap<CallId, Call>,
    pub tasks: Vec<Task>,
    /// Those that it holds or waits for.
    pub claims: Vec<Claim>,
}

impl Peer {
    pub fn new(seat: Seat) -> Self {
        Self {
            seat,
            is_live: true,
            away_until: 0,
            late_from: None,
            is_late: false,
            was_late: false,
            calls: BTreeMap::new(),
            tasks: Vec::new(),
            claims: Vec::new(),
        }
    }

    pub fn note_time(&mut self, clock: Millis) {
        self.is_late = self.late_from.is_some_and(|time| time <= clock);
        self.was_late |= self.is_late;
    }

    /// A job that it has started cannot be taken from it. It must have been told to drop any other.
    pub fn note_calm(&mut self) {
        for task in self.tasks.iter_mut().filter(|it| it.stage != Stage::Unread) {
            task.is_given_up |= self.is_late;
        }
        self.late_from = None;
        self.is_late = false;
    }

    /// Whether it reads and answers nothing until some wait has ended.
    pub fn is_blocked(&self) -> bool {
        self.calls.values().any(|call| match call {
            Call::Ask { is_blocking, .. } => *is_blocking,
            call => matches!(call, Call::Claim { .. }),
        })
    }

    /// Whether it releases nothing until some wait has ended.
    pub fn keeps_files(&self) -> bool {
        let mut calls = self.calls.values();
        calls.any(|call| matches!(call, Call::Ask { .. } | Call::Claim { .. }))
    }

    /// Whether the broker could always learn what it has read.
    pub fn was_always_there(&self) -> bool {
        self.is_live && !self.was_late
    }

    pub fn has_claims(&self) -> bool {
        self.is_live && self.claims.iter().any(|claim| claim.is_held)
    }

    /// The jobs that no other member may have.
    pub fn jobs(&self) -> impl Iterator<Item = &Task> {
        let counts = self.is_live && !self.is_late;
        let tasks = self.tasks.iter();
        tasks.filter(move |task| counts && task.is_job && !task.is_given_up)
    }
}
