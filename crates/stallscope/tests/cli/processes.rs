//! The tree of processes, and the chain of them that decided the wall time.

use serde_json::{Value, json};

use crate::findings::findings;
use crate::support::{Lab, assert_near};
use crate::waits::first_finding;

/// A serial sleep, then one heavy step beside light ones. `cc1` is a copy of `spin`.
const MAKEFILE: &str = "all: heavy.o a.o b.o c.o d.o
generated:\n\tsleep 0.6
heavy.o: generated\n\t./cc1 700 heavy.c -o $@
%.o: generated\n\t./cc1 40 $*.c -o $@";

fn view(lab: &Lab) -> Value {
    lab.json("stallscope report -t processes --json r.rawdata")
}

fn find<'v>(view: &'v Value, key: &str, value: &str) -> &'v Value {
    view["processes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row[key] == value)
        .unwrap_or_else(|| panic!("{view:#}"))
}

#[test]
fn a_build_is_decided_by_its_serial_step_and_its_heavy_file() {
    needs!("bpf", "make", "chromium", "readers");
    let lab = Lab::new();
    lab.build("spin.c", "cc1", "");
    std::fs::write(lab.path("Makefile"), MAKEFILE).unwrap();
    lab.record("--arguments -- make -r -j2");
    let view = view(&lab);
    let (make, heavy) = (&view["processes"][0], find(&view, "subject", "heavy.c"));
    assert_eq!(heavy["arguments"], json!(["./cc1", "700", "heavy.c", "-o", "heavy.o"]));
    assert!(view["count"] == 7 && heavy["parent"] == make["pid"] && heavy["exit_status"] == 0, "{view:#}");
    assert_near(heavy["cpu_ns"].as_f64().unwrap(), 7.05e8, 1e7);
    assert_near(find(&view, "name", "sleep")["critical_ns"].as_f64().unwrap(), 6.3e8, 5e7);
    let steps = view["critical_path"].as_array().unwrap().iter();
    assert_eq!(make["wall_ns"], steps.map(|step| step["wall_ns"].as_u64().unwrap()).sum::<u64>());

    let first = first_finding(&lab);
    let title = first["title"].as_str().unwrap();
    assert!(first["kind"] == "critical-path" && title.contains("`cc1 heavy.c`"), "{first:#}");

    let slices = crate::exports::through_perfetto(&lab, "r.rawdata")["slices"].take();
    assert_eq!(slices["cc1 heavy.c"], json!([heavy["wall_ns"], heavy["wall_ns"]]));
    lab.sh("stallscope report --html r.html r.rawdata");
    assert!(lab.browse("page.js r.html")["text"].to_string().contains("Decided the wall time"));
}

#[test]
fn a_step_is_not_named_without_a_longer_one() {
    needs!("bpf");
    let lab = Lab::new().mostly_asleep();
    lab.record("--arguments -- sh -c 'sleep 0.5; timeout 0.6 tail -f /dev/null; true'");
    let first = first_finding(&lab);
    assert!(first["title"].to_string().contains("`tail -f /dev/null` and `sleep 0.5`"), "{first:#}");
}

#[test]
fn a_sleep_is_not_blamed_while_the_work_goes_on_beside_it() {
    needs!("bpf");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    lab.record("-- sh -c './spin 9000 & sleep 0.5; kill $!'");
    let all = findings(&lab);
    assert!(!all.is_empty() && all.iter().all(|finding| finding["kind"] != "critical-path"), "{all:#?}");
}

#[test]
fn each_process_has_its_status_and_its_peak_memory_and_no_arguments_unless_asked() {
    needs!("bpf", "/usr/bin/python3");
    let lab = Lab::new();
    let script = r#"/bin/false secret-word; timeout -s KILL 0.05 sleep 9; /usr/bin/python3 -c "bytes(64 << 20) + bytes(1)""#;
    std::fs::write(lab.path("steps.sh"), format!("{script}; exit 0")).unwrap();
    lab.record("-- sh steps.sh");
    let view = view(&lab);
    let statuses = ["sh", "false", "sleep"].map(|name| find(&view, "name", name)["exit_status"].as_u64());
    assert_eq!(statuses, [Some(0), Some(1), Some(137)]);
    assert_near(
        find(&view, "name", "python3")["peak_rss_bytes"].as_f64().unwrap() / f64::from(1 << 20),
        74.0,
        10.0,
    );
    assert!(
        !view.to_string().contains("secret-word") && view["processes"][0]["arguments"].is_null(),
        "{view:#}"
    );
}

#[test]
fn without_bpf_the_tree_has_its_times_but_not_every_status() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    lab.record("--stack-source perf --arguments -- sh -c './spin 300; exit 0'");
    let view = view(&lab);
    let spin = find(&view, "name", "spin");
    assert!(
        spin["arguments"] == json!(["./spin", "300"]) && spin["parent"] == view["processes"][0]["pid"],
        "{view:#}"
    );
    assert_near(spin["cpu_ns"].as_f64().unwrap(), 3e8, 3e7);
    assert_eq!(view["processes"][0]["exit_status"], 0);
}
