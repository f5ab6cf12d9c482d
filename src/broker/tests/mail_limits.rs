use serde_json::json;

use super::harness::{Rig, registration, send, with};
use super::steps::{HOUR, NONE};
use crate::broker::Settings;
use crate::time::DAY_MS;
use crate::wire::MIB;

#[test]
fn the_defaults_are_those_of_the_documentation() {
    let Settings {
        mail_ms,
        mail_per_recipient,
        mail_bytes,
        history_bytes,
        ..
    } = Settings::default();
    assert_eq!(
        (mail_ms, mail_per_recipient, mail_bytes, history_bytes),
        (None, 1000, 64 * MIB, 16 * MIB as u64)
    );
}

#[test]
fn mail_is_bounded_by_count_by_recipient_and_in_all_and_delivery_makes_room() {
    let mut rig = Rig::with_settings(Settings {
        mail_per_recipient: 3,
        mail_bytes: 100_000,
        ..Settings::default()
    });
    let ann = rig.native("ann", json!({}));
    let _ = ["bob", "cy", "dee"].map(|name| rig.visit(name, "/"));
    let sends = [
        ("bob", 30_000, "QUEUED"),
        ("bob", 20_000, "MAIL_FULL"),
        ("bob", 15_000, "QUEUED"),
        ("cy", 45_000, "QUEUED"),
        ("dee", 10_000, "MAIL_FULL"),
        ("bob", 1, "QUEUED"),
        ("bob", 1, "MAIL_FULL"),
    ];
    for round in 0..3 {
        for (number, (to, size, expected)) in sends.into_iter().enumerate() {
            let frame = with(
                send(to, &format!("{round}.{number}")),
                json!({"/message/content/text": "x".repeat(size)}),
            );
            assert_eq!(rig.code(&ann, &frame), expected, "{round}.{number}");
        }
        assert_eq!(
            ["bob", "cy", "dee"].map(|name| rig.arrive(&registration(name, "g")).len()),
            [3, 1, 0]
        );
    }
}

#[test]
fn a_record_that_expires_makes_room_behind_the_others() {
    let mut rig = Rig::with_settings(Settings {
        mail_bytes: 100_000,
        ..Settings::default()
    });
    let (ann, _) = (rig.native("ann", json!({})), rig.visit("bob", "/"));
    for (id, wait, expected) in [
        ("1", 0, "QUEUED"),
        ("2", 1000, "QUEUED"),
        ("3", DAY_MS - 1000, "QUEUED"),
        ("4", 0, "MAIL_FULL"),
    ] {
        rig.pass(wait);
        assert_eq!(
            rig.code(
                &ann,
                &with(
                    send("bob", id),
                    json!({"/message/content/text": "x".repeat(20_000)})
                )
            ),
            expected
        );
    }
}

#[test]
fn a_session_is_remembered_for_a_week() {
    for (clock, expected) in [(7 * 24 * HOUR, "QUEUED"), (7 * 24 * HOUR + 1, "NOT_FOUND")] {
        let mut rig = Rig::new();
        rig.visit("bob", "/");
        rig.clock = clock;
        let ann = rig.native("ann", json!({}));
        assert_eq!(rig.code(&ann, &send("bob", "m")), expected);
    }
}

#[test]
fn the_last_two_thousand_sessions_are_remembered() {
    let mut rig = Rig::with_settings(Settings {
        history_bytes: 0,
        ..Settings::default()
    });
    (0..2000).for_each(|number| _ = rig.visit(&format!("n{number}"), "/"));
    let ann = rig.native("ann", json!({}));
    assert_eq!(
        ["n0", "n1"].map(|name| rig.code(&ann, &send(name, name))),
        ["NOT_FOUND", "QUEUED"]
    );
}

#[test]
fn no_mail_is_held_for_a_blank_or_huge_name() {
    let mut rig = Rig::new();
    let ann = rig.native("ann", json!({}));
    for (name, expected) in [
        (" ".into(), "NOT_FOUND"),
        ("x".repeat(8191), "NOT_FOUND"),
        ("x".repeat(8190), "QUEUED"),
    ] {
        let gone = rig.visit(&name, "/");
        assert_eq!(rig.code(&ann, &send(&gone.id, "m")), expected);
    }
}

#[test]
fn with_mail_off_nothing_is_stored_and_a_listed_consumer_still_gets_its_messages() {
    let mut rig = Rig::with_settings(Settings {
        mail_ms: Some(0),
        ..Settings::default()
    });
    let (ann, _) = (rig.native("ann", json!({})), rig.visit("bob", "/"));
    let bot = rig.native("bot", json!({"desk": "g"}));
    let hook = rig.native("hook", json!({"desk": "g", "hidden": true}));
    let outcomes = ["bob", &hook.id, "bot"].map(|to| rig.code(&ann, &send(to, to)));
    assert_eq!(outcomes, ["NOT_FOUND", "NOT_FOUND", "delivered"]);
    rig.pass(HOUR);
    assert!(rig.broker.take_writes().is_none());
    assert!(
        rig.stored.mail.is_empty()
            && rig.stored.states.is_empty()
            && rig.stored.mailboxes.is_empty()
    );
    assert_eq!(rig.notices(&ann), NONE);
    rig.write(
        bot.connection,
        &json!({"type": "take", "requestId": "1", "bytes": 1}),
    );
    assert_eq!(rig.inbox(&bot), ["bot"]);
}

#[test]
fn mail_from_the_store_sets_one_alarm_for_its_expiry() {
    let mut rig = Rig::new();
    let (ann, _) = (rig.join("ann", "g"), rig.visit("bob", "/"));
    rig.post(&ann, &send("bob", "m"));
    rig.restart(1000);
    assert_eq!(rig.broker.poll_timeout(), Some(DAY_MS));
}

#[test]
fn delivery_frees_no_more_room_than_the_record_took() {
    let mut rig = Rig::with_settings(Settings {
        mail_bytes: 100_000,
        ..Settings::default()
    });
    let ann = rig.native("ann", json!({}));
    let _ = ["bob", "cy", "dee", "eve"].map(|name| rig.visit(name, "/"));
    let large = |to| {
        with(
            send(to, to),
            json!({"/message/content/text": "x".repeat(40_000)}),
        )
    };
    assert_eq!(
        ["bob", "cy"].map(|to| rig.code(&ann, &large(to))),
        ["QUEUED"; 2]
    );
    rig.arrive(&registration("bob", "g"));
    assert_eq!(
        ["dee", "eve"].map(|to| rig.code(&ann, &large(to))),
        ["QUEUED", "MAIL_FULL"]
    );
}
