//! The account of each thread's time, and the stacks in which threads block.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{AS_NOBODY, FOREVER, Lab, assert_near, repeat_after_steal, wait_until};

fn view(lab: &Lab, filter: &str) -> Value {
    lab.json(&format!("stallscope report -t time --json r.rawdata {filter}"))
}

/// The shares of a thread's wall time: on a CPU, waiting for one, and blocked. Stolen time is no part of any.
fn shares(view: &Value, name: &str) -> [f64; 3] {
    let thread = view["threads"]
        .as_array()
        .unwrap()
        .iter()
        .find(|thread| thread["name"] == name)
        .unwrap_or_else(|| panic!("{view:#}"));
    let part = |key: &str| thread[key].as_f64().unwrap() / thread["wall_ns"].as_f64().unwrap();
    [part("on_cpu_ns") + part("estimated_steal_ns"), part("runnable_ns"), part("blocked_ns")]
}

#[test]
fn ten_ms_of_work_and_thirty_of_sleep_show_as_such_with_the_sleeping_stack() {
    needs!("paranoid=2", "setpriv");
    repeat_after_steal(|| {
        let lab = Lab::for_any_user().alone();
        lab.build("traced.c", "traced", "");
        let target = lab.start(&format!("{AS_NOBODY} ./traced naps"));
        let attached = format!("-p {}", target.pid());
        for (user, target) in [
            ("", attached.as_str()),
            ("", "--stack-source perf -- ./traced naps"),
            (AS_NOBODY, "-- ./traced naps"),
        ] {
            lab.record_with(user, &format!("--off-cpu -t 0 -d 2 {target}"));
            let view = view(&lab, "");
            let [on_cpu, _, blocked] = shares(&view, "traced");
            assert_near(on_cpu, 0.25, 0.03);
            assert_near(blocked, 0.75, 0.03);
            assert_near(shares(&view, "idle")[2], 1.0, 0.01);
            let stacks = view["blocking"].as_array().unwrap();
            let (first, last) = (&stacks[0], stacks.last().unwrap());
            assert!(
                first["stack"].to_string().contains(r#""main","nap""#)
                    && last["stack"].to_string().contains("\"idle\",")
                    && last["idle"] == true,
                "{view:#}"
            );
            assert_near(
                last["blocked_ns"].as_f64().unwrap() / view["duration_ns"].as_f64().unwrap(),
                1.0,
                0.03,
            );

            let wall = lab.report("r.rawdata --wall --thread traced");
            assert_near(wall.share_with("main;work"), 0.25, 0.03);
            assert_near(wall.share_with("main;nap"), 0.75, 0.03);
            lab.report("r.rawdata").assert_mostly("main;work");
            let text = lab.sh("stallscope report -t time r.rawdata");
            assert!(text.contains("Runnable") && text.contains("  nap\n"), "{text}");
        }
    });
}

#[test]
fn threads_that_share_a_cpu_wait_for_it_and_are_not_blocked() {
    needs!("root");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("spin.c", "spin", "");
        // With two threads, the time on the CPU and the wait for it could be swapped unnoticed.
        let targets = [(); 3].map(|()| lab.start(&format!("taskset -c 0 ./spin {FOREVER}")));
        lab.record(&format!("--off-cpu -t 0 -d 2 -p {}", targets[0].pid()));
        let [on_cpu, runnable, blocked] = shares(&view(&lab, ""), "spin");
        assert!(
            (on_cpu - 1.0 / 3.0).abs() < 0.1 && (runnable - 2.0 / 3.0).abs() < 0.1 && blocked < 0.03,
            "{on_cpu} {runnable} {blocked}"
        );
        let (preempted, wall) = (lab.report("r.rawdata -e preempted"), lab.report("r.rawdata --wall"));
        assert!(preempted.share_with("middle;hot") > 0.9, "{}", preempted.folded);
        assert_near(
            preempted.hot["weight"].as_f64().unwrap() / wall.hot["weight"].as_f64().unwrap(),
            runnable,
            0.05,
        );
        assert_near(view(&lab, "--from 0.5 --to 1")["threads"][0]["wall_ns"].as_f64().unwrap(), 5e8, 2e7);
    });
}

