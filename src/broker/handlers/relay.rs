//! Messages for other machines.
//!
//! `intercom link` registers a bridge session for each group, and a proxy session for each remote session, which shows
//! its presence and sends in its name. What is sent to a proxy, or to any other `target@machine`, goes to the bridge
//! session. The sender gets its answer when that reports the outcome.

use crate::address::target::{Address, NOT_FOUND};
use crate::broker::Broker;
use crate::broker::connections::{ConnectionId, Room};
use crate::broker::envelope::Envelope;
use crate::broker::journal::Labels;
use crate::broker::messages::{Audience, Record, RecordId};
use crate::broker::outcome::Outcome;
use crate::broker::relays::{PendingRelay, Ticket};
use crate::broker::resolve::Remote;
use crate::broker::sessions::Session;
use crate::broker::waits::STOPPED_WAITING;
use crate::error::{Code, Error};
use crate::time::{Millis, Now, WEEK_MS};
use crate::wire::Text;
use crate::wire::frames::{
    Delivered, DeliveredTo, EndAsk, GroupChanged, RelayCall, RelayFrame, Relayed, State,
};
use crate::wire::json::Str;
use crate::wire::write::Json;

impl Broker {
    /// Tells a group's bridge, and the mirror, that one of its local sessions has come, changed or gone.
    pub(super) fn tell_bridge(&mut self, group: &Text<'_>, now: Now) {
        self.tell_mirror(now);
        if let Some(bridge) = self.sessions.bridge(group) {
            self.connections.notify(bridge, GroupChanged, now);
        }
    }

    pub(super) fn relay(
        &mut self,
        envelope: &Envelope<'_>,
        mut record: Box<Record>,
        remote: Remote,
        replaces: Option<RecordId>,
        now: Now,
    ) -> Result<Outcome, Error> {
        let sender = &self.sessions[envelope.sender];
        // Nothing is passed on to a third machine.
        if sender.role().is_proxy() {
            return Err(Code::NotFound.error(NOT_FOUND));
        }
        if self.is_over(envelope) {
            return Err(Code::Withdrawn.error(STOPPED_WAITING));
        }
        let target = Address {
            id: remote.target.clone(),
            name: None,
        };
        let Some(bridge) = self.sessions.bridge(sender.group()) else {
            let Some(end) = self.recovery.ends_at(now) else {
                let problem = "is on another machine, and `intercom link` is not running";
                return Err(target.error(Code::Unreachable, problem));
            };
            return Ok(Outcome::Blocked(
                self.connections.park(envelope.sender, Some(end)),
            ));
        };
        match self.connections.room(envelope.sender, bridge, 0, now) {
            Room::Free => {}
            Room::Soon(wait) => return Ok(Outcome::Blocked(wait)),
            Room::Stalled => {
                return Err(target.error(Code::Unreachable, "is behind a link that is not reading"));
            }
        }

        let ticket = Ticket((self.new_id)().as_u128());
        let author = self.sessions.with_id(&record.from.address.id);
        let frame = RelayFrame {
            ticket: Some(ticket.0.to_string().into()),
            call: None,
            from: &record.unread.as_ref().expect("a new record is unread").from,
            is_listed: author.is_some_and(Session::is_listed),
            to: &remote.target,
            is_known: remote.is_known,
            message: envelope.message.json,
        };
        self.connections.push(bridge, frame, now);

        if remote.is_human() {
            record.audience = Audience::Human;
        }
        let to = record.to.address.clone();
        self.journal.message(
            sender.labels(),
            &Labels::new(&to, sender.group()),
            &envelope.message,
            now,
        );
        let mut pending = PendingRelay {
            bridge,
            sender: sender.uuid(),
            ids: envelope.ids.owned(),
            record,
            asked: None,
            is_aborted: false,
            replaces,
        };
        if envelope.is_ask() {
            pending.asked = Some(to.clone());
            self.expect_reply(envelope, to, now);
        }
        self.relays.insert(ticket, pending);
        Ok(Outcome::Pending)
    }

    pub(super) fn relayed(&mut self, bridge: ConnectionId, report: Relayed<'_>, now: Now) {
        if let Some(ticket) = report.ticket.parse() {
            let outcome = match report.refusal {
                Some(refusal) => Err(refusal.into()),
                None => Ok(report.value),
            };
            let held_for = report.held_for.map(|time| time.min(WEEK_MS));
            self.settle_ticket(bridge, Ticket(ticket), outcome, held_for, now);
        }
    }

