//! One registered session.

use std::sync::Arc;

use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::role::Role;
use crate::address::group;
use crate::address::presence::Presence;
use crate::address::target::Address;
use crate::broker::journal::Labels;
use crate::broker::keys::SenderKey;
use crate::broker::mailbox::{Mailbox, Party};
use crate::time::Millis;
use crate::wire::frames::Register;
use crate::wire::json::{self, Str, Value};
use crate::wire::write::{Fields, Json, ToJson, object};
use crate::wire::{LimitError, MAX_SESSION_BYTES, Text, pi};

pub struct Session {
    /// The id in `party` is this, unless the session is a proxy or pi's client chose one.
    uuid: Uuid,
    party: Arc<Party>,
    role: Role,
    cwd: Text<'static>,
    presence: Presence,
    /// The fields that presence does not change, unknown ones included.
    fixed_fields: Json,
    /// The record as others get it: `fixed_fields`, `presence` and `lastActivity`.
    record: Arc<Json>,
    owner_token: Option<Text<'static>>,
    sender_key: SenderKey,
    labels: Labels,
}

/// A presence update that has passed its checks.
pub struct Change {
    presence: Presence,
    record: Json,
}

impl Change {
    pub fn group(&self) -> &Text<'static> {
        group_of(&self.presence)
    }
}

impl Session {
    pub fn new(uuid: Uuid, id: Text<'static>, role: Role, register: &Register<'_>) -> Self {
        let given = &register.session;
        let owned = |field: Str<'_>| field.text().owned();
        let presence = Presence {
            name: given.name.map(owned),
            status: given.status.map(owned),
            model: Some(owned(given.model)),
            group: Some(group::normalize(given.group.map(Str::text).as_ref())),
        };
        let fixed_fields = Json::of(object(|fields| {
            fields.add("id", &id);
            copy_fields(fields, given.json.raw(), |key| {
                matches!(
                    key,
                    b"id" | b"name" | b"status" | b"model" | b"group" | b"lastActivity"
                )
            });
        }));
        let address = Address {
            id,
            name: presence.name.clone(),
        };
        let cwd = owned(given.cwd);
        Self {
            uuid,
            record: Arc::new(render(&fixed_fields, &presence, given.last_activity)),
            owner_token: register.owner_token.as_ref().map(Text::owned),
            sender_key: sender_key(register),
            labels: Labels::new(&address, group_of(&presence)),
            party: party(address, group_of(&presence), &role, &cwd),
            role,
            cwd,
            presence,
            fixed_fields,
        }
    }

    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    pub fn id(&self) -> &Text<'static> {
        &self.party.address.id
    }

    pub fn address(&self) -> &Address {
        &self.party.address
    }

    pub fn party(&self) -> &Arc<Party> {
        &self.party
    }

    pub fn shared_record(&self) -> Arc<Json> {
        Arc::clone(&self.record)
    }

    pub fn role(&self) -> &Role {
        &self.role
    }

    pub fn is_listed(&self) -> bool {
        self.role.is_listed()
    }

    pub fn cwd(&self) -> &Text<'static> {
        &self.cwd
    }

    pub fn group(&self) -> &Text<'static> {
        group_of(&self.presence)
    }

    pub fn status(&self) -> Option<&Text<'static>> {
        self.presence.status.as_ref()
    }

    pub fn record(&self) -> &Json {
        &self.record
    }

    pub fn owner_token(&self) -> Option<&Text<'static>> {
        self.owner_token.as_ref()
    }

    pub fn sender_key(&self) -> SenderKey {
        self.sender_key
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The mailbox that others can write to once the session has left. A command's takes only replies.
    pub fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        match self.role {
            Role::Command | Role::Companion { .. } | Role::Bridge => None,
            _ => Some(&self.party.mailbox),
        }
    }

    /// What to call it as a member of this pool. One that has no other name than the pool's goes by its process.
    pub fn name_in_pool(&self, pool: &Mailbox) -> Text<'static> {
        if self.party.mailbox.key() != pool.key() {
            return self.address().label().clone();
        }
        let fields = json::decode(self.fixed_fields.as_bytes());
        let pid = json::fields(&fields, ["pid"]).map_or("", |[pid]| pid.raw());
        format!("pid {pid}").into()
    }

    /// Whether `update` would change nothing.
    pub fn has(&self, update: &Presence) -> bool {
        update.clone().over(&self.presence) == self.presence
    }

    /// What `update` would make of this session. A field that is past its limit stays as it was.
    pub fn prepare(&self, update: Presence, last_activity: Millis) -> Result<Change, LimitError> {
        let presence = update.within_limits().over(&self.presence);
        let record = render(&self.fixed_fields, &presence, last_activity);
        // A record that was just within the limit has gained an id and a group, and must still be able to change.
        let limit = MAX_SESSION_BYTES.max(self.record.as_bytes().len());
        LimitError::check_size("Session", record.as_bytes().len(), limit)?;
        Ok(Change { presence, record })
    }

    /// Whether the change gives the session another name or group.
    pub fn is_moved_by(&self, change: &Change) -> bool {
        self.presence.name != change.presence.name || self.presence.group != change.presence.group
    }

    pub fn apply(&mut self, change: Change) {
        let is_moved = self.is_moved_by(&change);
        self.presence = change.presence;
        self.record = Arc::new(change.record);
        if is_moved {
            let address = Address {
                id: self.id().clone(),
                name: self.presence.name.clone(),
            };
            self.labels = Labels::new(&address, self.group());
            self.party = party(address, self.group(), &self.role, &self.cwd);
        }
    }

    /// Sets those of [`pi::PRESENCE_KEYS`] that have a value of the right type, and clears those that are `null`. The
    /// record shows it after the next change.
    pub fn set_pi_fields(&mut self, values: [Value<'_>; 4]) {
        let is_null = |value: Value<'_>| value.raw() == "null";
        let changes: Vec<_> = std::iter::zip(pi::PRESENCE_KEYS, values)
            .filter(|&(key, value)| {
                is_null(value) || pi::suits_session(key.as_bytes(), value) == Some(true)
            })
            .collect();
        if changes.is_empty() {
            return;
        }
        self.fixed_fields = Json::of(object(|fields| {
            copy_fields(fields, &json::decode(self.fixed_fields.as_bytes()), |key| {
                changes.iter().any(|(changed, _)| changed.as_bytes() == key)
            });
            for &(key, value) in &changes {
                if !is_null(value) {
                    fields.add(key, value);
                }
            }
        }));
    }
}

