//! What a client knows about the message ids that it has used.

use foldhash::HashMap;
use twox_hash::XxHash3_128;

use super::CallId;
use crate::time::{Now, Recent};
use crate::wire::Text;

/// A send that is open as far as its caller knows.
pub struct OpenSend {
    pub call: CallId,
    pub signature: u64,
    /// An answer without an attempt id, from an older broker, counts only then: it could be a late one otherwise.
    pub is_first_use: bool,
}

/// A message that was delivered.
#[derive(Clone, Copy)]
pub struct Delivered {
    pub signature: u64,
    /// Its number, if a receipt follows it.
    pub number: Option<CallId>,
}

#[derive(Default)]
pub struct MessageIds {
    open: HashMap<u128, OpenSend>,
    /// These stay in `open` until the caller has been given their results.
    settled: Vec<u128>,
    used: Recent<u128, Option<Delivered>>,
}

impl MessageIds {
    pub fn open(&self, id: &Text<'_>) -> Option<&OpenSend> {
        self.open.get(&key(id))
    }

    pub fn delivered(&mut self, id: &Text<'_>, now: Now) -> Option<Delivered> {
        *self.used.get(&key(id), now)?
    }

    pub fn start(&mut self, id: &Text<'_>, call: CallId, signature: u64, now: Now) {
        let key = key(id);
        let earlier = self.used.get(&key, now).copied();
        self.used.insert(key, earlier.flatten(), now);
        self.open.insert(
            key,
            OpenSend {
                call,
                signature,
                is_first_use: earlier.is_none(),
            },
        );
    }

    /// Notes the first delivery of the open send with this id.
    pub fn deliver(&mut self, id: &Text<'_>, is_numbered: bool, now: Now) {
        let key = key(id);
        if let Some((open, used)) = self.open.get(&key).zip(self.used.get(&key, now)) {
            used.get_or_insert(Delivered {
                signature: open.signature,
                number: is_numbered.then_some(open.call),
            });
        }
    }

    pub fn settle(&mut self, id: &Text<'_>) {
        self.settled.push(key(id));
    }

    /// The caller has been given all results so far.
    pub fn forget_settled(&mut self) {
        for key in self.settled.drain(..) {
            self.open.remove(&key);
        }
    }
}

fn key(id: &Text<'_>) -> u128 {
    XxHash3_128::oneshot(id.as_bytes())
}
