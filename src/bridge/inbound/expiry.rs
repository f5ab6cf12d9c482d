//! What is left of a message's time after it has waited in JetStream.

use serde_json::value::RawValue;

use crate::bridge::format::Envelope;
use crate::error::{Code, Error};
use crate::time::Millis;
use crate::wire::frames::RelayCall;

/// The message as the broker is to get it, which then holds it for as long as its sender was told.
pub fn after_waiting(envelope: &Envelope, waited: Millis) -> Result<Box<RawValue>, Error> {
    let is_message = matches!(envelope.call, None | Some(RelayCall::Everyone));
    let Some(fields) = envelope
        .message
        .get()
        .strip_suffix('}')
        .filter(|_| is_message)
    else {
        return Ok(envelope.message.clone());
    };
    let left = envelope.lifetime().saturating_sub(waited);
    if left == 0 {
        return Err(
            Code::MailExpired.error("Its machine did not return in time, and it has expired")
        );
    }
    // Of a repeated key, the last counts.
    let message = RawValue::from_string(format!(r#"{fields},"expiresInMs":{left}}}"#));
    Ok(message.unwrap_or_else(|_| envelope.message.clone()))
}
