//! Sending a message, and what becomes of it.

use crate::address::target::{Address, NOT_FOUND};
use crate::client::outbox::{AnsweredSend, PendingSend};
use crate::client::{Answer, CallId, Channel, Client, Outgoing, Role, SendOptions, SendResult};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::frames::{Delivery, Held, PeerGone, Reached, Receipt, SendFrame};
use crate::wire::json::{Str, Value};
use crate::wire::record::{Body, INVALID_MESSAGE, Priority};
use crate::wire::write::Json;
use crate::wire::{LimitError, MAX_REQUEST_BYTES, MAX_SESSION_BYTES, Text};

/// More than the fields that the client adds to a message can take, its `source` apart.
const ADDED_BYTES: usize = 384;

/// A message that the broker will not hang up on.
struct Valid<'a> {
    to: Str<'a>,
    body: Body<'a>,
    /// At least the size of its frame.
    bytes: usize,
}

impl Client {
    /// Sends a message. The call's result is its delivery or, for an ask that is not detached, its reply. While an
    /// equal send with the same id is open, this returns that one's call.
    pub fn send(
        &mut self,
        mut outgoing: Outgoing<'_>,
        options: SendOptions,
        now: Now,
    ) -> Result<CallId, Error> {
        self.require_open()?;
        let send = PendingSend {
            id: self.message_id(outgoing.message.id)?,
            channel: options.channel,
            confirm: options.confirm,
            awaits_reply: options.ask.is_some_and(|ask| !ask.detached),
        };
        let replaces = outgoing.replaces.take();
        let Valid { to, body, bytes } =
            match self.validate(outgoing, &send.id, options, replaces.as_ref()) {
                Ok(valid) => valid,
                Err(why) => return Ok(self.refuse_at_once(send, why)),
            };

        let to_supervisor = options.channel == Channel::Supervisor;
        let signature = body.signature(to, to_supervisor);
        if let Some((call, open_signature)) = self.outbox.open_send(&send.id) {
            if open_signature != signature {
                return Err(Error::id_reused(&send.id, "is already pending"));
            }
            return Ok(call);
        }
        // The broker that would get this frame may be a new one, which does not know what the last one delivered.
        if self.is_native()
            && let Some(delivered_signature) = self.outbox.delivered_signature(&send.id, now)
            && !(self.knows_states && self.outbox.is_abandoned(&send.id, now))
        {
            if delivered_signature != signature {
                let why = Error::id_reused(&send.id, "was already delivered");
                return Ok(self.refuse_at_once(send, why));
            }
            let call = self.outbox.next_call();
            self.settle_delivered(call, send, now);
            return Ok(call);
        }

        if options.ask.is_some() && !self.is_native() {
            self.look_up_asked(&send.id, to, now);
        }
        let call = self.outbox.next_call();
        if let Some(wait) = self.wait_for(&body, options.ask) {
            let waiting_call = if send.awaits_reply { Some(call) } else { None };
            self.asks
                .open(&send.id, waiting_call, &to.text(), wait, now);
        }
        let frame = SendFrame {
            to_supervisor,
            to,
            id: &send.id,
            timestamp: now.unix,
            body: &body,
            source: self.resume.registration().source.as_ref(),
            attempt_id: call.0,
            hold: options.hold,
            replaces: replaces.as_ref(),
        };
        let frame = Json::with_capacity(bytes, frame);
        self.outbox.push_send(call, send, signature, frame, now);
        self.write_calls(now);
        Ok(call)
    }

    /// Whether the broker has called the message with this id delivered, whatever its call still waits for.
    pub fn has_delivered(&mut self, id: &str, now: Now) -> bool {
        self.outbox.delivered_signature(&id.into(), now).is_some()
    }

