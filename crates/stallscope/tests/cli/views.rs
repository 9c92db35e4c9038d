//! What the reading commands print.

use std::fs::File;

use stallscope_recording::{
    Caller, Event, Frame, Module, ModuleKind, NamesBuilder, PassKind, Rate, Sample, Samples, Stack, Tables,
    Thread, Unit, Writer,
};
use stallscope_types::{Pid, Tid, Timestamp};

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
fn the_timeline_has_a_busy_thread_on_one_cpu() {
    let view = Lab::new().json(&format!("stallscope report --json {VERSION_1} --from 0.2 --to 0.27"));
    let (_, bins) = view["timeline"]["bins"].as_array().unwrap().split_last().unwrap();
    assert!(bins.len() >= 9);
    for bin in bins {
        assert_near(bin["cpus"].as_f64().unwrap(), 1.0, 0.02);
    }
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

#[test]
fn the_summary_offers_exactly_the_views_that_have_data() {
    let lab = Lab::new();
    let views = "hot tree callers lines asm topdown memory trace time waits processes sched gpu quality";
    for file in ["v1", "v1-calls", "v1-gpu", "v1-memory", "v3-namesakes", "v5-waits"] {
        let report = format!("stallscope report --wide \"$W/../formats/{file}.rawdata\"");
        let available = views
            .split(' ')
            .filter(|view| lab.json(&format!("{report} -t {view} --json"))["available"] == true);
        let expected =
            format!("More: stallscope report -t {}, or --html FILE", Vec::from_iter(available).join(" | "));
        let summary = Vec::from_iter(lab.sh(&report).split_whitespace()).join(" ");
        assert!(summary.ends_with(&expected), "{file}: {summary}\n{expected}");
    }
}

/// Writes `r.rawdata`. Its stacks share a trunk of `depth - 1` functions from `f0` on, and each ends in one of `leaves`
/// functions from `leaf0` on. There is one sample for each leaf or each thread, whichever are more.
fn write_wide_recording(lab: &Lab, depth: u64, leaves: u64, threads: u32) {
    let (mut tables, mut names) = (Tables::default(), NamesBuilder::default());
    let event = tables.events.push(Event {
        name: "cpu-clock".into(),
        unit: Unit::Nanoseconds,
        rate: Rate::Frequency(1000),
        user_only: false,
        has_stacks: true,
        stack_bytes: 0,
    });
    let thread = |tid| Thread { pid: Pid(1), tid: Tid(tid), name: format!("t{tid}"), ..Thread::default() };
    let threads: Vec<_> = (1..=threads).map(|tid| tables.threads.push(thread(tid))).collect();
    let module =
        tables.modules.push(Module { kind: ModuleKind::Unmapped, path: "wide".into(), build_id: None });
    let mut call = |caller, offset, name: String| {
        let frame = tables.frames.push(Frame { module, offset });
        let function = names.function(&name, "");
        names.named(frame, function);
        tables.stacks.push(Stack { frame, caller })
    };
    let trunk =
        (0..depth - 1).fold(Caller::Root, |caller, n| Caller::Stack(call(caller, n, format!("f{n}"))));
    let stacks: Vec<_> = (0..leaves).map(|n| call(trunk, depth + n, format!("leaf{n}"))).collect();
    let (mut samples, count) = (Samples::default(), stacks.len().max(threads.len()));
    for n in 0..count {
        let (time, thread, stack) =
            (Timestamp(n as u64), threads[n % threads.len()], stacks[n % stacks.len()]);
        samples.push(Sample {
            time,
            thread,
            cpu: None,
            event,
            weight: 1_000_000,
            stack,
            stands_for: 1,
            counters: &[],
            fields: "",
        });
    }
    let writer = Writer::create(File::create(lab.path("r.rawdata")).unwrap(), PassKind::CPU).unwrap();
    writer.write(&tables);
    writer.write(&names.take());
    writer.write(&samples);
    writer.end(Timestamp(count as u64));
    writer.check().unwrap();
}

/// A command on `r.rawdata` that may have 1 GiB of address space.
fn capped(arguments: &str) -> String {
    format!("ulimit -v 1048576; stallscope {arguments} r.rawdata")
}

#[test]
fn many_deep_stacks_give_each_small_answer_and_a_refusal_of_each_vast_one() {
    let lab = Lab::new();
    write_wide_recording(&lab, 32_768, 20_000, 1);
    let rows = |arguments: &str, key: &str| lab.json(&capped(arguments))[key].as_array().unwrap().clone();
    let hot = rows("report -t hot --json", "functions");
    let with_total = |total: u64| hot.iter().filter(|function| function["total"] == total).count();
    assert_eq!((with_total(1), with_total(20_000)), (20_000, 32_767));
    assert_eq!(rows("report -t tree --json", "nodes").len(), 52_767);
    let callers = rows("report -t callers --function f30000 --json", "nodes");
    assert_eq!((callers.len(), &callers[30_000]["name"]), (30_001, &"f0".into()));
    assert_eq!(callers[30_000]["self"], 20_000);
    assert_eq!(lab.json(&capped("report -t quality --json"))["complete"], 20_000);
    assert_eq!(rows("diff --json r.rawdata", "functions").len(), 20_000);
    assert!(lab.sh(&capped("report")).contains("100.0% of stacks whole"));
    assert!(lab.sh(&capped("export --format svg")).contains("f32766 (20,000 samples"));
    assert_eq!(rows("export --format firefox", "threads")[0]["stackTable"]["length"], 52_767);
    assert!(lab.sh(&capped("report --html -")).ends_with("</html>\n"));

    for (command, fix) in [
        ("script", "report -t tree"),
        ("export --format folded", "report -t tree"),
        ("export --format pprof", "report -t tree"),
        ("export --format perfetto", "report -t tree"),
        ("report -t callers --json", "--min-percent"),
        ("report -t callers --csv", "--min-percent"),
        ("report -t callers --min-percent 0", "--min-percent"),
    ] {
        let (out, errors) = lab.expect(1, &capped(command));
        let has_cause = errors.contains("error: the output would have 655,360,000 frames in 20,000 stacks");
        assert!(out.is_empty() && has_cause && errors.contains(fix), "{command}: {errors}");
    }
    let chosen = lab.sh(&capped("export --format folded --to 3ns"));
    assert_eq!(Vec::from_iter(chosen.lines().map(|line| line.matches(';').count())), [32_768; 3]);
}

#[test]
fn very_many_threads_fit_in_memory_or_are_refused() {
    let lab = Lab::new();
    write_wide_recording(&lab, 30, 200, 300_000);
    assert_eq!(lab.sh(&capped("report --csv --table threads")).lines().count(), 300_001);
    assert_eq!(lab.sh(&capped("report --csv --sort comm,tid,sym")).lines().count(), 300_001);
    assert!(lab.sh(&capped("report --html -")).ends_with("</html>\n"));
    let (out, errors) = lab.expect(1, &capped("export --format firefox"));
    assert!(out.is_empty() && errors.contains("300,000 threads") && errors.contains("perfetto"), "{errors}");
}
