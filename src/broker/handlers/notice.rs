//! The broker's own messages. Most tell a sender that its ask has ended, or its message has expired or failed.

use std::sync::Arc;

use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::journal::Labels;
use crate::broker::keys::{DedupKey, IdHash, SenderKey, SentId};
use crate::broker::mailbox::{Mailbox, MailboxId, Party};
use crate::broker::messages::{Kind, Record, RecordId};
use crate::error::Error;
use crate::time::{Now, WEEK_MS};
use crate::wire::frames::{MessageFrame, MessageText, RelayFrame};
use crate::wire::json::Str;
use crate::wire::record::{Draft, FailureNotice, Information, Session, placeholder_session};
use crate::wire::write::{Json, object};
use crate::wire::{Text, json};

/// A reply in the name of a message's recipient, which is the one form that every client takes as a failure.
pub(super) struct Notice<'a> {
    pub reply_to: &'a Text<'a>,
    pub from: &'a Json,
    pub why: &'a Error,
}

/// The name and the id under which the broker writes what is no reply.
const BROKER: &str = "intercom";

/// How a notice gets to its recipient.
enum Way {
    /// Straight to a session, with no record.
    Session(ConnectionId),
    Mailbox,
    Bridge,
}

impl Broker {
    /// An asker waits for this, so only a listed consumer gets it through its mailbox.
    pub(super) fn notify_asker(&mut self, asker: ConnectionId, notice: Notice<'_>, now: Now) {
        let session = &self.sessions[asker];
        let way = if session.role().is_proxy() {
            Way::Bridge
        } else if session.role().listed_mailbox().is_some() {
            Way::Mailbox
        } else {
            Way::Session(asker)
        };
        self.send_notice(Arc::clone(session.party()), way, notice, now);
    }

    /// Tells a message's sender, who may be long gone, why it has ended.
    pub(super) fn notify_sender(&mut self, id: RecordId, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let Some(why) = record.reason.clone() else {
            return;
        };
        let live = self.sessions.find(&record.from.address.id);
        let sender = Arc::clone(live.map_or(&record.from, |live| self.sessions[live].party()));
        let way = match (sender.mailbox.id(), live) {
            (_, Some(live)) if self.sessions[live].role().is_proxy() => Way::Bridge,
            (MailboxId::Remote { .. }, _) => Way::Bridge,
            (MailboxId::Transient { .. }, Some(live)) => Way::Session(live),
            (MailboxId::Transient { .. }, None) => return,
            _ => Way::Mailbox,
        };
        let reply_to = record.message_id.clone();
        let from = record.to.mailbox.placeholder_session();
        self.send_notice(
            sender,
            way,
            Notice {
                reply_to: &reply_to,
                from: &from,
                why: &why,
            },
            now,
        );
    }

    /// Tells a listed session something, without waking it.
    pub(super) fn inform_session(&mut self, session: ConnectionId, text: &str, now: Now) {
        self.inform(Arc::clone(self.sessions[session].party()), text, now);
    }

    pub(super) fn inform_human(&mut self, group: &Text<'static>, text: &str, now: Now) {
        if let Some(id) = self.inform(Party::of(Mailbox::human(group.clone())), text, now) {
            self.alert(id);
        }
    }

    /// Has the driver tell the person of a message in their mailbox.
    pub(super) fn alert(&mut self, id: RecordId) {
        if let Some(unread) = self.messages.get(id).and_then(|it| it.unread.as_ref()) {
            let message = MessageText {
                json: &unread.message,
                is_redelivered: false,
            };
            self.alerts.push(Json::of(object(|alert| {
                alert.add("from", &*unread.from).add("message", message);
            })));
        }
    }

    fn inform(&mut self, to: Arc<Party>, text: &str, now: Now) -> Option<RecordId> {
        let name = Text::from(BROKER);
        let from = placeholder_session(&name, Some(&name), &"".into(), &to.group);
        let notice = Json::of(Information {
            id: &(self.new_id)().to_string(),
            timestamp: now.unix,
            text,
        });
        self.post(to, Way::Mailbox, &from, &notice, now)
    }

    fn send_notice(&mut self, to: Arc<Party>, way: Way, notice: Notice<'_>, now: Now) {
        let Notice {
            reply_to,
            from,
            why,
        } = notice;
        let notice = Json::of(FailureNotice {
            id: &(self.new_id)().to_string(),
            timestamp: now.unix,
            reply_to,
            code: why.code.name(),
            reason: &why.message,
        });
        self.post(to, way, from, &notice, now);
    }

    /// Returns the notice's record, if it has one.
    fn post(
        &mut self,
        to: Arc<Party>,
        way: Way,
        from: &Json,
        notice: &Json,
        now: Now,
    ) -> Option<RecordId> {
        if let Some(session) = self.sessions.find(&to.address.id) {
            self.brake.note_mail(session, now);
        }
        let from_text = json::decode(from.as_bytes());
        let notice_text = json::decode(notice.as_bytes());
        let (Ok(Some(author)), Ok(Some(message))) = (
            json::parse(&from_text, Session::scan),
            json::parse(&notice_text, Draft::scan).map(Draft::into_message),
        ) else {
            unreachable!("the broker writes valid records")
        };
        let author = Address::of(&author);
        let labels = Labels::new(&to.address, &to.group);
        self.journal
            .message(&Labels::new(&author, &to.group), &labels, &message, now);

        match way {
            Way::Session(session) => {
                self.connections
                    .push(session, MessageFrame::plain(from, notice), now);
            }
            Way::Bridge => {
                let bridge = self.sessions.bridge(&to.group)?;
                let is_connected = self.sessions.find(&to.address.id).is_some();
                let target = if is_connected {
                    &to.address.id
                } else {
                    &to.mailbox.address().id
                };
                let relay = RelayFrame {
                    ticket: None,
                    call: None,
                    from,
                    is_listed: false,
                    to: target,
                    is_known: true,
                    message: notice,
                };
                self.connections.push(bridge, relay, now);
            }
            // A notice passes the limits on a mailbox, but not that on all mail. The status and the history remain.
            Way::Mailbox if self.messages.is_overfull() => {}
            // It would be taken for a job.
            Way::Mailbox if self.pools.is_pool(&to.mailbox) => {}
            Way::Mailbox => {
                let sent = SentId {
                    id: IdHash::of(message.id),
                    sender: SenderKey(0),
                };
                let dedup_key = DedupKey {
                    key: sent.key(),
                    signature: 0,
                    sender: sent.sender,
                };
                let author = Party::of(Mailbox::transient(author, to.group.clone()));
                let lifetime = if self.settings.holds_mail() {
                    WEEK_MS
                } else {
                    0
                };
                let mut record = Record::new(
                    dedup_key,
                    author,
                    Arc::new(from.clone()),
                    Arc::clone(&to),
                    &message,
                    lifetime,
                    now,
                );
                record.kind = Kind::Notice;
                let id = self.messages.hold(record, now);
                if to.mailbox.is_named() {
                    let answered = message.body.reply_to.map(Str::text);
                    self.tell_consumers(&to.mailbox, answered.as_ref(), now);
                } else {
                    self.offer(&to, now);
                }
                return Some(id);
            }
        }
        None
    }
}
