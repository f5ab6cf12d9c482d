//! `intercom inbox --hook`: a hook that the user has set up by hand, with a name.

use std::fs;
use std::io::stdout;

use crate::cli::common::failure::Outcome;
use crate::cli::common::options::Context;
use crate::cli::common::terminal;
use crate::cli::hook::read_event;
use crate::driver::async_client::{AsyncClient, Batch, Scope};
use crate::error::{Code, Error};
use crate::hosts::event::{CONTEXT_EVENTS, Event, STOP_EVENTS};
use crate::hosts::hook_socket::{Address, Hook, Mode};
use crate::hosts::process::host_of;
use crate::mcp;
use crate::text::message::for_model;

/// Claude Code lets hooks keep a turn going this many times in a row, and then drops what they say.
const MAX_PROLONGATIONS: u64 = 8;

/// The event, unless the answer to it would not reach the main agent's model, so that mail in it would be lost.
pub fn read(name: &str, context: &Context) -> Result<Option<Event>, Error> {
    let event = read_event()?;
    if event.is_subagent || event.is_cancelled {
        return Ok(None);
    }
    if !event.can_tell_model() {
        let usable = [&CONTEXT_EVENTS[..], &STOP_EVENTS].concat().join(", ");
        return Err(Code::InvalidArgument.error(format!(
            "A {} hook cannot pass mail to the model. Use one of: {usable}",
            event.name
        )));
    }
    if event.name == "Stop" && prolongations(&event, name, context) >= MAX_PROLONGATIONS {
        return Ok(None);
    }
    Ok(Some(event))
}

/// How often the turn that is about to end has been kept going. The session's earlier hooks have left the count.
fn prolongations(event: &Event, name: &str, context: &Context) -> u64 {
    let session = event.session_id.as_deref().unwrap_or_default();
    let address = Address::of_session(&context.env, &Mode::Named(context.mailbox(name)), session);
    let file = address.file("stops");
    if !event.is_prolonged {
        _ = fs::remove_file(file);
        return 0;
    }
    let earlier = fs::read_to_string(&file).unwrap_or_default();
    let count = earlier.parse().unwrap_or(0) + 1;
    // Without the count, the limit could be passed unawares.
    if address.create_dir().is_err() || fs::write(file, count.to_string()).is_err() {
        return MAX_PROLONGATIONS;
    }
    count
}

/// Has the session's own server answer, as only that knows whether it holds the name. False if there is none.
pub fn relay(event: &Event, name: &str, context: &Context) -> Result<bool, Error> {
    let mode = Mode::Named(context.mailbox(name));
    let Some(hook) = Hook::connect(&context.env, &mode, event) else {
        return Ok(false);
    };
    hook.relay(event, stdout())
        .map_err(Error::at("write to", "stdout".as_ref()))?;
    Ok(true)
}

/// Whether the MCP server of another session holds the name.
pub async fn is_taken(client: &AsyncClient, cwd: Option<&str>) -> Result<bool, Error> {
    let Some(mailbox) = &client.identity.mailbox else {
        return Ok(false);
    };
    let rows = client.list(Scope::OwnGroup).await?;
    let holder = rows.iter().find(|row| {
        let is_named = row
            .name
            .as_ref()
            .is_some_and(|name| mailbox.is_called(name));
        is_named && row.connected && mcp::is_server(row)
    });
    let Some(holder) = holder else {
        return Ok(false);
    };
    // The sessions of Codex have one host process, and differ in their directories.
    let is_elsewhere = |cwd| !same_file::is_same_file(cwd, &holder.cwd).unwrap_or(true);
    let has_other_host = host_of(holder.pid as u32) != host_of(std::process::id());
    Ok(has_other_host || cwd.is_some_and(is_elsewhere))
}

pub fn answer(event: &Event, batch: Batch, left: u64) -> Outcome {
    terminal::write_json(&event.tell_model(&for_model(&batch.messages, left, None)))?;
    batch.ack();
    Ok(())
}
