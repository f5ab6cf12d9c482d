use serde_json::{Value, json};

use super::harness::{NONE, Rig};
use crate::node::calls;
use crate::testing::at;

const REGISTERED: &str =
    r#"{"type": "registered", "sessionId": "me", "native": {"version": "1", "states": true}}"#;

fn registered() -> Rig {
    let mut rig = Rig::registering();
    rig.feed(REGISTERED.parse().unwrap());
    rig.frames();
    rig.events();
    rig
}

fn call(rig: &mut Rig, call: Value) {
    let call = serde_json::from_value(call).unwrap();
    rig.client.team_call(call, at(rig.clock)).unwrap();
}

fn claim(wait_ms: u64) -> Value {
    json!({"type": "claim", "id": "c", "paths": ["/a"], "waitMs": wait_ms})
}

#[test]
fn a_call_that_waits_holds_up_no_other() {
    let mut rig = registered();
    call(&mut rig, claim(60_000));
    call(
        &mut rig,
        json!({"type": "await_session", "name": "bob", "waitMs": 60_000}),
    );
    rig.feed(json!({"type": "rewind", "copies": false}));
    rig.frames();
    for status in ["thinking", "idle", "thinking"] {
        let update = json!({"status": status}).to_string();
        calls::update_presence(&mut rig.client, &update, at(rig.clock)).unwrap();
    }
    rig.send("m", json!({}));
    assert_eq!(rig.written(), ["presence", "presence", "presence", "m"]);
    assert_eq!(rig.resume()["presence"]["status"], "thinking");
}

#[test]
fn a_new_broker_is_given_what_is_left_of_a_wait() {
    let mut rig = registered();
    call(&mut rig, claim(60_000));
    for (time, left) in [(45_000, 15_000), (16_000, 1)] {
        rig.pass(time);
        rig.resume();
        assert_eq!(rig.frames()[0]["waitMs"], left);
    }
}

#[test]
fn a_claim_that_was_released_is_neither_lost_nor_brought_back() {
    let mut rig = registered();
    call(&mut rig, claim(0));
    rig.feed(json!({"type": "result", "requestId": "1", "value": {}}));
    assert_eq!(rig.events(), ["answer"]);
    call(&mut rig, json!({"type": "release"}));
    rig.resume();
    rig.feed(json!({"type": "claim_lost", "id": "c", "code": "CLAIMED", "reason": "taken"}));
    assert_eq!(rig.events(), NONE);

    let mut rig = registered();
    call(&mut rig, claim(0));
    rig.feed(json!({"type": "result", "requestId": "1", "value": {}}));
    call(&mut rig, json!({"type": "release", "id": "c"}));
    rig.pass(10_000);
    assert_eq!(rig.events(), ["answer", "TIMEOUT"]);
    assert_eq!(rig.resume()["team"], Value::Null);
}
