//! Each model's formulas against cases that were worked out apart from them, from whole counts.

use crate::{Core, Encoding, by_id};

#[test]
fn every_model_gives_the_worked_out_shares() {
    let cases: Vec<&str> = include_str!("worked_cases.txt").lines().skip(1).collect();
    assert_eq!(cases.len(), 21);
    for case in cases {
        let [model, counts, level_1, level_2] = case.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let (id, width) = model.split_once(' ').unwrap();
        let core = Core { model: by_id(id).unwrap(), width: width.parse().unwrap() };
        let shares = core.shares(&|counter| {
            let key = match counter.encoding {
                Encoding::Raw(config) => format!("{config:x}="),
                Encoding::Generic(_) => format!("{}=", counter.name),
            };
            Some(
                counts.split(' ').find_map(|count| count.strip_prefix(&key))?.parse::<f64>().unwrap()
                    / 1000.0,
            )
        });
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
