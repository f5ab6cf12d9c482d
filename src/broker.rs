//! The broker as a state machine: frames in, bytes to write out.
//!
//! A driver opens a link for each connection, hands over its frames one at a time, and writes out whatever
//! [`Broker::poll_ready`] points to.

mod directory;
mod links;
mod membership;
mod send;
mod session;
mod supervisor;
#[cfg(test)]
mod tests;

use uuid::Uuid;

use self::directory::Directory;
pub use self::links::LinkId;
use self::links::Links;
use self::supervisor::Supervision;
use crate::time::{Millis, Now, Recent};
use crate::wire::request::Request;
use crate::wire::write::typed;
use crate::wire::{Excess, json};

/// How long a broker without sessions waits for one.
pub const IDLE_EXIT_MS: Millis = 5000;

/// What config.json can change about routing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether the start of an id is a target.
    pub id_prefixes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { id_prefixes: true }
    }
}

/// What the driver does after handing over a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Go on to the next frame.
    Next,
    /// Nothing happened. Hand the same frame over again when the link is next ready, or at this time.
    Wait(Option<Millis>),
    /// Read no more. Write what is queued, then close.
    Close,
}

/// Why a connection is closed.
type Fault = Box<dyn std::error::Error>;

/// All routing state.
pub struct Broker {
    settings: Settings,
    links: Links,
    directory: Directory,
    supervision: Supervision,
    /// The signature of each delivered message, by sender and message id.
    deliveries: Recent<u128, u64>,
    last_departure: Millis,
    new_id: Box<dyn FnMut() -> Uuid>,
}

impl Broker {
    /// A broker that takes session ids and nonces from `new_id`.
    pub fn new(settings: Settings, new_id: Box<dyn FnMut() -> Uuid>, now: Now) -> Self {
        Self {
            settings,
            links: Links::default(),
            directory: Directory::default(),
            supervision: Supervision::default(),
            deliveries: Recent::default(),
            last_departure: now.steady,
            new_id,
        }
    }

    /// A new connection.
    pub fn open(&mut self) -> LinkId {
        self.links.open()
    }

    /// One payload from a link.
    pub fn handle_frame(&mut self, link: LinkId, payload: &[u8], now: Now) -> Flow {
        if let Some(wait) = self.links.held_back(link, now) {
            return wait;
        }
        self.dispatch(link, &json::decode(payload), now).unwrap_or_else(|fault| self.expel(link, &fault, now))
    }

    /// A link announced a frame that is too large to read.
    pub fn handle_excess(&mut self, link: LinkId, excess: Excess, now: Now) -> Flow {
        let fault = self.refuse(link, &excess.to_string(), now);
        self.expel(link, &fault, now)
    }

    /// A link will bring no more frames.
    pub fn handle_end(&mut self, link: LinkId, now: Now) {
        self.leave(link, now);
    }

    /// Forgets a link that has ended, and whatever was still queued for it.
    pub fn release(&mut self, link: LinkId) {
        self.links.release(link);
    }

    /// The next link that has new output, or whose wait is over.
    pub fn poll_ready(&mut self) -> Option<LinkId> {
        self.links.poll_ready()
    }

    /// The bytes to write to a link next; empty if there are none.
    pub fn output(&self, link: LinkId) -> &[u8] {
        self.links.output(link)
    }

    /// This many bytes of `output` have been written.
    pub fn handle_written(&mut self, link: LinkId, bytes: usize, now: Now) {
        self.links.advance(link, bytes, now);
    }

    /// When to exit, unless a session registers first.
    pub fn idle_deadline(&self) -> Option<Millis> {
        self.directory.is_empty().then_some(self.last_departure + IDLE_EXIT_MS)
    }

    fn dispatch(&mut self, link: LinkId, payload: &str, now: Now) -> Result<Flow, Fault> {
        match (Request::parse(payload)?, self.directory.contains(link)) {
            (Request::Send(send), true) => return Ok(self.send(link, send, now)),
            (Request::Register(register), false) => self.register(link, &register, now)?,
            (Request::Register(_), true) => return Err("Received a second register".into()),
            (_, false) => return Err("Received a frame before register".into()),
            (Request::Unregister, true) => self.leave(link, now),
            (Request::List { request_id, group }, true) => self.list(link, request_id, group.as_ref(), now),
            (Request::Presence { request_id, update }, true) => self.presence(link, request_id, update, now)?,
            (Request::Authorize { request_id, child_name, capability }, true) => {
                self.authorize(link, request_id, &child_name.trim(), capability, now)?;
            }
        }
        Ok(Flow::Next)
    }

    /// Tells a link why it is about to be closed, in the one frame that its client can take at this point.
    fn refuse(&mut self, link: LinkId, reason: &str, now: Now) -> Fault {
        let (kind, key) =
            if self.directory.contains(link) { ("error", "error") } else { ("registration_failed", "reason") };
        self.links.answer(link, typed(kind, |frame| _ = frame.add(key, reason)), now);
        reason.into()
    }

    fn expel(&mut self, link: LinkId, fault: &Fault, now: Now) -> Flow {
        let session = self.directory.get(link).map(|session| &session.address.id);
        tracing::warn!(session = session.map(tracing::field::display), "closed a connection: {fault}");
        self.leave(link, now);
        Flow::Close
    }
}
