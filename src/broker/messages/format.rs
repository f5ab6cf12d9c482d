//! A record's state as the store has it: one JSON object. Later releases must go on reading every field.

use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use super::record::{Asker, Audience, Kind, Record, RecordId, Route, Saved, Times};
use crate::address::group;
use crate::address::spelling::composed;
use crate::address::target::Address;
use crate::broker::keys::{DedupKey, MessageKey, SenderKey};
use crate::broker::mailbox::{IdPrefix, Mailbox, Party};
use crate::broker::stored::{Mail, SeenMailbox};
use crate::error::{Code, Error};
use crate::time::{Millis, Now};
use crate::wire::Text;
use crate::wire::frames::State;
use crate::wire::json::{self, Str, Value};
use crate::wire::record::{Draft, Priority, Session};
use crate::wire::write::{Fields, ToJson, object};

pub struct StateText<'a>(pub &'a Record);

impl ToJson for StateText<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        let record = self.0;
        let Times {
            accepted,
            held,
            delivered,
            read,
            ended,
        } = record.at;
        let mut digits = itoa::Buffer::new();
        let sender = digits.format(record.dedup_key.sender.0);
        object(|state| {
            state
                .add("id", &record.message_id)
                .add("sender", sender)
                .add("signature", record.dedup_key.signature)
                .add("from", party(&record.from))
                .add("to", party(&record.to))
                .add("state", record.state.name())
                .add("at", &[accepted, held, delivered, read, ended][..])
                .add("reason", record.reason.as_deref().map(error))
                .add("kind", kind_name(record.kind))
                .add("priority", record.priority)
                .add("holder", record.holder.map(Id))
                .add("route", record.route.map(route));
            match record.audience {
                Audience::One => {}
                Audience::Everyone(hash) => _ = state.add("everyone", hash),
                Audience::Pool => add_flag(state, "job", true),
                Audience::Human => add_flag(state, "human", true),
            }
            add_flag(state, "redelivered", record.is_redelivered);
            if record.is_in_jetstream() {
                state.add("jetStreamExpires", record.jetstream_expires);
            }
            let Some(unread) = &record.unread else { return };
            state.add("unread", true).add("seq", unread.seq);
            add_flag(state, "fromChild", unread.from_child);
            add_flag(state, "forAnyone", unread.is_for_anyone);
            add_flag(state, "returned", unread.is_returned);
            add_flag(state, "jobRead", unread.is_job_read);
            add_flag(state, "lastTry", unread.is_last_try);
            add_flag(state, "braked", unread.is_braked);
            if unread.tries > 0 {
                state.add("tries", u64::from(unread.tries));
            }
            if let Some((end, why)) = unread.ending.as_deref() {
                state
                    .add("ending", end.name())
                    .add("endingReason", error(why));
            }
        })
        .write_json(out);
    }
}

fn add_flag(fields: &mut Fields<'_>, key: &'static str, is_set: bool) {
    if is_set {
        fields.add(key, true);
    }
}

struct Id(Uuid);

impl ToJson for Id {
    fn write_json(&self, out: &mut Vec<u8>) {
        self.0
            .simple()
            .encode_lower(&mut Uuid::encode_buffer())
            .write_json(out);
    }
}

/// The mailbox's id, name and group are left out where they are the party's.
fn party(party: &Party) -> impl ToJson {
    object(move |fields| {
        let mailbox = &party.mailbox;
        fields
            .add("id", &party.address.id)
            .add("name", &party.address.name)
            .add("group", &party.group)
            .add("directory", mailbox.directory());
        if mailbox.address().name != party.address.name {
            fields.add("mailboxName", &mailbox.address().name);
        }
        if *mailbox.group() != party.group {
            fields.add("mailboxGroup", mailbox.group());
        }
    })
}

fn error(error: &Error) -> impl ToJson {
    object(move |fields| {
        fields
            .add("code", error.code.name())
            .add("reason", &error.message);
    })
}

fn route(route: Route) -> impl ToJson {
    object(move |fields| {
        fields
            .add("sender", Id(route.sender))
            .add("seq", route.seq)
            .add("to", Id(route.to))
            .add("numbered", route.is_numbered);
    })
}

fn kind_name(kind: Kind) -> Option<&'static str> {
    match kind {
        Kind::Message => None,
        Kind::Notice => Some("notice"),
        Kind::Ask(Asker::Waits | Asker::MayWait) => Some("openAsk"),
        Kind::Ask(Asker::HasStopped) => Some("endedAsk"),
        Kind::Ask(Asker::Unknown) => Some("ask"),
    }
}

