//! Printing. Paths and log lines come from elsewhere, so none of their control characters reach a terminal.

use std::fmt::Display;
use std::io::{self, Write as _};

/// Writes a line to stdout. A closed pipe is no reason to stop half-way.
pub fn say(line: impl Display) {
    _ = writeln!(io::stdout(), "{}", printable(&line.to_string()));
}

pub fn complain(problem: impl Display) {
    _ = writeln!(io::stderr(), "intercom: {}", printable(&problem.to_string()));
}

/// The escapes are also valid inside a JSON string.
fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(escape).collect()
}
