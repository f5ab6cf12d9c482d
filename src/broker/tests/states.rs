use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use super::steps::{NONE, ask, reply};
use crate::broker::connections::STALL_MS;
use crate::broker::recovery::RETURN_MS;
use crate::broker::{Flow, Settings};
use crate::time::RECENT_ENTRIES;
use crate::wire::MIB;

fn two() -> (Rig, [Peer; 2]) {
    let mut rig = Rig::new();
    let peers = ["ann", "bob"].map(|name| rig.current(name));
    (rig, peers)
}

fn cancel(id: &str) -> Value {
    json!({"type": "cancel", "requestId": "r", "messageId": id})
}

#[test]
fn a_status_has_the_time_of_each_state() {
    let (mut rig, [ann, bob]) = two();
    rig.drop(&bob);
    rig.post(&ann, &send("bob", "m"));
    rig.pass(10);
    let bob = rig.current("bob");
    rig.pass(10);
    rig.report(&bob, &ann, "m", "read");
    rig.pass(10);
    rig.post(&bob, &reply("ann", "m"));
    let status = rig.call(&ann, "status", "m");
    let start = status["at"]["held"].as_u64().unwrap();
    let times =
        json!({"held": start, "delivered": start + 10, "read": start + 20, "answered": start + 30});
    assert_eq!(
        [&status["state"], &status["at"]],
        [&json!("answered"), &times]
    );
}

#[test]
fn the_holder_decides_whether_a_cancellation_is_too_late() {
    for (progress, state, is_cancelled) in [("dropped", "withdrawn", true), ("read", "read", false)]
    {
        let (mut rig, [ann, bob]) = two();
        rig.post(&ann, &send("bob", "m"));
        rig.write(ann.connection, &cancel("m"));
        assert_eq!(rig.frames(&bob, "withdraw").len(), 1);
        assert_eq!(rig.frames(&ann, "statuses"), NONE);
        rig.report(&bob, &ann, "m", progress);
        let status = rig.frames(&ann, "statuses").remove(0)["messages"][0].take();
        assert_eq!(
            json!([status["state"], status["cancelled"]]),
            json!([state, is_cancelled])
        );
    }
}

#[test]
fn a_message_whose_holder_dies_during_its_withdrawal_goes_to_no_successor() {
    let (mut rig, [ann, bob]) = two();
    rig.post(&ann, &send("bob", "m"));
    rig.write(ann.connection, &cancel("m"));
    rig.drop(&bob);
    assert_eq!(rig.arrive(&registration("bob", "g")), NONE);
    rig.pass(RETURN_MS);
    assert_eq!(
        rig.frames(&ann, "statuses")[0]["messages"][0]["cancelled"],
        true
    );
}

#[test]
fn an_error_reply_fails_a_message_that_is_kept_unread_and_answers_one_that_was_read() {
    for frame in [send("bob", "m"), ask("bob", "m")] {
        for (progress, state) in [("kept", "failed"), ("read", "answered")] {
            let (mut rig, [ann, bob]) = two();
            rig.post(&ann, &frame);
            rig.report(&bob, &ann, "m", "kept");
            rig.report(&bob, &ann, "m", progress);
            rig.post(
                &bob,
                &with(reply("ann", "m"), json!({"/message/replyError": "busy"})),
            );
            rig.report(&bob, &ann, "m", "requeued");
            assert_eq!(rig.inbox(&ann), ["re m"], "no notice follows");
            let status = rig.call(&ann, "status", "m");
            assert_eq!(status["state"], state);
            assert_eq!(status["reason"] == "busy", state == "failed");
            assert_eq!(status["at"].get("read").is_none(), state == "failed");
        }
    }
}

#[test]
fn a_message_that_was_dropped_for_an_earlier_broker_does_not_count_as_read() {
    for is_passed_by_receipt in [false, true] {
        let (mut rig, [ann, bob]) = two();
        let copy = json!({"/attemptId": "1", "/extras": {"copyFor": bob.id}});
        rig.write(ann.connection, &with(send("bob", "m"), copy));
        if is_passed_by_receipt {
            rig.write(
                bob.connection,
                &json!({"type": "receipt", "sessionId": ann.id, "seq": 2}),
            );
        }
        rig.report(&bob, &ann, "m", "dropped");
        let status = rig.call(&ann, "status", "m");
        assert_eq!(status["code"], "WITHDRAWN");
        assert_eq!(status["at"].get("read"), None);
    }
}

#[test]
fn what_a_failed_write_has_dropped_stays_in_the_mailbox() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let bob = rig.join("bob", "g");
    rig.post(&ann, &send("bob", "written"));
    rig.read(bob.connection);
    rig.post(&ann, &send("bob", "dropped"));
    rig.broker.handle_write_failure(bob.connection);
    rig.read(bob.connection);
    rig.drop(&bob);
    assert_eq!(rig.arrive(&registration("bob", "g")), ["dropped"]);
}

#[test]
fn the_last_ten_thousand_ends_and_all_unread_mail_outlast_an_orderly_restart() {
    let (mut rig, [ann, bob]) = two();
    rig.visit("cy", "/");
    rig.post(&ann, &send("cy", "unread"));
    for id in 0..=RECENT_ENTRIES {
        rig.write(ann.connection, &send("bob", &id.to_string()));
        rig.report(&bob, &ann, &id.to_string(), "read");
    }
    rig.restart(1000);
    let ann = rig.current("ann");
    assert_eq!(rig.broker.statuses().count(), RECENT_ENTRIES + 1);
    let states = ["unread", "0", "1", "10000"].map(|id| rig.state(&ann, id));
    assert_eq!(states, ["held", "NOT_FOUND", "read", "read"]);
}

#[test]
fn a_recipient_that_takes_everything_from_its_socket_and_reads_nothing_is_sent_only_so_much() {
    let (mut rig, [ann, bob]) = two();
    let text = "x".repeat(MIB);
    let large = |id: usize| {
        send("bob", &id.to_string())
            .to_string()
            .replace("hi", &text)
    };
    let mut accepted = 0;
    while rig.write(ann.connection, &large(accepted)) == Flow::Next {
        rig.write_out(bob.connection, MIB);
        accepted += 1;
        assert!(accepted <= 40, "more than 40 MiB are kept");
    }
    rig.clock += STALL_MS;
    assert!(
        rig.outcome(&ann, &large(accepted))
            .contains("is not reading")
    );
    assert_eq!(rig.broker.statuses().count(), accepted);
    rig.report(&bob, &ann, "0", "read");
    assert_eq!(rig.outcome(&ann, &large(accepted)), "delivered");
}

#[test]
fn notices_that_nobody_reads_are_bounded() {
    let mut rig = Rig::with_settings(Settings {
        mail_bytes: 10_000,
        ..Default::default()
    });
    let ann = rig.current("ann");
    let bob = rig.current("bob");
    for id in (0..100).map(|id| id.to_string()) {
        rig.post(
            &ann,
            &with(send("bob", &id), json!({"/message/expiresInMs": 1})),
        );
        rig.pass(1);
        rig.report(&bob, &ann, &id, "dropped");
    }
    assert_eq!(rig.state(&ann, "99"), "expired");
    assert!(
        (1..50).contains(&rig.stored.mail.len()),
        "{}",
        rig.stored.mail.len()
    );
}
