//! Telling a sender what became of its message, in the form that its client takes.

use super::send::Route;
use super::{Broker, ConnectionId};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::Str;
use crate::wire::write::{Fields, Json, typed};

/// The fields by which a client knows which send an answer is for.
pub fn write_ids(frame: &mut Fields<'_>, message_id: Option<Str<'_>>, attempt_id: Option<Str<'_>>) {
    match message_id {
        Some(id) => frame.add("messageId", id),
        None => frame.add("messageId", "unknown"),
    };
    frame.add("attemptId", attempt_id);
}

impl Broker {
    pub(super) fn answer_delivered(
        &mut self,
        sender: ConnectionId,
        ids: impl Fn(&mut Fields<'_>),
        route: Option<Route>,
        is_ask: bool,
        now: Now,
    ) {
        let answer = typed("delivered", |frame| {
            ids(frame);
            if let Some(Route {
                to, is_numbered, ..
            }) = route
            {
                let to = self.sessions.address_of(to);
                frame
                    .add("name", to.name.as_ref().filter(|_| is_ask))
                    .add("to", &to.id)
                    .add("numbered", is_numbered);
            }
        });
        self.connections.answer(sender, answer, now);
    }

    pub(super) fn answer_refused(
        &mut self,
        sender: ConnectionId,
        ids: impl Fn(&mut Fields<'_>),
        why: &Error,
        now: Now,
    ) {
        // pi takes held mail as a kind of delivery. The reference's client would read that as plain success.
        let frame = if why.code == Code::Queued && self.connections.is_pi(sender) {
            Json::of(typed("delivered", |frame| {
                ids(frame.add("delivery", "queued"))
            }))
        } else {
            let code = self.sessions[sender]
                .native
                .as_ref()
                .map(|_| why.code.name());
            Json::of(typed("delivery_failed", |frame| {
                ids(frame.add("reason", &why.message).add("code", code))
            }))
        };
        self.connections.answer(sender, frame, now);
    }
}
