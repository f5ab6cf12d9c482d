use proptest::prelude::*;
use serde_json::json;

use super::harness::{Peer, Rig, registration, send, with};
use crate::broker::{IDLE_EXIT_MS, Settings};
use crate::testing::seeded;
use crate::time::RECENT_MS;

const NAMES: [&str; 5] = ["ann", " ANN ", "bob", "", "cy"];
const GROUPS: [&str; 2] = ["red", "blue"];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_send_reaches_the_one_session_of_that_name_in_the_group(
        steps in prop::collection::vec((0..8u8, any::<prop::sample::Index>(), 0..NAMES.len(), 0..GROUPS.len()), 0..60),
    ) {
        let mut rig = Rig::with_settings(Settings { mail_ms: Some(0), ..Settings::default() });
        let mut present: Vec<(Peer, &str, &str)> = Vec::new();
        for (number, (action, actor, name, group)) in steps.into_iter().enumerate() {
            let (name, group) = (NAMES[name], GROUPS[group]);
            if action < 2 || present.is_empty() {
                present.push((rig.join(name, group), name, group));
                continue;
            }
            let actor = actor.index(present.len());
            let (peer, _, own_group) = present[actor].clone();
            if action == 2 {
                rig.drop(&present.remove(actor).0);
            } else if action == 3 {
                rig.write(peer.connection, &json!({"type": "presence", "name": name, "group": group}));
                present[actor] = (peer, name, group);
            } else {
                let members = present.iter().filter(|(.., group)| *group == own_group);
                let listed = rig.request(peer.connection, &json!({"type": "list", "requestId": "r"}));
                let listed = listed["sessions"].as_array().unwrap().iter().map(|session| &session["id"]);
                prop_assert!(listed.eq(members.clone().map(|(member, ..)| &member.id)));

                let is_named = |other: &str| !name.is_empty() && other.trim().eq_ignore_ascii_case(name.trim());
                let named: Vec<_> = members.filter(|(_, other, _)| is_named(other)).map(|(named, ..)| &named.id).collect();
                let expected = match named[..] {
                    [] => "Session not found",
                    [only] if *only == peer.id => "Cannot message the current session",
                    [_] => "delivered",
                    _ => "Multiple sessions named",
                };
                let outcome = rig.outcome(&peer, &send(name, &number.to_string()));
                prop_assert!(outcome.starts_with(expected), "{outcome}");
                for (other, ..) in &present {
                    let is_recipient = expected == "delivered" && *named[0] == other.id;
                    prop_assert_eq!(rig.inbox(other), Vec::from_iter(is_recipient.then(|| number.to_string())));
                }
            }
        }
    }
}

#[test]
fn message_ids_belong_to_their_sender_and_outlast_its_session() {
    let mut rig = Rig::new();
    let recipient = rig.join("recipient", "g");
    let owned = |name, token| {
        with(
            registration(name, "g"),
            json!({"/supervisorOwnerToken": token}),
        )
    };
    let senders = [
        (registration("a", "g"), 1),
        (registration("a", "g"), 0),
        (registration("b", "g"), 1),
        (owned("a", "one"), 1),
        (owned("renamed", "one"), 0),
        (owned("a", "two"), 1),
    ];
    for (frame, copies) in senders {
        let sender = rig.register(&frame).unwrap();
        assert_eq!(rig.outcome(&sender, &send("recipient", "m")), "delivered");
        assert_eq!(rig.inbox(&recipient).len(), copies, "{frame}");
        rig.drop(&sender);
    }
}

#[test]
fn a_retry_is_known_in_any_spelling_for_ten_minutes() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let frame = with(send("bob", "m"), json!({"/message/content/text": "é/\n"})).to_string();
    let respelled = frame
        .replace("é/\\n", r"\u00E9\/\u000a")
        .replace("\"m\"", r#""\u006d""#);
    for (clock, frame, copies) in [
        (0, &frame, 1),
        (RECENT_MS, &respelled, 0),
        (RECENT_MS + 1, &frame, 1),
    ] {
        rig.clock = clock;
        assert_eq!(rig.outcome(&ann, frame), "delivered");
        assert_eq!(rig.inbox(&bob).len(), copies);
    }
}

#[test]
fn an_invalid_message_is_refused_under_its_own_id() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let bad_error = with(send("bob", "m"), json!({"/message/replyError": 42})).to_string();
    for frame in [
        bad_error,
        send("bob", "m")
            .to_string()
            .replace("\"timestamp\":1", "\"timestamp\":1e999"),
    ] {
        let refusal = json!({"type": "delivery_failed", "messageId": "m", "reason": "Invalid message format"});
        assert_eq!(rig.request(ann.connection, &frame), refusal);
    }
}

#[test]
fn the_idle_exit_runs_from_the_start_or_the_last_departure() {
    let mut rig = Rig::new();
    assert_eq!(rig.broker.idle_deadline(), Some(IDLE_EXIT_MS));
    for clock in [1000, 4000] {
        let peer = rig.join("ann", "g");
        assert_eq!(rig.broker.idle_deadline(), None);
        rig.clock = clock;
        rig.drop(&peer);
        assert_eq!(rig.broker.idle_deadline(), Some(clock + IDLE_EXIT_MS));
    }
}

#[test]
fn only_our_own_client_is_told_of_another_session_with_a_similar_name() {
    let mut rig = Rig::new();
    let (ours, old) = (rig.native("planner", json!({})), rig.join("worker", "g"));
    assert_eq!(
        rig.outcome(&ours, &send("wroker", "m")),
        "Session not found. Did you mean \"worker\"?"
    );
    for sender in [ours, old] {
        assert_eq!(
            rig.outcome(&sender, &send("plannr", "m")),
            "Session not found"
        );
    }
}
