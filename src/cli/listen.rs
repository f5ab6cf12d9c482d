//! `intercom listen`.

use std::io::{self, IsTerminal as _};
use std::time::Duration;

use super::common::failure::Outcome;
use super::common::options::{Context, Name};
use super::common::{bin, exec, message, signals, terminal, times};
use crate::address::presence::Presence;
use crate::driver::async_client::{AsyncClient, Draft, Identity, Listing, Message};
use crate::error::Error;
use crate::text::message::verbatim_body;
use crate::wire::frames::Selection;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  intercom listen --as me
  intercom listen --as counter --exec 'wc -w'
  intercom listen --as builders --pool --exec ./build.sh")]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// Run this shell command for each message, which it gets on stdin; its output answers an ask
    #[arg(long, value_name = "CMD", value_hint = clap::ValueHint::CommandString)]
    exec: Option<String>,
    /// Be one of any number of listeners under this name; each message goes to one that is free
    #[arg(long)]
    pool: bool,
    /// How long the command may take for one message
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = times::span, requires = "exec")]
    timeout: Duration,
}

pub async fn run(args: &Args, context: &Context) -> Outcome {
    let mailbox = context.mailbox(&args.name.name);
    let stop = signals::stop()?;
    let bin_gone = bin::gone();
    let identity = Identity {
        group: mailbox.group.clone(),
        mailbox: Some(mailbox),
        listed_as: (!args.pool).then(|| Listing::listening("intercom listen")),
    };
    let client = AsyncClient::open(&context.env, identity).await?;
    if args.pool {
        client.join_pool(Some(&args.name.name)).await?;
    }
    if io::stderr().is_terminal() {
        terminal::complain(format_args!(
            "listening as {} in the group {}. Ctrl-C stops.",
            args.name.name, client.identity.group
        ));
    }
    let outcome = tokio::select! {
        outcome = serve(&client, args, context) => outcome,
        _ = stop => Ok(()),
        () = bin_gone => Ok(()),
    };
    message::leave(&client).await;
    outcome
}

async fn serve(client: &AsyncClient, args: &Args, context: &Context) -> Outcome {
    // A command takes one message at a time, so that the others can still be withdrawn or overtaken.
    let bytes = if args.exec.is_some() {
        0
    } else {
        message::BATCH_BYTES
    };
    let selection = Selection {
        bytes,
        ..Selection::default()
    };
    if let Some(problem) = client
        .broker
        .as_ref()
        .and_then(|broker| broker.mail_problem.as_ref())
    {
        terminal::complain(format_args!("no mail can arrive. {problem}"));
    }
    // A job that is withdrawn too late goes on running, and its member must not count as free.
    let set_status = |status: &'static str| {
        if args.pool {
            client.update_presence(Presence {
                status: Some(status.into()),
                ..Presence::default()
            });
        }
    };
    loop {
        let mut batch = client.receive(&selection, || false).await?;
        let Some(command) = &args.exec else {
            message::print_and_ack(batch, context.format).await?;
            continue;
        };
        while let Some(message) = batch.first().cloned() {
            set_status("working");
            batch.start_first();
            let message = &message;
            let input = if context.is_json() {
                serde_json::json!(message).to_string() + "\n"
            } else {
                verbatim_body(message)
            };
            let output = exec::run(command, input, args.timeout).await;
            let printed = answer(client, message, output).await;
            set_status("listening");
            batch.ack_first();
            printed?;
        }
    }
}

/// Does with the command's output, or its failure, what the message calls for.
async fn answer(client: &AsyncClient, message: &Message, output: Result<String, Error>) -> Outcome {
    let failure = match output {
        Ok(output) if !message.expects_reply => {
            return if output.is_empty() {
                Ok(())
            } else {
                terminal::write_text(&output)
            };
        }
        Ok(text) => {
            let reply = Draft {
                text,
                ..reply_to(message)
            };
            match client.send(&reply).await {
                Ok(_) => return Ok(()),
                Err(refusal) => format!("The answer could not be sent: {refusal}"),
            }
        }
        Err(failure) => failure.to_string(),
    };
    terminal::complain(format_args!(
        "for the message {} from {}: {failure}",
        message.id,
        message.from.label()
    ));
    // Two listeners must not trade failures for ever.
    if message.reply_error.is_none() {
        let reply = Draft {
            text: failure.clone(),
            reply_error: Some(failure),
            ..reply_to(message)
        };
        _ = client.send(&reply).await;
    }
    Ok(())
}

fn reply_to(message: &Message) -> Draft {
    Draft {
        to: message.from.id.clone(),
        reply_to: Some(message.id.clone()),
        ..Draft::default()
    }
}
