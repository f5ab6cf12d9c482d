use serde_json::json;

use super::harness::{Disk, Peer, Rig, registration, send, with};
use super::steps::{HOUR, NONE, ask};
use crate::broker::Settings;
use crate::broker::recovery::RETURN_MS;
use crate::time::WEEK_MS;

fn consumer(rig: &mut Rig, key: &str, is_unlisted: bool) -> Peer {
    let native = json!({"key": key, "desk": "g", "hidden": is_unlisted});
    rig.register(&with(registration("bot", "g"), json!({"/native": native})))
        .unwrap()
}

fn take(rig: &mut Rig, peer: &Peer) -> Vec<String> {
    rig.write(
        peer.connection,
        &json!({"type": "take", "requestId": "1", "bytes": 1000}),
    );
    rig.inbox(peer)
}

#[test]
fn mail_lasts_a_week_and_for_as_long_as_a_consumer_is_listed() {
    let cases = [
        (0, WEEK_MS - 1, true),
        (0, WEEK_MS, false),
        (3 * WEEK_MS, RETURN_MS - 1, true),
        (3 * WEEK_MS, RETURN_MS, false),
    ];
    for (presence, absence, is_kept) in cases {
        let mut rig = Rig::new();
        let (alice, listener) = (rig.join("alice", "g"), consumer(&mut rig, "a", false));
        assert_eq!(rig.code(&alice, &send("bot", "m")), "delivered");
        rig.pass(presence);
        rig.drop(&listener);
        rig.pass(absence);
        let next = consumer(&mut rig, "b", false);
        assert_eq!(
            take(&mut rig, &next) == ["m"],
            is_kept,
            "{presence} {absence}"
        );
        assert_eq!(rig.notices(&alice) == ["m MAIL_EXPIRED"], !is_kept);
    }
}

#[test]
fn a_failing_store_refuses_mail_with_or_without_a_listed_consumer() {
    let mut rig = Rig::new();
    let (alice, listener) = (
        rig.native("alice", json!({})),
        consumer(&mut rig, "a", false),
    );
    rig.disk = Disk::IsFull;
    assert_eq!(rig.code(&alice, &send("bot", "m")), "MAIL_FAILED");
    assert_eq!(take(&mut rig, &listener), NONE);
    rig.drop(&listener);
    assert_eq!(rig.code(&alice, &send("bot", "n")), "MAIL_FAILED");
}

#[test]
fn a_record_goes_to_one_session_at_a_time() {
    let mut rig = Rig::new();
    let (alice, first, second) = (
        rig.join("alice", "g"),
        consumer(&mut rig, "a", true),
        consumer(&mut rig, "b", true),
    );
    rig.post(&alice, &send(&first.id, "m"));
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
        let (alice, listener) = (
            join(&mut rig, json!({"key": "k"})),
            consumer(&mut rig, "a", false),
        );
        rig.post(&alice, &ask);
        if is_collected {
            rig.write(
                listener.connection,
                &json!({"type": "take", "requestId": "1", "bytes": 1}),
            );
            let mail = rig.frames(&listener, "message")[0]["mail"].take();
            rig.write(
                listener.connection,
                &json!({"type": "collected", "mail": mail}),
            );
            rig.commit();
        }

        rig.crash();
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
    for (frame, expected) in [
        (ask("bot", "m"), "RECIPIENT_LEFT"),
        (send("bot", "m"), "QUEUED"),
    ] {
        let mut rig = Rig::new();
        let alice = rig.native("alice", json!({}));
        let listener = consumer(&mut rig, "a", false);
        rig.write(alice.connection, &frame);
        rig.drop(&listener);
        assert_eq!(rig.frames(&alice, "delivery_failed")[0]["code"], expected);
        let next = consumer(&mut rig, "b", false);
        assert_eq!(
            take(&mut rig, &next).len(),
            usize::from(expected == "QUEUED")
        );
    }
}

#[test]
fn without_held_mail_a_named_mailbox_takes_messages_only_while_a_consumer_is_listed() {
    let mut rig = Rig::with_settings(Settings {
        mail_ms: Some(0),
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

#[test]
fn overdue_mail_expires_when_a_broker_starts_and_its_sender_is_told() {
    for (age, is_kept) in [(WEEK_MS - HOUR, true), (WEEK_MS + HOUR, false)] {
        let mut rig = Rig::new();
        let alice = rig.join("alice", "g");
        consumer(&mut rig, "a", false);
        rig.post(&alice, &send("bot", "m"));
        rig.pass(age);
        rig.crash();
        let listener = consumer(&mut rig, "a", false);
        assert_eq!(take(&mut rig, &listener) == ["m"], is_kept);
        let notices = rig.arrive(&registration("alice", "g"));
        assert_eq!(notices.len(), usize::from(!is_kept));
    }
}
