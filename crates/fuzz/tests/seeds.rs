//! The fuzz targets on their seeds, on the inputs that once broke them, and on a fixed series of mutations.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

fn inputs(folder: &str, target: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(target);
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn check(target: &str, run: fn(&[u8]) -> usize, cases: u32) {
    let seeds = inputs("seeds", target);
    assert!(!seeds.is_empty());
    for (path, seed) in &seeds {
        assert!(run(seed) > 0, "nothing of {} is understood", path.display());
    }
    for (path, input) in inputs("findings", target) {
        assert!(std::panic::catch_unwind(|| run(&input)).is_ok(), "{}", path.display());
    }
    let bytes = prop_oneof![prop::collection::vec(any::<u8>(), 1..3), Just(vec![0xff; 8]), Just(vec![0; 8])];
    let mutation = (any::<Index>(), prop::collection::vec((any::<Index>(), bytes), 1..4));
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&mutation, |(seed, changes)| {
        let mut input = seed.get(&seeds).1.clone();
        for (at, bytes) in changes {
            let at = at.index(input.len());
            input[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
        }
        run(&input);
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! targets {
    ($($target:ident: $cases:expr),*) => {$(
        #[test]
        fn $target() {
            check(stringify!($target), stallscope_fuzz::$target, $cases);
        }
    )*};
}

targets!(rawdata: 200, perf_data: 300, spe: 2000, events: 2000, tracepoint: 2000, kallsyms: 500, perf_map: 500,
    jitdump: 500, fdinfo: 2000, unwind: 300, module: 200, demangle: 2000, python: 1000, hotspot: 200);
