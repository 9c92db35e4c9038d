//! Comparing real runs.

use crate::support::{AS_NOBODY, FOREVER, Lab, assert_near, repeat_after_steal, tell};

fn significant(diff: &serde_json::Value) -> Vec<&serde_json::Value> {
    diff["functions"].as_array().unwrap().iter().filter(|function| function["significant"] == true).collect()
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn shares_of_one_build_differ_in_at_most_one_of_twenty_tries() {
    needs!("sampling");
    let lab = Lab::new().alone();
    lab.build("shares.c", "shares", "-falign-functions=64");
    lab.sh("for run in $(seq 0 39); do stallscope record -f 4000 -o $run.rawdata -- ./shares 500; done");
    let diffs: Vec<_> = (0..20)
        .map(|run| {
            lab.json(&format!(
                "stallscope diff --by share --json {}.rawdata {}.rawdata",
                2 * run,
                2 * run + 1
            ))
        })
        .collect();
    let alarms: Vec<_> = diffs.iter().map(significant).filter(|changes| !changes.is_empty()).collect();
    assert!(alarms.len() <= 1, "{alarms:#?}");
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn five_repeats_raise_no_false_alarm_and_find_a_slowdown_of_a_tenth() {
    needs!("sampling");
    let lab = Lab::new().alone();
    lab.build("stages.c", "stages", "-falign-functions=64");
    let alarms = |tries: usize, later: &str| {
        let record = "stallscope record --repeat 5 -o";
        let script = format!(
            "rm -f ?.rawdata; {record} a.rawdata -- ./stages 200 200 200; {record} b.rawdata -- ./stages {later}
            stallscope diff a.rawdata b.rawdata --fail-above 5"
        );
        let statuses: Vec<_> = (0..tries).map(|_| lab.output(&script).status.code()).collect();
        assert!(statuses.iter().all(|status| matches!(status, Some(0 | 3))), "{statuses:?}");
        statuses.into_iter().filter(|status| *status == Some(3)).count()
    };
    let (same, one, all) = (alarms(20, "200 200 200"), alarms(10, "260 200 200"), alarms(10, "220 220 220"));
    tell(&format!("alarms: {same} of 20 for one build; {one} of 10 for one function; {all} of 10 for all"));
    assert!(same == 0 && one >= 9 && all >= 9);
}

#[test]
fn the_gate_passes_a_gain_fails_a_loss_of_cpu_or_wall_time_and_cannot_judge_a_crash() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("stages.c", "stages", "-falign-functions=64");
        lab.sh("stallscope record -o a.rawdata -- ./stages 100 100 100");
        for (later, status, message) in [
            ("10 100 100", 0, ""),
            ("260 260 260", 3, "of the earlier total"),
            ("70 70 70 600", 3, "Wall time grew"),
            ("100 100 100 0 crash", 1, "killed by signal 6"),
            ("5 5 5", 1, "samples, and a verdict needs"),
        ] {
            lab.sh(&format!("rm -f b.rawdata; stallscope record -o b.rawdata -- ./stages {later} || true"));
            let (table, verdict) = lab.expect(status, "stallscope diff a.rawdata b.rawdata --fail-above 25");
            assert!(verdict.contains(message), "{table}{verdict}");
            lab.expect(status, "stallscope diff a.rawdata b.rawdata --fail-above 25 -p stages --to 100");
        }
    });
}

#[test]
fn repeats_go_into_one_file_and_the_function_that_lost_time_comes_first() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = Lab::new().alone();
        lab.build("stages.c", "stages", "-falign-functions=64");
        lab.sh("stallscope record --repeat 4 -o a.rawdata -- ./stages 100 50 20");
        lab.sh("stallscope record --repeat 4 -o b.rawdata -- ./stages 10 50 100");
        let diff = lab.json("stallscope diff --json a.rawdata b.rawdata");
        assert!(
            diff["noise"] == "runs" && diff["before"]["runs"] == 4 && diff["cost_per"] == "run",
            "{diff:#}"
        );
        let changes = significant(&diff);
        let (first, last) = (changes[0], changes[changes.len() - 1]);
        assert!(first["name"] == "encode" && last["name"] == "decode", "{diff:#}");
        assert_near(first["growth"].as_f64().unwrap(), 80.0 / 170.0, 0.15);
        lab.expect(3, "stallscope diff a.rawdata b.rawdata --fail-above 5");
        lab.expect(3, "stallscope diff a.rawdata b.rawdata --fail-above 5 --from 0.01");
        lab.expect(2, "stallscope record --repeat 2 -a");
        assert!(
            lab.sh("echo word > input; stallscope record --repeat 2 -- cat < input")
                .starts_with("word\nword\n")
        );
    });
}

#[test]
fn a_function_that_grew_by_five_points_is_found_across_builds_and_fails_the_gate() {
    needs!("sampling", "objcopy");
    repeat_after_steal(|| {
        // The gate also compares wall time.
        let lab = Lab::new().alone();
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
    });
}

#[test]
fn a_stripped_build_is_compared_with_itself_function_by_function() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("shares.c", "app", "-s");
    lab.sh("stallscope record -o a.rawdata -- ./app 500; stallscope record -o b.rawdata -- ./app 500 40");
    assert!(lab.expect(3, "stallscope diff a.rawdata b.rawdata --fail-above 20").1.starts_with("app+0x"));
}

#[test]
fn the_total_of_a_run_has_the_children_that_were_not_waited_for() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    lab.sh("mkfifo done; stallscope record -o a.rawdata -- sh -c '(./spin 400 > done &); cat done'");
    let diff = lab.json("stallscope diff --json a.rawdata a.rawdata");
    assert_near(diff["totals"][0]["before_cost"].as_f64().unwrap(), 4e8, 9e7);
}

#[test]
fn without_root_the_total_has_the_time_in_the_kernel_and_root_is_no_match() {
    needs!("paranoid=2", "setpriv");
    repeat_after_steal(|| {
        let lab = Lab::for_any_user().alone();
        lab.build_calls("");
        let target = lab.start(&format!("{AS_NOBODY} ./calls {FOREVER} kernel"));
        let record = format!("stallscope record -t 0 -d 1 -f 4000 -p {}", target.pid());
        lab.sh(&format!("{AS_NOBODY} {record} -o user.rawdata; {record} -o root.rawdata"));
        let diff = lab.json("stallscope diff --json user.rawdata user.rawdata");
        assert!(
            diff["totals"][0]["before_cost"].as_f64() > Some(6e8) && diff["cost_per"] == "second",
            "{diff:#}"
        );
        lab.expect(1, "stallscope diff root.rawdata user.rawdata --fail-above 5");
    });
}
