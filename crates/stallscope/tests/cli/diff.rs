//! Comparing real runs.

use crate::support::{Lab, assert_near};

fn significant(diff: &serde_json::Value) -> Vec<&serde_json::Value> {
    diff["functions"].as_array().unwrap().iter().filter(|function| function["significant"] == true).collect()
}

#[test]
fn runs_of_one_build_differ_in_at_most_one_of_twenty_tries() {
    needs!("sampling");
    // The interrupts that other tests cause are a real difference.
    let lab = Lab::new().alone();
    lab.build("shares.c", "shares", "-falign-functions=64");
    lab.sh("for run in $(seq 0 39); do stallscope record -f 4000 -o $run.rawdata -- ./shares 500; done");
    let diffs: Vec<_> = (0..20)
        .map(|run| lab.json(&format!("stallscope diff --json {}.rawdata {}.rawdata", 2 * run, 2 * run + 1)))
        .collect();
    let alarms: Vec<_> = diffs.iter().map(significant).filter(|changes| !changes.is_empty()).collect();
    assert!(alarms.len() <= 1, "{alarms:#?}");
}

#[test]
fn a_function_that_grew_by_five_points_is_found_across_builds_and_fails_the_gate() {
    needs!("sampling", "objcopy");
    let lab = Lab::new();
    lab.build("shares.c", "v1", "-falign-functions=64");
    lab.sh("objcopy --redefine-sym fifth=fifth.constprop.0 v1 v2");
    lab.sh("stallscope record -f 4000 -o a.rawdata -- ./v1 2000; stallscope record -f 4000 -o b.rawdata -- ./v2 2000 5");
    let diff = lab.json("stallscope diff --json a.rawdata b.rawdata");
    let grown = significant(&diff)[0];
    assert_eq!(grown["name"], "fifth");
    assert_near(grown["after"].as_f64().unwrap() - grown["before"].as_f64().unwrap(), 0.05, 0.02);
    let (table, verdict) = lab.expect(3, "stallscope diff a.rawdata b.rawdata --fail-above 2");
    assert!(
        table.lines().any(|row| row.contains(" *") && row.contains("fifth"))
            && verdict.contains("fifth grew"),
        "{table}"
    );
    lab.sh("stallscope diff a.rawdata b.rawdata --fail-above 10");
}

#[test]
fn a_stripped_build_is_compared_with_itself_function_by_function() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("shares.c", "app", "-s");
    lab.sh("stallscope record -o a.rawdata -- ./app 500; stallscope record -o b.rawdata -- ./app 500 40");
    assert!(lab.expect(3, "stallscope diff a.rawdata b.rawdata --fail-above 20").1.starts_with("app+0x"));
}
