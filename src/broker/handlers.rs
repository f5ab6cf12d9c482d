//! What the broker does with each frame. A handler calls parts, and queues the frames that their answers call for.
//!
//! Each file calls only handlers that come after it in this list:
//! `dispatch`, `register`, `resume`, `presence`, `list`, `send`, `pi`, `relay`, `supervisor`, `ack`, `asks`, `expiry`,
//! `notice`, `mail`, `answer`.

mod ack;
mod answer;
mod asks;
mod dispatch;
mod error;
mod expiry;
mod list;
mod mail;
mod notice;
mod pi;
mod presence;
pub(super) mod register;
mod relay;
mod resume;
mod send;
mod supervisor;

pub use self::error::ProtocolError;
