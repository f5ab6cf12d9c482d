//! What a client knows about the message ids that it has used.

use foldhash::HashMap;
use twox_hash::XxHash3_128;

use crate::client::event::CallId;
use crate::time::{Now, Recent};
use crate::wire::Text;

/// Stands for a message id, which can be of any length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct IdHash(u128);

impl IdHash {
    fn of(id: &Text<'_>) -> Self {
        Self(XxHash3_128::oneshot(id.as_bytes()))
    }
}

/// A send that is open as far as its caller knows.
struct OpenSend {
    call: CallId,
    signature: u64,
    is_first_use: bool,
}

#[derive(Clone, Copy)]
pub struct Delivered {
    pub signature: u64,
    /// Present if a receipt follows the delivery.
    pub number: Option<CallId>,
}

#[derive(Default)]
pub struct MessageIds {
    open: HashMap<IdHash, OpenSend>,
    /// These stay in `open` until the caller has been given their results.
    settled: Vec<IdHash>,
    used: Recent<IdHash, Option<Delivered>>,
}

impl MessageIds {
    /// The call and the signature of the open send with this id.
    pub fn open(&self, id: &Text<'_>) -> Option<(CallId, u64)> {
        let open = self.open.get(&IdHash::of(id))?;
        Some((open.call, open.signature))
    }

    /// The open send with this id, unless the id was used before. An older broker's answers have no attempt id, and
    /// one to a retry cannot be told from a late one.
    pub fn first_use(&self, id: &Text<'_>) -> Option<CallId> {
        let open = self.open.get(&IdHash::of(id))?;
        open.is_first_use.then_some(open.call)
    }

    pub fn delivered(&mut self, id: &Text<'_>, now: Now) -> Option<Delivered> {
        *self.used.get(&IdHash::of(id), now)?
    }

    pub fn start(&mut self, id: &Text<'_>, call: CallId, signature: u64, now: Now) {
        let hash = IdHash::of(id);
        let earlier = self.used.get(&hash, now).copied();
        self.used.insert(hash, earlier.flatten(), now);
        let open = OpenSend {
            call,
            signature,
            is_first_use: earlier.is_none(),
        };
        self.open.insert(hash, open);
    }

    /// Notes a delivery of the open send with this id. The first one counts, unless a later one has a number.
    pub fn deliver(&mut self, id: &Text<'_>, number: Option<CallId>, now: Now) {
        let hash = IdHash::of(id);
        if let Some(open) = self.open.get(&hash)
            && let Some(used) = self.used.get(&hash, now)
            && (used.is_none() || number.is_some())
        {
            *used = Some(Delivered {
                signature: open.signature,
                number,
            });
        }
    }

    pub fn settle(&mut self, id: &Text<'_>) {
        self.settled.push(IdHash::of(id));
    }

    pub fn forget_settled(&mut self) {
        for hash in self.settled.drain(..) {
            self.open.remove(&hash);
        }
    }
}
