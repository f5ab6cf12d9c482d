//! Following a message to another machine.
//!
//! That machine's broker has the message's state, and says nothing unasked but for its notices. So a status, a withdrawal
//! and a send to everyone each go there as a call, and its answer updates the records here.

use std::collections::BTreeMap;

use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::mailbox::IdPrefix;
use crate::broker::messages::{Audience, Record, RecordId};
use crate::broker::relays::{Inquiry, Ticket};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{Reached, RelayCall, RelayFrame, State, Status};
use crate::wire::record::placeholder_session;
use crate::wire::write::{Json, ToJson, object};
use crate::wire::{Text, json};

impl Broker {
    /// Asks after a message, or withdraws it, on each machine where it may still be unread.
    pub(super) fn inquire(&mut self, id: RecordId, call: RelayCall, now: Now) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let copies = self.messages.copies_of(record);
        let is_new = |copy: &&Record| !self.relays.has_inquiry(copy.id, Some(call));
        let open = copies.into_iter().filter(|it| it.is_unread_elsewhere());
        let records: Vec<_> = open.filter(is_new).map(|it| it.id).collect();
        if records.is_empty() {
            return;
        }
        // A released link refuses a message without content, and does not bounce one with `replyError`.
        let message = Json::of(object(|message| {
            message.add("id", &record.message_id).add("replyError", "");
        }));
        self.call_machines(call, &records, &message, now);
    }

    /// Makes one call for each machine that these copies of one message are for.
    pub(super) fn call_machines(
        &mut self,
        call: RelayCall,
        records: &[RecordId],
        message: impl ToJson + Copy,
        now: Now,
    ) {
        let mut by_machine = BTreeMap::<_, Vec<_>>::new();
        for record in records.iter().filter_map(|&id| self.messages.get(id)) {
            let machine = record.to.address.machine();
            by_machine.entry(machine).or_default().push(record.id);
        }
        for (machine, records) in by_machine {
            let record = self.messages.get(records[0]).expect("it was just found");
            let sender = &record.from;
            let Some(bridge) = self.sessions.bridge(&sender.group) else {
                let why = Code::Unreachable.error("`intercom link` is not running");
                self.note_no_answer(call, &records, &why, now);
                continue;
            };
            let live = self.sessions.with_id(&sender.address.id);
            let name = sender.address.name.as_ref();
            let placeholder =
                placeholder_session(&sender.address.id, name, &"".into(), &sender.group);
            let ticket = Ticket((self.new_id)().as_u128());
            let frame = RelayFrame {
                ticket: Some(ticket.0.to_string().into()),
                call: Some(call),
                from: live.map_or(&placeholder, |it| it.record()),
                is_listed: live.is_some_and(|it| it.is_listed()),
                to: &format!("*@{machine}").into(),
                is_known: call != RelayCall::Status,
                message,
            };
            self.connections.push(bridge, frame, now);
            let inquiry = Inquiry {
                bridge,
                call,
                records,
            };
            self.relays.insert_inquiry(ticket, inquiry);
        }
    }

    /// `answer` has no value if a released link has carried the call.
    pub(super) fn answer_inquiry(
        &mut self,
        &Inquiry {
            call, ref records, ..
        }: &Inquiry,
        answer: Result<Option<Json>, Error>,
        now: Now,
    ) {
        // A released link refuses the call as invalid, but only after it has emptied JetStream.
        if answer
            .as_ref()
            .err()
            .is_none_or(|why| why.code == Code::InvalidArgument)
        {
            records
                .iter()
                .for_each(|&id| self.messages.note_fetched(id));
        }
        let value = match answer {
            Err(why) => return self.note_no_answer(call, records, &why, now),
            Ok(None) => return,
            Ok(Some(value)) => value,
        };
        let text = json::decode(value.as_bytes());
        let Ok(value) = json::parse(&text, |scanner| scanner.value()) else {
            return;
        };
        if call == RelayCall::Everyone {
            if let Some(reached) = Reached::read_all(value) {
                self.note_reached(records, &reached, now);
            }
        } else if let Some(status) = Status::read(value) {
            for &id in records {
                self.note_remote_status(id, &status, now);
            }
        }
    }

    /// The pool or the human on a proxy session's machine that has been asked this, and is still waited for.
    pub(super) fn remote_mailbox_asked(
        &self,
        replier: ConnectionId,
        ask_id: &Text<'_>,
        now: Now,
    ) -> Option<&Text<'static>> {
        let replier = &self.sessions[replier];
        let asks = self.waits.all(now).filter(|(_, id, _)| *id == ask_id);
        let mut asked = asks.map(|(_, _, ask)| ask.to());
        let mailbox =
            asked.find(|to| to.is_remote_name() && to.machine() == replier.address().machine())?;
        Some(&mailbox.id)
    }

    fn note_remote_status(&mut self, id: RecordId, status: &Status<'_>, now: Now) {
        let Some(record) = self.messages.get(id).filter(|it| it.is_unread_elsewhere()) else {
            return;
        };
        let own = match record.audience {
            Audience::Everyone(_) if !status.recipients.is_empty() => status
                .recipients
                .iter()
                .find(|it| is_for(record, &it.to.id)),
            _ => Some(status),
        };
        let Some(status) = own else { return };
        let why = status.reason.as_ref().map(|reason| {
            let code = status.code.as_ref().and_then(Text::parse);
            code.unwrap_or(Code::Refused).error(reason.borrowed())
        });
        let at = status.at.iter().find(|(state, _)| *state == status.state);
        let at = at.map_or(now.unix, |&(_, time)| time);
        if status.state.is_unread_end() {
            // That machine's notice tells the sender.
            return self.messages.note_remote(id, status.state, at, why, now);
        }
        self.messages.note_remote(id, status.state, at, None, now);
        if let Some(why) = why {
            self.answers.note_remote_reason(id, &why);
        }
    }

    fn note_reached(&mut self, copies: &[RecordId], reached: &[Reached<'_>], now: Now) {
        for &id in copies {
            let Some(copy) = self.messages.get(id) else {
                continue;
            };
            let why = match reached.iter().find(|it| is_for(copy, &it.id)) {
                Some(recipient) => recipient.refusal.clone().map(Error::from),
                None => Some(copy.to.address.error(Code::NotFound, "has just left")),
            };
            if let Some(why) = why {
                self.fail_remote_copy(id, why, now);
            }
        }
    }

    fn note_no_answer(&mut self, call: RelayCall, records: &[RecordId], why: &Error, now: Now) {
        for &id in records {
            if call == RelayCall::Status && self.expire_in_jetstream(id, now) {
                continue;
            }
            let why = match (call, why.code) {
                (RelayCall::Everyone, Code::Queued) => {
                    self.messages.note_remote(id, State::Held, now.unix, None, now);
                    continue;
                }
                (RelayCall::Everyone, _) => {
                    self.fail_remote_copy(id, why.clone(), now);
                    continue;
                }
                (_, Code::InvalidArgument) => Code::TooLate.error(
                    "It has gone to a machine whose link is of an earlier release, which neither says whether a message is \
                     read nor takes one back",
                ),
                (RelayCall::Cancel, Code::Queued) => Code::Unconfirmed.error(
                    "Its machine does not answer. When that returns, the message is withdrawn unless it has been read \
                     there, or its link is of release 0.1.0",
                ),
                (RelayCall::Cancel, code) => code.error(format!("The message has not been withdrawn. {why}")),
                (RelayCall::Status, code) => code.error(format!("Its machine has not said more. {why}")),
            };
            self.answers.note_remote_reason(id, &why);
        }
    }

    fn fail_remote_copy(&mut self, id: RecordId, why: Error, now: Now) {
        let copy = self.messages.get(id);
        match copy.and_then(|it| self.sessions.find(&it.from.address.id)) {
            Some(sender) => self.fail_copy(id, why, sender, now),
            None => self.messages.finish(id, State::Failed, Some(why), now),
        }
    }
}

/// Whether a copy is for the session that has this id on its own machine. A named mailbox has its consumers' first half.
fn is_for(copy: &Record, remote_id: &Text<'_>) -> bool {
    let proxy_id = copy.to.address.id.to_string();
    let (own_id, _) = proxy_id.rsplit_once('+').unwrap_or_default();
    match IdPrefix::of(remote_id) {
        None => *remote_id == *own_id,
        prefix => prefix == IdPrefix::of(&own_id.into()),
    }
}
