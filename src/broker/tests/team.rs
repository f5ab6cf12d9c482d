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

fn pass(rig: &mut Rig, time: u64) {
    rig.clock += time;
    rig.broker.handle_timeout(at(rig.clock));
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
    report(&mut rig, &worker, &lead, "read");
    let lead = reconnect_asker(&mut rig, &lead, &pool);
    claim(&mut rig, &lead, "/a");
    assert_eq!(claim(&mut rig, &worker, "/a").unwrap()["code"], "DEADLOCK");

    rig.clock += 5000;
    rig.drop(&worker);
    pass(&mut rig, 0);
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

#[test]
fn a_job_that_is_cancelled_too_late_stays_with_its_member() {
    for (is_done, end) in [(true, "read"), (false, "failed")] {
        let mut rig = Rig::new();
        let first = worker(&mut rig, "first");
        let second = worker(&mut rig, "second");
        let lead = register(&mut rig, "lead", json!({"key": "lead"}));
        assert_eq!(rig.outcome(&lead, &send("crew", "m")), "delivered");
        assert_eq!(rig.inbox(&first), ["m"]);
        report(&mut rig, &first, &lead, "started");
        let cancel = json!({"type": "cancel", "requestId": "1", "messageId": "m"});
        let answer = rig.request(lead.connection, &cancel);
        assert_eq!(answer["messages"][0]["code"], "TOO_LATE");

        if is_done {
            report(&mut rig, &first, &lead, "read");
        }
        rig.drop(&first);
        pass(&mut rig, 1000);
        assert_eq!(rig.inbox(&second), [""; 0]);
        let job = rig.broker.statuses().find(|it| it.id == *"m").unwrap();
        assert_eq!(job.state.name(), end);
        let notices = Value::from(rig.read(lead.connection)).to_string();
        assert_eq!(notices.contains("left without finishing it"), !is_done);
    }
}

#[test]
fn a_member_hears_once_that_its_asker_has_stopped_waiting() {
    let mut rig = Rig::new();
    let (lead, worker, _) = start_job(&mut rig);
    rig.write(
        lead.connection,
        &json!({"type": "cancel_ask", "messageId": "m"}),
    );
    assert_eq!(rig.read(worker.connection)[0]["type"], "ask_ended");
    report(&mut rig, &worker, &lead, "read");
    assert_eq!(rig.read(worker.connection), [Value::Null; 0]);
}

#[test]
fn a_pool_without_members_can_be_idle_but_is_not_there() {
    let mut rig = Rig::new();
    let worker = worker(&mut rig, "worker");
    let lead = register(&mut rig, "lead", json!({"key": "lead"}));
    rig.drop(&worker);
    let mut wait = json!({"type": "await_session", "requestId": "1", "name": "crew", "waitMs": 0});
    assert_eq!(rig.request(lead.connection, &wait)["code"], "TIMEOUT");
    wait["idle"] = true.into();
    assert_eq!(rig.request(lead.connection, &wait)["value"]["name"], "crew");
}

#[test]
fn a_sender_is_told_of_pools_in_their_own_words() {
    let mut rig = Rig::new();
    let (lead, _, _) = start_job(&mut rig);
    let typo = rig.outcome(&lead, &send("crev", "typo"));
    assert!(typo.ends_with("Did you mean \"crew\"?"), "{typo}");
    let to_all = rig.outcome(&lead, &send("*", "all"));
    assert!(to_all.contains("a pool's listeners"), "{to_all}");

    rig.outcome(
        &lead,
        &with(send("crew", "late"), json!({"/message/expiresInMs": 100})),
    );
    pass(&mut rig, 100);
    let notice = rig.read(lead.connection).pop().unwrap().to_string();
    assert!(notice.contains("had no free member in time"), "{notice}");
}

#[test]
fn a_slow_start_does_not_use_up_the_time_to_resume() {
    let mut rig = Rig::new();
    let (lead, _, _) = start_job(&mut rig);
    claim(&mut rig, &lead, "/a");
    rig.crash();
    rig.clock += 10_000;
    rig.broker.start_serving(at(rig.clock));
    let ann = register(&mut rig, "ann", json!({"key": "ann"}));
    assert_eq!(claim(&mut rig, &ann, "/a"), None);
    for (time, state, is_granted) in [(2999, "held", false), (1, "failed", true)] {
        pass(&mut rig, time);
        pass(&mut rig, 0);
        let job = rig.broker.statuses().find(|it| it.id == *"m").unwrap();
        assert_eq!(job.state.name(), state);
        assert_eq!(rig.read(ann.connection).len(), usize::from(is_granted));
    }
}

#[test]
fn a_proxy_session_with_anothers_key_does_not_share_its_claims() {
    let mut rig = Rig::new();
    let ann = rig.current("ann");
    let proxy = json!({"key": "ann", "states": true, "remote": "id@box"});
    let proxy = rig.native("bob@box", proxy);
    let claim = json!({"type": "claim", "requestId": "r", "id": "c", "paths": ["/a"]});
    assert_eq!(rig.request(ann.connection, &claim)["value"]["id"], "c");
    assert_eq!(rig.request(proxy.connection, &claim)["code"], "CLAIMED");
}
