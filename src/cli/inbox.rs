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
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let hook = if args.hook { Some(Hook::read()?) } else { None };
    if matches!(hook, Some(Hook::Subagent)) {
        return Ok(());
    }
    let client = context.visit(Some(&args.name.name)).await?;
    let outcome = print_mail(&client, args.wait, hook, context).await;
    message::leave(&client).await;
    outcome
}

async fn print_mail(
    client: &AsyncClient,
    wait: Option<Duration>,
    hook: Option<Hook>,
    context: &Context,
) -> Outcome {
    client.require_named_mailboxes("An inbox")?;
    let bytes = if hook.is_some() {
        MODEL_BYTES
    } else {
        message::BATCH_BYTES
    };
    let mut batch = client.fetch(bytes, None).await?;
    if batch.messages.is_empty()
        && let Some(wait) = wait
    {
        let none = |_| Code::Timeout.error(format!("No mail within {} s", wait.as_secs_f64()));
        batch = tokio::time::timeout(wait, client.receive(bytes, None, || false))
            .await
            .map_err(none)??;
    }
    while !batch.messages.is_empty() {
        if let Some(hook) = hook {
            hook.answer(&batch.messages, client.unread().waiting)?;
            batch.ack();
            return Ok(());
        }
        message::print_and_ack(batch, context.format).await?;
        batch = client.fetch(bytes, None).await?;
    }
    Ok(())
}
