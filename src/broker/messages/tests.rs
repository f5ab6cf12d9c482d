use super::*;
use crate::broker::keys::{DedupKey, IdHash, SenderKey, SentId};
use crate::broker::mailbox::Mailbox;
use crate::broker::stored::{Stored, Write};
use crate::error::Code;
use crate::testing::at;
use crate::wire::json;
use crate::wire::record::Draft;
use crate::wire::write::Json;

fn bot() -> Arc<Mailbox> {
    Mailbox::named("bot".into(), "g".into())
}

fn record(id: &str) -> Box<Record> {
    let sent = SentId {
        id: IdHash::of_text(&id.into()),
        sender: SenderKey(5),
    };
    let dedup_key = DedupKey {
        key: sent.key(),
        signature: 7,
        sender: sent.sender,
    };
    let ann = Mailbox::named("ann".into(), "g".into());
    let from = Arc::new(ann.placeholder_session());
    let text = format!(
        r#"{{"id":{},"timestamp":1,"content":{{"text":"hi"}}}}"#,
        Json::of(id).into_string()
    );
    let message = json::parse(&text, Draft::scan)
        .unwrap()
        .into_message()
        .unwrap();
    Record::new(
        dedup_key,
        Party::of(ann),
        from,
        Party::of(bot()),
        &message,
        60_000,
        at(0),
    )
}

fn start(settings: &Settings, stored: &Stored) -> Messages {
    Messages::new(settings, &mut stored.clone(), None, 0, at(0))
}

fn empty() -> Messages {
    start(&Settings::default(), &Stored::default())
}

fn holder(session: u128, position: u64) -> Holder {
    let [connection] = ConnectionId::first();
    Holder {
        connection,
        uuid: Uuid::from_u128(session),
        ack: Ack::Written(position),
        party: None,
    }
}

fn commit(messages: &mut Messages, stored: &mut Stored) {
    for write in messages.start_batch() {
        stored.apply(write);
    }
    messages.finish_batch(Ok(()), at(0));
}

fn waiting(messages: &Messages) -> Vec<String> {
    let records = messages
        .queue(&bot())
        .filter(|record| record.waiting().is_some());
    records
        .map(|record| record.message_id.to_string())
        .collect()
}

#[test]
fn a_held_record_is_in_the_store_until_it_is_read_and_its_state_for_longer() {
    let mut messages = empty();
    let mut stored = Stored::default();
    let id = messages.hold(record("m"), at(0));
    assert!(!messages.is_safe(messages.get(id).unwrap()));
    commit(&mut messages, &mut stored);
    assert!(messages.is_safe(messages.get(id).unwrap()));
    assert_eq!(
        (stored.mail.len(), waiting(&messages)),
        (1, vec!["m".into()])
    );

    messages.deliver(id, holder(1, 1), at(1));
    assert!(waiting(&messages).is_empty());
    messages.finish(id, State::Read, None, at(2));
    commit(&mut messages, &mut stored);
    assert_eq!((messages.count(&bot()), stored.mail.len()), (0, 0));
    let next = start(&Settings::default(), &stored);
    let loaded = next.with_id(&"m".into()).next().unwrap();
    assert_eq!((loaded.state, loaded.dedup_key.signature), (State::Read, 7));
    assert_eq!(
        [loaded.at.held, loaded.at.delivered, loaded.at.read],
        [0, 1, 2].map(|time| at(time).unix)
    );
}

#[test]
fn a_requeued_record_keeps_its_place() {
    let mut messages = empty();
    let live = messages.pass_on(record("live"), holder(1, 1), at(0));
    let [first, _] = ["1", "2"].map(|id| messages.hold(record(id), at(0)));
    messages.deliver(first, holder(1, 2), at(0));
    for id in [first, live] {
        messages.requeue(id, None, 0, at(0));
    }
    assert_eq!(waiting(&messages), ["live", "1", "2"]);
    assert_eq!(messages.unacked_bytes(holder(1, 0).connection), 0);
}

