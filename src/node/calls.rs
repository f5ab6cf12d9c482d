//! JavaScript's calls on a [`Client`]. Their arguments are JSON text, which is parsed here and nowhere else.
//!
//! A session that takes no calls says so before any argument is judged. Nothing here names napi, so the client's
//! tests and the fuzzer come in this way too.

use std::path::Path;

use crate::address::presence::Presence;
use crate::client::{
    AskOptions, CallId, Channel, Client, Outgoing, Registration, Role, SendOptions,
};
use crate::error::{Code, Error};
use crate::os::claim_paths;
use crate::os::environment::Environment;
use crate::time::Now;
use crate::wire::frames::{PresenceFields, Query, Scope, TeamCall, Wait};
use crate::wire::json::{self, Value};
use crate::wire::record::Draft;
use crate::wire::write::Json;
use crate::wire::{LimitError, MAX_SESSION_BYTES, Text};

/// Takes `{session, supervisor?, supervisorOwnerToken?, source?, companionOf?}`.
pub fn registration(args: &str) -> Result<Registration, Error> {
    let keys = [
        "session",
        "supervisor",
        "supervisorOwnerToken",
        "source",
        "companionOf",
    ];
    let [session, supervisor, owner_token, source, companion_of] = json::fields(args, keys)?;
    let owner_token = owner_token
        .optional(Value::text)
        .ok_or_else(Registration::invalid)?;
    let role = match companion_of.optional(Value::text) {
        Some(Some(id)) => Role::Companion { of: id.owned() },
        Some(None) => Role::Agent,
        None => return Err(Code::InvalidArgument.error("companionOf must be a session's id")),
    };
    Ok(Registration {
        session: record(session).ok_or_else(Registration::invalid)?,
        role,
        supervisor: record(supervisor),
        owner_token: owner_token.map(|token| token.owned()),
        source: record(source),
    })
}

/// Takes `{to, message: {id?, replyTo?, expectsReply?, replyError?, priority?, expiresInMs?, content}, confirm?, hold?,
/// replaces?, ask?}`, where `ask` is
/// `{timeoutMs?, blocking?, detached?, each?}`.
pub fn send(client: &mut Client, args: &str, channel: Channel, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    let mut outgoing = Outgoing {
        bytes: args.len(),
        ..Outgoing::default()
    };
    let mut confirm = false;
    let mut hold = false;
    let mut replaces = Value::default();
    let mut ask = Value::default();
    outgoing.depth = json::parse(args, |scanner| {
        scanner.object(|key, scanner| {
            match key {
                b"message" => outgoing.message = Draft::scan(scanner)?,
                b"to" => outgoing.to = scanner.value()?.string(),
                b"confirm" => confirm = scanner.value()?.is_true(),
                b"hold" => hold = scanner.value()?.is_true(),
                b"replaces" => replaces = scanner.value()?,
                b"ask" => ask = scanner.value()?,
                _ => _ = scanner.value()?,
            }
            Ok(())
        })?;
        Ok(scanner.deepest())
    })?;
    let Some(replaces) = replaces.optional(Value::text) else {
        return Err(Code::InvalidArgument.error("replaces must be a message's id"));
    };
    outgoing.replaces = replaces;
    let options = SendOptions {
        channel,
        hold,
        confirm,
        ask: ask_options(ask)?,
    };
    client.send(outgoing, options, now)
}

/// Takes `{id}`.
pub fn status(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    client.status(Query::One(message_id(args)?), now)
}

/// Takes `{id}`.
pub fn cancel(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    client.cancel(message_id(args)?, now)
}

/// Takes `{id}`.
pub fn read(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    client.read(message_id(args)?, now)
}

/// Takes a [`TeamCall`], whose paths are as the caller wrote them. `cwd` is where relative ones start.
pub fn team_call(args: &str, cwd: &Path, env: &Environment) -> Result<TeamCall, Error> {
    LimitError::check_size("The call", args.len(), MAX_SESSION_BYTES)?;
    let invalid = |cause: serde_json::Error| {
        Code::InvalidArgument.error(format!("Invalid argument: {cause}"))
    };
    let mut call = serde_json::from_str(args).map_err(invalid)?;
    match &mut call {
        TeamCall::Claim { claim, .. } => {
            claim.paths = claim_paths::of_claim(&claim.paths, cwd, env)?
        }
        TeamCall::CheckClaims { paths } => *paths = claim_paths::of_files(paths, cwd, env)?,
        _ => {}
    }
    Ok(call)
}

fn message_id(args: &str) -> Result<Text<'_>, Error> {
    let [id] = small_fields("Message id", args, ["id"])?;
    id.text()
        .ok_or_else(|| Code::InvalidArgument.error("Invalid message id"))
}

/// Takes `{group?}`.
pub fn list(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    let [group] = small_fields("Group name", args, ["group"])?;
    let Some(group) = group.optional(Value::text) else {
        return Err(Code::InvalidArgument.error("Invalid list group"));
    };
    client.list(group, Scope::Plain, now)
}

/// Takes `{name?, status?, model?, group?}`. Returns false if the session takes no calls.
pub fn update_presence(client: &mut Client, args: &str, now: Now) -> Result<bool, Error> {
    if client.require_open().is_err() {
        return Ok(false);
    }
    client.update_presence(presence(args)?, now)?;
    Ok(true)
}

/// Takes what [`update_presence`] does.
pub fn update_presence_acked(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    client.update_presence_acked(presence(args)?, now)
}

/// Takes `{childName, capability?}`.
pub fn authorize(client: &mut Client, args: &str, now: Now) -> Result<CallId, Error> {
    client.require_open()?;
    let [child_name, capability] =
        small_fields("Child session name", args, ["childName", "capability"])?;
    let child_name = child_name.text().unwrap_or_default();
    client.require_supervisor_of(&child_name)?;
    let Some(capability) = capability.optional(Value::text) else {
        return Err(Code::InvalidArgument.error("Invalid supervisor capability"));
    };
    client.authorize(&child_name, capability, now)
}

fn ask_options(ask: Value<'_>) -> Result<Option<AskOptions>, Error> {
    if ask.is_absent() {
        return Ok(None);
    }
    let [timeout_ms, blocking, detached, each] =
        ask.fields(["timeoutMs", "blocking", "detached", "each"]);
    let Some(timeout_ms) = timeout_ms.optional(Value::count) else {
        return Err(Code::InvalidArgument.error("timeoutMs must be 0 or more"));
    };
    Ok(Some(AskOptions {
        timeout_ms: timeout_ms.unwrap_or(Wait::DEFAULT_MS),
        blocking: blocking.is_true(),
        detached: detached.is_true(),
        each: each.is_true(),
    }))
}

fn presence(args: &str) -> Result<Presence, Error> {
    let [name, status, model, group] =
        small_fields("Session", args, ["name", "status", "model", "group"])?;
    Presence::check(PresenceFields {
        name,
        status,
        model,
        group,
    })
}

/// The arguments of a call that is about sessions, and so cannot rightly be larger than one.
fn small_fields<'a, const N: usize>(
    what: &'static str,
    args: &'a str,
    keys: [&str; N],
) -> Result<[Value<'a>; N], Error> {
    LimitError::check_size(what, args.len(), MAX_SESSION_BYTES)?;
    Ok(json::fields(args, keys)?)
}

/// A value that is passed on as it was written, unknown fields included.
fn record(value: Value<'_>) -> Option<Json> {
    if value.is_absent() {
        None
    } else {
        Some(Json::of(value))
    }
}
