//! What becomes of messages, and in which order they arrive.

use super::fixtures::{CONNECTED, RELEASED_BATCH, relay};
use super::world::{BOX, LAPTOP, Power, World};
use crate::bridge::input::{HeldBatch, JetStreamError, Relay, ServerState};
use crate::bridge::names::Subjects;

fn to_bob(text: &str) -> Relay {
    relay("bob@box", text)
}

fn ask_bob(text: &str) -> Relay {
    Relay {
        is_ask: true,
        ..to_bob(text)
    }
}

#[test]
fn each_message_gets_the_remote_brokers_outcome() {
    let mut world = World::pair();
    world.send([
        to_bob("1"),
        relay("nobody@box", "2"),
        relay("bob@laptop", "3"),
        ask_bob("4"),
    ]);
    let outcomes = ["1", "2", "3", "4"].map(|ticket| world.hosts[LAPTOP].outcome(ticket));
    assert_eq!(
        outcomes,
        ["DELIVERED", "NOT_FOUND", "NOT_FOUND", "DELIVERED"]
    );
    assert_eq!(world.hosts[BOX].received, ["1", "4"]);
}

#[test]
fn a_lost_answer_repeats_its_batch_before_any_later_message() {
    let mut world = World::pair();
    world.answers_to_lose = 1;
    world.send([to_bob("1")]);
    world.send([to_bob("2")]);
    world.pass(1999);
    assert_eq!(world.hosts[BOX].received, ["1"]);
    world.pass(1);
    assert_eq!(world.hosts[LAPTOP].outcome("1"), "QUEUED");
    assert_eq!(world.hosts[LAPTOP].outcome("2"), "QUEUED");
    world.send([to_bob("3")]);
    assert_eq!(world.hosts[BOX].received, ["1", "1", "2", "3"]);
}

#[test]
fn an_ask_whose_answer_is_lost_is_unconfirmed() {
    let mut world = World::pair();
    world.answers_to_lose = 1;
    world.send([ask_bob("1")]);
    world.pass(2000);
    assert_eq!(world.hosts[LAPTOP].outcome("1"), "UNCONFIRMED");
    assert!(world.stream.is_empty());
}

#[test]
fn an_ask_is_retried_for_a_machine_that_reconnects_and_nothing_passes_it() {
    let mut world = World::pair();
    world.hosts[BOX].power = Power::Off;
    world.send([ask_bob("1"), to_bob("2")]);
    world.send([to_bob("3")]);
    world.pass(1000);
    world.hosts[BOX].power = Power::On;
    world.pass(100);
    assert_eq!(world.hosts[BOX].received, ["1", "2", "3"]);
}

#[test]
fn only_plain_messages_to_known_names_are_held() {
    let mut world = World::pair();
    world.hosts[BOX].power = Power::Off;
    let to_stranger = Relay {
        is_known: false,
        ..relay("eve@box", "3")
    };
    world.send([ask_bob("1"), to_bob("2"), to_stranger]);
    world.pass(2000);
    let outcomes = ["1", "2", "3"].map(|ticket| world.hosts[LAPTOP].outcome(ticket));
    assert_eq!(outcomes, ["UNREACHABLE", "QUEUED", "NOT_FOUND"]);
}

#[test]
fn a_live_batch_never_passes_a_held_one() {
    let mut world = World::pair();
    world.send([to_bob("1")]);
    world.hosts[BOX].power = Power::Off;
    world.send([to_bob("2")]);
    world.hosts[BOX].power = Power::On;
    world.is_stream_unreadable = true;
    world.send([to_bob("3")]);
    assert_eq!(world.hosts[LAPTOP].outcome("3"), "QUEUED");
    world.is_stream_unreadable = false;
    world.send([to_bob("4")]);
    assert_eq!(world.hosts[BOX].received, ["1", "2", "3", "4"]);
    assert!(world.stream.is_empty());
}

