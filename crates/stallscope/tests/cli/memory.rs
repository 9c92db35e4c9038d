//! False sharing, from timer samples and watchpoints.
//!
//! `STALLSCOPE_ROUNDS=10` judges both builds of each workload ten times as root and ten times without, for 2 s each.
//! `STALLSCOPE_MODES` may list the only modes to judge.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{AS_NOBODY, Lab, wait_until};

/// The offset, the size and a part of the name of some data. An offset of `None` is not fixed by the source.
type Data = (Option<u64>, u64, &'static str);

#[derive(Clone, Copy)]
pub(crate) enum Truth {
    /// Two threads, in these functions, use these two pieces of one line.
    False([(&'static str, Data); 2]),
    True,
    Uncontended,
    NeverAtOnce,
}

const fn at(offset: u64, size: u64, name: &'static str) -> Data {
    (Some(offset), size, name)
}

pub(crate) const C: [(&str, Truth); 22] = [
    (
        "atomics",
        Truth::False([("count_hits", at(0, 8, "stats.hits")), ("count_misses", at(8, 8, "stats.misses"))]),
    ),
    (
        "array",
        Truth::False([
            ("count_in_array", at(0, 8, "counters[0]")),
            ("count_in_array", at(8, 8, "counters[1]")),
        ]),
    ),
    (
        "slots",
        Truth::False([
            ("count_in_slot", at(40, 8, "slots[2].count")),
            ("count_in_slot", at(56, 8, "slots[3].count")),
        ]),
    ),
    (
        "heap-slots",
        Truth::False([("count_in_slot", at(8, 8, "slot.count")), ("count_in_slot", at(24, 8, "slot.count"))]),
    ),
    ("bytes", Truth::False([("count_byte", at(4, 1, "")), ("count_byte", at(5, 1, ""))])),
    (
        "reader",
        Truth::False([("check_limit", at(0, 8, "config.limit")), ("advance", at(8, 8, "config.progress"))]),
    ),
    (
        "rare-writer",
        Truth::False([
            ("check_limit", at(0, 8, "config.limit")),
            ("advance_seldom", at(8, 8, "config.progress")),
        ]),
    ),
    (
        "mutexes",
        Truth::False([
            ("lock_and_unlock", at(0, 4, "locks.left")),
            ("lock_and_unlock", (None, 4, "locks.right")),
        ]),
    ),
    (
        "processes",
        Truth::False([("count_hits", at(0, 8, "stats.hits")), ("count_misses", at(8, 8, "stats.misses"))]),
    ),
    (
        "either",
        Truth::False([("count_either", at(0, 8, "stats.hits")), ("count_either", at(8, 8, "stats.misses"))]),
    ),
    ("pool", Truth::False([("run_tasks", at(0, 8, "tasks[0]")), ("run_tasks", at(8, 8, "tasks[1]"))])),
    (
        "brief",
        Truth::False([
            ("count_briefly", at(0, 8, "stats.hits")),
            ("count_briefly", at(8, 8, "stats.misses")),
        ]),
    ),
    (
        "fleeting",
        Truth::False([("count_once", at(0, 8, "stats.hits")), ("count_once", at(8, 8, "stats.misses"))]),
    ),
    ("counter", Truth::True),
    ("queue", Truth::True),
    ("padded", Truth::Uncontended),
    ("spaced", Truth::Uncontended),
    ("readers", Truth::Uncontended),
    ("one-cpu", Truth::NeverAtOnce),
    ("forked", Truth::Uncontended),
    ("turns", Truth::NeverAtOnce),
    ("relay", Truth::NeverAtOnce),
];

const CPP: [(&str, Truth); 4] = [
    (
        "heap",
        Truth::False([("count_hits", at(0, 8, "stats.hits")), ("count_misses", at(8, 8, "stats.misses"))]),
    ),
    ("array", Truth::False([("count", at(8, 4, "counts[2]")), ("count", at(12, 4, "counts[3]"))])),
    ("mutexes", Truth::False([("guard", at(0, 4, "locks.left")), ("guard", (None, 4, "locks.right"))])),
    ("padded", Truth::Uncontended),
];

const RUST: [(&str, Truth); 4] = [
    (
        "atomics",
        Truth::False([("count_hits", at(0, 8, "STATS.hits")), ("count_misses", at(8, 8, "STATS.misses"))]),
    ),
    (
        "heap",
        Truth::False([("count_hits", at(0, 8, "Stats.hits")), ("count_misses", at(8, 8, "Stats.misses"))]),
    ),
    ("mutexes", Truth::False([("guard", (None, 4, "LOCKS.0")), ("guard", (None, 4, "LOCKS.1"))])),
    ("padded", Truth::Uncontended),
];

impl Truth {
    pub(crate) fn holds_in(self, view: &Value) -> bool {
        let lines = view["lines"].as_array().unwrap();
        let Self::False(sides) = self else {
            return lines.iter().all(|line| line["verdict"] == "true-sharing")
                && lines.is_empty() == matches!(self, Self::Uncontended | Self::NeverAtOnce);
        };
        let Some(line) = lines.iter().find(|line| line["verdict"] == "false-sharing") else { return false };
        let [one, other] = sides.map(|(function, (offset, size, name))| {
            let is_it = |access: &&Value| {
                offset.is_none_or(|offset| access["offset"] == offset)
                    && access["size"] == size
                    && access["function"].as_str().unwrap().ends_with(function)
                    && access["variable"].as_str().unwrap_or_default().ends_with(name)
            };
            line["accesses"]
                .as_array()
                .unwrap()
                .iter()
                .filter(is_it)
                .map(|access| &access["tid"])
                .collect::<Vec<_>>()
        });
        one.iter().any(|one| other.iter().any(|other| one != other))
    }
}

/// Judges each mode. By default that takes a second, with the two programs, and with root and without, in turn.
fn judge(lab: Lab, programs: [&str; 2], modes: &[(&str, Truth)]) {
    let (lab, mut wrong) = (lab.alone(), Vec::new());
    let rounds: Option<usize> = std::env::var("STALLSCOPE_ROUNDS").ok().map(|rounds| rounds.parse().unwrap());
    let (runs, seconds) = rounds.map_or((1, 1), |rounds| (2 * rounds, 2));
    let is_chosen = |mode: &str| {
        std::env::var("STALLSCOPE_MODES").ok().is_none_or(|all| all.split(',').any(|one| one == mode))
    };
    for (build, program) in programs.into_iter().enumerate() {
        for (index, (mode, truth)) in modes.iter().enumerate().filter(|(_, (mode, _))| is_chosen(mode)) {
            if rounds.is_none() && index % 2 != build {
                continue;
            }
            for run in 0..runs {
                let user = if (index / 2 + run) % 2 == 0 && rustix::process::geteuid().is_root() {
                    AS_NOBODY
                } else {
                    ""
                };
                let target = lab.start(&format!("{user} ./{program} {mode}"));
                let record = format!("{user} stallscope record -p {} -t 0", target.pid());
                let verdict = lab.sh(&format!("rm -f r.rawdata; {record} -d 0.05 -o r.rawdata > /dev/null; {record} -d {seconds} -m -i r.rawdata"));
                drop(target);
                let view = lab.json("stallscope report -t memory --json r.rawdata");
                let expected = match truth {
                    Truth::False(_) => "Possible false sharing detected\n",
                    Truth::NeverAtOnce => "False sharing could not be judged\n",
                    Truth::True | Truth::Uncontended => "No false sharing detected\n",
                };
                if verdict != expected || !truth.holds_in(&view) {
                    wrong.push(format!(
                        "{user} {program} {mode}: {}",
                        lab.sh("stallscope report -t memory --wide r.rawdata")
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn c_workloads_get_their_verdicts() {
    needs!("sampling", "two-cpus", "setpriv");
    let lab = Lab::for_any_user();
    lab.build("sharing.c", "slow", "-O0 -fno-omit-frame-pointer -fno-pie -no-pie");
    lab.build("sharing.c", "fast", "-fpie -pie");
    judge(lab, ["slow", "fast"], &C);
}

#[test]
fn cpp_workloads_get_their_verdicts() {
    needs!("sampling", "two-cpus", "setpriv", "c++");
    let lab = Lab::for_any_user();
    lab.build("sharing.cpp", "slow", "-std=c++17 -O0 -fno-omit-frame-pointer -fpie -pie");
    lab.build("sharing.cpp", "fast", "-std=c++17 -fno-pie -no-pie");
    judge(lab, ["slow", "fast"], &CPP);
}

#[test]
fn rust_workloads_get_their_verdicts() {
    needs!("sampling", "two-cpus", "setpriv", "rustc");
    let lab = Lab::for_any_user();
    lab.build("sharing.rs", "slow", "--edition 2021 -g");
    lab.build("sharing.rs", "fast", "--edition 2021 -g -C opt-level=2");
    judge(lab, ["slow", "fast"], &RUST);
}

#[test]
fn devopts_three_commands_work_through_a_link() {
    needs!("sampling", "two-cpus");
    let lab = Lab::new().alone();
    lab.build("sharing.c", "sharing", "-fno-pie -no-pie");
    let target = lab.start("./sharing atomics");
    let saved = lab.sh(&format!(
        "ln -s bin/stallscope devopt.sh; ./devopt.sh record -p {} -d 0.3 -t 0 -o out",
        target.pid()
    ));
    let file = saved.trim().strip_prefix("Saved the record data to ").unwrap();
    assert!(file.contains("/out/devopt_"), "{file}");
    assert_eq!(
        lab.sh(&format!("./devopt.sh record -p {} -d 1 -m -i {file}", target.pid())),
        "Possible false sharing detected\n"
    );
    let script = lab.sh(&format!("./devopt.sh script -t memory -i {file}"));
    let lines: Vec<&str> = script.lines().collect();
    let line_address = lab.sh("nm sharing | sed -n 's/^0*\\(.*\\) b stats$/0x\\1/p'");
    let words: Vec<&str> = lines[0].split(' ').collect();
    assert_eq!(
        [&words[..2], &words[3..4], &words[5..]].concat().join(" "),
        format!("FS 1: <-> Type:SS CacheLineAddr:{} Access Info: A:+0x0,8B;B:+0x8,8B", line_address.trim())
    );
    for (index, label, function, address) in
        [(1, "A", "count_hits", words[2]), (2, "B", "count_misses", words[4])]
    {
        let line = lab.sh(&format!("grep -n 'void {function}' \"$W/sharing.c\" | cut -d: -f1"));
        assert_eq!(
            lines[index],
            format!("   {label}: {function}@{}:{}", lab.path("sharing").display(), line.trim())
        );
        assert!(lab.sh(&format!("addr2line -f -e sharing {address}")).starts_with(function));
    }
    assert!(lines[3..].iter().all(|line| line.starts_with("   Data of ")), "{script}");
    assert!(lab.sh(&format!("stallscope report -t memory {file}")).contains("`alignas("));
}

#[test]
fn passes_only_append_and_one_that_is_killed_does_no_harm() {
    needs!("sampling", "two-cpus");
    let lab = Lab::new().alone();
    lab.build("sharing.c", "sharing", "");
    let target = lab.start("./sharing slots");
    let profile = lab.record(&format!("-p {} -d 0.3 -t 0", target.pid()));
    let (read, refine) = (
        || fs::read(lab.path("r.rawdata")).unwrap(),
        format!("stallscope record -p {} -m -i r.rawdata", target.pid()),
    );
    let original = read();
    let mut recorder = lab.start_recorder(&format!("{refine} -d 60 -I 100"));
    assert!(lab.expect(1, &refine).1.contains("another stallscope is writing"));
    wait_until("accesses are written", || {
        lab.json("stallscope report -t memory --json r.rawdata")["resolved"].as_u64() > Some(100)
    });
    recorder.signal(Signal::KILL);
    recorder.finish();
    lab.sh("truncate -s -3 r.rawdata");
    let torn = read();
    assert_eq!(lab.sh(&format!("{refine} -d 1")), "Possible false sharing detected\n");
    assert!(torn.starts_with(&original) && read().starts_with(&torn));
    let view = lab.json("stallscope report -t memory --json r.rawdata");
    assert!(view["passes"] == 2 && view["truncated_file"] == true && C[2].1.holds_in(&view), "{view:#}");
    assert_eq!(lab.report("r.rawdata").hot["functions"], profile.hot["functions"]);
    let past_the_sampling = lab.json("stallscope report -t memory --json --from 0.6 r.rawdata");
    assert!(C[2].1.holds_in(&past_the_sampling), "{past_the_sampling:#}");
}

#[test]
fn a_command_gets_both_passes_in_one_new_file() {
    needs!("sampling", "two-cpus");
    let lab = Lab::new().alone();
    lab.build("sharing.c", "sharing", "");
    let out = lab.sh("stallscope record -m -d 1 -o r.rawdata -- ./sharing array");
    assert!(out.ends_with("r.rawdata\nPossible false sharing detected\n"), "{out}");
    assert!(lab.report("r.rawdata").share("count_in_array") > 0.9);
}

#[test]
fn a_file_that_cannot_be_refined_is_refused_before_anything_is_collected() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("sharing.c", "sharing", "");
    let target = lab.start("./sharing one-cpu");
    lab.record(&format!("-p {} -d 0.2 -t 0", target.pid()));
    lab.sh("cp r.rawdata locked.rawdata; chmod 444 locked.rawdata; cp \"$W/../formats/v1.rawdata\" foreign.rawdata; chmod 644 foreign.rawdata; echo hello > text");
    let before = lab.sh("cksum *.rawdata text");
    for (status, arguments, cause) in [
        (1, "-m -i absent.rawdata", "there is no file"),
        (1, "-m -i foreign.rawdata", "nor the same build"),
        (1, "-m -i locked.rawdata", "make it writable"),
        (1, "-m -i text", "not a stallscope recording"),
        (1, "-m -i bin", "is a directory"),
        (2, "-i r.rawdata", "add -m"),
    ] {
        let (out, errors) = lab.expect(status, &format!("stallscope record -p {} {arguments}", target.pid()));
        assert!(
            out.is_empty() && errors.contains(cause) && !errors.contains("Recording"),
            "{arguments}: {errors}"
        );
    }
    assert_eq!(lab.sh("cksum *.rawdata text"), before);
}

#[test]
fn an_idle_process_and_threads_on_one_cpu_are_not_judged_and_the_cause_is_given() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("sharing.c", "sharing", "");
    for (command, cause) in
        [("sh -c 'echo; exec sleep 60'", "hardly ran"), ("./sharing one-cpu", "on one CPU")]
    {
        let target = lab.start(command);
        let (out, errors) = lab.expect(0, &format!("stallscope record -m -t 0 -d 1 -p {}", target.pid()));
        assert!(
            out.ends_with("False sharing could not be judged\n") && errors.contains(cause),
            "{out}{errors}"
        );
    }
}
