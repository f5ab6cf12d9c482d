//! Showing a message that has arrived.

use std::fmt::Write as _;

use super::failure::Outcome;
use super::terminal::{self, BAD, FAINT, Format, NAME, WAITING, paint};
use super::times;
use crate::driver::async_client::{AsyncClient, Batch, Message};

/// How much mail is fetched at a time.
pub const BATCH_BYTES: u64 = 256 * 1024;

/// Who sent it, when, and what kind of message it is.
pub fn heading(message: &Message) -> String {
    let kind = if message.reply_error.is_some() {
        paint(BAD, "Failure")
    } else if message.expects_reply {
        paint(WAITING, "Ask")
    } else if message.reply_to.is_some() {
        "Reply".into()
    } else {
        "Message".into()
    };
    let reply_to = match &message.reply_to {
        Some(id) => format!(", answers {id}"),
        None => String::new(),
    };
    let mut notes = String::new();
    if !message.priority.is_normal() {
        _ = write!(notes, ", {}", <&str>::from(message.priority));
    }
    if let Some(age) = &message.age {
        _ = write!(notes, ", sent {age} ago");
    }
    if message.redelivered {
        notes.push_str(", redelivered");
    }
    let details = format!(
        "({}, id {}{reply_to}{notes})",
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
    let mut body = match &message.reply_error {
        Some(reason) if *reason != message.text => format!("{reason}\n{}", message.text),
        _ => message.text.clone(),
    };
    for file in &message.attachments {
        if !body.is_empty() && !body.ends_with('\n') {
            body.push('\n');
        }
        _ = write!(
            body,
            "--- attached: {} ---\n{}",
            terminal::one_line(&file.name),
            file.content
        );
    }
    body
}

pub fn print(message: &Message, format: Format) -> Outcome {
    if format == Format::Json {
        return terminal::write_json(message);
    }
    let mut body = body(message);
    if !body.ends_with('\n') {
        body.push('\n');
    }
    body.push('\n');
    terminal::write_styled(&heading(message))?;
    terminal::write_text(&body)
}

/// Prints messages and acks those that were written. A slow reader does not hold up the session meanwhile.
pub async fn print_and_ack(mut batch: Batch, format: Format) -> Outcome {
    let print_all = move || {
        while let Some(message) = batch.first() {
            print(message, format)?;
            batch.ack_first();
        }
        Ok(())
    };
    tokio::task::spawn_blocking(print_all)
        .await
        .expect("printing does not panic")
}

/// Leaves, and shows on stderr whatever came too late to be held or printed.
pub async fn leave(client: &AsyncClient) {
    for message in client.close().await {
        mention(&message);
    }
}

pub fn mention(message: &Message) {
    terminal::complain(format_args!(
        "{} also sent: {}",
        message.from.label(),
        body(message)
    ));
}