#[test]
fn a_sleeping_machine_costs_a_backlog_one_wait_and_ignores_overtaken_requests() {
    let mut world = World::pair();
    world.hosts[BOX].power = Power::Asleep;
    let texts: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    world.send(texts.iter().map(|text| to_bob(text)));
    world.pass(2000);
    assert_eq!(world.hosts[LAPTOP].outcome("999"), "QUEUED");
    world.hosts[BOX].power = Power::On;
    world.pass(0);
    assert_eq!(world.hosts[BOX].received, texts);
}

#[test]
fn what_was_given_up_while_a_machine_slept_never_arrives_whatever_its_clock() {
    for clock_lead in [0, 3_600_000, -3_600_000] {
        let mut world = World::pair();
        world.hosts[BOX].clock_lead = clock_lead;
        world.send([to_bob("before")]);
        world.pass(100);
        assert_eq!(world.hosts[LAPTOP].outcome("before"), "DELIVERED");

        world.hosts[BOX].power = Power::Asleep;
        let mut ask = to_bob("deploy");
        ask.is_ask = true;
        world.send([ask]);
        world.pass(5000);
        assert_eq!(world.hosts[LAPTOP].outcome("deploy"), "UNCONFIRMED");
        world.hosts[BOX].power = Power::On;
        world.pass(100);
        world.send([to_bob("after")]);
        assert_eq!(world.hosts[BOX].received, ["before", "after"]);
    }
}

#[test]
fn a_held_message_that_is_refused_comes_back_as_a_reply() {
    let mut world = World::pair();
    world.hosts[BOX].power = Power::Off;
    world.send([to_bob("1")]);
    world.hosts[BOX].sessions.clear();
    world.hosts[BOX].power = Power::On;
    world.pass(2000);
    assert_eq!(world.hosts[LAPTOP].received, ["refused-1"]);
    assert!(world.stream.is_empty());
}

#[test]
fn a_message_that_jetstream_cannot_hold_is_given_up() {
    for (error, time, outcome) in [
        (JetStreamError::Absent, 2000, "UNREACHABLE"),
        (JetStreamError::Refused("full".into()), 6000, "UNREACHABLE"),
        (
            JetStreamError::Silent("timed out".into()),
            6000,
            "UNCONFIRMED",
        ),
    ] {
        let mut world = World::pair();
        world.hosts[BOX].power = Power::Off;
        world.hold_error = Some(error);
        world.send([to_bob("1")]);
        world.pass(time - 1);
        assert_eq!(world.hosts[LAPTOP].outcome("1"), "PENDING");
        world.pass(1);
        assert_eq!(world.hosts[LAPTOP].outcome("1"), outcome);
    }
}

#[test]
fn a_message_waits_six_seconds_for_the_server() {
    let mut world = World::pair();
    let down = ServerState {
        is_connected: false,
        ..CONNECTED
    };
    world.hosts[LAPTOP].bridge.handle_server(down);
    world.send([to_bob("1")]);
    world.pass(3000);
    world.send([to_bob("2")]);
    world.pass(3000);
    assert_eq!(world.hosts[LAPTOP].outcome("1"), "UNREACHABLE");
    assert_eq!(world.hosts[LAPTOP].status, "reconnecting to hub:4222");
    world.hosts[LAPTOP].bridge.handle_server(CONNECTED);
    world.pass(2000);
    assert_eq!(world.hosts[BOX].received, ["2"]);
}

#[test]
fn a_released_batch_is_delivered_and_garbage_before_it_is_deleted() {
    let mut world = World::pair();
    for (sequence, payload) in [(1, "garbage"), (2, RELEASED_BATCH)] {
        world.stream.push(HeldBatch {
            subject: Subjects::new("default", "laptop").held_for("box"),
            sequence,
            payload: payload.into(),
        });
    }
    world.pass(2000);
    assert_eq!(world.hosts[BOX].received.len(), 1);
    assert!(world.stream.is_empty());
}
