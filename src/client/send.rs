//! Sending a message.

use super::{Answer, CallId, Client, Event, SendResult};
use crate::error::{Code, Error};
use crate::time::Now;
use crate::wire::json::{self, Value};
use crate::wire::record::{Draft, INVALID_MESSAGE};
use crate::wire::write::{object, typed};
use crate::wire::{Excess, MAX_REQUEST_BYTES, Text};

/// More than the fields that the client adds to a draft can take, its `source` apart.
const ENVELOPE_BYTES: usize = 192;

impl Client {
    /// Sends `{to, message: {id?, replyTo?, expectsReply?, replyError?, content}}`. While an equal send with the
    /// same id is open, this returns that one's call.
    pub fn send(&mut self, args: &str, to_supervisor: bool, now: Now) -> Result<CallId, Error> {
        self.require_open()?;
        let (mut to, mut draft) = (Value::default(), Draft::default());
        let depth = json::parse(args, |scanner| {
            scanner.object(|key, scanner| match key {
                b"message" => Draft::scan(scanner).map(|found| draft = found),
                _ => scanner.value().map(|found| to = found),
            })?;
            Ok(scanner.deepest())
        })?;
        let id = draft.id.optional(Value::text).ok_or_else(|| Code::InvalidArgument.error("Invalid message id"))?;
        let id = id.unwrap_or_else(|| (self.new_id)().to_string().into());
        let Some((to, body)) = to.string().zip(draft.body) else {
            return Ok(self.refuse_send(&id, INVALID_MESSAGE.into()));
        };
        let bytes = args.len() + ENVELOPE_BYTES + self.source.as_ref().map_or(0, |source| source.as_bytes().len());
        if let Err(excess) =
            Excess::check_size("Message", bytes, MAX_REQUEST_BYTES).and(Excess::check_depth("Message", depth))
        {
            return Ok(self.refuse_send(&id, excess.to_string().into()));
        }

        let signature = body.signature(to, to_supervisor);
        if let Some(open) = self.pending.open_send(&id) {
            let problem = "' is already pending with a different target or payload";
            let conflict = || Code::IdConflict.error(Text::concat(&[&"Intercom message ID '", &id, &problem]));
            return (open.signature == signature).then_some(open.call).ok_or_else(conflict);
        }
        let call = self.pending.start_send(&id, signature, now);
        let message = object(|message| {
            message.add("id", &id).add("timestamp", now.unix);
            message.add("replyTo", body.reply_to).add("expectsReply", body.expects_reply);
            message.add("replyError", body.reply_error).add("source", &self.source).add("content", body.content.json);
        });
        self.output.push(typed(if to_supervisor { "supervisor_send" } else { "send" }, |frame| {
            frame.add("to", to).add("message", &message).add("attemptId", call);
        }));
        Ok(call)
    }

    /// Settles a send as the broker would, without troubling it.
    fn refuse_send(&mut self, id: &Text<'_>, reason: Text<'static>) -> CallId {
        let call = self.pending.next_id();
        let result = SendResult { id: id.owned(), refusal: Some(reason) };
        self.events.push(Event::Settled(call, Ok(Answer::Sent(result))));
        call
    }
}
