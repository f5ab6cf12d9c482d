//! Routing one message.

use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::answer::write_ids;
use super::connections::{MAX_UNREAD_BYTES, Room};
use super::recipient::Recipient;
use super::session::Session;
use super::{Broker, ConnectionId, Flow};
use crate::address::target::Address;
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::{Str, Value};
use crate::wire::native::{Extras, Wait};
use crate::wire::record::{INVALID_MESSAGE, Message};
use crate::wire::request::Send;
use crate::wire::write::{Fields, Json, ToJson, typed};
use crate::wire::{LimitError, MIB, Text};

/// Why a send has not been delivered.
pub enum Setback {
    Refused(Error),
    /// It gets no answer now: it waits, a connection has it, or its sender starts again.
    Deferred(Flow),
}

impl From<Error> for Setback {
    fn from(why: Error) -> Self {
        Self::Refused(why)
    }
}

/// What is remembered of a delivered message.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub signature: u64,
    /// Present if our own client sent it to a live session.
    pub route: Option<Route>,
}

#[derive(Clone, Copy)]
pub struct Route {
    /// Tells the same call, sent again after a lost connection, from a later one with the same message id.
    call: u64,
    pub to: Uuid,
    pub is_numbered: bool,
}

impl Route {
    /// To a session that gives no receipt.
    pub fn unnumbered(to: Uuid) -> Self {
        Self {
            call: 0,
            to,
            is_numbered: false,
        }
    }
}

/// A well-formed send.
pub struct Envelope<'a> {
    pub sender: ConnectionId,
    pub to: Str<'a>,
    pub to_supervisor: bool,
    pub message: Message<'a>,
    pub attempt_id: Option<Str<'a>>,
    /// The number of the call, if the sender's client is ours.
    seq: Option<u64>,
    extras: Extras<'a>,
}

impl Broker {
    pub(super) fn send(&mut self, sender: ConnectionId, send: Send<'_>, now: Now) -> Flow {
        let (message_id, attempt_id, is_ask) = (
            send.message.id.string(),
            send.attempt_id.string(),
            send.extras.wait.is_some(),
        );
        let ids = |frame: &mut Fields<'_>| write_ids(frame, message_id, attempt_id);
        let seq = attempt_id
            .filter(|_| self.sessions[sender].native.is_some())
            .and_then(|attempt| attempt.text().parse());
        let (target, envelope) = (send.to.string(), check(sender, send, seq));
        match envelope
            .as_ref()
            .map_err(|why| why.clone().into())
            .and_then(|envelope| self.route(envelope, now))
        {
            Ok(route) => self.answer_delivered(sender, ids, route, is_ask, now),
            Err(Setback::Deferred(flow)) => return flow,
            Err(Setback::Refused(why)) => {
                if why.code != Code::Queued {
                    let session = &mut self.sessions[sender];
                    session
                        .native
                        .iter_mut()
                        .for_each(|native| native.last_refused = seq);
                    let message = envelope.as_ref().ok().map(|envelope| &envelope.message);
                    self.history
                        .iter_mut()
                        .for_each(|history| history.refusal(session, target, message, &why, now));
                }
                self.answer_refused(sender, ids, &why, now);
            }
        }
        Flow::Next
    }

