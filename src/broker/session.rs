//! One registered session.

use std::collections::BTreeMap;

use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::asks::Ask;
use super::resume::Native;
use super::supervisor::SupervisorLink;
use crate::address::group;
use crate::address::presence::Presence;
use crate::address::target::Address;
use crate::time::Now;
use crate::wire::json::{self, Str};
use crate::wire::request::Register;
use crate::wire::write::{Json, ToJson, object};
use crate::wire::{Excess, MAX_SESSION_BYTES, Text};

pub struct Session {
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
    presence: Presence,
    /// The fields that never change, unknown ones included.
    fixed: Json,
}

/// A presence update that has passed its checks.
pub struct Change {
    presence: Presence,
    json: Json,
}

impl Session {
    pub fn new(uuid: Uuid, register: &Register<'_>, supervisor: Option<SupervisorLink>) -> Self {
        let id = Text::from(uuid.to_string());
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
            let copied = json::parse(record.json.raw(), |scanner| {
                scanner.object(|key, scanner| {
                    let value = scanner.value()?;
                    if !matches!(key, b"id" | b"name" | b"status" | b"model" | b"group" | b"lastActivity") {
                        fields.add_dynamic(&Text::from_wtf8(key), value);
                    }
                    Ok(())
                })
            });
            debug_assert!(copied.is_ok(), "the record has been scanned before");
        }));
        let sender = match &register.owner_token {
            Some(token) => Text::concat(&[&"token", token]),
            None => Text::concat(&[
                &record.pid.to_le_bytes(),
                &record.started_at.to_le_bytes(),
                &record.name.map(Str::canonical).unwrap_or_default(),
            ]),
        };
        Self {
            json: render(&fixed, &presence, record.last_activity),
            address: Address { id, name: presence.name.clone() },
            uuid,
            cwd: owned(record.cwd),
            asks: BTreeMap::new(),
            native: register.native.as_ref().map(|hello| Native::new(hello.resume.is_some())),
            owner_token: register.owner_token.as_ref().map(Text::owned),
            supervisor,
            sender_key: XxHash3_128::oneshot(sender.as_bytes()),
            presence,
            fixed,
        }
    }

    pub fn group(&self) -> &Text<'static> {
        self.presence.group.as_ref().expect("a session always has a group")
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
        self.native.as_ref().is_some_and(|native| native.rewinds > 0)
    }

    /// Whether replies or cancellations that it has already made may be still to come.
    pub fn is_catching_up(&self) -> bool {
        self.native.as_ref().is_some_and(|native| native.early_replies.is_some())
    }

    /// What `update` would make of this session.
    pub fn prepare(&self, update: Presence, now: Now) -> Result<Change, Excess> {
        let presence = update.over(&self.presence);
        let json = render(&self.fixed, &presence, now.unix);
        // A record that was just within the limit has gained an id and a group, and must still be able to change.
        let limit = MAX_SESSION_BYTES.max(self.json.as_bytes().len());
        Excess::check_size("Session", json.as_bytes().len(), limit)?;
        Ok(Change { presence, json })
    }

    /// Whether the change leaves the session where the directory has it.
    pub fn keeps_address(&self, change: &Change) -> bool {
        (&self.presence.name, &self.presence.group) == (&change.presence.name, &change.presence.group)
    }

    pub fn apply(&mut self, change: Change) {
        self.address.name.clone_from(&change.presence.name);
        (self.presence, self.json) = (change.presence, change.json);
    }
}

fn render(fixed: &Json, presence: &Presence, last_activity: impl ToJson) -> Json {
    Json::of(object(|fields| presence.write(fields.extend(fixed).add("lastActivity", &last_activity))))
}
