//! Groups, multiplexing and the weight of cycles, on the emulated PMU.

use super::{build, in_guest};
use crate::counters::fault_shares;
use crate::stat::value;
use crate::support::{Lab, assert_near, tell};

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn the_default_group_gives_ipc_and_no_shares_from_dead_counters() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let (_, errors) =
        in_guest(&lab, "LAB_ICOUNT=1", "./stallscope record --stack-source perf -o r.rawdata -- ./spin 500");
    let view = lab.json("stallscope report -t topdown --json r.rawdata");
    assert!(
        errors.contains("with top-down counters") && view["model"] == "Arm Neoverse N1",
        "{errors}{view:#}"
    );
    let hottest = &view["functions"][0];
    assert!(
        hottest["name"] == "hot" && hottest["few_samples"] == false && hottest["frontend_bound"].is_null(),
        "{view:#}"
    );
    assert_near(hottest["ipc"].as_f64().unwrap(), 1.0, 0.01);
    let report = lab.report("r.rawdata");
    report.assert_mostly("main;outer;middle;hot");
    // The first periods are a few cycles long, and end before the kernel has reported the exec.
    let is_excused = |stack: &str| stack.contains("[incomplete: exec-in-progress]");
    let first: Vec<_> = report.folded.lines().filter(|stack| stack.contains(";perf_event_exec")).collect();
    assert!(!first.is_empty() && first.into_iter().all(is_excused), "{}", report.folded);
}

