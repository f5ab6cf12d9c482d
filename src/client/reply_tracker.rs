//! Which message a reply answers.

use std::collections::{BTreeSet, VecDeque};

use hashlink::LinkedHashMap;

use crate::address::target::{self, Address, Unresolved};
use crate::error::{Code, Error};
use crate::wire::Text;

/// A message that could be answered.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the other fields are the message's")]
pub struct Context {
    /// Stands for the caller's own object.
    pub token: u32,
    pub from: Address,
    pub message_id: Text<'static>,
    /// Whether the sender waits for the answer.
    pub is_ask: bool,
    pub received_at: f64,
}

/// The open asks, and the message that started the current turn.
pub struct ReplyTracker {
    asks: LinkedHashMap<Text<'static>, Context>,
    /// The ids of those among `asks` whose senders have stopped waiting. They can still be answered.
    ended: BTreeSet<Text<'static>>,
    coming_turns: VecDeque<Context>,
    turn: Option<Context>,
    ask_timeout_ms: f64,
    id_prefixes: bool,
}

impl ReplyTracker {
    /// A tracker that forgets asks after `ask_timeout_ms`.
    pub fn new(ask_timeout_ms: f64, id_prefixes: bool) -> Self {
        Self {
            asks: LinkedHashMap::new(),
            ended: BTreeSet::new(),
            coming_turns: VecDeque::new(),
            turn: None,
            ask_timeout_ms,
            id_prefixes,
        }
    }

    /// A message has arrived.
    pub fn record(&mut self, context: Context) {
        if context.is_ask {
            self.ended.remove(&context.message_id);
            self.asks.replace(context.message_id.clone(), context);
        }
    }

    /// A message will start a turn.
    pub fn queue_turn(&mut self, context: Context) {
        self.coming_turns.push_back(context);
    }

    /// A message never reached the model.
    pub fn forget(&mut self, token: u32) {
        self.asks.retain(|_, ask| ask.token != token);
        self.coming_turns.retain(|context| context.token != token);
        self.turn.take_if(|context| context.token == token);
    }

    /// A turn starts, on the next queued message if there is one.
    pub fn begin_turn(&mut self, now: f64) {
        self.prune(now);
        self.turn = self.coming_turns.pop_front();
    }

    /// The turn is over.
    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    /// Forgets everything.
    pub fn reset(&mut self) {
        *self = Self::new(self.ask_timeout_ms, self.id_prefixes);
    }

    /// A message has been answered.
    pub fn mark_replied(&mut self, message_id: &Text<'_>) {
        self.asks.remove(message_id.as_bytes());
        self.turn
            .take_if(|context| context.message_id == *message_id);
    }

    /// Nobody waits for the answer to this sender's ask any more.
    pub fn end_ask(&mut self, sender: &Text<'_>, message_id: &Text<'_>) {
        if self
            .asks
            .get(message_id.as_bytes())
            .is_some_and(|ask| ask.from.id == *sender)
        {
            self.ended.insert(message_id.owned());
        }
    }

    /// The open asks, oldest first.
    pub fn pending(&mut self, now: f64) -> Vec<u32> {
        self.prune(now);
        let mut asks: Vec<_> = self.asks.values().filter(|ask| self.is_open(ask)).collect();
        asks.sort_by(|a, b| a.received_at.total_cmp(&b.received_at));
        asks.iter().map(|ask| ask.token).collect()
    }

    /// Every token that the tracker could still return.
    pub fn tokens(&self) -> Vec<u32> {
        self.asks
            .values()
            .chain(&self.coming_turns)
            .chain(&self.turn)
            .map(|context| context.token)
            .collect()
    }

    /// The message that a reply answers. With `to`, it is one from that sender or none.
    pub fn resolve(&mut self, to: Option<&Text<'_>>, now: f64) -> Result<u32, Error> {
        self.prune(now);
        let asks = self.answerable(self.asks.values());
        let found = match (to, &self.turn, &asks[..]) {
            (Some(to), ..) if !to.is_empty() => self.message_from(to),
            (_, Some(turn), _) => Ok(turn),
            (_, None, [only]) => Ok(*only),
            (_, None, []) => Err("No active intercom context to reply to".into()),
            (_, None, _) => Err("Multiple pending asks — specify `to`".into()),
        };
        found
            .map(|context| context.token)
            .map_err(|reason| Code::InvalidArgument.error(reason))
    }

    fn message_from(&self, to: &Text<'_>) -> Result<&Context, Text<'static>> {
        let quoting = |problem: &str| Text::concat(&[&problem, &" from \"", to, &"\""]);
        let mut senders = LinkedHashMap::new();
        for context in self.asks.values().chain(&self.turn) {
            senders.replace(&context.from.id, &context.from);
        }
        let senders: Vec<&Address> = senders.values().copied().collect();
        let sender = target::resolve(
            senders.iter().map(|&sender| (sender, sender)),
            to,
            self.id_prefixes,
        );
        let sender = sender.map_err(|problem| match problem {
            Unresolved::NotFound => quoting("No pending ask"),
            ambiguous => ambiguous.reason(to, |sender| sender),
        })?;

        // A sender that waits for an answer needs it more than its plain message does.
        let turn = self.turn.as_ref().filter(|turn| turn.from.id == sender.id);
        let mut asks = self
            .answerable(self.asks.values().filter(|ask| ask.from.id == sender.id))
            .into_iter();
        match (turn, asks.next(), asks.next()) {
            (Some(turn), ask, _) if ask.is_none() || self.asks.contains_key(&turn.message_id) => {
                Ok(turn)
            }
            (_, Some(only), None) => Ok(only),
            _ => Err(quoting("Multiple pending asks")),
        }
    }

    fn is_open(&self, ask: &Context) -> bool {
        !self.ended.contains(&ask.message_id)
    }

    /// The open ones among some asks. Only if there is none can a reply be meant for one that has ended.
    fn answerable<'a>(&self, asks: impl Iterator<Item = &'a Context>) -> Vec<&'a Context> {
        let (open, ended): (Vec<_>, Vec<_>) = asks.partition(|ask| self.is_open(ask));
        if open.is_empty() { ended } else { open }
    }

    fn prune(&mut self, now: f64) {
        let timeout = self.ask_timeout_ms;
        self.asks.retain(|_, ask| {
            (now - ask.received_at).partial_cmp(&timeout) != Some(std::cmp::Ordering::Greater)
        });
        self.ended.retain(|id| self.asks.contains_key(id));
    }
}
