//! Copies of delivered messages, kept until their recipient's receipt: until then a crash of the broker could lose them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Answer, CallId, Event, SendResult};
use crate::error::Code;
use crate::time::{Millis, Now, RECENT_MS, Recent};
use crate::wire::Text;
use crate::wire::write::Json;

/// How long a send with `confirm` waits for the receipt.
const CONFIRM_MS: Millis = 60_000;
/// How long it goes on waiting once the recipient has lost its link.
const RETURN_MS: Millis = 1000;
const LEFT: &str = "The recipient left before it confirmed the message";

/// What one recipient has not acknowledged.
#[derive(Default)]
struct Unacked {
    copies: VecDeque<(CallId, Json)>,
    /// The calls that wait for a receipt, each with the number that it must reach.
    waiting: Vec<(CallId, CallId)>,
    away_since: Option<Millis>,
}

#[derive(Default)]
pub struct Copies {
    debts: BTreeMap<Text<'static>, Unacked>,
    /// The message id and deadline of each call that waits for its receipt. The deadlines ascend.
    confirms: BTreeMap<CallId, (Text<'static>, Millis)>,
    /// When to look at a recipient that is away.
    checks: BTreeSet<(Millis, Text<'static>)>,
    /// The messages whose receipt will never come.
    abandoned: Recent<CallId, ()>,
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.debts.is_empty()
    }

    /// Each copy, with its recipient and whether its receipt is waited for.
    pub fn all(&self) -> impl Iterator<Item = (&Text<'static>, &Json, bool)> {
        let all = self
            .debts
            .iter()
            .flat_map(|(to, debt)| debt.copies.iter().map(move |copy| (to, copy)));
        all.map(|(to, (call, frame))| (to, frame, self.confirms.contains_key(call)))
    }

    pub fn keep(&mut self, to: &Text<'_>, call: CallId, frame: Json) {
        match self.debts.get_mut(to.as_bytes()) {
            Some(debt) => debt.copies.push_back((call, frame)),
            None => self
                .debts
                .entry(to.owned())
                .or_default()
                .copies
                .push_back((call, frame)),
        }
    }

    /// Settles `call` once the message that went out as `number` has its receipt.
    pub fn confirm(
        &mut self,
        call: CallId,
        number: CallId,
        id: Text<'static>,
        events: &mut Vec<Event>,
        now: Now,
    ) {
        let has_copy = |debt: &&mut Unacked| {
            debt.copies
                .binary_search_by_key(&number, |copy| copy.0)
                .is_ok()
        };
        match self.debts.values_mut().find(has_copy) {
            Some(debt)
                if debt
                    .away_since
                    .is_none_or(|since| now.steady < since + RETURN_MS) =>
            {
                debt.waiting.push((call, number));
                self.confirms.insert(call, (id, now.steady + CONFIRM_MS));
            }
            None if self.abandoned.get(&number, now).is_none() => {
                events.push(result(call, id, None))
            }
            _ => events.push(result(call, id, Some(LEFT))),
        }
    }

    pub fn handle_receipt(&mut self, by: &Text<'_>, seq: u64, events: &mut Vec<Event>) {
        let Some(debt) = self.debts.get_mut(by.as_bytes()) else {
            return;
        };
        debt.away_since = None;
        debt.copies
            .drain(..debt.copies.partition_point(|(call, _)| call.0 <= seq));
        for (call, _) in debt.waiting.extract_if(.., |(_, number)| number.0 <= seq) {
            events.extend(
                self.confirms
                    .remove(&call)
                    .map(|(id, _)| result(call, id, None)),
            );
        }
        if debt.copies.is_empty() {
            self.debts.remove(by.as_bytes());
        }
    }

    pub fn handle_parted(
        &mut self,
        id: &Text<'_>,
        for_good: bool,
        events: &mut Vec<Event>,
        now: Now,
    ) {
        if for_good {
            self.give_up(id, true, events, now);
        } else if let Some(debt) = self
            .debts
            .get_mut(id.as_bytes())
            .filter(|debt| debt.away_since.is_none())
        {
            debt.away_since = Some(now.steady);
            self.checks
                .extend([RETURN_MS, RECENT_MS].map(|wait| (now.steady + wait, id.owned())));
        }
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let confirm = self.confirms.values().next().map(|(_, deadline)| *deadline);
        confirm
            .into_iter()
            .chain(self.checks.first().map(|(time, _)| *time))
            .min()
    }

    pub fn handle_timeout(&mut self, events: &mut Vec<Event>, now: Now) {
        while let Some(oldest) = self
            .confirms
            .first_entry()
            .filter(|oldest| oldest.get().1 <= now.steady)
        {
            let (call, (id, _)) = oldest.remove_entry();
            events.push(result(
                call,
                id,
                Some("The recipient has not taken the message yet, and still may"),
            ));
        }
        while let Some((_, id)) = self
            .checks
            .extract_if(.., |(time, _)| *time <= now.steady)
            .next()
        {
            let Some(since) = self.debts.get(&id).and_then(|debt| debt.away_since) else {
                continue;
            };
            self.give_up(&id, since + RECENT_MS <= now.steady, events, now);
        }
    }

    /// Gives up the calls that wait for receipts. The copies stay.
    pub fn drain_confirms(&mut self) -> impl Iterator<Item = CallId> + use<> {
        std::mem::take(&mut self.confirms).into_keys()
    }

    /// Fails the calls that wait on a recipient and, if it has gone `for_good`, drops its copies.
    fn give_up(&mut self, recipient: &Text<'_>, for_good: bool, events: &mut Vec<Event>, now: Now) {
        let Some(debt) = self.debts.get_mut(recipient.as_bytes()) else {
            return;
        };
        for (call, _) in debt.waiting.drain(..) {
            events.extend(
                self.confirms
                    .remove(&call)
                    .map(|(id, _)| result(call, id, Some(LEFT))),
            );
        }
        if for_good {
            debt.copies
                .drain(..)
                .for_each(|(call, _)| self.abandoned.insert(call, (), now));
            self.debts.remove(recipient.as_bytes());
        }
    }
}

fn result(call: CallId, id: Text<'static>, problem: Option<&str>) -> Event {
    let refusal = problem.map(|problem| Code::Unconfirmed.error(problem));
    Event::Settled(
        call,
        Ok(Answer::Sent(SendResult {
            id,
            refusal,
            lacks_receipt: false,
        })),
    )
}
