//! `intercom inbox`.

mod hook;

use std::time::Duration;

use self::hook::Hook;
use super::common::failure::Outcome;
use super::common::options::{Context, Name};
use super::common::{message, times};
use crate::driver::async_client::AsyncClient;
use crate::error::Code;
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
    let hook = if args.hook { Some(Hook::read()?) } else { None };
    if matches!(hook, Some(Hook::Subagent)) {
        return Ok(());
    }
    let client = context.visit(Some(&args.name.name)).await?;
    let outcome = print_mail(&client, args, hook, context).await;
    message::leave(&client).await;
    outcome
}

async fn print_mail(
    client: &AsyncClient,
    args: &Args,
    hook: Option<Hook>,
    context: &Context,
) -> Outcome {
    client.require_named_mailboxes("An inbox")?;
    let mut selection = Selection {
        bytes: match hook {
            Some(_) => MODEL_BYTES,
            None if args.peek => u64::MAX,
            None => message::BATCH_BYTES,
        },
        count: args.limit,
        reply_to: None,
        would_wake: matches!(hook, Some(Hook::Stop)),
        is_peek: args.peek,
    };
    let mut batch = client.fetch(&selection).await?;
    let problem = batch.problem.take();
    if batch.messages.is_empty()
        && problem.is_none()
        && let Some(wait) = args.wait
    {
        let none = |_| Code::Timeout.error(format!("No mail within {} s", wait.as_secs_f64()));
        batch = tokio::time::timeout(wait, client.receive(&selection, || false))
            .await
            .map_err(none)??;
    }
    while !batch.messages.is_empty() {
        if let Some(hook) = hook {
            hook.answer(&batch.messages, client.unread().waiting)?;
            batch.ack();
            return Ok(());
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
