//! Tracing function calls, by each method.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{AS_NOBODY, Lab, repeat_after_steal, wait_until};

const METHODS: [&str; 2] = ["uprobe_multi", "perf_uprobe"];
pub(crate) const SURVIVORS: &str =
    "--function may_jump --function step --function resume --function may_quit --function look_back";
pub(crate) const TAILS: &str =
    "--function 'hands_on*' --function two_ms --function split --function count_down";

pub(crate) fn view(lab: &Lab) -> Value {
    lab.json("stallscope report -t trace --json r.rawdata")
}

/// Traces a command from its start, and returns what it printed and the view.
fn trace(lab: &Lab, method: &str, functions: &str, command: &str) -> (String, Value) {
    let out = lab.sh(&format!("rm -f r.rawdata; stallscope record -o r.rawdata -f 99 --trace-method {method} {functions} -- {command}"));
    let view = view(lab);
    assert!(view["method"] == method && view["lost"] == 0, "{view:#}");
    (out.split("Saved the record").next().unwrap().to_owned(), view)
}

#[track_caller]
pub(crate) fn named<'a>(view: &'a Value, list: &str, name: &str) -> &'a Value {
    view[list]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {list} of {view:#}"))
}

#[track_caller]
fn assert_calls(view: &Value, expected: &[(&str, u64, u64)]) {
    for (name, calls, unfinished) in expected {
        let function = named(view, "functions", name);
        assert!(function["calls"] == *calls && function["unfinished"] == *unfinished, "{function:#}");
    }
}

/// `out` is what the workload printed: for each function, the bounds that its own clock puts on the median.
#[track_caller]
fn assert_median(view: &Value, name: &str, out: &str) {
    let function = named(view, "functions", name);
    let bounds = out.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_once(' '));
    let [inside, around] = <[&str; 2]>::from(bounds.unwrap()).map(|bound| bound.parse::<u64>().unwrap());
    assert!((inside..=around).contains(&function["p50_ns"].as_u64().unwrap()), "{out}{function:#}");
    assert_eq!(function["probe_dominated"], false);
}

#[track_caller]
pub(crate) fn assert_tail_calls(view: &Value) {
    assert_calls(
        view,
        &[
            ("hands_on", 50, 0),
            ("hands_on_through", 50, 0),
            ("two_ms", 100, 0),
            ("split", 100, 0),
            ("count_down", 100, 0),
        ],
    );
    assert!(view["tree"].as_array().unwrap().iter().all(|node| node["depth"] == 0), "{view:#}");
}

#[track_caller]
pub(crate) fn assert_survivors(view: &Value) {
    assert_calls(
        view,
        &[
            ("may_jump", 100, 50),
            ("step", 100, 1),
            ("resume", 100, 0),
            ("may_quit", 4, 2),
            ("look_back", 100, 0),
        ],
    );
}

/// The code of `pid`'s program, as it is in memory.
pub(crate) fn code_of(pid: u32) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let range = maps
        .lines()
        .find(|line| line.contains("r-xp") && line.ends_with("/traced"))
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    let [start, end] = <[&str; 2]>::from(range.split_once('-').unwrap())
        .map(|address| u64::from_str_radix(address, 16).unwrap());
    let mut code = vec![0; (end - start) as usize];
    std::os::unix::fs::FileExt::read_exact_at(
        &fs::File::open(format!("/proc/{pid}/mem")).unwrap(),
        &mut code,
        start,
    )
    .unwrap();
    code
}

pub(crate) fn await_calls(lab: &Lab) {
    lab.await_file();
    wait_until("calls are in the file", || view(lab)["functions"][0]["calls"].as_u64() > Some(0));
}

