use serde_json::json;

use super::harness::{NONE, Rig, order};
use crate::client::Channel;
use crate::node::calls;
use crate::testing::at;
use crate::wire::MIB;

#[test]
fn each_call_takes_its_own_kind_of_answer_or_times_out() {
    let answers = [
        json!({"type": "sessions", "requestId": "1", "sessions": []}),
        json!({"type": "presence_ack", "requestId": "1", "group": "g"}),
        json!({"type": "taken", "requestId": "1"}),
        json!({
            "type": "supervisor_authorized", "requestId": "1", "capability": "c", "supervisorSessionId": "me",
            "childName": "kid",
        }),
    ];
    for (kind, limit) in [5000, 5000, 10_000, 5000].into_iter().enumerate() {
        for (other, answer) in answers.iter().enumerate() {
            let mut rig = Rig::new(true);
            let now = at(rig.clock);
            let client = &mut rig.client;
            let call = match kind {
                0 => calls::list(client, "{}", now),
                1 => calls::update_presence_acked(client, "{}", now),
                2 => client.fetch(Default::default(), now),
                _ => calls::authorize(client, r#"{"childName": "kid"}"#, now),
            };
            assert_eq!(call.unwrap().0, 1);
            rig.feed(answer.clone());
            if kind == other {
                assert_eq!(
                    (rig.events(), rig.client.poll_timeout()),
                    (vec!["answer".into()], None)
                );
            } else {
                assert_eq!(rig.events_after(limit), ["TIMEOUT"]);
            }
        }
    }
}

#[test]
fn a_resume_carries_presence_grants_and_reply_permits() {
    let mut rig = Rig::new(true);
    assert_eq!(
        calls::update_presence(&mut rig.client, r#"{"status": "busy"}"#, at(rig.clock)),
        Ok(true)
    );
    for (update, kind) in [
        (r#"{"group": "h"}"#, "presence_ack"),
        (r#"{"name": "refused"}"#, "presence_failed"),
    ] {
        let call = calls::update_presence_acked(&mut rig.client, update, at(rig.clock)).unwrap();
        rig.feed(
            json!({"type": kind, "requestId": call.0.to_string(), "group": "h", "reason": "no"}),
        );
    }
    let call = calls::authorize(&mut rig.client, r#"{"childName": "kid"}"#, at(rig.clock)).unwrap();
    rig.feed(json!({
        "type": "supervisor_authorized", "requestId": call.0.to_string(), "capability": "c",
        "supervisorSessionId": "me", "childName": "kid",
    }));
    let call = calls::send(
        &mut rig.client,
        &order("up", json!({})),
        Channel::Supervisor,
        at(rig.clock),
    )
    .unwrap();
    rig.answer(call, "up", json!({}));
    calls::update_presence_acked(&mut rig.client, r#"{"model": "unanswered"}"#, at(rig.clock))
        .unwrap();
    rig.pass(5000);

    let resume = rig.resume();
    assert_eq!(
        resume["presence"],
        json!({"status": "busy", "group": "h", "model": "unanswered"})
    );
    assert_eq!(
        resume["grants"],
        json!([{"capability": "c", "childName": "kid"}])
    );
    assert_eq!(resume["crossings"], json!(["up"]));
}

#[test]
fn calls_are_written_ahead_up_to_a_count_and_a_size() {
    for (is_native, count, size, ahead) in [
        (true, 1026, 1, 1024),
        (true, 4, 4 * MIB, 2),
        (false, 4, 4 * MIB, 4),
    ] {
        let mut rig = Rig::new(is_native);
        let text = "x".repeat(size);
        let send = |id: usize| order(&id.to_string(), json!({})).replace("hi", &text);
        let calls: Vec<_> = (0..count)
            .map(|id| {
                calls::send(&mut rig.client, &send(id), Channel::Group, at(rig.clock)).unwrap()
            })
            .collect();
        assert_eq!(rig.written().len(), ahead);
        rig.answer(calls[0], "0", json!({}));
        assert_eq!(
            rig.written(),
            Vec::from_iter(is_native.then(|| ahead.to_string()))
        );
        rig.client.disconnect(at(rig.clock));
        assert_eq!(rig.written().len(), usize::from(is_native) + 1);
    }
}

#[test]
fn after_a_replay_the_window_starts_small_and_grows() {
    let mut rig = Rig::new(true);
    let calls = ["1", "2", "3", "4", "5"].map(|id| rig.send(id, json!({})));
    rig.written();
    rig.feed(json!({"type": "rewind", "copies": false}));
    assert_eq!(rig.written(), ["replay", "caught_up", "1", "2"]);
    rig.answer(calls[0], "1", json!({}));
    assert_eq!(rig.written(), ["3", "4"]);
}

#[test]
fn a_session_has_caught_up_once_all_that_the_last_connection_carried_is_sent_again() {
    let mut rig = Rig::new(true);
    let _ = ["1", "2"].map(|id| rig.send(id, json!({})));
    rig.client.handle_end(None, at(rig.clock));
    rig.send("3", json!({}));
    assert_eq!(rig.written(), NONE);
    rig.resume();
    assert_eq!(rig.written(), ["1", "2", "caught_up", "3"]);
}
