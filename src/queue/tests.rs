use std::collections::BTreeSet;

use proptest::prelude::*;

use super::barrier::{Admission, Ledger, Notice};
use super::*;
use crate::testing::seeded;

#[derive(Debug, Clone)]
enum Step {
    Enqueue { sender: u8, is_ask: bool },
    Remove(Slot),
    Claim { sender: u8 },
    RollBack { claim: usize, delivered: usize },
    Drain,
    Clear,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..3u8, any::<bool>()).prop_map(|(sender, is_ask)| Step::Enqueue { sender, is_ask }),
        2 => (0..20u64).prop_map(Step::Remove),
        3 => (0..3u8).prop_map(|sender| Step::Claim { sender }),
        3 => (0..4usize, 0..3usize).prop_map(|(claim, delivered)| Step::RollBack { claim, delivered }),
        1 => Just(Step::Drain),
        1 => Just(Step::Clear),
    ]
}

fn entry(id: &str, name: &str, run_id: Option<&str>) -> Entry {
    let text = |text: &str| Text::from(text).owned();
    Entry {
        from: Address {
            id: text(id),
            name: Some(text(name)),
        },
        is_ask: false,
        timestamp: 1.0,
        run_id: run_id.map(text),
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn entries_leave_once_and_in_arrival_order(steps in prop::collection::vec(step(), 0..60)) {
        let mut queue = IdleQueue::default();
        let mut queued = BTreeSet::new();
        let mut discarded = BTreeSet::new();
        let mut claimable_by = BTreeMap::new();
        let mut claims = Vec::<Claim>::new();
        for step in steps.into_iter().chain([Step::Drain]) {
            match step {
                Step::Enqueue { sender, is_ask } => {
                    let slot = queue.enqueue(Entry { is_ask, ..entry(&sender.to_string(), "child", None) });
                    queued.insert(slot);
                    claimable_by.insert(slot, (!is_ask).then_some(sender));
                }
                Step::Remove(slot) => {
                    queue.remove(slot);
                    queued.remove(&slot);
                }
                Step::Claim { sender } => {
                    let claim = queue.claim(&"run".into(), &[sender.to_string().into()], 1.0);
                    let expected: Vec<_> = queued.extract_if(.., |slot| claimable_by[slot] == Some(sender)).collect();
                    prop_assert_eq!(claim.slots().collect::<Vec<_>>(), expected);
                    claims.push(claim);
                }
                Step::RollBack { claim, delivered } if claim < claims.len() => {
                    let claim = claims.remove(claim);
                    let back: Vec<_> = claim.slots().skip(delivered).filter(|slot| !discarded.contains(slot)).collect();
                    prop_assert_eq!(queue.roll_back(claim, delivered), back.len());
                    queued.extend(back);
                }
                Step::RollBack { .. } => {}
                Step::Drain => prop_assert_eq!(queue.drain(), Vec::from_iter(std::mem::take(&mut queued))),
                Step::Clear => {
                    queue.clear();
                    queued.clear();
                    discarded.extend(claims.iter().flat_map(Claim::slots));
                }
            }
        }
    }
}

#[test]
fn a_shared_name_claims_only_entries_that_name_the_run() {
    let mut queue = IdleQueue::default();
    let entries = [
        ("a", None),
        ("b", None),
        ("c", Some("other")),
        ("d", Some("run")),
    ];
    let slots = entries.map(|(id, run)| queue.enqueue(entry(id, "child", run)));
    let claim = |queue: &mut IdleQueue| {
        queue
            .claim(&"run".into(), &["child".into()], 1.0)
            .slots()
            .collect::<Vec<_>>()
    };
    assert_eq!(claim(&mut queue), [slots[3]]);
    queue.remove(slots[0]);
    assert_eq!(claim(&mut queue), [slots[1]]);
}

#[test]
fn a_claim_takes_what_its_targets_sent_before_the_end() {
    let mut queue = IdleQueue::default();
    let entries = [
        ("a", "child", 1.0),
        ("child", "other", 2.0),
        ("a", "child", 3.0),
        ("b", "other", 1.0),
    ];
    let slots = entries.map(|(id, name, timestamp)| {
        queue.enqueue(Entry {
            timestamp,
            ..entry(id, name, Some("run"))
        })
    });
    assert_eq!(
        Vec::from_iter(queue.claim(&"run".into(), &["child".into()], 2.0).slots()),
        slots[..2]
    );
}

fn notice(run: usize, targets: &[&'static str]) -> Notice {
    let run_id = run.to_string().into();
    let targets = targets.iter().map(|&target| target.into()).collect();
    Notice {
        owner: 0,
        run_id,
        terminal_id: "".into(),
        terminal_at: 1.0,
        source: "result-relay".into(),
        targets,
    }
}

#[test]
fn a_target_is_drained_once_for_each_end_of_a_child() {
    let mut ledger = Ledger::default();
    let end = || notice(1, &["a"]);
    let malformed = [
        notice(1, &[" "]),
        Notice {
            run_id: "".into(),
            ..end()
        },
        Notice {
            terminal_at: f64::NAN,
            ..end()
        },
        Notice {
            source: "other".into(),
            ..end()
        },
    ];
    assert!(
        malformed
            .into_iter()
            .all(|notice| ledger.admit(notice) == Admission::Ignore)
    );
    for (ticket, drained) in [(1, false), (2, true)] {
        assert_eq!(
            [end(), end()].map(|it| ledger.admit(it)),
            [
                Admission::Start(ticket, vec!["a".into()]),
                Admission::Join(ticket)
            ]
        );
        ledger.finish(ticket, drained);
    }
    assert_eq!(ledger.admit(end()), Admission::Ignore);
    assert_eq!(
        ledger.admit(notice(1, &["a", "b"])),
        Admission::Start(3, vec!["b".into()])
    );
}

#[test]
fn the_last_thousand_ends_are_remembered() {
    let mut ledger = Ledger::default();
    for run in 0..=1000 {
        let Admission::Start(ticket, _) = ledger.admit(notice(run, &["a"])) else {
            panic!("run {run} is new")
        };
        ledger.finish(ticket, true);
    }
    assert_eq!(
        [0, 1].map(|run| ledger.admit(notice(run, &["a"])) == Admission::Ignore),
        [false, true]
    );
}
