//! Messages that arrive, and their acks.

use crate::client::inbox::{Arrival, Marks, Tag};
use crate::client::{Answer, Client, Event};
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{Incoming, MailAck, MailWaiting, Receipt};
use crate::wire::json::Str;
use crate::wire::write::Json;

impl Client {
    /// The listener has had the events that were taken. Their senders can let go of the messages among them.
    pub fn ack_events(&mut self, now: Now) {
        let receipts = self.inbox.mark_heard(now);
        self.send_receipts(receipts);
    }

    /// The listener is about to get this piece of held mail. Until then the broker holds it.
    pub fn ack_mail(&mut self, mail: &Text<'_>) {
        self.inbox.ack_mail(mail);
        self.tell_broker(MailAck {
            mail: mail.borrowed(),
        });
    }

    pub(super) fn handle_message(&mut self, frame: &Incoming<'_>, now: Now) {
        let sender = frame.from.id.map(Str::text).unwrap_or_default();
        // These fields mean nothing if another broker writes them.
        let seq = if self.is_native() { frame.seq } else { None };
        let mail = if self.is_native() {
            frame.mail.as_ref()
        } else {
            None
        };
        match (seq, mail) {
            (Some(seq), _) => {
                let tag = Tag::Numbered {
                    seq,
                    confirm: frame.confirm,
                };
                if self.inbox.receive(&sender, &frame.message, tag, now) != Arrival::New {
                    return;
                }
            }
            (None, Some(mail)) => {
                match self
                    .inbox
                    .receive(&sender, &frame.message, Tag::Held(mail), now)
                {
                    Arrival::New => {}
                    Arrival::Repeat => return,
                    Arrival::RepeatToAck => return self.ack_mail(mail),
                }
            }
            (None, None) => {}
        }

        let from = Json::of(frame.from.json);
        let message = Json::of(frame.message.json);
        if let Some(ask) = frame.message.body.reply_to
            && let Some(call) = self.asks.answered(&ask.text(), &sender)
        {
            if let Some(mail) = mail {
                self.ack_mail(mail);
            }
            self.settle(call, Ok(Answer::Reply { from, message }));
            return;
        }
        self.events.push(Event::Message {
            from,
            message,
            from_child: frame.from_child,
            mail: mail.map(Text::owned),
        });
    }

    pub(super) fn handle_mail_waiting(&mut self, frame: &MailWaiting<'_>) {
        if let Some(ask) = &frame.reply_to {
            self.asks.answered_by_mail(ask);
        }
        self.events.push(Event::Mail(frame.unread));
    }

    /// Without a connection they are dropped: the senders' unacked messages will come again and prompt new ones.
    pub(super) fn send_receipts(&mut self, receipts: Marks) {
        for (session_id, seq) in receipts {
            self.tell_broker(Receipt { session_id, seq });
        }
    }
}
