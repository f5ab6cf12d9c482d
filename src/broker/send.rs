//! Routing one message.

use twox_hash::XxHash3_128;

use super::links::{MAX_UNREAD_BYTES, Room};
use super::{Broker, Flow, LinkId};
use crate::address::target::Unresolved;
use crate::time::Now;
use crate::wire::json::{Str, Value};
use crate::wire::record::{INVALID_MESSAGE, Message};
use crate::wire::request::Send;
use crate::wire::write::typed;
use crate::wire::{Excess, MIB, Text};

/// Why a send has not been delivered.
enum Setback {
    Refused(Text<'static>),
    Wait(Flow),
}

impl<T: Into<Text<'static>>> From<T> for Setback {
    fn from(reason: T) -> Self {
        Self::Refused(reason.into())
    }
}

/// A well-formed send.
struct Envelope<'a> {
    sender: LinkId,
    to: Str<'a>,
    to_supervisor: bool,
    message: Message<'a>,
}

impl<'a> Envelope<'a> {
    fn check(sender: LinkId, send: Send<'a>) -> Result<Self, Setback> {
        send.attempt_id.optional(Value::string).ok_or("Invalid attemptId format")?;
        let (to, message) = send.to.string().zip(send.message.into_message()).ok_or(INVALID_MESSAGE)?;
        if send.has_channel {
            return Err("Invalid channel".into());
        }
        Excess::check_depth("Message", send.depth).map_err(|excess| excess.to_string())?;
        Ok(Self { sender, to, to_supervisor: send.to_supervisor, message })
    }
}

impl Broker {
    pub(super) fn send(&mut self, sender: LinkId, send: Send<'_>, now: Now) -> Flow {
        let (message_id, attempt_id) = (send.message.id.string(), send.attempt_id.string());
        let refusal = match Envelope::check(sender, send).and_then(|envelope| self.route(&envelope, now)) {
            Ok(()) => None,
            Err(Setback::Refused(reason)) => Some(reason),
            Err(Setback::Wait(flow)) => return flow,
        };
        let answer = typed(if refusal.is_some() { "delivery_failed" } else { "delivered" }, |frame| {
            match message_id {
                Some(id) => frame.add("messageId", id),
                None => frame.add("messageId", "unknown"),
            };
            frame.add("attemptId", attempt_id).add("reason", &refusal);
        });
        self.links.answer(sender, answer, now);
        Flow::Next
    }

    fn route(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<(), Setback> {
        let &Envelope { sender, to, to_supervisor, ref message } = envelope;
        let key = XxHash3_128::oneshot(&message.id.canonical()) ^ self.directory[sender].sender_key;
        let signature = message.body.signature(to, to_supervisor);
        match self.deliveries.get(&key, now) {
            Some(earlier) if *earlier == signature => return Ok(()),
            Some(_) => {
                let problem = "' was already delivered with a different target or payload";
                return Err(Text::concat(&[&"Intercom message ID '", &message.id.text(), &problem]).into());
            }
            None => {}
        }

        let recipient = if to_supervisor { self.supervisor_of(envelope)? } else { self.peer_for(envelope, now)? };
        match self.links.room(sender, recipient, now) {
            Room::Free => {}
            Room::Soon(flow) => return Err(Setback::Wait(flow)),
            Room::Stalled => {
                let problem = format!("\" is not reading its messages: {} MiB wait for it", MAX_UNREAD_BYTES / MIB);
                return Err(Text::concat(&[&"Session \"", &to.text(), &problem]).into());
            }
        }
        let frame = typed("message", |frame| {
            frame.add("from", &self.directory[sender].json).add("message", message.json);
            frame.add("channel", to_supervisor.then_some("supervisor"));
        });
        self.links.push(recipient, frame, now);
        self.deliveries.insert(key, signature, now);
        if to_supervisor {
            self.record_crossing(message.id, sender, recipient, now);
        }
        Ok(())
    }

    fn supervisor_of(&self, &Envelope { sender, to, .. }: &Envelope<'_>) -> Result<LinkId, Setback> {
        let tie = self.directory[sender].supervisor.as_ref().ok_or("Supervisor channel is not authorized")?;
        if !tie.is_named_by(&to.text().trim()) {
            return Err("Supervisor target does not match the authorized relationship".into());
        }
        let found = self.directory.find(&tie.id).ok_or(Unresolved::NotFound);
        self.other_than(sender, found, &to.text())
    }

    fn peer_for(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<LinkId, Setback> {
        let (sender, to) = (envelope.sender, envelope.to.text());
        let guests = envelope.message.body.reply_to.map(|id| self.crossed_from(id, sender, now)).unwrap_or_default();
        let group = self.directory[sender].group();
        let found = self.directory.resolve(&to, group, &guests, self.settings.id_prefixes);
        let recipient = self.other_than(sender, found, &to)?;
        if self.directory[recipient].group() != group && !guests.contains(&recipient) {
            return Err("Target session is in a different intercom group".into());
        }
        Ok(recipient)
    }

    fn other_than(
        &self,
        sender: LinkId,
        found: Result<LinkId, Unresolved<LinkId>>,
        to: &Text<'_>,
    ) -> Result<LinkId, Setback> {
        let recipient = found.map_err(|problem| problem.reason(to, |&link| &self.directory[link].address))?;
        if recipient == sender { Err("Cannot message the current session".into()) } else { Ok(recipient) }
    }
}
