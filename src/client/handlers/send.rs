//! Sending a message, and what becomes of it.

use super::pending::{Awaited, Outgoing};
use super::{Answer, CallId, Client, Event, SendResult};
use crate::address::target::{Address, NOT_FOUND};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::{self, Value};
use crate::wire::native::Wait;
use crate::wire::record::{Draft, INVALID_MESSAGE};
use crate::wire::reply::Delivery;
use crate::wire::write::{Json, object, typed};
use crate::wire::{LimitError, MAX_REQUEST_BYTES, Text};

/// More than the fields that the client adds to a draft can take, its `source` apart.
const ENVELOPE_BYTES: usize = 384;

/// What a send's arguments say.
#[derive(Default)]
struct Order<'a> {
    to: Value<'a>,
    draft: Draft<'a>,
    confirm: bool,
    ask: Value<'a>,
    depth: usize,
}

impl<'a> Order<'a> {
    fn parse(args: &'a str) -> Result<Self, Error> {
        let mut order = Self::default();
        order.depth = json::parse(args, |scanner| {
            scanner.object(|key, scanner| match key {
                b"message" => Draft::scan(scanner).map(|found| order.draft = found),
                b"to" => scanner.value().map(|found| order.to = found),
                b"confirm" => scanner.value().map(|found| order.confirm = found.is_true()),
                b"ask" => scanner.value().map(|found| order.ask = found),
                _ => scanner.value().map(drop),
            })?;
            Ok(scanner.deepest())
        })?;
        Ok(order)
    }

    /// How the caller waits, if the call is an ask.
    fn wait(&self) -> Result<Option<Wait>, Error> {
        let [ms, blocking] = self.ask.fields(["timeoutMs", "blocking"]);
        let ms = ms
            .optional(Value::count)
            .ok_or_else(|| Code::InvalidArgument.error("timeoutMs must be 0 or more"))?;
        let wait = Wait {
            ms: ms.unwrap_or(Wait::DEFAULT_MS),
            blocking: blocking.is_true(),
            by_status: false,
        };
        Ok((!self.ask.is_absent()).then_some(wait))
    }
}

impl Client {
    /// Sends `{to, message: {id?, replyTo?, expectsReply?, replyError?, content}, confirm?, ask?}`. With
    /// `ask: {timeoutMs?, blocking?, detached?}`, the call's result is the reply; if `detached`, it is the delivery, and
    /// the reply is an ordinary message. While an equal send with the same id is open, this returns that one's call.
    pub fn send(&mut self, args: &str, to_supervisor: bool, now: Now) -> Result<CallId, Error> {
        self.require_open()?;
        let order = Order::parse(args)?;
        let (
            wait,
            Order {
                to,
                draft,
                confirm,
                depth,
                ask,
            },
        ) = (order.wait()?, order);
        let is_ask_call = wait.is_some() && !ask.fields(["detached"])[0].is_true();
        let id = draft
            .id
            .optional(Value::text)
            .ok_or_else(|| Code::InvalidArgument.error("Invalid message id"))?;
        let id = id.map_or_else(|| (self.new_id)().to_string().into(), |id| id.owned());
        let outgoing = Outgoing {
            id,
            to_supervisor,
            confirm,
            is_ask_call,
        };

        let bytes = args.len()
            + ENVELOPE_BYTES
            + self
                .source
                .as_ref()
                .map_or(0, |source| source.as_bytes().len());
        let checked = to
            .string()
            .zip(draft.body)
            .ok_or_else(|| Code::InvalidArgument.error(INVALID_MESSAGE))
            .and_then(|ok| {
                LimitError::check_size("Message", bytes, MAX_REQUEST_BYTES)
                    .and(LimitError::check_depth("Message", depth))?;
                Ok(ok)
            });
        let (to, body) = match checked {
            Ok(checked) => checked,
            Err(why) => return Ok(self.settle_at_once(outgoing, Some(why), now)),
        };
        let (id, signature) = (&outgoing.id, body.signature(to, to_supervisor));
        if let Some(open) = self.message_ids.open(id) {
            return (open.signature == signature)
                .then_some(open.call)
                .ok_or_else(|| Error::id_reused(id, "is already pending"));
        }
        // The broker that gets this frame may be a new one, which does not know what the last one delivered.
        if let Some(earlier) = self
            .is_native()
            .then(|| self.message_ids.delivered(id, now))
            .flatten()
        {
            let conflict = (earlier.signature != signature)
                .then(|| Error::id_reused(id, "was already delivered"));
            return Ok(self.settle_at_once(outgoing, conflict, now));
        }

        if wait.is_some() && !self.is_native() {
            self.request(
                Awaited::Asked {
                    ask: id.clone(),
                    target: to.text().owned(),
                },
                "list",
                |_| (),
                now,
            );
        }
        let call = self.pending.next_id();
        self.message_ids.start(id, call, signature, now);
        match wait {
            Some(wait) => self
                .asks
                .open(id, is_ask_call.then_some(call), to.text(), wait, now),
            None if body.is_ask() && self.is_native() && !self.standing.is_stand_in => {
                self.asks.open(id, None, to.text(), Wait::IMPLIED, now);
            }
            None => {}
        }
        let message = object(|message| {
            message.add("id", id).add("timestamp", now.unix);
            message
                .add("replyTo", body.reply_to)
                .add("expectsReply", body.expects_reply);
            message
                .add("replyError", body.reply_error)
                .add("source", &self.source)
                .add("content", body.content.json);
        });
        let frame = typed(
            if to_supervisor {
                "supervisor_send"
            } else {
                "send"
            },
            move |frame| {
                frame
                    .add("to", to)
                    .add("message", &message)
                    .add("attemptId", call);
            },
        );
        let frame = Json::with_capacity(bytes, frame);
        self.submit(call, Awaited::Delivery(outgoing), frame, now);
        Ok(call)
    }

