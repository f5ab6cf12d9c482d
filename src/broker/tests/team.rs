use serde_json::{Value, json};

use super::harness::{Peer, Rig, registration, send, with};
use crate::testing::at;

fn register(rig: &mut Rig, name: &str, mut native: Value) -> Peer {
    native["states"] = true.into();
    let frame = with(registration(name, "g"), json!({"/native": native}));
    rig.register(&frame).unwrap()
}

fn worker(rig: &mut Rig, key: &str) -> Peer {
    let worker = register(
        rig,
        "crew",
        json!({"key": key, "hidden": true, "desk": "g"}),
    );
    let join = json!({"type": "join_pool", "requestId": "1", "name": "crew"});
    rig.write(worker.connection, &join);
    worker
}

/// The answer, unless the claim waits.
fn claim(rig: &mut Rig, peer: &Peer, path: &str) -> Option<Value> {
    let frame =
        json!({"type": "claim", "requestId": path, "id": path, "paths": [path], "waitMs": 60_000});
    rig.write(peer.connection, &frame);
    let mut frames = rig.read(peer.connection).into_iter();
    frames.find(|frame| frame["requestId"] == path)
}

fn wait() -> Value {
    json!({"ms": 60_000, "blocking": false, "byStatus": false})
}

fn report(rig: &mut Rig, peer: &Peer, sender: &Peer, progress: &str) {
    let frame =
        json!({"type": "report", "sessionId": sender.id, "messageId": "m", "progress": progress});
    rig.write(peer.connection, &frame);
}

/// Lead asks the pool, and a worker starts on the job. Returns the two, and the pool's id.
fn start_job(rig: &mut Rig) -> (Peer, Peer, Value) {
    let worker = worker(rig, "worker");
    let lead = register(rig, "lead", json!({"key": "lead"}));
    let changes =
        json!({"/message/expectsReply": true, "/attemptId": "1", "/extras": {"wait": wait()}});
    let pool = rig.request(lead.connection, &with(send("crew", "m"), changes))["to"].take();
    assert_eq!(rig.inbox(&worker), ["m"]);
    report(rig, &worker, &lead, "started");
    (lead, worker, pool)
}

fn reconnect_asker(rig: &mut Rig, lead: &Peer, pool: &Value) -> Peer {
    rig.drop(lead);
    let asks = json!([{"id": "m", "to": pool, "wait": wait()}]);
    let resume = json!({"presence": {}, "grants": [], "crossings": [], "asks": asks});
    let lead = register(rig, "lead", json!({"key": "lead", "resume": resume}));
    rig.write(lead.connection, &json!({"type": "caught_up"}));
    lead
}

#[test]
fn two_processes_under_one_name_cannot_wait_for_each_others_claims() {
    let mut rig = Rig::new();
    let first = worker(&mut rig, "first");
    let second = worker(&mut rig, "second");
    claim(&mut rig, &first, "/a");
    claim(&mut rig, &second, "/b");
    assert_eq!(claim(&mut rig, &first, "/b"), None);
    assert_eq!(claim(&mut rig, &second, "/a").unwrap()["code"], "DEADLOCK");
}

#[test]
fn a_member_can_leave_with_its_job_and_its_claim_while_others_wait() {
    let mut rig = Rig::new();
    let (lead, worker, _) = start_job(&mut rig);
    let ann = register(&mut rig, "ann", json!({"key": "ann"}));
    claim(&mut rig, &lead, "/a");
    claim(&mut rig, &worker, "/b");
    assert_eq!(claim(&mut rig, &ann, "/a"), None);
    assert_eq!(claim(&mut rig, &lead, "/b"), None);
    rig.write(worker.connection, &json!({"type": "unregister"}));
    assert_eq!(
        rig.read(lead.connection).pop().unwrap()["value"]["id"],
        "/b"
    );
}

#[test]
fn an_asker_that_has_resumed_still_waits_for_the_member_that_has_its_job() {
    let mut rig = Rig::new();
    let (lead, worker, pool) = start_job(&mut rig);
    let lead = reconnect_asker(&mut rig, &lead, &pool);
    claim(&mut rig, &lead, "/a");
    assert_eq!(claim(&mut rig, &worker, "/a").unwrap()["code"], "DEADLOCK");

    rig.clock += 5000;
    rig.drop(&worker);
    rig.broker.handle_timeout(at(rig.clock));
    let notice = rig.read(lead.connection).pop().unwrap();
    assert_eq!(notice["message"]["replyErrorCode"], "RECIPIENT_LEFT");
}

#[test]
fn a_session_that_is_left_its_namesakes_copy_reads_both_at_once() {
    let mut rig = Rig::new();
    let lead = register(&mut rig, "lead", json!({"key": "lead"}));
    let first = register(&mut rig, "ann", json!({"key": "first"}));
    let second = register(&mut rig, "ann", json!({"key": "second"}));
    rig.write(lead.connection, &send("*", "m"));
    rig.write(first.connection, &json!({"type": "unregister"}));
    assert_eq!(rig.inbox(&second), ["m", "m"]);
    report(&mut rig, &second, &lead, "read");
    let states: Vec<_> = rig.broker.statuses().map(|it| it.state.name()).collect();
    assert_eq!(states, ["read", "read"]);
}
