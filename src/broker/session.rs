//! One registered session.

use std::collections::BTreeMap;

use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::asks::Ask;
use super::journal;
use super::mail::Known;
use super::resume::Native;
use super::supervisor::SupervisorLink;
use crate::address::group;
use crate::address::presence::Presence;
use crate::address::target::Address;
use crate::time::Now;
use crate::wire::json::{self, Str, Value};
use crate::wire::request::Register;
use crate::wire::write::{Fields, Json, ToJson, object};
use crate::wire::{LimitError, MAX_SESSION_BYTES, Text, pi};

pub struct Session {
    /// Its id, unless its client chose one.
    pub uuid: Uuid,
    pub address: Address,
    pub cwd: Text<'static>,
    /// The record as others get it.
    pub json: Json,
    pub owner_token: Option<Text<'static>>,
    pub supervisor: Option<SupervisorLink>,
    /// Who this is for duplicate detection. Unlike the id, it lasts across reconnects.
    pub sender_key: u128,
    /// Its open asks, by message id.
    pub asks: BTreeMap<Text<'static>, Ask>,
    /// Present if its client is ours.
    pub native: Option<Native>,
    /// Whether it stays out of listings, broadcasts and the history.
    pub is_hidden: bool,
    /// Whether it is a connection's gateway, or stands for a session on another machine.
    pub is_gateway: bool,
    pub is_remote: bool,
    /// The desk at which it works.
    pub desk: Option<Known>,
    /// How the history names it: as a recipient, and as the origin of a line.
    pub party: Json,
    pub origin: Json,
    presence: Presence,
    /// The fields that never change, unknown ones included.
    fixed: Json,
}

/// A presence update that has passed its checks.
pub struct Change {
    presence: Presence,
    json: Json,
}

impl Change {
    pub fn group(&self) -> Option<&Text<'static>> {
        self.presence.group.as_ref()
    }
}

impl Session {
    pub fn new(
        uuid: Uuid,
        id: Text<'static>,
        desk: Option<Known>,
        register: &Register<'_>,
        supervisor: Option<SupervisorLink>,
    ) -> Self {
        let record = &register.session;
        let owned = |field: Str<'_>| field.text().owned();
        let presence = Presence {
            name: record.name.map(owned),
            status: record.status.map(owned),
            model: Some(owned(record.model)),
            group: Some(group::normalize(record.group.map(Str::text).as_ref())),
        };
        let fixed = Json::of(object(|fields| {
            fields.add("id", &id);
            copy_fields(fields, record.json.raw(), |key| {
                matches!(
                    key,
                    b"id" | b"name" | b"status" | b"model" | b"group" | b"lastActivity"
                )
            });
        }));
        let sender = match &register.owner_token {
            Some(token) => Text::concat(&[&"token", token]),
            None => Text::concat(&[
                &record.pid.to_le_bytes(),
                &record.started_at.to_le_bytes(),
                &record.name.map(Str::canonical).unwrap_or_default(),
            ]),
        };
        let address = Address {
            id,
            name: presence.name.clone(),
        };
        Self {
            json: render(&fixed, &presence, record.last_activity),
            party: journal::party(&address),
            origin: journal::origin(
                &address,
                presence.group.as_ref().unwrap_or(&Text::default()),
            ),
            address,
            is_hidden: register
                .native
                .as_ref()
                .is_some_and(|hello| hello.is_hidden),
            is_gateway: register
                .native
                .as_ref()
                .is_some_and(|hello| hello.is_gateway),
            is_remote: register
                .native
                .as_ref()
                .is_some_and(|hello| hello.remote.is_some()),
            desk,
            uuid,
            cwd: owned(record.cwd),
            asks: BTreeMap::new(),
            native: register
                .native
                .as_ref()
                .map(|hello| Native::new(hello.resume.is_some())),
            owner_token: register.owner_token.as_ref().map(Text::owned),
            supervisor,
            sender_key: XxHash3_128::oneshot(sender.as_bytes()),
            presence,
            fixed,
        }
    }

    pub fn group(&self) -> &Text<'static> {
        self.presence
            .group
            .as_ref()
            .expect("a session always has a group")
    }

    pub fn status(&self) -> Option<&Text<'static>> {
        self.presence.status.as_ref()
    }

    /// Whether `update` would change nothing.
    pub fn has(&self, update: &Presence) -> bool {
        update.clone().over(&self.presence) == self.presence
    }

    /// Whether its calls are ignored until it starts them again.
    pub fn is_rewinding(&self) -> bool {
        self.native
            .as_ref()
            .is_some_and(|native| native.rewinds > 0)
    }

    /// Whether replies or cancellations that it has already made may be still to come.
    pub fn is_catching_up(&self) -> bool {
        self.native
            .as_ref()
            .is_some_and(|native| native.early_replies.is_some())
    }

    /// What `update` would make of this session.
    pub fn prepare(&self, update: Presence, now: Now) -> Result<Change, LimitError> {
        let presence = update.over(&self.presence);
        let json = render(&self.fixed, &presence, now.unix);
        // A record that was just within the limit has gained an id and a group, and must still be able to change.
        let limit = MAX_SESSION_BYTES.max(self.json.as_bytes().len());
        LimitError::check_size("Session", json.as_bytes().len(), limit)?;
        Ok(Change { presence, json })
    }

    /// Whether the change leaves the session where the sessions has it.
    pub fn keeps_address(&self, change: &Change) -> bool {
        (&self.presence.name, &self.presence.group)
            == (&change.presence.name, &change.presence.group)
    }

    pub fn apply(&mut self, change: Change) {
        let moves = !self.keeps_address(&change);
        (self.presence, self.json) = (change.presence, change.json);
        if moves {
            self.address.name.clone_from(&self.presence.name);
            (self.party, self.origin) = (
                journal::party(&self.address),
                journal::origin(&self.address, self.group()),
            );
        }
    }

    /// Sets or clears those of [`pi::PRESENCE_KEYS`] that have a value of the right type or `null`. The record shows it after the next change.
    pub fn set_pi_fields(&mut self, values: [Value<'_>; 4]) {
        let changes = pi::PRESENCE_KEYS.into_iter().zip(values);
        let changes: Vec<_> = changes
            .filter(|&(key, value)| {
                value.raw() == "null" || pi::suits_session(key.as_bytes(), value) == Some(true)
            })
            .collect();
        if changes.is_empty() {
            return;
        }
        self.fixed = Json::of(object(|fields| {
            copy_fields(fields, &json::decode(self.fixed.as_bytes()), |key| {
                changes.iter().any(|(changed, _)| changed.as_bytes() == key)
            });
            for &(key, value) in changes.iter().filter(|(_, value)| value.raw() != "null") {
                fields.add(key, value);
            }
        }));
    }
}

fn copy_fields(fields: &mut Fields<'_>, record: &str, is_left_out: impl Fn(&[u8]) -> bool) {
    json::each_field(record, |key, value| {
        if !is_left_out(key) {
            fields.add_dynamic(&Text::from_wtf8(key), value);
        }
    });
}

fn render(fixed: &Json, presence: &Presence, last_activity: impl ToJson) -> Json {
    Json::of(object(|fields| {
        presence.write(fields.extend(fixed).add("lastActivity", &last_activity))
    }))
}
