//! Messages that wait in JetStream, at their sender's broker and at their recipient's.

use serde_json::{Value, json};

use super::harness::{Peer, Rig, send, with};
use super::relay::{bridge, bridged, relay, report};
use super::steps::{HOUR, NONE, reply};
use crate::time::RECENT_ENTRIES;

/// ann's message `m` waits for an hour in JetStream, and bob's machine is down.
fn held() -> (Rig, Peer, Peer) {
    let (mut rig, [ann, bob, bridge]) = bridged();
    let frame = relay(&mut rig, &ann, &bridge, &send("bob@box", "m"));
    let held = json!({"type": "relayed", "ticket": frame["ticket"], "code": "QUEUED", "reason": "why", "heldFor": HOUR});
    rig.write(bridge.connection, &held);
    rig.drop(&bob);
    rig.read(ann.connection);
    (rig, ann, bridge)
}

fn inquiry(rig: &mut Rig, bridge: &Peer) -> Value {
    let [inquiry] = rig.frames(bridge, "relay").try_into().unwrap();
    assert_eq!(inquiry["call"], "status");
    inquiry
}

fn answer(rig: &mut Rig, bridge: &Peer, state: &str) {
    let party = json!({"id": "id", "group": "g"});
    let status = json!({"id": "m", "from": party, "to": party, "state": state, "at": {state: 1}});
    let ticket = &inquiry(rig, bridge)["ticket"];
    let answer = json!({"type": "relayed", "ticket": ticket, "value": status});
    rig.write(bridge.connection, &answer);
}

#[test]
fn its_sender_is_told_when_its_machine_has_not_taken_it_in_time() {
    for code in ["UNREACHABLE", "NOT_FOUND"] {
        let (mut rig, ann, bridge) = held();
        rig.pass(HOUR - 1);
        assert_eq!(rig.frames(&bridge, "relay"), NONE);
        rig.pass(1);
        let inquiry = inquiry(&mut rig, &bridge);
        report(&mut rig, &bridge, &inquiry, Some(code));
        assert_eq!(rig.notices(&ann), ["m MAIL_EXPIRED"]);
        assert_eq!(rig.state(&ann, "m"), "expired");
    }
}

#[test]
fn nobody_is_told_if_its_machine_has_it_by_then() {
    let (mut rig, ann, bridge) = held();
    rig.pass(HOUR);
    answer(&mut rig, &bridge, "read");
    assert_eq!(rig.notices(&ann), NONE);
    assert_eq!(rig.state(&ann, "m"), "read");
}

#[test]
fn a_machine_that_returns_is_asked_and_may_then_go_again() {
    for state in ["held", "read"] {
        let (mut rig, ann, bridge) = held();
        let cy = rig.native("cy@box", json!({"remote": "cy@box"}));
        answer(&mut rig, &bridge, state);
        rig.drop(&cy);
        rig.pass(2 * HOUR);
        assert_eq!(rig.frames(&bridge, "relay"), NONE);
        assert_eq!(rig.notices(&ann), NONE);
    }
}

#[test]
fn its_expiry_outlasts_the_broker_and_many_later_messages() {
    let (mut rig, ann, _) = held();
    let cy = rig.join("cy", "g");
    for id in 0..RECENT_ENTRIES + 10 {
        rig.post(&ann, &send("cy", &id.to_string()));
        rig.read(cy.connection);
    }
    rig.clock += 2 * HOUR;
    rig.crash();
    let ann = rig.native("ann", json!({}));
    let own = bridge(&mut rig, "g");
    rig.pass(HOUR);
    let inquiry = inquiry(&mut rig, &own);
    report(&mut rig, &own, &inquiry, Some("UNREACHABLE"));
    assert_eq!(rig.notices(&ann), ["m MAIL_EXPIRED"]);
}

#[test]
fn one_that_its_machine_refuses_has_failed_and_does_not_expire_too() {
    let (mut rig, ann, bridge) = held();
    let target = rig.native("", json!({"remote": "bob+12345678@box", "hidden": true}));
    let bounce = with(reply(&ann.id, "m"), json!({"/message/replyError": "full"}));
    rig.post(&target, &bounce);
    assert_eq!(rig.inbox(&ann).len(), 1);
    let inquiry = inquiry(&mut rig, &bridge);
    report(&mut rig, &bridge, &inquiry, Some("NOT_FOUND"));
    rig.pass(2 * HOUR);
    assert_eq!(rig.inbox(&ann), NONE);
    assert_eq!(rig.state(&ann, "m"), "failed");
}

#[test]
fn a_cancellation_that_has_passed_its_message_withdraws_it() {
    for to in ["ann", "*"] {
        let (mut rig, [ann, bob, _]) = bridged();
        let cy = rig.native("cy@box", json!({"remote": "cy@box"}));
        assert_eq!(rig.call(&bob, "cancel", "m")["code"], "NOT_FOUND");
        for _ in 0..2 {
            assert_eq!(rig.code(&bob, &send(to, "m")), "WITHDRAWN");
        }
        assert_eq!(rig.state(&bob, "m"), "withdrawn");
        assert_eq!(rig.inbox(&ann), NONE);
        assert_eq!(rig.code(&cy, &send("ann", "m")), "delivered");
    }
}
