//! `intercom ask`.

mod everyone;

use std::io::{self, IsTerminal as _, Write as _};
use std::time::Duration;

use tokio::time::{Instant, interval_at};
use uuid::Uuid;

use super::common::failure::{Failure, Outcome};
use super::common::options::{Context, Outgoing};
use super::common::{message, signals, terminal, times};
use crate::error::{Code, Error};

/// How often the wait is drawn. A quick reply comes without it.
const TICK: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom ask planner \"Which branch?\"
  git diff | intercom ask reviewer --timeout 5m
  intercom ask '*' \"Who has touched the schema?\"")]
pub struct Args {
    #[command(flatten)]
    outgoing: Outgoing,
    /// How long to wait for the reply
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = times::span)]
    timeout: Duration,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    let (client, draft) = args.outgoing.prepare(context).await?;
    let id = Uuid::new_v4().to_string();
    if draft.is_for_everyone() {
        let outcome = everyone::run(&client, &id, &draft, args.timeout, context).await;
        message::leave(&client).await;
        return outcome;
    }
    let keep_informed = async {
        if let Some(note) = client.note_on(&id).await {
            terminal::complain(note);
        }
        show_wait(&draft.to, args.timeout).await
    };
    let mut reply = tokio::select! {
        // The ask goes out before its status is asked for.
        biased;
        reply = client.ask(&id, &draft, args.timeout, signals::stop()?) => reply,
        never = keep_informed => never,
    };
    for stray in client.close().await {
        // The reply and the withdrawal have crossed.
        if reply.is_err() && stray.reply_to.is_some() {
            reply = Ok(stray)
        } else {
            message::mention(&stray)
        }
    }
    let reply = reply.map_err(|error| match error.code {
        Code::Aborted => Failure::INTERRUPTED,
        _ => error.into(),
    })?;
    if let Some((code, reason)) = reply.failure() {
        return Err(Failure::Reply {
            code: code.into(),
            reason: reason.into(),
        });
    }
    if context.is_json() {
        return terminal::write_json(&reply);
    }
    for file in &reply.attachments {
        terminal::complain(format_args!(
            "the reply has {} attached, which only --json prints",
            file.name
        ));
    }
    terminal::write_text(&reply.text)
}

/// Shows on a terminal how long the ask has waited. Never ready; dropping the future erases what it drew.
async fn show_wait<T>(asked: &str, limit: Duration) -> Result<T, Error> {
    struct Drawn(usize);
    impl Drop for Drawn {
        fn drop(&mut self) {
            _ = write!(io::stderr(), "\r{:1$}\r", "", self.0);
        }
    }
    if !io::stderr().is_terminal() {
        return std::future::pending().await;
    }
    // A line that wraps could not be drawn over.
    let asked: String = terminal::one_line(asked).chars().take(20).collect();
    let started = Instant::now();
    let limit = times::elapsed(limit.as_millis() as u64);
    let mut drawn = None;
    let mut ticks = interval_at(started + TICK, TICK);
    loop {
        let waited = times::elapsed((ticks.tick().await - started).as_millis() as u64);
        let text = format!("Waiting for {asked}: {waited} of {limit}");
        let width = &mut drawn.get_or_insert_with(|| Drawn(0)).0;
        *width = text.len().max(*width);
        _ = write!(io::stderr(), "\r{text}    ");
    }
}
