//! Servers and runtimes that check their own results, while they are recorded with the defaults.

use serde_json::Value;

use crate::support::{AS_NOBODY, Lab, free_port, wait_until};
use crate::trace::view;
use crate::unharmed::record_and_stop;

/// Asserts that the summary can be read, and that no function lost most of its calls.
#[track_caller]
fn assert_sound(lab: &Lab, view: &Value) {
    assert!(lab.sh("stallscope report r.rawdata").contains("Self"));
    assert_eq!(view["method"], "breakpoint");
    for function in view["functions"].as_array().unwrap() {
        let count = |key: &str| function[key].as_u64().unwrap();
        assert!(count("unfinished") <= 10 + count("calls") / 2, "{function:#}");
        assert!(count("self_ns") <= count("total_ns"), "{function:#}");
    }
}

#[test]
fn redis_counts_every_request() {
    needs!("sampling", "redis-server", "redis-benchmark");
    let (lab, port) = (Lab::new(), free_port());
    let server = lab.start(&format!(
        "sh -c 'echo starting; exec redis-server --bind 127.0.0.1 --port {port} --save \"\" > log'"
    ));
    wait_until("redis listens", || lab.sh("cat log || true").contains("Ready to accept"));
    let load = format!("redis-benchmark -h 127.0.0.1 -p {port} -P 16 -n 32000 -c 10 incr count > /dev/null");
    let mut clients = lab.spawn(&format!("until [ -e stop ]; do {load}; echo; done"));
    let report = lab.record(&format!("-d 1 -p {}", server.pid()));
    lab.sh("touch stop");
    let rounds = clients.finish().1.lines().count();
    assert_eq!(
        lab.sh(&format!("redis-cli -h 127.0.0.1 -p {port} get count")),
        format!("{}\n", 32000 * rounds)
    );
    report.assert_mostly("aeMain");
    assert_sound(&lab, &view(&lab));
}

#[test]
fn postgresql_keeps_its_books_balanced() {
    needs!("root", "setpriv", "/usr/lib/postgresql");
    let lab = Lab::new();
    let version = lab.sh("ls /usr/lib/postgresql | sort -n | tail -1");
    let tool = |name: &str| format!("{AS_NOBODY} /usr/lib/postgresql/{}/bin/{name}", version.trim());
    lab.sh(&format!("{} --no-sync --locale C -D data", tool("initdb")));
    let postgres = tool("postgres -D data -k \"$PWD\" -c listen_addresses= -c fsync=off");
    let server = lab.start_until(
        &format!("sh -c 'exec {postgres} -c log_line_prefix='"),
        "LOG:  database system is ready",
    );
    let client = |name: &str, arguments: &str| format!("{} -h \"$PWD\" {arguments} postgres", tool(name));
    lab.sh(&client("pgbench", "-i -q"));
    let mut load = lab.spawn(&client("pgbench", "-c 2 -T 4"));
    let report = lab.record(&format!("-d 1 -p {}", server.pid()));
    let (status, out, errors) = load.finish();
    assert!(status == Some(0) && out.contains("failed transactions: 0 "), "{out}{errors}");
    let query = "select (select sum(abalance) from pgbench_accounts) = sum(delta) from pgbench_history";
    assert_eq!(lab.sh(&client("psql", &format!("-Atc '{query}'"))), "t\n");
    assert!(report.share_with("PostgresMain") > 0.5, "{}", report.folded);
    assert_sound(&lab, &view(&lab));
}

#[test]
fn node_computes_rightly_and_the_calls_of_its_builtins_are_paired_or_skipped() {
    needs!("sampling", "node");
    let lab = Lab::new();
    let (out, view) = record_and_stop(&lab, "", "", lab.start("node \"$W/joins.cjs\""));
    assert_eq!(out, "0 wrong\n");
    assert!(view.to_string().contains("Builtins_ArrayPrototypeJoin"), "{view:#}");
    assert_sound(&lab, &view);
}

#[test]
fn a_jvm_counts_rightly_and_its_false_sharing_has_its_method_and_bytes() {
    needs!("sampling", "javac", "two-cpus");
    let lab = Lab::new().alone();
    lab.build("Neighbours.java", "classes", "");
    let target = lab.start("java -XX:-UsePerfData -cp classes Neighbours");
    let out = lab.sh(&format!("stallscope record -o m.rawdata -m -t 0 -d 1 -p {}", target.pid()));
    let line = lab.json("stallscope report -t memory --json m.rawdata")["lines"][0].take();
    let [one, other] = [0, 1].map(|index| &line["accesses"][index]);
    assert!(out.ends_with("Possible false sharing detected\n"), "{out}{line:#}");
    assert!(
        one["function"] == "Neighbours.countsRightly" && one["line"] == 12 && one["size"] == 8,
        "{line:#}"
    );
    assert_eq!(one["offset"].as_u64().unwrap().abs_diff(other["offset"].as_u64().unwrap()), 8, "{line:#}");
    let (out, view) = record_and_stop(&lab, "", "", target);
    assert_eq!(out, "0 wrong\n");
    if view["available"] == true {
        assert_sound(&lab, &view);
    }
}
