//! What flows, and what waits, while the stream is unavailable.

use super::fixtures::{RELEASED_BATCH, relay};
use super::world::{BOX, LAPTOP, Power, World};
use crate::bridge::input::JetStreamError;
use crate::bridge::names::Subjects;
use crate::testing::at;

/// Sends to bob, and returns the outcome.
fn send(world: &mut World, text: &str) -> String {
    world.send([relay("bob@box", text)]);
    while world.hosts[LAPTOP].outcome(text) == "PENDING" {
        world.pass(100);
    }
    world.hosts[LAPTOP].outcome(text).into()
}

/// Sends to bob while his machine is off.
fn send_in_outage(world: &mut World, text: &str) -> String {
    world.hosts[BOX].power = Power::Off;
    let outcome = send(world, text);
    world.hosts[BOX].power = Power::On;
    outcome
}

fn break_stream(world: &mut World) {
    world.is_stream_unreadable = true;
    world.hold_error = Some(JetStreamError::Refused("no leader".into()));
}

#[test]
fn live_messages_flow_from_a_sender_that_has_held_nothing() {
    let mut world = World::pair();
    break_stream(&mut world);
    assert_eq!(send_in_outage(&mut world, "1"), "UNREACHABLE");
    assert_eq!(send(&mut world, "2"), "DELIVERED");
}

#[test]
fn live_messages_flow_once_all_that_was_held_has_arrived() {
    let mut world = World::pair();
    assert_eq!(send_in_outage(&mut world, "1"), "QUEUED");
    world.pass(2000);
    break_stream(&mut world);
    assert_eq!(send(&mut world, "2"), "DELIVERED");
    assert_eq!(world.hosts[BOX].received, ["1", "2"]);
}

#[test]
fn no_live_message_passes_one_that_is_held_or_may_be() {
    for (error, outcome) in [
        (None, "QUEUED"),
        (
            Some(JetStreamError::Silent("timed out".into())),
            "UNCONFIRMED",
        ),
    ] {
        let mut world = World::pair();
        world.hold_error = error;
        assert_eq!(send_in_outage(&mut world, "1"), outcome);
        break_stream(&mut world);
        assert_eq!(send(&mut world, "2"), "UNREACHABLE");
        assert!(world.hosts[BOX].received.is_empty());
    }
}

#[test]
fn no_live_message_passes_one_in_a_stream_that_its_recipient_has_yet_to_find() {
    let mut world = World::pair();
    world.is_stream_out_of_sight = true;
    assert_eq!(send_in_outage(&mut world, "1"), "QUEUED");
    assert_eq!(send(&mut world, "2"), "QUEUED");
    world.is_stream_out_of_sight = false;
    assert_eq!(send(&mut world, "3"), "DELIVERED");
    assert_eq!(world.hosts[BOX].received, ["1", "2", "3"]);
}

#[test]
fn a_released_link_is_declined_because_it_does_not_say_what_it_has_held() {
    let mut world = World::pair();
    let subject = Subjects::new("default", "old").live_to("box");
    let batch = RELEASED_BATCH.replace(r#""check":false"#, r#""check":true"#);
    for (is_unreadable, received) in [(true, 0), (false, 1)] {
        world.is_stream_unreadable = is_unreadable;
        let bridge = &mut world.hosts[BOX].bridge;
        bridge.handle_batch(&subject, batch.as_bytes(), None, at(0));
        world.pass(0);
        assert_eq!(world.hosts[BOX].received.len(), received);
    }
}

#[test]
fn a_batch_that_could_not_be_deleted_is_not_delivered_again() {
    let mut world = World::pair();
    assert_eq!(send_in_outage(&mut world, "1"), "QUEUED");
    world.is_stream_read_only = true;
    assert_eq!(send(&mut world, "2"), "DELIVERED");
    world.is_stream_read_only = false;
    world.pass(2000);
    assert_eq!(world.hosts[BOX].received, ["1", "2"]);
    assert!(world.stream.is_empty());
}

#[test]
fn a_consumer_takes_the_place_of_polling() {
    let mut world = World::default();
    world.has_consumers = true;
    world.start("laptop", "alice");
    world.start("box", "bob");
    world.pass(30_000);
    assert_eq!(world.hosts[BOX].fetches, 1);
    assert_eq!(send_in_outage(&mut world, "1"), "QUEUED");
    world.pass(0);
    assert_eq!(world.hosts[BOX].received, ["1"]);
}
