use serde_json::json;

use super::*;
use crate::testing::at;
use crate::wire::json;
use crate::wire::write::Json;

fn row(name: &str, group: &str, details: serde_json::Value) -> Row {
    let mut record = json!({
        "id": format!("{name}-id"), "name": name, "group": group, "cwd": "/", "model": "m", "status": "idle",
        "pid": 1, "startedAt": 1, "lastActivity": 1, "listed": true,
    });
    for (key, value) in details.as_object().unwrap() {
        record[key] = value.clone();
    }
    let text = record.to_string();
    Row::read(&Json::of(json::parse(&text, |it| it.value()).unwrap())).unwrap()
}

fn agent(name: &str) -> Row {
    row(name, "default", json!({}))
}

/// The id of one of a named mailbox's consumers.
fn consumer_id(name: &str, process: u8) -> String {
    format!("{}{process:012}", &mailbox_id(name, "default")[..24])
}

fn consumer(name: &str, process: u8, is_listed: bool) -> Row {
    let details = json!({"id": consumer_id(name, process), "listed": is_listed});
    row(name, "default", details)
}

fn sender(name: &str, id: String) -> Sender {
    Sender {
        id,
        name: Some(name.into()),
        group: "default".into(),
        cwd: "/".into(),
        member: None,
        status: None,
    }
}

/// Our sessions as the other broker is shown them, when it has `host` in every group that it is asked for.
fn shown(rosters: &mut Rosters, ours: Vec<Row>, host: &[&str], time: Millis) -> Vec<String> {
    let listing = |group| (group, host.iter().copied().map(agent).collect());
    let host_rows = rosters.groups(&ours).into_iter().map(listing).collect();
    rosters.update(ours, host_rows, at(time));
    let peers = rosters.of(Broker::Ours).values().flatten().cloned();
    peers
        .map(|peer| format!("{} {}", peer.name.unwrap(), peer.status.unwrap()))
        .collect()
}

#[test]
fn nothing_is_mirrored_back_and_a_command_that_only_looks_is_not_shown() {
    let ours = vec![
        agent("ann"),
        row("bob", "default", json!({"client": "mirrored"})),
        consumer("cron", 1, false),
    ];
    assert_eq!(
        shown(&mut Rosters::new(true), ours, &["bob"], 0),
        ["ann idle"]
    );
}

#[test]
fn a_named_mailbox_keeps_its_id_and_stays_for_ten_minutes() {
    let rosters = &mut Rosters::new(true);
    shown(rosters, vec![consumer("claude", 1, true)], &["bob"], 0);
    let first = rosters.of(Broker::Ours).clone();
    shown(rosters, vec![consumer("claude", 2, true)], &["bob"], 5);
    assert_eq!(*rosters.of(Broker::Ours), first);
    assert_eq!(
        shown(rosters, vec![], &["bob"], 5 + RECENT_MS),
        ["claude away"]
    );
    assert!(shown(rosters, vec![], &["bob"], 6 + RECENT_MS).is_empty());
}

#[test]
fn commands_under_one_name_are_one_peer_for_as_long_as_one_waits() {
    let rosters = &mut Rosters::new(true);
    let senders = [
        sender("cron", consumer_id("cron", 1)),
        sender("cron", consumer_id("cron", 2)),
        sender("cli", "first".into()),
        sender("cli", "second".into()),
    ];
    for sender in &senders {
        rosters.note_sender(Broker::Ours, "default", sender, at(0));
    }
    let waiting = || vec![consumer("cron", 2, false)];
    let mut both = shown(rosters, waiting(), &["bob"], RECENT_MS);
    both.sort();
    assert_eq!(both, ["cli away", "cron away"]);
    assert_eq!(
        shown(rosters, waiting(), &["bob"], 2 * RECENT_MS),
        ["cron away"]
    );
}

#[test]
fn a_name_that_is_away_gives_way_to_a_live_session() {
    let rosters = &mut Rosters::new(true);
    shown(rosters, vec![consumer("worker", 1, true)], &["bob"], 0);
    assert!(shown(rosters, vec![], &["Worker"], 1).is_empty());
    assert_eq!(
        shown(rosters, vec![agent("worker")], &["bob"], 2),
        ["worker idle"]
    );
}

#[test]
fn a_broker_without_groups_is_shown_only_the_default_one() {
    let ours = || vec![agent("ann"), row("red", "red", json!({}))];
    assert_eq!(
        shown(&mut Rosters::new(false), ours(), &[], 0),
        ["ann idle"]
    );
    assert_eq!(shown(&mut Rosters::new(true), ours(), &[], 0).len(), 2);
}

#[test]
fn the_mirror_is_needed_while_either_side_has_a_session_or_an_agent_has_mail() {
    let away = |id: String| row("x", "default", json!({"id": id, "connected": false}));
    let rosters = &mut Rosters::new(true);
    let mut is_needed = |ours, host| {
        shown(rosters, ours, host, 0);
        !rosters.is_empty()
    };
    assert!(is_needed(vec![consumer("cron", 1, false)], &["bob"]));
    assert!(is_needed(vec![], &["bob"]));
    assert!(is_needed(vec![away("an agent".into())], &[]));
    assert!(!is_needed(vec![away(mailbox_id("x", "default"))], &[]));
}