#[test]
fn counts_are_exact_and_medians_right_in_threads_recursion_and_tail_calls() {
    needs!("root", "uprobe-multi");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("traced.c", "traced", "");
        for method in METHODS {
            let (out, view) = trace(&lab, method, "--function two_ms", "./traced threads");
            assert_calls(&view, &[("two_ms", 400, 0)]);
            assert_median(&view, "two_ms", &out);

            let (out, view) = trace(&lab, method, TAILS, "./traced tails");
            assert_tail_calls(&view);
            ["hands_on", "hands_on_through", "two_ms"]
                .into_iter()
                .for_each(|name| assert_median(&view, name, &out));
            assert_eq!(named(&view, "functions", "split")["probe_dominated"], true);

            let (out, view) =
                trace(&lab, method, "--function descend --function two_ms", "./traced recursion");
            assert_calls(&view, &[("descend", 10_000, 0), ("two_ms", 50, 0)]);
            assert_median(&view, "two_ms", &out);
            let time = |name: &str, key: &str| named(&view, "functions", name)[key].as_u64().unwrap();
            assert_eq!(time("descend", "total_ns"), time("descend", "self_ns") + time("two_ms", "total_ns"));
            assert!(time("descend", "total_ns") < view["duration_ns"].as_u64().unwrap());
            assert!(view["tree"][1]["name"] == "two_ms" && view["tree"][1]["depth"] == 1, "{view:#}");
            assert_eq!(view["slowest"][0]["duration_ns"], time("descend", "max_ns"));
        }
        let script = lab.sh("stallscope script -t trace r.rawdata");
        assert_eq!(script.lines().count(), 10_050);
        assert!(
            script.lines().nth(200).unwrap().ends_with(&format!(" us {}two_ms", "  ".repeat(200))),
            "{script}"
        );
        let text = lab.sh("stallscope report -t trace r.rawdata");
        assert!(
            ["10,000", "Durations of two_ms", "Call tree", "Slowest calls"]
                .iter()
                .all(|part| text.contains(part)),
            "{text}"
        );
    });
}

#[test]
fn longjmp_coroutines_thread_exits_and_backtraces_are_unharmed() {
    needs!("root", "uprobe-multi");
    let lab = Lab::new();
    for flags in ["-fexceptions", "-O0 -no-pie"] {
        lab.build("traced.c", "traced", flags);
        for method in METHODS {
            let (out, view) = trace(&lab, method, SURVIVORS, "./traced survive");
            assert!(out.contains("cleaned up") && out == lab.sh("./traced survive"), "{out}");
            assert_survivors(&view);
        }
    }
}

#[test]
fn exceptions_pass_through_traced_functions() {
    needs!("root", "uprobe-multi", "c++");
    let lab = Lab::new();
    lab.build("throws.cpp", "throws", "");
    for method in METHODS {
        let (out, view) = trace(
            &lab,
            method,
            "--function may_throw --function app::catches --function __cxa_throw",
            "./throws",
        );
        assert_eq!(out, lab.sh("./throws"));
        assert_calls(
            &view,
            &[
                ("app::may_throw(int)", 100, 50),
                ("app::may_throw(char const*)", 50, 0),
                ("app::catches", 100, 0),
                ("__cxa_throw", 50, 50),
            ],
        );
    }
}

#[test]
fn panics_pass_through_traced_functions() {
    needs!("root", "uprobe-multi", "rustc");
    let lab = Lab::new();
    lab.build("panics.rs", "panics", "--edition 2024 -O");
    for method in METHODS {
        let (out, view) = trace(&lab, method, "--function may_panic", "./panics");
        assert_eq!(out, lab.sh("./panics"));
        assert_calls(&view, &[("panics::may_panic", 100, 50)]);
    }
}

#[test]
fn go_is_counted_exactly_while_its_stacks_move() {
    needs!("root", "uprobe-multi", "go");
    let lab = Lab::new();
    for (method, flags) in METHODS.into_iter().zip(["", "-ldflags=-s"]) {
        lab.build_go("go", "grows.go", "grows", flags);
        let (out, view) = trace(&lab, method, "--function main.descend --function time.Sleep", "./grows");
        assert_eq!(out, lab.sh("./grows"));
        assert_calls(&view, &[("main.descend", 4000, 0), ("time.Sleep", 20, 0)]);
        assert!(
            named(&view, "functions", "main.descend")["histogram"][0]["from_ns"].as_u64() > Some(1_000_000),
            "{view:#}"
        );
        assert!(view["tree"][1]["depth"] == 1 && view["tree"][1]["calls"] == 20, "{view:#}");
    }
}

#[test]
fn by_default_the_callers_are_traced_and_a_function_that_is_called_too_often_is_listed() {
    needs!("root", "uprobe-multi");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("traced.c", "traced", "");
        let target = lab.start("./traced serve");
        for method in METHODS.into_iter().chain(["breakpoint"]) {
            let profile = lab.record(&format!("-p {} -d 0.5 --trace-method {method}", target.pid()));
            let view = view(&lab);
            let (request, tiny) = (named(&view, "functions", "request"), named(&view, "skipped", "tiny"));
            assert!(
                request["calls"].as_u64() > Some(20) && request["unfinished"].as_u64().unwrap() <= 1,
                "{view:#}"
            );
            assert!(
                tiny["reason"].to_string().contains("too often")
                    && tiny["calls_per_second"].as_u64() > Some(10_000),
                "{view:#}"
            );
            // The kernel frees the last round's probes in an interrupt of whatever runs.
            let is_trap = |stack: &str| stack.contains("uprobe") && !stack.contains("softirq");
            assert!(
                view["stopped_early"] == false && !profile.folded.lines().any(is_trap),
                "{view:#}{}",
                profile.folded
            );
        }
        lab.record(&format!("-p {} -d 0.1 -t 0", target.pid()));
        assert_eq!(view(&lab)["available"], false);
    });
}

