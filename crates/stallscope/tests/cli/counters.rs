//! Events by name, sampled groups, and top-down analysis.

use serde_json::Value;

use crate::support::{FOREVER, Lab, Report, assert_near, needs, repeat_after_steal};

const GROUP: &str = "-e '{cpu-clock,page-faults}:S'";

/// The page faults that each thread of `faults.c` was charged, as shares of all.
pub(crate) fn fault_shares(lab: &Lab) -> (f64, f64) {
    let report = lab.report("r.rawdata -e page-faults");
    let share =
        |name| report.function(name).map_or(0.0, |function| function["total_weight"].as_f64().unwrap());
    let all = report.hot["weight"].as_f64().unwrap();
    assert!(all > 500.0, "{}", report.folded);
    (share("touch") / all, share("spinner") / all)
}

fn row<'a>(view: &'a Value, name: &str) -> &'a Value {
    view["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
}

#[test]
fn a_group_charges_page_faults_to_the_function_that_causes_them() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("faults.c", "faults", "");
    // On one CPU the two threads take turns, which is when counts could mix.
    let cpu = lab.sh("taskset -cp $$ | sed 's/.*[ ,-]//'");
    let report: Report = lab.record(&format!("{GROUP} -f 4000 -- taskset -c {} ./faults 700", cpu.trim()));
    let (faulter, spinner) = fault_shares(&lab);
    assert!(faulter >= 0.9 && spinner < 0.001, "{faulter} and {spinner}");
    assert!(report.function("touch").unwrap()["counters"]["page-faults"].as_u64() > Some(500));
    assert!(lab.sh("stallscope report -t hot r.rawdata").contains("Samples  page-faults  Function"));
}

#[test]
fn a_group_for_a_whole_cpu_charges_no_thread_with_anothers_counts() {
    needs!("root");
    let lab = Lab::new();
    lab.build("faults.c", "faults", "");
    let cpu = lab.sh("taskset -cp $$ | sed 's/.*[ ,-]//'");
    lab.record(&format!("{GROUP} -f 4000 -a -- taskset -c {} ./faults 500", cpu.trim()));
    let hot = lab.json("stallscope report -t hot --json --process faults r.rawdata");
    assert!(row(&hot, "touch")["counters"]["page-faults"].as_u64() > Some(500));
    assert!(row(&hot, "spinner")["counters"]["page-faults"].as_u64() < Some(5), "{}", row(&hot, "spinner"));
}

#[test]
fn several_events_and_their_own_periods() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("faults.c", "faults", "");
    let mut target = lab.start("./faults 400 wait");
    let mut recorder = lab.start_recorder(&format!(
        "stallscope record -o r.rawdata -e cpu-clock -e faults/period=10/u -p {}",
        target.pid()
    ));
    target.release();
    recorder.finish();
    assert!(lab.report("r.rawdata").share_with("spinner") > 0.3);
    let faults = lab.report("r.rawdata -e faults/period=10/u");
    faults.assert_mostly("faulter;touch");
    assert_eq!(faults.hot["weight"], 10 * faults.hot["events"][1]["samples"].as_u64().unwrap());
}

#[test]
fn a_tracepoint_and_a_breakpoint_are_sampled_each_time() {
    needs!("root");
    let lab = Lab::new();
    let forks =
        lab.record("-e sched:sched_process_fork -- sh -c 'for i in 1 2 3 4 5; do /bin/true; done; exit'");
    assert_eq!(forks.samples(), 5);
    lab.build("spin.c", "spin", "-no-pie");
    let address = lab.sh("nm spin | sed -n 's/ T middle//p'");
    let hits = lab.record(&format!("-e mem:0x{}:x -- ./spin 1", address.trim()));
    assert_eq!((hits.samples(), hits.samples_with("main;outer;middle")), (1, 1.0));
}

#[test]
fn list_shows_what_opens_and_a_misspelt_event_gets_a_suggestion() {
    needs!("sampling");
    let lab = Lab::new();
    assert_eq!(lab.json("stallscope list --json 'page*lts'")["events"][0]["name"], "page-faults");
    let has_pmu = needs::can_sample("cycles");
    assert_eq!(lab.sh("stallscope doctor").contains("yes  hardware-counters"), has_pmu);
    assert_eq!(lab.sh("stallscope list").lines().any(|line| line.ends_with("  cycles")), has_pmu);
    for command in ["record", "stat"] {
        assert!(
            lab.expect(1, &format!("stallscope {command} -e page-fualts -- touch ran"))
                .1
                .contains("did you mean `page-faults`?")
        );
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn without_counters_top_down_says_so_and_invents_nothing() {
    let lab = Lab::new();
    let view = lab.json("stallscope report -t topdown --json \"$W/../formats/v1.rawdata\"");
    assert!(
        view["available"] == false
            && view["functions"].is_null()
            && view["reason"].as_str().unwrap().contains("virtual PMU")
    );
}

#[test]
fn a_group_in_perf_data_gives_ipc() {
    needs!("corpus");
    let folder = "\"$CORPUS/lab/arm64-group-read\"";
    let view = Lab::new()
        .json(&format!("stallscope report -t topdown --json {folder}/perf.data --symbols {folder}"));
    // The emulator ran one instruction in each cycle, and left its stall counters at zero.
    assert!((row(&view, "heavy")["ipc"].as_f64().unwrap() - 1.0).abs() < 0.01, "{view:#}");
    assert!(view["model"] == "Arm Neoverse N1" && row(&view, "heavy")["backend_bound"].is_null(), "{view:#}");
}

#[test]
fn a_pointer_chase_is_back_end_bound_and_random_branches_are_bad_speculation() {
    needs!("sampling", "top-down");
    let lab = Lab::new();
    lab.build("stalls.c", "stalls", "");
    let target = lab.start(&format!("sh -c 'echo on; exec ./stalls {FOREVER}'"));
    lab.record(&format!("-d 6 -p {}", target.pid()));
    let view = lab.json("stallscope report -t topdown --json r.rawdata");
    assert!(row(&view, "chase")["backend_bound"].as_f64() > Some(0.6), "{view:#}");
    // The Neoverse N1 cannot measure speculation.
    let speculation = |name| row(&view, name)["bad_speculation"].as_f64();
    assert!(
        view["model"] == "Arm Neoverse N1"
            || speculation("gamble") > speculation("chase").map(|calm| calm + 0.05),
        "{view:#}"
    );
}

#[test]
fn an_event_that_is_listed_twice_does_not_count_double_and_a_refusal_names_the_member_at_fault() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new();
        lab.build("spin.c", "spin", "");
        let hot = lab.record("-e cpu-clock,cpu-clock -- ./spin 300").hot;
        assert_eq!(hot["events"][1]["name"], "cpu-clock#2");
        assert_near(hot["weight"].as_f64().unwrap(), 300e6, 100e6);
        let refusal = |list: &str| lab.expect(1, &format!("stallscope record -e '{list}' -- true")).1;
        assert!(refusal("{cpu-clock,software/config=999/}").contains("`software/config=999/`"));
        assert!(refusal("cpu-clock/freq=99999999/").contains("perf_event_max_sample_rate"));
    });
}

#[test]
fn a_frequency_is_announced_only_where_it_is_used() {
    needs!("sampling");
    let lab = Lab::new();
    let status =
        |event| lab.sh(&format!("stallscope record -o r.rawdata -e {event} -- true 2>&1; rm r.rawdata"));
    assert!(status("cpu-clock").contains("cpu-clock at 1000 Hz"));
    assert!(status("cpu-clock/period=100000/").contains("cpu-clock/period=100000/\n"));
}
