//! Machines that come and go, and cycles across them.

use super::fixtures::{RELEASED_ROSTER, blocking_ask, relay, session};
use super::world::{BOX, CLOUD, LAPTOP, Power, World};
use crate::bridge::input::Relay;
use crate::bridge::names::Subjects;
use crate::error::Code;

/// The host's session starts to wait for the session with this proxy session.
fn wait(world: &mut World, host: usize, proxy_id: &str, message_id: &str) {
    let host = &mut world.hosts[host];
    host.sessions[0]
        .asks
        .push(blocking_ask(proxy_id, message_id));
    host.bridge.handle_change();
    world.pass(0);
}

#[test]
fn machines_meet_without_waiting_for_a_beat() {
    let world = World::pair();
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box"]);
    assert_eq!(world.hosts[BOX].proxy_names(), ["alice@laptop"]);
    assert_eq!(
        world.hosts[BOX].status,
        "connected to hub:4222, 1 other machine"
    );
}

#[test]
fn a_silent_machine_drops_off_and_asks_to_it_end() {
    let mut world = World::pair();
    wait(&mut world, LAPTOP, "bob-id+0123abcd@box", "m");
    world.hosts[BOX].power = Power::Asleep;
    world.pass(8000);
    assert!(world.hosts[LAPTOP].ended_asks.is_empty());
    world.pass(1000);
    let reason = "Session \"asked\" cannot answer. The machine \"box\" has dropped off: nothing has been heard from it for 8 s";
    assert_eq!(
        world.hosts[LAPTOP].ended_asks,
        [Code::RecipientLeft.error(reason)]
    );
    world.pass(1000);
    assert!(world.hosts[LAPTOP].proxy_names().is_empty());
    world.hosts[BOX].power = Power::On;
    world.pass(0);
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box"]);
}

#[test]
fn a_goodbye_ends_asks_at_once() {
    let mut world = World::pair();
    wait(&mut world, LAPTOP, "bob-id+0123abcd@box", "m");
    world.hosts[BOX].bridge.handle_stop();
    world.pass(0);
    let reason = world.hosts[LAPTOP].ended_asks[0].to_string();
    assert!(reason.ends_with("its link was stopped"));
}

#[test]
fn of_two_with_one_name_the_later_gives_up() {
    let mut world = World::pair();
    world.start("box", "eve");
    world.pass(2000);
    assert_eq!(world.hosts[BOX].failure, None);
    assert_eq!(world.hosts[2].failure.as_ref().unwrap().code, Code::IdInUse);
}

#[test]
fn a_cycle_over_three_machines_costs_one_ask() {
    let mut world = World::pair();
    world.start("cloud", "carol");
    wait(&mut world, LAPTOP, "bob-id+0123abcd@box", "a");
    wait(&mut world, BOX, "carol-id+0123abcd@cloud", "z");
    wait(&mut world, CLOUD, "alice-id+0123abcd@laptop", "m");
    world.pass(3000);
    let reason = "Deadlock: bob@box → carol@cloud → alice@laptop → bob@box each wait for the next. \
                  Answer \"alice@laptop\" first, or send a plain message.";
    assert_eq!(world.hosts[BOX].ended_asks, [Code::Deadlock.error(reason)]);
    world.pass(10_000);
    assert!(world.hosts[LAPTOP].ended_asks.is_empty() && world.hosts[CLOUD].ended_asks.is_empty());
}

#[test]
fn a_cycle_is_found_though_the_broker_reports_no_wait() {
    let mut world = World::pair();
    wait(&mut world, BOX, "alice-id+0123abcd@laptop", "a");
    world.pass(5000);
    let ask = blocking_ask("bob-id+0123abcd@box", "z");
    world.hosts[LAPTOP].sessions[0].asks.push(ask);
    world.send([Relay {
        is_ask: true,
        ..relay("bob@box", "z")
    }]);
    world.pass(3000);
    assert_eq!(world.hosts[LAPTOP].ended_asks[0].code, Code::Deadlock);
}

#[test]
fn a_wait_whose_end_was_missed_makes_no_cycle() {
    let mut world = World::pair();
    wait(&mut world, BOX, "alice-id+0123abcd@laptop", "a");
    world.hosts[LAPTOP].power = Power::Off;
    world.hosts[BOX].sessions[0].asks.clear();
    world.pass(1000);
    world.hosts[LAPTOP].power = Power::On;
    wait(&mut world, LAPTOP, "bob-id+0123abcd@box", "z");
    world.pass(10_000);
    assert!(world.hosts[LAPTOP].ended_asks.is_empty());
}

#[test]
fn at_rest_nothing_is_listed_and_no_session_is_sent() {
    let mut world = World::pair();
    world.rosters.clear();
    world.hosts[BOX].listings = 0;
    world.pass(29_000);
    assert_eq!(world.hosts[BOX].listings, 0);
    assert_eq!(world.rosters.len(), 2 * 14);
    let mut updates = world.rosters.iter();
    assert!(updates.all(|update| update.sessions.is_none() && update.changes.is_none()));
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box"]);
}

#[test]
fn a_change_that_was_missed_is_repaired_at_the_next_beat() {
    let mut world = World::pair();
    world.hosts[LAPTOP].power = Power::Off;
    world.hosts[BOX].sessions.push(session("carol"));
    world.hosts[BOX].bridge.handle_change();
    world.pass(0);
    world.hosts[LAPTOP].power = Power::On;
    world.pass(2000);
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box", "carol@box"]);
}

#[test]
fn whole_rosters_go_out_each_second_only_while_a_released_link_is_heard() {
    let mut world = World::pair();
    let whole_rosters_in = |world: &mut World, duration| {
        world.rosters.clear();
        world.pass(duration);
        let updates = world.rosters.iter();
        updates.filter(|update| update.sessions.is_some()).count()
    };
    let subject = Subjects::new("default", "old").own_roster();
    world.publish(&subject, RELEASED_ROSTER.as_bytes());
    assert_eq!(whole_rosters_in(&mut world, 0), 2);
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box", "alice@old"]);
    assert_eq!(whole_rosters_in(&mut world, 8000), 2 * 8);
    assert_eq!(whole_rosters_in(&mut world, 60_000), 0);
    assert_eq!(world.hosts[LAPTOP].proxy_names(), ["bob@box"]);
}
