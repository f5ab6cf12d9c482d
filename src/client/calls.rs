//! Listing, presence and supervisor capabilities.

use super::pending::Awaited;
use super::{CallId, Client, arguments};
use crate::address::presence::Presence;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::Value;
use crate::wire::request::PresenceFields;
use crate::wire::write::typed;
use crate::wire::{Excess, MAX_SESSION_BYTES};

impl Client {
    /// Lists a group. Takes `{group?}`.
    pub fn list(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let [group] = self.small_arguments("Group name", args, ["group"])?;
        group.optional(Value::string).ok_or_else(|| Code::InvalidArgument.error("Invalid list group"))?;
        let call = self.pending.start(Awaited::List, now);
        self.output.push(typed("list", |frame| _ = frame.add("requestId", call).add("group", group)));
        Ok(call)
    }

    /// Updates presence, with no answer. Takes `{name?, status?, model?, group?}`; false if not connected.
    pub fn update_presence(&mut self, args: &str) -> Result<bool, Error> {
        if self.require_open().is_err() {
            return Ok(false);
        }
        let update = self.check_presence(args)?;
        self.output.push(typed("presence", |frame| update.write(frame)));
        Ok(true)
    }

    /// Like [`Self::update_presence`], but answered with the group in force.
    pub fn update_presence_acked(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let update = self.check_presence(args)?;
        let call = self.pending.start(Awaited::Presence, now);
        self.output.push(typed("presence", |frame| update.write(frame.add("requestId", call))));
        Ok(call)
    }

    /// Asks for a child's capability, or restores one. Takes `{childName, capability?}`.
    pub fn authorize(&mut self, args: &str, now: Now) -> Result<CallId, Error> {
        let [name, capability] = self.small_arguments("Child session name", args, ["childName", "capability"])?;
        let name = name.text().unwrap_or_default();
        if name.trim().is_empty() {
            return Err(Code::InvalidArgument.error("Child session name is required"));
        }
        capability
            .optional(Value::string)
            .ok_or_else(|| Code::InvalidArgument.error("Invalid supervisor capability"))?;
        let call = self.pending.start(Awaited::Authorization, now);
        self.output.push(typed("authorize_supervisor", |frame| {
            frame.add("requestId", call).add("childName", name.trim()).add("capability", capability);
        }));
        Ok(call)
    }

    fn check_presence(&self, args: &str) -> Result<Presence, Error> {
        let [name, status, model, group] =
            self.small_arguments("Session", args, ["name", "status", "model", "group"])?;
        Presence::check(PresenceFields { name, status, model, group })
    }

    /// The arguments of a call that is about sessions, and so cannot rightly be larger than one.
    fn small_arguments<'a, const N: usize>(
        &self,
        what: &'static str,
        args: &'a str,
        keys: [&str; N],
    ) -> Result<[Value<'a>; N], Error> {
        self.require_open()?;
        Excess::check_size(what, args.len(), MAX_SESSION_BYTES)?;
        arguments(args, keys)
    }
}