    pub(super) fn handle_delivery(&mut self, delivery: Delivery<'_>, now: Now) {
        let answered = self
            .outbox
            .finish_send(&delivery.message_id, delivery.attempt_id.as_ref());
        let Some(AnsweredSend { call, send, frame }) = answered else {
            return;
        };
        if let Some(reason) = delivery.refusal {
            let why = self.refusal_code(delivery.code, &reason).error(reason);
            let ends_ask = self.asks.undelivered(&send.id);
            if ends_ask || !send.awaits_reply {
                self.settle_refused(call, send, why);
            }
            return;
        }
        if !delivery.recipients.is_empty() {
            return self.handle_delivery_to_all(call, send, &delivery.recipients);
        }
        if send.channel == Channel::Supervisor {
            self.resume.add_reply_permit(&send.id, now);
        }
        if let Some(to) = &delivery.to {
            self.asks.delivered(&send.id, || Address {
                id: to.owned(),
                name: delivery.name.as_ref().map(Text::owned),
            });
            self.end_ask_if_complete(&send.id);
        }
        match &delivery.to {
            Some(to) if delivery.numbered && self.is_native() => {
                self.outbox.keep_unacked(call, &send.id, to, frame, now);
            }
            _ => self.outbox.mark_delivered(&send.id, now),
        }
        self.settle_delivered(call, send, now);
    }

    /// A retry goes to the broker again, which knows who has it.
    fn handle_delivery_to_all(
        &mut self,
        call: CallId,
        send: PendingSend,
        recipients: &[Reached<'_>],
    ) {
        let recipients: Vec<_> = recipients.iter().map(Reached::owned).collect();
        self.asks.delivered_to_all(&send.id, &recipients);
        self.end_ask_if_complete(&send.id);
        if !send.awaits_reply {
            let result = SendResult {
                id: send.id,
                refusal: None,
                lacks_receipt: send.confirm,
                recipients,
            };
            self.settle(call, Ok(Answer::Sent(result)));
        }
    }

    /// Another broker holds the message. An ask stays open, since its recipient can still come and answer it.
    pub(super) fn handle_held(&mut self, held: &Held<'_>) {
        let answered = self
            .outbox
            .finish_send(&held.message_id, held.attempt_id.as_ref());
        let Some(AnsweredSend { call, send, .. }) = answered else {
            return;
        };
        if send.awaits_reply {
            return;
        }
        let recipient = Address {
            id: held.target.owned(),
            name: None,
        };
        let notice = "cannot take the message now. It is held, and will be delivered when that session can. \
                      Do not send it again.";
        self.settle_refused(call, send, recipient.error(Code::Queued, notice));
    }

    pub(super) fn handle_receipt(&mut self, receipt: Receipt<'_>, now: Now) {
        let refusal = receipt.refusal.map(Error::from);
        let results = self
            .outbox
            .handle_receipt(&receipt.session_id, receipt.seq, refusal, now);
        self.events.extend(results);
    }

    pub(super) fn handle_peer_gone(&mut self, peer: &PeerGone<'_>, now: Now) {
        if peer.for_good {
            let results = self.outbox.handle_peer_gone(&peer.session_id, now);
            self.events.extend(results);
        } else {
            self.outbox.handle_peer_away(&peer.session_id, now);
        }
    }

    /// A send will get no answer. The call of an ask that has ended already has its result.
    pub(super) fn fail_send(&mut self, call: CallId, send: &PendingSend, error: Error) {
        let ends_ask = self.asks.undelivered(&send.id);
        if ends_ask || !send.awaits_reply {
            self.settle(call, Err(error));
        }
    }

    fn message_id(&mut self, given: Value<'_>) -> Result<Text<'static>, Error> {
        if given.is_absent() {
            return Ok((self.new_id)().to_string().into());
        }
        match given.text() {
            Some(id) => Ok(id.owned()),
            None => Err(Code::InvalidArgument.error("Invalid message id")),
        }
    }

    fn validate<'a>(
        &self,
        outgoing: Outgoing<'a>,
        id: &Text<'_>,
        options: SendOptions,
        replaces: Option<&Text<'_>>,
    ) -> Result<Valid<'a>, Error> {
        let (Some(to), Some(body)) = (outgoing.to, outgoing.message.body) else {
            return Err(Code::InvalidArgument.error(INVALID_MESSAGE));
        };
        LimitError::check_send(&to.text(), id)?;
        // A proxy passes on what another machine's client wrote, and its broker has accepted.
        let is_proxy = matches!(self.resume.registration().role, Role::Proxy { .. });
        if !is_proxy {
            check_timing(&body, options)?;
        }
        if options.ask.is_some_and(|ask| ask.each) {
            self.require_states("Asking everyone")?;
        }
        if options.hold {
            self.require_states("Holding a message for a new name")?;
        }
        if !body.expires_in_ms.is_absent() && !is_proxy {
            self.require_states("A message's own expiry")?;
        }
        if let Some(id) = replaces {
            self.require_states("Replacing a message")?;
            LimitError::check_size("Message id", id.as_bytes().len(), MAX_SESSION_BYTES)?;
        }
        let source = self.resume.registration().source.as_ref();
        let bytes = outgoing.bytes + ADDED_BYTES + source.map_or(0, |it| it.as_bytes().len());
        LimitError::check_size("Message", bytes, MAX_REQUEST_BYTES)?;
        LimitError::check_depth("Message", outgoing.depth)?;
        Ok(Valid { to, body, bytes })
    }

