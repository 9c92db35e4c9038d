//! Counting for a whole target.

use serde_json::Value;

use crate::support::{AS_NOBODY, FOREVER, Lab, assert_near, repeat_after_steal};

pub(crate) fn value(section: &Value, name: &str) -> f64 {
    section["events"].as_array().unwrap().iter().find(|event| event["name"] == name).unwrap()["value"]
        .as_f64()
        .unwrap()
}

#[test]
fn software_events_agree_with_perf_within_two_percent() {
    needs!("root", "perf");
    let lab = Lab::new();
    lab.build("faults.c", "faults", "");
    let mut target = lab.start("./faults 1000 wait");
    let events = "task-clock,page-faults,context-switches";
    let waiting = format!("-e {events} -p {} -- sh -c 'echo on; read line'", target.pid());
    let mut perf = lab.start(&format!("perf stat -x, -o perf.csv {waiting}"));
    let mut ours = lab.start(&format!("stallscope stat --json {waiting}"));
    target.release();
    target.finish();
    perf.release();
    perf.finish();
    ours.release();
    let ours: Value = serde_json::from_str(&ours.finish().1).unwrap();
    let table = lab.sh("grep , perf.csv");
    assert_eq!(table.lines().count(), 3);
    for (row, (name, scale)) in table.lines().zip(events.split(',').zip([1e6, 1.0, 1.0])) {
        let perfs = scale * row.split(',').next().unwrap().parse::<f64>().unwrap();
        assert_near(value(&ours, name), perfs, 0.02 * perfs + 1.0);
    }
}

#[test]
fn what_cannot_be_counted_is_null_with_a_reason() {
    needs!("sampling");
    let stat = Lab::new().json("stallscope stat --json -e task-clock,software/config=999/ -- true");
    assert!(value(&stat, "task-clock") > 0.0 && stat["events"][0]["running"] == 1.0);
    assert!(stat["events"][1]["value"].is_null() && stat["events"][1]["reason"].is_string(), "{stat:#}");
}

#[test]
fn intervals_add_up_to_the_total_in_every_format() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new();
        lab.build("spin.c", "spin", "");
        let command = "-I 100 -- sh -c './spin 350 > /dev/null'";
        let stat = lab.json(&format!("stallscope stat --json {command}"));
        let intervals = stat["intervals"].as_array().unwrap();
        assert!(intervals.len() >= 4);
        assert_near(
            intervals.iter().map(|interval| value(interval, "task-clock")).sum(),
            value(&stat, "task-clock"),
            100.0,
        );
        assert_near(value(&stat, "task-clock"), 350e6, 90e6);
        let csv = lab.sh(&format!("stallscope stat --csv {command}"));
        let clock =
            csv.lines().map(|row| row.split(',').collect::<Vec<_>>()).filter(|row| row[2] == "task-clock");
        assert_near(clock.map(|row| row[3].parse::<f64>().unwrap()).sum(), 350e6, 90e6);
        assert!(
            csv.starts_with("time_ns,place,name,value")
                && lab.sh(&format!("stallscope stat {command}")).contains("CPUs used")
        );
    });
}

#[test]
fn threads_are_counted_apart_and_their_names_stay_text() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new();
        lab.build("threads.c", "=cmd,\\\"x", "");
        let mut target = lab.start("./=cmd* 300 2 0 0");
        let mut counter = lab.start(&format!(
            "stallscope stat --csv --per-thread -e task-clock -p {} -- sh -c 'echo on; read line'",
            target.pid()
        ));
        target.release();
        target.finish();
        counter.release();
        let csv = counter.finish().1;
        let clock = |place: &str| {
            csv.lines()
                .find(|row| row.contains(place))
                .unwrap()
                .rsplit(',')
                .nth(3)
                .unwrap()
                .parse::<f64>()
                .unwrap()
        };
        assert_near(clock(",worker-0 ("), 300e6, 80e6);
        assert_near(clock(",worker-1 ("), 300e6, 80e6);
        assert!(clock(",\"'=cmd,\"\"x (") < 30e6, "{csv}");
    });
}

#[test]
fn cpus_and_cgroups_are_counted_apart() {
    needs!("root");
    let lab = Lab::new();
    let machine = lab.json("stallscope stat --json -a --per-cpu -e cpu-clock -d 0.2");
    let cpus = machine["parts"].as_array().unwrap();
    assert_eq!(cpus.len().to_string(), lab.sh("getconf _NPROCESSORS_ONLN").trim());
    assert_near(cpus.iter().map(|cpu| value(cpu, "cpu-clock")).sum(), value(&machine, "cpu-clock"), 100.0);

    lab.build("spin.c", "spin", "");
    let (busy, idle) = (lab.cgroup("busy"), lab.cgroup("idle"));
    let _member =
        lab.start(&format!("sh -c 'echo $$ > {}/cgroup.procs; exec ./spin {FOREVER}'", busy.directory));
    let groups = lab.json(&format!(
        "stallscope stat --json -e cpu-clock -d 0.3 --cgroup {} --cgroup {}",
        busy.directory, idle.directory
    ));
    assert!(
        value(&groups["parts"][0], "cpu-clock") > 1e7 && value(&groups["parts"][1], "cpu-clock") == 0.0,
        "{groups:#}"
    );
}

#[test]
fn without_root_switches_are_unavailable_and_not_zero() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    let stat = lab.json(&format!("{AS_NOBODY} stallscope stat --json -e cs -- sleep 0.01"));
    assert!(
        stat["events"][0]["value"].is_null()
            && stat["events"][0]["reason"].as_str().unwrap().contains("sudo")
    );
    assert!(
        lab.expect(1, &format!("{AS_NOBODY} stallscope record -e cs -- true")).1.contains("in the kernel")
    );
}

#[test]
fn a_pattern_stands_for_tracepoints_and_too_many_breakpoints_are_explained() {
    needs!("root");
    let lab = Lab::new();
    let stat =
        lab.json("stallscope stat --json -e 'sched:sched_process_*' -- sh -c '/bin/true; /bin/true; exit'");
    assert_eq!(
        (value(&stat, "sched:sched_process_fork"), value(&stat, "sched:sched_process_exit")),
        (2.0, 3.0)
    );
    let many = ["mem:0x1000/8:w"; 20].join(",");
    assert!(lab.expect(1, &format!("stallscope stat -e {many} -- true")).1.contains("debug registers"));
}
