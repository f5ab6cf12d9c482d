use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{MINUTE, NONE, ask};
use crate::broker::Flow;
use crate::broker::connections::{MAX_UNREAD_BYTES, STALL_MS};

const BOB: &str = "id@box";

pub fn bridge(rig: &mut Rig, group: &str) -> Peer {
    let native = json!({"key": group, "gateway": true, "hidden": true});
    rig.register(&with(
        registration("@here", group),
        json!({"/native": native}),
    ))
    .unwrap()
}

/// A local session, the proxy session for `bob@box`, and their bridge.
pub fn bridged() -> (Rig, [Peer; 3]) {
    let mut rig = Rig::new();
    let peers = [
        rig.native("ann", json!({})),
        rig.native("bob@box", json!({"remote": BOB})),
        bridge(&mut rig, "g"),
    ];
    peers
        .iter()
        .for_each(|peer| drop(rig.read(peer.connection)));
    (rig, peers)
}

/// Sends, and returns the `relay` frame. The sender has no answer yet.
pub fn relay(rig: &mut Rig, sender: &Peer, bridge: &Peer, frame: &Value) -> Value {
    assert_eq!(rig.write(sender.connection, frame), Flow::Next);
    assert_eq!(rig.read(sender.connection), NONE);
    rig.frames(bridge, "relay").remove(0)
}

pub fn report(rig: &mut Rig, bridge: &Peer, relay: &Value, code: Option<&str>) {
    let refusal = code.map_or(json!({}), |code| json!({"/code": code, "/reason": "why"}));
    rig.write(
        bridge.connection,
        &with(
            json!({"type": "relayed", "ticket": relay["ticket"]}),
            refusal,
        ),
    );
}

fn waits(rig: &mut Rig, peer: &Peer) -> usize {
    let now = crate::testing::at(rig.clock);
    rig.broker.waits.listed(peer.connection, now).len()
}

#[test]
fn a_sender_gets_the_outcome_that_its_own_bridge_reports_once() {
    for (code, kind, journal) in [
        (None, "delivered", vec!["message"]),
        (Some("QUEUED"), "delivery_failed", vec!["message"]),
        (
            Some("NOT_FOUND"),
            "delivery_failed",
            vec!["message", "refusal"],
        ),
    ] {
        let (mut rig, [ann, bob, own]) = bridged();
        let other = bridge(&mut rig, "h");
        rig.journal();
        let frame = relay(&mut rig, &ann, &own, &send("BOB@box", "m"));
        assert_eq!(
            json!([
                frame["to"],
                frame["known"],
                frame["listed"],
                frame["from"]["id"]
            ]),
            json!([BOB, true, true, ann.id])
        );
        report(&mut rig, &other, &frame, code);
        assert_eq!(rig.read(ann.connection), NONE);
        (0..2).for_each(|_| report(&mut rig, &own, &frame, code));
        let answers: Vec<_> = rig
            .read(ann.connection)
            .iter()
            .map(|it| json!([it["type"], it["messageId"], it["code"]]))
            .collect();
        assert_eq!(answers, [json!([kind, "m", code])]);
        assert_eq!(
            rig.journal()
                .iter()
                .map(|line| &line["type"])
                .collect::<Vec<_>>(),
            journal
        );
        assert_eq!(rig.read(bob.connection), NONE);
    }
}

#[test]
fn a_target_on_another_machine_is_known_only_if_it_has_been_seen() {
    let (mut rig, [ann, bob, bridge]) = bridged();
    rig.drop(&bob);
    rig.read(ann.connection);
    for (to, is_known) in [("bob@box", true), ("cy@box", false)] {
        let frame = relay(&mut rig, &ann, &bridge, &send(to, to));
        assert_eq!(json!([frame["to"], frame["known"]]), json!([to, is_known]));
    }
    assert_eq!(rig.code(&ann, &send("cy", "n")), "NOT_FOUND");
    // The name may be a pool's there.
    let frame = relay(&mut rig, &ann, &bridge, &ask("bob@box", "m"));
    assert_eq!(frame["to"], "bob@box");
}

#[test]
fn what_came_from_one_machine_is_not_passed_to_another() {
    let (mut rig, [_, bob, _]) = bridged();
    assert_eq!(rig.code(&bob, &send("cy@cloud", "m")), "NOT_FOUND");
}

