//! Messages that arrive, and what becomes of them.

use crate::client::asks::Answered;
use crate::client::inbox::{Ack, ArrivalId, Tag};
use crate::client::{Answer, Client, Event};
use crate::time::Now;
use crate::wire::frames::{Incoming, MailAck, MailWaiting, Progress, Receipt, Received, Withdraw};
use crate::wire::json::Str;
use crate::wire::write::Json;

impl Client {
    /// Call this before a message is passed to a listener, a model or a command, and do not pass it on if this is false.
    /// [`Self::mark`] must follow.
    pub fn give(&mut self, arrival: ArrivalId) -> bool {
        // What a session that has left had not read is another session's now.
        self.require_open().is_ok() && self.inbox.give(arrival)
    }

    /// Says what has been done with a message.
    pub fn mark(&mut self, arrival: ArrivalId, progress: Progress, now: Now) {
        self.inbox.mark(arrival, progress, now);
        self.send_acks(now);
    }

    /// Writes the receipts that would wait for more, as the process is about to end.
    pub fn flush_acks(&mut self, now: Now) {
        for ack in self.inbox.take_acks(true, now) {
            self.write_ack(ack);
        }
    }

    pub(super) fn handle_message(&mut self, frame: &Incoming<'_>, now: Now) {
        let sender = frame.from.id.map(Str::text).unwrap_or_default();
        // These fields mean nothing if another broker writes them.
        let tag = match (frame.seq, &frame.mail) {
            _ if !self.is_native() => None,
            (Some(seq), _) => Some(Tag::Numbered {
                seq,
                confirm: frame.confirm,
            }),
            (None, Some(key)) => Some(Tag::Keyed(key.owned())),
            (None, None) => None,
        };
        let mut arrival = None;
        if let Some(tag) = tag {
            let message = Received {
                session_id: sender.borrowed(),
                message_id: frame.message.id.text(),
            };
            arrival = self
                .inbox
                .receive(message, tag, frame.message.json.raw().len(), now);
            if arrival.is_none() {
                return self.send_acks(now);
            }
        }

        let from = Json::of(frame.from.json);
        let message = Json::of(frame.message.json);
        let ask = frame.message.body.reply_to.map(Str::text);
        let answered = match &ask {
            Some(ask) => self.asks.answered(ask, &sender, &message),
            None => Answered::Unawaited,
        };
        if let (Answered::Call(_) | Answered::Kept, Some(arrival)) = (&answered, arrival) {
            self.mark(arrival, Progress::Read, now);
        }
        match answered {
            Answered::Call(call) => self.settle(call, Ok(Answer::Reply { from, message })),
            Answered::Kept => {}
            Answered::Unawaited => self.events.push(Event::Message {
                from,
                message,
                from_child: frame.from_child,
                arrival,
            }),
        }
        if let Some(ask) = &ask {
            self.end_ask_if_complete(ask);
        }
    }

    pub(super) fn handle_withdraw(&mut self, frame: &Withdraw<'_>, now: Now) {
        self.inbox.withdraw(&frame.message, frame.seq, now);
        self.send_acks(now);
    }

    pub(super) fn handle_mail_waiting(&mut self, frame: &MailWaiting<'_>) {
        if let Some(ask) = &frame.reply_to {
            self.asks.answered_by_mail(ask);
        }
        self.events.push(Event::Mail(frame.unread));
    }

    pub(super) fn send_acks(&mut self, now: Now) {
        self.events
            .extend(self.inbox.take_dropped().into_iter().map(Event::Withdrawn));
        for ack in self.inbox.take_acks(false, now) {
            self.write_ack(ack);
        }
    }

    /// Without a connection it is dropped: the next broker sends the message again, which prompts a new one.
    fn write_ack(&mut self, ack: Ack) {
        match ack {
            Ack::Receipt { sender, seq } => self.tell_broker(Receipt {
                session_id: sender,
                seq,
                refusal: None,
            }),
            Ack::Key(mail) => self.tell_broker(MailAck { mail }),
            Ack::Report(report) => self.tell_broker(report),
        }
    }
}
