use serde_json::json;

use super::harness::{Disk, Rig, registration, send, with};
use super::steps::{HOUR, MINUTE, NONE, ask};
use crate::broker::Settings;
use crate::time::DAY_MS;

#[test]
fn mail_goes_once_and_in_order_to_the_same_name_group_and_directory() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.native("ann", json!({})), rig.visit("bob", "/"));
    for id in ["1", "2", "1", "3"] {
        assert_eq!(rig.code(&ann, &send("bob", id)), "QUEUED");
    }
    assert_eq!(
        rig.code(
            &ann,
            &with(send("bob", "1"), json!({"/message/content/text": "other"}))
        ),
        "ID_CONFLICT"
    );
    assert_eq!(rig.code(&ann, &ask("bob", "4")), "NOT_FOUND");
    for other in [
        json!({"/session/name": "cy"}),
        json!({"/session/group": "h"}),
        json!({"/session/cwd": "/b"}),
    ] {
        assert_eq!(rig.arrive(&with(registration("bob", "g"), other)), NONE);
    }
    assert_eq!(rig.arrive(&registration(" BOB", "g")), ["1", "2", "3"]);
    assert_eq!(rig.code(&ann, &send("bob", "2")), "delivered");
    assert_eq!(rig.arrive(&registration("bob", "g")), NONE);
}

#[test]
fn mail_is_held_only_for_the_one_session_of_the_group_that_is_meant() {
    let mut rig = Rig::new();
    let (ann, stranger) = (rig.native("ann", json!({})), rig.join("stranger", "h"));
    rig.drop(&stranger);
    assert_eq!(
        ["stranger", &stranger.id].map(|to| rig.code(&ann, &send(to, "m"))),
        ["NOT_FOUND"; 2]
    );
    for (id, cwd, expected) in [
        ("1", "/a", "QUEUED"),
        ("2", "/a", "QUEUED"),
        ("3", "/b", "QUEUED"),
        ("4", "/", "QUEUED"),
    ] {
        rig.visit("bob", cwd);
        assert_eq!(rig.code(&ann, &send("bob", id)), expected, "{id}");
    }
    assert_eq!(rig.arrive(&registration("bob", "g")), ["4"]);
    let first = with(registration("bob", "g"), json!({"/session/cwd": "/a"}));
    assert_eq!(rig.arrive(&first), ["2", "3"]);
}

#[test]
fn the_id_of_a_departed_session_leads_to_its_next_session() {
    for (cwd, outcome, inbox) in [("/", "delivered", vec!["m"]), ("/other", "QUEUED", vec![])] {
        let mut rig = Rig::new();
        let (ann, old, new) = (
            rig.native("ann", json!({})),
            rig.visit("bob", cwd),
            rig.join("bob", "g"),
        );
        assert_eq!(rig.code(&ann, &send(&old.id, "m")), outcome);
        assert_eq!(rig.inbox(&new), inbox);
    }
}

#[test]
fn our_client_has_mail_only_once_it_has_collected_it() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.join("ann", "g"), rig.visit("bob", "/"));
    for id in ["1", "2", "3"] {
        rig.post(&ann, &send("bob", id));
    }
    let bob = rig.native("not yet bob", json!({}));
    rig.write(bob.connection, &json!({"type": "presence", "name": "bob"}));
    let records = rig.frames(&bob, "message");
    rig.write(
        bob.connection,
        &json!({"type": "collected", "mail": records[1]["mail"]}),
    );
    rig.commit();
    assert_eq!(rig.stored.mail.len(), 2);
    rig.drop(&bob);
    assert_eq!(rig.arrive(&registration("bob", "g")), ["1", "3"]);
}

#[test]
fn each_record_expires_on_time_and_its_sender_is_told() {
    let mut rig = Rig::new();
    let (cy, ann, _) = (
        rig.join("cy", "g"),
        rig.join("ann", "g"),
        rig.visit("bob", "/"),
    );
    for id in ["1", "2", "3"] {
        rig.pass(MINUTE);
        rig.post(&ann, &send("bob", id));
    }
    for (end, id) in [(DAY_MS + MINUTE, "1"), (DAY_MS + 2 * MINUTE, "2")] {
        rig.pass(end - 1 - rig.clock);
        assert_eq!(rig.notices(&ann), NONE);
        rig.pass(1);
        assert_eq!(rig.notices(&ann), [format!("{id} MAIL_EXPIRED")]);
    }
    assert_eq!(rig.notices(&cy), NONE);
    rig.clock += MINUTE;
    assert_eq!(
        rig.arrive(&registration("bob", "g")),
        NONE,
        "the alarm is late"
    );
}

#[test]
fn mail_that_could_not_be_stored_is_refused_and_not_delivered() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.native("ann", json!({})), rig.visit("bob", "/"));
    rig.disk = Disk::IsFull;
    assert_eq!(rig.code(&ann, &send("bob", "m")), "MAIL_FAILED");
    assert_eq!(rig.arrive(&registration("bob", "g")), NONE);
    let connection = rig.broker.open();
    let registered = rig.request(
        connection,
        &with(registration("cy", "g"), json!({"/native": {"key": "k"}})),
    );
    assert_eq!(registered["native"]["mailProblem"], "the disk is full");
}

#[test]
fn the_sender_is_told_for_how_long_mail_is_held() {
    let cases = [
        (400, "1 second"),
        (89_600, "90 seconds"),
        (HOUR, "60 minutes"),
        (5 * HOUR / 2, "3 hours"),
    ];
    for (mail_ms, words) in cases {
        let mut rig = Rig::with_settings(Settings {
            mail_ms: Some(mail_ms),
            ..Settings::default()
        });
        let (ann, _) = (rig.join("ann", "g"), rig.visit("bob", "/"));
        let answer = rig.post(&ann, &send("bob", "m"));
        assert!(
            answer["reason"]
                .as_str()
                .unwrap()
                .contains(&format!("held for {words},")),
            "{answer}"
        );
    }
}

#[test]
fn a_sender_that_waits_for_the_store_is_woken_although_another_connection_has_closed() {
    let mut rig = Rig::new();
    let (ann, bob, cy) = (
        rig.join("ann", "g"),
        rig.join("bob", "g"),
        rig.join("cy", "h"),
    );
    rig.drop(&bob);
    rig.write(ann.connection, &send("bob", "m"));
    rig.drop(&cy);
    while rig.broker.poll_ready().is_some() {}
    rig.commit();
    assert_eq!(rig.broker.poll_ready(), Some(ann.connection));
}