/// Makes records of what the store holds.
pub struct Loader<'a> {
    mailboxes: &'a [SeenMailbox],
    /// By their JSON. Most records share theirs with many others.
    parties: HashMap<&'a str, Arc<Party>>,
    /// Until then, the sessions of the last broker may resume.
    resumes_until: Millis,
    now: Now,
}

impl<'a> Loader<'a> {
    pub fn new(mailboxes: &'a [SeenMailbox], resumes_until: Millis, now: Now) -> Self {
        Self {
            mailboxes,
            parties: HashMap::default(),
            resumes_until,
            now,
        }
    }

    /// The record of a stored message. Without a state that can be read, the message itself says enough.
    pub fn unread(&mut self, mail: Mail, state: Option<&'a str>) -> Box<Record> {
        let from = json::decode(mail.from.as_bytes());
        let text = json::decode(&mail.message);
        let (Ok(Some(from)), Ok(Some(message))) = (
            json::parse(&from, Session::scan),
            json::parse(&text, Draft::scan).map(Draft::into_message),
        ) else {
            unreachable!("mail is checked when it is read")
        };
        let sender = self.sender_of(&from);
        let to = Party::of(Arc::clone(&mail.to));
        let mut record = Record::new(
            mail.dedup_key,
            sender,
            Arc::clone(&mail.from),
            to,
            &message,
            0,
            self.now,
        );
        let mut unread = record.unread.take().expect("a new record is unread");
        unread.expires = mail.expires;
        unread.message = mail.message.clone();

        if let Some(state) = state
            && let Some((saved, fields)) = self.read(mail.dedup_key.key, state)
        {
            record = saved;
            let [seq, from_child, for_anyone, returned, ending, ending_reason] = fields.fields([
                "seq",
                "fromChild",
                "forAnyone",
                "returned",
                "ending",
                "endingReason",
            ]);
            let [tries, job_read, last_try, braked] =
                fields.fields(["tries", "jobRead", "lastTry", "braked"]);
            unread.tries = tries
                .count()
                .map_or(0, |it| it.try_into().unwrap_or(u8::MAX));
            unread.is_job_read = job_read.is_true();
            unread.is_last_try = last_try.is_true();
            unread.has_own_expiry &= !unread.is_last_try;
            unread.is_braked = braked.is_true();
            unread.seq = seq.count();
            unread.from_child = from_child.is_true();
            unread.is_for_anyone = for_anyone.is_true();
            unread.is_returned = returned.is_true();
            if let (Some(end), Some(why)) = (parsed(ending), read_error(ending_reason)) {
                unread.ending = Some(Box::new((end, why)));
            }
        } else {
            let sent_at = message.json.fields(["timestamp"])[0].count().unwrap_or(0);
            record.at.accepted = sent_at.clamp(1, self.now.unix);
            record.at.held = record.at.accepted;
            if record.is_ask() && !record.from.address.id.as_bytes().contains(&b'@') {
                record.kind = Kind::Ask(Asker::MayWait);
            }
        }
        if record.holder.is_some() || record.is_open_ask() {
            unread.resumes_until = self.resumes_until;
        }
        record.state = State::Held;
        record.unread = Some(unread);
        record.saved.has_mail = true;
        record.saved.is_committed = true;
        record
    }

    /// The record of a state that has no message beside it, and whether it should have had one.
    pub fn finished(&mut self, key: MessageKey, state: &'a str) -> Option<(Box<Record>, bool)> {
        let (mut record, fields) = self.read(key, state)?;
        if record.is_open_ask() {
            record.kind = Kind::Ask(Asker::Unknown);
        }
        let [unread, jetstream_expires] = fields.fields(["unread", "jetStreamExpires"]);
        record.jetstream_expires = jetstream_expires.count().unwrap_or(0);
        Some((record, unread.is_true()))
    }

