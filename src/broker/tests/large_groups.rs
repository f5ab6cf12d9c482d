use serde_json::{Value, json};

use super::harness::{Peer, Rig, send};
use super::steps::NONE;
use crate::testing::at;
use crate::wire::MIB;

/// Three sessions of a group of this size, which have read all there is.
fn large_group(size: usize) -> (Rig, [Peer; 3]) {
    let mut rig = Rig::new();
    (3..size).for_each(|number| _ = rig.join(&number.to_string(), "g"));
    let peers = ["ann", "bob", "cy"].map(|name| rig.join(name, "g"));
    rig.pass(1000);
    peers.iter().for_each(|peer| _ = rig.read(peer.connection));
    while rig.broker.poll_ready().is_some() {}
    (rig, peers)
}

/// The statuses and the ids of the messages that a peer has received since it last read.
fn news(rig: &mut Rig, peer: &Peer) -> Vec<String> {
    let word = |it: &Value| {
        it["session"]["status"]
            .as_str()
            .or(it["message"]["id"].as_str())
            .map(String::from)
    };
    rig.read(peer.connection).iter().filter_map(word).collect()
}

#[test]
fn broadcasts_gather_for_a_moment_only_in_a_large_group() {
    for (size, at_once, later) in [(64, vec!["1"], vec![]), (65, vec![], vec!["1"])] {
        let (mut rig, [ann, bob, _]) = large_group(size);
        rig.set_status(&ann, "1");
        rig.pass(24);
        rig.broker.handle_timeout(at(rig.clock));
        assert_eq!(news(&mut rig, &bob), at_once);
        rig.pass(1);
        assert!(
            std::iter::from_fn(|| rig.broker.poll_ready())
                .any(|connection| connection == bob.connection)
        );
        assert_eq!(news(&mut rig, &bob), later);
    }
}

#[test]
fn each_listener_of_a_large_group_gets_its_own_broadcasts_once_and_in_order_with_its_messages() {
    let (mut rig, [ann, bob, cy]) = large_group(65);
    for (peer, status) in [(&ann, "1"), (&bob, "2"), (&ann, "3")] {
        rig.set_status(peer, status);
    }
    rig.write(ann.connection, &send("cy", "m"));
    for (peer, status) in [(&ann, "4"), (&ann, "5")] {
        rig.set_status(peer, status);
    }
    rig.pass(25);
    assert_eq!(news(&mut rig, &ann), ["2"]);
    assert_eq!(news(&mut rig, &bob), ["1", "3", "4", "5"]);
    assert_eq!(news(&mut rig, &cy), ["1", "2", "3", "m", "4", "5"]);
}

#[test]
fn a_new_connection_does_not_inherit_what_had_gathered_for_a_closed_one() {
    let (mut rig, [ann, bob, _]) = large_group(66);
    rig.set_status(&ann, "1");
    rig.drop(&bob);
    let stranger = rig.join("stranger", "h");
    assert_eq!(stranger.connection.index(), bob.connection.index());
    assert_ne!(stranger.connection.index(), ann.connection.index());
    rig.pass(25);
    assert_eq!(rig.read(stranger.connection), NONE);
}

#[test]
fn unread_broadcasts_are_bounded_in_a_large_group_too() {
    let (mut rig, [ann, bob, _]) = large_group(65);
    let update = json!({"type": "presence", "model": "x".repeat(MIB / 2)}).to_string();
    for (updates, expected) in [(12, 8), (1, 1)] {
        (0..updates).for_each(|_| _ = rig.write(ann.connection, &update));
        rig.pass(25);
        assert_eq!(rig.read(bob.connection).len(), expected);
    }
}

#[test]
fn a_burst_of_broadcasts_does_not_wait() {
    let (mut rig, [ann, bob, _]) = large_group(65);
    let model = "x".repeat(50_000);
    for expected in [0, 0, 3] {
        rig.set_model(&ann, &model);
        assert_eq!(rig.read(bob.connection).len(), expected);
    }
}
