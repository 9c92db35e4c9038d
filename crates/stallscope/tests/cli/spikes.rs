//! Each condition of `record --when`, on a program with one moment at which it holds.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Container, FOREVER, Lab, Running, tell};

/// Starts a recorder that waits for a condition, and returns when it does.
fn watch(lab: &Lab, arguments: &str) -> Running {
    lab.start_until(&format!("stallscope record -o r.rawdata -d 50 {arguments}"), "Keeping")
}

/// The summary that `recorder` leaves, whose first finding must be the moment.
fn caught(lab: &Lab, mut recorder: Running) -> Value {
    let (status, _, errors) = recorder.finish();
    assert_eq!(status, Some(0), "{errors}");
    let summary = lab.json("stallscope report --json r.rawdata && mv r.rawdata last.rawdata");
    assert_eq!(summary["findings"][0]["kind"], "trigger", "{errors}{summary:#}");
    summary
}

fn blames(summary: &Value, function: &str) -> bool {
    summary["trigger"]["functions"][0]["name"] == function
        && summary["findings"][0].to_string().contains(function)
}

fn milliseconds(trigger: &Value) -> u64 {
    (trigger["to_ns"].as_u64().unwrap() - trigger["from_ns"].as_u64().unwrap()) / 1_000_000
}

#[test]
fn a_slow_call_is_caught_with_what_it_ran() {
    needs!("root");
    let lab = Lab::new().alone();
    lab.build("hiccup.c", "hiccup", "");
    for condition in ["--function request --when 'call>80ms'", "--when 'cpu>80%/80ms'"] {
        let summary = caught(&lab, watch(&lab, &format!("{condition} -- ./hiccup")));
        assert!(blames(&summary, "rebuild_index") && milliseconds(&summary["trigger"]) >= 80, "{summary:#}");
    }
    let text = lab.sh("stallscope report last.rawdata");
    assert!(text.contains("^ caught") && text.contains("That moment against the rest"), "{text}");
}