    fn read(&mut self, key: MessageKey, state: &'a str) -> Option<(Box<Record>, Value<'a>)> {
        let keys = [
            "id",
            "sender",
            "signature",
            "from",
            "to",
            "state",
            "at",
            "reason",
            "kind",
            "priority",
            "holder",
            "route",
            "redelivered",
            "everyone",
            "job",
            "human",
        ];
        let (whole, fields) = json::parse(state, |scanner| scanner.record(keys)).ok()?;
        let [
            id,
            sender,
            signature,
            from,
            to,
            state,
            at,
            reason,
            kind,
            priority,
            holder,
            route,
            redelivered,
            everyone,
            job,
            human,
        ] = fields;
        let audience = match everyone.count() {
            Some(hash) => Audience::Everyone(hash),
            None if job.is_true() => Audience::Pool,
            None if human.is_true() => Audience::Human,
            None => Audience::One,
        };
        let at = json::parse(at.raw(), |scanner| {
            scanner.list(|time| Ok(time.value()?.count()))
        })
        .ok()??;
        let [accepted, held, delivered, read, ended] = at.try_into().ok()?;
        let kind = match kind.text().as_ref().map(Text::as_bytes) {
            Some(b"notice") => Kind::Notice,
            Some(b"openAsk") => Kind::Ask(Asker::MayWait),
            Some(b"endedAsk") => Kind::Ask(Asker::HasStopped),
            Some(b"ask") => Kind::Ask(Asker::Unknown),
            _ => Kind::Message,
        };
        let record = Record {
            id: RecordId::default(),
            dedup_key: DedupKey {
                key,
                signature: signature.count()?,
                sender: SenderKey(parsed(sender)?),
            },
            message_id: id.text()?.owned(),
            from: self.party(from)?,
            to: self.party(to)?,
            state: parsed(state)?,
            at: Times {
                accepted,
                held,
                delivered,
                read,
                ended,
            },
            reason: read_error(reason).map(Box::new),
            kind,
            audience,
            priority: Priority::read(priority).unwrap_or_default(),
            holder: parsed(holder),
            is_redelivered: redelivered.is_true(),
            route: read_route(route),
            unread: None,
            jetstream_expires: 0,
            saved: Saved {
                has_state: true,
                is_state_committed: true,
                ..Saved::default()
            },
            is_retired: false,
        };
        Some((Box::new(record), whole))
    }

    fn party(&mut self, value: Value<'a>) -> Option<Arc<Party>> {
        if let Some(known) = self.parties.get(value.raw()) {
            return Some(Arc::clone(known));
        }
        let keys = [
            "id",
            "name",
            "group",
            "directory",
            "mailboxName",
            "mailboxGroup",
        ];
        let [id, name, group, directory, mailbox_name, mailbox_group] = value
            .fields(keys)
            .map(|field| field.text().map(|text| text.owned()));
        let address = Address { id: id?, name };
        let group = group?;
        let mailbox_address = Address {
            id: address.id.clone(),
            name: mailbox_name.or_else(|| address.name.clone()),
        };
        let mailbox = Mailbox::of_stored_session(
            mailbox_address,
            mailbox_group.unwrap_or_else(|| group.clone()),
            directory?,
        );
        let party = Arc::new(Party {
            address,
            group: composed(group),
            mailbox,
        });
        self.parties.insert(value.raw(), Arc::clone(&party));
        Some(party)
    }

    /// An earlier release stored only the sender's session, whose mailbox it may have remembered.
    fn sender_of(&self, session: &Session<'_>) -> Arc<Party> {
        let address = Address::of(session);
        let group = group::normalize(session.group.map(Str::text).as_ref());
        let prefix = IdPrefix::of(&address.id);
        let is_its = |mailbox: &Mailbox| {
            mailbox.address().id == address.id || (prefix.is_some() && mailbox.prefix() == prefix)
        };
        let mailbox = match self.mailboxes.iter().find(|seen| is_its(&seen.mailbox)) {
            Some(seen) => Arc::clone(&seen.mailbox),
            None => Mailbox::transient(address.clone(), group.clone()),
        };
        Arc::new(Party {
            address,
            group,
            mailbox,
        })
    }
}

fn parsed<T: std::str::FromStr>(value: Value<'_>) -> Option<T> {
    value.text()?.parse()
}

fn read_error(error: Value<'_>) -> Option<Error> {
    if error.is_absent() {
        return None;
    }
    let [code, reason] = error.fields(["code", "reason"]);
    Some(parsed(code).unwrap_or(Code::Refused).error(reason.text()?))
}

fn read_route(route: Value<'_>) -> Option<Route> {
    if route.is_absent() {
        return None;
    }
    let [sender, seq, to, numbered] = route.fields(["sender", "seq", "to", "numbered"]);
    Some(Route {
        sender: parsed(sender)?,
        seq: seq.count()?,
        to: parsed(to)?,
        is_numbered: numbered.is_true(),
    })
}
