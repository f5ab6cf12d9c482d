//! `intercom wait`.

use std::time::Duration;

use super::common::failure::Outcome;
use super::common::options::Context;
use super::common::{message, terminal, times};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  intercom wait planner\n  intercom wait builders --idle --timeout 2h"
)]
pub struct Args {
    /// A session's name or id, or a pool's name
    name: String,
    /// Wait until it is between turns and has no unread mail; for a pool, until it has no job
    #[arg(long)]
    idle: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = times::span)]
    timeout: Duration,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let client = context.visit(None).await?;
    let row = client
        .await_session(&args.name, args.idle, args.timeout)
        .await;
    message::leave(&client).await;
    let row = row?;
    if context.is_json() {
        return terminal::write_json(&row);
    }
    Ok(())
}
