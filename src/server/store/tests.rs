use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::broker::tests::harness::{Rig, registration, send, with};
use crate::broker::{Broker, Settings};
use crate::testing::{at, ids};

/// Written by [`write_sample`] when format 1 was the newest. Never write it again.
const FORMAT_1: &[u8] = include_bytes!("format-1.db");

fn place(bytes: &[u8]) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("mail.db");
    fs::write(&path, bytes).unwrap();
    (dir, path)
}

/// Has `ann` send `bob`, who is away, one message that he collects and two that stay held.
fn write_sample(path: &Path) {
    let mut rig = Rig::new();
    let (store, mut outcomes) = Store::start(path.into(), false).unwrap();
    let ann = rig.join("ann", "g");
    for ids in [&["collected"][..], &["first", "second é"]] {
        let bob = rig.join("bob", "g");
        rig.drop(&bob);
        for id in ids {
            rig.write(ann.connection, &send("bob", id));
            store.submit(rig.broker.take_writes());
            let (held, outcome) = outcomes.blocking_recv().unwrap();
            rig.broker.handle_stored(&held, outcome, at(0));
        }
    }
    store.finish();
}

fn check_sample(path: &Path) {
    let mut rig = Rig {
        broker: Broker::new(Settings::default(), load(path, at(0)), ids(1), at(0)),
        clock: 0,
    };
    let ann = rig.join("ann", "g");
    assert_eq!(rig.outcome(&ann, &send("bob", "collected")), "delivered");
    assert!(
        rig.outcome(&ann, &send("bob", "first"))
            .contains("is held for 60 minutes")
    );
    let changed = with(
        send("bob", "first"),
        json!({"/message/content/text": "other"}),
    );
    assert!(
        rig.outcome(&ann, &changed)
            .contains("different target or payload")
    );

    let bob = rig.broker.open();
    rig.write(bob, &registration("bob", "g"));
    let mail: Vec<_> = rig.read(bob)[1..]
        .iter()
        .map(|it| json!([it["from"]["name"], it["message"]]))
        .collect();
    assert_eq!(
        mail,
        ["first", "second é"].map(|id| json!(["ann", send("bob", id)["message"]]))
    );
}

#[test]
fn what_one_broker_stores_the_next_delivers() {
    let (_dir, path) = place(b"");
    write_sample(&path);
    check_sample(&path);
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let (_dir, path) = place(FORMAT_1);
    check_sample(&path);
}

#[test]
fn a_newer_or_damaged_store_is_refused_and_left_as_it_is() {
    let newer = [&FORMAT_1[..63], &[2], &FORMAT_1[64..]].concat();
    let torn = [&FORMAT_1[..8192], &vec![0xFF; FORMAT_1.len() - 8192]].concat();
    for (bytes, cause) in [
        (&newer[..], "format 2, from a newer"),
        (&torn, "mail.db: "),
        (&[7; 4096], "not a database"),
    ] {
        let (_dir, path) = place(bytes);
        assert!(
            load(&path, at(0)).unwrap_err().to_string().contains(cause),
            "{cause}"
        );
        let (store, mut outcomes) = Store::start(path.clone(), false).unwrap();
        store.submit(vec![Write::Forget("id".into())]);
        assert!(outcomes.blocking_recv().unwrap().1.is_err());
        store.finish();
        assert!(fs::read(&path).unwrap() == bytes, "{cause}");
    }
}
