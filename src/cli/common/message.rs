//! Showing a message that has arrived.

use std::fmt::Write as _;

use super::failure::Outcome;
use super::terminal::{self, BAD, FAINT, NAME, WAITING, paint};
use super::times;
use crate::driver::async_client::{AsyncClient, Batch, Message};

/// How much mail is taken at a time.
pub const BATCH_BYTES: u64 = 256 * 1024;

/// Who sent it, when, and what kind of message it is.
pub fn heading(message: &Message) -> String {
    let kind = match (&message.reply_to, &message.reply_error) {
        (_, Some(_)) => paint(BAD, "Failure"),
        _ if message.expects_reply => paint(WAITING, "Ask"),
        (Some(_), _) => "Reply".into(),
        (None, _) => "Message".into(),
    };
    let reply_to = message
        .reply_to
        .as_ref()
        .map(|id| format!(", answers {id}"))
        .unwrap_or_default();
    let details = format!(
        "({}, id {}{reply_to})",
        times::local(message.timestamp, "%F %T"),
        message.id
    );
    format!(
        "{kind} from {} {}",
        paint(NAME, message.from.label()),
        paint(FAINT, &details)
    )
}

/// The text, then the attachments.
pub fn body(message: &Message) -> String {
    let reason = message
        .reply_error
        .as_ref()
        .filter(|reason| **reason != message.text);
    let mut body = reason
        .map(|reason| format!("{reason}\n"))
        .unwrap_or_default()
        + &message.text;
    for file in &message.attachments {
        let line_end = if body.is_empty() || body.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        _ = write!(
            body,
            "{line_end}--- attached: {} ---\n{}",
            terminal::one_line(&file.name),
            file.content
        );
    }
    body
}

pub fn print(message: &Message, is_json: bool) -> Outcome {
    if is_json {
        return terminal::write_json(message);
    }
    let body = body(message);
    terminal::write_styled(&heading(message))?;
    terminal::write_text(&if body.ends_with('\n') {
        body + "\n"
    } else {
        body + "\n\n"
    })
}

/// Prints messages and clears those that were written. A slow reader does not hold up the session meanwhile.
pub async fn print_and_ack(mut batch: Batch, is_json: bool) -> Outcome {
    let print_all = move || {
        while let Some(message) = batch.messages.first() {
            print(message, is_json)?;
            batch.ack_first();
        }
        Ok(())
    };
    tokio::task::spawn_blocking(print_all)
        .await
        .expect("printing does not panic")
}

/// Leaves, and shows on stderr whatever came too late to be held or handed over.
pub async fn leave(client: &AsyncClient) {
    client.close().await.iter().for_each(mention);
}

pub fn mention(message: &Message) {
    terminal::complain(format_args!(
        "{} also sent: {}",
        message.from.label(),
        body(message)
    ));
}
