//! The packaged unit, under the systemd of this machine in namespaces of its own.

use std::fs;

use crate::history::await_summary;
use crate::support::{AS_NOBODY, Container, FOREVER, Lab, wait_until};

pub(crate) const UNIT: &str = include_str!("../../../../deploy/stallscope.service");

#[test]
fn systemd_runs_the_unit_whose_history_has_another_users_stacks_and_outlasts_a_restart() {
    needs!("bpf", "namespaces", "/lib/systemd/systemd", "ip", "curl", "setpriv");
    let lab = Lab::for_any_user().mostly_asleep();
    lab.build("spin.c", "bin/spin", "");
    lab.sh(
        "mkdir -p state units/stallscope.service.d; touch console; chmod 700 bin/spin; chown 65534 bin/spin",
    );
    for (name, text) in [
        ("stallscope.service", UNIT),
        (
            "stallscope.service.d/test.conf",
            "[Service]\nStandardOutput=append:/var/lib/log\nStandardError=inherit",
        ),
        ("sysinit.target", "[Unit]"),
    ] {
        fs::write(lab.path("units").join(name), text).unwrap();
    }
    let mut machine = Container::new(&lab, "booted").limit(100);
    let boot =
        r#"sh -c 'echo; read line; exec unshare -Cimnpu --fork --kill-child sh "$W/boot.sh" 2> console'"#;
    machine.run(&lab, boot);
    machine.members[0].release();
    let log = || fs::read_to_string(lab.path("state/log")).unwrap_or_default();
    let await_starts = |count: usize| {
        wait_until("the unit has started", || {
            assert!(!log().contains("rror"), "{}{}", log(), lab.sh("cat console"));
            log().matches("waits from bpf").count() == count
        });
    };
    await_starts(1);
    let inside = format!("nsenter -a -t {}", machine.members[0].child_pid());
    let spinner = lab.start(&format!("{inside} nice {AS_NOBODY} spin {FOREVER}"));
    let folder = "state/private/stallscope";
    await_summary(&lab, &format!("{folder} --process spin"), |it| it["samples"].as_u64() > Some(5));
    drop(spinner);
    assert!(
        lab.sh(&format!("{inside} curl -s 127.0.0.1:9477/metrics"))
            .contains("stallscope_history_write_failures_total 0")
    );

    lab.sh(&format!("{inside} systemctl kill -s KILL stallscope"));
    await_starts(2);
    let status = lab.sh(&format!(
        "{inside} systemctl stop stallscope; {inside} systemctl show -p Result -p DynamicUser stallscope"
    ));
    assert_eq!(status, "Result=success\nDynamicUser=yes\n", "{}", log());
    let report = lab.report(&format!("--history {folder} --process spin"));
    assert!(report.share_with("main;outer;middle;hot") > 0.8, "{}", report.folded);
    assert_eq!(report.quality["gaps"][0]["reason"], "killed");
}
