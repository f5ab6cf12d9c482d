//! Noticing models that do nothing but wake each other. All that is known of a model is its status.

use super::connections::{ByConnection, ConnectionId};
use crate::address::presence::Activity;
use crate::time::{Millis, Now};

/// Mail starts a turn sooner than this after it has come, or after the last turn has ended. A later one is its user's.
const WAKE_MS: Millis = 5000;

/// A session whose status has shown that it takes turns.
#[derive(Default)]
struct Model {
    /// How often it has sent and then heard from a model, since it last did other work or heard from anyone else.
    exchanges: u32,
    has_sent: bool,
    /// How many turns its mail may yet start.
    wakes_due: u32,
    /// When it last got mail or became idle.
    stirred_at: Millis,
    /// The sessions with which it has been braked.
    braked_with: Vec<ConnectionId>,
}

pub struct Brake {
    /// 0 is off.
    limit: u32,
    models: ByConnection<Model>,
    released: Vec<ConnectionId>,
}

impl Brake {
    pub fn new(limit: u32) -> Self {
        Self {
            limit,
            models: ByConnection::default(),
            released: Vec::new(),
        }
    }

    /// Whether mail from one of these to the other must wake nobody.
    pub fn stops(&self, from: ConnectionId, to: ConnectionId) -> bool {
        let is_looping = |it| {
            self.models
                .get(it)
                .is_some_and(|it| it.exchanges >= self.limit)
        };
        is_looping(from) && is_looping(to)
    }

    /// Whether mail for this session has been stopped, and must go on waiting.
    pub fn is_on(&self, session: ConnectionId) -> bool {
        self.models
            .get(session)
            .is_some_and(|model| !model.braked_with.is_empty())
    }

    /// A message has been stopped. Returns those of the two that have not been told before.
    pub fn apply(&mut self, from: ConnectionId, to: ConnectionId) -> Vec<ConnectionId> {
        let mut untold = Vec::new();
        for (session, other) in [(from, to), (to, from)] {
            let Some(model) = self.models.get_mut(session) else {
                continue;
            };
            if model.braked_with.is_empty() {
                untold.push(session);
            }
            if !model.braked_with.contains(&other) {
                model.braked_with.push(other);
            }
        }
        untold
    }

    /// A message that can wake its recipient has been let through.
    pub fn note_message(&mut self, from: ConnectionId, to: ConnectionId, now: Now) {
        match self.models.get_mut(from) {
            Some(sender) => sender.has_sent = true,
            None => self.release(to),
        }
        if let Some(recipient) = self.models.get_mut(to) {
            recipient.exchanges += u32::from(std::mem::take(&mut recipient.has_sent));
        }
        self.note_mail(to, now);
    }

    /// The session may be woken by something other than its user.
    pub fn note_mail(&mut self, to: ConnectionId, now: Now) {
        if let Some(recipient) = self.models.get_mut(to) {
            recipient.wakes_due = recipient.wakes_due.saturating_add(1);
            recipient.stirred_at = now.steady;
        }
    }

    pub fn note_activity(&mut self, session: ConnectionId, old: Activity, new: Activity, now: Now) {
        let Some(model) = self.models.get_mut(session) else {
            if self.limit > 0 && new.is_busy() {
                self.models.insert(session, Model::default());
            }
            return;
        };
        let mut is_prompted = false;
        if !new.is_busy() {
            model.stirred_at = now.steady;
        } else if !old.is_busy() {
            is_prompted = model.wakes_due == 0 || now.steady - model.stirred_at >= WAKE_MS;
            model.wakes_due = if is_prompted { 0 } else { model.wakes_due - 1 };
        }
        if is_prompted || new == Activity::OtherTool {
            self.release(session);
        }
    }

    pub fn remove(&mut self, session: ConnectionId) {
        self.release(session);
        self.released.retain(|&other| other != session);
        self.models.remove(session);
    }

    /// The next session whose stopped mail may go to it.
    pub fn poll_released(&mut self) -> Option<ConnectionId> {
        self.released.pop()
    }

    /// Starts the count anew for a session, and for all that were braked with it.
    fn release(&mut self, session: ConnectionId) {
        let Some(model) = self.models.get_mut(session) else {
            return;
        };
        model.exchanges = 0;
        model.has_sent = false;
        let others = std::mem::take(&mut model.braked_with);
        if !others.is_empty() {
            self.released.push(session);
        }
        for other in others {
            self.release(other);
        }
    }
}
