use serde_json::json;

use super::harness::{Peer, Rig, send};
use crate::broker::Flow;
use crate::broker::connections::{MAX_UNREAD_BYTES, STALL_MS};
use crate::testing::at;
use crate::wire::{LimitError, MIB};

fn large(id: &str, bytes: usize) -> String {
    send("bob", id)
        .to_string()
        .replace("hi", &"x".repeat(bytes))
}

/// A rig in which `ann` and `cy` wait for room at `bob`, who had been idle for long.
fn queueing() -> (Rig, [Peer; 3]) {
    let mut rig = Rig::new();
    let [ann, cy, bob] = ["ann", "cy", "bob"].map(|name| rig.join(name, "g"));
    rig.clock = 5000;
    rig.write(ann.connection, &large("first", MAX_UNREAD_BYTES));
    for sender in [&ann, &cy] {
        assert_eq!(
            rig.write(sender.connection, &send("bob", "m")),
            Flow::Wait(Some(5000 + STALL_MS))
        );
    }
    while rig.broker.poll_ready().is_some() {}
    (rig, [ann, cy, bob])
}

#[test]
fn each_sender_that_waited_gets_one_turn() {
    let (mut rig, [ann, cy, bob]) = queueing();
    rig.write_out(bob.connection, MIB);
    assert_eq!(
        rig.outcome(&ann, &large("fills it again", MIB)),
        "delivered"
    );
    assert_eq!(rig.outcome(&cy, &send("bob", "m")), "delivered");
    assert_eq!(
        rig.write(cy.connection, &send("bob", "n")),
        Flow::Wait(Some(5000 + STALL_MS))
    );
}

#[test]
fn the_recipients_departure_wakes_the_senders_that_are_still_there() {
    let (mut rig, [ann, cy, bob]) = queueing();
    rig.drop(&cy);
    while rig.broker.poll_ready().is_some() {}
    let stranger = rig.join("stranger", "h");
    rig.broker.handle_end(bob.connection, at(rig.clock));
    rig.read(stranger.connection);
    assert!(
        std::iter::from_fn(|| rig.broker.poll_ready())
            .any(|connection| connection == ann.connection)
    );
    // What was not written to him has filled his mailbox.
    let outcome = rig.outcome(&ann, &send("bob", "m"));
    assert!(outcome.contains("its mailbox would pass"), "{outcome}");
}

#[test]
fn a_session_that_does_not_read_its_answers_waits_until_it_does() {
    let mut rig = Rig::new();
    let ann = rig.join("ann", "g");
    rig.set_model(&ann, &"x".repeat(MIB / 2));
    let list = json!({"type": "list", "requestId": "r"});
    let fill = |rig: &mut Rig| {
        (0..100)
            .take_while(|_| rig.write(ann.connection, &list) == Flow::Next)
            .count()
    };
    assert_eq!(fill(&mut rig), 16);
    for _ in 0..3 {
        while let bytes @ 1.. = rig.broker.output(ann.connection).len() {
            rig.broker.handle_written(ann.connection, bytes, at(0));
        }
        assert_eq!(fill(&mut rig), 16);
    }
}

#[test]
fn what_a_session_has_read_stops_counting_while_messages_keep_its_queue_full() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let (model, list) = (
        "x".repeat(MIB / 2),
        json!({"type": "list", "requestId": "r"}),
    );
    rig.write(ann.connection, &large("backlog", 9 * MIB));
    let mut unread = 9 * MIB;
    for round in 0..24 {
        rig.set_model(&ann, &model);
        assert_eq!(
            rig.write(bob.connection, &list),
            Flow::Next,
            "round {round}"
        );
        rig.write(ann.connection, &large(&round.to_string(), 3 * MIB / 2));
        // The broadcast, the listing and the message each carry the model too.
        unread += 3 * MIB;
        while unread > 9 * MIB {
            let bytes = rig
                .broker
                .output(bob.connection)
                .len()
                .min(unread - 9 * MIB);
            assert_ne!(bytes, 0);
            rig.broker.handle_written(bob.connection, bytes, at(0));
            unread -= bytes;
        }
    }
    while let bytes @ 1.. = rig.broker.output(bob.connection).len() {
        rig.broker.handle_written(bob.connection, bytes, at(0));
        unread = unread.saturating_sub(bytes);
    }
    assert_eq!(unread, 0, "broadcasts were dropped");
}

#[test]
fn a_frame_that_is_too_large_is_refused_in_a_form_that_the_client_takes() {
    let mut rig = Rig::new();
    for (connection, kind) in [
        (rig.join("ann", "g").connection, "error"),
        (rig.broker.open(), "registration_failed"),
    ] {
        let excess = LimitError::check_size("Frame", 2, 1).unwrap_err();
        assert_eq!(
            rig.broker.handle_oversized(connection, excess, at(0)),
            Flow::Close
        );
        assert_eq!(rig.read(connection)[0]["type"], kind);
    }
}

#[test]
fn a_sender_that_was_refused_waits_no_longer() {
    let (mut rig, [ann, _, bob]) = queueing();
    rig.clock += STALL_MS;
    assert!(
        rig.outcome(&ann, &send("bob", "m"))
            .contains("is not reading")
    );
    rig.drop(&ann);
    assert_eq!(rig.inbox(&bob), ["first"]);
}
