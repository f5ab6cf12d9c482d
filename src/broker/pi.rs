//! What the broker does for pi-intercom's clients beyond what it does for all.

use twox_hash::XxHash3_128;

use super::send::{Envelope, message_key};
use super::{Broker, ConnectionId};
use crate::error::{Code, Error};
use crate::time::{Now, Recent};
use crate::wire::Text;
use crate::wire::json::{Str, Value};
use crate::wire::pi::{self, PiRequest};
use crate::wire::request::Register;
use crate::wire::write::{Json, ToJson, object, typed};

/// The ids of the sender and the recipient of each recent message between two of pi's clients, by its id's hash.
#[derive(Default)]
pub struct Routes(Recent<u128, [Text<'static>; 2]>);

impl Routes {
    pub fn insert(&mut self, message_id: &Text<'_>, ends: [&Text<'static>; 2], now: Now) {
        self.0.insert(
            XxHash3_128::oneshot(message_id.as_bytes()),
            ends.map(Text::clone),
            now,
        );
    }

    fn get(&mut self, message_id: &Text<'_>, now: Now) -> Option<[Text<'static>; 2]> {
        self.0
            .get(&XxHash3_128::oneshot(message_id.as_bytes()), now)
            .cloned()
    }
}

/// The id that a registration asks for.
pub fn chosen_id(register: &Register<'_>) -> Result<Option<Text<'static>>, Error> {
    // Ignoring a scope would let its sessions see the others.
    if register
        .scope_id
        .optional(|scope| scope.text().filter(|scope| scope.trim().is_empty()))
        .is_none()
    {
        let problem = "This broker (intercom-native) does not support scopeId. Give each scope its own agent directory.";
        return Err(Code::Refused.error(problem));
    }
    let id = register.session_id.optional(|id| {
        id.text()
            .filter(|id| !id.trim().is_empty())
            .map(|id| id.owned())
    });
    id.ok_or_else(|| Code::InvalidArgument.error("Invalid register sessionId"))
}

impl Broker {
    pub(super) fn handle_pi(&mut self, connection: ConnectionId, request: PiRequest<'_>, now: Now) {
        self.connections.mark_as_pi(connection);
        match request {
            PiRequest::Receipt {
                message_id,
                receipt,
            } => self.pass_pi_receipt(connection, &message_id, receipt, now),
            PiRequest::Cancel(message_id) => self.cancel_message(connection, message_id, now),
        }
    }

    /// Fails if the recipient's client would hang up on this frame.
    pub(super) fn check_fit(
        &self,
        recipient: ConnectionId,
        frame: impl ToJson,
    ) -> Result<(), Error> {
        if self.connections.is_pi(recipient) && pi::fit(&Json::of(frame)).is_none() {
            let problem = "runs pi-intercom, which takes no message larger than 1 MiB";
            return Err(self.sessions[recipient]
                .address
                .error(Code::TooLarge, problem));
        }
        Ok(())
    }

    /// A message is about to go to a live session.
    pub(super) fn note_pi_route(
        &mut self,
        envelope: &Envelope<'_>,
        recipient: ConnectionId,
        now: Now,
    ) {
        if !self.connections.is_pi(recipient) || self.sessions[envelope.sender].native.is_some() {
            return;
        }
        let Envelope {
            sender,
            ref message,
            ..
        } = *envelope;
        let [earlier] = message.json.fields(["supersedes"]);
        if let Some(earlier) = earlier
            .string()
            .filter(|&id| self.pi_recipient(sender, id, now) == Some(recipient))
        {
            self.send_control(sender, recipient, earlier, Some(message.id), now);
        }
        self.pi_routes.insert(
            &message.id.text(),
            [sender, recipient].map(|end| &self.sessions[end].address.id),
            now,
        );
    }

    fn pass_pi_receipt(
        &mut self,
        connection: ConnectionId,
        message_id: &Text<'_>,
        receipt: Value<'_>,
        now: Now,
    ) {
        let recipient = &self.sessions[connection];
        let route = self
            .pi_routes
            .get(message_id, now)
            .filter(|[_, to]| *to == recipient.address.id);
        let sender = route
            .and_then(|[from, _]| self.sessions.find(&from))
            .filter(|&from| self.connections.is_pi(from));
        if let Some(sender) = sender {
            let frame = typed("message_receipt", |frame| {
                _ = frame.add("from", &recipient.json).add("receipt", receipt)
            });
            self.connections.notify(sender, frame, now);
        }
    }

    fn cancel_message(&mut self, sender: ConnectionId, id: Str<'_>, now: Now) {
        let recipient = self.pi_recipient(sender, id, now);
        if let Some(recipient) = recipient {
            self.send_control(sender, recipient, id, None, now);
        }
        let is_cancelled =
            recipient.is_some() || self.withdraw_mail(message_key(id, &self.sessions[sender]), now);
        let reason = "Only held mail, or a message of this session to another pi-intercom session, can be cancelled";
        let answer = typed(
            if is_cancelled {
                "delivered"
            } else {
                "delivery_failed"
            },
            |frame| {
                frame
                    .add("messageId", id)
                    .add("reason", (!is_cancelled).then_some(reason));
            },
        );
        self.connections.answer(sender, answer, now);
        if is_cancelled {
            self.cancel_ask(sender, &id.text());
        }
    }

    /// The live pi session that got this message from this sender.
    fn pi_recipient(
        &mut self,
        sender: ConnectionId,
        message_id: Str<'_>,
        now: Now,
    ) -> Option<ConnectionId> {
        let [from, to] = self.pi_routes.get(&message_id.text(), now)?;
        self.sessions
            .find(&to)
            .filter(|_| from == self.sessions[sender].address.id)
    }

    fn send_control(
        &mut self,
        sender: ConnectionId,
        recipient: ConnectionId,
        id: Str<'_>,
        successor: Option<Str<'_>>,
        now: Now,
    ) {
        let control = object(|control| {
            control
                .add(
                    "action",
                    if successor.is_some() {
                        "supersede"
                    } else {
                        "cancel"
                    },
                )
                .add("messageId", id);
            control
                .add("supersededBy", successor)
                .add("timestamp", now.unix);
        });
        let from = &self.sessions[sender].json;
        let frame = typed("message_control", |frame| {
            _ = frame.add("from", from).add("control", &control)
        });
        self.connections.notify(recipient, frame, now);
    }
}
