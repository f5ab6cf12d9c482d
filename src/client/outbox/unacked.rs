//! Delivered messages, kept until their recipient's receipt: until then a crash of the broker could lose them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::client::event::{Answer, CallId, Event, SendResult};
use crate::error::{Code, Error};
use crate::time::{Millis, Now, RECENT_MS, Recent};
use crate::wire::Text;
use crate::wire::write::Json;

/// How long a send with `confirm` waits for the receipt.
const CONFIRM_MS: Millis = 60_000;
/// How long it goes on waiting once the recipient has lost its connection.
const RETURN_MS: Millis = 1000;
const LEFT: &str = "The recipient left before it confirmed the message";
const OVERDUE: &str = "The recipient has not taken the message yet, and still may";

#[derive(Default)]
pub struct Unacked {
    /// A recipient is here only while it has messages to ack.
    recipients: BTreeMap<Text<'static>, Recipient>,
    /// The calls that wait for a receipt. Their deadlines ascend.
    confirms: BTreeMap<CallId, Confirm>,
    /// When to look at a recipient that is away.
    checks: BTreeSet<(Millis, Text<'static>)>,
    /// The numbers of the messages whose receipt will never come.
    abandoned: Recent<CallId, ()>,
}

#[derive(Default)]
struct Recipient {
    /// The frames by their numbers, which ascend.
    frames: VecDeque<(CallId, Json)>,
    waiters: Vec<Waiter>,
    away_since: Option<Millis>,
}

struct Waiter {
    call: CallId,
    /// What the receipt must reach. For a retry, this is the number of the first delivery.
    number: CallId,
}

struct Confirm {
    message_id: Text<'static>,
    deadline: Millis,
}

pub struct UnackedMessage<'a> {
    pub recipient: &'a Text<'static>,
    pub frame: &'a Json,
    /// Whether a call waits for the receipt.
    pub confirm: bool,
}

impl Recipient {
    fn holds(&self, number: CallId) -> bool {
        self.frames
            .binary_search_by_key(&number, |(number, _)| *number)
            .is_ok()
    }

    fn is_overdue(&self, now: Now) -> bool {
        self.away_since
            .is_some_and(|since| since + RETURN_MS <= now.steady)
    }
}

impl Unacked {
    pub fn is_empty(&self) -> bool {
        self.recipients.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = UnackedMessage<'_>> {
        self.recipients.iter().flat_map(move |(id, recipient)| {
            recipient
                .frames
                .iter()
                .map(move |(number, frame)| UnackedMessage {
                    recipient: id,
                    frame,
                    confirm: self.confirms.contains_key(number),
                })
        })
    }

    pub fn keep(&mut self, to: &Text<'_>, number: CallId, frame: Json) {
        // `entry` alone would copy the id for each message.
        let recipient = match self.recipients.get_mut(to.as_bytes()) {
            Some(recipient) => recipient,
            None => self.recipients.entry(to.owned()).or_default(),
        };
        recipient.frames.push_back((number, frame));
    }

    pub fn await_receipt(
        &mut self,
        call: CallId,
        number: CallId,
        message_id: Text<'static>,
        now: Now,
    ) -> Option<Event> {
        let Some(recipient) = self.recipients.values_mut().find(|it| it.holds(number)) else {
            let problem = self.abandoned.get(&number, now).map(|_| unconfirmed(LEFT));
            return Some(settled(call, message_id, problem));
        };
        if recipient.is_overdue(now) {
            return Some(settled(call, message_id, Some(unconfirmed(LEFT))));
        }
        recipient.waiters.push(Waiter { call, number });
        let deadline = now.steady + CONFIRM_MS;
        self.confirms.insert(
            call,
            Confirm {
                message_id,
                deadline,
            },
        );
        None
    }

    /// Whether no call waits for this message's receipt any more, because its recipient has gone or turned it down.
    pub fn is_abandoned(&self, number: CallId, now: Now) -> bool {
        let has_left = |it: &Recipient| it.is_overdue(now) && it.holds(number);
        self.abandoned.peek(&number, now).is_some() || self.recipients.values().any(has_left)
    }