    /// Whether the broker has called the message with this id delivered, whatever its call still waits for.
    pub fn has_delivered(&mut self, id: &str, now: Now) -> bool {
        self.message_ids.delivered(&id.into(), now).is_some()
    }

    pub(super) fn handle_delivery(&mut self, delivery: Delivery<'_>, now: Now) {
        let Delivery {
            message_id,
            attempt_id,
            refusal,
            code,
            to,
            name,
            numbered,
        } = delivery;
        let call = match attempt_id {
            Some(attempt) => attempt.parse().map(CallId),
            None => self
                .message_ids
                .open(&message_id)
                .filter(|open| open.is_first_use)
                .map(|open| open.call),
        };
        let fits = |awaited: &Awaited| matches!(awaited, Awaited::Delivery(outgoing) if outgoing.id == message_id);
        let Some((call, open)) =
            call.and_then(|call| Some((call, self.pending.finish(call, fits)?)))
        else {
            return;
        };
        let Awaited::Delivery(outgoing) = open.awaited else {
            return;
        };
        self.message_ids.settle(&outgoing.id);

        if let Some(reason) = refusal {
            let code = code
                .and_then(|code| code.parse())
                .filter(|_| self.is_native());
            let guess = if reason == *NOT_FOUND {
                Code::NotFound
            } else {
                Code::Refused
            };
            return self.fail_send(call, outgoing, code.unwrap_or(guess).error(reason), true);
        }
        if outgoing.to_supervisor {
            self.standing.crossings.insert(outgoing.id.clone(), (), now);
        }
        if let Some(to) = &to {
            self.asks.delivered(&outgoing.id, || Address {
                id: to.owned(),
                name: name.as_ref().map(Text::owned),
            });
        }
        let owes_receipt = to.filter(|_| numbered && self.is_native());
        self.message_ids
            .deliver(&outgoing.id, owes_receipt.is_some(), now);
        if let Some(to) = owes_receipt {
            self.copies.keep(&to, call, open.frame);
        }
        self.settle_delivered(call, outgoing, now);
    }

    /// A send was refused, which is a result, or got no answer, which is an error.
    pub(super) fn fail_send(
        &mut self,
        call: CallId,
        outgoing: Outgoing,
        why: Error,
        is_refusal: bool,
    ) {
        let was_waiting = self.asks.undelivered(&outgoing.id);
        match (outgoing.is_ask_call, is_refusal) {
            (true, _) if !was_waiting => {}
            (false, true) => self.events.push(outgoing.result(call, Some(why))),
            _ => self.events.push(Event::Settled(call, Err(why))),
        }
    }

    /// Settles a send as the broker would, without troubling it.
    fn settle_at_once(&mut self, outgoing: Outgoing, refusal: Option<Error>, now: Now) -> CallId {
        let call = self.pending.next_id();
        match refusal {
            Some(why) if outgoing.is_ask_call => self.events.push(Event::Settled(call, Err(why))),
            Some(why) => self.events.push(outgoing.result(call, Some(why))),
            None => self.settle_delivered(call, outgoing, now),
        }
        call
    }

    /// A retry with `confirm` waits for the receipt of the first delivery.
    fn settle_delivered(&mut self, call: CallId, outgoing: Outgoing, now: Now) {
        let first = outgoing
            .confirm
            .then(|| self.message_ids.delivered(&outgoing.id, now))
            .flatten();
        match first.and_then(|first| first.number) {
            _ if outgoing.is_ask_call => {}
            Some(number) => self
                .copies
                .confirm(call, number, outgoing.id, &mut self.events, now),
            None => self.events.push(outgoing.result(call, None)),
        }
    }
}

impl Outgoing {
    fn result(self, call: CallId, refusal: Option<Error>) -> Event {
        let result = SendResult {
            lacks_receipt: self.confirm && refusal.is_none(),
            id: self.id,
            refusal,
        };
        Event::Settled(call, Ok(Answer::Sent(result)))
    }
}
