//! Functions that share a name, and names that share a function.

use serde_json::{Value, json};

use crate::support::{FOREVER, Lab, assert_near};

fn build(lab: &Lab, program: &str, flags: &str) {
    lab.sh("cp \"$W/spin.h\" .; cp \"$W/namesakes.c\" parse.c; cp parse.c print.c");
    lab.sh(&format!("cc -O2 {flags} -DFIRST -c parse.c; cc -O2 {flags} print.c parse.o -o {program}"));
}

#[test]
fn statics_of_two_files_are_two_rows_at_any_level_of_debug_information() {
    needs!("sampling");
    let lab = Lab::new();
    for level in ["-g0", "-g1", "-g", "-g -gsplit-dwarf"] {
        build(&lab, "two", level);
        let report = lab.record("-- ./two 8");
        assert_near(report.share("helper [parse.c]"), 0.75, 0.1);
        assert_near(report.share("helper [print.c]"), 0.25, 0.1);
        if level != "-g0" {
            assert_near(report.share_with("parse;helper [parse.c];step [parse.c]"), 0.75, 0.1);
            assert_near(report.share_with("main;helper [print.c];step [print.c]"), 0.25, 0.1);
        }
    }
    let callers = |name: &str| lab.sh(&format!("stallscope report -t callers --function '{name}' r.rawdata"));
    assert!(!callers("helper [print.c]").contains("parse") && callers("helper").contains("parse"));

    lab.record("--function helper -- ./two 2");
    let trace = lab.json("stallscope report -t trace --function helper --json r.rawdata");
    let rows =
        trace["functions"].as_array().unwrap().iter().map(|row| format!("{} {}", row["name"], row["calls"]));
    assert_eq!(rows.collect::<Vec<_>>(), [r#""helper [parse.c]" 2"#, r#""helper [print.c]" 2"#]);
}

#[test]
fn diff_pairs_them_across_builds() {
    needs!("sampling");
    let lab = Lab::new();
    for (name, flags) in [("old", "-g -flto"), ("new", "-g0 -DSECOND_MS=180 -falign-functions=256")] {
        build(&lab, name, flags);
        lab.sh(&format!("stallscope record -o {name}.rawdata -- ./{name} 2"));
    }
    let diff = lab.json("stallscope diff --by share --json old.rawdata new.rawdata");
    let shares = |name: &str| {
        let row = diff["functions"].as_array().unwrap().iter().find(|row| row["name"] == name);
        ["before", "after"].map(|side| row.unwrap_or_else(|| panic!("{diff:#}"))[side].as_f64().unwrap())
    };
    for (name, truths) in [("helper [parse.c]", [0.75, 0.25]), ("helper [print.c]", [0.25, 0.75])] {
        shares(name).into_iter().zip(truths).for_each(|(share, truth)| assert_near(share, truth, 0.12));
    }
}

#[test]
fn diff_shows_no_change_when_a_new_lambda_renumbers_the_others() {
    needs!("sampling");
    let lab = Lab::new();
    for (name, flags) in [("old", "-O0"), ("new", "-O0 -DADDED")] {
        lab.build("lambdas.cpp", name, flags);
        lab.sh(&format!("stallscope record -o {name}.rawdata -- ./{name}"));
    }
    let names = |before: &str, after: &str| -> Vec<String> {
        let diff = lab.json(&format!("stallscope diff --by share --json {before}.rawdata {after}.rawdata"));
        let names = diff["functions"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
        names.filter(|name| name.starts_with("main::")).map(str::to_owned).collect()
    };
    assert_eq!(names("old", "new"), ["main::{lambda()#*}::operator()"]);
    assert_eq!(names("new", "new").len(), 2);
}

#[test]
fn closures_are_told_apart_by_line_and_generic_instances_by_address() {
    needs!("sampling");
    let lab = Lab::new();
    // The newer mangling gives each a name of its own.
    let legacy = "--edition 2024 -O -g -Zunstable-options -Csymbol-mangling-version=legacy";
    lab.build("closures.rs", "closures", legacy);
    let report = lab.record("-- ./closures");
    let rows = |start: &str| -> Vec<&Value> {
        report
            .functions()
            .filter(|row| row["name"].as_str().unwrap().starts_with(start) && row["self"] != 0)
            .collect()
    };
    let (closures, instances) =
        (rows("closures::main::{{closure}} [closures.rs:"), rows("closures::generic [0x"));
    assert!(closures.len() == 2 && instances.len() == 2, "{}", report.folded);
    assert_eq!(closures[0]["name"], "closures::main::{{closure}} [closures.rs:17]");

    lab.sh("stallscope record -o traced.rawdata --function 'closures::main::{{closure}}' -- ./closures");
    let trace = lab.json("stallscope report -t trace --json traced.rawdata");
    for line in [17, 18] {
        let name = format!("closures::main::{{{{closure}}}} [closures.rs:{line}]");
        assert_eq!(crate::trace::named(&trace, "functions", &name)["calls"], 600);
    }

    // The new closure takes the hash of the first, and that one the hash of the second.
    lab.build("closures.rs", "closures", &format!("{legacy} --cfg added"));
    lab.sh("stallscope record -o added.rawdata -- ./closures");
    let diff = lab.json("stallscope diff --by share --json r.rawdata added.rawdata");
    let rows = |start: &str| {
        diff["functions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["name"].as_str().unwrap().starts_with(start))
            .count()
    };
    assert_eq!([rows("closures::main::{{closure}}"), rows("closures::generic")], [1, 2], "{diff:#}");
}

#[test]
fn folded_code_has_one_functions_name_and_inlined_frames_and_says_so() {
    needs!("sampling", "ld.lld", "ld.gold");
    let lab = Lab::new();
    for linker in ["gold", "lld"] {
        lab.build("twins.c", "twins", &format!("-ffunction-sections -fuse-ld={linker} -Wl,--icf=all"));
        let report = lab.record("-- ./twins 150");
        let hottest = report.functions().next().unwrap();
        let (name, twin) =
            if hottest["name"] == "wanted" { ("wanted", "other") } else { ("other", "wanted") };
        report.assert_mostly(&format!("main;{name};{name}_body"));
        assert_eq!(hottest["folded_with"], json!([twin]));
        assert!(
            lab.sh(&format!("stallscope report -t callers --function {twin} r.rawdata"))
                .contains(&format!("{name} shares its code with {twin}"))
        );
    }
}

#[test]
fn a_number_that_is_given_out_twice_is_two_tasks_in_every_view() {
    needs!("namespaces", "perf");
    let lab = Lab::new().alone();
    lab.build("births.c", "births", "");
    lab.sh("unshare -pfm --mount-proc sh -ec 'stallscope record -o r.rawdata -- ./births 200 reuse
        perf record -q --switch-events -F 1000 -o perf.data -- ./births 200 reuse'");
    for (file, number) in [("r.rawdata", 500), ("r.rawdata", 600), ("perf.data", 500), ("perf.data", 600)] {
        let values = |view: &str, list: &str, key: &str| -> Vec<f64> {
            let view = lab.json(&format!("stallscope report {view} --json {file}"));
            let rows = view[list].as_array().unwrap().iter().filter(|row| row["tid"] == number);
            rows.map(|row| row[key].as_f64().unwrap()).collect()
        };
        for sums in [values("-t time", "threads", "on_cpu_ns"), values("--sort tid", "rows", "samples")] {
            assert!(
                sums.len() >= 2 && (1.4..2.9).contains(&(sums[0] / sums[1])),
                "{file} {number}: {sums:?}"
            );
        }
        let firefox = lab.json(&format!("stallscope export --format firefox {file}"));
        let is_it = |thread: &&Value| thread["tid"].as_str().unwrap().starts_with(&number.to_string());
        assert_eq!(firefox["threads"].as_array().unwrap().iter().filter(is_it).count(), 2);
    }
}

#[test]
fn a_number_that_is_given_out_twice_is_two_threads_in_a_trace() {
    needs!("root", "namespaces");
    let lab = Lab::new().alone();
    lab.build("births.c", "births", "");
    lab.sh("unshare -pfm --mount-proc stallscope record -o r.rawdata --function works -- ./births 200 reuse second");
    let view = lab.json("stallscope report -t trace --json r.rawdata");
    let calls = view["slowest"].as_array().unwrap().iter();
    let mut threads = Vec::from_iter(calls.map(|call| format!("{} {}", call["tid"], call["thread"])));
    threads.sort();
    assert_eq!(threads, [r#"500 "second""#, r#"500 "worker""#], "{view:#}");
}

#[test]
fn a_number_that_is_given_out_twice_is_two_processes_that_wait_for_a_cpu() {
    needs!("root");
    let lab = Lab::new().alone();
    lab.build("births.c", "births", "");
    // /proc shows only those that are alive at the end of an interval.
    for (source, interval) in [("bpf", 5000), ("tracepoints", 5000), ("schedstat", 20)] {
        let view = lab.json(&format!(
            "stallscope sched --sched-source {source} -I {interval} --json -- sh -c './births 300 again > pid'"
        ));
        let pid: u64 = lab.sh("cat pid").trim().parse().unwrap();
        let rows = view["processes"].as_array().unwrap().iter().filter(|row| row["pid"] == pid);
        let mut waits = Vec::from_iter(rows.map(|row| row["waits"].as_f64().unwrap()));
        waits.sort_by(f64::total_cmp);
        assert!(waits.len() == 2 && (1.4..3.5).contains(&(waits[1] / waits[0])), "{source}: {view:#}");
    }
}

#[test]
fn a_process_is_one_row_in_the_waits_of_any_sources_together() {
    needs!("root");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let target = lab.start(&format!("taskset -c 0 ./spin {FOREVER}"));
    let _rival = lab.start(&format!("taskset -c 0 ./spin {FOREVER}"));
    for source in ["bpf", "tracepoints", "schedstat"] {
        lab.sh(&format!(
            "stallscope record -o {source}.rawdata --sched --sched-source {source} -t 0 -d 0.2 -p {}",
            target.pid()
        ));
    }
    let view = lab.json("stallscope report -t sched --by process --json *.rawdata");
    assert_eq!(view["processes"].as_array().unwrap().len(), 1, "{view:#}");
}
