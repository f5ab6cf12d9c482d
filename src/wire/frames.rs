//! A type for each frame, with the code that reads and writes it. Nothing outside `wire` spells a frame.
//!
//! A new frame needs its type in one of these files, and a variant and a line in [`request`](super::request) if a
//! client sends it, or in [`broker_frame`](super::broker_frame) if the broker does. Each `read` gets a whole frame that is valid
//! JSON, and gives `None` if a field is missing or has the wrong type.

#![expect(missing_docs, reason = "docs/protocol.md describes the fields")]

mod ack;
mod ask;
mod list;
mod mailbox;
mod message;
mod mirror;
mod pi;
mod presence;
mod register;
mod relay;
mod report;
mod resume;
mod send;
mod status;
mod supervisor;
mod team;

pub use self::ack::{MailAck, PeerGone, Receipt};
pub use self::ask::{CancelAsk, RecipientLeft, Wait};
pub use self::list::{ClientKind, Details, List, ListedWait, Listing, Scope, Sessions};
pub use self::mailbox::{Fetch, Fetched, MailWaiting, Selection, Unread};
pub(super) use self::message::IncomingFields;
pub use self::message::{Incoming, MessageFrame, MessageText};
pub use self::mirror::Synced;
pub(super) use self::mirror::newer_host_frame;
pub use self::pi::{
    CancelMessage, Health, HealthOk, MessageControl, MessageReceipt, PassedReceipt, PiProgress,
    QueuedForPi,
};
pub use self::presence::{
    PresenceAnswer, PresenceChange, PresenceFields, PresenceFrame, PresenceRequest, PresenceUpdate,
    SessionJoined, SessionLeft,
};
pub use self::register::{
    About, Claim, ErrorFrame, Hello, HelloRecord, Register, RegisterFrame, Registered,
    RegistrationFailed, SessionInfo, Unregister,
};
pub use self::relay::{EndAsk, GroupChanged, Refusal, Relay, RelayCall, RelayFrame, Relayed};
pub use self::report::{AskEnded, Progress, Received, Report, Withdraw};
pub use self::resume::{
    CaughtUp, Grant, OpenAsk, Ping, Replay, ReplayFrame, ReplayWanted, Resume, ResumeRecord,
};
pub(super) use self::send::DeliveryFields;
pub use self::send::{
    Delivered, DeliveredTo, Delivery, DeliveryFailed, Extras, Held, OwnedSendIds, Reached, Send,
    SendFrame, SendIds, WithExtras,
};
pub use self::status::{
    Cancel, Query, ReadRequest, State, Status, StatusParty, StatusRequest, Statuses,
};
pub use self::supervisor::{Authorize, Authorized, SupervisorMoved};
pub use self::team::{
    ClaimHolder, ClaimLost, FileClaim, HeldClaim, ListedJob, ListedMember, ListedPool, PoolName,
    TeamAnswer, TeamCall, TeamRequest, TeamState,
};
use super::json::{self, Scanned, Scanner, Value};

/// Reads a field's value with a function that takes a scanner. `None` if it is absent, or `read` rejects it.
fn scan<'a, T>(
    value: Value<'a>,
    read: impl FnOnce(&mut Scanner<'a>) -> Scanned<Option<T>>,
) -> Option<T> {
    json::parse(value.raw(), read).ok()?
}

/// An array's items. `None` unless `read` accepts them all.
fn items<'a, T>(array: Value<'a>, read: impl Fn(Value<'a>) -> Option<T>) -> Option<Vec<T>> {
    scan(array, |scanner| {
        scanner.list(|item| Ok(read(item.value()?)))
    })
}

/// The value of a field that is either `true` or left out.
fn flag(is_set: bool) -> Option<bool> {
    if is_set { Some(true) } else { None }
}
