//! A desk's mail, which is not pushed: its sessions are told how much waits, and take it.

use super::{DedupKey, Known, Record};
use crate::broker::{Broker, ConnectionId};
use crate::time::Now;
use crate::wire::native::Take;
use crate::wire::write::{Json, typed};
use crate::wire::{Text, json};

impl Broker {
    /// Hands a session its desk's oldest letters.
    pub(in crate::broker) fn take_mail(
        &mut self,
        connection: ConnectionId,
        take: &Take<'_>,
        now: Now,
    ) {
        if let Some(desk) = self.sessions[connection].desk.clone() {
            let is_wanted =
                |letter: &&Record| take.reply_to.is_none() || letter.reply_to == take.reply_to;
            let (mut keys, mut bytes) = (Vec::new(), 0);
            for letter in self.mailbox.waiting_for(&desk).filter(is_wanted) {
                bytes += (letter.from.as_bytes().len() + letter.message.as_bytes().len()) as u64;
                if bytes > take.bytes && !keys.is_empty() {
                    break;
                }
                keys.push(letter.dedup_key.key);
            }
            keys.iter()
                .for_each(|&key| self.hand_over(key, connection, now));
            if !keys.is_empty() {
                self.tell_desk(&desk, None, now);
            }
        }
        self.connections.answer(
            connection,
            typed("taken", |frame| _ = frame.add("requestId", take.request_id)),
            now,
        );
    }

    /// Tells a desk's sessions how much waits, and which ask the newest letter replies to.
    pub(super) fn tell_desk(&mut self, desk: &Known, answered: Option<&Text<'_>>, now: Now) {
        let sessions = desk
            .desk_key()
            .map_or(&[][..], |desk| self.sessions.at_desk(desk));
        if sessions.is_empty() {
            return;
        }
        let tally = |(all, asks), letter: &Record| (all + 1, asks + u64::from(letter.is_ask));
        let (waiting, asks) = self.mailbox.waiting_for(desk).fold((0, 0), tally);
        for &connection in sessions {
            let frame = typed("mail", |frame| {
                _ = frame
                    .add("waiting", waiting)
                    .add("asks", asks)
                    .add("replyTo", answered)
            });
            self.connections.push(connection, frame, now);
        }
    }

    /// Gives a desk one of the broker's own messages.
    pub(in crate::broker) fn post_notice(
        &mut self,
        desk: Known,
        from: &Json,
        message: &Json,
        now: Now,
    ) {
        let dedup_key = DedupKey {
            key: (self.new_id)().as_u128(),
            signature: 0,
            sender: 0,
        };
        let [from, message] = [from, message].map(|record| json::decode(record.as_bytes()));
        let letter = Record::new(dedup_key, desk, &from, &message, self.expiry(now));
        self.post(letter.expect("the broker writes valid records"), now);
    }
}
