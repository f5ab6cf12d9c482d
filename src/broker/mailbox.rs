//! Whom mail is for, whether or not a session is there to take it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use twox_hash::{XxHash3_64, XxHash3_128};
use uuid::{Builder, Uuid};

use crate::address::spelling::{composed, directory_key};
use crate::address::target::{Address, HUMAN, name_key, uncomposed_key};
use crate::wire::Text;
use crate::wire::record::placeholder_session;
use crate::wire::write::{Json, ToJson};

/// How listings, the store and a named mailbox's id spell the directory of a mailbox that has none.
const ANY_DIRECTORY: &str = "(any directory)";
const ONE_SESSION: &str = "(one session)";
const ANOTHER_MACHINE: &str = "(another machine)";

/// No real name, group and directory come near this together.
const MAX_REMEMBERED_BYTES: usize = 8192;

/// Sessions whose `MailboxId`s have the same [`MailboxKey`] count as one recipient. `name` is a [`name_key`], and `group` is composed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MailboxId {
    /// An agent's. Its mail is pushed to the next session with this name in this directory.
    Agent {
        group: Text<'static>,
        name: Text<'static>,
        cwd: Text<'static>,
    },
    /// What `--as` makes. Any number of consumers fetch its mail, and at most one of them is listed.
    Named {
        group: Text<'static>,
        name: Text<'static>,
    },
    /// A name that has been seen on another machine. Its mail goes to the bridge, and none is held here.
    Remote {
        group: Text<'static>,
        name: Text<'static>,
    },
    /// That of a session which has no name to come back under. `name` is its id, and its mail fails when it is gone.
    Transient {
        group: Text<'static>,
        name: Text<'static>,
    },
}

/// The hash of a [`MailboxId`]. Those of one name in one group are next to each other in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MailboxKey {
    name: u128,
    directory: u64,
}

impl MailboxKey {
    /// The keys of all the mailboxes that have this name in this group.
    pub fn all_of(name: &Text<'_>, group: &Text<'_>) -> RangeInclusive<Self> {
        let name = hash_of_name(&name_key(name), group);
        let key = |directory| Self { name, directory };
        key(0)..=key(u64::MAX)
    }
}

fn hash_of_name(name: &Text<'_>, group: &Text<'_>) -> u128 {
    XxHash3_128::oneshot_with_seed(XxHash3_64::oneshot(group.as_bytes()), name.as_bytes())
}

/// The first half of a named mailbox's id. Its consumers' ids start with it too, so any of them leads to the mailbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IdPrefix(u64);

impl IdPrefix {
    /// `None` if the id is no UUID.
    pub fn of(id: &Text<'_>) -> Option<Self> {
        let id: Uuid = id.parse()?;
        Some(Self(id.as_u64_pair().0))
    }

    /// `id` with this as its first half.
    pub fn put_on(self, id: Uuid) -> Uuid {
        Uuid::from_u64_pair(self.0, id.as_u64_pair().1)
    }
}

/// A [`MailboxId`], with the id and the name by which senders know it.
#[derive(Debug, PartialEq, Eq)]
pub struct Mailbox {
    id: MailboxId,
    key: MailboxKey,
    address: Address,
    prefix: Option<IdPrefix>,
}

impl Mailbox {
    /// The mailbox of an agent's session.
    pub fn agent(address: Address, group: Text<'static>, cwd: Text<'static>) -> Arc<Self> {
        let name = address.name.as_ref().map(name_key).unwrap_or_default();
        let group = composed(group);
        Self::new(MailboxId::Agent { group, name, cwd }, address)
    }

    /// A named mailbox. Its id follows from its name and group, so every broker gives it the same one.
    ///
    /// Ids are stored, and sessions resume under them, so the hash must not change. It tells Unicode's forms apart: a
    /// mailbox has an id for each spelling, and all of them reach it.
    pub fn named(name: Text<'static>, group: Text<'static>) -> Arc<Self> {
        let parts: [&dyn ToJson; 3] = [&uncomposed_key(&name), &group, &Text::from(ANY_DIRECTORY)];
        let hash = XxHash3_128::oneshot(Json::of(&parts[..]).as_bytes());
        let id = Builder::from_random_bytes(hash.to_be_bytes()).into_uuid();
        Self::named_with_id(id.to_string().into(), name, group)
    }

    /// A name on another machine. It is its own id, whichever ids its sessions have had.
    pub fn remote(name: Text<'static>, group: Text<'static>) -> Arc<Self> {
        let id = MailboxId::Remote {
            group: composed(group),
            name: name_key(&name),
        };
        Self::new(
            id,
            Address {
                id: name.clone(),
                name: Some(name),
            },
        )
    }

    /// The mailbox of a session that no other can follow.
    pub fn transient(address: Address, group: Text<'static>) -> Arc<Self> {
        let name = address.id.clone();
        let group = composed(group);
        Self::new(MailboxId::Transient { group, name }, address)
    }

