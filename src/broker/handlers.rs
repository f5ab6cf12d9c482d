//! What the broker does with each frame. A handler calls parts, and queues the frames that their answers call for.
//!
//! Each file calls only handlers that come after it in this list: `dispatch`, `register`, `resume`, `presence`, `list`,
//! `send`, `companion`, `repeat`, `hold`, `pi`, `relay`, `asking`, `supervisor`, `follow`, `cancel`, `ack`, `review`,
//! `asks`, `notice`, `mail`, `fetch`, `deliver`, `reply`, `withdraw`, `receipts`, `answer`.

mod ack;
mod answer;
mod asking;
mod asks;
mod cancel;
mod companion;
mod deliver;
mod dispatch;
mod error;
mod fetch;
mod follow;
mod hold;
mod list;
mod mail;
mod mirror;
mod notice;
mod pi;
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
mod withdraw;

pub use self::error::ProtocolError;
