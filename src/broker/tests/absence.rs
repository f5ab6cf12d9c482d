use serde_json::json;

use super::harness::{Rig, registration, send, with};

use crate::broker::recovery::id_for;

#[test]
fn a_short_name_is_not_taken_for_the_start_of_a_departed_id() {
    let mut rig = Rig::new();
    let (ann, bob) = (rig.join("ann", "g"), rig.join("bob", "g"));
    rig.drop(&bob);
    assert_eq!(
        rig.outcome(&ann, &send(&bob.id[..7], "m")),
        "Session not found"
    );
    assert!(
        rig.outcome(&ann, &send(&bob.id[..8], "m"))
            .contains("is held")
    );
}

#[test]
fn a_cycle_that_comes_back_after_a_crash_is_broken_once_all_have_caught_up() {
    let mut rig = Rig::new();
    let [ann, bob] = [("ann", "bob"), ("bob", "ann")].map(|(name, asked)| {
        let wait = json!({"ms": 60_000, "blocking": true, "byStatus": false});
        let asks = json!([{"id": name, "to": id_for(&asked.into()).to_string(), "wait": wait}]);
        rig.register(&with(
            registration(name, "g"),
            json!({"/native": {"key": name, "resume": {"asks": asks}}}),
        ))
        .unwrap()
    });
    rig.write(ann.connection, &json!({"type": "caught_up"}));
    let notice = &rig.request(bob.connection, &json!({"type": "caught_up"}))["message"];
    assert_eq!(
        [&notice["replyTo"], &notice["replyErrorCode"]],
        ["bob", "DEADLOCK"]
    );
    assert!(
        notice["replyError"]
            .as_str()
            .unwrap()
            .contains("bob → ann → bob")
    );
    assert_eq!(rig.inbox(&ann), [""; 0]);
}
