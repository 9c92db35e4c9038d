//! Each model's formulas against cases that were worked out apart from them, from whole counts.

use crate::{Core, Counter, Encoding, Shares, by_id, select::ALL};

/// What a hypervisor that filters events lets through: Intel's slots, reference cycles and mispredicts, and Arm's mispredicts.
const ARCHITECTURAL: [&str; 5] = ["instructions=", "1a4=", "13c=", "c5=", "10="];

/// Each core with its counts, and the shares of both levels.
fn cases() -> Vec<(Core, &'static str, &'static str, &'static str)> {
    let case = |line: &'static str| {
        let [model, counts, level_1, level_2] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (id, width) = model.split_once(' ').unwrap();
        (Core { model: by_id(id).unwrap(), width: width.parse().unwrap() }, counts, level_1, level_2)
    };
    let cases: Vec<_> = include_str!("worked_cases.txt").lines().skip(1).map(case).collect();
    assert_eq!(cases.len(), ALL.len() - 1, "every model but the generic one has a case");
    cases
}

/// The shares from `counts`, of which those that `counts_at_all` refuses stay at zero.
fn shares(core: Core, counts: &str, counts_at_all: impl Fn(&str) -> bool) -> Shares {
    let rate = |counter: Counter| {
        let key = match counter.encoding {
            Encoding::Raw(config) => format!("{config:x}="),
            Encoding::Generic(_) => format!("{}=", counter.name),
        };
        let count: f64 = counts.split(' ').find_map(|count| count.strip_prefix(&key))?.parse().unwrap();
        Some(if counts_at_all(&key) { count / 1000.0 } else { 0.0 })
    };
    core.shares(&rate, &rate)
}

#[test]
fn no_model_gives_a_share_if_only_the_architectural_events_count() {
    for (core, counts, ..) in cases() {
        assert_eq!(
            shares(core, counts, |key| ARCHITECTURAL.contains(&key)),
            Shares::default(),
            "{}",
            core.model.id
        );
    }
}

#[test]
fn a_dead_counter_takes_only_the_shares_that_need_it_and_changes_no_other() {
    for (core, counts, ..) in cases() {
        let whole = shares(core, counts, |_| true);
        for dead in core.model.counters.iter().filter(|counter| counter.is_dead(0.0)) {
            let Encoding::Raw(config) = dead.encoding else { continue };
            let left = shares(core, counts, |key| key != format!("{config:x}="));
            let kept = left
                .level_1()
                .into_iter()
                .zip(whole.level_1())
                .all(|(left, whole)| left.is_none() || left == whole);
            assert!(
                left != whole && kept && left.level_2.iter().all(|part| whole.level_2.contains(part)),
                "{} without {}: {left:?}",
                core.model.id,
                dead.name
            );
        }
    }
}

#[test]
fn every_model_gives_the_worked_out_shares() {
    for (core, counts, level_1, level_2) in cases() {
        let (id, shares) = (core.model.id, shares(core, counts, |_| true));
        let is_near = |share: f64, expected: &str| (share - expected.parse::<f64>().unwrap()).abs() < 1e-4;
        for (share, expected) in shares.level_1().into_iter().zip(level_1.split(' ')) {
            assert!(share.map_or(expected == "-", |share| is_near(share, expected)), "{id}: {shares:?}");
        }
        assert_eq!(shares.level_2.len(), level_2.split_whitespace().count(), "{id}: {shares:?}");
        for ((name, share), expected) in shares.level_2.iter().zip(level_2.split(' ')) {
            assert!(
                expected.strip_prefix(&format!("{name}=")).is_some_and(|value| is_near(*share, value)),
                "{id}: {shares:?}"
            );
        }
    }
}