#[test]
fn a_call_that_hangs_is_caught_and_one_that_was_left_by_a_jump_is_not() {
    needs!("bpf");
    let lab = Lab::new().mostly_asleep();
    lab.build("hangs.c", "hangs", "");
    let summary = caught(&lab, watch(&lab, "--function request --when 'call>200ms' -- ./hangs"));
    let (title, from) =
        (summary["findings"][0]["title"].as_str().unwrap(), summary["trigger"]["from_ns"].as_u64());
    assert!(
        title.contains("a call of request had not returned after") && from > Some(4_000_000_000),
        "{summary:#}"
    );
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn a_slow_call_is_caught_every_time() {
    needs!("root");
    let lab = Lab::new().alone();
    lab.build("hiccup.c", "hiccup", "");
    for condition in ["--function request --when 'call>50ms'", "--when 'cpu>90%/80ms'"] {
        let run = |_: &u32| {
            blames(&caught(&lab, watch(&lab, &format!("{condition} -- ./hiccup"))), "rebuild_index")
        };
        let count = (0..10).filter(run).count();
        tell(&format!("{condition}: {count} of 10"));
        assert_eq!(count, 10);
    }
}

#[test]
fn a_slow_frame_is_caught_with_what_it_ran() {
    needs!("sampling", "/usr/include/EGL/egl.h");
    let lab = Lab::new();
    lab.build("frames.c", "frames", "-lEGL -lGL");
    let summary =
        caught(&lab, watch(&lab, "--gpu --when 'frame>195ms' -- env GALLIUM_DRIVER=softpipe ./frames hitch"));
    assert!(blames(&summary, "hitch") && milliseconds(&summary["trigger"]) >= 199, "{summary:#}");
}

#[test]
fn a_wait_that_holds_up_work_is_caught_and_idle_threads_are_not() {
    needs!("bpf");
    let lab = Lab::new();
    lab.build("waits.c", "waits", "");
    let [convoy, idle] = ["mutex", "idle"].map(|mode| lab.start(&format!("./waits {mode}")));
    let recorder = watch(&lab, &format!("--when 'wait>2ms' -p {}", convoy.pid()));
    let trigger = caught(&lab, recorder)["trigger"].take();
    let thread = lab.sh(&format!("cat /proc/{}/task/{}/comm", convoy.pid(), trigger["tid"]));
    assert!(["worker\n", "flusher\n", "trimmer\n"].contains(&thread.as_str()), "{thread}");
    drop(convoy);

    let lab = lab.mostly_asleep();
    let errors = lab
        .expect(0, &format!("stallscope record -o r.rawdata -d 3 --when 'wait>300ms' -p {}", idle.pid()))
        .1;
    assert!(errors.contains("No condition has held"), "{errors}");
    assert!(lab.json("stallscope report --json r.rawdata")["trigger"].is_null());
}

#[test]
fn a_wait_that_a_timer_breaks_up_is_one_wait_with_one_holder_and_a_diff_names_it() {
    needs!("bpf");
    let lab = Lab::new().mostly_asleep();
    lab.build("retries.c", "retries", "");
    let summary = caught(&lab, watch(&lab, "--when 'wait>700ms' -- ./retries 1000"));
    assert!(
        summary["findings"][0]["function"] == "enter" && milliseconds(&summary["trigger"]) >= 700,
        "{summary:#}"
    );
    let waits = lab.json("stallscope report -t waits --json last.rawdata")["waits"].take();
    let lock = waits.as_array().unwrap().iter().find(|row| row["function"] == "enter").unwrap();
    let share = lock["holders"][0]["wait_ns"].as_f64().unwrap() / lock["wait_ns"].as_f64().unwrap();
    assert!(lock["holders"][0]["thread"] == "retries" && share > 0.8, "{lock:#}");
    lab.sh("stallscope record -o quick.rawdata -- ./retries 0; stallscope record -o slow.rawdata -- ./retries 1000");
    let cautions = |sides: &str| lab.json(&format!("stallscope diff --json {sides}"))["findings"].to_string();
    assert!(cautions("quick.rawdata slow.rawdata").contains("in enter (lock)"));
    assert!(!cautions("slow.rawdata quick.rawdata").contains("in enter (lock)"));
}

#[test]
fn the_window_before_a_crash_says_how_it_ended() {
    needs!("bpf");
    let lab = Lab::new();
    lab.expect(
        139,
        "ulimit -c 0; stallscope record -o r.rawdata --last 2 -- sh -c 'sleep 0.2; kill -SEGV $$'",
    );
    let text = lab.sh("stallscope report r.rawdata");
    assert!(text.contains("was killed by signal 11"), "{text}");
}

#[test]
fn a_wait_for_a_cpu_is_caught() {
    needs!("bpf");
    let lab = Lab::new().mostly_asleep();
    lab.build("spin.c", "spin", "");
    let mut container = Container::new(&lab, "spike").limit(10);
    let pid = container.run(&lab, &format!("./spin {FOREVER}"));
    let trigger = caught(&lab, watch(&lab, &format!("--when 'cpu-wait>50ms' -p {pid}")))["trigger"].take();
    assert!(trigger["tid"] == pid && milliseconds(&trigger) >= 50, "{trigger:#}");
}

#[test]
fn memory_is_caught_when_it_grows_and_the_window_has_only_its_last_seconds() {
    needs!("sampling", "/usr/bin/python3");
    let lab = Lab::new().mostly_asleep();
    let mut target =
        lab.start("/usr/bin/python3 -uc 'print(); input(); kept = b\"x\" * (200 << 20); input()'");
    let recorder = watch(&lab, &format!("--last 1 --when 'rss>150M' -p {}", target.pid()));
    let mut plain = lab
        .start_until(&format!("stallscope record -o plain.rawdata --last 2 -p {}", target.pid()), "Keeping");
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert!(lab.output("stallscope report r.rawdata").status.code() == Some(1));
    target.release();
    let summary = caught(&lab, recorder);
    let before = summary["trigger"]["from_ns"].as_f64().unwrap();
    assert!(
        summary["trigger"]["condition"] == "rss>150MiB" && (0.9e9..1.1e9).contains(&before),
        "{summary:#}"
    );
    plain.signal(Signal::INT);
    assert_eq!(plain.finish().0, Some(0));
    let kept = lab.json("stallscope report --json plain.rawdata")["duration_ns"].as_f64().unwrap();
    assert!((1.9e9..2.1e9).contains(&kept), "{kept}");
}

#[test]
fn a_condition_that_could_never_hold_is_refused() {
    let lab = Lab::new();
    for (flags, fix) in [
        ("--when 'call>1ms'", "--function"),
        ("--when 'frame>1ms'", "--gpu"),
        ("--when 'wait>1s' --no-waits", "does not go with"),
        ("--when cpu", "in quotes"),
        ("--when 'wait>100'", "100ms"),
        ("--when 'cpu>90%' -f 19", "raise -f"),
        ("--last 2h", "serve --history"),
    ] {
        let errors = lab.expect(2, &format!("stallscope record {flags} -- true")).1;
        assert!(errors.contains(fix), "{errors}");
    }
}
