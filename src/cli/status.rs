//! `intercom status`.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::common::failure::{Failure, Outcome};
use super::common::options::Context;
use super::common::terminal::{self, BAD, FAINT, GOOD, NAME, WAITING, one_line, paint};
use super::common::{message, times};
use crate::driver::async_client::{AsyncClient, MessageStatus};
use crate::error::Code;
use crate::text::local_time;
use crate::wire::frames::State;

/// How often `--wait` asks again.
const POLL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom status
  intercom status 3f2a9c1e
  intercom status 3f2a9c1e --wait read --timeout 5m")]
pub struct Args {
    /// The message's id; 8 characters will do. Without one, list the group's unread messages and open asks
    id: Option<String>,
    /// Wait until the message has reached this state, or never can
    #[arg(
        long,
        value_name = "STATE",
        value_enum,
        ignore_case = true,
        requires = "id"
    )]
    wait: Option<State>,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = times::span, requires = "wait")]
    timeout: Duration,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let client = context.visit(None).await?;
    let outcome = match &args.id {
        Some(id) => show_one(&client, id, args, context).await,
        None => show_unfinished(&client, context).await,
    };
    message::leave(&client).await;
    outcome
}

async fn show_one(client: &AsyncClient, id: &str, args: &Args, context: &Context) -> Outcome {
    let started = Instant::now();
    let mut status = client.status(id).await?;
    let Some(wanted) = args.wait else {
        return print(&status, context);
    };
    while !has_reached(&status, wanted)
        && can_reach(&status, wanted)
        && started.elapsed() < args.timeout
    {
        sleep(POLL).await;
        status = client.status(id).await?;
    }
    print(&status, context)?;
    if has_reached(&status, wanted) {
        return Ok(());
    }
    let state = status.state.name();
    let error = if can_reach(&status, wanted) {
        Code::Timeout.error(format!(
            "The message is still {state} after {} s",
            args.timeout.as_secs_f64()
        ))
    } else {
        Code::Refused.error(format!(
            "The message is {state}, and will not be {}",
            wanted.name()
        ))
    };
    Err(Failure::after_output(error))
}

fn has_reached(status: &MessageStatus, wanted: State) -> bool {
    status.at.contains_key(&wanted)
        || (wanted == State::Delivered && status.at.contains_key(&State::Read))
}

fn can_reach(status: &MessageStatus, wanted: State) -> bool {
    match status.state {
        State::Held | State::Delivered => true,
        State::Read => wanted == State::Answered,
        State::Answered | State::Withdrawn | State::Expired | State::Failed => false,
    }
}

/// One message's status is JSON wherever a program may read it.
pub fn print(status: &MessageStatus, context: &Context) -> Outcome {
    if context.is_json() || !terminal::is_terminal() {
        return terminal::write_json(status);
    }
    terminal::write_styled(&heading(status))?;
    let mut steps: Vec<_> = status.at.iter().collect();
    steps.sort_by_key(|&(state, time)| (time, state));
    for (state, &time) in steps {
        terminal::write_styled(&format!(
            "  {} {}",
            paint(FAINT, &local_time(time, "%F %T")),
            state.name()
        ))?;
    }
    for remark in status.reason.iter().chain(&status.note) {
        terminal::say(format_args!("  {}", one_line(remark)))?;
    }
    for one in &status.recipients {
        terminal::write_styled(&format!(
            "  {}: {}",
            paint(NAME, one.to.label()),
            painted(one.state)
        ))?;
    }
    Ok(())
}

async fn show_unfinished(client: &AsyncClient, context: &Context) -> Outcome {
    let messages = client.unfinished().await?;
    if context.is_json() {
        return terminal::write_json(&json!({"messages": messages}));
    }
    if messages.is_empty() && terminal::is_terminal() {
        return terminal::say(format_args!(
            "Nothing is unread in the group \"{}\", and no ask is open.",
            client.identity.group
        ));
    }
    for status in &messages {
        let age = times::elapsed(status.age_ms.unwrap_or(0));
        terminal::write_styled(&format!("{}, sent {age} ago", heading(status)))?;
    }
    Ok(())
}

fn heading(status: &MessageStatus) -> String {
    let kind = if status.expects_reply { " (ask)" } else { "" };
    format!(
        "{} {} → {}{kind}: {}",
        paint(FAINT, &status.id),
        paint(NAME, status.from.label()),
        paint(NAME, status.to.label()),
        painted(status.state)
    )
}

pub fn painted(state: State) -> String {
    let style = match state {
        State::Held | State::Delivered => WAITING,
        State::Read | State::Answered => GOOD,
        State::Withdrawn | State::Expired | State::Failed => BAD,
    };
    paint(style, state.name())
}
