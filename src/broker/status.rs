//! Finding the message that a session asks after, and what it is told. This reads several parts, and changes none.

use super::answers::PendingStatus;
use super::messages::{Audience, Messages, Record};
use super::sessions::{Role, Session, Sessions};
use crate::address::presence;
use crate::address::target::EVERYONE;
use crate::broker::mailbox::Party;
use crate::error::{Code, Error};
use crate::wire::Text;
use crate::wire::frames::{State, Status, StatusParty};

/// The start of an id names a message if it has this many bytes.
const MIN_PREFIX_BYTES: usize = 8;

/// The messages with this id that pass the test or, if there is none, those whose ids start with it.
pub fn matching<'a>(
    messages: &'a Messages,
    id: &Text<'_>,
    test: impl Fn(&Record) -> bool,
) -> Vec<&'a Record> {
    let mut found: Vec<_> = messages.with_id(id).filter(|record| test(record)).collect();
    let id = id.trim();
    if found.is_empty() {
        found.extend(messages.with_id(&id).filter(|record| test(record)));
    }
    if found.is_empty() && id.as_bytes().len() >= MIN_PREFIX_BYTES {
        let has_prefix = |record: &Record| record.message_id.as_bytes().starts_with(id.as_bytes());
        found.extend(
            messages
                .all()
                .filter(|record| has_prefix(record) && test(record)),
        );
    }
    found.sort_by_key(|record| record.id);
    found
}

/// The one message that a session means by this id: its own, or else one in its group.
pub fn find<'a>(
    messages: &'a Messages,
    caller: &Session,
    id: &Text<'_>,
) -> Result<&'a Record, Error> {
    let mut found = matching(messages, id, |record| is_own(record, caller));
    // One sender's processes have used the id in turn, and the last is meant.
    found.reverse();
    found.dedup_by(|earlier, later| earlier.message_id == later.message_id);
    if found.is_empty() {
        found = matching(messages, id, |record| is_in_group(record, caller.group()));
        found.dedup_by(|later, earlier| later.is_copy_of_same(earlier));
    }
    match found[..] {
        [only] => Ok(only),
        [] => Err(unknown(messages, id, caller.group())),
        _ => {
            let describe =
                |it: &&Record| Text::concat(&[&it.message_id, &" from ", it.from.address.label()]);
            let choices: Vec<_> = found.iter().take(10).map(describe).collect();
            let parts: [&dyn AsRef<[u8]>; 4] = [
                &"Several messages match \"",
                id,
                &"\": ",
                &choices.join(&b", "[..]),
            ];
            Err(Code::Ambiguous.error(Text::concat(&parts)))
        }
    }
}

/// Like [`find`], for a message that the session may withdraw. A command without a name acts for the person, who may
/// withdraw any.
pub fn find_own<'a>(
    messages: &'a Messages,
    caller: &Session,
    id: &Text<'_>,
) -> Result<&'a Record, Error> {
    let record = find(messages, caller, id)?;
    if is_own(record, caller) || *caller.role() == Role::Command {
        return Ok(record);
    }
    Err(record.from.address.error(
        Code::NotAuthorized,
        "sent that message, and no other session can withdraw it",
    ))
}

pub fn is_in_group(record: &Record, group: &Text<'_>) -> bool {
    record.from.group == *group || record.to.group == *group
}

fn is_own(record: &Record, caller: &Session) -> bool {
    record.dedup_key.sender == caller.sender_key() || record.from.is_same_as(caller.party())
}

fn unknown(messages: &Messages, id: &Text<'_>, group: &Text<'_>) -> Error {
    let cause = match messages.load_problem() {
        Some(problem) => format!(". {problem}"),
        None => ". The broker remembers unread messages, and the last 10,000 others".into(),
    };
    let parts: [&dyn AsRef<[u8]>; 6] = [
        &"No message with the id \"",
        id,
        &"\" is known in the group \"",
        group,
        &"\"",
        &cause,
    ];
    Code::NotFound.error(Text::concat(&parts))
}

pub fn describe<'a>(record: &'a Record, sessions: &Sessions, messages: &Messages) -> Status<'a> {
    let mut state = record.state;
    let mut delivered_at = record.at.delivered;
    // A listed consumer's process counts as having its mailbox's mail, as the sender was told.
    if record.waiting().is_some() && sessions.listed_consumer(&record.to.mailbox).is_some() {
        state = State::Delivered;
        delivered_at = delivered_at.max(record.at.held);
    }
    let mut at = vec![
        (State::Held, record.at.held),
        (State::Delivered, delivered_at),
        (State::Read, record.at.read),
    ];
    at.push((state, record.at.ended));
    at.retain(|&(_, time)| time > 0);
    Status {
        id: record.message_id.borrowed(),
        from: party(&record.from),
        to: party(&record.to),
        state,
        at,
        reason: reason(record, messages),
        code: record.reason.as_ref().map(|why| why.code.name().into()),
        note: note(record, sessions),
        expects_reply: record.is_ask(),
        priority: record.priority,
        is_redelivered: record.is_redelivered,
        cancelled: None,
        member: match (record.audience, record.holder) {
            (Audience::Pool, Some(holder)) => Some(holder.to_string().into()),
            _ => None,
        },
        recipients: Vec::new(),
    }
}

