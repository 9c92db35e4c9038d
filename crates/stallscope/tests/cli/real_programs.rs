//! Programs that were not written for these tests, with perf as the judge.

use std::collections::HashMap;

use rustix::process::Signal;

use crate::support::{FOREVER, Lab, Report, Running, free_port, tell, wait_until};

/// Records `pid` with both tools at once, and asserts that they agree on each hot function in user mode.
fn assert_agrees_with_perf(lab: &Lab, pid: u32, known: &str) -> Report {
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -f 2003 -d 100 -I 200 -p {pid}"));
    let mut perf = lab.start(&format!(
        "perf record -q -F 1999 -m 16M --call-graph dwarf -o perf.data -p {pid} -- sh -c 'echo on; read line'"
    ));
    lab.await_samples(8000);
    perf.release();
    recorder.signal(Signal::INT);
    assert_eq!((perf.finish().0, recorder.finish().0), (Some(0), Some(0)));

    let table =
        lab.sh("perf report --stdio -q -g none --no-children --no-inline --sort dso,sym -t '|' -i perf.data");
    let (mut modules, mut functions) = (HashMap::<&str, f64>::new(), HashMap::<(&str, &str), f64>::new());
    for row in table
        .lines()
        .filter(|row| row.contains('|'))
        .map(|row| row.split('|').map(str::trim).collect::<Vec<_>>())
    {
        let share = row[0].trim_end_matches('%').parse::<f64>().unwrap() / 100.0;
        *modules.entry(row[1]).or_default() += share;
        // Of a vDSO function's two names, perf takes the longer.
        *functions.entry((row[1], row[2][4..].trim_start_matches("__vdso_"))).or_default() += share;
    }
    let ours = lab.report("r.rawdata --all-frames");
    for (module, share) in modules {
        let our_share = ours.share_where(|function| function["module"] == module);
        assert!((share - our_share).abs() < 0.05, "{module}: perf has {share}, we have {our_share}");
    }
    // libc's functions have many aliases, and the two tools choose differently among them.
    let comparable = functions
        .iter()
        .filter(|((module, name), _)| !name.starts_with("0x") && !module.starts_with("libc."));
    for ((_, name), share) in comparable.filter(|(_, share)| **share > 0.005) {
        assert!(
            (share - ours.share(name)).abs() < 0.03,
            "{name}: perf has {share}, we have {}",
            ours.share(name)
        );
    }
    assert!(ours.share_with(known) > 0.5, "{}", ours.folded);
    ours
}

fn start_python(lab: &Lab) -> Running {
    let program = "import json\nprint(flush=True)\nwhile True: json.loads(json.dumps({str(i): i * i for i in range(50)}))";
    lab.start(&format!("/usr/bin/python3 -c '{program}'"))
}

/// The server, and its load.
fn start_redis(lab: &Lab) -> (Running, Running) {
    let port = free_port();
    let server = lab.start(&format!(
        "sh -c 'echo starting; exec redis-server --bind 127.0.0.1 --port {port} --save \"\" > log'"
    ));
    wait_until("redis listens", || lab.sh("cat log || true").contains("Ready to accept"));
    let load = format!("redis-benchmark -h 127.0.0.1 -p {port} -l -P 64 -r 100000 -t set,get,zadd -n 20000");
    (server, lab.start(&format!("sh -c 'echo starting; exec {load} > /dev/null'")))
}

#[test]
fn python_agrees_with_perf() {
    needs!("root", "perf", "/usr/bin/python3");
    let lab = Lab::new();
    let python = start_python(&lab);
    assert_agrees_with_perf(&lab, python.pid(), "_PyEval_EvalFrameDefault").assert_whole();
}

#[test]
fn redis_under_load_agrees_with_perf() {
    needs!("root", "perf", "redis-server", "redis-benchmark");
    let lab = Lab::new();
    let (server, _load) = start_redis(&lab);
    assert_agrees_with_perf(&lab, server.pid(), "aeMain").assert_whole();
}

