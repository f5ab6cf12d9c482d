use serde_json::json;

use super::harness::{NONE, Rig, order};
use crate::error::Code;
use crate::testing::at;
use crate::wire::MAX_REQUEST_BYTES;

#[test]
fn the_result_is_what_the_broker_said() {
    let refusal = |reason| json!({"/type": "delivery_failed", "/reason": reason, "/code": "QUEUED"});
    let cases = [
        (true, json!({}), json!({}), "m delivered"),
        (true, json!({}), refusal("held"), "m QUEUED"),
        (false, json!({}), refusal("held"), "m REFUSED"),
        (false, json!({}), refusal("Session not found"), "m NOT_FOUND"),
        (true, json!({"/confirm": true}), json!({"/to": "bob"}), "m delivered without receipt"),
        (false, json!({"/confirm": true}), json!({"/to": "bob", "/numbered": true}), "m delivered without receipt"),
        (true, json!({"/ask": {}}), refusal("held"), "QUEUED"),
        (true, json!({"/ask": {"detached": true}}), json!({}), "m delivered"),
    ];
    for (is_native, options, answer, expected) in cases {
        let mut rig = Rig::new(is_native);
        let call = rig.send("m", options);
        rig.answer(call, "another", answer.clone());
        assert_eq!(rig.events(), NONE);
        rig.answer(call, "m", answer);
        assert_eq!(rig.events(), [expected]);
        assert_eq!(rig.client.has_delivered("m", at(rig.clock)), expected.contains("delivered"));
    }
}

#[test]
fn an_id_stands_for_one_message() {
    let mut rig = Rig::new(true);
    let (call, other) = (rig.send("m", json!({})), json!({"/message/content/text": "other"}));
    assert_eq!(rig.send("m", json!({})), call);
    assert_eq!(rig.client.send(&order("m", other.clone()), false, at(rig.clock)).unwrap_err().code, Code::IdConflict);
    rig.answer(call, "m", json!({}));
    assert_eq!(rig.events(), ["m delivered"]);
    rig.send("m", json!({}));
    rig.send("m", other);
    assert_eq!(rig.events(), ["m delivered", "m ID_CONFLICT"]);
    assert_eq!(rig.written(), ["m"]);
}

#[test]
fn a_late_answer_does_not_settle_the_retry() {
    let mut rig = Rig::new(false);
    let first = rig.send("m", json!({}));
    assert_eq!(rig.events_after(10_000), ["TIMEOUT"]);
    let second = rig.send("m", json!({}));
    rig.send("n", json!({}));
    rig.answer(first, "m", json!({}));
    for id in ["m", "n"] {
        rig.feed(json!({"type": "delivered", "messageId": id}));
    }
    rig.answer(second, "m", json!({}));
    assert_eq!(rig.events(), ["n delivered", "m delivered"]);
}

#[test]
fn a_message_that_the_broker_would_hang_up_on_is_refused_here() {
    let mut rig = Rig::new(true);
    let huge = order("huge", json!({})).replace("hi", &"x".repeat(MAX_REQUEST_BYTES - 100));
    rig.client.send(&huge, false, at(rig.clock)).unwrap();
    rig.send("invalid", json!({"/message/content": 1}));
    rig.send("invalid ask", json!({"/message/content": 1, "/ask": {}}));
    assert_eq!(rig.events(), ["huge TOO_LARGE", "invalid INVALID_ARGUMENT", "INVALID_ARGUMENT"]);
    assert_eq!(rig.written(), NONE);
}
