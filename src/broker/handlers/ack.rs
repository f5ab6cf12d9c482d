//! Learning what a recipient has done with its messages.

use std::ops::RangeInclusive;

use super::deliver::receipt_for;
use crate::broker::Broker;
use crate::broker::connections::ConnectionId;
use crate::broker::keys::MessageKey;
use crate::broker::messages::{Ack, Audience, Record, RecordId};
use crate::error::Code;
use crate::time::Now;
use crate::wire::frames::{MailAck, Progress, Receipt, Report, State};

impl Broker {
    /// Of an old client, all that can be known is that its socket has taken a message.
    pub(in crate::broker) fn ack_written(&mut self, recipient: ConnectionId, now: Now) {
        let Some(written) = self.connections.written(recipient) else {
            return;
        };
        let acks = Ack::Written(0)..=Ack::Written(written);
        while let Some(id) = self.first_awaiting(recipient, acks.clone()) {
            if self.is_accompanied(recipient) {
                self.messages.await_read(id);
            } else {
                self.messages.finish(id, State::Delivered, None, now);
            }
        }
    }

    /// A sender's numbered messages have been read, up to some number.
    pub(super) fn receipt(&mut self, recipient: ConnectionId, receipt: &Receipt<'_>, now: Now) {
        let acks =
            receipt_for(&receipt.session_id, 0)..=receipt_for(&receipt.session_id, receipt.seq);
        let reports_drops = self.connections.knows_states(recipient);
        for id in self.messages.awaiting(recipient, acks).collect::<Vec<_>>() {
            // A receipt also passes over what was dropped, so the report on a withdrawal decides.
            let is_ending = self
                .messages
                .get(id)
                .and_then(|it| it.unread.as_ref())
                .is_some_and(|it| it.ending.is_some());
            if !(is_ending && reports_drops) {
                self.messages.finish(id, State::Read, None, now);
            }
        }
        self.connections.note_reading(recipient, now);
    }

    pub(super) fn mail_ack(&mut self, recipient: ConnectionId, ack: &MailAck<'_>, now: Now) {
        let Some(key) = ack.mail.parse().map(MessageKey) else {
            return;
        };
        // The session may have had it from an earlier broker.
        let queued = || {
            self.messages
                .queue(&self.sessions[recipient].party().mailbox)
                .find(|it| it.key() == key)
        };
        let delivered = self.first_awaiting(recipient, Ack::Key(key)..=Ack::Key(key));
        if let Some(id) = delivered.or_else(|| Some(queued()?.id)) {
            self.note_read(id, recipient, now);
        }
        self.connections.note_reading(recipient, now);
    }

    pub(super) fn report(&mut self, recipient: ConnectionId, report: &Report<'_>, now: Now) {
        let session = &self.sessions[recipient];
        let candidates: Vec<_> = self
            .messages
            .with_id(&report.message.message_id)
            .filter(|record| {
                let is_its = record.holder == Some(session.uuid())
                    || record.to.is_same_as(session.party())
                    || self.is_job(record);
                is_its && record.from.address.id == report.message.session_id
            })
            .collect();
        // Of a send to everyone, a session can have its own copy and that of an earlier one with its name.
        let is_own_copy = |record: &&&Record| {
            matches!(record.audience, Audience::Everyone(_))
                && record.holder == Some(session.uuid())
        };
        let mut ids: Vec<_> = candidates
            .iter()
            .filter(is_own_copy)
            .map(|it| it.id)
            .collect();
        if ids.is_empty() {
            ids.extend(candidates.iter().map(|record| record.id).max());
        }
        for id in ids {
            self.note_progress(recipient, id, report.progress, now);
        }
    }

    fn note_progress(
        &mut self,
        recipient: ConnectionId,
        id: RecordId,
        progress: Progress,
        now: Now,
    ) {
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let is_its = record.holder == Some(self.sessions[recipient].uuid());
        match progress {
            Progress::Read if record.unread.is_some() || record.state.is_unread_end() => {
                self.note_read(id, recipient, now)
            }
            Progress::Read => {}
            Progress::Dropped if is_its => self.note_dropped(id, now),
            Progress::Dropped => {}
            Progress::Requeued if record.connection() == Some(recipient) => {
                self.messages.give_back(id, now)
            }
            Progress::Requeued => {}
            // It has been without a connection for so long that the message has ended, or gone to another session.
            _ if record.waiting().is_none() && (record.unread.is_none() || !is_its) => {
                self.send_withdrawal(recipient, id, now)
            }
            _ if self.is_job(record) && !is_its => self.send_withdrawal(recipient, id, now),
            Progress::Arrived | Progress::Kept | Progress::Started => {
                self.note_unread(recipient, id, progress, now)
            }
        }
        self.connections.note_reading(recipient, now);
    }

    fn note_read(&mut self, id: RecordId, reader: ConnectionId, now: Now) {
        let goes_on = |job: &Record| self.is_job(job) && job.unread.is_some();
        if self.messages.get(id).is_some_and(goes_on) {
            self.overtake_ending(id, reader, now);
            self.note_job_read(id, reader, now);
        } else {
            self.messages
                .finish(id, self.state_after_ack(reader), None, now);
        }
    }

    /// A member has started on a message. If that is its job, a withdrawal that is under way comes too late.
    fn overtake_ending(&mut self, id: RecordId, member: ConnectionId, now: Now) {
        if let Some(job) = self.messages.get(id)
            && self.is_job(job)
            && job.holder == Some(self.sessions[member].uuid())
            && job.unread.as_ref().is_some_and(|it| it.ending.is_some())
        {
            self.leave_job_with_member(id, now);
        }
    }

    /// The holder may have dropped it for an earlier broker, whose reason is lost. A receipt may have passed it since.
    fn note_dropped(&mut self, id: RecordId, now: Now) {
        self.messages.complete_ending(id, now);
        let Some(record) = self.messages.get(id) else {
            return;
        };
        let end = match &record.unread {
            _ if record.state > State::Read => return,
            _ if record.is_ask() => State::Withdrawn,
            Some(unread) if unread.has_own_expiry => State::Expired,
            _ => State::Failed,
        };
        let code = match end {
            State::Expired => Code::MailExpired,
            _ => Code::Withdrawn,
        };
        let problem = "dropped the message unread: it had ended when the last broker stopped";
        let why = record.to.address.error(code, problem);
        self.messages.finish_unread(id, end, why, now);
    }

    fn note_unread(&mut self, holder: ConnectionId, id: RecordId, progress: Progress, now: Now) {
        if let Some(unread) = self.messages.get(id).and_then(|record| record.waiting()) {
            let is_ending = unread.ending.is_some();
            self.attach(id, holder, now);
            if is_ending {
                self.send_withdrawal(holder, id, now);
            }
        }
        if progress != Progress::Arrived {
            self.messages.note_kept(id);
            self.send_receipts_for(&[id], now);
        }
        if progress == Progress::Started {
            self.messages.note_started(id, now);
            self.overtake_ending(id, holder, now);
        }
    }

    fn first_awaiting(
        &self,
        recipient: ConnectionId,
        acks: RangeInclusive<Ack>,
    ) -> Option<RecordId> {
        self.messages.awaiting(recipient, acks).next()
    }
}
