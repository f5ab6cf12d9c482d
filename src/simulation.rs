//! The real broker and client state machines on a fake clock and network, with crashes and cut connections at random.
//!
//! `SIMULATION_SEEDS` sets how many stories are played, and `SIMULATION_SEED` picks one.

mod fates;
mod script;
mod team;
mod world;

use self::script::{Tally, play};
use self::world::Sabotage;

const SEEDS: u64 = 2000;
const FATE_SEEDS: u64 = 1000;
const TEAM_SEEDS: u64 = 400;

/// Fails with the first violations. Returns how many stories it has played.
fn play_all(count: u64, mut play: impl FnMut(u64) -> Result<(), String>) -> u64 {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let seeds = match setting("SIMULATION_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SIMULATION_SEEDS").unwrap_or(count),
    };
    let violations: Vec<_> = seeds
        .clone()
        .filter_map(|seed| Some(format!("seed {seed}: {}", play(seed).err()?)))
        .take(30)
        .collect();
    assert!(violations.is_empty(), "\n{}", violations.join("\n"));
    seeds.end - seeds.start
}

#[test]
fn every_accepted_message_is_read_or_its_sender_can_learn_why_not() {
    let mut total = fates::Tally::default();
    let seeds = play_all(FATE_SEEDS, |seed| fates::play(seed, None, &mut total));
    println!("{seeds} stories of {} steps: {total:?}", fates::STEPS);
    let counts = [
        total.read,
        total.repeated,
        total.cancelled,
        total.withdrawn,
        total.expired,
        total.unstored,
        total.kills,
        total.crashes,
    ];
    assert!(counts.iter().all(|&count| count > seeds / 20), "{total:?}");
}

#[test]
fn nothing_is_lost_repeated_reordered_or_left_waiting() {
    let mut total = Tally::default();
    let seeds = play_all(SEEDS, |seed| play(seed, None, &mut total));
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

/// Each changes the frames of one mechanism, and must break the rule that this is there for.
#[test]
fn a_fault_in_a_messages_fate_is_caught() {
    let faults: [(Sabotage, &str); 6] = [
        (
            |frame| Some(frame.replace("\"redelivered\"", "\"new\"")),
            "repeated without a mark",
        ),
        (
            |frame| Some(frame.replace("\"kept\"", "\"read\"")),
            "is left as Read, with 0 reads",
        ),
        (
            |frame| {
                Some(
                    frame
                        .replace("\"copyFor\"", "\"copy\"")
                        .replace("\"numbered\"", "\"n\""),
                )
            },
            "lost untold",
        ),
        (
            |frame| Some(frame.replace("\"expiresInMs\"", "\"lasts\"")),
            "read after it had expired",
        ),
        (
            |frame| Some(frame.replace("\"cancelled\":false", "\"cancelled\":true")),
            "read after it was cancelled",
        ),
        (
            |frame| Some(frame.replace("\"cancel_ask\"", "\"ping\"")),
            "read after its ask had ended",
        ),
    ];
    for (sabotage, expected) in faults {
        let mut violations = (0..FATE_SEEDS).filter_map(|seed| {
            fates::play(seed, Some(sabotage), &mut fates::Tally::default()).err()
        });
        assert!(
            violations.any(|violation| violation.contains(expected)),
            "{expected}"
        );
    }
}

#[test]
fn a_team_loses_no_job_shares_no_claim_and_ends_every_wait() {
    let mut total = team::Tally::default();
    let seeds = play_all(TEAM_SEEDS, |seed| team::play(seed, None, &mut total));
    println!("{seeds} stories of {} steps: {total:?}", team::STEPS);
    assert_eq!(total.rarer_than(seeds / 50), [], "{total:?}");
}

/// Each changes the frames or the stored form of one mechanism, and must break the rule that this is there for.
#[test]
fn a_fault_in_a_teams_work_is_caught() {
    fn without(frame: &str, part: &str) -> Option<String> {
        (!frame.contains(part)).then(|| frame.into())
    }
    let faults: [(Sabotage, &str); 13] = [
        (
            |frame| {
                Some(
                    frame
                        .replace("\"started\"", "\"read\"")
                        .replace("working", ""),
                )
            },
            "is left as Read, and nobody has done it",
        ),
        (
            |frame| Some(frame.replace("\"kept\"", "\"requeued\"")),
            "is with two live members",
        ),
        (
            |frame| Some(frame.replace("working", "")),
            "came to a member that has another",
        ),
        (
            |frame| Some(frame.replace("\"redelivered\"", "\"new\"")),
            "repeated without a mark",
        ),
        (
            |frame| Some(frame.replace("\"tries\"", "\"forgotten\"")),
            "more than three tries",
        ),
        (
            |frame| Some(frame.replace("\"cancelled\":false", "\"cancelled\":true")),
            "cancelled, and read",
        ),
        (
            |frame| Some(frame.replace("\"to\":\"*\"", "\"to\":\"ann\"")),
            "has left out",
        ),
        (
            |frame| Some(frame.replace("\"team\"", "\"forgotten\"")),
            "overlap",
        ),
        (
            |frame| Some(frame.replace("\"since\"", "\"forgotten\"")),
            "overlap",
        ),
        (|frame| without(frame, "claim_lost"), "overlap"),
        (
            |frame| without(frame, "would each wait for the next. Release"),
            "never ended",
        ),
        (
            |frame| Some(frame.replace("\"blocking\":true", "\"blocking\":false")),
            "never ended",
        ),
        (
            |frame| Some(frame.replace("\"name\":\"crew\",\"idle\"", "\"name\":\"x\",\"idle\"")),
            "never ended",
        ),
    ];
    let mut missed = Vec::new();
    for (number, (sabotage, expected)) in faults.into_iter().enumerate() {
        let mut violations = (0..TEAM_SEEDS)
            .filter_map(|seed| team::play(seed, Some(sabotage), &mut team::Tally::default()).err());
        if !violations.any(|violation| violation.contains(expected)) {
            missed.push(number);
        }
    }
    assert_eq!(missed, [0; 0], "these faults were not caught");
}
