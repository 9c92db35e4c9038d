//! Debian's PostgreSQL on loopback, with a cause planted in its load.

use serde_json::Value;

use crate::findings::findings;
use crate::support::{AS_NOBODY, Lab, free_port, wait_until};
use crate::waits::{first_finding, first_stall, has_alarm};

const TOOLS: &str = "PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -n 1)";
const COMMITS: &str = "INSERT INTO pgbench_history VALUES (1, 1, 1, 1, now());";
const SLOW_UPDATES: &str =
    "BEGIN;\nUPDATE pgbench_branches SET bbalance = 0;\nSELECT pg_sleep(0.02);\nCOMMIT;";
const ADVISORY_LOCKS: &str = "BEGIN;\nSELECT pg_advisory_xact_lock(1);\nSELECT pg_sleep(0.02);\nCOMMIT;";

#[test]
fn its_sync_and_its_row_lock_are_named_and_nothing_when_it_is_well() {
    needs!("bpf", "a-disk", "/usr/lib/postgresql", "setpriv");
    let (lab, port) = (Lab::new(), free_port());
    lab.sh(&format!("{TOOLS}; {AS_NOBODY} initdb --no-sync -A trust -U postgres -D data"));
    let server =
        lab.spawn(&format!("{TOOLS}; exec {AS_NOBODY} postgres -D data -h 127.0.0.1 -p {port} -k '' 2> log"));
    let pgbench = format!(
        "{TOOLS} PGHOST=127.0.0.1 PGPORT={port} PGUSER=postgres; export PGHOST PGPORT PGUSER; exec pgbench -n"
    );
    wait_until("the server has its tables", || lab.output(&format!("{pgbench} -i")).status.success());
    let record = |lab: &Lab, load: &str, script: &str| {
        std::fs::write(lab.path("load.sql"), script).unwrap();
        let _clients = (!load.is_empty()).then(|| lab.start(&format!("sh -c '{pgbench} -T 60 {load}'")));
        lab.sh(&format!("rm -f r.rawdata; stallscope record -o r.rawdata -t 0 -d 1 -p {}", server.pid()));
    };
    let says = |finding: &Value, key: &str, words: &str| finding[key].to_string().contains(words);

    record(&lab, "", "");
    let summary = lab.json("stallscope report --json r.rawdata");
    assert!(!has_alarm(&summary), "{summary:#}");

    record(&lab, "-c 8 -f load.sql", SLOW_UPDATES);
    let (first, row) = (first_finding(&lab), first_stall(&lab, "r.rawdata"));
    assert!(
        first["kind"] == "locks"
            && says(&first, "title", "LockAcquireExtended")
            && says(&first, "evidence", "pg_sleep"),
        "{first:#}"
    );
    assert!(
        row["under"] == "LockAcquireExtended"
            && says(&row["holders"][0], "stack", "CommitTransactionCommand"),
        "{row:#}"
    );

    record(&lab, "-c 8 -f load.sql", ADVISORY_LOCKS);
    let row = first_stall(&lab, "r.rawdata");
    assert!(
        row["holders"][0]["wait_ns"].as_f64() > row["wait_ns"].as_f64().map(|time| 0.9 * time),
        "{row:#}"
    );

    record(&lab, "-c 2 -S -R 1000", "");
    let is_about_waits = |finding: &Value| says(finding, "command", "-t waits");
    assert!(!findings(&lab).iter().any(is_about_waits), "{}", lab.sh("stallscope report r.rawdata"));

    // Beside other tests, a fast disk can take too little of the time for a finding.
    let lab = lab.alone();
    record(&lab, "-c 4 -S -R 4000", "");
    let asks_for_cpus = |finding: &Value| says(finding, "advice", "more CPUs");
    assert!(!findings(&lab).iter().any(asks_for_cpus), "{}", lab.sh("stallscope report r.rawdata"));

    record(&lab, "-c 1 -f load.sql", COMMITS);
    let row = first_stall(&lab, "r.rawdata");
    assert!(
        row["call"] == "fdatasync" && row["function"] == "XLogFlush" && says(&row, "object", "/pg_wal/"),
        "{row:#}"
    );
    let first = first_finding(&lab);
    assert!(
        first["kind"] == "file-wait" && first["function"] == "XLogFlush" && says(&first, "title", "/pg_wal/"),
        "{first:#}"
    );
}