/// What a sender is told of a send. One to everyone is as far as its slowest recipient, and has a status for each.
pub fn describe_send<'a>(
    record: &'a Record,
    messages: &'a Messages,
    describe_one: impl Fn(&'a Record) -> Status<'a>,
) -> Status<'a> {
    if !matches!(record.audience, Audience::Everyone(_)) {
        return describe_one(record);
    }
    let copies = messages.copies_of(record);
    let slowest = copies.iter().min_by_key(|copy| match copy.state {
        State::Held | State::Delivered => (0, copy.state),
        state if state.is_unread_end() => (1, state),
        state => (2, state),
    });
    let mut whole = describe_one(slowest.unwrap_or(&record));
    whole.recipients = copies.into_iter().map(describe_one).collect();
    whole.to = StatusParty {
        id: EVERYONE.into(),
        name: Some(EVERYONE.into()),
        group: record.from.group.borrowed(),
    };
    if let Some(late) = whole
        .recipients
        .iter()
        .find(|it| it.cancelled == Some(false))
    {
        whole.cancelled = late.cancelled;
        whole.code = late.code.clone();
        whole.reason = late.reason.clone();
    }
    whole
}

/// [`describe`], as the answer to a call that has waited.
pub fn describe_awaited<'a>(
    record: &'a Record,
    call: &PendingStatus,
    sessions: &Sessions,
    messages: &Messages,
) -> Status<'a> {
    let mut status = describe(record, sessions, messages);
    let remote = call.remote_reasons.iter().rfind(|(id, _)| *id == record.id);
    let remote = remote.map(|(_, why)| why.clone());
    if !call.is_cancel {
        status.reason = status.reason.or(remote.map(|why| why.message));
        return status;
    }
    status.cancelled = Some(record.state.is_unread_end());
    if record.state.is_unread_end() {
        return status;
    }
    let why = if matches!(record.state, State::Read | State::Answered) || record.is_last_try() {
        record.to.address.error(
            Code::TooLate,
            "has already read the message: it is too late",
        )
    } else if record.is_unread_elsewhere() {
        remote.unwrap_or_else(|| {
            Code::Unconfirmed
                .error("Its machine has not answered, so it may not be withdrawn. Cancel it again")
        })
    } else if record.unread.is_none() {
        Code::TooLate.error(Text::concat(&[
            &"It is too late. ",
            &status.reason.unwrap_or_default(),
        ]))
    } else {
        Code::Unconfirmed.error(status.reason.unwrap_or_default())
    };
    status.code = Some(why.code.name().into());
    status.reason = Some(why.message);
    status
}

fn reason(record: &Record, messages: &Messages) -> Option<Text<'static>> {
    if let Some(why) = &record.reason {
        return Some(why.message.clone());
    }
    let Some(unread) = &record.unread else {
        return match record.state {
            State::Delivered if !record.is_unread_elsewhere() => Some(
                "The recipient has an old client or another broker, which does not say whether it reads a message"
                    .into(),
            ),
            _ => None,
        };
    };
    if let Some((end, _)) = unread.ending.as_deref() {
        let waiting = format!(
            "The recipient has not answered yet. It will be {}, unless it has been read",
            end.name()
        );
        return Some(waiting.into());
    }
    match messages.store_problem() {
        Some(problem) if !record.is_committed() => {
            Some(format!("It is only in the broker's memory. {problem}").into())
        }
        _ => None,
    }
}

/// Why the recipient does not get on with a message that is unread or unanswered, if its status says.
fn note(record: &Record, sessions: &Sessions) -> Option<Text<'static>> {
    if record.unread.is_none() && !record.is_open_ask() {
        return None;
    }
    if record.is_braked() {
        let braked = " is not woken by this: you two have only exchanged messages for too long. Do other work, or stop.";
        return Some(Text::concat(&[record.to.address.label(), &braked]));
    }
    let recipient = match sessions.listed_consumer(&record.to.mailbox) {
        Some(consumer) => &sessions[consumer],
        None => sessions.with_id(&record.to.address.id)?,
    };
    let hindrance = presence::hindrance(recipient.status())?;
    Some(Text::concat(&[recipient.address().label(), &hindrance]))
}

fn party(party: &Party) -> StatusParty<'_> {
    StatusParty {
        id: party.address.id.borrowed(),
        name: party.address.name.as_ref().map(Text::borrowed),
        group: party.group.borrowed(),
    }
}
