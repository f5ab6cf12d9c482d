//! pi-intercom's dialect: what its client can be sent without hanging up.

use super::json::{self, Value};
use super::write::{Fields, Json, ToJson, object};
use super::{MIB, Text};

/// The largest frame that pi's client reads.
pub const MAX_FRAME_BYTES: usize = MIB;
/// Strings of a session's record are cut here, so that one session cannot fill a frame.
const MAX_FIELD_BYTES: usize = 1024;
const MAX_REASON_BYTES: usize = 16 * 1024;

/// The fields that pi's `presence` can set or clear.
pub const PRESENCE_KEYS: [&str; 4] = [
    "runtimeFallbackAlias",
    "contextPct",
    "contextTokens",
    "contextWindow",
];

/// Whether a value has the type that pi gives this field of a session. `None` for a field that it does not know.
pub fn suits_session(key: &[u8], value: Value<'_>) -> Option<bool> {
    Some(match key {
        b"id" | b"name" | b"cwd" | b"model" | b"status" | b"tmuxPane" => value.string().is_some(),
        b"pid" | b"startedAt" | b"lastActivity" | b"contextPct" | b"contextTokens"
        | b"contextWindow" => value.number().is_some(),
        b"runtimeFallbackAlias" => value.boolean().is_some(),
        _ => return None,
    })
}

/// One of the broker's frames as pi's client can take it; `None` if it is too large for that. A listing's records come from [`listing`].
pub fn fit(frame: &Json) -> Option<Json> {
    let frame = json::decode(frame.as_bytes());
    let fitted = Json::of(object(|fields| {
        json::each_field(&frame, |key, value| {
            let name = Text::from_wtf8(key);
            match key {
                b"from" | b"session" => fields.add_dynamic(&name, session(value.raw())),

                b"message" => fields.add_dynamic(&name, message(value)),
                b"reason" | b"error" => fields.add_dynamic(
                    &name,
                    value.string().map(|it| it.abridged(MAX_REASON_BYTES)),
                ),
                _ => fields.add_dynamic(&name, value),
            }
        });
    }));
    (fitted.as_bytes().len() <= MAX_FRAME_BYTES).then_some(fitted)
}

fn session(record: &str) -> impl ToJson {
    object(move |fields| {
        json::each_field(record, |key, value| {
            match (suits_session(key, value), value.string()) {
                (Some(true), Some(text)) if key != b"id" => {
                    fields.add_dynamic(&Text::from_wtf8(key), text.abridged(MAX_FIELD_BYTES));
                }
                (Some(true), _) => fields.add_dynamic(&Text::from_wtf8(key), value),
                _ => {}
            }
        });
    })
}

/// As many of the records as a frame has room for, and `own` in any case: pi fails without it.
pub fn listing<'a>(records: impl Iterator<Item = &'a Json>, own: &Json) -> Vec<Json> {
    let fitted = |record: &Json| Json::of(session(&json::decode(record.as_bytes())));
    let mut room = (MAX_FRAME_BYTES - MAX_FIELD_BYTES).saturating_sub(fitted(own).as_bytes().len());
    let mut has_room = |record: &Json| {
        room.checked_sub(record.as_bytes().len() + 1)
            .map(|left| room = left)
            .is_some()
    };
    records
        .filter_map(|record| {
            Some(fitted(record)).filter(|it| std::ptr::eq(record, own) || has_room(it))
        })
        .collect()
}

fn message(record: Value<'_>) -> impl ToJson {
    let [reply_error] = record.fields(["replyError"]);
    object(move |fields| {
        json::each_field(record.raw(), |key, value| {
            let is_suitable = match key {
                b"senderSequence"
                | b"brokerReceivedAt"
                | b"brokerDeliveredAt"
                | b"receiverReceivedAt"
                | b"injectedAt" => value.number().is_some(),
                b"supersedes" | b"retryOf" => value.string().is_some(),
                _ => true,
            };
            match reply_error.text().filter(|_| key == b"content") {
                Some(reason) => {
                    _ = fields.add(
                        "content",
                        object(|content| with_reason(content, value, &reason)),
                    )
                }
                None if is_suitable => fields.add_dynamic(&Text::from_wtf8(key), value),
                None => {}
            }
        });
    })
}

/// pi does not know `replyError`, and would take a failure for an answer.
fn with_reason(fields: &mut Fields<'_>, content: Value<'_>, reason: &Text<'_>) {
    let [text, attachments] = content.fields(["text", "attachments"]);
    let more = text
        .text()
        .filter(|text| !text.is_empty() && text != reason);
    let more = more
        .map(|text| Text::concat(&[&"\n\n", &text]))
        .unwrap_or_default();
    fields
        .add("text", Text::concat(&[&"Failed: ", reason, &more]))
        .add("attachments", attachments);
}
