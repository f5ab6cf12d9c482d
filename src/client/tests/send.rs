use serde_json::{Value, json};

use super::harness::{NONE, Rig, order, registered, session};
use crate::client::{Answer, Channel, Client, SendResult};
use crate::error::Code;
use crate::node::calls;
use crate::testing::{at, ids};
use crate::wire::MAX_REQUEST_BYTES;
use crate::wire::write::Json;

#[test]
fn the_result_is_what_the_broker_said() {
    let refusal =
        |reason| json!({"/type": "delivery_failed", "/reason": reason, "/code": "QUEUED"});
    let cases = [
        (true, json!({}), json!({}), "m delivered"),
        (true, json!({}), refusal("held"), "m QUEUED"),
        (false, json!({}), refusal("held"), "m REFUSED"),
        (
            false,
            json!({}),
            refusal("Session not found"),
            "m NOT_FOUND",
        ),
        (
            true,
            json!({"/confirm": true}),
            json!({"/to": "bob"}),
            "m delivered without receipt",
        ),
        (
            false,
            json!({"/confirm": true}),
            json!({"/to": "bob", "/numbered": true}),
            "m delivered without receipt",
        ),
        (true, json!({"/ask": {}}), refusal("held"), "QUEUED"),
        (
            true,
            json!({"/ask": {"detached": true}}),
            json!({}),
            "m delivered",
        ),
    ];
    for (is_native, options, answer, expected) in cases {
        let mut rig = Rig::new(is_native);
        let call = rig.send("m", options);
        rig.answer(call, "another", answer.clone());
        assert_eq!(rig.events(), NONE);
        rig.answer(call, "m", answer);
        assert_eq!(rig.events(), [expected]);
        assert_eq!(
            rig.client.has_delivered("m", at(rig.clock)),
            expected.contains("delivered")
        );
    }
}

#[test]
fn an_id_stands_for_one_message() {
    let mut rig = Rig::new(true);
    let call = rig.send("m", json!({}));
    let other = json!({"/message/content/text": "other"});
    assert_eq!(rig.send("m", json!({})), call);
    assert_eq!(
        calls::send(
            &mut rig.client,
            &order("m", other.clone()),
            Channel::Group,
            at(rig.clock)
        )
        .unwrap_err()
        .code,
        Code::IdConflict
    );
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
    calls::send(&mut rig.client, &huge, Channel::Group, at(rig.clock)).unwrap();
    rig.send("invalid", json!({"/message/content": 1}));
    rig.send("invalid ask", json!({"/message/content": 1, "/ask": {}}));
    assert_eq!(
        rig.events(),
        [
            "huge TOO_LARGE",
            "invalid INVALID_ARGUMENT",
            "INVALID_ARGUMENT"
        ]
    );
    assert_eq!(rig.written(), NONE);
}

#[test]
fn only_our_broker_is_told_the_oldest_open_call() {
    for (is_native, expected) in [(true, json!([1, 1])), (false, json!([null, null]))] {
        let mut rig = Rig::new(is_native);
        let _ = ["1", "2"].map(|id| rig.send(id, json!({})));
        assert_eq!(
            Value::from_iter(
                rig.frames()
                    .iter()
                    .map(|frame| frame["extras"]["oldest"].clone())
            ),
            expected
        );
    }
}

#[test]
fn a_result_has_the_documented_fields() {
    let cases = [
        (None, false, json!({"id": "m", "delivered": true})),
        (
            None,
            true,
            json!({"id": "m", "delivered": true, "confirmed": false}),
        ),
        (
            Some(Code::Queued),
            false,
            json!({"id": "m", "delivered": false, "queued": true, "code": "QUEUED", "reason": "r"}),
        ),
        (
            Some(Code::Stalled),
            false,
            json!({"id": "m", "delivered": false, "code": "STALLED", "reason": "r"}),
        ),
    ];
    for (code, lacks_receipt, expected) in cases {
        let result = SendResult {
            id: "m".into(),
            refusal: code.map(|code| code.error("r")),
            lacks_receipt,
            recipients: Vec::new(),
        };
        assert_eq!(
            serde_json::from_slice::<Value>(Json::of(Answer::Sent(result)).as_bytes()).unwrap(),
            expected
        );
    }
}

#[test]
fn the_source_counts_towards_the_size_of_a_message() {
    let source = json!({"subagentRunId": "x".repeat(2000)});
    let registration = json!({"session": session("me"), "source": source}).to_string();
    let mut rig = Rig {
        client: Client::new(calls::registration(&registration).unwrap(), ids(0), at(0)).unwrap(),
        clock: 0,
    };
    rig.feed(registered(true));
    rig.events();
    for (id, room) in [("too large", 1000), ("fits", 3000)] {
        calls::send(
            &mut rig.client,
            &order(id, json!({})).replace("hi", &"x".repeat(MAX_REQUEST_BYTES - room)),
            Channel::Group,
            at(0),
        )
        .unwrap();
    }
    assert_eq!(rig.events(), ["too large TOO_LARGE"]);
}
