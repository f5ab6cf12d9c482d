//! What becomes of a send that is not refused.

use super::connections::Flow;
use super::messages::Route;
use crate::wire::Text;

pub enum Outcome {
    /// A live session has it, or will have. Only our own client is told the route.
    Delivered(Option<Route>),
    /// It is in the store, for a recipient that is away. The text tells the sender so.
    Held(Text<'static>),
    /// The sender is answered when the store has committed it, or the bridge has reported on it.
    Pending,
    /// The frame is not consumed, and comes again.
    Blocked(Flow),
    /// It gets no answer: it was answered before, or its sender must replay it.
    Ignored,
}
