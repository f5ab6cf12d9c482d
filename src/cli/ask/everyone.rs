//! `intercom ask '*'`.

use std::time::Duration;

use serde_json::json;

use crate::cli::common::failure::{Failure, Outcome};
use crate::cli::common::options::Context;
use crate::cli::common::{message, signals, terminal};
use crate::driver::async_client::{AsyncClient, Draft, Recipient};
use crate::error::Code;
use crate::text::message::word;
use crate::wire::frames::Selection;

/// The ask outlasts the command's own wait by this, so that it is still known who has not answered.
const MARGIN: Duration = Duration::from_secs(5);

/// Prints each answer as it comes, and then who has given none.
pub async fn run(
    client: &AsyncClient,
    id: &str,
    draft: &Draft,
    limit: Duration,
    context: &Context,
) -> Outcome {
    let stop = signals::stop()?;
    let mut unanswered = client
        .open_ask(id, draft, limit.saturating_add(MARGIN))
        .await?;
    unanswered.retain(|recipient| !recipient.delivered);
    let cause = tokio::select! {
        printed = print_answers(client, id, &mut unanswered, context) => printed.map(|()| Code::Refused)?,
        () = tokio::time::sleep(limit) => Code::Timeout,
        _ = stop => Code::Aborted,
    };
    let reason = match cause {
        Code::Timeout => format!("No reply within {} s", limit.as_secs_f64()),
        _ => "The ask was cancelled".into(),
    };
    for recipient in client.awaited(id) {
        unanswered.push(recipient.failed(cause.name(), &reason));
    }
    client.withdraw_ask(id);

    if context.is_json() {
        terminal::write_json(&json!({"id": id, "unanswered": unanswered}))?;
    }
    for recipient in &unanswered {
        let reason = recipient.reason.as_deref().unwrap_or_default();
        terminal::complain(format_args!(
            "no answer from {}: {reason}",
            word(recipient.label())
        ));
    }
    match cause {
        Code::Aborted => Err(Failure::INTERRUPTED),
        _ if unanswered.is_empty() => Ok(()),
        Code::Timeout => Err(Failure::Quiet(4)),
        _ => Err(Failure::Quiet(1)),
    }
}

async fn print_answers(
    client: &AsyncClient,
    id: &str,
    unanswered: &mut Vec<Recipient>,
    context: &Context,
) -> Outcome {
    let selection = Selection {
        reply_to: Some(id.into()),
        ..Selection::default()
    };
    loop {
        let batch = client.receive(&selection, || !client.is_asking(id)).await?;
        if batch.messages.is_empty() {
            return Ok(());
        }
        for reply in &batch.messages {
            match reply.failure() {
                Some((code, reason)) => {
                    unanswered.push(Recipient::of_sender(&reply.from).failed(code, reason))
                }
                None => message::print(reply, context.format)?,
            }
        }
        batch.ack();
    }
}
