use super::*;
use crate::testing::at;

fn filled(connections: &mut Connections, id: ConnectionId) {
    connections.push(id, "x".repeat(MAX_UNREAD_BYTES).as_str(), at(0));
}

fn drain(connections: &mut Connections, id: ConnectionId, now: Now) -> usize {
    let mut total = 0;
    while let bytes @ 1.. = connections.output(id).len() {
        connections.advance(id, bytes, now);
        total += bytes;
    }
    total
}

fn ready(connections: &mut Connections) -> Vec<ConnectionId> {
    std::iter::from_fn(|| connections.poll_ready()).collect()
}

#[test]
fn a_connection_with_output_is_ready_once() {
    let mut connections = Connections::default();
    let [quiet, busy] = [connections.open(), connections.open()];
    connections.push(busy, "one", at(0));
    connections.push(busy, "two", at(0));
    assert_eq!(ready(&mut connections), [busy]);
    assert_eq!(connections.output(quiet), b"");
    assert_eq!(
        connections.output(busy),
        b"\0\0\0\x05\"one\"\0\0\0\x05\"two\""
    );
}

#[test]
fn a_sender_waits_for_a_full_connection_and_is_woken_when_that_reads() {
    let mut connections = Connections::default();
    let [sender, recipient] = [connections.open(), connections.open()];
    filled(&mut connections, recipient);
    ready(&mut connections);
    let wait = Flow::Wait(Some(STALL_MS));
    assert_eq!(
        connections.room(sender, recipient, 0, at(1)),
        Room::Soon(wait)
    );
    assert_eq!(connections.must_wait(sender, at(2)), Some(wait));

    drain(&mut connections, recipient, at(3));
    assert_eq!(ready(&mut connections), [sender]);
    assert_eq!(connections.must_wait(sender, at(3)), None);
    assert_eq!(connections.room(sender, recipient, 0, at(3)), Room::Free);
}

#[test]
fn a_full_connection_that_reads_nothing_has_stalled() {
    let mut connections = Connections::default();
    let [sender, recipient] = [connections.open(), connections.open()];
    filled(&mut connections, recipient);
    assert_eq!(
        connections.room(sender, recipient, 0, at(STALL_MS)),
        Room::Stalled
    );
}

#[test]
fn a_muted_connection_gets_messages_and_no_broadcasts() {
    let mut connections = Connections::default();
    let muted = connections.open();
    connections.mute(muted);
    connections.notify(muted, "broadcast", at(0));
    assert_eq!(drain(&mut connections, muted, at(0)), 0);
    let bytes = connections.push(muted, "message", at(0));
    assert_eq!(drain(&mut connections, muted, at(0)), bytes);
}

#[test]
fn a_message_does_not_overtake_a_broadcast_to_a_large_group() {
    let mut connections = Connections::default();
    let listener = connections.open();
    connections.broadcast(
        [listener].into_iter(),
        LARGE_GROUP + 1,
        &Json::of("first"),
        at(0),
    );
    assert_eq!(connections.output(listener), b"");
    connections.push(listener, "then", at(0));
    assert_eq!(
        connections.output(listener),
        b"\0\0\0\x07\"first\"\0\0\0\x06\"then\""
    );
}

#[test]
fn only_the_parked_connections_that_are_still_open_are_woken() {
    let mut connections = Connections::default();
    let [closed, parked] = [connections.open(), connections.open()];
    connections.park(closed, None);
    connections.park(parked, None);
    connections.release(closed);
    connections.open();
    connections.unpark();
    assert_eq!(ready(&mut connections), [parked]);
}
