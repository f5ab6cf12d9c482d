use std::collections::BTreeSet;

use proptest::prelude::*;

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
        from: Address { id: text(id), name: Some(text(name)) },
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
        let (mut queued, mut discarded) = (BTreeSet::new(), BTreeSet::new());
        let (mut claimable_by, mut claims) = (BTreeMap::new(), Vec::<Claim>::new());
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
    let entries = [("a", None), ("b", None), ("c", Some("other")), ("d", Some("run"))];
    let slots = entries.map(|(id, run)| queue.enqueue(entry(id, "child", run)));
    let claim = |queue: &mut IdleQueue| queue.claim(&"run".into(), &["child".into()], 1.0).slots().collect::<Vec<_>>();
    assert_eq!(claim(&mut queue), [slots[3]]);
    queue.remove(slots[0]);
    assert_eq!(claim(&mut queue), [slots[1]]);
}
