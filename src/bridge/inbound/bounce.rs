//! The reply that tells a sender that its held message was refused in the end.

use serde::Serialize;
use serde_json::value::to_raw_value;

use crate::bridge::format::Envelope;
use crate::error::{Code, Error};
use crate::proxies::Peer;
use crate::wire::json;

pub struct Bounce {
    /// The machine of the refused message's sender.
    pub machine: String,
    pub envelope: Envelope,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    content: Content<'a>,
    id: String,
    reply_error: &'a str,
    reply_to: &'a str,
}

#[derive(Serialize)]
struct Content<'a> {
    text: &'a str,
}

impl Bounce {
    /// `None` for a message that the broker holds, for one whose end its sender's broker knows of, and for one that
    /// reports an error itself: no bounce is bounced.
    pub fn of(machine: &str, refused: &Envelope, why: &Error) -> Option<Self> {
        let [id, reply_error] = json::fields(refused.message.get(), ["id", "replyError"]).ok()?;
        let needs_none = matches!(why.code, Code::Queued | Code::MailExpired | Code::Withdrawn);
        if needs_none || !reply_error.is_absent() {
            return None;
        }
        let id = id.lossy()?;
        let reason = format!(
            "A message that was held for \"{}\" could not be delivered: {why}",
            refused.to
        );
        let reply = Reply {
            content: Content { text: &reason },
            id: format!("refused-{id}"),
            reply_error: &reason,
            reply_to: &id,
        };
        let envelope = Envelope {
            from: Peer {
                id: refused.to.clone(),
                ..Peer::default()
            },
            listed: false,
            to: refused.from.id.clone(),
            message: to_raw_value(&reply).ok()?,
            call: None,
        };
        Some(Self {
            machine: machine.into(),
            envelope,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bridge::tests::fixtures::envelope;

    #[test]
    fn a_bounce_replies_to_the_sender_and_is_not_bounced_itself() {
        let why = Code::NotFound.error("gone");
        let bounce = Bounce::of("laptop", &envelope("alice", "bob", "hi"), &why).unwrap();
        assert_eq!(bounce.envelope.to, "alice-id");
        let reply: serde_json::Value = serde_json::from_str(bounce.envelope.message.get()).unwrap();
        assert_eq!(reply["replyTo"], "hi");
        assert_eq!(
            reply["replyError"],
            "A message that was held for \"bob\" could not be delivered: gone"
        );
        assert!(Bounce::of("box", &bounce.envelope, &why).is_none());
    }

    #[test]
    fn a_message_that_the_broker_holds_is_not_bounced() {
        let why = Code::Queued.error("held");
        assert!(Bounce::of("laptop", &envelope("alice", "bob", "hi"), &why).is_none());
    }
}
