use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use crate::broker::stored::{Stored, Write};
use crate::broker::{Broker, Flow, Settings};
use crate::error::Code;
use crate::testing::{at, ids};

const HOUR: u64 = 60 * 60 * 1000;

fn consumer(rig: &mut Rig, key: &str, is_unlisted: bool) -> Peer {
    let native = json!({"key": key, "desk": "g", "hidden": is_unlisted});
    rig.register(&with(registration("bot", "g"), json!({"/native": native})))
        .unwrap()
}

/// Sends, has the store answer, and returns the sender's answer and what the store was given.
fn post(rig: &mut Rig, sender: &Peer, frame: &Value, is_stored: bool) -> (Value, Stored) {
    assert_eq!(rig.write(sender.connection, frame), Flow::Wait(None));
    let held = |write| {
        if let Write::Hold(record) = write {
            Some((*record).clone())
        } else {
            None
        }
    };
    let records: Vec<_> = rig
        .broker
        .take_writes()
        .into_iter()
        .filter_map(held)
        .collect();
    let outcome = is_stored
        .then_some(())
        .ok_or(Code::MailFailed.error("the disk is full"));
    rig.broker
        .handle_stored(&[records[0].dedup_key.key], outcome, at(rig.clock));
    (
        rig.request(sender.connection, frame),
        Stored {
            records,
            ..Stored::default()
        },
    )
}

fn take(rig: &mut Rig, peer: &Peer) -> Vec<String> {
    rig.write(
        peer.connection,
        &json!({"type": "take", "requestId": "1", "bytes": 1000}),
    );
    rig.inbox(peer)
}

fn pass(rig: &mut Rig, time: u64) {
    rig.clock += time;
    rig.broker.handle_timeout(at(rig.clock));
}

#[test]
fn mail_expires_only_a_whole_period_after_the_listener_has_left() {
    for (absence, expected) in [(HOUR - 1000, vec!["m"]), (HOUR + 1000, vec![])] {
        let mut rig = Rig::new();
        let (alice, listener) = (rig.join("alice", "g"), consumer(&mut rig, "a", false));
        assert_eq!(
            post(&mut rig, &alice, &send("bot", "m"), true).0["type"],
            "delivered"
        );
        (0..7).for_each(|_| pass(&mut rig, HOUR / 2));
        rig.drop(&listener);
        pass(&mut rig, absence);
        let hook = consumer(&mut rig, "b", true);
        assert_eq!(take(&mut rig, &hook), expected);
    }
}

#[test]
fn a_failing_store_refuses_mail_only_for_a_named_mailbox_without_a_listed_consumer() {
    let mut rig = Rig::new();
    let (alice, listener) = (rig.join("alice", "g"), consumer(&mut rig, "a", false));
    assert_eq!(
        post(&mut rig, &alice, &send("bot", "m"), false).0["type"],
        "delivered"
    );
    assert_eq!(take(&mut rig, &listener), ["m"]);
    rig.drop(&listener);
    assert_eq!(
        post(&mut rig, &alice, &send("bot", "n"), false).0["type"],
        "delivery_failed"
    );
}

#[test]
fn a_record_goes_to_one_session_at_a_time() {
    let mut rig = Rig::new();
    let (alice, first, second) = (
        rig.join("alice", "g"),
        consumer(&mut rig, "a", true),
        consumer(&mut rig, "b", true),
    );
    post(&mut rig, &alice, &send(&first.id, "m"), true);
    assert_eq!(
        [take(&mut rig, &second), take(&mut rig, &first)],
        [vec!["m"], vec![]]
    );
    rig.drop(&second);
    assert_eq!(take(&mut rig, &first), ["m"]);
}

