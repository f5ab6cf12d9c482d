use serde_json::{Value, json};

use super::harness::{NONE, Rig, message, registered};
use crate::client::ArrivalId;
use crate::testing::at;
use crate::wire::MIB;
use crate::wire::frames::Progress;

fn numbered(from: &str, seq: u64) -> Value {
    message(from, &format!("{from} {seq}"), json!({"/seq": seq}))
}

fn receipts(rig: &mut Rig) -> Vec<String> {
    let frames = rig
        .frames()
        .into_iter()
        .filter(|frame| frame["type"] == "receipt");
    frames
        .map(|frame| format!("{} {}", frame["sessionId"].as_str().unwrap(), frame["seq"]))
        .collect()
}

/// Takes the events, and reads all that has arrived.
fn listen(rig: &mut Rig) -> Vec<String> {
    let events = rig.events();
    for arrival in (1..10).map(ArrivalId) {
        if rig.client.give(arrival) {
            rig.client.mark(arrival, Progress::Read, at(rig.clock));
        }
    }
    events
}

#[test]
fn a_listener_can_be_added_before_the_first_message() {
    let mut rig = Rig::registering();
    rig.feed(registered(true));
    rig.feed(numbered("bob", 1));
    assert_eq!([rig.events(), rig.events()], [["connected"], ["bob 1"]]);
}

#[test]
fn repeats_are_dropped_and_the_receipt_follows_the_listener_by_fifty_milliseconds() {
    let mut rig = Rig::new(true);
    for (from, seq) in [("bob", 2), ("bob", 2), ("cy", 1), ("bob", 1), ("bob", 5)] {
        rig.feed(numbered(from, seq));
    }
    rig.pass(1000);
    assert_eq!(rig.events(), ["bob 2", "cy 1", "bob 5"]);
    rig.feed(numbered("bob", 5));
    rig.pass(1000);
    assert_eq!(
        receipts(&mut rig),
        ["bob 1"],
        "none passes an unread message"
    );
    listen(&mut rig);
    rig.events_after(49);
    assert_eq!(receipts(&mut rig), NONE);
    rig.pass(1);
    assert_eq!(receipts(&mut rig), ["bob 5", "cy 1"]);

    rig.feed(numbered("bob", 2));
    rig.pass(0);
    assert_eq!(
        receipts(&mut rig),
        ["bob 5"],
        "the first may have been lost"
    );
    assert_eq!(
        (listen(&mut rig), rig.client.poll_timeout()),
        (vec![], None)
    );
}

#[test]
fn a_receipt_goes_at_once_to_a_sender_that_waits_or_holds_much() {
    let mut rig = Rig::new(true);
    let half = || json!({"/message/content/text": "x".repeat(MIB / 2)});
    let cases = [
        (json!({"/confirm": true}), 1),
        (json!({}), 0),
        (half(), 0),
        (half(), 1),
        (json!({}), 0),
    ];
    for (seq, (mut changes, expected)) in (1..).zip(cases) {
        changes["/seq"] = json!(seq);
        rig.feed(message("bob", "m", changes));
        listen(&mut rig);
        assert_eq!(receipts(&mut rig), vec![format!("bob {seq}"); expected]);
    }
}

#[test]
fn a_session_that_leaves_gives_receipts_only_for_what_it_took() {
    let mut rig = Rig::new(true);
    rig.feed(numbered("bob", 1));
    listen(&mut rig);
    rig.feed(numbered("bob", 2));
    rig.client.disconnect(at(rig.clock));
    assert_eq!(receipts(&mut rig), ["bob 1"]);
}

#[test]
fn mail_that_is_delivered_again_reaches_the_listener_once() {
    let mut rig = Rig::new(true);
    let held = |from, id, name| message(from, id, json!({"/mail": name}));
    for frame in [
        held("bob", "m", "1"),
        held("bob", "m", "1"),
        held("cy", "m", "2"),
        held("bob", "n", "3"),
    ] {
        rig.feed(frame);
    }
    assert_eq!(rig.events(), ["m", "m", "n"]);
    assert_eq!(rig.written(), NONE);
    rig.client.mark(ArrivalId(1), Progress::Read, at(rig.clock));
    rig.feed(held("bob", "m", "1"));
    rig.feed(numbered("bob", 1));
    rig.feed(held("bob", "bob 1", "4"));
    assert_eq!(rig.events(), ["bob 1"]);
    rig.client.mark(ArrivalId(4), Progress::Read, at(rig.clock));
    assert_eq!(
        rig.frames(),
        ["1", "1", "4"].map(|mail| json!({"type": "collected", "mail": mail}))
    );
}
