use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{NONE, ask, reply};
use crate::broker::Flow;

fn boss(rig: &mut Rig) -> Peer {
    rig.register(&with(
        registration("boss", "top"),
        json!({"/supervisorOwnerToken": "secret"}),
    ))
    .unwrap()
}

fn authorize(name: &str, capability: Option<&str>) -> Value {
    let frame = json!({"type": "authorize_supervisor", "requestId": "r", "childName": name});
    capability.into_iter().fold(frame, |frame, capability| {
        with(frame, json!({"/capability": capability}))
    })
}

fn issue(rig: &mut Rig, boss: &Peer, name: &str) -> String {
    rig.request(boss.connection, &authorize(name, None))["capability"]
        .as_str()
        .unwrap()
        .into()
}

fn child(rig: &mut Rig, name: &str, capability: &str) -> Result<Peer, Value> {
    let claim = json!({"/supervisor": {"capability": capability, "supervisorSessionId": "any"}});
    rig.register(&with(registration(name, name), claim))
}

fn upward(to: &str, id: &str) -> Value {
    with(send(to, id), json!({"/type": "supervisor_send"}))
}

#[test]
fn the_binding_follows_a_restored_capability_and_no_impostor() {
    let mut rig = Rig::new();
    let first = boss(&mut rig);
    let capability = issue(&mut rig, &first, "kid");
    let kid = child(&mut rig, "kid", &capability).unwrap();
    rig.drop(&first);
    rig.join(&first.id, "kid");
    assert_eq!(
        rig.outcome(&kid, &upward(&first.id, "lost")),
        "Session not found"
    );

    let second = boss(&mut rig);
    rig.write(second.connection, &authorize("kid", Some(&capability)));
    rig.write(kid.connection, &upward(&first.id, "by the old id"));
    rig.write(kid.connection, &upward(&second.id, "by the new id"));
    assert_eq!(rig.inbox(&second), ["by the old id", "by the new id"]);
}

#[test]
fn a_refused_claim_does_not_bind_a_wildcard() {
    let mut rig = Rig::new();
    let first = boss(&mut rig);
    let capability = issue(&mut rig, &first, "*");
    rig.drop(&first);
    assert_eq!(
        child(&mut rig, "early", &capability).err(),
        Some(json!("Invalid supervisor authorization"))
    );
    let second = boss(&mut rig);
    rig.write(second.connection, &authorize("*", Some(&capability)));
    assert!(child(&mut rig, "late", &capability).is_ok());
    rig.write(second.connection, &authorize("*", Some(&capability)));
    assert!(child(&mut rig, "early", &capability).is_err());
}

#[test]
fn a_capability_has_one_spelling() {
    let mut rig = Rig::new();
    for suffix in ["=", "==", " "] {
        let boss = boss(&mut rig);
        let capability = issue(&mut rig, &boss, "kid") + suffix;
        assert_eq!(
            rig.write(boss.connection, &authorize("kid", Some(&capability))),
            Flow::Close
        );
    }
}

#[test]
fn a_supervisor_send_is_no_retry_of_a_send() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    rig.write(ann.connection, &send(&bob.id, "m"));
    assert!(
        rig.outcome(&ann, &upward(&bob.id, "m"))
            .contains("already delivered with a different")
    );
}

#[test]
fn a_reply_reaches_each_child_that_used_the_id_and_no_other_group() {
    let mut rig = Rig::new();
    let boss = boss(&mut rig);
    rig.join("one", "elsewhere");
    rig.join("stranger", "elsewhere");
    let kids = ["one", "two"].map(|name| {
        let capability = issue(&mut rig, &boss, name);
        let kid = child(&mut rig, name, &capability).unwrap();
        rig.write(kid.connection, &upward(&boss.id, "question"));
        (name, kid)
    });
    let reply = |to| with(send(to, to), json!({"/message/replyTo": "question"}));
    assert_eq!(rig.outcome(&boss, &reply("stranger")), "Session not found");
    for (name, kid) in kids {
        rig.write(boss.connection, &reply(name));
        assert_eq!(rig.inbox(&kid), [name]);
    }
}

#[test]
fn an_ask_to_the_supervisor_outlasts_a_review_although_the_groups_differ() {
    let mut rig = Rig::new();
    let boss = boss(&mut rig);
    let capability = issue(&mut rig, &boss, "kid");
    let kid = child(&mut rig, "kid", &capability).unwrap();
    assert_eq!(
        rig.outcome(
            &kid,
            &with(ask(&boss.id, "m"), json!({"/type": "supervisor_send"}))
        ),
        "delivered"
    );
    rig.write(
        kid.connection,
        &json!({"type": "presence", "group": "other"}),
    );
    assert_eq!(rig.notices(&kid), NONE);
    assert!(
        rig.outcome(&kid, &upward("stranger", "n"))
            .contains("does not match")
    );
    rig.drop(&boss);
    assert_eq!(rig.notices(&kid), ["m RECIPIENT_LEFT"]);
}

#[test]
fn after_a_crash_a_claim_counts_only_once_its_owner_has_brought_the_capability_back() {
    let cases = [
        ("secret", "kid", true),
        ("other", "kid", false),
        ("secret", "impostor", false),
    ];
    for (token, name, is_bridged) in cases {
        let mut rig = Rig::new();
        let first = boss(&mut rig);
        let capability = issue(&mut rig, &first, "kid");

        let mut rig = Rig::new();
        let id = crate::broker::recovery::id_for(&"boss".into()).to_string();
        let claim = json!({
            "/supervisor": {"capability": capability, "supervisorSessionId": id},
            "/native": {"key": "kid", "resume": {"supervisorSessionId": id, "crossings": ["m"]}},
        });
        let kid = rig.register(&with(registration(name, "g"), claim)).unwrap();
        let native = json!({"key": "boss", "resume": {"grants": [{"capability": capability, "childName": "kid"}]}});
        let hello = json!({"/supervisorOwnerToken": token, "/native": native});
        let boss = rig
            .register(&with(registration("boss", "top"), hello))
            .unwrap();
        rig.pass(3000);
        assert_eq!(
            rig.code(&kid, &upward(&id, "n")) == "delivered",
            is_bridged,
            "{token} {name}"
        );
        assert_eq!(
            rig.code(&boss, &reply(&kid.id, "m")) == "delivered",
            is_bridged,
            "{token} {name}"
        );
    }
}