#[test]
fn an_ask_waits_unless_it_is_refused_and_only_its_groups_bridge_ends_it() {
    let (mut rig, [ann, _, own]) = bridged();
    let other = bridge(&mut rig, "h");
    let refused = relay(&mut rig, &ann, &own, &ask("bob@box", "refused"));
    report(&mut rig, &own, &refused, Some("UNREACHABLE"));
    assert_eq!(
        (rig.read(ann.connection).len(), waits(&mut rig, &ann)),
        (1, 0)
    );

    let taken = relay(&mut rig, &ann, &own, &ask("bob@box", "m"));
    report(&mut rig, &own, &taken, None);
    assert_eq!(rig.read(ann.connection)[0]["to"], BOB);
    let end = json!({"type": "end_ask", "sessionId": ann.id, "messageId": "m", "code": "DEADLOCK", "reason": "why"});
    for (bridge, notices) in [(other, &[][..]), (own, &["m DEADLOCK"])] {
        rig.write(bridge.connection, &end);
        assert_eq!(rig.notices(&ann), notices);
    }
}

#[test]
fn a_bridge_that_ends_leaves_its_own_sends_unconfirmed_and_later_ones_unreachable() {
    let (mut rig, [ann, _, own]) = bridged();
    let other = bridge(&mut rig, "h");
    relay(&mut rig, &ann, &own, &send("bob@box", "m"));
    rig.drop(&other);
    assert_eq!(rig.read(ann.connection), NONE);
    rig.drop(&own);
    assert_eq!(rig.read(ann.connection)[0]["code"], "UNCONFIRMED");
    assert_eq!(rig.code(&ann, &send("bob@box", "n")), "UNREACHABLE");

    // After a crash, it may be about to come back.
    rig.native("cy", json!({"resume": {}}));
    assert!(matches!(
        rig.write(ann.connection, &send("bob@box", "o")),
        Flow::Wait(Some(_))
    ));
}

#[test]
fn a_bridge_that_does_not_read_holds_senders_up_and_then_has_them_refused() {
    let (mut rig, [ann, ..]) = bridged();
    let large = |id: usize| {
        with(
            send("bob@box", &id.to_string()),
            json!({"/message/content/text": "x".repeat(MAX_UNREAD_BYTES / 4)}),
        )
    };
    (0..4).for_each(|id| assert_eq!(rig.write(ann.connection, &large(id)), Flow::Next));
    assert_eq!(
        rig.write(ann.connection, &send("bob@box", "m")),
        Flow::Wait(Some(STALL_MS))
    );
    assert_eq!(
        rig.insist(ann.connection, &send("bob@box", "m"))["code"],
        "UNREACHABLE"
    );
}

#[test]
fn a_bridge_hears_of_changes_to_listed_local_sessions_alone() {
    let (mut rig, [ann, bob, bridge]) = bridged();
    let command = rig.native("command", json!({"hidden": true}));
    for (peer, changes) in [(bob, 0), (command, 0), (ann, 2)] {
        rig.set_status(&peer, "thinking");
        rig.drop(&peer);
        assert_eq!(rig.frames(&bridge, "changed").len(), changes, "{}", peer.id);
    }
}

#[test]
fn a_remote_senders_expired_mail_is_reported_through_the_bridge() {
    let (mut rig, [ann, bob, bridge]) = bridged();
    rig.drop(&ann);
    assert_eq!(rig.code(&bob, &send("ann", "m")), "QUEUED");
    rig.pass(24 * 60 * MINUTE);
    let notice = rig.frames(&bridge, "relay").remove(0);
    assert_eq!(
        json!([notice["ticket"], notice["to"], notice["message"]["replyTo"]]),
        json!([null, BOB, "m"])
    );
}

#[test]
fn a_detailed_list_has_proxies_unless_a_bridge_takes_it() {
    let (mut rig, [ann, _, bridge]) = bridged();
    let mut details = |peer: &Peer| {
        let listing = rig.request(
            peer.connection,
            &json!({"type": "list", "requestId": "r", "survey": true}),
        );
        Value::from_iter(
            listing["sessions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["name"], it["listed"]])),
        )
    };
    assert_eq!(
        details(&ann),
        json!([["ann", true], ["bob@box", true], ["@here", false]])
    );
    assert_eq!(details(&bridge), json!([["ann", true], ["@here", false]]));
}

#[test]
fn a_question_for_a_remote_human_is_withdrawn_if_it_is_aborted_on_its_way() {
    for (is_aborted, calls) in [(true, &["cancel"][..]), (false, &[])] {
        let (mut rig, [ann, _, bridge]) = bridged();
        let frame = relay(&mut rig, &ann, &bridge, &ask("human@box", "m"));
        let cancel = json!({"type": "cancel_ask", "messageId": "m", "aborted": is_aborted});
        rig.write(ann.connection, &cancel);
        report(&mut rig, &bridge, &frame, Some("QUEUED"));
        let relays = rig.frames(&bridge, "relay");
        assert_eq!(Vec::from_iter(relays.iter().map(|it| &it["call"])), calls);
    }
}