/// Records `pid` from both sources at once. Returns the function whose own or total share differs most, and by how much.
fn largest_difference(lab: &Lab, pid: u32) -> (String, f64) {
    let recorders = [("bpf", 2003), ("perf", 1811)].map(|(source, hertz)| {
        lab.spawn(&format!(
            "stallscope record --stack-source {source} -o {source}.rawdata -f {hertz} -t 0 -d 20 -p {pid}"
        ))
    });
    recorders.into_iter().for_each(|mut recorder| assert_eq!(recorder.finish().0, Some(0)));
    let mut differences = HashMap::<(String, &str), f64>::new();
    for (source, sign) in [("bpf", 1.0), ("perf", -1.0)] {
        let report = lab.report(&format!("{source}.rawdata --all-frames"));
        let native = report.functions().filter(|function| function["language"] != "python");
        for (function, key) in
            native.flat_map(|function| [(function, "self_weight"), (function, "total_weight")])
        {
            let share = function[key].as_f64().unwrap() / report.hot["weight"].as_f64().unwrap();
            *differences
                .entry((format!("{} in {}", function["name"], function["module"]), key))
                .or_default() += sign * share;
        }
    }
    lab.sh("rm bpf.rawdata perf.rawdata");
    let sizes = differences.into_iter().map(|((name, _), difference)| (name, difference.abs()));
    sizes.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap()
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn both_sources_of_stacks_agree_within_two_points() {
    needs!("bpf", "/usr/bin/python3", "redis-server", "redis-benchmark");
    let lab = Lab::new().alone();
    let python = largest_difference(&lab, start_python(&lab).pid());
    let (server, _load) = start_redis(&lab);
    for (name, difference) in [python, largest_difference(&lab, server.pid())] {
        tell(&format!("{name}: {:.2} points apart", 100.0 * difference));
        assert!(difference <= 0.02);
    }
}

#[test]
fn hundreds_of_megabytes_of_dwarf_lose_no_samples() {
    needs!("root", "c++", "ld.lld");
    let lab = Lab::new();
    lab.build("ballast.cpp", "ballast.o", "-c -std=c++20 -fno-eliminate-unused-debug-types");
    lab.build_in_place("spin.c", "large", "-fuse-ld=lld $(yes ballast.o | head -$((300000000 / $(size -A ballast.o | awk '/^.debug_info/ {print $2}')))) -lstdc++");
    assert!(lab.path("large").metadata().unwrap().len() > 250 << 20);
    let target = lab.start(&format!("./large {FOREVER}"));
    let report = lab.record(&format!("-f 4000 -I 200 -d 2 -p {}", target.pid()));
    report.assert_mostly("main;outer;middle;hot");
    assert_eq!(report.hot["lost"], 0);
    assert_eq!(lab.json("stallscope report -t lines --json r.rawdata")["lines"][0]["line"], 6);
}

#[test]
fn our_own_binary_gets_its_inlined_functions_while_it_is_recorded() {
    needs!("sampling");
    let lab = Lab::new();
    let files = "\"$W/../formats/v1.rawdata\" ".repeat(400);
    lab.sh(&format!("stallscope record -f 4000 -o r.rawdata -- stallscope script {files} > /dev/null"));
    let tree = lab.json("stallscope report -t tree --json r.rawdata");
    let is_inlined_rust =
        |node: &&serde_json::Value| node["inlined"] == true && node["module"] == "stallscope";
    assert!(tree["nodes"].as_array().unwrap().iter().filter(is_inlined_rust).count() > 20);
    assert!(!tree["notes"].to_string().contains("hottest"), "{}", tree["notes"]);
}

#[test]
fn go_is_named_and_unwound_even_when_stripped() {
    needs!("sampling", "go");
    let lab = Lab::new();
    for flags in ["", "-ldflags='-s -w'"] {
        lab.build_go("go", "spin.go", "spin", flags);
        let report = lab.record("-- ./spin");
        report.assert_mostly("runtime.main;main.main;main.outer;main.hot");
        assert!(report.whole() > 0.95, "{}", report.folded);
    }
}
