//! The frames of a link's gateway. None is sent again after a lost link: a new broker's senders start afresh.

use super::Client;
use crate::error::Error;
use crate::wire::write::typed;

impl Client {
    /// Says what became of a relayed message.
    pub fn settle_relay(&mut self, ticket: &str, refusal: Option<&Error>) {
        self.tell_broker(typed("relayed", |frame| {
            frame
                .add("ticket", ticket)
                .add("code", refusal.map(|why| why.code.name()));
            frame.add("reason", refusal.map(|why| &why.message));
        }));
    }

    /// Ends another session's ask to a remote one.
    pub fn end_ask_of(&mut self, asker: &str, message_id: &str, why: &Error) {
        self.tell_broker(typed("end_ask", |frame| {
            frame.add("sessionId", asker).add("messageId", message_id);
            frame
                .add("code", why.code.name())
                .add("reason", &why.message);
        }));
    }
}
