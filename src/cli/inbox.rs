//! `intercom inbox`.

mod hook;
mod wake_hook;

use std::time::Duration;

use self::wake_hook::WakeHook;
use super::common::failure::Outcome;
use super::common::options::{Context, Name};
use super::common::{message, times};
use crate::driver::async_client::AsyncClient;
use crate::error::Code;
use crate::hosts::event::{Event, Step};
use crate::mcp::MODEL_BYTES;
use crate::wire::frames::Selection;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  intercom inbox --as cron\n  intercom inbox --as cron --wait 5m --json"
)]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// With no mail, wait this long for some
    #[arg(long, value_name = "TIME", value_parser = times::span)]
    wait: Option<Duration>,
    /// Run as a hook of Claude Code, Codex or Gemini CLI: read its event, and answer in its format
    #[arg(long, conflicts_with = "json")]
    hook: bool,
    /// Print the mail and leave it unread
    #[arg(long, conflicts_with = "hook")]
    peek: bool,
    /// Take at most this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let name = &args.name.name;
    let mut event = None;
    if args.hook {
        let Some(read) = hook::read(name, context)? else {
            return Ok(());
        };
        if args.wait.is_none() && args.limit.is_none() && hook::relay(&read, name, context)? {
            return Ok(());
        }
        event = Some(read);
    }
    let client = context.visit(Some(name)).await?;
    let outcome = print_mail(&client, args, event, context).await;
    message::leave(&client).await;
    outcome
}

async fn print_mail(
    client: &AsyncClient,
    args: &Args,
    event: Option<Event>,
    context: &Context,
) -> Outcome {
    client.require_named_mailboxes("An inbox")?;
    let mut wake_hook = None;
    if let Some(event) = &event {
        if hook::is_taken(client, event.cwd.as_deref()).await? {
            return Ok(());
        }
    } else if args.wait.is_some() {
        wake_hook = WakeHook::start(client, &args.name.name, context).await?;
    }
    let mut selection = Selection {
        bytes: match event {
            Some(_) => MODEL_BYTES,
            None if args.peek => u64::MAX,
            None => message::BATCH_BYTES,
        },
        count: args.limit,
        reply_to: None,
        message_id: None,
        would_wake: event.as_ref().is_some_and(|it| it.step() == Step::TurnEnd),
        is_peek: args.peek,
    };
    let mut batch = client.fetch(&selection).await?;
    let problem = batch.problem.take();
    if batch.messages.is_empty()
        && problem.is_none()
        && let Some(wait) = args.wait
    {
        let none = |_| Code::Timeout.error(format!("No mail within {} s", wait.as_secs_f64()));
        let mail = tokio::time::timeout(wait, client.receive(&selection, || false));
        batch = match &wake_hook {
            Some(hook) => hook.while_needed(mail).await?,
            None => mail.await,
        }
        .map_err(none)??;
    }
    while !batch.messages.is_empty() {
        if let Some(event) = &event {
            return hook::answer(event, batch, client.unread().waiting);
        }
        if let Some(left) = &mut selection.count {
            *left = left.saturating_sub(batch.messages.len() as u64);
        }
        message::print_and_ack(batch, context.format).await?;
        if args.peek || selection.count == Some(0) {
            break;
        }
        batch = client.fetch(&selection).await?;
    }
    match problem {
        Some(problem) => Err(problem.into()),
        None => Ok(()),
    }
}
