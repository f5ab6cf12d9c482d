//! What a connection has reported and nobody has picked up yet, and waiting for it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use tokio::sync::{Notify, watch};

use super::records::Message;
use super::replies::Origin;
use crate::client::{Answer, BrokerInfo, CallId, Event, Relay};
use crate::driver::Connection;
use crate::error::Error;
use crate::wire::frames::Unread;
use crate::wire::record::Priority;

#[derive(Default)]
pub struct State {
    pub registered: Option<(String, Option<BrokerInfo>)>,
    pub results: HashMap<CallId, Result<Answer, Error>>,
    pub messages: VecDeque<Message>,
    /// What waits at the broker, and so is not among `messages`.
    unfetched: Unread,
    /// How many messages have come in all.
    pub arrivals: u64,
    /// Grows whenever there may be more to fetch.
    pub mail_changes: u64,
    /// The asks whose replies a call is waiting for. No other fetch takes those.
    pub awaited: Vec<String>,
    /// Who sent the messages that were fetched lately, the oldest first.
    pub origins: VecDeque<Origin>,
    pub relays: Vec<Relay>,
    pub has_group_changed: bool,
    /// Why a claim has ended without the session's leave.
    pub lost_claim: Option<Error>,
    pub end: Option<Error>,
}

impl State {
    /// What waits at the broker and here together.
    pub fn unread(&self) -> Unread {
        let mut unread = self.unfetched;
        for message in &self.messages {
            unread.waiting += 1;
            unread.asks += u64::from(message.expects_reply);
            unread.fyi += u64::from(message.priority == Priority::Fyi);
            unread.urgent += u64::from(message.priority == Priority::Urgent);
        }
        unread
    }

    fn absorb(&mut self, event: Event) {
        match event {
            Event::Connected {
                session_id, broker, ..
            } => self.registered = Some((session_id.to_string(), broker)),
            Event::Settled(call, result) => {
                self.results.insert(call, result);
            }
            Event::Message {
                from,
                message,
                arrival,
                ..
            } => {
                if let Some(message) = Message::read(&from, &message, arrival) {
                    self.messages.push_back(message);
                    self.arrivals += 1;
                }
                self.mail_changes += 1;
            }
            Event::Withdrawn(arrival) => {
                self.messages
                    .retain(|message| message.arrival != Some(arrival));
                self.mail_changes += 1;
            }
            Event::Mail(unread) => {
                self.unfetched = unread;
                self.mail_changes += 1;
            }
            Event::ClaimLost(_, why) => self.lost_claim = Some(why),
            Event::Relay(relay) => self.relays.push(relay),
            Event::GroupChanged
            | Event::SessionJoined(_)
            | Event::SessionLeft(_)
            | Event::PresenceUpdate(_) => self.has_group_changed = true,
            Event::Closed(cause) => self.end = Some(cause),
            _ => {}
        }
    }
}

/// Moves a connection's events into `state`, until the session ends or the connection is dropped.
pub async fn absorb_events(
    connection: Weak<Connection>,
    has_events: Arc<Notify>,
    state: watch::Sender<State>,
) {
    while state.borrow().end.is_none() {
        has_events.notified().await;
        let Some(connection) = connection.upgrade() else {
            return;
        };
        loop {
            let events = connection.take_events();
            if events.is_empty() {
                break;
            }
            state.send_modify(|state| {
                for event in events {
                    state.absorb(event);
                }
            });
        }
    }
}

/// Waits until `pick` finds something, or the session is over. What `pick` changes wakes nobody.
pub async fn until<T>(
    state: &watch::Sender<State>,
    mut pick: impl FnMut(&mut State) -> Option<T>,
) -> Result<T, Error> {
    let mut changes = state.subscribe();
    loop {
        let mut found = None;
        state.send_if_modified(|state| {
            found = match pick(state) {
                Some(picked) => Some(Ok(picked)),
                None => state.end.clone().map(Err),
            };
            false
        });
        if let Some(found) = found {
            return found;
        }
        _ = changes.changed().await;
    }
}