fn party(address: Address, group: &Text<'static>, role: &Role, cwd: &Text<'static>) -> Arc<Party> {
    let lasting = match (role, &address.name) {
        (Role::Consumer { mailbox, .. }, _) => Some(Arc::clone(mailbox)),
        (Role::Agent, _) => Some(Mailbox::agent(address.clone(), group.clone(), cwd.clone())),
        (Role::Command, Some(name)) => Some(Mailbox::named(name.clone(), group.clone())),
        (Role::Proxy { .. }, Some(name)) => Some(Mailbox::remote(name.clone(), group.clone())),
        _ => None,
    };
    let mailbox = match lasting {
        Some(mailbox) if mailbox.is_named() || mailbox.can_be_remembered() => mailbox,
        _ => Mailbox::transient(address.clone(), group.clone()),
    };
    Arc::new(Party {
        address,
        group: group.clone(),
        mailbox,
    })
}

/// A sender is known by its owner token, or else by its process and the name that it registered with.
fn sender_key(register: &Register<'_>) -> SenderKey {
    let session = &register.session;
    let sender = match &register.owner_token {
        Some(token) => Text::concat(&[&"token", token]),
        None => Text::concat(&[
            &session.pid.to_le_bytes(),
            &session.started_at.to_le_bytes(),
            &session.name.map(Str::canonical).unwrap_or_default(),
        ]),
    };
    SenderKey(XxHash3_128::oneshot(sender.as_bytes()))
}

fn group_of(presence: &Presence) -> &Text<'static> {
    presence
        .group
        .as_ref()
        .expect("a session always has a group")
}

fn copy_fields(fields: &mut Fields<'_>, record: &str, is_left_out: impl Fn(&[u8]) -> bool) {
    json::each_field(record, |key, value| {
        if !is_left_out(key) {
            fields.add_dynamic(&Text::from_wtf8(key), value);
        }
    });
}

fn render(fixed_fields: &Json, presence: &Presence, last_activity: impl ToJson) -> Json {
    Json::of(object(|fields| {
        fields
            .extend(fixed_fields)
            .add("lastActivity", &last_activity);
        presence.write(fields);
    }))
}
