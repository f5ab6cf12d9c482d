//! Printing. Names, texts and paths come from elsewhere, so none of their control characters reach a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal as _, Write as _};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

use super::failure::{Failure, Outcome};
use crate::error::Error;
pub use crate::text::{one_line, printable};

pub const NAME: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WAITING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Who stdout is written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// For people.
    Text,
    /// For programs: one object on each line.
    Json,
}

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

/// Whether stdout takes colour.
pub fn has_colour() -> bool {
    anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
}

/// `text` on one line, in a style that is left out where colour is not wanted.
pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", one_line(text))
}

/// Writes a line to stdout.
pub fn say(line: impl Display) -> Outcome {
    write_styled(&printable(&line.to_string()))
}

/// Writes a line whose foreign parts have been made printable.
pub fn write_styled(line: &str) -> Outcome {
    check(writeln!(anstream::stdout().lock(), "{line}"))
}

pub fn write_json(value: &impl Serialize) -> Outcome {
    write_json_line(&serde_json::to_string(value).expect("the commands' records are plain data"))
}

pub fn write_json_line(json: &str) -> Outcome {
    write_exact((one_line(json) + "\n").as_bytes())
}

/// Writes what somebody said: to a pipe as it is, and to a terminal printable and with an end of line.
pub fn write_text(text: &str) -> Outcome {
    if !is_terminal() {
        return write_exact(text.as_bytes());
    }
    let text = printable(text);
    write_styled(text.strip_suffix('\n').unwrap_or(&text))
}

pub fn write_exact(bytes: &[u8]) -> Outcome {
    let mut stdout = io::stdout().lock();
    check(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

pub fn complain(problem: impl Display) {
    _ = writeln!(
        io::stderr(),
        "intercom: {}",
        printable(&problem.to_string())
    );
}

fn check(written: io::Result<()>) -> Outcome {
    written.map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure::CLOSED_PIPE,
        _ => Error::at("write to", "stdout".as_ref())(cause).into(),
    })
}
