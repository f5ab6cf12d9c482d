//! `intercom send`.

use super::common::failure::{Failure, Outcome};
use super::common::message;
use super::common::options::{Context, Outgoing};
use super::common::terminal::{self, FAINT, GOOD, WAITING, one_line, paint};
use crate::driver::async_client::{AsyncClient, Draft, Sent, Status};
use crate::text::message::word;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom send planner \"The nightly build is green\"
  echo \"Please look at this\" | intercom send reviewer --attach README.md --as cron")]
pub struct Args {
    #[command(flatten)]
    outgoing: Outgoing,
    /// Hold it even if nobody has had that name yet
    #[arg(long)]
    hold: bool,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    let (client, mut draft) = args.outgoing.prepare(context).await?;
    draft.timing.hold = args.hold;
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
    if let Some(replaced) = &sent.replaced
        && let Err(why) = replaced.require_cancelled()
    {
        terminal::complain(format_args!("{} was not withdrawn. {why}", replaced.id));
    }
    if context.is_json() {
        terminal::write_json(&sent)?;
    } else {
        print(&sent, recipient)?;
    }
    let missed: Vec<_> = sent
        .recipients
        .iter()
        .filter_map(|it| it.reason.as_ref())
        .collect();
    if missed.is_empty() {
        return Ok(());
    }
    missed.iter().for_each(terminal::complain);
    Err(Failure::Quiet(1))
}

fn print(sent: &Sent, target: &str) -> Outcome {
    let reached = sent.recipients.iter().filter(|it| it.delivered);
    let reached: Vec<_> = reached.map(|it| word(it.label())).collect();
    let recipient = &if reached.is_empty() {
        target.into()
    } else {
        reached.join(", ")
    };
    if let Some(note) = &sent.note {
        terminal::complain(note);
    }
    let mut line = match sent.status {
        Status::Held => format!("{} for {}", paint(WAITING, "Held"), one_line(recipient)),
        Status::Delivered => format!("{} to {}", paint(GOOD, "Delivered"), one_line(recipient)),
    };
    // A script takes the id from --json, and may compare this line with what it always was.
    if terminal::is_terminal() {
        line += &paint(FAINT, &format!(" (id {})", &sent.id[..8]));
    }
    terminal::write_styled(&line)
}
