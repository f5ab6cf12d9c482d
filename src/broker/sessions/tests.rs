use serde_json::{Value, json};

use super::*;
use crate::address::presence::Presence;
use crate::wire::request::Request;

fn session(number: u128, name: &str, native: Value) -> Session {
    let record = json!({"name": name, "group": "g", "cwd": "/", "model": "m", "pid": 1, "startedAt": 1, "lastActivity": 1});
    let frame = json!({"type": "register", "session": record, "native": native}).to_string();
    let Ok(Request::Register(register)) = Request::parse(&frame) else {
        panic!("{frame}")
    };
    Session::new(
        Uuid::from_u128(number),
        format!("id{number}").into(),
        Role::of(&register),
        &register,
    )
}

fn find(sessions: &Sessions, target: &str, group: &str) -> Option<ConnectionId> {
    sessions
        .resolve(&target.into(), &group.into(), &[], true)
        .ok()
}

#[test]
fn the_indexes_follow_a_change_of_name_and_group_and_a_departure() {
    let [ann] = ConnectionId::first();
    let mut sessions = Sessions::default();
    sessions.insert(ann, session(1, "Ann", json!(null)));
    assert_eq!(find(&sessions, "ann", "g"), Some(ann));

    let update = Presence {
        name: Some("anna".into()),
        group: Some("h".into()),
        ..Presence::default()
    };
    sessions.apply(ann, sessions[ann].prepare(update, 0).unwrap());
    assert_eq!(find(&sessions, "ann", "g"), None);
    assert_eq!(find(&sessions, "anna", "h"), Some(ann));

    sessions.remove(ann);
    assert_eq!(find(&sessions, "id1", "h"), None);
    assert!(sessions.is_empty());
}

#[test]
fn an_unlisted_session_is_found_only_by_its_id() {
    let [command] = ConnectionId::first();
    let mut sessions = Sessions::default();
    sessions.insert(
        command,
        session(1, "cli", json!({"key": "k", "hidden": true})),
    );
    assert_eq!(sessions.members(&"g".into()).len(), 0);
    assert_eq!(find(&sessions, "cli", "g"), None);
    assert_eq!(find(&sessions, "id1", "g"), Some(command));
}

#[test]
fn a_named_mailbox_has_one_listed_consumer_which_replies_for_the_others() {
    let [listener, hook] = ConnectionId::first();
    let listed = json!({"key": "k", "desk": "g"});
    let unlisted = session(2, "bot", json!({"key": "k", "desk": "g", "hidden": true}));
    let mut sessions = Sessions::default();
    sessions.insert(listener, session(1, "bot", listed.clone()));
    assert!(sessions.rival_of(&unlisted).is_none());
    sessions.insert(hook, unlisted);
    assert_eq!(sessions.replier_for(hook), listener);

    let (rival, refusal) = sessions.rival_of(&session(3, "BOT", listed)).unwrap();
    assert_eq!((rival, refusal.code), (listener, Code::IdInUse));
    sessions.remove(listener);
    assert_eq!(sessions.replier_for(hook), hook);
}
