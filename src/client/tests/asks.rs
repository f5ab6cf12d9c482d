use serde_json::{Value, json};

use super::harness::{Rig, message, session};
use crate::node::calls;
use crate::testing::at;

fn reply(from: &str) -> Value {
    message(from, from, json!({"/message/replyTo": "m"}))
}

#[test]
fn an_ask_takes_one_reply_from_the_asked_session() {
    let mut rig = Rig::new(true);
    rig.deliver("m", json!({"/ask": {}}));
    assert!(rig.client.is_asking("m"));
    for from in ["cy", "bob", "bob"] {
        rig.feed(reply(from));
    }
    assert_eq!(rig.events(), ["cy", "reply", "bob"]);
    assert!(!rig.client.is_asking("m"));
    assert_eq!(rig.client.poll_timeout(), None);
}

#[test]
fn a_timeout_or_a_cancellation_is_passed_on_and_makes_the_reply_a_message() {
    for is_cancelled in [false, true] {
        let mut rig = Rig::new(true);
        let call = rig.deliver("m", json!({"/ask": {"timeoutMs": 1500}}));
        if is_cancelled {
            rig.client.cancel_ask(call);
            assert_eq!(rig.events(), ["ABORTED"]);
        } else {
            assert_eq!(rig.events_after(1500), ["TIMEOUT"]);
        }
        assert_eq!(rig.written(), ["m", "cancel_ask"]);
        rig.feed(reply("bob"));
        assert_eq!(rig.events(), ["bob"]);
    }
}

#[test]
fn an_ask_that_has_ended_is_not_settled_again_by_its_refusal() {
    let mut rig = Rig::new(true);
    let call = rig.send("m", json!({"/ask": {}}));
    rig.client.cancel_ask(call);
    rig.answer(
        call,
        "m",
        json!({"/type": "delivery_failed", "/reason": "no"}),
    );
    assert_eq!(rig.events(), ["ABORTED"]);
}

#[test]
fn a_refused_send_leaves_no_ask_open() {
    for options in [json!({"/ask": {}}), json!({"/message/expectsReply": true})] {
        let mut rig = Rig::new(true);
        let call = rig.send("m", options);
        assert!(rig.client.is_asking("m"));
        rig.answer(
            call,
            "m",
            json!({"/type": "delivery_failed", "/reason": "no"}),
        );
        assert!(!rig.client.is_asking("m"));
    }
}

#[test]
fn on_an_old_broker_the_client_ends_an_ask_when_the_asked_session_leaves() {
    let left = |id| json!({"type": "session_left", "sessionId": id});
    let mut rig = Rig::new(false);
    let call = rig.send("m", json!({"/ask": {}}));
    assert_eq!(rig.written(), ["list", "m"]);
    rig.feed(
        json!({"type": "sessions", "requestId": "1", "sessions": [session("cy"), session("bob")]}),
    );
    rig.answer(call, "m", json!({}));
    rig.feed(left("cy"));
    rig.feed(left("bob"));
    assert_eq!(rig.events(), ["news", "news", "RECIPIENT_LEFT"]);

    let mut rig = Rig::new(true);
    rig.deliver("m", json!({"/ask": {}}));
    rig.feed(left("bob"));
    assert_eq!(rig.events(), ["news"]);
}

#[test]
fn a_resume_carries_the_asks_as_the_last_broker_had_them() {
    for (status, implied) in [
        ("tool:intercom", json!(true)),
        ("tool:read", json!(false)),
        ("idle", json!(null)),
    ] {
        let mut rig = Rig::new(true);
        let set = |rig: &mut Rig, status| {
            calls::update_presence(
                &mut rig.client,
                &json!({"status": status}).to_string(),
                at(rig.clock),
            )
        };
        set(&mut rig, "tool:bash").unwrap();
        rig.deliver("a plain one", json!({}));
        rig.deliver(
            "explicit",
            json!({"/ask": {"timeoutMs": 5000, "blocking": true}}),
        );
        rig.deliver("implied", json!({"/message/expectsReply": true}));
        set(&mut rig, status).unwrap();
        rig.pass(1000);
        let asks = rig.resume()["asks"].take();
        assert_eq!(
            asks[0],
            json!({"id": "explicit", "to": "bob", "wait": {"ms": 4000, "blocking": true, "byStatus": false}})
        );
        assert_eq!(asks[1]["wait"]["blocking"], implied);
    }
}

#[test]
fn a_reply_in_the_named_mailbox_closes_an_ask_unless_a_call_waits_for_it() {
    for is_detached in [false, true] {
        let mut rig = Rig::new(true);
        rig.deliver("m", json!({"/ask": {"detached": is_detached}}));
        rig.events();
        rig.feed(json!({"type": "mail", "waiting": 1, "asks": 0, "replyTo": "m"}));
        assert_eq!(rig.client.is_asking("m"), !is_detached);
        assert_eq!(rig.events(), ["news"]);
    }
}

#[test]
fn the_listing_behind_an_ask_on_an_old_broker_is_no_call_of_the_callers() {
    let mut rig = Rig::new(false);
    rig.send("m", json!({"/ask": {}}));
    assert_eq!(rig.events_after(10_000), ["TIMEOUT"]);
}

#[test]
fn another_brokers_word_that_the_recipient_has_left_ends_that_ask_alone() {
    let mut rig = Rig::new(false);
    for id in ["m", "n"] {
        let call = rig.send(id, json!({"/ask": {}}));
        rig.answer(call, id, json!({}));
    }
    for _ in 0..2 {
        rig.feed(json!({"type": "peer_disconnected", "replyTo": "m", "peerSessionId": "bob"}));
    }
    assert_eq!(rig.events(), ["RECIPIENT_LEFT"]);
    assert!(rig.client.is_asking("n"));
}

#[test]
fn an_ask_that_another_broker_holds_waits_for_its_reply() {
    let mut rig = Rig::new(false);
    let call = rig.send("m", json!({"/ask": {}}));
    rig.answer(call, "m", json!({"/type": "queued", "/target": "bob"}));
    rig.pass(60_000);
    rig.feed(reply("bob"));
    assert_eq!(rig.events(), ["reply"]);
}
