//! Waits for a CPU, from each source, against set-ups with a known cause and the kernel's own totals.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{
    AS_NOBODY, Container, FOREVER, Lab, Running, assert_near, repeat_after_steal, state_of, wait_until,
};

const SOURCES: [&str; 2] = ["bpf", "tracepoints"];

fn lab() -> Lab {
    let lab = Lab::for_any_user().alone();
    lab.build("spin.c", "spin", "");
    lab.build("waiter.c", "waiter", "");
    lab
}

fn hog() -> String {
    format!("./spin {FOREVER}")
}

#[track_caller]
pub(crate) fn row<'a>(rows: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    rows.as_array()
        .unwrap()
        .iter()
        .find(|row| row[key] == value)
        .unwrap_or_else(|| panic!("no {value} in {rows:#}"))
}

fn share(victim: &Value, time: &Value) -> f64 {
    time.as_f64().unwrap_or(0.0) / victim["wait_ns"].as_f64().unwrap()
}

fn share_behind(victim: &Value, path: &str) -> f64 {
    let culprits =
        victim["waited_behind"].as_array().unwrap().iter().filter(|culprit| culprit["path"] == path);
    culprits.map(|culprit| share(victim, &culprit["wait_ns"])).sum()
}

/// What schedstat says that a process has waited, once it stands still.
fn waited(member: &Running) -> f64 {
    wait_until("it is blocked or has ended", || state_of(member.pid()) != Some('R'));
    fs::read_to_string(format!("/proc/{}/schedstat", member.pid()))
        .unwrap()
        .split(' ')
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

/// Measures while the last member of `container`, a waiter, does its work. Returns the view, and its wait by schedstat.
fn measure(lab: &Lab, command: &str, container: &mut Container) -> (Value, f64) {
    let waiter = container.members.last_mut().unwrap();
    let mut watcher = lab.start_until(&format!("{command} --json -d 100"), "Measuring");
    // Whatever schedstat gains until here, the watcher cannot have seen.
    let before = waited(waiter);
    waiter.release();
    wait_until("the waiter has ended", || state_of(waiter.pid()) == Some('Z'));
    watcher.signal(Signal::INT);
    (serde_json::from_str(&watcher.finish().1).unwrap(), waited(waiter) - before)
}

#[test]
fn a_neighbour_own_threads_and_a_quota_get_three_verdicts_and_the_kernels_totals() {
    needs!("root");
    repeat_after_steal(|| {
        let lab = lab();
        for source in SOURCES {
            for expected in ["neighbour", "own-threads", "quota"] {
                let (mut own, mut other) = (Container::new(&lab, "victim"), Container::new(&lab, "hog"));
                match expected {
                    "neighbour" => _ = other.run(&lab, &hog()),
                    "own-threads" => _ = own.run(&lab, &hog()),
                    _ => own = own.limit(20),
                }
                let pid = own.run(&lab, "./waiter 40 10 5");
                let (view, truth) = measure(
                    &lab,
                    &format!("stallscope sched --sched-source {source} --by process"),
                    &mut own,
                );
                let (cgroup, process) =
                    (row(&view["cgroups"], "path", &*own.path), row(&view["processes"], "pid", pid));
                assert!(
                    view["source"] == source && view["lost"] == 0 && cgroup["verdict"] == expected,
                    "{view:#}"
                );
                let ratio = process["wait_ns"].as_f64().unwrap() / truth;
                assert!(
                    (ratio - 1.0).abs() <= 0.01,
                    "{source}, {expected}: {truth} ns by schedstat, {process}"
                );
                let shares = [
                    share_behind(cgroup, &other.path),
                    share_behind(cgroup, &own.path),
                    share(cgroup, &cgroup["throttled_ns"]),
                ];
                let (main, rest): (Vec<_>, Vec<_>) = ["neighbour", "own-threads", "quota"]
                    .into_iter()
                    .zip(shares)
                    .partition(|(cause, _)| *cause == expected);
                assert!(
                    main[0].1 > 0.8 && rest.iter().all(|(_, share)| *share == 0.0),
                    "{source} {cgroup:#}"
                );
                let histogram = cgroup["histogram"].as_array().unwrap();
                assert_eq!(
                    histogram.iter().map(|bucket| bucket["waits"].as_u64().unwrap()).sum::<u64>(),
                    cgroup["waits"]
                );
                assert!(
                    ["p50_ns", "p99_ns", "max_ns"].map(|key| cgroup[key].as_u64().unwrap()).is_sorted(),
                    "{cgroup:#}"
                );
            }
        }
    });
}

#[test]
fn a_neighbour_that_runs_while_the_victim_is_throttled_is_not_blamed_for_that() {
    needs!("root");
    repeat_after_steal(|| {
        let lab = lab();
        let mut other = Container::new(&lab, "runs-meanwhile");
        other.run(&lab, &hog());
        for source in SOURCES {
            let mut own = Container::new(&lab, "limited").without_v2().limit(10);
            own.run(&lab, &hog());
            own.run(&lab, &hog());
            let view = lab.json(&format!(
                "stallscope sched --sched-source {source} --json -d 2.5 --cgroup {}",
                own.directory().display()
            ));
            let victim = row(&view["cgroups"], "path", &*own.path);
            assert!(
                victim["verdict"] == "quota"
                    && share_behind(victim, &other.path) < 0.25
                    && view["cgroups"][1].is_null(),
                "{view:#}"
            );
            assert_eq!(view["warnings"].to_string().contains("estimated"), view["throttling_estimated"]);
        }
    });
}

#[test]
fn a_wait_is_divided_among_the_holders_and_the_waker_is_not_one() {
    needs!("root", "two-cpus");
    repeat_after_steal(|| {
        let lab = lab();
        let mut containers = ["divided", "holder-1", "holder-2"].map(|name| Container::new(&lab, name));
        containers.iter_mut().for_each(|container| _ = container.run(&lab, &hog()));
        for source in SOURCES {
            let view = lab
                .json(&format!("taskset -c 1 stallscope sched --sched-source {source} --json -d 1.5 -I 500"));
            let victim = row(&view["cgroups"], "path", &*containers[0].path);
            containers[1..]
                .iter()
                .for_each(|holder| assert_near(share_behind(victim, &holder.path), 0.5, 0.1));
            let intervals = view["intervals"].as_array().unwrap();
            let sum: u64 = intervals
                .iter()
                .map(|interval| {
                    row(&interval["cgroups"], "path", &*containers[0].path)["wait_ns"].as_u64().unwrap()
                })
                .sum();
            assert!(intervals.len() == 3 && sum == victim["wait_ns"], "{view:#}");

            let mut woken = Container::new(&lab, "woken");
            woken.run(&lab, "./waiter 0 0 0");
            let mut waker = Container::new(&lab, "waker");
            let script =
                format!("echo ready; read go; echo > /proc/{}/fd/0; sleep 0.3", woken.members[0].pid());
            waker.run(&lab, &format!("taskset -c 1 sh -c '{script}'"));
            let (view, _) = measure(&lab, &format!("stallscope sched --sched-source {source}"), &mut waker);
            assert_eq!(share_behind(row(&view["cgroups"], "path", &*woken.path), &waker.path), 0.0);
        }
    });
}

#[test]
fn a_command_counts_with_its_children_also_in_a_nested_cgroup_that_has_gone() {
    needs!("root");
    repeat_after_steal(|| {
        let lab = lab();
        let outer = Container::new(&lab, "outer");
        let inner = outer.directory().join("inner");
        let script = format!(
            "mkdir {0}; sh -c \"echo \\$\\$ > {0}/cgroup.procs; ./spin 100 & ./spin 100; wait\" > /dev/null; rmdir {0}",
            inner.display()
        );
        for source in SOURCES {
            let view = lab.json(&format!(
                "stallscope sched --sched-source {source} --json -- taskset -c 0 sh -c '{script}'"
            ));
            let processes = view["processes"].as_array().unwrap();
            let spinners: Vec<&Value> = processes
                .iter()
                .filter(|row| row["process"] == "spin" && row["path"] == format!("{}/inner", outer.path))
                .collect();
            assert!(
                spinners.len() == 2 && spinners.iter().all(|row| row["verdict"] == "own-threads"),
                "{view:#}"
            );
            assert!(
                processes.iter().all(|row| ["spin", "sh", "mkdir", "rmdir", "taskset", "stallscope"]
                    .contains(&row["process"].as_str().unwrap())),
                "{view:#}"
            );
        }
    });
}

#[test]
fn a_recording_has_the_waits_of_its_target_by_any_grain() {
    needs!("root");
    repeat_after_steal(|| {
        let lab = lab();
        let (mut own, mut other) = (Container::new(&lab, "recorded"), Container::new(&lab, "not-recorded"));
        let (pid, culprit) = (own.run(&lab, &hog()), other.run(&lab, &hog()));
        lab.record(&format!("--sched -t 0 -d 1 -I 200 -p {pid}")).assert_mostly("middle;hot");
        let view = |flags: &str| lab.json(&format!("stallscope report -t sched --json r.rawdata {flags}"));
        let threads = view("--by thread");
        assert!(
            threads["threads"][1].is_null() && threads["threads"][0]["waited_behind"][0]["tid"] == culprit,
            "{threads:#}"
        );
        // The measurement starts before the samples do, so it is longer than `-d`.
        let seconds = threads["duration_ns"].as_f64().unwrap() / 1e9;
        let rate = row(&threads["cgroups"], "path", &*own.path)["wait_ns"].as_f64().unwrap() / seconds;
        // No range is half of the recording, where keeping the wrong side would give the same length.
        for (range, length) in
            [("--from 0.2", seconds - 0.2), ("--to 0.2", 0.2), ("--from 0.4 --to 0.8", 0.4)]
        {
            assert_near(view(range)["cgroups"][0]["wait_ns"].as_f64().unwrap() / rate, length, 0.15);
        }
        let text = lab.sh("stallscope report -t sched --wide r.rawdata");
        assert!(
            text.contains(&format!("Neighbour: {} waited", own.path)) && text.contains(&other.path),
            "{text}"
        );
        lab.expect(2, "stallscope report --by thread r.rawdata");
        lab.record(&format!("-t 0 -d 0.1 -p {pid}"));
        assert_eq!(view("")["available"], false);
    });
}

#[test]
fn without_root_there_are_totals_and_a_word_on_what_is_missing() {
    needs!("paranoid=2", "setpriv");
    repeat_after_steal(|| {
        let lab = lab();
        let mut own = Container::new(&lab, "unprivileged").limit(20);
        own.run(&lab, "./waiter 30 10 0");
        let (view, truth) = measure(&lab, &format!("{AS_NOBODY} stallscope sched"), &mut own);
        let victim = row(&view["cgroups"], "path", &*own.path);
        assert_near(victim["wait_ns"].as_f64().unwrap() / truth, 1.0, 0.01);
        assert!(
            view["source"] == "schedstat"
                && victim["p99_ns"].is_null()
                && victim["verdict"] == "quota"
                && view["warnings"].to_string().contains("need root"),
            "{view:#}"
        );
        let (_, errors) = lab.expect(1, &format!("{AS_NOBODY} stallscope sched --sched-source bpf"));
        assert!(errors.contains("sudo"), "{errors}");
    });
}

#[test]
fn tracefs_is_not_left_mounted_and_a_wrong_target_is_named() {
    needs!("root", "namespaces");
    let lab = Lab::new();
    let mounts = "findmnt -nt tracefs,debugfs -o TARGET";
    let left = lab.sh(&format!("unshare -m sh -ec '{mounts} | sort -r | xargs -r umount; stallscope sched --sched-source tracepoints -- {mounts}; {mounts} || true'"));
    assert!(left.contains("from tracepoints") && !left.contains("/sys/kernel"), "{left}");
    assert!(lab.expect(1, "stallscope sched --cgroup /no/such").1.contains("no cgroup /no/such"));
    let (_, errors) = lab.expect(0, "unshare -mpf --mount-proc stallscope sched -- true");
    assert!(errors.contains("come from schedstat") && errors.contains("pid namespace"), "{errors}");
}
