//! A name means one peer.

use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{HOUR, NONE, ask};
use crate::broker::Settings;
use crate::time::WEEK_MS;

const COMPOSED: &str = "caf\u{e9}";
const DECOMPOSED: &str = "cafe\u{301}";

fn consumer(rig: &mut Rig, name: &str, is_listed: bool) -> Peer {
    let native = json!({"key": format!("{name} {is_listed}"), "desk": "g", "hidden": !is_listed});
    rig.register(&with(registration(name, "g"), json!({"/native": native})))
        .unwrap()
}

/// Runs `intercom inbox`, and returns the ids that it prints.
fn look(rig: &mut Rig, name: &str, is_peek: bool) -> Vec<String> {
    let command = consumer(rig, name, false);
    let take = json!({"type": "take", "requestId": "1", "bytes": 1000, "peek": is_peek});
    rig.write(command.connection, &take);
    let mut ids = Vec::new();
    for frame in rig.frames(&command, "message") {
        ids.push(frame["message"]["id"].as_str().unwrap().into());
        if !is_peek {
            rig.write(
                command.connection,
                &json!({"type": "collected", "mail": frame["mail"]}),
            );
        }
    }
    rig.drop(&command);
    ids
}

fn agent(name: &str, cwd: &str) -> Value {
    with(registration(name, "g"), json!({"/session/cwd": cwd}))
}

fn held(to: &str, id: &str) -> Value {
    with(send(to, id), json!({"/hold": true}))
}

/// A rig with a sender, and a session whose id starts with `a`.
fn with_planner() -> (Rig, Peer, Peer) {
    let mut rig = Rig::new();
    let planner = with(
        registration("planner", "g"),
        json!({"/sessionId": "a1b2c3d4e5"}),
    );
    let planner = rig.register(&planner).unwrap();
    let ann = rig.current("ann");
    (rig, ann, planner)
}

#[test]
fn a_known_name_beats_the_start_of_an_id_while_it_is_away() {
    let (mut rig, ann, planner) = with_planner();
    assert_eq!(rig.code(&ann, &send("a1", "by id")), "delivered");
    rig.visit("a1", "/");
    assert_eq!(rig.code(&ann, &send("a1", "by name")), "QUEUED");
    assert_eq!(rig.code(&ann, &ask("a1", "ask")), "NOT_FOUND");
    assert_eq!(rig.inbox(&planner), ["by id"]);
    assert_eq!(rig.arrive(&agent("a1", "/")), ["by name"]);
}

#[test]
fn a_short_name_that_mail_is_held_for_is_no_start_of_an_id() {
    let (mut rig, ann, planner) = with_planner();
    assert_eq!(rig.code(&ann, &held("a1b2c3d4", "by id")), "delivered");
    assert_eq!(rig.code(&ann, &held("a1", "first")), "QUEUED");
    assert_eq!(look(&mut rig, "a1", true), ["first"]);
    assert_eq!(rig.code(&ann, &send("a1", "second")), "QUEUED");
    assert_eq!(rig.inbox(&planner), ["by id"]);
    assert_eq!(rig.arrive(&agent("a1", "/anywhere")), ["first", "second"]);
}

#[test]
fn a_name_that_has_mail_outlasts_any_number_of_other_sessions_and_a_restart() {
    let mut rig = Rig::with_settings(Settings {
        history_bytes: 0,
        ..Settings::default()
    });
    let ann = rig.current("ann");
    let bob = rig.visit("bob", "/b");
    look(&mut rig, "cron", false);
    for name in ["bob", "cron"] {
        assert_eq!(rig.code(&ann, &send(name, name)), "QUEUED");
    }
    (0..2000).for_each(|number| _ = rig.visit(&format!("n{number}"), "/"));
    rig.restart(HOUR);
    assert!(
        rig.stored
            .mailboxes
            .iter()
            .all(|seen| seen.mailbox.directory() == *"/")
    );

    let ann = rig.current("ann");
    for (to, id) in [("bob", "1"), (&bob.id, "2"), ("cron", "3")] {
        assert_eq!(rig.code(&ann, &send(to, id)), "QUEUED", "{to}");
    }
    assert_eq!(rig.arrive(&agent("bob", "/b")), ["bob", "1", "2"]);
    assert_eq!(look(&mut rig, "cron", false), ["cron", "3"]);
}

