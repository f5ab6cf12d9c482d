//! Sessions that come back after losing their connection, usually because the last broker crashed.
//!
//! No broker stores live state. Each of our clients brings its own back, and then sends again whatever it cannot
//! be sure of.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest as _, Sha256};
use uuid::{Builder, Uuid};

use super::receipts::AckState;
use super::{Broker, ConnectionId, ProtocolError};
use crate::address::presence::Presence;
use crate::address::target::Address;
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;
use crate::wire::native::Resume;
use crate::wire::request::PresenceFields;
use crate::wire::write::typed;

/// After a session resumes, the others usually follow within this time, so listings wait for it.
const SETTLE_MS: Millis = 250;
/// For this long, nobody is taken to be gone.
const RECOVERY_MS: Millis = 3000;

/// What the broker keeps for a session of our own client.
pub struct Native {
    /// The recipients that owe it receipts.
    pub owed: BTreeMap<Uuid, AckState>,
    /// How many `rewind` frames it has not answered yet.
    pub rewinds: u32,
    /// Its latest call that was refused.
    pub last_refused: Option<u64>,
    /// While it catches up: the ids of its asks that were answered before it sent them again.
    pub early_replies: Option<BTreeSet<Text<'static>>>,
    has_resumed: bool,
}

impl Native {
    pub fn new(has_resumed: bool) -> Self {
        let early_replies = has_resumed.then(BTreeSet::new);
        Self {
            owed: BTreeMap::new(),
            rewinds: 0,
            last_refused: None,
            early_replies,
            has_resumed,
        }
    }
}

/// Whether more sessions may be about to come back.
#[derive(Default)]
pub struct Recovery {
    last_resume: Option<Millis>,
    /// The sessions whose departure this broker has announced.
    departed: Recent<Uuid, ()>,
}

impl Recovery {
    pub fn settles_at(&self, now: Now) -> Option<Millis> {
        self.last_resume
            .map(|time| time + SETTLE_MS)
            .filter(|&end| now.steady < end)
    }

    pub fn ends_at(&self, now: Now) -> Option<Millis> {
        self.last_resume
            .map(|time| time + RECOVERY_MS)
            .filter(|&end| now.steady < end)
    }

    pub fn note_departure(&mut self, session: Uuid, now: Now) {
        self.departed.insert(session, (), now);
    }
}

/// The id of the session that holds this key. It looks like any other, and does not give the key away.
pub fn id_for(key: &Text<'_>) -> Uuid {
    let digest = Sha256::digest(key.as_bytes());
    Builder::from_random_bytes(*digest.first_chunk().expect("a digest has 32 bytes")).into_uuid()
}

impl Broker {
    pub(super) fn resume(&mut self, connection: ConnectionId, resume: &Resume<'_>, now: Now) {
        self.recovery.last_resume = Some(now.steady);
        // A session that came through the same crash never saw this one leave.
        let was_missed = self
            .recovery
            .departed
            .remove(&self.sessions[connection].uuid)
            .is_some();
        let has_resumed = |member: &ConnectionId| {
            self.sessions[*member]
                .native
                .as_ref()
                .is_some_and(|own| own.has_resumed)
        };
        let unaware: BTreeSet<_> = self
            .sessions
            .members(self.sessions[connection].group())
            .filter(has_resumed)
            .collect();
        self.announce(
            connection,
            "session_joined",
            |member| was_missed || !unaware.contains(&member),
            now,
        );

        for (capability, child_name) in &resume.grants {
            self.regrant(connection, capability, child_name, now);
        }
        for message_id in &resume.crossings {
            self.record_crossing(message_id, connection, now);
        }
        for ask in &resume.asks {
            let to = Address {
                id: ask.to.owned(),
                name: ask.name.as_ref().map(Text::owned),
            };
            self.open_ask(connection, &ask.id, to, ask.wait, now);
        }
        for sender in self.senders_to(self.sessions[connection].uuid) {
            // An empty receipt says that it is back, however long its listener takes over the copies.
            self.send_receipt(connection, sender, 0, now);
            self.rewind(sender, true, now);
        }
    }

    /// Ignores a session's calls until it has started again from its oldest unanswered one, or from its copies.
    pub(super) fn rewind(&mut self, connection: ConnectionId, copies: bool, now: Now) {
        let Some(native) = &mut self.sessions[connection].native else {
            return;
        };
        native.rewinds += 1;
        if copies {
            native.early_replies.get_or_insert_default();
        }
        self.connections.push(
            connection,
            typed("rewind", |frame| _ = frame.add("copies", copies)),
            now,
        );
    }

    pub(super) fn begin_replay(
        &mut self,
        connection: ConnectionId,
        presence: PresenceFields<'_>,
        now: Now,
    ) -> Result<(), ProtocolError> {
        let session = &mut self.sessions[connection];
        if let Some(native) = &mut session.native {
            native.rewinds = native.rewinds.saturating_sub(1);
        }
        // An update gets no answer, so the client cannot know which of them were ignored.
        let presence = Presence::check(presence)?;
        if !session.has(&presence) {
            let change = session.prepare(presence, now)?;
            self.apply_presence(connection, change, now);
        }
        Ok(())
    }

    pub(super) fn caught_up(&mut self, connection: ConnectionId, now: Now) {
        if self.sessions[connection]
            .native
            .as_mut()
            .and_then(|native| native.early_replies.take())
            .is_some()
        {
            self.break_rings_through(connection, now);
        }
    }
}
