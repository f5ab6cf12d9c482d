//! One batch on its way into the local broker. Each message is sent by its sender's proxy session, in order.

use super::bounce::Bounce;
use super::expiry;
use crate::bridge::action::Action;
use crate::bridge::context::Context;
use crate::bridge::format::{Envelope, Outcome, Stamp};
use crate::bridge::input::SendOutcome;
use crate::error::{Code, Error};
use crate::proxies::{Proxies, ProxyId, Visibility};
use crate::time::{Millis, Now};

pub struct Delivery {
    machine: String,
    envelopes: Vec<Envelope>,
    source: Source,
    /// One for each envelope whose turn has come. Only the last can await its proxy session.
    states: Vec<State>,
}

/// How a batch has come.
pub enum Source {
    Live {
        reply: Option<String>,
    },
    Held {
        subject: String,
        sequence: u64,
        stamp: Option<Stamp>,
        /// For how long, if its sender has said when it was held.
        waited: Option<Millis>,
    },
}

enum State {
    AwaitsProxy(ProxyId),
    Sent(ProxyId),
    Done(Outcome),
}

impl Delivery {
    pub fn new(machine: String, envelopes: Vec<Envelope>, source: Source) -> Self {
        Self {
            machine,
            states: Vec::with_capacity(envelopes.len()),
            envelopes,
            source,
        }
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Sends messages until one must wait for its proxy session.
    pub fn advance(&mut self, proxies: &mut Proxies, context: &mut Context, now: Now) {
        while !matches!(self.states.last(), Some(State::AwaitsProxy(_))) {
            let index = self.states.len();
            let Some(envelope) = self.envelopes.get_mut(index) else {
                return;
            };
            if let Source::Held {
                waited: Some(waited),
                ..
            } = self.source
            {
                match expiry::after_waiting(envelope, waited) {
                    Ok(message) => envelope.message = message,
                    Err(why) => {
                        self.states.push(State::Done(Err(why)));
                        continue;
                    }
                }
            }
            // The sender of a held message may have left long ago.
            let visibility = match self.source {
                Source::Live { .. } if envelope.listed => Visibility::Listed,
                _ => Visibility::Unlisted,
            };
            let proxy = proxies.acquire(&self.machine, &envelope.from, visibility, context, now);
            self.states.push(match proxy {
                Ok(proxy) if proxies.is_open(proxy) => send(proxy, index, envelope, context),
                Ok(proxy) => State::AwaitsProxy(proxy),
                Err(cause) => failed(cause),
            });
        }
    }

    pub fn handle_proxy_opened(
        &mut self,
        proxy: ProxyId,
        result: Result<(), Error>,
        context: &mut Context,
    ) {
        if !matches!(self.states.last(), Some(State::AwaitsProxy(awaited)) if *awaited == proxy) {
            return;
        }
        let index = self.states.len() - 1;
        self.states[index] = match result {
            Ok(()) => send(proxy, index, &self.envelopes[index], context),
            Err(cause) => failed(cause),
        };
    }

    pub fn handle_sent(&mut self, index: usize, outcome: SendOutcome, proxies: &mut Proxies) {
        let Some(&State::Sent(proxy)) = self.states.get(index) else {
            return;
        };
        proxies.release(proxy);
        self.states[index] = match outcome {
            SendOutcome::Delivered(value) => State::Done(Ok(value)),
            SendOutcome::Refused(why) => State::Done(Err(why)),
            SendOutcome::Failed(cause) => failed(cause),
        };
    }

    /// Whether each message has its outcome.
    pub fn is_done(&self) -> bool {
        // Outcomes tend to come in order, so the last state mostly decides.
        let mut states = self.states.iter().rev();
        self.states.len() == self.envelopes.len()
            && states.all(|state| matches!(state, State::Done(_)))
    }

    /// One for each message, once it is done.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.states.iter().filter_map(|state| match state {
            State::Done(outcome) => Some(outcome),
            _ => None,
        })
    }

    /// The replies that tell the senders of refused messages why.
    pub fn bounces(&self) -> Vec<Bounce> {
        let mut bounces = Vec::new();
        for (envelope, outcome) in self.envelopes.iter().zip(self.outcomes()) {
            if let Err(why) = outcome {
                bounces.extend(Bounce::of(&self.machine, envelope, why));
            }
        }
        bounces
    }
}

fn send(proxy: ProxyId, index: usize, envelope: &Envelope, context: &mut Context) -> State {
    context.push(Action::Send {
        proxy,
        index,
        to: envelope.to.clone(),
        message: envelope.message.clone(),
        call: envelope.call,
    });
    State::Sent(proxy)
}

/// A message that is at fault itself is refused for good. After any other failure, it may have arrived.
fn failed(cause: Error) -> State {
    State::Done(Err(match cause.code {
        Code::InvalidArgument | Code::IdConflict | Code::TooLarge => cause,
        _ => Code::Unconfirmed.error(format!("The broker did not answer: {cause}")),
    }))
}
