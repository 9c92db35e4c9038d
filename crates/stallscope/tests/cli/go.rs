//! Go's stacks, names and lines, from the table of its runtime.

use crate::support::{Lab, needs, tell};

const STRIPPED: &str = "-ldflags='-s -w'";
const LINKED_BY_C: &str = "-buildmode=pie -ldflags='-s -w -linkmode=external'";

/// Builds `switches` with `go`, and checks that each way off a goroutine's stack leads back to it.
fn assert_stacks_cross(lab: &Lab, go: &str, flags: &str) {
    lab.build_go(&format!("CGO_ENABLED=1 CC=cc {go}"), "switches.go", "switches", flags);
    let report = lab.record("-- ./switches 120");
    let samples_in = |parts: &[&str]| {
        let has_all =
            |line: &&str| parts.iter().try_fold(*line, |rest, part| Some(rest.split_once(part)?.1)).is_some();
        report
            .folded
            .lines()
            .filter(has_all)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>()
    };
    for (caller, inside) in [
        ("main.inGo", ";main.inlinedOuter;main.inlined"),
        ("main.inC", ";main._Cfunc_c_work"),
        ("main.inCallback", ";main.calledBack;main.inlinedOuter;main.inlined"),
        ("main.onSystemStack", ";runtime.callers;runtime.systemstack"),
        ("main.inVdso", "clock_gettime"),
    ] {
        let (all, crossed) = (samples_in(&[inside]), samples_in(&[";main.main;", caller, inside]));
        let is_shared = ["main.inGo", "main.inVdso"].contains(&caller);
        assert!(
            crossed > 0 && (is_shared || 10 * crossed >= 8 * all),
            "{go} {flags}: {caller}\n{}",
            report.folded
        );
    }
    let (in_handler, cut) =
        (samples_in(&[";main.main;", "syscall.", "tramp"]), samples_in(&["[incomplete", "tramp"]));
    assert!(in_handler > 2 * cut, "{go} {flags}\n{}", report.folded);
    assert!(samples_in(&[";runtime.goexit", "runtime.gcDrain"]) > 0, "{}", report.folded);
    assert!(
        report.whole() > 0.97 && !report.folded.contains("no-unwind-info];runtime."),
        "{go} {flags}\n{:#}",
        report.quality
    );
    let has_note = report.quality["notes"].to_string().contains("of the stacks have [missing frames]");
    assert_eq!(has_note, report.folded.contains("[missing frames]"), "{:#}", report.quality);
    let lines = lab.json("stallscope report -t lines --json r.rawdata");
    let wanted = lab.sh("grep -n 'the hot loop' \"$W/switches.go\" | cut -d: -f1");
    let is_it = |row: &serde_json::Value| {
        row["function"] == "main.inlined" && row["line"].as_u64() == wanted.trim().parse().ok()
    };
    assert!(lines["lines"].as_array().unwrap().iter().any(is_it), "{lines:#}");
    tell(&format!("{go} {flags}: {:.1}% whole", 100.0 * report.whole()));
}

#[test]
fn stacks_cross_every_switch_and_have_inlined_functions_without_dwarf() {
    needs!("root", "go", "recent-go");
    let lab = Lab::new();
    assert_stacks_cross(&lab, "go", STRIPPED);
    assert_stacks_cross(&lab, &needs::go(26), LINKED_BY_C);
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn every_release_in_every_way_of_linking() {
    needs!("root", "micromamba");
    let lab = Lab::new();
    for minor in 18..=26 {
        lab.sh(&format!(
            "XDG_CACHE_HOME={:?} \"$ROOT/scripts/recent-go\" 1.{minor}",
            needs::cache().parent().unwrap()
        ));
        for flags in ["", STRIPPED, LINKED_BY_C, "-ldflags='-s -w -linkmode=internal'"] {
            assert_stacks_cross(&lab, &needs::go(minor), flags);
        }
    }
}
