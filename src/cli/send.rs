//! `intercom send`.

use super::common::failure::Outcome;
use super::common::message;
use super::common::options::{Context, Outgoing};
use super::common::terminal::{self, GOOD, WAITING, one_line, paint};
use crate::driver::async_client::{AsyncClient, Draft, Status};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom send planner \"The nightly build is green\"
  echo \"Please look at this\" | intercom send reviewer --attach README.md --as cron")]
pub struct Args {
    #[command(flatten)]
    outgoing: Outgoing,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    let (client, draft) = args.outgoing.prepare(context).await?;
    deliver(&client, &draft, &draft.to, context).await
}

/// Sends, leaves, and says what became of the message.
pub async fn deliver(
    client: &AsyncClient,
    draft: &Draft,
    recipient: &str,
    context: &Context,
) -> Outcome {
    let sent = client.send(draft).await;
    message::leave(client).await;
    let sent = sent?;
    if context.is_json() {
        return terminal::write_json(&sent);
    }
    let to = one_line(recipient);
    if sent.status == Status::Held {
        terminal::write_styled(&format!("{} for {to}", paint(WAITING, "Held")))
    } else {
        terminal::write_styled(&format!("{} to {to}", paint(GOOD, "Delivered")))
    }
}
