//! What becomes of a send that is not refused.

use uuid::Uuid;

use super::connections::Flow;
use crate::wire::Text;

pub enum Outcome {
    /// A live session has it, or will have. Only our own client is told the route.
    Delivered(Option<Route>),
    /// It is in the store, for a recipient that is away. The text tells the sender so.
    Held(Text<'static>),
    /// The bridge has it, and the sender is answered when the bridge reports.
    Relayed,
    /// The frame is not consumed, and comes again.
    Blocked(Flow),
    /// It gets no answer: it was answered before, or its sender must replay it.
    Ignored,
}

/// The way that a message from our own client has taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// Tells the same call, sent again after a lost connection, from a later one with the same message id.
    pub call: u64,
    pub to: Uuid,
    /// Whether the recipient gives a receipt.
    pub is_numbered: bool,
}
