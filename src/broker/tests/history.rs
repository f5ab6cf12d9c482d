use serde_json::{Value, json};

use super::harness::{Rig, send, with};
use crate::broker::Settings;
use crate::testing::at;

#[test]
fn the_history_tells_what_became_of_each_message_and_listed_session() {
    let mut rig = Rig::new();
    let (ann, bob, _) = (
        rig.join("ann", "g"),
        rig.join("bob", "g"),
        rig.native("command", json!({"hidden": true})),
    );
    rig.post(&ann, &send("bob", "live"));
    rig.drop(&bob);
    rig.post(&ann, &send("bob", "held"));
    rig.post(&ann, &send("cy", "refused"));
    rig.write(
        ann.connection,
        &json!({"type": "presence", "group": "h", "name": "ada"}),
    );
    let row = |it: &Value| {
        json!([
            it["type"],
            it["group"],
            it["from"]["name"],
            it["to"]["name"],
            it["held"]
        ])
    };
    let expected = json!([
        ["joined", "g", "ann", null, null],
        ["joined", "g", "bob", null, null],
        ["message", "g", "ann", "bob", null],
        ["left", "g", "bob", null, null],
        ["message", "g", "ann", "bob", true],
        ["refusal", "g", "ann", "cy", null],
        ["left", "g", "ann", null, null],
        ["joined", "h", "ada", null, null],
    ]);
    assert_eq!(Value::from_iter(rig.journal().iter().map(row)), expected);
    assert!(
        Rig::with_settings(Settings {
            history_bytes: 0,
            ..Settings::default()
        })
        .broker
        .history()
        .is_none()
    );
}

#[test]
fn a_line_has_the_size_of_an_attachment_and_not_its_content() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    let attachments = json!([{"type": "file", "name": "a.txt", "content": "secret"}]);
    rig.post(
        &ann,
        &with(
            send("bob", "m"),
            json!({"/message/content/attachments": attachments}),
        ),
    );
    let expected = json!({
        "type": "message", "at": at(0).unix, "group": "g", "from": {"id": ann.id, "name": "ann"},
        "to": {"id": bob.id, "name": "bob"}, "id": "m", "text": "hi", "attachments": [{"name": "a.txt", "bytes": 6}],
    });
    assert_eq!(rig.journal().pop(), Some(expected));
}
