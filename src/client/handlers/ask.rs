//! How an ask waits, and how it ends without a reply.

use crate::address::target::Address;
use crate::client::asks::Ended;
use crate::client::outbox::Awaited;
use crate::client::{Answer, AskOptions, CallId, Client, Event, Role};
use crate::error::Code;
use crate::time::Now;
use crate::wire::Text;
use crate::wire::frames::{CancelAsk, List, Reached, RecipientLeft, Scope, SessionLeft, Wait};
use crate::wire::json::Str;
use crate::wire::record::Body;

impl Client {
    /// Whether the ask with this message id has neither had its reply nor ended.
    pub fn is_asking(&self, id: &str) -> bool {
        self.asks.is_open(&id.into())
    }

    /// Those whose replies to an ask to everyone are still to come.
    pub fn awaited(&self, id: &str) -> Vec<Reached<'static>> {
        self.asks.awaited(&id.into())
    }

    /// Stops waiting for the reply to an ask. If it still comes, it is an ordinary message.
    pub fn cancel_ask(&mut self, call: CallId) {
        if let Some(ask) = self.asks.cancel(call) {
            self.withdraw_ask(ask);
        }
    }

    /// Like [`Self::cancel_ask`], also for an ask that no call waits for.
    pub fn cancel_ask_by_id(&mut self, id: &str) {
        if let Some(ask) = self.asks.cancel_by_id(id.to_owned().into()) {
            self.withdraw_ask(ask);
        }
    }

    /// How the sender of a message waits, if the client must keep track of that.
    pub(super) fn wait_for(&self, body: &Body<'_>, ask: Option<AskOptions>) -> Option<Wait> {
        let is_proxy = matches!(self.resume.registration().role, Role::Proxy { .. });
        match ask {
            Some(ask) => Some(Wait {
                ms: ask.timeout_ms,
                blocking: ask.blocking,
                by_status: false,
                each: ask.each,
            }),
            None if body.is_ask() && self.is_native() && !is_proxy => Some(Wait::IMPLIED),
            None => None,
        }
    }

    /// An old broker does not say who got an ask, so a listing goes just before it.
    pub(super) fn look_up_asked(&mut self, id: &Text<'_>, to: Str<'_>, now: Now) {
        let awaited = Awaited::Asked {
            ask: id.owned(),
            target: to.text().owned(),
        };
        let frame = |request_id| List {
            request_id,
            group: None,
            scope: Scope::Plain,
        };
        self.request(awaited, frame, now);
    }

    /// An old broker does not end the asks to a session that leaves.
    pub(super) fn handle_session_left(&mut self, frame: &SessionLeft<'_>) {
        self.events
            .push(Event::SessionLeft(frame.session_id.owned()));
        if !self.is_native() {
            for ask in self.asks.end_all_to(&frame.session_id) {
                self.fail_ask(ask);
            }
        }
    }

    pub(super) fn handle_recipient_left(&mut self, frame: &RecipientLeft<'_>) {
        let asked = Address {
            id: frame.session_id.owned(),
            name: frame.name.as_ref().map(Text::owned),
        };
        if let Some(ask) = self
            .asks
            .end(frame.reply_to.owned(), asked.left_unanswered())
        {
            self.fail_ask(ask);
        }
    }

    /// The broker is told too, since after a crash it may not know of every reply.
    pub(super) fn end_ask_if_complete(&mut self, id: &Text<'_>) {
        if let Some(ask) = self.asks.end_if_complete(id) {
            self.withdraw_ask(ask);
        }
    }

    pub(super) fn withdraw_ask(&mut self, ask: Ended) {
        self.tell_broker(CancelAsk {
            message_id: ask.id.borrowed(),
            is_aborted: ask.why.code == Code::Aborted,
        });
        self.fail_ask(ask);
    }

    fn fail_ask(&mut self, ask: Ended) {
        if let Some(call) = ask.call {
            self.settle(call, ask.outcomes.map(Answer::Value).ok_or(ask.why));
        }
    }
}
