//! The arguments of a send.

use crate::time::Millis;
use crate::wire::Text;
use crate::wire::json::{self, Scanned, Str};
use crate::wire::record::Draft;

/// A message and its target, scanned but not yet judged. The content is forwarded as the bytes that were scanned.
#[derive(Debug, Default)]
pub struct Outgoing<'a> {
    /// `None` if the caller gave something other than a string.
    pub to: Option<Str<'a>>,
    /// The client adds the timestamp and the source, and an id if there is none.
    pub message: Draft<'a>,
    /// The id of a message that is withdrawn if this one is accepted.
    pub replaces: Option<Text<'a>>,
    /// At least the size of both as JSON.
    pub bytes: usize,
    /// The deepest nesting, with the frame around the message as the first level.
    pub depth: usize,
}

impl<'a> Outgoing<'a> {
    /// Scans a message record, once.
    pub fn scan(to: Option<Str<'a>>, message: &'a str) -> Scanned<Self> {
        let bytes =
            r#"{"to":,"message":}"#.len() + to.map_or(0, |to| to.raw().len()) + message.len();
        json::parse(message, |scanner| {
            let message = Draft::scan(scanner)?;
            Ok(Self {
                to,
                message,
                replaces: None,
                bytes,
                depth: scanner.deepest() + 1,
            })
        })
    }
}

/// How a message is sent.
#[derive(Debug, Clone, Copy, Default)]
#[expect(missing_docs, reason = "the types say it")]
pub struct SendOptions {
    pub channel: Channel,
    /// Whether the result waits for the recipient's receipt.
    pub confirm: bool,
    /// Whether to hold it for a name that has not been seen.
    pub hold: bool,
    pub ask: Option<AskOptions>,
}

/// The way that a message takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Channel {
    /// To a session of the sender's group.
    #[default]
    Group,
    /// To the sender's supervisor, in whichever group.
    Supervisor,
}

/// How the sender of an ask waits.
#[derive(Debug, Clone, Copy)]
pub struct AskOptions {
    /// The ask is withdrawn after this long.
    pub timeout_ms: Millis,
    /// Whether the asker answers nothing meanwhile, so that it can be part of a cycle.
    pub blocking: bool,
    /// If set, the call's result is the delivery, and the reply is an ordinary message.
    pub detached: bool,
    /// If set, the ask can go to everyone, and its result has each recipient's reply.
    pub each: bool,
}
