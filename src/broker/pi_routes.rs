//! Who sent which recent message to one of pi's clients. Its receipts and cancellations name only the message's id.

use twox_hash::XxHash3_128;

use crate::time::{Now, Recent};
use crate::wire::Text;

/// The ids of the two sessions.
pub struct PiRoute {
    pub from: Text<'static>,
    pub to: Text<'static>,
}

/// By the hash of the message's id.
#[derive(Default)]
pub struct PiRoutes(Recent<u128, PiRoute>);

impl PiRoutes {
    pub fn insert(&mut self, message_id: &Text<'_>, route: PiRoute, now: Now) {
        self.0
            .insert(XxHash3_128::oneshot(message_id.as_bytes()), route, now);
    }

    pub fn get(&self, message_id: &Text<'_>, now: Now) -> Option<&PiRoute> {
        self.0
            .peek(&XxHash3_128::oneshot(message_id.as_bytes()), now)
    }
}
