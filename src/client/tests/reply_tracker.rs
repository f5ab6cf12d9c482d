use crate::address::target::Address;
use crate::client::reply_tracker::{Context, ReplyTracker};

fn context(token: u32, from: &'static str, is_ask: bool) -> Context {
    let from = Address {
        id: from.into(),
        name: None,
    };
    Context {
        token,
        from,
        message_id: token.to_string().into(),
        is_ask,
        received_at: token.into(),
    }
}

/// Tracks asks with these tokens and senders, during a turn that this message started.
fn tracker(asks: &[(u32, &'static str)], turn: Option<(u32, &'static str)>) -> ReplyTracker {
    let mut tracker = ReplyTracker::new(100.0, true);
    asks.iter()
        .for_each(|&(token, from)| tracker.record(context(token, from, true)));
    turn.inspect(|&(token, from)| tracker.queue_turn(context(token, from, false)));
    tracker.begin_turn(0.0);
    tracker
}

#[test]
fn a_reply_answers_the_one_message_that_it_can_mean() {
    let cases: [(&[_], _, _, _); 10] = [
        (&[], None, "", None),
        (&[(1, "ann")], None, "", Some(1)),
        (&[(1, "ann")], None, "bob", None),
        (&[(1, "ann"), (2, "bob")], None, "", None),
        (&[(1, "ann"), (2, "bob")], None, "bob", Some(2)),
        (&[(1, "ann"), (2, "ann")], None, "ann", None),
        (&[(1, "ann"), (2, "ann")], Some((2, "ann")), "ann", Some(2)),
        (&[(1, "ann")], Some((2, "bob")), "", Some(2)),
        (&[(1, "ann")], Some((2, "bob")), "bob", Some(2)),
        (&[(1, "ann")], Some((2, "ann")), "ann", Some(1)),
    ];
    for (asks, turn, to, expected) in cases {
        assert_eq!(
            tracker(asks, turn).resolve(Some(&to.into()), 0.0).ok(),
            expected,
            "{asks:?} {turn:?} {to}"
        );
    }
}

#[test]
fn a_message_is_tracked_until_it_is_answered_forgotten_or_too_old() {
    type Change = fn(&mut ReplyTracker);
    let cases: [(Change, &[u32]); 8] = [
        (|it| it.record(context(9, "cy", false)), &[2, 1, 3, 2]),
        (|it| it.mark_replied(&"2".into()), &[1, 3]),
        (|it| it.forget(2), &[1, 3]),
        (|it| it.forget(3), &[2, 1, 2]),
        (ReplyTracker::end_turn, &[2, 1, 3]),
        (ReplyTracker::reset, &[]),
        (|it| assert_eq!(it.pending(101.0), [1, 2]), &[2, 1, 3, 2]),
        (|it| it.begin_turn(102.0), &[2, 3]),
    ];
    for (number, (change, expected)) in cases.into_iter().enumerate() {
        let mut tracker = tracker(&[(2, "bob"), (1, "ann")], Some((2, "bob")));
        tracker.queue_turn(context(3, "cy", false));
        change(&mut tracker);
        assert_eq!(tracker.tokens(), expected, "case {number}");
    }
}
