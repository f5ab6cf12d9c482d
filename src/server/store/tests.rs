use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::broker::tests::harness::{Disk, Rig, registration, send, with};
use crate::broker::{Broker, Settings};
use crate::testing::{at, ids};

/// Written by the first release, which had no `states` table. Never write it again.
const FORMAT_1: &[u8] = include_bytes!("format-1.db");

fn place(bytes: &[u8]) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("mail.db");
    fs::write(&path, bytes).unwrap();
    (dir, path)
}

/// Has `ann` send `bob`, who is away, one message that he collects and two that stay held.
fn write_sample(path: &Path) {
    let mut rig = Rig::with_settings(Settings {
        mail_ms: Some(60 * 60 * 1000),
        ..Settings::default()
    });
    rig.disk = Disk::Hangs;
    let (store, mut outcomes) = Store::start(path.into(), false, || true).unwrap();
    let ann = rig.join("ann", "g");
    let mut commit = |rig: &mut Rig| {
        while let Some(writes) = rig.broker.take_writes() {
            store.submit(writes);
            rig.broker
                .handle_stored(outcomes.blocking_recv().unwrap(), at(0));
        }
    };
    for ids in [&["collected"][..], &["first", "second é"]] {
        let bob = rig.join("bob", "g");
        commit(&mut rig);
        rig.read(bob.connection);
        rig.drop(&bob);
        for id in ids {
            rig.write(ann.connection, &send("bob", id));
            commit(&mut rig);
        }
    }
    store.finish();
}

fn check_sample(path: &Path) {
    let mut rig = Rig {
        broker: Broker::new(Settings::default(), load(path, at(0)), ids(1), at(0)),
        ..Rig::new()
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
        let (store, mut outcomes) = Store::start(path.clone(), false, || true).unwrap();
        store.submit(vec![Write::Forget("id".into())]);
        assert!(outcomes.blocking_recv().unwrap().is_err());
        store.finish();
        assert!(fs::read(&path).unwrap() == bytes, "{cause}");
    }
}

#[test]
fn a_store_whose_broker_was_killed_while_creating_it_is_used() {
    let (dir, unfinished) = place(b"");
    let db = Connection::open(&unfinished).unwrap();
    let create = "PRAGMA auto_vacuum = FULL; BEGIN; CREATE TABLE unfinished (x)";
    db.execute_batch(create).unwrap();
    db.cache_flush().unwrap();
    let path = dir.path().join("killed.db");
    fs::copy(&unfinished, &path).unwrap();
    let journal = |path: &Path| path.with_extension("db-journal");
    fs::copy(journal(&unfinished), journal(&path)).unwrap();
    let read_only = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    assert!(read_only.table_exists(None, "letters").is_err());

    write_sample(&path);
    check_sample(&path);
}

#[test]
fn a_bad_row_costs_only_itself() {
    let cases = [
        (
            "UPDATE letters SET message = '{' WHERE message LIKE '%first%'",
            &["second é"][..],
            1,
        ),
        (
            "UPDATE letters SET key = 7 WHERE message LIKE '%first%'",
            &["second é"],
            1,
        ),
        (
            "UPDATE states SET state = '[' WHERE state LIKE '%first%'",
            &["first", "second é"],
            0,
        ),
    ];
    for (damage, expected, notices) in cases {
        let (_dir, path) = place(b"");
        write_sample(&path);
        assert_eq!(Connection::open(&path).unwrap().execute(damage, []), Ok(1));
        let mut rig = Rig {
            broker: Broker::new(Settings::default(), load(&path, at(0)), ids(1), at(0)),
            ..Rig::new()
        };
        assert_eq!(rig.arrive(&registration("bob", "g")), expected, "{damage}");
        assert_eq!(
            rig.arrive(&registration("ann", "g")).len(),
            notices,
            "{damage}"
        );
    }
}

#[test]
fn a_store_of_format_1_is_written_on_and_stays_readable_for_its_release() {
    let (_dir, path) = place(FORMAT_1);
    let before = load(&path, at(0)).unwrap();
    let (store, mut outcomes) = Store::start(path.clone(), true, || true).unwrap();
    store.submit(vec![Write::DeleteMail(before.mail[0].dedup_key.key)]);
    assert_eq!(outcomes.blocking_recv(), Some(Ok(())));
    store.finish();
    let after = load(&path, at(0)).unwrap();
    assert_eq!(after.mail, before.mail[1..]);
    assert_eq!(after.mailboxes, before.mailboxes);
    let db = Connection::open(&path).unwrap();
    assert_eq!(
        db.pragma_query_value(None, "user_version", |row| row.get(0)),
        Ok(1)
    );
}