    fn route(&mut self, envelope: &Envelope<'_>, now: Now) -> Result<Option<Route>, Setback> {
        let &Envelope {
            sender,
            to,
            to_supervisor,
            ref message,
            seq,
            ref extras,
            ..
        } = envelope;
        if let Some(recipient) = extras
            .copy_for
            .as_ref()
            .filter(|_| seq.is_some())
            .and_then(Text::parse)
        {
            self.resend(envelope, recipient, now)?;
            return Err(Setback::Deferred(Flow::Next));
        }
        let key = message_key(message.id, &self.sessions[sender]);
        let signature = message.body.signature(to, to_supervisor);
        let call = seq.map(|seq| seq ^ self.sessions[sender].uuid.as_u64_pair().1);
        if let Some(earlier) = self.deliveries.get(&key, now).copied() {
            check_signature(message, earlier.signature == signature)?;
            return self.route_again(envelope, earlier, call, now);
        }
        if self.mailbox.has_taken(key, now) {
            return self.route_as_mail(envelope, key, signature, call, now);
        }

        let recipient = self.recipient_for(envelope, now)?;
        // Were the refusal's answer lost, that send would come again, and might then succeed behind this one.
        let last_refused = self.sessions[sender]
            .native
            .as_ref()
            .and_then(|native| native.last_refused);
        if last_refused.is_some_and(|refused| refused >= extras.oldest) {
            self.rewind(sender, false, now);
            return Err(Setback::Deferred(Flow::Next));
        }
        let recipient = match recipient {
            Recipient::Live(recipient) => recipient,
            Recipient::Remote(remote) => {
                return Err(Setback::Deferred(self.relay(envelope, remote, now)?));
            }
            Recipient::Mailbox(known) => {
                self.hold(envelope, known, key, signature, now)?;
                return self.route_as_mail(envelope, key, signature, call, now);
            }
        };
        if self.wait_of(envelope).is_some_and(|wait| wait.blocking) {
            self.check_ring(
                sender,
                recipient,
                message.body.reply_to.map(Str::text).as_ref(),
                now,
            )?;
        }
        self.check_fit(
            recipient,
            message_frame(&self.sessions[self.author(envelope)].json, envelope, None),
        )?;
        match self.connections.room(sender, recipient, now) {
            Room::Free => {}
            Room::Soon(flow) => return Err(Setback::Deferred(flow)),
            Room::Stalled => {
                let problem = format!(
                    "\" is not reading its messages: {} MiB wait for it",
                    MAX_UNREAD_BYTES / MIB
                );
                return Err(Code::Stalled
                    .error(Text::concat(&[&"Session \"", &to.text(), &problem]))
                    .into());
            }
        }
        self.note_pi_route(envelope, recipient, now);
        let is_numbered = self.forward(envelope, recipient, now);
        if let Some(history) = &mut self.history {
            history.message(
                &self.sessions[sender].origin,
                &self.sessions[recipient].party,
                message,
                false,
                now,
            );
        }
        let route = self.accept(envelope, recipient, call, is_numbered, now);
        self.deliveries
            .insert(key, Delivery { signature, route }, now);
        Ok(route)
    }

    /// A message that was delivered has come again. If that is the same call, its answer was lost, and with a new
    /// broker so was what the first delivery had set up.
    fn route_again(
        &mut self,
        envelope: &Envelope<'_>,
        earlier: Delivery,
        call: Option<u64>,
        now: Now,
    ) -> Result<Option<Route>, Setback> {
        if let Some(route) = earlier.route.filter(|route| Some(route.call) == call) {
            if route.is_numbered {
                self.resend(envelope, route.to, now)?;
            }
            self.track(
                envelope,
                self.sessions.address_of(route.to).into_owned(),
                now,
            );
            return Ok(Some(route));
        }
        // A desk may have had this ask from a broker that crashed before it said so.
        if envelope.extras.wait.is_some()
            && self.sessions[envelope.sender].is_catching_up()
            && let Recipient::Mailbox(desk) = self.recipient_for(envelope, now)?
            && let Some(attendant) = self.attendant_of(&desk)
        {
            return Ok(self.accept(envelope, attendant, call, false, now));
        }
        Ok(None)
    }

    /// The answer to a send whose message has become mail. At an attended desk, that is as good as delivered.
    fn route_as_mail(
        &mut self,
        envelope: &Envelope<'_>,
        key: u128,
        signature: u64,
        call: Option<u64>,
        now: Now,
    ) -> Result<Option<Route>, Setback> {
        let attendant = self.fate_of_mail(envelope, key, signature, now)?;
        Ok(attendant.and_then(|attendant| self.accept(envelope, attendant, call, false, now)))
    }

    /// A live session has the message, or will have.
    fn accept(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        call: Option<u64>,
        is_numbered: bool,
        now: Now,
    ) -> Option<Route> {
        if envelope.to_supervisor || envelope.message.body.is_ask() {
            self.track(envelope, self.sessions[recipient].address.clone(), now);
        }
        call.map(|call| Route {
            call,
            to: self.sessions[recipient].uuid,
            is_numbered,
        })
    }

