//! What the reading commands print.

use crate::support::{Lab, assert_near};

/// `shares.c` for a second, in format version 1.
const VERSION_1: &str = "\"$W/../formats/v1.rawdata\"";

#[test]
fn a_recording_of_format_1_opens_whole() {
    let lab = Lab::new();
    let report = lab.report(VERSION_1);
    assert_eq!(report.folded, include_str!("../formats/v1.folded"));
    assert_eq!(
        (&report.quality["truncated_file"], &report.quality["warnings"]),
        (&false.into(), &serde_json::json!([]))
    );
    let line = &lab.json(&format!("stallscope report -t lines --json {VERSION_1}"))["lines"][0];
    assert_eq!(
        (&line["file"], &line["line"], &line["function"]),
        (&"./shares.c".into(), &4.into(), &"half".into())
    );
}

#[test]
fn all_views_agree_on_the_counts() {
    let lab = Lab::new();
    let report = lab.report(VERSION_1);
    let view = |view: &str| lab.json(&format!("stallscope report {view} --json {VERSION_1}"));
    let sum = |rows: &serde_json::Value, key: &str| {
        rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(sum(&report.hot["functions"], "self"), report.samples());
    assert_eq!(sum(&view("-t tree")["nodes"], "self"), report.samples());
    assert_eq!(sum(&view("-t callers")["nodes"], "self"), report.samples());
    assert_eq!(sum(&view("-t lines")["lines"], "self"), report.samples());
    assert_eq!(sum(&view("--sort comm,dso,sym")["rows"], "samples"), report.samples());
    assert_eq!(
        lab.sh(&format!("stallscope script {VERSION_1}")).matches(" cpu-clock:\n").count() as u64,
        report.samples()
    );

    let callers = view("-t callers --function 'round*'");
    assert_eq!([&callers["nodes"][0]["name"], &callers["nodes"][1]["name"]], ["round_of", "main"]);
    assert_eq!(callers["nodes"][0]["total"], report.function("round_of").unwrap()["total"]);
    assert_eq!(view("-t callers --function absent")["available"], false);
    assert_eq!(view("-t summary")["findings"][0]["kind"], "hot-function");
}

#[test]
fn files_merge_and_the_newest_is_the_default() {
    let lab = Lab::new();
    let once = lab.report(VERSION_1);
    let twice = lab.report(&format!("{VERSION_1} -i - < {VERSION_1}"));
    assert_eq!((twice.samples(), twice.functions().count()), (2 * once.samples(), once.functions().count()));
    lab.sh(&format!("mkdir out; cp {VERSION_1} out/a.rawdata"));
    assert_eq!(lab.report("").samples(), once.samples());
    lab.sh(&format!("echo stale > z.rawdata; touch -d yesterday z.rawdata; cp {VERSION_1} b.rawdata"));
    assert!(lab.expect(0, "stallscope report").1.contains("b.rawdata"));
}

#[test]
fn filters_choose_processes_threads_and_times() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "early", "-DHOT=first");
    lab.build("spin.c", "late", "-DHOT=second");
    let all = lab.record("-- sh -c './early 300; ./late 300'");
    for filter in ["--process late", "--thread 'la*'"] {
        let chosen = lab.report(&format!("r.rawdata {filter}"));
        chosen.assert_mostly("second");
        assert_near(chosen.samples() as f64, all.samples_with("late"), 0.0);
    }
    let (before, after) = (lab.report("r.rawdata --to 250ms"), lab.report("r.rawdata --from 0.25"));
    assert!(
        before.function("second").is_none()
            && before.samples() > 0
            && before.samples() + after.samples() == all.samples()
    );
    assert!(lab.expect(1, "stallscope report r.rawdata --thread nobody").1.contains("early ("));
    assert!(lab.expect(1, "stallscope report r.rawdata --from 1h").1.contains("the recording lasts"));
}

#[test]
fn hostile_names_stay_text_and_long_ones_fit_the_screen() {
    needs!("sampling", "objcopy");
    let lab = Lab::new();
    lab.build("lifecycle.c", "plain", "");
    let name = format!("a;\x1b[2J{}", "x".repeat(300));
    lab.sh(&format!("objcopy --redefine-sym 'hot={name}' plain \"$(printf 'pro\\033gram\\377')\""));
    let report = lab.record("-- ./pro*gram* 200 rename \"$(printf 'b;\\033[31m\\nc')\"");
    assert!(report.share(&name) > 0.85, "{}", report.folded);
    report.assert_mostly("b,\\u{1b}[31m\\nc");
    for view in ["-t summary", "-t hot", "-t tree", "-t callers", "-t lines", "--sort comm,dso,sym"] {
        let text = lab.sh(&format!("CLICOLOR_FORCE=1 stallscope report {view} r.rawdata"));
        assert!(
            text.contains("\x1b[1m")
                && !text.contains("\x1b[2J")
                && !text.contains("\x1b[31m")
                && !text.contains("\x1bg"),
            "{text}"
        );
        let text = lab.sh(&format!("COLUMNS=80 stallscope report {view} r.rawdata"));
        assert!(!text.contains('\x1b') && text.lines().all(|line| line.chars().count() <= 80), "{text}");
    }
    assert!(lab.sh("COLUMNS=80 stallscope report r.rawdata").lines().count() <= 24);
    assert!(!lab.sh("stallscope script r.rawdata").contains('\x1b'));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let (out, errors) =
        Lab::new().expect(0, &format!("{{ stallscope script {VERSION_1}; echo $? >&2; }} | head -1"));
    assert_eq!((out.lines().count(), errors.as_str()), (1, "0\n"));
}
