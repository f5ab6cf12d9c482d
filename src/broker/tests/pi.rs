use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{NONE, ask};
use crate::broker::Flow;
use crate::wire::MIB;

fn pi(name: &str, id: &str) -> Value {
    with(registration(name, "g"), json!({"/sessionId": id}))
}

fn three(rig: &mut Rig) -> [Peer; 3] {
    ["ann", "bob", "cy"].map(|name| rig.register(&pi(name, name)).unwrap())
}

fn cancel(id: &str) -> Value {
    json!({"type": "cancel_message", "messageId": id})
}

#[test]
fn a_taken_or_blank_id_and_a_scope_are_refused() {
    let mut rig = Rig::new();
    assert_eq!(three(&mut rig)[0].id, "ann");
    for frame in [
        pi("other", "ann"),
        pi("other", " "),
        with(registration("other", "g"), json!({"/scopeId": "s"})),
    ] {
        let connection = rig.broker.open();
        assert_eq!(rig.insist(connection, &frame)["type"], "error", "{frame}");
    }
}

#[test]
fn each_dialect_has_only_its_own_frames() {
    let mut rig = Rig::new();
    let (old, ours) = (rig.join("old", "g"), rig.native("ours", json!({})));
    assert_eq!(
        rig.write(old.connection, &json!({"type": "ping"})),
        Flow::Close
    );
    assert_eq!(rig.write(ours.connection, &cancel("m")), Flow::Close);
}

#[test]
fn only_its_sender_cancels_or_supersedes_a_message_and_only_its_recipient_gives_a_receipt() {
    let mut rig = Rig::new();
    let [ann, bob, cy] = three(&mut rig);
    rig.write(ann.connection, &ask("bob", "m"));
    let receipt = json!({"messageId": "m", "status": "acknowledged", "timestamp": 1});
    for (by, passed) in [(&cy, 0), (&bob, 1)] {
        rig.write(
            by.connection,
            &json!({"type": "message_receipt", "receipt": receipt}),
        );
        assert_eq!(rig.frames(&ann, "message_receipt").len(), passed);
    }
    for (by, to, controls) in [(&cy, &bob, 0), (&ann, &cy, 0), (&ann, &bob, 1)] {
        rig.write(
            by.connection,
            &with(send(&to.id, &to.id), json!({"/message/supersedes": "m"})),
        );
        assert_eq!(rig.frames(to, "message_control").len(), controls);
    }
    assert_eq!(
        [&cy, &ann].map(|by| rig.code(by, &cancel("m"))),
        ["delivery_failed", "delivered"]
    );
    assert_eq!(rig.frames(&bob, "message_control").len(), 1);
    assert_eq!(rig.code(&bob, &ask("ann", "no cycle")), "delivered");
}

#[test]
fn held_mail_follows_the_id_within_its_group_unless_it_is_cancelled() {
    let mut rig = Rig::new();
    let [ann, bob, _] = three(&mut rig);
    rig.drop(&bob);
    for id in ["1", "2"] {
        assert_eq!(rig.post(&ann, &send("bob", id))["delivery"], "queued");
    }
    assert_eq!(
        ["1", "1"].map(|id| rig.code(&ann, &cancel(id))),
        ["delivered", "delivery_failed"]
    );
    assert_eq!(rig.arrive(&pi("other", "other")), NONE);
    assert_eq!(
        rig.arrive(&with(pi("bob", "bob"), json!({"/session/group": "h"}))),
        NONE
    );
    assert_eq!(rig.arrive(&pi("renamed", "bob")), ["2"]);
}

#[test]
fn a_message_too_large_for_pi_is_refused() {
    let mut rig = Rig::new();
    let (ours, _) = (rig.native("ours", json!({})), three(&mut rig));
    assert_eq!(
        rig.code(
            &ours,
            &with(
                send("bob", "m"),
                json!({"/message/content/text": "x".repeat(MIB)})
            )
        ),
        "TOO_LARGE"
    );
}

#[test]
fn presence_sets_and_clears_pis_fields_and_ignores_those_of_the_wrong_type() {
    let mut rig = Rig::new();
    let [ann, bob, _] = three(&mut rig);
    for (value, expected) in [
        (json!(5), Some(5)),
        (json!("many"), Some(5)),
        (json!(6), Some(6)),
        (json!(null), None),
    ] {
        rig.write(
            ann.connection,
            &json!({"type": "presence", "contextTokens": value}),
        );
        let session = rig.read(bob.connection).pop().unwrap()["session"].take();
        assert_eq!(
            (session.get("contextTokens"), &session["cwd"]),
            (expected.map(Value::from).as_ref(), &json!("/"))
        );
    }
}

#[test]
fn a_session_of_ours_gets_no_control_frame_and_its_own_cancel_ask_does_not_make_it_pis() {
    let mut rig = Rig::new();
    let ([ann, ..], ours) = (three(&mut rig), rig.native("ours", json!({})));
    rig.write(
        ours.connection,
        &json!({"type": "cancel_ask", "messageId": "m"}),
    );
    rig.write(ann.connection, &send("ours", "m"));
    assert!(rig.post(&ann, &cancel("m"))["reason"].is_string());
    assert_eq!(rig.frames(&ours, "message_control"), NONE);
}