#[test]
fn a_rate_that_jumps_ends_the_trace() {
    needs!("root");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let mut target = lab.start("./traced burst");
    let mut recorder = lab.start_recorder(&format!(
        "stallscope record -o r.rawdata -d 0.5 -t 20 --trace-method perf -p {}",
        target.pid()
    ));
    await_calls(&lab);
    target.release();
    let (status, _, errors) = recorder.finish();
    let view = view(&lab);
    assert!(
        status == Some(0) && errors.contains("stopped early") && view["stopped_early"] == true,
        "{errors}{view:#}"
    );
}

#[test]
fn a_forked_child_is_freed_of_the_traps_and_its_calls_are_said_to_be_missing() {
    needs!("root", "uprobe-multi");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    for method in METHODS {
        let (out, view) = trace(&lab, method, "--function tiny", "./traced forks");
        assert!(
            out == "freed\n" && view["warnings"].to_string().contains("forked meanwhile (1)"),
            "{out}{view:#}"
        );
        assert_calls(&view, &[("tiny", 1, 0)]);
    }
}

#[test]
fn when_the_main_thread_ends_the_trace_goes_on_or_says_that_it_does_not() {
    needs!("root", "uprobe-multi");
    let lab = Lab::new().mostly_asleep();
    lab.build("traced.c", "traced", "");
    let [link, events] = METHODS.map(|method| trace(&lab, method, "--function nap", "./traced orphan").1);
    assert_calls(&link, &[("nap", 30, 0)]);
    assert!(link["stopped_early"] == false && events["stopped_early"] == true, "{link:#}{events:#}");
    let forked = trace(&lab, "uprobe_multi", "--function nap", "./traced orphan forks").1;
    assert_eq!(forked["stopped_early"], true, "{forked:#}");
}

#[test]
fn writable_code_is_refused_instead_of_counted_as_never_called() {
    needs!("root");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    lab.build("traced.c", "unprotected", "-DUNPROTECTED");
    let target = lab.start("./traced naps writable");
    for target in [&format!("nap -p {}", target.pid()), "unprotected -- ./unprotected naps"] {
        let (_, errors) =
            lab.expect(1, &format!("stallscope record -d 0.1 --trace-method perf --function {target}"));
        assert!(errors.contains("its code is writable"), "{errors}");
    }
}

#[test]
fn no_other_process_is_touched_and_a_killed_recorder_leaves_no_probe() {
    needs!("root", "uprobe-multi");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let (target, bystander) = (lab.start("./traced naps"), lab.start("./traced naps"));
    let original = code_of(target.pid());
    for method in METHODS {
        lab.sh("rm -f r.rawdata");
        let mut recorder = lab.start_recorder(&format!(
            "stallscope record -o r.rawdata -d 0.1 -t 60 --trace-method {method} --function nap -p {}",
            target.pid()
        ));
        await_calls(&lab);
        assert!(code_of(target.pid()) != original && code_of(bystander.pid()) == original);
        let (_, errors) = lab.expect(
            1,
            &format!("stallscope record -d 0.1 --trace-method perf --function nap -p {}", target.pid()),
        );
        assert!(errors.contains("another tracer"), "{errors}");
        recorder.signal(Signal::KILL);
        recorder.finish();
        wait_until("the probes are gone", || code_of(target.pid()) == original);
        let view = view(&lab);
        assert!(
            view["truncated_file"] == true && view["functions"][0]["p50_ns"].as_u64() >= Some(30_000_000),
            "{view:#}"
        );
    }
}

