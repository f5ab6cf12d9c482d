use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use crate::broker::Flow;
use crate::broker::handlers::register::{GRACE_MS, PATIENCE_MS};

/// Each thing that only one session can have, as what a holder and a newcomer register with.
fn contests() -> [[Value; 2]; 4] {
    let claims = [
        json!({"desk": "g"}),
        json!({"gateway": true, "hidden": true}),
        json!({"remote": "id@box"}),
    ];
    let [mailbox, bridge, proxy] =
        claims.map(|claim| ["old", "new"].map(|key| with(claim.clone(), json!({"/key": key}))));
    [
        mailbox,
        bridge,
        proxy,
        [json!({"key": "same"}), json!({"key": "same"})],
    ]
}

fn newcomer(native: &Value) -> Value {
    with(registration("bot", "g"), json!({"/native": native}))
}

fn held_up(rig: &mut Rig, native: Value) -> Peer {
    let holder = rig.native("bot", with(native, json!({"/resume": {}})));
    assert!(matches!(
        rig.write(holder.connection, &send("nobody", "m")),
        Flow::Wait(_)
    ));
    holder
}

#[test]
fn a_newcomer_succeeds_a_session_whose_last_frame_was_waiting() {
    for [old, new] in contests() {
        let mut rig = Rig::new();
        let (holder, connection) = (held_up(&mut rig, old), rig.broker.open());
        for time in [0, 3000] {
            rig.clock = time;
            assert!(matches!(
                rig.write(connection, &newcomer(&new)),
                Flow::Wait(Some(_))
            ));
        }

        rig.drop(&holder);

        assert_eq!(rig.write(connection, &newcomer(&new)), Flow::Next);
        assert_eq!(rig.read(connection)[0]["type"], "registered");
    }
}

#[test]
fn a_newcomer_is_refused_if_the_session_stays() {
    for [old, new] in contests() {
        for (is_held_up, refused_at) in [(false, GRACE_MS), (true, PATIENCE_MS)] {
            let mut rig = Rig::new();
            rig.clock = 500;
            let holder = if is_held_up {
                held_up(&mut rig, old.clone())
            } else {
                rig.native("bot", old.clone())
            };
            let connection = rig.broker.open();
            assert_eq!(rig.insist(connection, &newcomer(&new))["code"], "ID_IN_USE");
            assert_eq!(rig.clock, 500 + refused_at);
            assert!(rig.broker.sessions.get(holder.connection).is_some());
        }
    }
}
