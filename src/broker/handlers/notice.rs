//! The broker's own messages, which tell a sender that its ask has ended or its message has expired.

use std::sync::Arc;

use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::journal::Labels;
use crate::broker::record::{DedupKey, MessageKey, Record, SenderKey};
use crate::error::Error;
use crate::time::Now;
use crate::wire::frames::{MessageFrame, RelayFrame};
use crate::wire::record::{Draft, FailureNotice, Session};
use crate::wire::write::Json;
use crate::wire::{Text, json};

impl Broker {
    /// Replies to a message in its recipient's name, which is the one form that every client takes as a failure.
    pub(super) fn send_notice(
        &mut self,
        sender: ConnectionId,
        message_id: &Text<'_>,
        from: &Json,
        why: &Error,
        now: Now,
    ) {
        let notice = Json::of(FailureNotice {
            id: &(self.new_id)().to_string(),
            timestamp: now.unix,
            reply_to: message_id,
            code: why.code.name(),
            reason: &why.message,
        });
        let from_text = json::decode(from.as_bytes());
        let notice_text = json::decode(notice.as_bytes());
        let (Ok(Some(author)), Ok(Some(message))) = (
            json::parse(&from_text, Session::scan),
            json::parse(&notice_text, Draft::scan).map(Draft::into_message),
        ) else {
            unreachable!("the broker writes valid records")
        };
        let author = Address::of(&author);
        let session = &self.sessions[sender];
        self.journal.message(
            &Labels::new(&author, session.group()),
            session.labels(),
            &message,
            now,
        );

        if session.role().is_proxy() {
            let Some(bridge) = self.sessions.bridge(session.group()) else {
                return;
            };
            let relay = RelayFrame {
                ticket: None,
                from,
                is_listed: false,
                to: session.id(),
                is_known: true,
                message: &notice,
            };
            self.connections.push(bridge, relay, now);
        } else if let Some(mailbox) = session.role().listed_mailbox() {
            let dedup_key = DedupKey {
                key: MessageKey((self.new_id)().as_u128()),
                signature: 0,
                sender: SenderKey(0),
            };
            let expires = self.settings.expiry(now);
            let record = Record::new(
                dedup_key,
                Arc::clone(mailbox),
                from.clone(),
                author.id,
                &message,
                expires,
            );
            self.commit(record, now);
        } else {
            self.connections
                .push(sender, MessageFrame::plain(from, &notice), now);
        }
    }
}
