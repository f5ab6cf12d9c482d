//! Names that outlast processes, which is what `--as` makes.
//!
//! Any number of sessions can work at one desk. At most one of them, its attendant, is listed and can be asked; the
//! others are hidden. All that comes for any of them becomes the desk's mail, which a session takes when it can hand
//! it over. The exception is the reply that a hidden session waits for.

use uuid::{Builder, Uuid};

use super::mail::Known;
use super::send::Envelope;
use super::session::Session;
use super::{Broker, ConnectionId};
use crate::address::target::{self, Address};
use crate::wire::Text;

/// Stands in the place of a desk's working directory, in the store too.
const ANYWHERE: &str = "(any directory)";

/// The first half of a desk's id. The ids of its sessions start with it too, so any of them leads to the desk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeskKey(u64);

impl DeskKey {
    /// The desk that a session with this id would work at.
    pub fn of(id: &Text<'_>) -> Option<Self> {
        id.parse::<Uuid>().map(|id| Self(id.as_u64_pair().0))
    }

    /// The id that a session with this one has at the desk.
    pub fn brand(self, id: Uuid) -> Uuid {
        Uuid::from_u64_pair(self.0, id.as_u64_pair().1)
    }
}

impl Known {
    /// The desk of this name. Its attendant can move to another group, and the desk stays where it is.
    pub(super) fn desk(name: Text<'static>, group: Text<'static>) -> Self {
        let address = Address {
            id: Text::default(),
            name: Some(name),
        };
        let mut desk = Self {
            address,
            group,
            cwd: ANYWHERE.into(),
            seen: 0,
        };
        desk.address.id = Builder::from_random_bytes(desk.identity().to_be_bytes())
            .into_uuid()
            .to_string()
            .into();
        desk
    }

    /// `None` unless this is a desk.
    pub(super) fn desk_key(&self) -> Option<DeskKey> {
        (self.cwd == *ANYWHERE)
            .then(|| DeskKey::of(&self.address.id))
            .flatten()
    }
}

impl Session {
    pub fn desk_key(&self) -> Option<DeskKey> {
        self.desk.as_ref()?.desk_key()
    }
}

impl Broker {
    pub(super) fn attendant(&self, desk: DeskKey) -> Option<ConnectionId> {
        self.sessions
            .at_desk(desk)
            .iter()
            .copied()
            .find(|&connection| !self.sessions[connection].is_hidden)
    }

    /// The attendant of a letter's recipient, if that is a desk.
    pub(super) fn attendant_of(&self, recipient: &Known) -> Option<ConnectionId> {
        self.attendant(recipient.desk_key()?)
    }

    /// The session in whose name a message goes out. An asker takes a reply only from the session that it asked.
    pub(super) fn author(&self, envelope: &Envelope<'_>) -> ConnectionId {
        let desk = envelope
            .message
            .body
            .reply_to
            .and_then(|_| self.sessions[envelope.sender].desk_key());
        desk.and_then(|desk| self.attendant(desk))
            .unwrap_or(envelope.sender)
    }

    /// The hidden session that waits for this reply.
    pub(super) fn hidden_asker(&self, envelope: &Envelope<'_>) -> Option<ConnectionId> {
        let (ask, to) = (envelope.message.body.reply_to?.text(), envelope.to.text());
        self.sessions.hidden().find(|&connection| {
            let asker = &self.sessions[connection];
            let may_wait = asker.asks.contains_key(ask.as_bytes())
                || (asker.is_catching_up() && asker.address.id == to);
            may_wait
                && !asker.is_remote
                && asker.group() == self.sessions[envelope.sender].group()
                && target::resolve(
                    [((), &asker.address)].into_iter(),
                    &to,
                    self.settings.id_prefixes,
                )
                .is_ok()
        })
    }
}
