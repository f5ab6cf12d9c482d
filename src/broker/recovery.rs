//! Sessions that come back after losing their connection, usually because the last broker crashed.
//!
//! No broker stores live state. Each of our clients brings its own back, and then sends again whatever it cannot
//! be sure of.

use std::collections::BTreeSet;

use sha2::{Digest as _, Sha256};
use uuid::{Builder, Uuid};

use super::connections::{ByConnection, ConnectionId};
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;

/// After a session resumes, the others usually follow within this time, so listings wait for it.
const SETTLE_MS: Millis = 250;
/// For this long after a session resumes, nobody is taken to be gone.
pub const RECOVERY_MS: Millis = 3000;

/// A session whose connection to this broker is lost resumes within this time, if its process lives.
pub const RETURN_MS: Millis = 1000;

/// How far one session of our own client is with sending its calls again.
#[derive(Default)]
struct ResumeState {
    has_resumed: bool,
    /// How many times it has been told to replay, and has not started to.
    replays_wanted: u32,
    /// Its latest call that was refused.
    last_refused: Option<u64>,
    /// Present while it catches up: the ids of its asks that were answered before it sent them again.
    early_replies: Option<BTreeSet<Text<'static>>>,
}

#[derive(Default)]
pub struct Recovery {
    last_resume: Option<Millis>,
    sessions: ByConnection<ResumeState>,
    /// The sessions whose departure this broker has announced.
    departed: Recent<Uuid, ()>,
}

impl Recovery {
    /// Until when listings wait for more sessions to resume.
    pub fn settles_at(&self, now: Now) -> Option<Millis> {
        self.after_last_resume(SETTLE_MS, now)
    }

    /// Until when an absent session may be about to resume.
    pub fn ends_at(&self, now: Now) -> Option<Millis> {
        self.after_last_resume(RECOVERY_MS, now)
    }

    /// A session of our own client has registered.
    pub fn add(&mut self, connection: ConnectionId) {
        self.sessions.insert(connection, ResumeState::default());
    }

    /// The session has been registered before. Returns whether this broker has announced its departure.
    pub fn resume(&mut self, connection: ConnectionId, session: Uuid, now: Now) -> bool {
        self.last_resume = Some(now.steady);
        if let Some(state) = self.sessions.get_mut(connection) {
            state.has_resumed = true;
            state.early_replies = Some(BTreeSet::new());
        }
        self.departed.remove(&session).is_some()
    }

    pub fn remove(&mut self, connection: ConnectionId, session: Uuid, now: Now) {
        if self.sessions.remove(connection).is_some() {
            self.departed.insert(session, (), now);
        }
    }

    pub fn has_resumed(&self, connection: ConnectionId) -> bool {
        self.sessions
            .get(connection)
            .is_some_and(|state| state.has_resumed)
    }

    /// Has a session's calls ignored until it starts to replay them.
    pub fn want_replay(&mut self, connection: ConnectionId) {
        if let Some(state) = self.sessions.get_mut(connection) {
            state.replays_wanted += 1;
        }
    }

    pub fn start_replay(&mut self, connection: ConnectionId) {
        if let Some(state) = self.sessions.get_mut(connection) {
            state.replays_wanted = state.replays_wanted.saturating_sub(1);
        }
    }

    pub fn awaits_replay(&self, connection: ConnectionId) -> bool {
        self.sessions
            .get(connection)
            .is_some_and(|state| state.replays_wanted > 0)
    }

    /// Whether replies or cancellations that the session has already made may be still to come.
    pub fn is_catching_up(&self, connection: ConnectionId) -> bool {
        self.early_replies(connection).is_some()
    }

    /// Returns whether the session had been catching up.
    pub fn finish_catching_up(&mut self, connection: ConnectionId) -> bool {
        let Some(state) = self.sessions.get_mut(connection) else {
            return false;
        };
        state.early_replies.take().is_some()
    }

    /// A session has been sent a reply to an ask that the broker does not know, and may be about to replay.
    pub fn note_early_reply(&mut self, asker: ConnectionId, ask: &Text<'_>) {
        if let Some(state) = self.sessions.get_mut(asker)
            && let Some(answered) = &mut state.early_replies
        {
            answered.insert(ask.owned());
        }
    }

    pub fn was_answered_early(&self, asker: ConnectionId, ask: &Text<'_>) -> bool {
        self.early_replies(asker)
            .is_some_and(|answered| answered.contains(ask.as_bytes()))
    }

    pub fn note_refusal(&mut self, sender: ConnectionId, call: Option<u64>) {
        if let Some(state) = self.sessions.get_mut(sender) {
            state.last_refused = call;
        }
    }

    /// Whether a sender whose oldest unanswered call is this one has yet to see a refusal.
    pub fn has_unseen_refusal(&self, sender: ConnectionId, oldest_call: u64) -> bool {
        let last_refused = self
            .sessions
            .get(sender)
            .and_then(|state| state.last_refused);
        last_refused.is_some_and(|refused| refused >= oldest_call)
    }

    fn early_replies(&self, connection: ConnectionId) -> Option<&BTreeSet<Text<'static>>> {
        self.sessions.get(connection)?.early_replies.as_ref()
    }

    fn after_last_resume(&self, time: Millis, now: Now) -> Option<Millis> {
        let end = self.last_resume? + time;
        if now.steady < end { Some(end) } else { None }
    }
}

/// The id of the session that holds this key. It looks like any other, and does not give the key away.
pub fn id_for(key: &Text<'_>) -> Uuid {
    let digest = Sha256::digest(key.as_bytes());
    Builder::from_random_bytes(*digest.first_chunk().expect("a digest has 32 bytes")).into_uuid()
}
