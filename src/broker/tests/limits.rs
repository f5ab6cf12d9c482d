use serde_json::json;

use super::harness::{Peer, Rig, registration, send, with};
use crate::broker::Flow;
use crate::broker::connections::{MAX_UNREAD_BYTES, STALL_MS};
use crate::testing::at;
use crate::wire::{
    MAX_DEPTH, MAX_MESSAGE_ID_BYTES, MAX_NAME_BYTES, MAX_SESSION_BYTES, MAX_STATUS_BYTES, MIB,
};

/// A rig in which `bob` has as much unread as he may have.
fn congested() -> (Rig, Peer, Peer) {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let frame = send("bob", "big")
        .to_string()
        .replace("hi", &"x".repeat(MAX_UNREAD_BYTES));
    assert_eq!(rig.outcome(&ann, &frame), "delivered");
    (rig, ann, bob)
}

#[test]
fn a_recipient_that_has_stopped_reading_is_kept_and_sends_to_it_are_refused() {
    let (mut rig, ann, bob) = congested();
    assert_eq!(
        rig.write(ann.connection, &send("bob", "next")),
        Flow::Wait(Some(STALL_MS))
    );
    rig.clock = STALL_MS;
    let refusal = "Session \"bob\" is not reading its messages: 32 MiB wait for it";
    assert_eq!(rig.outcome(&ann, &send("bob", "next")), refusal);
    assert_eq!(rig.inbox(&bob), ["big"]);
    assert_eq!(rig.outcome(&ann, &send("bob", "next")), "delivered");
}

#[test]
fn a_sender_waits_for_a_recipient_that_is_reading() {
    let (mut rig, ann, bob) = congested();
    rig.write(ann.connection, &send("bob", "next"));
    rig.broker.handle_written(bob.connection, 1, at(900));
    rig.clock = STALL_MS;
    assert_eq!(
        rig.write(ann.connection, &send("bob", "next")),
        Flow::Wait(Some(900 + STALL_MS))
    );
    while rig.broker.poll_ready().is_some() {}
    rig.clock = 1100;
    rig.write_out(bob.connection, MIB);
    assert_eq!(rig.broker.poll_ready(), Some(ann.connection));
    assert_eq!(rig.outcome(&ann, &send("bob", "next")), "delivered");
}

#[test]
fn unread_broadcasts_are_bounded_and_leave_room_for_messages() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let update = json!({"type": "presence", "model": "x".repeat(MIB / 2)}).to_string();
    for _ in 0..12 {
        rig.write(ann.connection, &update);
    }
    assert_eq!(rig.outcome(&ann, &send("bob", "m")), "delivered");
    assert_eq!(rig.read(bob.connection).len(), 8 + 1);
    rig.write(ann.connection, &update);
    assert_eq!(rig.read(bob.connection).len(), 1);
}

#[test]
fn nesting_and_session_size_are_refused_with_the_cause() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let nested = |frame: serde_json::Value, depth: usize| {
        frame.to_string().replace(
            "\"DEEP\"",
            &format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2)),
        )
    };
    let message = with(send("bob", "m"), json!({"/message/extra": "DEEP"}));
    let too_deep = "Message is nested more than 512 levels deep";
    assert_eq!(
        rig.outcome(&ann, &nested(message.clone(), MAX_DEPTH + 1)),
        too_deep
    );
    assert_eq!(rig.outcome(&ann, &nested(message, MAX_DEPTH)), "delivered");

    let connection = rig.broker.open();
    let session = nested(
        with(registration("c", "g"), json!({"/session/extra": "DEEP"})),
        MAX_DEPTH + 1,
    );
    assert_eq!(
        rig.request(connection, &session)["reason"],
        "Session is nested more than 512 levels deep"
    );

    let update =
        json!({"type": "presence", "requestId": "r", "model": "x".repeat(MAX_SESSION_BYTES)});
    assert!(
        rig.outcome(&ann, &update)
            .starts_with("Session is too large")
    );
}

#[test]
fn a_registration_with_a_field_past_its_limit_is_refused_with_the_cause() {
    let cases = [
        ("/session/name", MAX_NAME_BYTES, "Name", "8 KiB"),
        ("/session/group", MAX_NAME_BYTES, "Group name", "8 KiB"),
        ("/session/status", MAX_STATUS_BYTES, "Status", "32 KiB"),
        ("/native/desk", MAX_NAME_BYTES, "Group name", "8 KiB"),
        ("/native/remote", MAX_NAME_BYTES, "Session id", "8 KiB"),
        ("/native/companionOf", MAX_NAME_BYTES, "Session id", "8 KiB"),
        ("/sessionId", MAX_NAME_BYTES, "Session id", "8 KiB"),
    ];
    for (field, limit, what, words) in cases {
        let frame = |bytes| {
            let native = with(registration("ann", "g"), json!({"/native": {"key": "k"}}));
            with(native, json!({field: "x".repeat(bytes)}))
        };
        let refusal = format!(
            "{what} is too large: {} bytes, and the limit is {words}",
            limit + 1
        );
        assert_eq!(
            Rig::new().register(&frame(limit + 1)).err(),
            Some(refusal.into())
        );
        assert!(Rig::new().register(&frame(limit)).is_ok(), "{field}");
    }
}

#[test]
fn a_send_with_a_long_id_or_target_is_refused_and_leaves_no_record() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.current("ann"), rig.join("bob", "g"));
    let id = "x".repeat(MAX_MESSAGE_ID_BYTES);
    assert_eq!(rig.code(&ann, &send("bob", &format!("{id}y"))), "TOO_LARGE");
    assert_eq!(
        rig.code(&ann, &send(&"x".repeat(MAX_NAME_BYTES + 1), "m")),
        "TOO_LARGE"
    );
    assert_eq!(rig.broker.statuses().count(), 0);
    assert_eq!(rig.code(&ann, &send("bob", &id)), "delivered");
    assert_eq!(rig.inbox(&bob), [id]);
}

#[test]
fn an_update_past_a_limit_costs_no_session_and_its_other_fields_count_if_it_gets_no_answer() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.current("bob"));
    let update =
        json!({"type": "presence", "model": "new", "status": "x".repeat(MAX_STATUS_BYTES + 1)});
    let acked = with(update.clone(), json!({"/requestId": "r"}));
    assert!(rig.outcome(&ann, &acked).starts_with("Status is too large"));
    assert_eq!(rig.read(bob.connection).len(), 0);

    let huge = json!({"type": "presence", "model": "x".repeat(MAX_SESSION_BYTES)});
    for frame in [&huge, &update] {
        assert_eq!(rig.write(ann.connection, frame), Flow::Next);
    }
    assert_eq!(rig.read(ann.connection).len(), 0);
    let seen = rig.frames(&bob, "presence_update").remove(0)["session"].take();
    assert_eq!((&seen["model"], seen.get("status")), (&json!("new"), None));

    let told = rig.request(bob.connection, &update);
    assert!(
        told["error"]
            .as_str()
            .unwrap()
            .starts_with("Status is too large")
    );
    assert_eq!(rig.outcome(&bob, &send("ann", "m")), "delivered");
}
