use serde_json::{Value, json};

use super::harness::{Rig, registration, send, with};
use super::steps::{MINUTE, NONE};
use crate::broker::recovery::RETURN_MS;

fn numbered(to: &str, seq: u64) -> Value {
    with(
        send(to, &seq.to_string()),
        json!({"/attemptId": seq.to_string(), "/extras": {}}),
    )
}

#[test]
fn a_sender_hears_of_a_departure_only_while_it_is_owed_a_receipt() {
    for (receipt, says_goodbye, is_told) in [(1, false, true), (1, true, true), (2, false, false)] {
        let mut rig = Rig::new();
        let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| rig.native(name, json!({})));
        assert_eq!(
            [1, 2]
                .map(|seq| rig.request(ann.connection, &numbered("bob", seq))["numbered"] == true),
            [true; 2]
        );
        rig.write(
            bob.connection,
            &json!({"type": "receipt", "sessionId": ann.id, "seq": receipt}),
        );
        assert_eq!(
            rig.read(ann.connection),
            [json!({"type": "receipt", "sessionId": bob.id, "seq": receipt})]
        );
        says_goodbye.then(|| rig.write(bob.connection, &json!({"type": "unregister"})));
        rig.drop(&bob);
        let peer_gone = json!({"type": "parted", "sessionId": bob.id, "forGood": says_goodbye});
        assert_eq!(
            rig.frames(&ann, "parted").pop(),
            is_told.then_some(peer_gone)
        );
        assert_eq!(rig.frames(&cy, "parted"), NONE);
    }
}

#[test]
fn a_recipient_that_resumes_gets_its_unread_messages_again_from_the_broker() {
    for (absence, is_still_kept) in [(RETURN_MS - 1, true), (10 * MINUTE, false)] {
        let mut rig = Rig::new();
        let [ann, bob] = ["ann", "bob"].map(|name| rig.native(name, json!({})));
        rig.write(ann.connection, &numbered("bob", 1));
        rig.drop(&bob);
        rig.pass(absence);
        let back = rig.broker.open();
        let native = json!({"key": "bob", "resume": {}});
        let again = rig.request(
            back,
            &with(registration("bob", "g"), json!({"/native": native})),
        );
        assert_eq!(again["seq"], 1);
        assert_eq!(again["message"].get("redelivered"), None);
        let told = rig.read(ann.connection);
        let is_back = json!({"type": "receipt", "sessionId": bob.id, "seq": 0});
        let is_gone = json!({"type": "parted", "sessionId": bob.id, "forGood": true});
        assert_eq!(told.contains(&is_back), is_still_kept);
        assert_eq!(told.contains(&is_gone), !is_still_kept);
    }
}

#[test]
fn a_copy_is_not_queued_twice_on_one_connection_and_gets_no_answer() {
    let mut rig = Rig::new();
    let [ann, bob] = ["ann", "bob"].map(|name| rig.native(name, json!({})));
    for seq in [1, 1, 2, 1] {
        rig.write(
            ann.connection,
            &with(numbered("any", seq), json!({"/extras/copyFor": bob.id})),
        );
    }
    assert_eq!(rig.inbox(&bob), ["1", "2"]);
    assert_eq!(rig.frames(&ann, "delivered"), NONE);
}

#[test]
fn nothing_overtakes_a_refusal_that_its_sender_may_not_have_seen() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.native("ann", json!({})), rig.join("bob", "g"));
    let after = |oldest| with(numbered("bob", 2), json!({"/extras/oldest": oldest}));
    assert_eq!(rig.code(&ann, &numbered("nobody", 1)), "NOT_FOUND");
    assert_eq!(
        rig.request(ann.connection, &after(1)),
        json!({"type": "rewind", "copies": false})
    );
    rig.write(ann.connection, &after(2));
    assert_eq!(rig.inbox(&bob), NONE);
    rig.write(
        ann.connection,
        &json!({"type": "replay", "status": "set meanwhile"}),
    );
    assert_eq!(
        rig.read(bob.connection)[0]["session"]["status"],
        "set meanwhile"
    );
    rig.write(
        ann.connection,
        &json!({"type": "replay", "status": "set meanwhile"}),
    );
    assert_eq!(rig.read(bob.connection), NONE);
    assert_eq!(rig.code(&ann, &after(2)), "delivered");
}

#[test]
fn a_return_is_announced_to_all_but_those_that_never_saw_the_session_leave() {
    let mut rig = Rig::new();
    let (old, ann) = (
        rig.join("old", "g"),
        rig.native("ann", json!({"resume": {}})),
    );
    for expected in [[2, 0], [1, 1]] {
        let bob = rig.native("bob", json!({"resume": {}}));
        assert_eq!(
            [&old, &ann].map(|peer| rig.frames(peer, "session_joined").len()),
            expected
        );
        rig.drop(&bob);
    }
}

#[test]
fn only_the_same_call_of_the_same_session_is_numbered_again_and_none_is_forwarded_twice() {
    for (key, attempt, is_same) in [
        ("ann", 1, true),
        ("ann", 2, false),
        ("ann", 3, false),
        ("successor", 1, false),
    ] {
        let mut rig = Rig::new();
        let [ann, bob] = ["ann", "bob"].map(|name| rig.native(name, json!({})));
        rig.write(ann.connection, &numbered("bob", 1));
        rig.drop(&ann);
        rig.read(bob.connection);
        let ann = rig.native("ann", json!({"key": key}));
        let answer = rig.request(
            ann.connection,
            &with(
                numbered("bob", 1),
                json!({"/attemptId": attempt.to_string()}),
            ),
        );
        assert_eq!(
            (&answer["type"], answer["numbered"] == true),
            (&json!("delivered"), is_same),
            "{key} {attempt}"
        );
        assert_eq!(rig.inbox(&bob), NONE, "{key} {attempt}");
    }
}

#[test]
fn a_resumed_session_keeps_its_presence_and_the_time_of_it() {
    let mut rig = Rig::new();
    let ann = rig.join("ann", "g");
    let bob = rig.native(
        "bob",
        json!({"resume": {"presence": {"status": "busy"}, "lastActivity": 5}}),
    );
    let session = rig.read(ann.connection).remove(0)["session"].take();
    assert_eq!(
        (&session["status"], &session["lastActivity"]),
        (&json!("busy"), &json!(5))
    );
    rig.write(bob.connection, &json!({"type": "presence", "group": "h"}));
    assert_eq!(
        rig.read(ann.connection),
        [json!({"type": "session_left", "sessionId": bob.id})]
    );
}

#[test]
fn messages_that_share_a_number_all_outlive_their_recipient() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.current("ann"), rig.current("bob"));
    for id in ["one", "two"] {
        rig.post(&ann, &with(send("bob", id), json!({"/attemptId": "1"})));
    }
    rig.drop(&bob);
    assert_eq!(["one", "two"].map(|id| rig.state(&ann, id)), ["held"; 2]);
}
