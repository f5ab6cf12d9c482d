use serde_json::{Value, json};

use super::harness::{Peer, Rig, send, with};
use super::steps::{MINUTE, NONE, ask, reply};

fn mailbox(rig: &mut Rig) -> [Peer; 2] {
    [false, true].map(|unlisted| {
        rig.native(
            "bot",
            json!({"key": unlisted.to_string(), "desk": "g", "hidden": unlisted}),
        )
    })
}

fn take(rig: &mut Rig, peer: &Peer, wishes: Value) -> Vec<String> {
    rig.write(
        peer.connection,
        &with(
            json!({"type": "take", "requestId": "1", "bytes": 100_000}),
            wishes,
        ),
    );
    rig.inbox(peer)
}

#[test]
fn an_unlisted_session_is_in_no_broadcast_and_takes_only_the_reply_to_its_ask() {
    let mut rig = Rig::new();
    let (ann, stranger) = (rig.native("ann", json!({})), rig.join("stranger", "h"));
    let command = rig.native("command", json!({"hidden": true}));
    rig.set_status(&command, "busy");
    assert!(rig.read(ann.connection).is_empty());
    rig.write(command.connection, &ask("ann", "m"));
    for frame in [
        send(&command.id, "n"),
        reply(&command.id, "other"),
        reply("nobody", "m"),
    ] {
        assert_eq!(rig.code(&ann, &frame), "NOT_FOUND", "{frame}");
    }
    assert_eq!(
        rig.code(&stranger, &reply(&command.id, "m")),
        "delivery_failed"
    );
    assert_eq!(rig.code(&ann, &reply("command", "m")), "delivered");
    assert_eq!(rig.inbox(&command), ["re m"]);
    rig.drop(&command);
    assert!(rig.read(ann.connection).is_empty());
    assert_eq!(rig.code(&ann, &send("command", "n")), "NOT_FOUND");
}

#[test]
fn an_unlisted_session_that_is_catching_up_takes_a_reply_by_its_id() {
    let mut rig = Rig::new();
    let (ann, command) = (
        rig.join("ann", "g"),
        rig.native("command", json!({"hidden": true, "resume": {}})),
    );
    rig.clock = MINUTE;
    assert_eq!(
        ["command", &command.id].map(|to| rig.outcome(&ann, &reply(to, "m"))),
        ["Session not found", "delivered"]
    );
}

#[test]
fn a_consumers_replies_go_out_in_its_listed_consumers_name() {
    let mut rig = Rig::new();
    let ([listener, hook], ann) = (mailbox(&mut rig), rig.native("ann", json!({})));
    assert_eq!(rig.code(&ann, &ask("bot", "m")), "delivered");
    for (frame, from, seq) in [
        (reply("ann", "m"), &listener, json!(null)),
        (send("ann", "n"), &hook, json!(7)),
    ] {
        rig.write(hook.connection, &with(frame, json!({"/attemptId": "7"})));
        let message = rig.read(ann.connection).remove(0);
        assert_eq!(
            (&message["from"]["id"], &message["seq"]),
            (&json!(from.id), &seq)
        );
    }
    rig.drop(&listener);
    assert_eq!(rig.notices(&ann), NONE);
    assert_eq!(
        rig.code(&ann, &ask(&hook.id, "nobody attends")),
        "NOT_FOUND"
    );
}

#[test]
fn the_id_of_a_past_session_leads_to_its_mailbox_within_the_group() {
    let mut rig = Rig::new();
    let ([listener, hook], ann, stranger) = (
        mailbox(&mut rig),
        rig.native("ann", json!({})),
        rig.join("stranger", "h"),
    );
    rig.drop(&hook);
    assert_eq!(
        rig.outcome(&stranger, &send(&hook.id, "foreign")),
        "Session not found"
    );
    assert_eq!(rig.code(&ann, &ask(&hook.id, "attended")), "delivered");
    rig.drop(&listener);
    assert_eq!(rig.code(&ann, &send(&hook.id, "held")), "QUEUED");
    let [_, hook] = mailbox(&mut rig);
    assert_eq!(
        take(&mut rig, &hook, json!({})),
        ["held"],
        "the ask ended with its listener"
    );
}