    /// With a refusal, the receipt is for one message, which will not be read.
    pub fn handle_receipt(
        &mut self,
        id: &Text<'_>,
        seq: u64,
        refusal: Option<Error>,
        now: Now,
    ) -> Vec<Event> {
        if refusal.is_some() {
            self.abandoned.insert(CallId(seq), (), now);
        }
        let Some(recipient) = self.recipients.get_mut(id.as_bytes()) else {
            return Vec::new();
        };
        recipient.away_since = None;
        let acked = recipient
            .frames
            .partition_point(|(number, _)| number.0 <= seq);
        recipient.frames.drain(..acked);
        let waiters = recipient
            .waiters
            .extract_if(.., |it| it.number.0 <= seq)
            .collect();
        if recipient.frames.is_empty() {
            self.recipients.remove(id.as_bytes());
        }
        self.settle(waiters, refusal)
    }

    pub fn handle_peer_away(&mut self, id: &Text<'_>, now: Now) {
        if let Some(recipient) = self.recipients.get_mut(id.as_bytes())
            && recipient.away_since.is_none()
        {
            recipient.away_since = Some(now.steady);
            for wait in [RETURN_MS, RECENT_MS] {
                self.checks.insert((now.steady + wait, id.owned()));
            }
        }
    }

    pub fn handle_peer_gone(&mut self, id: &Text<'_>, now: Now) -> Vec<Event> {
        let Some(recipient) = self.recipients.remove(id.as_bytes()) else {
            return Vec::new();
        };
        for (number, _) in recipient.frames {
            self.abandoned.insert(number, (), now);
        }
        self.settle(recipient.waiters, Some(unconfirmed(LEFT)))
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let confirm = self.confirms.values().next().map(|it| it.deadline);
        let check = self.checks.first().map(|(time, _)| *time);
        [confirm, check].into_iter().flatten().min()
    }

    pub fn handle_timeout(&mut self, now: Now) -> Vec<Event> {
        let mut results = Vec::new();
        while let Some(oldest) = self.confirms.first_entry()
            && oldest.get().deadline <= now.steady
        {
            let (call, confirm) = oldest.remove_entry();
            results.push(settled(
                call,
                confirm.message_id,
                Some(unconfirmed(OVERDUE)),
            ));
        }
        while self
            .checks
            .first()
            .is_some_and(|(time, _)| *time <= now.steady)
            && let Some((_, id)) = self.checks.pop_first()
        {
            results.extend(self.check_away(&id, now));
        }
        results
    }

    pub fn drain_confirms(&mut self) -> impl Iterator<Item = CallId> + use<> {
        std::mem::take(&mut self.confirms).into_keys()
    }

    /// Fails the calls that wait for a recipient that is away. Its messages are kept for longer.
    fn check_away(&mut self, id: &Text<'static>, now: Now) -> Vec<Event> {
        let Some(recipient) = self.recipients.get_mut(id) else {
            return Vec::new();
        };
        match recipient.away_since {
            None => Vec::new(),
            Some(since) if since + RECENT_MS <= now.steady => self.handle_peer_gone(id, now),
            Some(_) => {
                let waiters = std::mem::take(&mut recipient.waiters);
                self.settle(waiters, Some(unconfirmed(LEFT)))
            }
        }
    }

    /// A waiter whose call has timed out gets no second result.
    fn settle(&mut self, waiters: Vec<Waiter>, problem: Option<Error>) -> Vec<Event> {
        let mut results = Vec::new();
        for Waiter { call, .. } in waiters {
            if let Some(confirm) = self.confirms.remove(&call) {
                results.push(settled(call, confirm.message_id, problem.clone()));
            }
        }
        results
    }
}

fn unconfirmed(reason: &str) -> Error {
    Code::Unconfirmed.error(reason)
}

fn settled(call: CallId, id: Text<'static>, problem: Option<Error>) -> Event {
    let result = SendResult {
        id,
        refusal: problem,
        lacks_receipt: false,
        recipients: Vec::new(),
    };
    Event::Settled(call, Ok(Answer::Sent(result)))
}