    pub(super) fn abandon_relays(&mut self, bridge: ConnectionId, now: Now) {
        for ticket in self.relays.tickets_of(bridge) {
            let why = Code::Unconfirmed
                .error("The link ended before it knew whether the message had arrived");
            self.settle_ticket(bridge, ticket, Err(why), None, now);
        }
    }

    /// A bridge may end the asks of its own group.
    pub(super) fn end_remote_ask(&mut self, bridge: ConnectionId, end: EndAsk<'_>, now: Now) {
        if let Some(asker) = self.sessions.find(&end.session_id)
            && self.sessions.bridge(self.sessions[asker].group()) == Some(bridge)
            && let Some(ask) = self.waits.get(asker, &end.message_id)
        {
            self.end_ask(&ask.id(asker, &end.message_id), &end.why.into(), now);
        }
    }

    fn settle_ticket(
        &mut self,
        bridge: ConnectionId,
        ticket: Ticket,
        outcome: Result<Option<Json>, Error>,
        held_for: Option<Millis>,
        now: Now,
    ) {
        if let Some(relay) = self.relays.settle(bridge, ticket) {
            let sent = relay.record.dedup_key.sent_id();
            self.answer_relay(relay, outcome.err(), now);
            if let Some(lifetime) = held_for
                && let Some(record) = self.messages.find(sent)
            {
                self.messages.note_in_jetstream(record.id, lifetime, now);
            }
        } else if let Some(inquiry) = self.relays.settle_inquiry(bridge, ticket) {
            self.answer_inquiry(&inquiry, outcome, now);
            if let Some(lifetime) = held_for
                && inquiry.call == RelayCall::Everyone
            {
                for id in inquiry.records {
                    self.messages.note_in_jetstream(id, lifetime, now);
                }
            }
        }
    }

    fn answer_relay(&mut self, relay: PendingRelay, refusal: Option<Error>, now: Now) {
        let message_id = relay.record.message_id.clone();
        let sent = relay.record.dedup_key.sent_id();
        let target = Json::of(relay.record.to.address.label()).into_string();
        match &refusal {
            None => self.accept_relayed(relay.record, State::Delivered, relay.replaces, now),
            Some(why) if why.code == Code::Queued => {
                self.accept_relayed(relay.record, State::Held, relay.replaces, now)
            }
            Some(_) => {}
        }

        let sender = self.sessions.find_uuid(relay.sender);
        // The ask has ended, or has had its reply, on its way.
        if relay.asked.is_some()
            && sender.is_none_or(|it| self.waits.get(it, &message_id).is_none())
            && let Some(ask) = self.messages.find(sent)
        {
            self.withdraw_ask(ask.id, Code::Withdrawn.error(STOPPED_WAITING), now);
        }
        // A question for the human is withdrawn only in this way.
        if relay.is_aborted
            && let Some(ask) = self.messages.find(sent)
        {
            self.inquire(ask.id, RelayCall::Cancel, now);
        }
        let Some(sender) = sender else { return };
        let ids = relay.ids.borrowed();
        let Some(why) = refusal else {
            self.note_asker(sender, &message_id, now);
            let to = match &relay.asked {
                Some(asked) if self.connections.is_native(sender) => Some(DeliveredTo {
                    id: &asked.id,
                    name: asked.name.as_ref(),
                    is_numbered: false,
                }),
                _ => None,
            };
            let answer = Delivered {
                ids,
                to,
                recipients: &[],
            };
            return self.connections.answer(sender, answer, now);
        };
        if relay.asked.is_some() {
            self.waits.close(sender, &message_id, None);
        }
        if why.code == Code::Queued {
            return self.answer_held(sender, ids, &why.message, now);
        }
        self.journal.refusal(
            self.sessions[sender].labels(),
            Str::of(&target),
            None,
            &why,
            now,
        );
        self.answer_refused(sender, ids, &why, now);
    }

    fn accept_relayed(
        &mut self,
        record: Box<Record>,
        state: State,
        replaces: Option<RecordId>,
        now: Now,
    ) {
        self.replace(replaces, &record.message_id, now);
        if let Some(reply) = record.reply() {
            self.accept_reply(&reply, now);
        }
        // A retry may have overtaken it.
        if self.messages.find(record.dedup_key.sent_id()).is_none() {
            self.messages.note_relayed(record, state, now);
        }
    }
}
