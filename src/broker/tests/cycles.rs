use serde_json::json;

use super::harness::{Rig, with};
use super::steps::{MINUTE, NONE, ask};

#[test]
fn an_ask_that_would_close_a_cycle_is_refused_with_the_cycle() {
    let mut rig = Rig::new();
    let [ann, bob, cy, dee] = ["ann", "bob", "cy", "dee"].map(|name| rig.join(name, "g"));
    for (asker, asked) in [(&ann, "bob"), (&bob, "cy"), (&dee, "ann")] {
        assert_eq!(rig.outcome(asker, &ask(asked, "m")), "delivered");
    }
    let reason = rig.outcome(&cy, &ask("ann", "cycle"));
    assert!(
        reason.starts_with("Deadlock: cy → ann → bob → cy ") && reason.contains("Answer \"bob\""),
        "{reason}"
    );
    assert_eq!(rig.inbox(&ann), ["m"]);
}

#[test]
fn only_a_session_that_still_waits_is_part_of_a_cycle() {
    let (same, free) = (json!({}), json!({"/extras/wait/blocking": false}));
    let cases = [
        (&same, MINUTE - 1, &same, "DEADLOCK"),
        (&same, MINUTE, &same, "delivered"),
        (&free, 0, &same, "delivered"),
        (&same, 0, &free, "delivered"),
        (&same, 0, &json!({"/message/replyTo": "first"}), "delivered"),
        (
            &same,
            0,
            &json!({"/message/replyTo": "another"}),
            "DEADLOCK",
        ),
    ];
    for (first, clock, second, expected) in cases {
        let mut rig = Rig::new();
        let [ann, bob] = ["ann", "bob"].map(|name| rig.native(name, json!({})));
        rig.write(ann.connection, &with(ask("bob", "first"), first.clone()));
        rig.clock = clock;
        assert_eq!(
            rig.code(&bob, &with(ask("ann", "second"), second.clone())),
            expected,
            "{first} {clock} {second}"
        );
    }
}

#[test]
fn a_reply_to_one_session_does_not_answer_an_ask_to_or_from_another() {
    let mut rig = Rig::new();
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| rig.native(name, json!({})));
    rig.write(ann.connection, &ask("bob", "m"));
    rig.write(bob.connection, &ask("cy", "m"));
    assert_eq!(
        rig.code(
            &cy,
            &with(ask("ann", "n"), json!({"/message/replyTo": "m"}))
        ),
        "DEADLOCK"
    );
}

#[test]
fn a_new_status_ends_the_wait_of_an_old_client_only() {
    let cases = [
        (false, "tool:bash", "DEADLOCK", 1),
        (false, "tool:intercom", "DEADLOCK", 1),
        (false, "tool:read", "delivered", 1),
        (false, "idle", "delivered", 0),
        (true, "tool:read", "DEADLOCK", 1),
        (true, "idle", "DEADLOCK", 1),
    ];
    for (is_native, status, outcome, notices) in cases {
        let mut rig = Rig::new();
        let ann = if is_native {
            rig.native("ann", json!({}))
        } else {
            rig.join("ann", "g")
        };
        let bob = rig.native("bob", json!({}));
        rig.set_status(&ann, "tool:bash");
        rig.write(ann.connection, &ask("bob", "m"));
        rig.set_status(&ann, status);
        assert_eq!(
            rig.code(&bob, &ask("ann", "n")),
            outcome,
            "{is_native} {status}"
        );
        rig.drop(&bob);
        assert_eq!(rig.notices(&ann).len(), notices, "{is_native} {status}");
    }
}

#[test]
fn a_cycle_that_closed_during_a_recovery_ends_an_ask_that_still_waits() {
    for (blocking, clock, is_ended) in [
        (true, MINUTE - 1, true),
        (true, MINUTE, false),
        (false, 1, false),
    ] {
        let mut rig = Rig::new();
        let (ann, bob) = (
            rig.native("ann", json!({"resume": {}})),
            rig.join("bob", "g"),
        );
        assert_eq!(rig.code(&bob, &ask("ann", "first")), "delivered");
        let second = with(
            ask("bob", "second"),
            json!({"/extras/wait/blocking": blocking}),
        );
        assert_eq!(rig.code(&ann, &second), "delivered");
        rig.clock = clock;
        rig.write(ann.connection, &json!({"type": "caught_up"}));
        assert_eq!(
            rig.notices(&ann),
            Vec::from_iter(is_ended.then_some("second DEADLOCK"))
        );
        assert_eq!(rig.notices(&bob), NONE);
    }
}

#[test]
fn a_session_that_is_catching_up_causes_no_refusal() {
    for recovering in ["ann", "bob", "cy"] {
        let mut rig = Rig::new();
        let hello = |name| {
            if name == recovering {
                json!({"resume": {}})
            } else {
                json!({})
            }
        };
        let peers = ["ann", "bob", "cy"].map(|name| rig.native(name, hello(name)));
        for (asker, asked) in peers.iter().zip(["bob", "cy", "ann"]) {
            assert_eq!(
                rig.code(asker, &ask(asked, "m")),
                "delivered",
                "{recovering}"
            );
        }
    }
}
