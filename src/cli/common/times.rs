//! Times and spans, as people type and read them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil};

use crate::time::{DAY_MS, Millis};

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

/// Epoch seconds, a span before now, an RFC 3339 time, or a local day or time. Gives epoch milliseconds.
pub fn moment(text: &str) -> Result<Millis, String> {
    let text = text.trim();
    let now = ZonedDateTime::now();
    let moment = epoch_seconds(text, &now)
        .or_else(|| ago(text, &now))
        .or_else(|| text.parse().ok())
        .or_else(|| local(text.parse().ok()?))
        .or_else(|| named_day(text, &now))
        .or_else(|| latest(time_of_day(text)?, &now))
        .ok_or(
            "expected a time like 10m, today, yesterday, 9:30, 9pm, 2026-03-01, 2026-03-01T14:00:00Z, \
             or epoch seconds like 1772373600",
        )?;
    Ok(moment.as_millisecond().try_into().unwrap_or(0))
}

/// A bare number is also a span in seconds. It is a date only after `@`, or from 2001 until a year from now.
fn epoch_seconds(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    const EARLIEST: Duration = Duration::from_secs(1_000_000_000);
    const YEAR: Duration = Duration::from_millis(365 * DAY_MS);
    let number = text.strip_prefix('@').unwrap_or(text);
    if !number.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let seconds = span(number).ok()?;
    let moment = Timestamp::UNIX_EPOCH.checked_add(seconds).ok()?;
    let is_likely = seconds >= EARLIEST && moment <= now.timestamp().checked_add(YEAR).ok()?;
    if is_likely || text.starts_with('@') {
        Some(moment)
    } else {
        None
    }
}

fn ago(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let span = span(text.trim_end_matches(" ago")).ok()?;
    Some(now.timestamp().checked_sub(span).unwrap_or(Timestamp::MIN))
}

/// `today` or `yesterday`, from its start or from a time of day.
fn named_day(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let (day, time) = match text.split_once(' ') {
        Some((day, time)) => (day, time_of_day(time.trim())?),
        None => (text, civil::Time::midnight()),
    };
    let date = match &*day.to_lowercase() {
        "today" => now.date(),
        "yesterday" => now.date().yesterday().ok()?,
        _ => return None,
    };
    local(date.to_datetime(time))
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    let compact = text.to_lowercase().replace(' ', "");
    let mut formats = ["%H:%M", "%I%P", "%I:%M%P"].into_iter();
    formats
        .find_map(|format| civil::Time::strptime(format, &compact).ok())
        .or_else(|| text.parse().ok())
}

/// When the local clock last showed this time.
fn latest(time: civil::Time, now: &ZonedDateTime) -> Option<Timestamp> {
    let today = local(now.date().to_datetime(time))?;
    if today <= now.timestamp() {
        return Some(today);
    }
    local(now.date().yesterday().ok()?.to_datetime(time))
}

fn local(time: civil::DateTime) -> Option<Timestamp> {
    Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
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
