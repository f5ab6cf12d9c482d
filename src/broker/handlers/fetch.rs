//! A named mailbox's mail, which is not pushed: its consumers are told how much waits, and fetch it.

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::mailbox::Mailbox;
use crate::broker::messages::RecordId;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{Fetch, Fetched, MailWaiting, MessageFrame, Selection, Unread};
use crate::wire::record::Priority;

impl Broker {
    pub(super) fn fetch(&mut self, consumer: ConnectionId, fetch: Fetch<'_>, now: Now) {
        let mailbox = self.sessions[consumer].role().named_mailbox().cloned();
        let is_pool = mailbox.as_ref().is_some_and(|it| self.pools.is_pool(it));
        let mut problem = self.messages.load_problem().map(|it| it.message.clone());
        if is_pool && !fetch.selection.is_peek {
            problem =
                Some("That name is a pool, whose jobs go to its members. --peek shows them".into());
        } else if let Some(mailbox) = mailbox {
            let selected = self.select(consumer, &mailbox, &fetch.selection, now);
            for &id in &selected {
                if fetch.selection.is_peek {
                    self.send_copy(consumer, id, now);
                } else {
                    self.deliver(id, consumer, now);
                }
            }
            if !selected.is_empty() {
                self.tell_consumers(&mailbox, None, now);
            }
        }
        self.connections.answer(
            consumer,
            Fetched {
                request_id: fetch.request_id,
                problem,
            },
            now,
        );
    }

    /// Tells a named mailbox's consumers how much waits, and which ask the newest message replies to.
    pub(super) fn tell_consumers(
        &mut self,
        mailbox: &Mailbox,
        answered: Option<&Text<'_>>,
        now: Now,
    ) {
        if self.pools.is_pool(mailbox) {
            return self.pools.note_change();
        }
        let consumers = self.sessions.consumers(mailbox);
        let Some(&any) = consumers.first() else {
            return;
        };
        let mut unread = Unread::default();
        for record in self.deliverable(self.messages.queue(mailbox), any, now) {
            unread.waiting += 1;
            unread.asks += u64::from(record.is_ask());
            unread.fyi += u64::from(record.priority == Priority::Fyi);
            unread.urgent += u64::from(record.priority == Priority::Urgent);
        }
        let waiting = MailWaiting {
            unread,
            reply_to: answered.map(Text::borrowed),
        };
        for &consumer in consumers {
            self.connections.push(consumer, &waiting, now);
        }
    }

    fn select(
        &self,
        consumer: ConnectionId,
        mailbox: &Mailbox,
        selection: &Selection<'_>,
        now: Now,
    ) -> Vec<RecordId> {
        let mut waiting: Vec<_> = self
            .deliverable(self.messages.queue(mailbox), consumer, now)
            .collect();
        if selection.would_wake
            && waiting
                .iter()
                .all(|record| record.priority == Priority::Fyi)
        {
            return Vec::new();
        }
        waiting.sort_by_key(|record| record.priority != Priority::Urgent);
        let mut selected = Vec::new();
        let mut bytes = 0;
        for record in waiting {
            let Some(unread) = record.waiting() else {
                continue;
            };
            if selection.reply_to.is_some() && unread.reply_to != selection.reply_to {
                continue;
            }
            if selection
                .message_id
                .as_ref()
                .is_some_and(|id| *id != record.message_id)
            {
                continue;
            }
            bytes += unread.json_bytes() as u64;
            let is_too_large = bytes > selection.bytes && !selected.is_empty();
            if is_too_large || selection.count == Some(selected.len() as u64) {
                break;
            }
            selected.push(record.id);
        }
        selected
    }

    fn send_copy(&mut self, consumer: ConnectionId, id: RecordId, now: Now) {
        if let Some(record) = self.messages.get(id)
            && let Some(unread) = &record.unread
        {
            let is_redelivered = record.is_repeat_for(self.sessions[consumer].uuid());
            self.connections.push_message(
                consumer,
                MessageFrame::plain(&unread.from, &unread.message),
                is_redelivered,
                now,
            );
        }
    }
}
