//! Getting letters to their recipient. Each stays held until that session is known to have it.

use std::sync::Arc;

use super::{Known, State, Write, known};
use crate::broker::send::Delivery;
use crate::broker::session::Session;
use crate::broker::{Broker, ConnectionId};
use crate::time::{Now, RECENT_MS};
use crate::wire::Text;
use crate::wire::write::typed;

impl Broker {
    /// A session has registered, or taken another name or group.
    pub(in crate::broker) fn arrive(&mut self, connection: ConnectionId, now: Now) {
        self.connections.unpark();
        let Some(known) = known::describe(&self.sessions[connection], now) else {
            return;
        };
        if known.desk_key().is_some() {
            self.tell_desk(&known, None, now);
            self.remember(known, now);
            return;
        }
        let (id, group) = (known.address.id.clone(), known.group.clone());
        let identity = self.remember(known, now);
        let keys = if self.connections.is_pi(connection) {
            // pi keeps its id when it comes back under another name.
            let is_own = |to: &Known| {
                Some(to.identity()) == identity || (to.address.id == id && to.group == group)
            };
            self.mailbox
                .letters
                .iter()
                .filter(|(_, (letter, _))| is_own(&letter.to))
                .map(|(&key, _)| key)
                .collect()
        } else {
            identity
                .and_then(|identity| self.mailbox.piles.get(&identity))
                .map(|pile| pile.keys.clone())
                .unwrap_or_default()
        };
        for key in keys {
            self.hand_over(key, connection, now);
        }
    }

    /// A session has left. What it was handed and did not get waits again.
    pub(in crate::broker) fn depart(
        &mut self,
        connection: ConnectionId,
        session: &Session,
        now: Now,
    ) {
        known::describe(session, now).map(|known| self.remember(known, now));
        if let Some(desk) = session.desk.as_ref().filter(|_| !session.is_hidden) {
            self.renew_mail(desk, self.expiry(now), now);
        }
        for key in self.mailbox.handed.remove(&connection).unwrap_or_default() {
            self.offer(key, now);
        }
    }

    /// Our client says when its listener gets a letter.
    pub(in crate::broker) fn mail_collected(
        &mut self,
        connection: ConnectionId,
        name: &Text<'_>,
        now: Now,
    ) {
        let Some(key) = name.parse() else { return };
        if let Some(handed) = self.mailbox.handed.get_mut(&connection) {
            handed.retain(|&other| other != key);
        }
        self.collect(key, now);
    }

    /// Of an old client, all that can be known is that its socket has taken everything.
    pub(in crate::broker) fn mail_written(&mut self, connection: ConnectionId, now: Now) {
        if self.mailbox.handed.contains_key(&connection)
            && self.sessions[connection].native.is_none()
        {
            for key in self.mailbox.handed.remove(&connection).unwrap_or_default() {
                self.collect(key, now);
            }
        }
    }

    /// Has a letter wait, hands it over or announces it if its recipient is here, and sees to its expiry.
    pub(super) fn offer(&mut self, key: u128, now: Now) {
        let Some((letter, state)) = self.mailbox.letters.get_mut(&key) else {
            return;
        };
        *state = State::Waiting;
        let letter = Arc::clone(letter);
        if let Some(recipient) = self.successor_of(&letter.to) {
            self.hand_over(key, recipient, now);
        }
        if let Some((attendant, ask)) = self.attendant_of(&letter.to).zip(letter.reply_to.as_ref())
        {
            self.close_ask(attendant, ask, &letter.from_id);
        }
        self.tell_desk(&letter.to, letter.reply_to.as_ref(), now);
        self.schedule(
            now.steady
                .saturating_add(letter.expires.saturating_sub(now.unix)),
        );
    }

    pub(super) fn hand_over(&mut self, key: u128, recipient: ConnectionId, now: Now) {
        let Some((letter, State::Waiting)) = self.mailbox.letters.get(&key) else {
            return;
        };
        // The steady clock stops while a machine sleeps, so the alarm can be late.
        if letter.expires <= now.unix && self.attendant_of(&letter.to).is_none() {
            return self.schedule(now.steady);
        }
        let (letter, name) = (
            Arc::clone(letter),
            self.sessions[recipient]
                .native
                .as_ref()
                .map(|_| key.to_string()),
        );
        let frame = typed("message", |frame| {
            frame
                .add("from", &letter.from)
                .add("message", &letter.message)
                .add("mail", name.as_deref());
        });
        if self.check_fit(recipient, &frame).is_err() {
            return;
        }
        self.mailbox.letters[&key].1 = State::Handed;
        self.connections.push(recipient, frame, now);
        self.mailbox.handed.entry(recipient).or_default().push(key);
        if self.connections.is_pi(recipient) {
            self.pi_routes.insert(
                &letter.message_id,
                [&letter.from_id, &self.sessions[recipient].address.id],
                now,
            );
        }
        if let Some(ask) = &letter.reply_to {
            self.close_ask(recipient, ask, &letter.from_id);
        }
    }

    fn collect(&mut self, key: u128, now: Now) {
        let Some(letter) = self.mailbox.remove(key) else {
            return;
        };
        self.deliveries.insert(
            key,
            Delivery {
                signature: letter.dedup_key.signature,
                route: None,
            },
            now,
        );
        self.mailbox
            .writes
            .push(Write::Collect(letter.dedup_key, now.unix + RECENT_MS));
    }
}