#[test]
fn every_recording_has_the_account_and_only_some_have_the_stacks() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    lab.record("--no-waits -- ./spin 300");
    let view = view(&lab, "");
    let thread = &view["threads"][0];
    assert_near(thread["on_cpu_ns"].as_f64().unwrap(), 3.05e8, 1e7);
    assert!(
        thread["user_ns"].as_f64() > Some(2e8) && view["steal_ns"].is_u64() && view["blocking"].is_null(),
        "{view:#}"
    );
    let (_, errors) = lab.expect(1, "stallscope report --wall r.rawdata");
    assert!(errors.contains("--off-cpu"), "{errors}");
}

#[test]
fn a_thread_that_stays_blocked_keeps_its_stack_when_records_are_lost() {
    needs!("root");
    let lab = Lab::new();
    lab.build("traced.c", "traced", "");
    let target = lab.start("./traced naps");
    let mut recorder = lab.start_recorder(&format!(
        "stallscope record -o r.rawdata --off-cpu --stack-source perf -t 0 -d 3 -I 100 --buffer-size 64K -p {}",
        target.pid()
    ));
    // Before its first look at the thread, the recorder cannot know that it is blocked.
    wait_until("the blocked stack is written", || {
        view(&lab, "")["blocking"].to_string().contains(r#""idle","#)
    });
    recorder.signal(Signal::STOP);
    std::thread::sleep(Duration::from_millis(300));
    recorder.signal(Signal::CONT);
    recorder.finish();
    let view = view(&lab, "--thread idle");
    let share = view["blocking"][0]["blocked_ns"].as_f64().unwrap() / view["duration_ns"].as_f64().unwrap();
    assert!(view["lost"].as_u64() > Some(0) && share > 0.9, "{view:#}");
}

#[test]
fn a_range_around_a_short_spike_is_on_a_cpu_and_marked_as_an_estimate() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("uneven.c", "uneven", "");
        lab.record("-- ./uneven spike");
        let spike = view(&lab, "--from 1.33 --to 1.44");
        assert!(shares(&spike, "uneven")[0] > 0.85 && spike["estimated"] == true, "{spike:#}");
        assert!(shares(&view(&lab, "--from 1.05 --to 1.25"), "uneven")[0] < 0.05);
        assert_eq!(view(&lab, "")["estimated"], false);
    });
}

/// The CPU time of the one gap in the recording, which has `reason`, and that of the samples and of the whole run.
fn gap_and_times(lab: &Lab, reason: &str) -> [f64; 3] {
    let (summary, hot) = (lab.json("stallscope report --json r.rawdata"), lab.report("r.rawdata").hot);
    let gaps = summary["unsampled"].as_array().unwrap();
    assert!(gaps.len() == 1 && gaps[0]["reason"] == reason, "{summary:#}");
    [&gaps[0]["cpu_ns"], &hot["weight"], &summary["recordings"][0]["cpu_ns"]]
        .map(|time| time.as_f64().unwrap())
}

#[test]
fn the_time_of_short_lived_threads_is_a_named_gap() {
    needs!("root");
    let lab = Lab::new();
    lab.build("uneven.c", "uneven", "");
    lab.record("--stack-source perf -e cpu-clock -- ./uneven requests");
    let [gap, sampled, whole] = gap_and_times(&lab, "short-lived-threads");
    assert_near((gap + sampled) / whole, 1.0, 0.1);
}

#[test]
fn the_time_after_the_exec_of_a_set_id_program_is_a_named_gap() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    lab.build("spin.c", "spin", "");
    lab.sh("cp spin privileged; chgrp 99 privileged; chmod g+s privileged");
    let command = "sh -c './spin 200; ./privileged 600'";
    lab.record_with(AS_NOBODY, &format!("-e cpu-clock -- {command}"));
    assert_near(gap_and_times(&lab, "set-id-program")[0], 6e8, 6e7);
    assert!(lab.sh("stallscope report r.rawdata").contains("privileged"));
    let errors = lab.expect(0, &format!("{AS_NOBODY} stallscope stat -e page-faults -- {command}")).1;
    assert!(errors.contains("set-id"), "{errors}");
    assert_near(errors.split(' ').nth(1).unwrap().parse().unwrap(), 600.0, 60.0);
    assert_eq!(lab.expect(0, "stallscope stat -- sh -c './spin 200; ./spin 200'").1, "");
}
