use serde_json::json;

use super::harness::{Rig, send};
use super::steps::{MINUTE, NONE, ask, reply};
use crate::broker::recovery::id_for;
use crate::broker::{Flow, Settings};

#[test]
fn a_departure_ends_only_the_open_asks_to_that_session() {
    let mut rig = Rig::new();
    let (ann, bob, cy) = (
        rig.native("ann", json!({})),
        rig.join("bob", "g"),
        rig.join("cy", "g"),
    );
    rig.write(ann.connection, &ask("bob", "expired"));
    rig.clock = MINUTE;
    for (to, id) in [
        ("bob", "open"),
        ("bob", "answered"),
        ("bob", "cancelled"),
        ("cy", "other"),
    ] {
        rig.write(ann.connection, &ask(to, id));
    }
    rig.write(cy.connection, &reply("ann", "open"));
    rig.write(bob.connection, &reply("ann", "answered"));
    rig.write(
        ann.connection,
        &json!({"type": "cancel_ask", "messageId": "cancelled"}),
    );
    rig.drop(&bob);
    assert_eq!(rig.notices(&ann), ["open RECIPIENT_LEFT"]);
}

#[test]
fn an_ask_ends_when_the_two_stop_sharing_a_group() {
    for (mover, wait, expected) in [(0, 0, 1), (1, MINUTE - 1, 1), (1, MINUTE, 0), (2, 0, 0)] {
        let mut rig = Rig::new();
        let peers = ["ann", "bob", "cy"].map(|name| rig.native(name, json!({})));
        rig.write(peers[0].connection, &ask("bob", "m"));
        rig.pass(wait);
        rig.write(
            peers[mover].connection,
            &json!({"type": "presence", "group": "other"}),
        );
        assert_eq!(
            rig.notices(&peers[0]),
            vec!["m RECIPIENT_LEFT"; expected],
            "{mover} after {wait}"
        );
    }
}

#[test]
fn an_ask_is_unanswered_only_after_a_turn_and_then_the_whole_idle_time() {
    let cases: [(_, &[_], _); 7] = [
        (None, &["idle"], None),
        (Some("idle"), &["idle · note"], None),
        (Some("idle"), &["thinking"], None),
        (Some("thinking"), &["idle"], Some(6000)),
        (Some("idle"), &["thinking", "idle"], Some(7000)),
        (Some("thinking"), &["idle", "idle · note"], Some(6000)),
        (Some("thinking"), &["idle", "thinking", "idle"], Some(8000)),
    ];
    for (before, after, expected) in cases {
        let mut rig = Rig::with_settings(Settings {
            unanswered_ask_ms: Some(5000),
            ..Settings::default()
        });
        let [ann, bob, _] = ["ann", "bob", "cy"].map(|name| rig.join(name, "g"));
        before.inspect(|status| rig.set_status(&bob, status));
        rig.write(ann.connection, &ask("bob", "m"));
        rig.write(ann.connection, &ask("cy", "other"));
        for status in after {
            rig.pass(1000);
            rig.set_status(&bob, status);
        }
        rig.pass(expected.unwrap_or(MINUTE) - 1 - rig.clock);
        assert_eq!(rig.notices(&ann), NONE, "{before:?} {after:?}");
        rig.pass(1);
        assert_eq!(
            rig.notices(&ann),
            Vec::from_iter(expected.map(|_| "m UNANSWERED")),
            "{before:?} {after:?}"
        );
    }
}

#[test]
fn after_a_crash_the_asked_session_has_three_seconds_to_come_back() {
    for comes_back in [false, true] {
        let mut rig = Rig::new();
        rig.clock = 1000;
        let wait = json!({"ms": MINUTE, "blocking": true, "byStatus": false});
        let asks = json!([{"id": "m", "to": id_for(&"bob".into()).to_string(), "wait": wait}]);
        let ann = rig.native("ann", json!({"resume": {"asks": asks}}));
        rig.pass(2999);
        assert_eq!(rig.notices(&ann), NONE);
        comes_back.then(|| rig.native("bob", json!({"resume": {}})));
        rig.pass(1);
        assert_eq!(
            rig.notices(&ann),
            Vec::from_iter((!comes_back).then_some("m RECIPIENT_LEFT"))
        );
    }
}

#[test]
fn after_a_resume_listings_and_sends_to_the_absent_wait() {
    let list = json!({"type": "list", "requestId": "r"});
    for (frame, end) in [(list, 1250), (send("bob", "m"), 4000)] {
        let mut rig = Rig::new();
        rig.clock = 1000;
        let ann = rig.native("ann", json!({"resume": {}}));
        for (clock, expected) in [(end - 1, Flow::Wait(Some(end))), (end, Flow::Next)] {
            rig.clock = clock;
            assert_eq!(rig.write(ann.connection, &frame), expected);
        }
    }
}
