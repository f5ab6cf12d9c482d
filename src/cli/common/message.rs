//! Showing a message that has arrived.

use super::failure::Outcome;
use super::terminal::{self, BAD, FAINT, Format, NAME, WAITING, paint};
use crate::driver::async_client::{AsyncClient, Batch, Message};
use crate::text::message::{Heading, body, has_lookalike, verbatim_body, word};

/// How much mail is fetched at a time.
pub const BATCH_BYTES: u64 = 256 * 1024;

pub fn print(message: &Message, format: Format) -> Outcome {
    if format == Format::Json {
        return terminal::write_json(message);
    }
    // A program may want the text as it was sent, and gets that unless it could be taken for more than it is.
    let mut text = if terminal::is_terminal() || has_lookalike(message) {
        body(message)
    } else {
        verbatim_body(message)
    };
    if !text.ends_with('\n') {
        text.push('\n');
    }
    terminal::write_styled(&heading(message))?;
    terminal::write_text(&(text + "\n"))
}

fn heading(message: &Message) -> String {
    let heading = Heading::of(message);
    let kind = if message.reply_error.is_some() {
        paint(BAD, heading.kind)
    } else if message.expects_reply {
        paint(WAITING, heading.kind)
    } else {
        heading.kind.into()
    };
    format!(
        "{kind} from {} {}",
        paint(NAME, &heading.sender),
        paint(FAINT, &heading.details)
    )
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
        "{} also sent:\n{}",
        word(message.from.label()),
        body(message).trim_end()
    ));
}
