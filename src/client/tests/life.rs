use serde_json::json;

use super::harness::{NONE, Rig, registered};
use crate::error::Code;
use crate::node::calls;
use crate::testing::at;

#[test]
fn registering_resuming_and_leaving_each_have_a_limit() {
    assert_eq!(Rig::registering().events_after(10_000), ["closed TIMEOUT"]);

    let mut rig = Rig::new(true);
    rig.client.handle_end(None, at(rig.clock));
    rig.pass(1000);
    rig.client
        .handle_end(Some(Code::BrokerStart.error("no broker")), at(rig.clock));
    assert_eq!(rig.events_after(4000), ["closed DISCONNECTED"]);

    let mut rig = Rig::new(true);
    assert!(rig.client.is_open() && !rig.client.is_leaving());
    rig.client.disconnect(at(rig.clock));
    assert!(!rig.client.is_open() && rig.client.is_leaving());
    assert_eq!(rig.written(), ["unregister"]);
    assert_eq!(
        calls::list(&mut rig.client, "{}", at(rig.clock))
            .unwrap_err()
            .message,
        *"Client disconnecting"
    );
    assert_eq!(rig.events_after(2000), ["closed DISCONNECTED"]);
    assert_eq!(rig.client.poll_timeout(), None);
}

#[test]
fn the_end_of_a_session_ends_every_call() {
    let mut rig = Rig::new(true);
    rig.deliver("ask", json!({"/ask": {}}));
    rig.deliver("confirm", json!({"/confirm": true}));
    rig.send("send", json!({}));
    calls::list(&mut rig.client, "{}", at(rig.clock)).unwrap();
    rig.feed(json!({"type": "session_left"}));
    assert_eq!(
        rig.events(),
        [
            "error PROTOCOL",
            "PROTOCOL",
            "PROTOCOL",
            "PROTOCOL",
            "PROTOCOL",
            "closed PROTOCOL"
        ]
    );
    rig.feed(json!({"type": "session_left", "sessionId": "bob"}));
    assert_eq!(rig.events(), NONE);
}

#[test]
fn only_a_session_on_our_broker_outlasts_its_connection() {
    for (is_native, events) in [(true, vec![]), (false, vec!["closed DISCONNECTED"])] {
        let mut rig = Rig::new(is_native);
        rig.written();
        rig.client.ping();
        rig.client.ping();
        assert_eq!(rig.written(), vec!["ping"; usize::from(is_native)]);
        rig.client.handle_end(None, at(rig.clock));
        assert_eq!(rig.client.needs_connection(), is_native);
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn a_session_resumes_only_under_its_own_id_on_our_broker() {
    let cases = [
        (registered(true), vec![]),
        (registered(false), vec!["closed DISCONNECTED"]),
        (
            json!({"type": "registered", "sessionId": "other", "native": {"version": "1"}}),
            vec!["closed DISCONNECTED"],
        ),
        (
            json!({"type": "registration_failed", "reason": "", "code": "ID_IN_USE"}),
            vec![],
        ),
        (
            json!({"type": "registration_failed", "reason": "", "code": "REFUSED"}),
            vec!["closed DISCONNECTED"],
        ),
    ];
    for (answer, events) in cases {
        let mut rig = Rig::new(true);
        rig.client.handle_end(None, at(rig.clock));
        rig.client.handle_new_connection(at(rig.clock));
        rig.feed(answer);
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn a_refusal_counts_only_before_the_registration() {
    let refusal = json!({"type": "registration_failed", "reason": "", "code": "ID_IN_USE"});
    for (mut rig, events) in [
        (Rig::registering(), vec!["closed ID_IN_USE"]),
        (Rig::new(false), vec![]),
    ] {
        rig.feed(refusal.clone());
        assert_eq!(rig.events(), events);
    }
}

#[test]
fn a_session_that_leaves_without_a_connection_comes_back_only_for_unacked_messages() {
    let leave = |has_unacked: bool| {
        let mut rig = Rig::new(true);
        if has_unacked {
            rig.deliver("m", json!({}));
            rig.events();
        }
        rig.client.handle_end(None, at(rig.clock));
        rig.client.disconnect(at(rig.clock));
        rig
    };
    assert_eq!(leave(false).events(), ["closed DISCONNECTED"]);
    assert_eq!(leave(true).events_after(2000), ["closed DISCONNECTED"]);
    let mut rig = leave(true);
    rig.resume();
    assert_eq!(rig.written(), ["m", "caught_up", "unregister"]);
}

#[test]
fn a_new_supervisor_is_reported_once_and_kept_for_a_resume() {
    let mut rig = Rig::new(true);
    for id in ["one", "one", "two"] {
        rig.feed(json!({"type": "supervisor", "supervisorSessionId": id}));
    }
    assert_eq!(rig.events(), ["supervisor one", "supervisor two"]);
    assert_eq!(rig.resume()["supervisorSessionId"], "two");
}
