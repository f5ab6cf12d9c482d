//! Routing one message: deduplicate it, resolve its target, admit it, and accept it.

use uuid::Uuid;

use super::answer::SendKind;
use super::mail::MailOutcome;
use crate::address::target::Address;
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Flow, MAX_UNREAD_BYTES, Room};
use crate::broker::envelope::{Envelope, call_number};
use crate::broker::messages::Delivery;
use crate::broker::outcome::{Outcome, Route};
use crate::broker::record::{DedupKey, MessageKey};
use crate::broker::resolve::{Recipient, Resolver};
use crate::broker::sessions::Departure;
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::frames::{ReplayWanted, Send, SendIds};
use crate::wire::json::Str;
use crate::wire::record::Message;
use crate::wire::{MIB, Text};

impl Broker {
    pub(super) fn send(&mut self, sender: ConnectionId, send: Send<'_>, now: Now) -> Flow {
        let ids = send.ids();
        let target = send.to.string();
        let envelope = match Envelope::check(sender, self.connections.dialect(sender), send) {
            Ok(envelope) => envelope,
            Err(why) => {
                self.refuse_send(sender, ids, target, None, &why, now);
                return Flow::Next;
            }
        };
        match self.route(&envelope, now) {
            Ok(Outcome::Delivered(route)) => {
                let kind = match envelope.extras.wait {
                    Some(_) => SendKind::Ask,
                    None => SendKind::Message,
                };
                self.answer_delivered(sender, ids, route, kind, now);
            }
            Ok(Outcome::Held(notice)) => self.answer_held(sender, ids, &notice, now),
            Ok(Outcome::Relayed | Outcome::Ignored) => {}
            Ok(Outcome::Blocked(flow)) => return flow,
            Err(why) => self.refuse_send(sender, ids, target, Some(&envelope.message), &why, now),
        }
        Flow::Next
    }

    fn refuse_send(
        &mut self,
        sender: ConnectionId,
        ids: SendIds<'_>,
        target: Option<Str<'_>>,
        message: Option<&Message<'_>>,
        why: &Error,
        now: Now,
    ) {
        let call = call_number(ids, self.connections.dialect(sender));
        self.recovery.note_refusal(sender, call);
        self.journal
            .refusal(self.sessions[sender].labels(), target, message, why, now);
        self.answer_refused(sender, ids, why, now);
    }