#[test]
fn an_ask_whose_answer_a_crash_took_still_ends_with_its_listener() {
    for is_collected in [false, true] {
        let join = |rig: &mut Rig, native| {
            rig.register(&with(
                registration("alice", "g"),
                json!({"/native": native}),
            ))
            .unwrap()
        };
        let wait = json!({"ms": HOUR, "blocking": false, "byStatus": false});
        let ask = with(
            send("bot", "m"),
            json!({"/attemptId": "1", "/message/expectsReply": true, "/extras": {"wait": wait}}),
        );
        let mut rig = Rig::new();
        let (alice, _) = (
            join(&mut rig, json!({"key": "k"})),
            consumer(&mut rig, "a", false),
        );
        let (_, mut stored) = post(&mut rig, &alice, &ask, true);
        if is_collected {
            stored.acked = stored
                .records
                .drain(..)
                .map(|it| (it.dedup_key.key, it.dedup_key.signature))
                .collect();
        }

        rig.broker = Broker::new(Settings::default(), Ok(stored), ids(1), at(0));
        let (alice, listener) = (
            join(&mut rig, json!({"key": "k", "resume": {}})),
            consumer(&mut rig, "a", false),
        );
        assert_eq!(rig.request(alice.connection, &ask)["to"], *listener.id);
        assert_eq!(take(&mut rig, &listener).len(), usize::from(!is_collected));
        rig.drop(&listener);
        assert!(
            rig.read(alice.connection)
                .iter()
                .any(|frame| frame["message"]["replyErrorCode"] == "RECIPIENT_LEFT")
        );
    }
}

#[test]
fn an_ask_whose_listener_leaves_before_the_answer_is_not_called_held() {
    let cases = [
        (true, false, Some("RECIPIENT_LEFT")),
        (true, true, None),
        (false, true, Some("QUEUED")),
    ];
    for (is_ask, is_recovering, expected) in cases {
        let mut rig = Rig::new();
        let alice = rig.native(
            "alice",
            if is_recovering {
                json!({"resume": {}})
            } else {
                json!({})
            },
        );
        let listener = consumer(&mut rig, "a", false);
        let frame = with(send("bot", "m"), json!({"/message/expectsReply": is_ask}));
        rig.write(alice.connection, &frame);
        let Some(Write::Hold(record)) = rig.broker.take_writes().pop() else {
            panic!("nothing is held")
        };
        rig.drop(&listener);
        rig.broker
            .handle_stored(&[record.dedup_key.key], Ok(()), at(0));
        assert_eq!(
            rig.write(alice.connection, &frame),
            expected.map_or(Flow::Wait(Some(3000)), |_| Flow::Next)
        );
        assert_eq!(
            rig.read(alice.connection).pop().unwrap()["code"].as_str(),
            expected
        );
    }
}

#[test]
fn a_listed_consumers_mail_is_renewed_in_the_store_and_expires_unprompted_afterwards() {
    let mut rig = Rig::new();
    let (alice, listener) = (rig.join("alice", "g"), consumer(&mut rig, "a", false));
    post(&mut rig, &alice, &send("bot", "m"), true);
    rig.pass(HOUR);
    assert!(
        matches!(rig.broker.take_writes()[..], [Write::Renew(_, until)] if until == at(2 * HOUR).unix)
    );
    assert_eq!(rig.broker.poll_timeout(), Some(2 * HOUR));
    rig.drop(&listener);
    rig.pass(HOUR);
    assert_eq!(rig.notices(&alice), ["m MAIL_EXPIRED"]);
}

#[test]
fn without_held_mail_a_named_mailbox_takes_messages_only_while_a_consumer_is_listed() {
    let mut rig = Rig::with_settings(Settings {
        mail_ms: 0,
        ..Settings::default()
    });
    let (ann, hook) = (
        rig.native("ann", json!({})),
        consumer(&mut rig, "hook", true),
    );
    assert_eq!(rig.code(&ann, &send(&hook.id, "m")), "NOT_FOUND");
    consumer(&mut rig, "listener", false);
    assert_eq!(rig.code(&ann, &send(&hook.id, "m")), "delivered");
}