    /// Queues the message, and returns whether it is numbered.
    fn forward(&mut self, envelope: &Envelope<'_>, recipient: ConnectionId, now: Now) -> bool {
        let (sender, author) = (envelope.sender, self.author(envelope));
        // A recipient counts numbers by the id that a message is from.
        let seq = envelope
            .seq
            .filter(|_| self.sessions[recipient].native.is_some() && author == sender);
        if seq.is_none_or(|seq| self.note_numbered(sender, self.sessions[recipient].uuid, seq)) {
            self.connections.push(
                recipient,
                message_frame(&self.sessions[author].json, envelope, seq),
                now,
            );
        }
        if let Some(ask) = envelope.message.body.reply_to {
            self.close_ask(
                recipient,
                &ask.text(),
                &self.sessions[author].address.id.clone(),
            );
        }
        seq.is_some()
    }

    /// Passes on a message that was called delivered before. Having been let in once, it is never refused.
    fn resend(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: Uuid,
        now: Now,
    ) -> Result<(), Setback> {
        match (
            self.sessions.find_uuid(recipient),
            self.recovery.settles_at(now),
        ) {
            (Some(recipient), _) => _ = self.forward(envelope, recipient, now),
            (None, Some(settled)) => {
                return Err(Setback::Deferred(
                    self.connections.park(envelope.sender, Some(settled)),
                ));
            }
            (None, None) => self.part(envelope.sender, recipient, false, now),
        }
        Ok(())
    }

    /// Notes what a reply to this message will need.
    pub(super) fn track(&mut self, envelope: &Envelope<'_>, recipient: Address, now: Now) {
        let id = envelope.message.id.text();
        if envelope.to_supervisor {
            self.record_crossing(&id, envelope.sender, now);
        }
        if let Some(wait) = self.wait_of(envelope) {
            self.open_ask(envelope.sender, &id, recipient, wait, now);
        }
    }

    fn wait_of(&self, envelope: &Envelope<'_>) -> Option<Wait> {
        let is_native = self.sessions[envelope.sender].native.is_some();
        if is_native {
            envelope.extras.wait
        } else {
            envelope.message.body.is_ask().then_some(Wait::IMPLIED)
        }
    }
}

/// What a message is known by among all that the broker has had.
pub fn message_key(id: Str<'_>, sender: &Session) -> u128 {
    XxHash3_128::oneshot(&id.canonical()) ^ sender.sender_key
}

fn message_frame(from: &Json, envelope: &Envelope<'_>, seq: Option<u64>) -> impl ToJson {
    typed("message", move |frame| {
        frame
            .add("from", from)
            .add("message", envelope.message.json);
        frame.add("channel", envelope.to_supervisor.then_some("supervisor"));
        frame
            .add("seq", seq)
            .add("confirm", seq.and(envelope.extras.confirm.then_some(true)));
    })
}

fn check(sender: ConnectionId, send: Send<'_>, seq: Option<u64>) -> Result<Envelope<'_>, Error> {
    let invalid = |reason| Code::InvalidArgument.error(reason);
    send.attempt_id
        .optional(Value::string)
        .ok_or_else(|| invalid("Invalid attemptId format"))?;
    let (to, message) = send
        .to
        .string()
        .zip(send.message.into_message())
        .ok_or_else(|| invalid(INVALID_MESSAGE))?;
    if send.has_channel {
        return Err(invalid("Invalid channel"));
    }
    LimitError::check_depth("Message", send.depth)?;
    Ok(Envelope {
        sender,
        to,
        to_supervisor: send.to_supervisor,
        attempt_id: send.attempt_id.string(),
        message,
        seq,
        extras: send.extras,
    })
}

/// Fails unless a message whose id has been used is the same as the one that used it.
pub fn check_signature(message: &Message<'_>, is_same: bool) -> Result<(), Error> {
    is_same
        .then_some(())
        .ok_or_else(|| Error::id_reused(&message.id.text(), "was already delivered"))
}