#[test]
fn a_full_mailbox_has_room_again_after_a_withdrawal() {
    let settings = Settings {
        mail_per_recipient: 1,
        ..Settings::default()
    };
    let mut messages = start(&settings, &Stored::default());
    let id = messages.hold(record("1"), at(0));
    assert_eq!(
        messages.check_room(&record("2")),
        Err("its mailbox is full, with 1 messages".into())
    );
    messages.finish(id, State::Withdrawn, None, at(0));
    assert_eq!(messages.check_room(&record("2")), Ok(()));
}

fn transitions(messages: &mut Messages) -> Vec<(State, bool)> {
    let all = std::iter::from_fn(|| messages.poll_transition());
    all.map(|it| (it.state, it.was_waiting)).collect()
}

#[test]
fn only_an_end_is_a_transition_and_it_frees_all_that_the_record_took() {
    for end in [
        State::Read,
        State::Answered,
        State::Withdrawn,
        State::Expired,
        State::Failed,
    ] {
        for is_waiting in [false, true] {
            let mut messages = empty();
            let id = messages.hold(record("m"), at(0));
            messages.deliver(id, holder(1, 1), at(1));
            if is_waiting {
                messages.requeue(id, None, 0, at(2));
            }
            assert_eq!(transitions(&mut messages), []);
            messages.finish(id, end, None, at(3));
            assert_eq!(transitions(&mut messages), [(end, is_waiting)]);
            let record = messages.get(id).unwrap();
            assert!(record.unread.is_none());
            assert_eq!(record.at.read == 0, end.is_unread_end());
            assert_eq!(messages.count(&bot()), 0);
            assert_eq!(messages.unacked_bytes(holder(1, 0).connection), 0);
            assert_eq!(messages.deadline(), None);
        }
    }
}

#[test]
fn the_first_ending_holds_and_outlasts_the_broker() {
    let mut messages = empty();
    let mut stored = Stored::default();
    let id = messages.pass_on(record("m"), holder(1, 1), at(0));
    messages.begin_ending(id, State::Withdrawn, Code::Withdrawn.error("first"));
    messages.begin_ending(id, State::Expired, Code::MailExpired.error("second"));
    commit(&mut messages, &mut stored);

    let mut next = start(&Settings::default(), &stored);
    let id = next.all().next().unwrap().id;
    next.complete_ending(id, at(1));
    assert_eq!(transitions(&mut next), [(State::Withdrawn, true)]);
    assert_eq!(
        next.get(id).unwrap().reason.as_ref().unwrap().message,
        *"first"
    );
}

#[test]
fn a_record_is_a_repeat_for_every_session_but_its_first() {
    let mut messages = empty();
    let id = messages.pass_on(record("m"), holder(1, 1), at(0));
    for (session, is_repeat) in [(1, false), (2, true), (2, true), (1, true)] {
        messages.requeue(id, None, 0, at(0));
        messages.deliver(id, holder(session, 1), at(0));
        assert_eq!(messages.get(id).unwrap().is_redelivered, is_repeat);
    }
}

#[test]
fn a_message_that_is_read_during_its_commit_is_deleted_even_after_a_failure() {
    let mut messages = empty();
    let mut stored = Stored::default();
    let id = messages.hold(record("m"), at(0));
    for write in messages.start_batch() {
        stored.apply(write);
    }
    messages.finish(id, State::Read, None, at(0));
    messages.finish_batch(Ok(()), at(0));
    messages.start_batch();
    messages.finish_batch(Err(Code::MailFailed.error("full")), at(0));
    commit(&mut messages, &mut stored);
    assert_eq!(stored.mail, []);
}

#[test]
fn a_store_that_keeps_failing_is_owed_nothing_for_the_records_that_it_never_had() {
    let mut messages = empty();
    let id = messages.hold(record("m"), at(0));
    messages.finish(id, State::Withdrawn, None, at(0));
    assert!(matches!(messages.start_batch()[..], [Write::PutState(..)]));
    messages.finish_batch(Err(Code::MailFailed.error("full")), at(0));
    messages.forget(id);
    assert!(messages.start_batch().is_empty());
}
