//! Calls that wait for the broker's answer.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use twox_hash::XxHash3_128;

use crate::error::{Code, Error};
use crate::time::{Millis, Now, Recent};
use crate::wire::Text;
use crate::wire::write::ToJson;

/// Names a call. Its digits are the frame's `requestId` or `attemptId`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

impl CallId {
    fn parse(text: &Text<'_>) -> Option<Self> {
        str::from_utf8(text.as_bytes()).ok()?.parse().ok().map(Self)
    }
}

impl ToJson for CallId {
    fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        self.0.write_json(out);
        out.push(b'"');
    }
}

/// What a call waits for.
#[derive(Debug, PartialEq, Eq)]
pub enum Awaited {
    List,
    Presence,
    Authorization,
    Delivery(Text<'static>),
}

impl Awaited {
    fn timeout(&self) -> (Millis, &'static str) {
        match self {
            Self::List => (5000, "List sessions timeout"),
            Self::Presence => (5000, "Presence update timeout"),
            Self::Authorization => (5000, "Supervisor authorization timeout"),
            Self::Delivery(_) => (10_000, "Send timeout"),
        }
    }
}

pub struct OpenSend {
    pub call: CallId,
    pub signature: u64,
    is_first_use: bool,
}

#[derive(Default)]
pub struct Pending {
    last_id: u64,
    calls: BTreeMap<CallId, (Millis, Awaited)>,
    deadlines: BTreeSet<(Millis, CallId)>,
    sends: HashMap<Text<'static>, OpenSend>,
    /// Sends that stay in `sends` until the caller has their result, as to the caller they are still open.
    settled_sends: Vec<Text<'static>>,
    used_message_ids: Recent<u128, ()>,
}

impl Pending {
    /// An id for a call that is settled without the broker.
    pub fn next_id(&mut self) -> CallId {
        self.last_id += 1;
        CallId(self.last_id)
    }

    pub fn start(&mut self, awaited: Awaited, now: Now) -> CallId {
        let (call, deadline) = (self.next_id(), now.steady + awaited.timeout().0);
        self.calls.insert(call, (deadline, awaited));
        self.deadlines.insert((deadline, call));
        call
    }

    pub fn start_send(&mut self, message_id: &Text<'_>, signature: u64, now: Now) -> CallId {
        let key = XxHash3_128::oneshot(message_id.as_bytes());
        let is_first_use = self.used_message_ids.get(&key, now).is_none();
        self.used_message_ids.insert(key, (), now);
        let call = self.start(Awaited::Delivery(message_id.owned()), now);
        self.sends.insert(message_id.owned(), OpenSend { call, signature, is_first_use });
        call
    }

    pub fn open_send(&self, message_id: &Text<'_>) -> Option<&OpenSend> {
        self.sends.get(message_id.as_bytes())
    }

    /// The call that an answer belongs to. `None` for one that is late or of the wrong kind.
    pub fn finish(&mut self, request_id: &Text<'_>, kind: &Awaited) -> Option<CallId> {
        let call = CallId::parse(request_id).filter(|call| self.calls.get(call).is_some_and(|open| open.1 == *kind))?;
        self.remove(call).map(|_| call)
    }

    /// Older brokers echo no attempt id. Their answer could be a late one, unless the message id is new.
    pub fn finish_send(&mut self, message_id: &Text<'_>, attempt_id: Option<&Text<'_>>) -> Option<CallId> {
        let &OpenSend { call, is_first_use, .. } = self.open_send(message_id)?;
        let matches = attempt_id.map_or(is_first_use, |attempt| CallId::parse(attempt) == Some(call));
        matches.then(|| self.remove(call)).flatten().map(|_| call)
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub fn pop_expired(&mut self, now: Now) -> Option<(CallId, Error)> {
        let &(_, call) = self.deadlines.first().filter(|&&(deadline, _)| deadline <= now.steady)?;
        Some((call, Code::Timeout.error(self.remove(call)?.timeout().1)))
    }

    /// The caller has been given all results so far.
    pub fn forget_settled(&mut self) {
        for message_id in self.settled_sends.drain(..) {
            self.sends.remove(&message_id);
        }
    }

    /// Gives up every call, the oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = CallId> + use<> {
        self.deadlines.clear();
        self.sends.clear();
        std::mem::take(&mut self.calls).into_keys()
    }

    fn remove(&mut self, call: CallId) -> Option<Awaited> {
        let (deadline, awaited) = self.calls.remove(&call)?;
        self.deadlines.remove(&(deadline, call));
        if let Awaited::Delivery(message_id) = &awaited {
            self.settled_sends.push(message_id.clone());
        }
        Some(awaited)
    }
}
