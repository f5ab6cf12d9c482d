//! Text for people and models to read, in which what others wrote stays text.

pub mod message;

use std::fmt::Write as _;

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// `text` with its control characters escaped, but for line ends and tabs.
pub fn printable(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), |c| matches!(c, '\n' | '\t'))
}

/// `text` with all of its control characters escaped.
pub fn one_line(text: &str) -> String {
    escape(text, |_| false)
}

/// Escapes control characters and those that reorder text. The escapes are also valid inside a JSON string.
fn escape(text: &str, is_kept: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let ends_line = matches!(c, '\u{2028}' | '\u{2029}');
        if (c.is_control() || reorders_text || ends_line) && !is_kept(c) {
            _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Epoch milliseconds in local time, in a `strftime` format.
pub fn local_time(unix: impl TryInto<i64>, format: &str) -> String {
    let Ok(unix) = unix.try_into() else {
        return String::new();
    };
    let Ok(time) = Timestamp::from_millisecond(unix) else {
        return String::new();
    };
    time.to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}
