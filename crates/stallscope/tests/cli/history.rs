//! Looking back in the history that a server keeps.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::server::Server;
use crate::support::{Container, Lab, assert_near, wait_until};

fn now() -> jiff::Timestamp {
    jiff::Timestamp::now()
}

/// The summary of the history in `folder`, once `is_ready` holds for it.
pub(crate) fn await_summary(lab: &Lab, folder: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    let mut summary = Value::Null;
    wait_until("the history has been written", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let output = lab.output(&format!("stallscope report --json --history {folder}"));
        summary = serde_json::from_slice(&output.stdout).unwrap_or_default();
        output.status.success() && is_ready(&summary)
    });
    summary
}

fn reasons(summary: &Value) -> Vec<&str> {
    summary["gaps"].as_array().unwrap().iter().map(|gap| gap["reason"].as_str().unwrap()).collect()
}

/// The samples in the cgroups whose paths end with `name`.
pub(crate) fn samples_in(summary: &Value, name: &str) -> u64 {
    let cgroups = summary["cgroups"].as_array().unwrap().iter();
    cgroups
        .filter(|it| it["cgroup"].as_str().unwrap().ends_with(name))
        .map(|it| it["samples"].as_u64().unwrap())
        .sum()
}

#[test]
fn a_burst_is_found_by_its_time_and_cgroup_after_a_kill_and_every_reader_agrees() {
    needs!("bpf");
    let lab = Lab::new();
    lab.build("spin.c", "calm", "-DHOT=routine");
    lab.build("spin.c", "burst", "-DHOT=rebuild_index");
    let mut unit = Container::new(&lab, "shop.service");
    let mut server = Server::start(&lab, "--history h");
    let second = lab.expect(1, "stallscope serve --listen 127.0.0.1:0 --history h").1;
    assert!(second.contains("another stallscope server is writing its history to h"), "{second}");
    let mut run = |program: &str| {
        // Times are rounded outwards to milliseconds.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let from = now();
        unit.run(&lab, &format!("sh -c 'echo; read line; exec {program}'"));
        let member = unit.members.last_mut().unwrap();
        member.release();
        member.finish();
        (from, now())
    };
    let (calm, (from, to)) = (run("./calm 500"), run("./burst 2000"));
    let lab = lab.mostly_asleep();
    await_summary(&lab, "h", |it| it["functions"].is_array() && samples_in(it, "shop.service") >= 25);
    wait_until("the end of the burst is written", || {
        lab.output(&format!("sleep 0.5; stallscope report --history h --since {to}")).status.success()
    });
    server.running.signal(Signal::KILL);
    server.running.finish();

    let chosen = format!("--history h --since {from} --until {to} --cgroup {}", unit.path);
    let burst = lab.report(&chosen);
    assert!(
        burst.share_with("main;outer;middle;rebuild_index") > 0.9 && burst.function("routine").is_none(),
        "{}",
        burst.folded
    );
    // 2 s at 19 Hz. Other tests share its CPU, and so its timer.
    assert_near(burst.samples() as f64, 38.0, 20.0);
    assert_eq!(
        lab.sh(&format!("stallscope script {chosen} | grep -c '^burst'")).trim(),
        burst.samples().to_string()
    );
    let summary = lab.json(&format!("stallscope report --json {chosen}"));
    assert_eq!(summary["cgroups"][0]["unit"], unit.path[1..]);
    let diff = lab.json(&format!(
        "stallscope diff --json {chosen} --before-since {} --before-until {}",
        calm.0, calm.1
    ));
    assert!(
        diff["functions"].as_array().unwrap().iter().take(2).any(|it| it["name"] == "rebuild_index"),
        "{diff:#}"
    );
    assert_eq!(lab.sh("stat -c %a h h/*"), "700\n600\n");
    let alone = lab.report(&format!("--cgroup {} h/*", unit.path));
    assert_eq!(alone.samples_with("rebuild_index"), burst.samples_with("rebuild_index"));

    Server::start(&lab, "--history h").stop();
    let summary = lab.json("stallscope report --json --history h");
    assert_eq!(reasons(&summary), ["killed"]);
    let [start, end] = ["from_unix_ns", "to_unix_ns"].map(|key| summary["gaps"][0][key].as_i64().unwrap());
    let within =
        |part: i64| jiff::Timestamp::from_nanosecond((start + (end - start) / 3 * part).into()).unwrap();
    for (status, times, cause) in [
        (2, format!("--since {to} --until {from}"), "which is not before --until"),
        (1, "--until '2d ago'".to_owned(), "before the start of the history"),
        (1, "--since 2200-01-01".to_owned(), "after the end of the history"),
        (2, "--since '2025-10-26 02:30'".to_owned(), "is ambiguous, since the clocks went back"),
        (2, "--since 03/04/2026".to_owned(), "is no time that is understood"),
        (1, format!("--since {} --until {}", within(1), within(2)), "because the server was killed"),
    ] {
        let errors = lab
            .expect(status, &format!("TZ=CET-1CEST,M3.5.0,M10.5.0/3 stallscope report --history h {times}"))
            .1;
        let errors = errors.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(errors.contains(cause) && errors.contains("The history runs from"), "{errors}");
    }
}

#[test]
fn a_full_disk_is_a_gap_and_the_server_goes_on() {
    needs!("bpf", "namespaces");
    let lab = Lab::new().mostly_asleep();
    let prefix = r#"unshare -m sh -c 'mkdir disk; mount -t tmpfs -o size=32M none disk; exec "$@"' -"#;
    let server = Server::start_with(&lab, prefix, "--history disk/h");
    let disk = format!("/proc/{}/cwd/disk", server.running.pid());
    let folder = format!("{disk}/h");
    let before = await_summary(&lab, &folder, |it| it["samples"].as_u64() > Some(0));
    lab.expect(1, &format!("cat /dev/zero > {disk}/ballast"));
    wait_until("a write has failed", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        server.metric("history_write_failures_total") > 0
    });
    lab.sh(&format!("rm {disk}/ballast"));
    let after = await_summary(&lab, &folder, |it| !reasons(it).is_empty());
    assert!(
        reasons(&after) == ["unwritable"] && after["samples"].as_u64() >= before["samples"].as_u64(),
        "{after:#}"
    );
    let said = server.stop();
    assert!(said.contains("No space left on device"), "{said}");
}
