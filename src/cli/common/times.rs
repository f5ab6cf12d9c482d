//! Times and spans, as people type and read them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, civil};

use crate::time::Millis;

/// A span like `90`, `1.5m` or `1h 30m`.
pub fn span(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let span: Option<Span> = text.parse().or_else(|_| format!("{text}s").parse()).ok();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    signed
        .and_then(|signed| signed.try_into().ok())
        .ok_or_else(|| "expected a time like 30s, 5m or 1h".into())
}

/// A span in which something can happen, in milliseconds.
pub fn lifetime(text: &str) -> Result<Millis, String> {
    match span(text)?.as_millis() {
        0 => Err("expected a time above zero, like 30s, 5m or 1h".into()),
        ms => Ok(ms.try_into().unwrap_or(Millis::MAX)),
    }
}

/// A span before now, an RFC 3339 time, or a local date or time. Gives epoch milliseconds.
pub fn moment(text: &str) -> Result<Millis, String> {
    let text = text.trim();
    let now = jiff::ZonedDateTime::now();
    let ago = span(text.trim_end_matches(" ago"))
        .ok()
        .map(|span| now.timestamp().checked_sub(span).unwrap_or(Timestamp::MIN));
    let local = || {
        let time = text
            .parse::<civil::DateTime>()
            .or_else(|_| text.parse().map(|time| now.date().to_datetime(time)));
        time.and_then(|time| time.to_zoned_datetime(TimeZone::system()))
            .map(|time| time.timestamp())
            .ok()
    };
    let moment = ago.or_else(|| text.parse().ok()).or_else(local);
    let moment =
        moment.ok_or("expected a time like 10m, 14:00, 2026-03-01 or 2026-03-01T14:00:00Z")?;
    Ok(moment.as_millisecond().try_into().unwrap_or(0))
}

/// A span in whole seconds, like `2m 5s`.
pub fn elapsed(ms: Millis) -> String {
    format!(
        "{:#}",
        jiff::SignedDuration::from_secs((ms / 1000).cast_signed())
    )
}

/// A span in its largest unit alone, like `2m`.
pub fn rough(ms: Millis) -> String {
    elapsed(ms).split(' ').next().unwrap_or_default().into()
}