#[test]
fn a_name_is_known_for_as_long_as_its_mail_lasts() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    rig.visit("bob", "/");
    let lasting = with(
        send("bob", "m"),
        json!({"/message/expiresInMs": 2 * WEEK_MS}),
    );
    rig.post(&ann, &lasting);
    rig.pass(WEEK_MS + HOUR);
    assert_eq!(rig.code(&ann, &send("bob", "n")), "QUEUED");
    rig.pass(WEEK_MS);
    assert_eq!(rig.code(&ann, &send("bob", "o")), "NOT_FOUND");
}

#[test]
fn looking_at_the_name_of_an_agent_that_is_away_does_not_make_it_ambiguous() {
    for is_peek in [false, true] {
        let mut rig = Rig::new();
        let ann = rig.current("ann");
        rig.visit("bob", "/b");
        for id in ["m", "n"] {
            assert_eq!(look(&mut rig, "bob", is_peek), NONE);
            assert_eq!(rig.code(&ann, &send("bob", id)), "QUEUED");
        }
        assert_eq!(rig.arrive(&agent("bob", "/b")), ["m", "n"]);
    }
}

#[test]
fn a_command_that_sends_under_an_agents_name_can_be_written_to_by_its_id() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    rig.visit("bob", "/b");
    let command = consumer(&mut rig, "bob", false);
    rig.post(&command, &send("ann", "report"));
    rig.drop(&command);
    assert_eq!(rig.code(&ann, &send(&command.id, "m")), "QUEUED");
    assert_eq!(look(&mut rig, "bob", false), ["m"]);
}

#[test]
fn of_namesakes_the_one_in_the_senders_directory_is_meant_or_else_the_only_one_with_mail() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let (first, second) = (rig.visit("bob", "/a"), rig.visit("bob", "/b"));
    assert_eq!(rig.code(&ann, &send("bob", "0")), "AMBIGUOUS");
    rig.post(&ann, &send(&first.id, "1"));
    assert_eq!(rig.code(&ann, &send("bob", "2")), "QUEUED");
    rig.post(&ann, &send(&second.id, "3"));
    assert_eq!(rig.code(&ann, &send("bob", "4")), "AMBIGUOUS");
    rig.visit("bob", "/");
    assert_eq!(rig.code(&ann, &send("bob", "5")), "QUEUED");
    assert_eq!(rig.arrive(&agent("bob", "/a")), ["1", "2"]);
    assert_eq!(rig.arrive(&agent("bob", "/")), ["5"]);
}

#[test]
fn a_name_a_group_and_a_directory_are_the_same_in_either_unicode_form() {
    for (one, other) in [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)] {
        let spelled =
            |text: &str, cwd: String| with(registration(text, text), json!({"/session/cwd": cwd}));
        let mut rig = Rig::new();
        let ann = with(registration("ann", other), json!({"/native": {"key": "k"}}));
        let ann = rig.register(&ann).unwrap();
        let peer = rig.register(&spelled(one, format!("/{one}"))).unwrap();
        assert_eq!(rig.code(&ann, &send(other, "live")), "delivered");
        assert_eq!(rig.inbox(&peer), ["live"]);
        rig.drop(&peer);
        assert_eq!(
            rig.code(&ann, &send(&other.to_uppercase(), "held")),
            "QUEUED"
        );
        assert_eq!(rig.arrive(&spelled(other, format!("/{other}/"))), ["held"]);
    }
}

#[test]
fn an_old_client_misses_only_a_composed_name_that_it_writes_decomposed() {
    for (name, to, expected) in [
        (DECOMPOSED, COMPOSED, "delivered"),
        (DECOMPOSED, DECOMPOSED, "delivered"),
        (COMPOSED, COMPOSED, "delivered"),
        (COMPOSED, DECOMPOSED, "Session not found"),
    ] {
        let mut rig = Rig::new();
        let (ann, _) = (rig.join("ann", "g"), rig.join(name, "g"));
        assert_eq!(rig.outcome(&ann, &send(to, "m")), expected);
    }
}

#[test]
fn a_named_mailbox_has_one_listed_consumer_whichever_spelling_and_id_reach_it() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let command = consumer(&mut rig, DECOMPOSED, false);
    rig.drop(&command);
    let listener = consumer(&mut rig, COMPOSED, true);
    let ask = with(ask(&command.id, "m"), json!({"/attemptId": "1"}));
    assert_eq!(rig.post(&ann, &ask)["to"], *listener.id);
    assert_eq!(look(&mut rig, DECOMPOSED, false), ["m"]);

    let second = json!({"/native": {"key": "second", "desk": "g"}});
    let connection = rig.broker.open();
    let refusal = rig.insist(connection, &with(registration(DECOMPOSED, "g"), second));
    assert_eq!(refusal["code"], "ID_IN_USE");
}
