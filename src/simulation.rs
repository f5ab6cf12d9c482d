//! The real broker and client state machines on a fake clock and network, with crashes and cut connections at random.

mod script;
mod world;

use self::script::{Tally, play};
use self::world::Sabotage;

const SEEDS: u64 = 2000;

#[test]
fn nothing_is_lost_repeated_reordered_or_left_waiting() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    let mut total = Tally::default();
    for seed in 0..seeds {
        play(seed, None, &mut total).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    }
    println!("{total:?}");
    let Tally {
        delivered,
        held,
        answered,
        deadlocks,
        crashes,
        cuts,
    } = total;
    assert!(
        [delivered, held, answered, deadlocks, crashes, cuts]
            .iter()
            .all(|&count| count > seeds / 20),
        "{total:?}"
    );
}

/// Each breaks one mechanism, by changing or dropping the frames that carry it.
#[test]
fn a_fault_put_in_on_purpose_is_caught() {
    let faults: [(Sabotage, &str); 5] = [
        (
            |frame| (!frame.contains("copyFor")).then(|| frame.into()),
            "lost",
        ),
        (
            |frame| {
                Some(
                    frame
                        .replace("\"seq\"", "\"unnumbered\"")
                        .replace("\"receipt\"", "\"ping\""),
                )
            },
            "twice",
        ),
        (
            |frame| (!frame.contains("cancel_ask")).then(|| frame.into()),
            "false deadlock",
        ),
        (
            |frame| Some(frame.replace("\"asks\"", "\"forgotten\"")),
            "never ended",
        ),
        (
            |frame| Some(frame.replace("\"oldest\"", "\"unchecked\"")),
            "never ended",
        ),
    ];
    let mut missed = Vec::new();
    for (number, (sabotage, expected)) in faults.into_iter().enumerate() {
        let mut violations =
            (0..SEEDS).filter_map(|seed| play(seed, Some(sabotage), &mut Tally::default()).err());
        if !violations.any(|violation| violation.contains(expected)) {
            missed.push(number);
        }
    }
    assert_eq!(missed, [0; 0], "these faults were not caught");
}
