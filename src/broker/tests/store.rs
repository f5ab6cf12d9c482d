use serde_json::json;

use super::harness::{Disk, Rig, registration, send, with};
use super::steps::NONE;
use crate::broker::{Broker, Settings};
use crate::error::Code;
use crate::testing::{at, ids};

#[test]
fn a_message_that_is_read_at_once_never_has_its_body_in_the_store() {
    let mut rig = Rig::new();
    let [ann, bob] = ["ann", "bob"].map(|name| rig.current(name));
    for id in ["read", "unread"] {
        rig.post(&ann, &send("bob", id));
    }
    rig.pass(100);
    assert_eq!(rig.stored.mail.len(), 0);
    rig.report(&bob, &ann, "read", "read");
    rig.pass(100);
    assert_eq!(rig.stored.mail.len(), 1);
    rig.crash();
    assert_eq!(rig.arrive(&registration("bob", "g")), ["unread"]);
}

#[test]
fn mail_that_the_store_has_failed_to_take_says_so_and_keeps_the_broker_running() {
    let mut rig = Rig::new();
    let [ann, bob] = ["ann", "bob"].map(|name| rig.current(name));
    rig.disk = Disk::IsFull;
    rig.post(&ann, &send("bob", "m"));
    rig.drop(&bob);
    rig.pass(5000);
    let reason = rig.call(&ann, "status", "m")["reason"].take();
    assert_eq!(
        reason,
        "It is only in the broker's memory. the disk is full"
    );
    rig.drop(&ann);
    assert_eq!(rig.broker.idle_deadline(), None);

    rig.disk = Disk::Works;
    rig.pass(1000);
    assert!(rig.broker.idle_deadline().is_some());
    rig.crash();
    assert_eq!(rig.arrive(&registration("bob", "g")), ["m"]);
}

#[test]
fn a_cancellation_that_cannot_be_stored_is_not_called_done() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    rig.visit("bob", "/");
    rig.post(&ann, &send("bob", "m"));
    rig.disk = Disk::IsFull;
    assert_eq!(rig.call(&ann, "cancel", "m")["code"], "MAIL_FAILED");
    rig.disk = Disk::Works;
    rig.pass(1000);
    rig.crash();
    assert_eq!(rig.arrive(&registration("bob", "g")), NONE);
}

#[test]
fn a_store_that_cannot_be_read_does_not_look_empty() {
    let problem = Code::MailFailed.error("Cannot read mail.db");
    let mut rig = Rig {
        broker: Broker::new(Settings::default(), Err(problem), ids(0), at(0)),
        disk: Disk::IsFull,
        ..Rig::new()
    };
    let bot = rig.native("bot", json!({"desk": "g", "states": true}));
    let fetch = json!({"type": "take", "requestId": "1", "bytes": 1});
    assert_eq!(
        rig.request(bot.connection, &fetch)["problem"],
        "Cannot read mail.db"
    );
    let unfinished = json!({"type": "status", "requestId": "2"});
    assert_eq!(
        rig.request(bot.connection, &unfinished)["code"],
        "MAIL_FAILED"
    );
}

#[test]
fn a_message_is_called_delivered_only_once_a_socket_or_the_store_has_it() {
    let mut rig = Rig::new();
    let [ann, bob] = ["ann", "bob"].map(|name| rig.current(name));
    rig.read(ann.connection);
    let answers = |rig: &mut Rig| -> Vec<_> {
        let frames = rig.take_output(ann.connection).into_iter();
        frames.map(|frame| frame["messageId"].clone()).collect()
    };
    let numbered = |id, seq| with(send("bob", id), json!({"/attemptId": seq}));

    rig.write(ann.connection, &numbered("written", "1"));
    assert_eq!(answers(&mut rig), NONE);
    rig.take_output(bob.connection);
    assert_eq!(answers(&mut rig), ["written"]);

    rig.write(ann.connection, &numbered("stored", "2"));
    rig.clock += 200;
    rig.broker.handle_timeout(at(rig.clock));
    assert_eq!(answers(&mut rig), NONE);
    rig.commit();
    assert_eq!(answers(&mut rig), ["stored"]);
}
