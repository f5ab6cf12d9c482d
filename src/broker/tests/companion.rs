use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{NONE, ask, reply};

const REFUSAL: &str = "This agent is running in non-interactive mode and cannot respond";

fn pi(id: &str) -> Value {
    with(registration("bob", "g"), json!({"/sessionId": id}))
}

fn companion(rig: &mut Rig, of: &str) -> Peer {
    rig.native(
        "companion",
        json!({"states": true, "hidden": true, "companionOf": of}),
    )
}

/// Ann, and a pi session with a companion that came before it.
fn accompanied() -> (Rig, [Peer; 3]) {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let companion = companion(&mut rig, "pi");
    let bob = rig.register(&pi("pi")).unwrap();
    (rig, [ann, bob, companion])
}

fn receipt(id: &str, status: &str, detail: &str) -> Value {
    let receipt = json!({"messageId": id, "status": status, "timestamp": 1, "detail": detail});
    json!({"type": "message_receipt", "receipt": receipt})
}

#[test]
fn only_the_companion_says_that_a_message_is_read() {
    let (mut rig, [ann, bob, companion]) = accompanied();
    rig.post(&ann, &send("bob", "m"));
    assert_eq!(rig.inbox(&bob), ["m"]);
    rig.write(bob.connection, &receipt("m", "injected", ""));
    rig.pass(200);
    assert_eq!(rig.stored.mail.len(), 1);
    assert_eq!(rig.call(&ann, "read", "m")["code"], "NOT_FOUND");
    assert_eq!(rig.state(&ann, "m"), "delivered");
    assert_eq!(rig.call(&companion, "read", "m")["state"], "read");
    assert_eq!(rig.call(&companion, "read", "other")["code"], "NOT_FOUND");
    assert_eq!(rig.stored.mail.len(), 0);
}

#[test]
fn unread_mail_goes_to_the_successor_even_if_the_companion_leaves_first() {
    let (mut rig, [ann, bob, companion]) = accompanied();
    rig.post(&ann, &send("bob", "m"));
    rig.read(bob.connection);
    rig.drop(&companion);
    rig.set_status(&ann, "makes the broker write to bob");
    rig.read(bob.connection);
    rig.drop(&bob);
    assert_eq!(rig.state(&ann, "m"), "held");
    let successor = rig.broker.open();
    assert_eq!(
        rig.request(successor, &pi("next"))["message"]["redelivered"],
        true
    );
}

#[test]
fn what_has_ended_unread_stays_so_when_the_companion_asks() {
    let (mut rig, [ann, bob, companion]) = accompanied();
    rig.post(&ann, &send("bob", "m"));
    rig.post(
        &ann,
        &with(send("bob", "n"), json!({"/message/expiresInMs": 500})),
    );
    rig.read(bob.connection);
    assert_eq!(rig.call(&ann, "cancel", "m")["cancelled"], true);
    rig.pass(500);
    let states = ["m", "n"].map(|id| rig.call(&companion, "read", id)["state"].take());
    assert_eq!(states, ["withdrawn", "expired"]);
}

#[test]
fn a_reply_that_a_tool_waited_for_is_read_with_or_without_a_companion() {
    for has_companion in [true, false] {
        let (mut rig, [ann, bob, companion]) = accompanied();
        if !has_companion {
            rig.drop(&companion);
        }
        rig.post(&ann, &send("bob", "m"));
        rig.read(bob.connection);
        for (detail, state) in [("accepted", "delivered"), ("matched reply waiter", "read")] {
            rig.write(bob.connection, &receipt("m", "acknowledged", detail));
            assert_eq!(rig.state(&ann, "m"), state);
        }
    }
}

#[test]
fn the_stock_refusal_fails_an_ask_and_leaves_a_message_unread() {
    let (mut rig, [ann, bob, _]) = accompanied();
    rig.post(&ann, &send("bob", "note"));
    rig.post(&ann, &ask("bob", "ask"));
    for (id, notices) in [("note", &NONE[..]), ("ask", &[REFUSAL])] {
        let refusal = with(reply("ann", id), json!({"/message/content/text": REFUSAL}));
        assert_eq!(rig.code(&bob, &refusal), "delivered");
        let messages = rig.frames(&ann, "message");
        let errors: Vec<_> = messages
            .iter()
            .map(|it| it["message"]["replyError"].clone())
            .collect();
        assert_eq!(errors, notices);
    }
    let status = rig.call(&ann, "status", "ask");
    assert_eq!([&status["state"], &status["code"]], ["failed", "REFUSED"]);
    assert_eq!(rig.state(&ann, "note"), "delivered");
}

#[test]
fn a_companion_changes_nothing_for_a_session_that_is_not_pis() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let bob = rig.join("bob", "g");
    let companion = companion(&mut rig, &bob.id);
    rig.post(&ann, &send("bob", "m"));
    rig.read(bob.connection);
    assert_eq!(rig.call(&companion, "read", "m")["code"], "NOT_FOUND");
    rig.drop(&bob);
    assert_eq!(rig.state(&ann, "m"), "delivered");
}