#[test]
fn hits_that_are_lost_are_counted_and_make_no_duration() {
    needs!("root");
    const CALLS: u64 = 200_000;
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let mut target = lab.start(&format!("taskset -c 0 ./traced flood {CALLS}"));
    let mut recorder = lab.start_recorder(&format!(
        "stallscope record -o r.rawdata -d 0.1 -t 100 --function tiny -p {}",
        target.pid()
    ));
    lab.await_file();
    wait_until("the trace has begun", || view(&lab)["available"] == true);
    recorder.signal(Signal::STOP);
    target.release();
    lab.await_path("flooded");
    recorder.signal(Signal::CONT);
    await_calls(&lab);
    target.release();
    let (_, _, errors) = recorder.finish();
    let view = view(&lab);
    let count = |value: &Value| value.as_u64().unwrap();
    let (tiny, lost) = (named(&view, "functions", "tiny"), count(&view["lost"]));
    assert!(lost > 0 && errors.contains(&format!("{lost} hits")), "{errors}");
    assert_eq!(2 * count(&tiny["calls"]) - count(&tiny["unfinished"]) + lost, 2 * (CALLS + 1), "{view:#}");
}

#[test]
fn a_name_that_cannot_be_traced_is_explained_before_anything_is_recorded() {
    needs!("root");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let target = lab.start("./traced naps");
    for (arguments, parts) in [
        (format!("--function reqest -p {}", target.pid()), ["no function matches", "`request`"]),
        ("--function only_inlined -- ./traced".to_owned(), ["only inlined copies", "`tiny`"]),
        ("--function zzyzx -- ./traced".to_owned(), ["no function of traced", "stripped"]),
        ("--function '*' -- ./traced".to_owned(), ["functions match", "more specific"]),
        ("--function tiny -- ./absent".to_owned(), ["./absent", "no such program"]),
        ("--function wcsrchr -- ./traced".to_owned(), ["cannot trace `wcsrchr`", "variant"]),
    ] {
        let (out, errors) = lab.expect(1, &format!("stallscope record -o new {arguments}"));
        assert!(
            out.is_empty() && parts.iter().all(|part| errors.contains(part)) && !lab.path("new").exists(),
            "{errors}"
        );
    }
    let (_, errors) = lab.expect(
        0,
        "stallscope record -o r.rawdata --function may_jump --function may_jmup -- ./traced survive",
    );
    assert!(errors.contains("warning: cannot trace `may_jmup`"), "{errors}");
    named(&view(&lab), "skipped", "may_jmup");
    lab.expect(2, "stallscope record -t 0 --function tiny -- ./traced");
    lab.expect(2, "stallscope record -a --function tiny");
}

#[test]
fn named_functions_that_fit_get_breakpoints_in_every_thread_without_root() {
    needs!("paranoid=2", "setpriv");
    let lab = Lab::for_any_user().alone();
    lab.build("traced.c", "traced", "");
    let record = format!("rm -f r.rawdata; {AS_NOBODY} stallscope record -o r.rawdata -f 99");
    let (out, errors) = lab.expect(0, &format!("{record} --function two_ms -- ./traced threads"));
    let threads = view(&lab);
    assert!(threads["method"] == "breakpoint" && !errors.contains("target's code"), "{errors}{threads:#}");
    assert_calls(&threads, &[("two_ms", 400, 0)]);
    assert_median(&threads, "two_ms", &out);

    lab.sh(&format!("{record} --function usleep -- ./traced threads"));
    assert_calls(&view(&lab), &[("usleep", 400, 0)]);

    let (_, errors) = lab.expect(0, &format!("{record} {TAILS} -- ./traced tails"));
    assert_eq!(errors.matches("not traced").count(), 1, "{errors}");
    assert!(errors.contains("hardware breakpoints") && errors.contains("root"), "{errors}");
}

#[test]
fn named_functions_that_do_not_fit_get_probes_and_one_line_says_so() {
    needs!("root");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let (_, errors) = lab.expect(0, &format!("stallscope record -o r.rawdata {TAILS} -- ./traced tails"));
    assert_eq!(errors.matches("change the target's code").count(), 1, "{errors}");
    assert_tail_calls(&view(&lab));
}

#[test]
fn calls_that_interleave_on_coroutines_are_marked_and_counted_once() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("uneven.c", "uneven", "");
    let target = lab.start("./uneven coroutines");
    lab.record(&format!("-d 0.3 -p {}", target.pid()));
    let view = view(&lab);
    let count = |key: &str| named(&view, "functions", "handle")[key].as_u64().unwrap();
    assert!(count("calls") > 10 && count("unfinished") <= 3 && count("interleaved") > 0, "{view:#}");
    assert!(count("self_ns") <= count("total_ns") && count("total_ns") <= count("watched_ns"), "{view:#}");
}