    /// Only our broker's codes are known. Another's refusal is told by its wording.
    fn refusal_code(&self, code: Option<Text<'_>>, reason: &Text<'_>) -> Code {
        match code.and_then(|code| code.parse()) {
            Some(code) if self.is_native() => code,
            _ if *reason == *NOT_FOUND => Code::NotFound,
            _ => Code::Refused,
        }
    }

    /// Refuses a send as the broker would, without troubling it.
    fn refuse_at_once(&mut self, send: PendingSend, why: Error) -> CallId {
        let call = self.outbox.next_call();
        self.settle_refused(call, send, why);
        call
    }

    /// A refusal is a send's result, and an error for a call that waits for the reply.
    fn settle_refused(&mut self, call: CallId, send: PendingSend, why: Error) {
        if send.awaits_reply {
            self.settle(call, Err(why));
            return;
        }
        let result = SendResult {
            id: send.id,
            refusal: Some(why),
            lacks_receipt: false,
            recipients: Vec::new(),
        };
        self.settle(call, Ok(Answer::Sent(result)));
    }

    /// A retry with `confirm` waits for the receipt of the first delivery.
    fn settle_delivered(&mut self, call: CallId, send: PendingSend, now: Now) {
        if send.awaits_reply {
            return;
        }
        if send.confirm
            && let Some(number) = self.outbox.delivered_number(&send.id, now)
            && !(self.knows_states && self.outbox.is_abandoned(&send.id, now))
        {
            if let Some(result) = self.outbox.await_receipt(call, number, send.id, now) {
                self.events.push(result);
            }
            return;
        }
        let result = SendResult {
            id: send.id,
            refusal: None,
            lacks_receipt: send.confirm,
            recipients: Vec::new(),
        };
        self.settle(call, Ok(Answer::Sent(result)));
    }
}

fn check_timing(body: &Body<'_>, options: SendOptions) -> Result<(), Error> {
    let invalid = |reason| Err(Code::InvalidArgument.error(reason));
    if body.priority.optional(Priority::read).is_none() {
        return invalid("priority must be urgent, normal or fyi");
    }
    if matches!(
        body.expires_in_ms.optional(Value::count),
        None | Some(Some(0))
    ) {
        return invalid("expiresInMs must be a number of milliseconds, 1 or more");
    }
    if body.is_ask() && body.priority() == Priority::Fyi {
        return invalid("An ask cannot have the priority fyi, which wakes nobody");
    }
    if body.is_ask() && options.hold {
        return invalid("An ask cannot be held");
    }
    Ok(())
}