/// Debian 12's kernel is older than 6.12, so here each new thread has to be given its group.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn new_threads_get_a_group_on_a_kernel_that_does_not_hand_it_down() {
    let lab = Lab::new();
    build(&lab, "faults", "");
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        "./stallscope record --stack-source perf -e '{cycles,instructions,page-faults}:S' -f 300 --stack-bytes 4K -o r.rawdata -- ./faults 1500",
    );
    let (faulter, spinner) = fault_shares(&lab);
    assert!(faulter >= 0.9 && spinner < 0.001, "{faulter} and {spinner}");
    // The emulated core runs at 1 GHz.
    let cycles = lab.report("r.rawdata").function("spinner").unwrap()["total_weight"].as_f64().unwrap();
    assert_near(cycles / 1e6, 1500.0, 75.0);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_launched_command_has_its_group_from_its_first_instruction() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let record = "./stallscope record --stack-source perf -e '{page-faults,instructions}:S'";
    let script = format!(
        "taskset 1 {record} -o r.rawdata -- ./spin 1
        taskset 2 {record} --function hot -o traced.rawdata -- ./spin 1"
    );
    in_guest(&lab, "LAB_ICOUNT=1 LAB_SMP=2", &script);
    for report in ["r.rawdata", "traced.rawdata"].map(|name| lab.report(name)) {
        // The kernel takes this fault as it loads the program.
        assert!(report.samples_with("load_elf_binary") > 0.0, "{}", report.folded);
        assert_eq!(report.quality["warnings"], serde_json::json!([]));
    }
    assert_eq!(lab.json("stallscope report -t trace --json traced.rawdata")["functions"][0]["calls"], 1);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_warning_gives_the_time_that_threads_went_without_their_group() {
    let lab = Lab::new();
    build(&lab, "spin", "-static");
    // The recorder is stopped for the start of a thread's life, for the whole of one, and while one sleeps.
    // The first line keeps the guest busy, since its clock leaps whenever it idles.
    let script = r#"nice -n 19 ./spin 100000 > /dev/null &
        stopped() {
            ./stallscope record --stack-source perf -o $1.rawdata -- sh -c "echo \$PPID; kill -STOP \$PPID; $2; echo" |
                { read recorder; read ready; read -t $3 done || true; kill -CONT $recorder; cat; }
        }
        stopped late './spin 900' 0.3
        stopped gone './spin 900' 100
        stopped asleep 'echo; sleep 4' 0.3"#;
    in_guest(&lab, "LAB_ICOUNT=1", script);
    let times = |name| {
        let report = lab.report(name);
        let warnings = report.quality["warnings"].to_string();
        let (_, figure) = warnings.split_once("New threads went unsampled for up to ").expect(&warnings);
        (figure.split(' ').next().unwrap().parse::<f64>().unwrap(), report.samples_with("hot"))
    };
    let (unsampled, sampled) = times("late.rawdata");
    assert!(unsampled > 250.0 && sampled > 250.0, "{unsampled} and {sampled}");
    assert_near(unsampled + sampled, 900.0, 45.0);
    let (unsampled, sampled) = times("gone.rawdata");
    assert!(unsampled >= 900.0 && sampled == 0.0, "{unsampled} and {sampled}");
    assert_eq!(lab.report("asleep.rawdata").quality["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn new_threads_are_sampled_after_the_guests_kernel_has_lowered_its_limit() {
    let lab = Lab::new();
    build(&lab, "faults", "");
    let target = "sleep 1; echo 200 > /proc/sys/kernel/perf_event_max_sample_rate; ./faults 1500";
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        &format!("./stallscope record --stack-source perf -f 500 -o r.rawdata -- sh -c '{target}'"),
    );
    let report = lab.report("r.rawdata");
    assert!(report.samples_with("spinner") > 50.0, "{}\n{:#}", report.folded, report.quality);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn more_events_than_counters_are_multiplexed_and_scaled_and_too_large_a_group_is_refused() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let twelve = ["cycles"; 12].join(",");
    let script = format!(
        "./stallscope stat --json -e task-clock,{twelve} -- sh -c './spin 600 > /dev/null'\n! ./stallscope record -e '{{{twelve}}}:S' -- true"
    );
    let (out, errors) = in_guest(&lab, "LAB_ICOUNT=1", &script);
    let stat: serde_json::Value = serde_json::from_str(&out).unwrap();
    for event in &stat["events"].as_array().unwrap()[1..] {
        assert!((0.4..0.75).contains(&event["running"].as_f64().unwrap()), "{stat:#}");
        // The emulated core runs at 1 GHz.
        assert_near(event["value"].as_f64().unwrap() / value(&stat, "task-clock"), 1.0, 0.05);
    }
    assert!(errors.contains("never gets the counters"), "{errors}");
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_thread_that_is_a_tenth_busy_gets_its_cpu_time_and_multiplexed_samples_their_weight() {
    let lab = Lab::new();
    ["periodic", "spin"].into_iter().for_each(|name| build(&lab, name, "-static"));
    let twelve = ["cycles"; 12].join(",");
    let record = format!("./stallscope record -f 200 --stack-bytes 1K -e {twelve}");
    let script = format!(
        "./stallscope record -o r.rawdata -- ./periodic 3000 100 sleeps
        {record} -o launched.rawdata -- ./spin 600
        {record} --stack-source perf -o inherited.rawdata -- ./spin 600
        {record} --stack-source perf -o all.rawdata -a -- ./spin 600"
    );
    let (out, _) = in_guest(&lab, "LAB_ICOUNT=1", &script);
    let truth: f64 = out.split_whitespace().nth(1).unwrap().parse().unwrap();
    let side = lab.json("stallscope diff --json r.rawdata r.rawdata")["before"].take();
    tell(&format!("CPU time from cycles: {} ns, from inside: {truth} ns", side["cpu_ns"]));
    assert_near(side["cpu_ns"].as_f64().unwrap() / truth, 1.0, 0.1);
    // The emulated core runs at 1 GHz. The kernel, steering towards the frequency, may start the first event with a period of
    // 170 ms, and that sample may fall on another task. Hence the mean of all twelve.
    for name in ["launched", "inherited", "all"] {
        let events = std::iter::once("cycles".to_owned()).chain((2..=12).map(|nth| format!("cycles#{nth}")));
        let weight = |event| {
            lab.json(&format!("stallscope report -t hot --json -p spin -e '{event}' {name}.rawdata"))["weight"].as_f64().unwrap()
        };
        assert_near(events.map(weight).sum::<f64>() / 12.0 / 6e8, 1.0, 0.1);
    }
}
