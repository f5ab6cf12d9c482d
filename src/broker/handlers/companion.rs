//! A pi session whose companion says when its model reads. pi's own client gives each message to the host at once, so
//! the companion asks at the last moment whether the model may have it.

use crate::broker::connections::ConnectionId;
use crate::broker::envelope::Envelope;
use crate::broker::messages::{Record, RecordId};
use crate::broker::outcome::Outcome;
use crate::broker::sessions::Role;
use crate::broker::{Broker, status};
use crate::error::Code;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{ReadRequest, State};
use crate::wire::write::Json;

/// The start of the reply with which pi's extension turns a message away while it is busy and has no UI.
const STOCK_REFUSAL: &str = "This agent is running in non-interactive mode";

impl Broker {
    pub(super) fn read(&mut self, companion: ConnectionId, request: &ReadRequest<'_>, now: Now) {
        let found = match self.sessions[companion].role() {
            Role::Companion { of } => self.sent_to_pi(of, &request.message_id).map(|it| it.id),
            _ => None,
        };
        if let Some(id) = found {
            self.messages.complete_ending(id, now);
            if self.is_unread(id) {
                self.messages.finish(id, State::Read, None, now);
            }
        }
        let outcome = match found.and_then(|id| self.messages.get(id)) {
            Some(record) => {
                let status = status::describe(record, &self.sessions, &self.messages);
                Ok(vec![Json::of(status)])
            }
            None => Err(Code::NotFound.error("The session has been sent no message with that id")),
        };
        self.answer_statuses(companion, &request.request_id, outcome, now);
    }

    /// The outcome of a send that is the stock refusal, which is no answer and is not passed on.
    pub(super) fn take_stock_refusal(
        &mut self,
        envelope: &Envelope<'_>,
        now: Now,
    ) -> Option<Outcome> {
        let body = &envelope.message.body;
        let refused = body.reply_to?;
        if !self.is_accompanied(envelope.sender) {
            return None;
        }
        let text = body.content.text.text();
        if !text.as_bytes().starts_with(STOCK_REFUSAL.as_bytes()) {
            return None;
        }
        if self.answers.has_send_of(envelope.sender) {
            return Some(Outcome::Blocked(
                self.connections.park(envelope.sender, None),
            ));
        }
        if let Some(record) = self.sent_to_pi(self.sessions[envelope.sender].id(), &refused.text())
            && record.is_ask()
            && self.is_unread(record.id)
        {
            let why = Code::Refused.error(text);
            self.messages
                .finish(record.id, State::Failed, Some(why), now);
        }
        Some(Outcome::Delivered(None))
    }

    /// Of several senders' messages with one id, the oldest unread one is meant, or else the last.
    fn sent_to_pi(&self, session_id: &Text<'_>, message_id: &Text<'_>) -> Option<&Record> {
        let live = self.sessions.find(session_id);
        if live.is_some_and(|session| !self.connections.is_pi(session)) {
            return None;
        }
        let sent = || {
            self.messages
                .with_id(message_id)
                .filter(|record| record.holder.is_some() && record.to.address.id == *session_id)
        };
        let unread = sent().filter(|record| self.is_unread(record.id));
        unread
            .min_by_key(|record| record.id)
            .or_else(|| sent().max_by_key(|record| record.id))
    }

    fn is_unread(&self, id: RecordId) -> bool {
        self.messages
            .get(id)
            .is_some_and(|record| record.state < State::Read)
    }
}
