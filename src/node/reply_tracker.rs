//! The reply tracker. Contexts stay in JavaScript, under tokens.

use napi::bindgen_prelude::Utf16String;
use napi_derive::napi;

use super::convert::{JsAddress, Result, text};
use crate::client::reply_tracker::{Context, ReplyTracker};
use crate::wire::frames::Wait;

#[napi(object, object_to_js = false)]
pub struct JsContext {
    pub token: u32,
    pub from: JsAddress,
    pub message_id: Utf16String,
    pub is_ask: bool,
    pub received_at: f64,
}

impl From<JsContext> for Context {
    fn from(context: JsContext) -> Self {
        Self {
            token: context.token,
            from: context.from.into(),
            message_id: text(context.message_id),
            is_ask: context.is_ask,
            received_at: context.received_at,
        }
    }
}

#[napi]
pub struct Tracker(ReplyTracker);

#[napi]
impl Tracker {
    #[napi(constructor, catch_unwind)]
    pub fn new(ask_timeout_ms: Option<f64>, id_prefixes: bool) -> Self {
        Self(ReplyTracker::new(
            ask_timeout_ms.unwrap_or(Wait::DEFAULT_MS as f64),
            id_prefixes,
        ))
    }

    #[napi(catch_unwind)]
    pub fn record(&mut self, context: JsContext) {
        self.0.record(context.into());
    }

    #[napi(catch_unwind)]
    pub fn queue_turn(&mut self, context: JsContext) {
        self.0.queue_turn(context.into());
    }

    #[napi(catch_unwind)]
    pub fn forget(&mut self, token: u32) {
        self.0.forget(token);
    }

    #[napi(catch_unwind)]
    pub fn begin_turn(&mut self, now: f64) {
        self.0.begin_turn(now);
    }

    #[napi(catch_unwind)]
    pub fn end_turn(&mut self) {
        self.0.end_turn();
    }

    #[napi(catch_unwind)]
    pub fn reset(&mut self) {
        self.0.reset();
    }

    #[napi(catch_unwind)]
    pub fn mark_replied(&mut self, message_id: Utf16String) {
        self.0.mark_replied(&text(message_id));
    }

    #[napi(catch_unwind)]
    pub fn end_ask(&mut self, sender: Utf16String, message_id: Utf16String) {
        self.0.end_ask(&text(sender), &text(message_id));
    }

    #[napi(catch_unwind)]
    pub fn pending(&mut self, now: f64) -> Vec<u32> {
        self.0.pending(now)
    }

    #[napi(catch_unwind)]
    pub fn tokens(&self) -> Vec<u32> {
        self.0.tokens()
    }

    #[napi(catch_unwind)]
    pub fn resolve(&mut self, to: Option<Utf16String>, now: f64) -> Result<u32> {
        Ok(self.0.resolve(to.map(text).as_ref(), now)?)
    }
}
