//! Machines that come and go, and cycles across them.

use super::fixtures::blocking_ask;
use super::world::{BOX, CLOUD, LAPTOP, Power, World};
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
    world.pass(1000);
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