    /// The mailbox that was stored with this [`Self::directory`].
    pub fn stored(address: Address, group: Text<'static>, directory: Text<'static>) -> Arc<Self> {
        match address.name {
            Some(name) if directory == *ANY_DIRECTORY => {
                Self::named_with_id(address.id, name, group)
            }
            Some(name) if directory == *ANOTHER_MACHINE => Self::remote(name, group),
            _ if directory == *ONE_SESSION => Self::transient(address, group),
            _ => Self::agent(address, group, directory),
        }
    }

    /// Like [`Self::stored`], from the address of a session, whose id is not that of a named mailbox.
    pub(crate) fn of_stored_session(
        address: Address,
        group: Text<'static>,
        directory: Text<'static>,
    ) -> Arc<Self> {
        match address.name {
            Some(name) if directory == *ANY_DIRECTORY => Self::named(name, group),
            _ => Self::stored(address, group, directory),
        }
    }

    fn named_with_id(id: Text<'static>, name: Text<'static>, group: Text<'static>) -> Arc<Self> {
        let mailbox_id = MailboxId::Named {
            group: composed(group),
            name: name_key(&name),
        };
        let name = Some(name);
        Self::new(mailbox_id, Address { id, name })
    }

    fn new(id: MailboxId, address: Address) -> Arc<Self> {
        let prefix = match id {
            MailboxId::Named { .. } => IdPrefix::of(&address.id),
            _ => None,
        };
        Arc::new(Self {
            key: id.key(),
            id,
            address,
            prefix,
        })
    }

    pub(crate) fn id(&self) -> &MailboxId {
        &self.id
    }

    pub(crate) fn key(&self) -> MailboxKey {
        self.key
    }

    /// `None` unless this is a named mailbox.
    pub(crate) fn prefix(&self) -> Option<IdPrefix> {
        self.prefix
    }

    pub(crate) fn is_named(&self) -> bool {
        matches!(self.id, MailboxId::Named { .. })
    }

    /// A group's mailbox for the person.
    pub(crate) fn human(group: Text<'static>) -> Arc<Self> {
        Self::named(HUMAN.into(), group)
    }

    pub(crate) fn is_human(&self) -> bool {
        matches!(&self.id, MailboxId::Named { name, .. } if name == HUMAN)
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.id, MailboxId::Transient { .. })
    }

    /// Whether a later session could be told to be the same recipient.
    pub(crate) fn can_be_remembered(&self) -> bool {
        let Some(name) = &self.address.name else {
            return false;
        };
        let parts = [name, self.group(), &self.directory()];
        let bytes: usize = parts.iter().map(|part| part.as_bytes().len()).sum();
        !self.is_transient() && !name.trim().is_empty() && bytes <= MAX_REMEMBERED_BYTES
    }

    /// The id and the name that reach it.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The group from which it is reached.
    pub fn group(&self) -> &Text<'static> {
        self.id.group()
    }

    /// An agent's working directory, or the words that stand in its place.
    pub fn directory(&self) -> Text<'_> {
        self.id.directory()
    }

    /// A session's record that stands for the mailbox while nobody is there.
    pub(crate) fn placeholder_session(&self) -> Json {
        let Address { id, name } = &self.address;
        placeholder_session(id, name.as_ref(), &self.directory(), self.group())
    }
}

impl MailboxId {
    fn group(&self) -> &Text<'static> {
        let (Self::Agent { group, .. }
        | Self::Named { group, .. }
        | Self::Remote { group, .. }
        | Self::Transient { group, .. }) = self;
        group
    }

    fn directory(&self) -> Text<'_> {
        match self {
            Self::Agent { cwd, .. } => cwd.borrowed(),
            Self::Named { .. } => ANY_DIRECTORY.into(),
            Self::Remote { .. } => ANOTHER_MACHINE.into(),
            Self::Transient { .. } => ONE_SESSION.into(),
        }
    }

    fn key(&self) -> MailboxKey {
        let (Self::Agent { name, .. }
        | Self::Named { name, .. }
        | Self::Remote { name, .. }
        | Self::Transient { name, .. }) = self;
        MailboxKey {
            name: hash_of_name(name, self.group()),
            directory: XxHash3_64::oneshot(directory_key(&self.directory()).as_bytes()),
        }
    }
}

/// A message's sender or recipient, as it was at the time.
#[derive(Debug, PartialEq, Eq)]
pub struct Party {
    pub address: Address,
    pub group: Text<'static>,
    /// Where mail for it waits.
    pub mailbox: Arc<Mailbox>,
}

impl Party {
    /// Whoever comes for a mailbox's mail.
    pub fn of(mailbox: Arc<Mailbox>) -> Arc<Self> {
        Arc::new(Self {
            address: mailbox.address().clone(),
            group: mailbox.group().clone(),
            mailbox,
        })
    }

    /// Whether the two are one session, or sessions that share their mail.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.address.id == other.address.id || self.mailbox.key == other.mailbox.key
    }
}
