//! The calls that wait until some session is there, or is idle.

use super::connections::ConnectionId;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};

const MAX_WATCHES: usize = 1000;
/// Changes this close together share one look at the watches.
const STEP_MS: Millis = 25;

pub struct Watch {
    pub caller: ConnectionId,
    pub request_id: String,
    pub name: String,
    pub wants_idle: bool,
    pub deadline: Millis,
    /// When the session will have been idle for long enough, if it stays so.
    pub settles_at: Option<Millis>,
}

#[derive(Default)]
pub struct Watches {
    watches: Vec<Watch>,
    due_at: Option<Millis>,
}

impl Watches {
    pub fn check_room(&self) -> Result<(), Error> {
        if self.watches.len() >= MAX_WATCHES {
            let limit = format!("At most {MAX_WATCHES} calls can wait for a session");
            return Err(Code::TooLarge.error(limit));
        }
        Ok(())
    }

    pub fn add(&mut self, watch: Watch) {
        self.look_by(watch.deadline.min(watch.settles_at.unwrap_or(Millis::MAX)));
        self.watches.push(watch);
    }

    pub fn forget(&mut self, caller: ConnectionId) {
        self.watches.retain(|watch| watch.caller != caller);
    }

    /// Something has happened that a watch may be waiting for.
    pub fn note_change(&mut self, now: Now) {
        if !self.watches.is_empty() {
            self.look_by(now.steady + STEP_MS);
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.due_at
    }

    /// Takes out all watches, if it is time to look at them.
    pub fn take_due(&mut self, now: Now) -> Vec<Watch> {
        match self.due_at.take_if(|due| *due <= now.steady) {
            Some(_) => std::mem::take(&mut self.watches),
            None => Vec::new(),
        }
    }

    fn look_by(&mut self, time: Millis) {
        self.due_at = Some(self.due_at.map_or(time, |set| set.min(time)));
    }
}
