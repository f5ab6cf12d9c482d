use serde_json::json;

use super::harness::{Peer, Rig, registration, send, with};
use crate::broker::Flow;
use crate::broker::connections::{MAX_UNREAD_BYTES, STALL_MS};
use crate::testing::at;
use crate::wire::{MAX_DEPTH, MAX_SESSION_BYTES, MIB};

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
    let update = json!({"type": "presence", "status": "x".repeat(MIB / 2)}).to_string();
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
        json!({"type": "presence", "requestId": "r", "status": "x".repeat(MAX_SESSION_BYTES)});
    assert!(
        rig.outcome(&ann, &update)
            .starts_with("Session is too large")
    );
}
