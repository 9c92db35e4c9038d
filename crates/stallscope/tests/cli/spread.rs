//! False sharing over many objects, between heap blocks and across the end of a line, and what only looks like it.

use serde_json::{Value, json};

use crate::support::Lab;

const LOOK_ALIKES: [&str; 6] = ["padded", "own", "handed", "handed-slowly", "same", "both"];

fn lab() -> Lab {
    let lab = Lab::new();
    lab.build("spread.cpp", "cpp", "-std=c++17");
    lab.build("spread.rs", "rust", "--edition 2021 -g -C opt-level=2");
    lab.alone()
}

/// The falsely shared lines of a `command`.
fn judge(lab: &Lab, flags: &str, command: &str) -> Vec<Value> {
    let verdict =
        lab.sh(&format!("rm -f r.rawdata; stallscope record -m -d 1.5 {flags} -o r.rawdata -- ./{command}"));
    let mut lines =
        lab.json("stallscope report -t memory --json r.rawdata")["lines"].as_array().unwrap().clone();
    lines.retain(|line| line["verdict"] == "false-sharing");
    let expected =
        if lines.is_empty() { "No false sharing detected\n" } else { "Possible false sharing detected\n" };
    assert!(verdict.ends_with(expected), "{command}: {}", lab.sh("stallscope report -t memory r.rawdata"));
    lines
}

fn assert_spread(lab: &Lab, command: &str, objects: u32) {
    let lines = judge(lab, "", &format!("{command} {objects}"));
    let is_right = |line: &Value| {
        let counted = line["spread"]["objects"].as_f64().unwrap_or(0.0) / f64::from(objects);
        line["spread"]["members"] == json!(["Conn.rx", "Conn.tx"])
            && line["spread"]["type"] == "Conn"
            && (0.65..1.5).contains(&counted)
            && line["share"].as_f64() > Some(0.5)
    };
    assert!(matches!(&lines[..], [line] if is_right(line)), "{command} {objects}: {lines:#?}");
}

fn assert_innocent(lab: &Lab, command: &str) {
    assert!(
        judge(lab, "", command).is_empty(),
        "{command}: {}",
        lab.sh("stallscope report -t memory r.rawdata")
    );
}

#[test]
fn both_members_of_a_vectors_elements_are_named_and_look_alikes_are_not() {
    needs!("sampling", "two-cpus", "c++", "rustc");
    let lab = lab();
    assert_spread(&lab, "rust spread", 10_000);
    assert_spread(&lab, "cpp moving", 256);
    assert_spread(&lab, "cpp spread", 256);
    let script = lab.sh("stallscope script -t memory r.rawdata");
    assert!(
        script.starts_with("FS 1: 0x") && script.contains("A:+0x0,8B;B:+0x8,8B\n   A: receive@"),
        "{script}"
    );
    ["cpp handed-unevenly 16", "cpp own 256"].iter().for_each(|command| assert_innocent(&lab, command));
}

#[test]
fn neighbouring_blocks_name_where_they_were_allocated_and_a_straddling_access_counts_for_both_lines() {
    needs!("sampling", "two-cpus", "c++", "rustc");
    let lab = lab();
    let line = &judge(&lab, "--heap", "cpp neighbours 1")[0];
    assert!(
        line["allocated_at"][0]["function"] == "make_counter" && line["between_blocks"] == true,
        "{line:#}"
    );
    assert!(line["fix"].to_string().contains("different heap blocks, which"), "{line:#}");
    let line = &judge(&lab, "", "cpp straddling 1")[0];
    assert!(line["fix"].to_string().contains("`header.length` and `header.flags`"), "{line:#}");
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn every_number_of_objects_gets_its_verdict_ten_times() {
    needs!("sampling", "two-cpus", "c++", "rustc");
    let lab = lab();
    for objects in [16, 256, 10_000] {
        for round in 0..10 {
            ["cpp spread", "rust spread"].iter().for_each(|command| assert_spread(&lab, command, objects));
            assert_innocent(&lab, &format!("cpp {} {objects}", LOOK_ALIKES[round % LOOK_ALIKES.len()]));
        }
        assert_innocent(&lab, &format!("rust padded {objects}"));
        assert_innocent(&lab, &format!("cpp handed-unevenly {}", objects.min(1000)));
        ["cpp moving", "cpp in-order"].iter().for_each(|command| assert_spread(&lab, command, objects));
    }
}