    /// An error is a refusal.
    fn route(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<Outcome, Error> {
        if envelope.seq.is_some()
            && let Some(recipient) = envelope.extras.copy_for.as_ref().and_then(Text::parse)
        {
            return Ok(self
                .resend(envelope, recipient, now)
                .map_or(Outcome::Ignored, Outcome::Blocked));
        }

        let dedup_key = self.dedup_key(envelope);
        if let Some(earlier) = self.messages.delivery(dedup_key.key, now) {
            envelope.check_repeat(earlier.signature, dedup_key)?;
            return self.route_again(envelope, earlier, now);
        }
        if self.messages.has_accepted(dedup_key.key, now) {
            return self.outcome_of_mail(envelope, dedup_key, now);
        }

        match self.resolve(envelope, now)? {
            Recipient::NotYet(until) => Ok(self.await_resumes(envelope, until)),
            // Were the refusal's answer lost, that send would come again, and might then succeed behind this one.
            _ if self
                .recovery
                .has_unseen_refusal(envelope.sender, envelope.extras.oldest) =>
            {
                self.want_replay(
                    envelope.sender,
                    ReplayWanted {
                        with_unacked: false,
                    },
                    now,
                );
                Ok(Outcome::Ignored)
            }
            Recipient::Live(recipient) => self.send_live(envelope, recipient, dedup_key, now),
            Recipient::Remote(remote) => self.relay(envelope, remote, now),
            Recipient::Mailbox(mailbox) => {
                self.hold(envelope, mailbox, dedup_key, now)?;
                self.outcome_of_mail(envelope, dedup_key, now)
            }
        }
    }

    fn dedup_key(&self, envelope: &Envelope<'_>) -> DedupKey {
        let sender = self.sessions[envelope.sender].sender_key();
        DedupKey {
            key: MessageKey::of(envelope.message.id, sender),
            signature: envelope
                .message
                .body
                .signature(envelope.to, envelope.to_supervisor),
            sender,
        }
    }

    fn resolve(&self, envelope: &Envelope<'_>, now: Now) -> Result<Recipient, Error> {
        Resolver {
            settings: &self.settings,
            sessions: &self.sessions,
            mailboxes: &self.mailboxes,
            waits: &self.waits,
            supervision: &self.supervision,
            recovery: &self.recovery,
            envelope,
            now,
        }
        .resolve()
    }

    fn await_resumes(&mut self, envelope: &Envelope<'_>, until: Millis) -> Outcome {
        Outcome::Blocked(self.connections.park(envelope.sender, Some(until)))
    }

    fn send_live(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<Outcome, Error> {
        if let Some(wait) = self.admit(envelope, recipient, now)? {
            return Ok(Outcome::Blocked(wait));
        }
        self.note_pi_route(envelope, recipient, now);
        let seq = self.forward(envelope, recipient, now);
        let from = self.sessions[envelope.sender].labels();
        self.journal.message(
            from,
            self.sessions[recipient].labels(),
            &envelope.message,
            now,
        );
        let route = self.accept(envelope, recipient, seq, now);
        let signature = dedup_key.signature;
        self.messages
            .note_delivery(dedup_key.key, Delivery { signature, route }, now);
        Ok(Outcome::Delivered(route))
    }

    /// Fails if the message would close a cycle, or the recipient cannot take it. Gives the wait if it can soon.
    fn admit(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) -> Result<Option<Flow>, Error> {
        if envelope.wait().is_some_and(|wait| wait.blocking) {
            let answered = envelope.message.body.reply_to.map(Str::text);
            self.check_cycle(envelope.sender, recipient, answered.as_ref(), now)?;
        }
        let from = self.sessions[envelope.author(&self.sessions)].record();
        if !self.connections.fits(recipient, envelope.frame(from, None)) {
            let problem = "runs pi-intercom, which takes no message larger than 1 MiB";
            return Err(self.sessions[recipient]
                .address()
                .error(Code::TooLarge, problem));
        }
        match self.connections.room(envelope.sender, recipient, now) {
            Room::Free => Ok(None),
            Room::Soon(wait) => Ok(Some(wait)),
            Room::Stalled => {
                let problem = format!(
                    "\" is not reading its messages: {} MiB wait for it",
                    MAX_UNREAD_BYTES / MIB
                );
                Err(Code::Stalled.error(Text::concat(&[
                    &"Session \"",
                    &envelope.to.text(),
                    &problem,
                ])))
            }
        }
    }

    /// A message that was delivered has come again. If that is the same call, its answer was lost, and with a new
    /// broker so was what the first delivery had set up.
    fn route_again(
        &mut self,
        envelope: &Envelope<'_>,
        earlier: Delivery,
        now: Now,
    ) -> Result<Outcome, Error> {
        if let Some(route) = earlier.route
            && self.call_of(envelope) == Some(route.call)
        {
            if route.is_numbered
                && let Some(wait) = self.resend(envelope, route.to, now)
            {
                return Ok(Outcome::Blocked(wait));
            }
            let recipient = self.sessions.address_of(route.to).into_owned();
            self.expect_reply(envelope, recipient, now);
            return Ok(Outcome::Delivered(Some(route)));
        }
        // A named mailbox may have had this ask from a broker that crashed before it said so.
        if envelope.extras.wait.is_some() && self.recovery.is_catching_up(envelope.sender) {
            match self.resolve(envelope, now)? {
                Recipient::NotYet(until) => return Ok(self.await_resumes(envelope, until)),
                Recipient::Mailbox(mailbox) => {
                    if let Some(consumer) = self.sessions.listed_consumer(&mailbox) {
                        return Ok(Outcome::Delivered(
                            self.accept(envelope, consumer, None, now),
                        ));
                    }
                }
                Recipient::Live(_) | Recipient::Remote(_) => {}
            }
        }
        Ok(Outcome::Delivered(None))
    }

    fn outcome_of_mail(
        &mut self,
        envelope: &Envelope<'_>,
        dedup_key: DedupKey,
        now: Now,
    ) -> Result<Outcome, Error> {
        Ok(match self.mail_outcome(envelope, dedup_key, now)? {
            MailOutcome::Undecided(until) => {
                Outcome::Blocked(self.connections.park(envelope.sender, until))
            }
            MailOutcome::AtConsumer(consumer) => {
                Outcome::Delivered(self.accept(envelope, consumer, None, now))
            }
            MailOutcome::Delivered => Outcome::Delivered(None),
            MailOutcome::Held(notice) => Outcome::Held(notice),
        })
    }

    /// A live session has the message, or will have. `seq` is the number that it went out with.
    fn accept(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        seq: Option<u64>,
        now: Now,
    ) -> Option<Route> {
        if envelope.to_supervisor || envelope.is_ask() {
            self.expect_reply(envelope, self.sessions[recipient].address().clone(), now);
        }
        Some(Route {
            call: self.call_of(envelope)?,
            to: self.sessions[recipient].uuid(),
            is_numbered: seq.is_some(),
        })
    }

    /// Stands for a call of our own client, among those of all sessions.
    fn call_of(&self, envelope: &Envelope<'_>) -> Option<u64> {
        Some(envelope.seq? ^ self.sessions[envelope.sender].uuid().as_u64_pair().1)
    }

    /// Queues the message for a live session. Returns its number, if the recipient owes a receipt for it.
    fn forward(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) -> Option<u64> {
        let author = envelope.author(&self.sessions);
        // A recipient counts numbers by the id that a message is from.
        let can_be_numbered = self.connections.is_native(recipient) && author == envelope.sender;
        let seq = if can_be_numbered { envelope.seq } else { None };
        let is_new = match seq {
            Some(seq) => {
                self.receipts
                    .note_sent(envelope.sender, self.sessions[recipient].uuid(), seq)
            }
            None => true,
        };
        let author = &self.sessions[author];
        if is_new {
            self.connections
                .push(recipient, envelope.frame(author.record(), seq), now);
        }
        if let Some(ask) = envelope.message.body.reply_to {
            self.note_reply(recipient, &ask.text(), &author.id().clone());
        }
        seq
    }

    /// Passes on a message that was called delivered before, and so is never refused. Gives the wait if its recipient
    /// may be about to resume.
    fn resend(&mut self, envelope: &Envelope<'_>, recipient: Uuid, now: Now) -> Option<Flow> {
        if let Some(recipient) = self.sessions.find_uuid(recipient) {
            self.forward(envelope, recipient, now);
        } else if let Some(settled) = self.recovery.settles_at(now) {
            return Some(self.connections.park(envelope.sender, Some(settled)));
        } else {
            self.tell_peer_gone(envelope.sender, recipient, Departure::ConnectionLost, now);
        }
        None
    }

    /// Notes what a reply to this message will need.
    fn expect_reply(&mut self, envelope: &Envelope<'_>, recipient: Address, now: Now) {
        let id = envelope.message.id.text();
        if envelope.to_supervisor {
            self.permit_reply(envelope.sender, &id, now);
        }
        if let Some(wait) = envelope.wait() {
            self.open_ask(envelope.sender, &id, recipient, wait, now);
        }
    }
}
