use serde_json::{Value, json};

use super::harness::{NONE, Rig, registered};
use crate::broker::tests::harness::with;
use crate::client::CallId;

fn receipt(by: &str, call: CallId) -> Value {
    json!({"type": "receipt", "sessionId": by, "seq": call.0})
}

fn peer_gone(for_good: bool) -> Value {
    json!({"type": "parted", "sessionId": "bob", "forGood": for_good})
}

fn confirm() -> Value {
    json!({"/confirm": true})
}

/// The ids of the messages that the client sends again when its recipient comes back.
fn replayed(rig: &mut Rig) -> Vec<String> {
    rig.written();
    rig.feed(json!({"type": "rewind", "copies": true}));
    rig.written()
        .into_iter()
        .filter(|frame| frame != "replay" && frame != "caught_up")
        .collect()
}

#[test]
fn a_receipt_confirms_and_frees_the_messages_up_to_its_number() {
    let mut rig = Rig::new(true);
    let calls = ["1", "2", "3"].map(|id| rig.deliver(id, confirm()));
    rig.feed(receipt("cy", calls[2]));
    assert_eq!(rig.events(), NONE);
    rig.feed(receipt("bob", calls[1]));
    assert_eq!(rig.events(), ["1 delivered", "2 delivered"]);
    assert_eq!(replayed(&mut rig), ["3"]);
    assert_eq!(rig.events_after(60_000), ["3 UNCONFIRMED"]);
    rig.resume();
    let replayed = rig.frames().remove(0);
    assert_eq!(
        [&replayed["attemptId"], &replayed["extras"]["copyFor"]],
        ["3", "bob"]
    );
}

#[test]
fn a_replayed_message_asks_for_its_receipt_at_once_if_a_call_waits() {
    let mut rig = Rig::new(true);
    rig.deliver("1", json!({}));
    rig.deliver("2", confirm());
    rig.resume();
    assert_eq!(
        Vec::from_iter(
            rig.frames()
                .iter()
                .map(|it| it["extras"]["confirm"] == true)
        ),
        [false, true, false]
    );
}

#[test]
fn a_recipient_without_a_connection_has_a_second_to_confirm_and_ten_minutes_to_get_its_messages() {
    let mut rig = Rig::new(true);
    rig.deliver("m", confirm());
    rig.feed(peer_gone(false));
    rig.pass(500);
    rig.feed(peer_gone(false));
    assert_eq!(rig.events_after(500), ["m UNCONFIRMED"]);
    rig.pass(599_000 - 1);
    assert_eq!(replayed(&mut rig), ["m"]);
    rig.pass(1);
    assert_eq!(replayed(&mut rig), NONE);
}

#[test]
fn a_receipt_shows_that_the_recipient_is_back() {
    let mut rig = Rig::new(true);
    let [first, _] = ["1", "2"].map(|id| rig.deliver(id, json!({})));
    rig.feed(peer_gone(false));
    rig.feed(receipt("bob", first));
    rig.pass(600_000);
    assert_eq!(replayed(&mut rig), ["2"]);
}

#[test]
fn a_retry_with_confirm_has_the_outcome_of_the_first_delivery() {
    let cases = [
        (receipt("cy", CallId(1)), 0, None),
        (receipt("bob", CallId(1)), 0, Some("m delivered")),
        (peer_gone(true), 0, Some("m UNCONFIRMED")),
        (peer_gone(false), 999, None),
        (peer_gone(false), 1000, Some("m UNCONFIRMED")),
    ];
    for (news, wait, expected) in cases {
        let mut rig = Rig::new(true);
        rig.deliver("m", json!({}));
        assert_eq!(rig.events(), ["m delivered"]);
        rig.feed(news);
        rig.pass(wait);
        rig.send("m", confirm());
        assert_eq!(rig.events(), Vec::from_iter(expected));
    }
}

#[test]
fn a_retry_after_the_recipient_has_left_goes_to_a_broker_that_knows_states() {
    for for_good in [false, true] {
        let mut rig = Rig::registering();
        rig.feed(with(registered(true), json!({"/native/states": true})));
        rig.events();
        rig.deliver("m", confirm());
        rig.feed(peer_gone(for_good));
        rig.pass(1000);
        assert_eq!(rig.events(), ["m UNCONFIRMED"]);
        rig.written();

        let retry = rig.send("m", confirm());
        assert_eq!((rig.written(), rig.events()), (vec!["m".into()], vec![]));
        rig.answer(retry, "m", json!({}));
        assert_eq!(rig.events(), ["m delivered without receipt"]);
    }
}
