//! What the broker does with each frame. A handler calls parts, and queues the frames that their answers call for.
//!
//! `dispatch` picks the handler, `send` routes a message, and `follow` runs after each event.

mod ack;
mod answer;
mod asking;
mod asks;
mod brake;
mod cancel;
mod claims;
mod companion;
mod deadlock;
mod deliver;
mod dispatch;
mod error;
mod everyone;
mod fetch;
mod follow;
mod hold;
mod inquiry;
mod jetstream;
mod list;
mod mail;
mod mirror;
mod notice;
mod pi;
mod pools;
mod presence;
mod receipts;
pub(super) mod register;
mod relay;
mod repeat;
mod reply;
mod resume;
mod review;
mod send;
mod supervisor;
mod team;
mod watch;
mod withdraw;

pub use self::error::ProtocolError;
