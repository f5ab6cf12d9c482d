use super::*;
use crate::broker::keys::{IdHash, SenderKey};
use crate::testing::at;

const NAMES: [&str; 3] = ["ann", "bob", "cy"];

fn ask(to: &'static str, wait: Wait) -> Ask {
    Ask::new(
        SentId {
            id: IdHash::of_text(&to.into()),
            sender: SenderKey(0),
        },
        Address {
            id: to.into(),
            name: None,
        },
        wait,
        at(0),
    )
}

fn locate(ask: &Ask) -> Option<ConnectionId> {
    let place = NAMES.iter().position(|name| ask.to().id == **name)?;
    Some(ConnectionId::first::<3>()[place])
}

/// Ann waits for Bob in this way, and Bob for Cy.
fn chain(wait: Wait) -> WaitGraph {
    let [ann, bob] = ConnectionId::first();
    let mut waits = WaitGraph::default();
    waits.open(ann, &"first".into(), ask("bob", wait));
    waits.open(bob, &"second".into(), ask("cy", Wait::IMPLIED));
    waits
}

#[test]
fn an_ask_closes_a_cycle_only_through_open_asks_that_block() {
    let [ann, bob, cy] = ConnectionId::first();
    let cycle = |wait, time| chain(wait).cycle(cy, ann, None, locate, at(time));
    assert_eq!(cycle(Wait::IMPLIED, 0), Some(vec![ann, bob]));
    assert_eq!(
        cycle(
            Wait {
                blocking: false,
                ..Wait::IMPLIED
            },
            0
        ),
        None
    );
    assert_eq!(
        cycle(
            Wait {
                ms: 5,
                ..Wait::IMPLIED
            },
            5
        ),
        None
    );
}

#[test]
fn an_ask_that_also_answers_closes_no_cycle_through_what_it_answers() {
    let [ann, bob] = ConnectionId::first();
    let waits = chain(Wait::IMPLIED);
    assert_eq!(waits.cycle(bob, ann, None, locate, at(0)), Some(vec![ann]));
    assert_eq!(
        waits.cycle(bob, ann, Some(&"first".into()), locate, at(0)),
        None
    );
}

#[test]
fn only_the_asked_session_answers_an_ask() {
    let [ann] = ConnectionId::first();
    let mut waits = chain(Wait::IMPLIED);
    assert!(!waits.answer(ann, &"first".into(), &"cy".into()));
    assert!(waits.answer(ann, &"first".into(), &"bob".into()));
    assert_eq!(waits.asks_to(&"bob".into(), at(0)), []);
}

#[test]
fn an_ask_is_overdue_only_after_the_asked_session_has_had_a_turn() {
    let [ann] = ConnectionId::first();
    let mut waits = chain(Wait::IMPLIED);
    let is_overdue =
        |waits: &WaitGraph| waits.get(ann, &"first".into()).unwrap().is_overdue(at(10));
    waits.note_idle(&"bob".into(), 10);
    assert!(!is_overdue(&waits));
    waits.note_busy(&"bob".into());
    waits.note_idle(&"bob".into(), 10);
    assert!(is_overdue(&waits));
}
