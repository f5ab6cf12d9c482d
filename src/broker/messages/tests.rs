use super::*;
use crate::broker::record::{DedupKey, SenderKey};
use crate::testing::at;

fn bot() -> Arc<Mailbox> {
    Mailbox::named("bot".into(), "g".into())
}

fn record(number: u128) -> Record {
    let dedup_key = DedupKey {
        key: MessageKey(number),
        signature: 7,
        sender: SenderKey(0),
    };
    let from = r#"{"id":"ann","cwd":"/","model":"m","pid":1,"startedAt":1,"lastActivity":1}"#;
    let message = r#"{"id":"m","timestamp":1,"content":{"text":"hi"}}"#;
    Record::parse(dedup_key, bot(), from, message, 1).unwrap()
}

fn next(messages: &Messages) -> Vec<MessageKey> {
    messages.next_for(&bot(), u64::MAX, None)
}

#[test]
fn a_record_waits_only_between_its_commit_and_its_delivery() {
    let [consumer] = ConnectionId::first();
    let key = MessageKey(1);
    let mut messages = Messages::new(&Settings::default(), Vec::new(), Vec::new(), None, at(0));
    messages.accept(record(1));
    assert_eq!(next(&messages), []);
    messages.requeue(key);
    assert_eq!(next(&messages), [key]);
    messages.mark_delivered(key, consumer);
    assert_eq!(next(&messages), []);
    assert_eq!(messages.discard(key), None);

    messages.ack(key, consumer, at(0));
    assert_eq!(messages.count(&bot()), 0);
    assert_eq!(messages.delivery(key, at(0)).unwrap().signature, 7);
    assert!(matches!(
        messages.take_writes()[..],
        [Write::Hold(_), Write::Ack(..)]
    ));
}

#[test]
fn a_requeued_record_keeps_its_place() {
    let [consumer] = ConnectionId::first();
    let mut messages = Messages::new(
        &Settings::default(),
        vec![record(1), record(2)],
        Vec::new(),
        None,
        at(0),
    );
    messages.mark_delivered(MessageKey(1), consumer);
    for key in messages.take_unacked(consumer) {
        messages.requeue(key);
    }
    assert_eq!(next(&messages), [MessageKey(1), MessageKey(2)]);
}

#[test]
fn a_full_mailbox_has_room_again_after_a_discard() {
    let settings = Settings {
        mail_per_recipient: 1,
        ..Settings::default()
    };
    let mut messages = Messages::new(&settings, vec![record(1)], Vec::new(), None, at(0));
    assert_eq!(
        messages.check_room(&record(2)),
        Err("its mailbox is full, with 1 messages".into())
    );
    messages.discard(MessageKey(1));
    assert_eq!(messages.check_room(&record(2)), Ok(()));
}