#[test]
fn a_named_mailbox_is_told_what_waits_and_takes_the_oldest_records_that_fit() {
    let mut rig = Rig::new();
    let ([listener, hook], ann) = (mailbox(&mut rig), rig.join("ann", "g"));
    for frame in [
        send("bot", "1"),
        ask("bot", "2"),
        ask("bot", "3"),
        send("bot", "4"),
        reply("bot", "m"),
    ] {
        rig.post(
            &ann,
            &with(frame, json!({"/message/content/text": "x".repeat(1000)})),
        );
    }
    let count = json!({"type": "mail", "waiting": 5, "asks": 2, "replyTo": "m"});
    assert_eq!(rig.frames(&listener, "mail").pop(), Some(count));
    assert_eq!(take(&mut rig, &hook, json!({"/replyTo": "m"})), ["re m"]);
    assert_eq!(take(&mut rig, &hook, json!({"/bytes": 1})), ["1"]);
    assert_eq!(take(&mut rig, &hook, json!({"/bytes": 3000})), ["2", "3"]);
    assert_eq!(
        rig.frames(&listener, "mail").pop(),
        Some(json!({"type": "mail", "waiting": 1, "asks": 0}))
    );
}

#[test]
fn the_end_of_a_listed_consumers_ask_becomes_mail_and_that_of_an_unlisted_one_does_not() {
    let mut rig = Rig::new();
    let ([listener, hook], ann) = (mailbox(&mut rig), rig.join("ann", "g"));
    rig.write(listener.connection, &ask("ann", "m"));
    rig.write(hook.connection, &ask("ann", "n"));
    rig.drop(&ann);
    assert_eq!(
        [rig.notices(&listener), rig.notices(&hook)],
        [vec![], vec!["n RECIPIENT_LEFT"]]
    );
    assert_eq!(rig.stored.mail.len(), 1);
    assert_eq!(take(&mut rig, &listener, json!({"/replyTo": "m"})).len(), 1);
}

#[test]
fn a_detailed_list_has_the_waits_and_the_mail_of_one_group_or_of_all() {
    let mut rig = Rig::new();
    let ([_, hook], ann, _) = (
        mailbox(&mut rig),
        rig.join("ann", "g"),
        rig.visit("bob", "/"),
    );
    let (stranger, gone) = (rig.join("stranger", "h"), rig.join("gone", "h"));
    rig.drop(&gone);
    for (sender, to, id) in [
        (&ann, "bob", "1"),
        (&ann, "bob", "2"),
        (&ann, "bot", "3"),
        (&stranger, "gone", "4"),
    ] {
        rig.post(sender, &send(to, id));
    }
    rig.clock = 1000;
    rig.write(hook.connection, &ask("ann", "m"));
    let mut details = |clock, all| {
        rig.clock = clock;
        let listing = rig.request(
            ann.connection,
            &json!({"type": "list", "requestId": "r", "survey": true, "all": all}),
        );
        let row = |it: &Value| {
            json!([
                it["name"],
                it["connected"],
                it["heldMail"],
                it["waitsFor"][0]["waitedMs"]
            ])
        };
        Value::from_iter(listing["sessions"].as_array().unwrap().iter().map(row))
    };
    let (bot, ann, bob) = (
        json!(["bot", true, 1, null]),
        json!(["ann", true, 0, null]),
        json!(["bob", false, 2, null]),
    );
    assert_eq!(
        details(1500, false),
        json!([bot, ["bot", true, 0, 500], ann, bob])
    );
    assert_eq!(
        details(1000 + MINUTE, true),
        json!([
            bot,
            ann,
            ["stranger", true, 0, null],
            bob,
            ["gone", false, 1, null]
        ])
    );
}
