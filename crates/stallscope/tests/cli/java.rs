//! Java's frames.

use serde_json::Value;

use crate::python::{assert_made_under_their_callers, assert_shares_and_lines, assert_stacks};
use crate::support::{AS_NOBODY, Lab, Report, needs, tell};
use crate::waits::{first_finding, rows};

const VERSIONS: [u32; 9] = [8, 11, 17, 20, 21, 22, 23, 24, 25];
pub(crate) const FOR_ANY_JDK: &str = "--release 8";

/// The folder of the system's JDK.
pub(crate) fn jdk_home(lab: &Lab) -> String {
    lab.sh("dirname \"$(readlink -f \"$(command -v javac)\")\"").trim().to_owned() + "/.."
}

/// Builds the classes and the library of `Shares.java`, the latter with the compiler `cc`.
pub(crate) fn build_shares(lab: &Lab, cc: &str) {
    let headers = jdk_home(lab) + "/include";
    lab.build("Shares.java", "classes", FOR_ANY_JDK);
    lab.build_with(
        cc,
        "calls_java.c",
        "libcalls.so",
        &format!("-shared -fPIC -I{headers} -I{headers}/linux"),
    );
}

/// Checks a recording of `Shares.java`.
pub(crate) fn assert_java_shares(lab: &Lab) -> (Report, f64) {
    let error = assert_shares_and_lines(
        lab,
        ("Shares.java", "Shares.round"),
        &[
            ("Shares.spin", None, "spin"),
            ("Shares$Cart.total", Some(0.4), "method"),
            ("Shares.calledBack", Some(0.2), "callback"),
            ("Shares.descend", Some(0.2), "recursion"),
            ("Shares.overloaded(int)", Some(0.1), "first"),
            ("Shares.overloaded(String[])", Some(0.1), "second"),
        ],
    );
    let report = lab.report("r.rawdata");
    assert_stacks(
        &report,
        "Shares.round",
        &[
            ("Shares.main;Shares.round;Shares$Cart.total;Shares.spin", 0.4),
            ("Shares.round;Shares.sort;Java_Shares_sort;call_java;Shares.calledBack;Shares.spin", 0.2),
            (&format!("Shares.round;{}Shares.spin", "Shares.descend;".repeat(500)), 0.2),
        ],
    );
    assert_eq!(report.function("Shares.spin").unwrap()["language"], "java");
    (report, error)
}

/// `-Xrs` makes the signal of an attach fatal.
fn assert_version_is_read(lab: &Lab, user: &str, java: &str, seconds: u32) -> String {
    build_shares(lab, "cc");
    let target = lab.start(&format!(
        "{user} {java} -Xrs -XX:+PerfDisableSharedMem -cp classes Shares \"$PWD/libcalls.so\""
    ));
    let deep_enough = if user.is_empty() { "" } else { "--stack-bytes 65528" };
    lab.record_with(user, &format!("-t 0 -d {seconds} {deep_enough} -p {}", target.pid()));
    let (report, error) = assert_java_shares(lab);
    assert!(crate::support::state_of(target.pid()).is_some_and(|state| state != 'Z'));
    format!("shares within {:.1} points, {:.1}% whole", 100.0 * error, 100.0 * report.whole())
}

#[test]
fn the_oldest_jdk_has_its_shares_and_lines() {
    needs!("bpf", "javac", "runtimes");
    assert_version_is_read(&Lab::new(), "", &needs::java(8), 2);
}

#[test]
fn the_newest_jdk_has_its_shares_and_lines() {
    needs!("bpf", "javac", "runtimes");
    assert_version_is_read(&Lab::new(), "", &needs::java(25), 2);
}

#[test]
fn a_jvm_is_read_without_root() {
    needs!("paranoid=2", "javac");
    assert_version_is_read(&Lab::for_any_user(), AS_NOBODY, "java", 2);
}

#[test]
#[ignore = "scripts/runtime-matrix runs it"]
fn runtime_matrix_of_java() {
    for version in VERSIONS {
        let java = needs::java(version);
        // A round of the last is shorter than the sampling period, so that 2 s would leave a point of noise in each share.
        for (mode, seconds) in [
            ("", 2),
            ("-Xint -Dunit=100000", 2),
            ("-XX:TieredStopAtLevel=1", 2),
            ("-XX:-TieredCompilation -Dunit=20000", 8),
        ] {
            tell(&format!(
                "JDK {version} {mode}: {}",
                assert_version_is_read(&Lab::new(), "", &format!("{java} {mode}"), seconds)
            ));
        }
        for mode in ["", "-XX:-UsePerfData", "-XX:+UseSerialGC"] {
            tell(&format!(
                "JDK {version} {mode}: {}",
                assert_unloaded_code_has_no_wrong_name(&format!("{java} {mode}"))
            ));
        }
    }
}

fn assert_unloaded_code_has_no_wrong_name(java: &str) -> String {
    let lab = Lab::new();
    lab.build("Unloads.java", "classes", FOR_ANY_JDK);
    let out =
        lab.sh(&format!("stallscope record -o r.rawdata -- {java} -Xrs -Xmx32m -cp classes Unloads 1.5"));
    let report = lab.report("r.rawdata");
    let (named, all) = assert_made_under_their_callers(&report.folded, "$Made");
    assert!(
        out.starts_with("ok\n")
            && report.samples_with("Unloads.main") + report.samples_with("[incomplete: runtime-frame]")
                > 100.0
    );
    assert!(report.quality.to_string().contains("code-replaced"), "{:#}", report.quality);
    format!("{named} of {all} samples of unloaded classes are named, none wrongly")
}

#[test]
fn classes_that_are_unloaded_never_get_anothers_name() {
    needs!("sampling", "javac", "runtimes");
    for java in ["java", &needs::java(25)] {
        assert_unloaded_code_has_no_wrong_name(java);
    }
}

#[test]
fn a_heavy_collector_and_a_heavy_compiler_are_findings() {
    needs!("sampling", "javac");
    let lab = Lab::new();
    lab.build("Garbage.java", "classes", FOR_ANY_JDK);
    let first = |command: &str| -> Value {
        lab.record(&format!("-- {command}"));
        first_finding(&lab)
    };
    let found = first("java -XX:+UseG1GC -Xmx200m -cp classes Garbage");
    assert_eq!(found["kind"], "garbage-collector", "{found:#}");
    let found = first("java -Xcomp -version");
    assert_eq!(found["kind"], "jit-compiler", "{found:#}");
}

#[test]
fn threads_that_wait_for_tasks_are_idle() {
    needs!("bpf", "javac");
    let lab = Lab::new();
    lab.build("Idles.java", "classes", FOR_ANY_JDK);
    let target = lab.start("java -cp classes Idles");
    lab.sh(&format!("stallscope record -o r.rawdata -t 0 -d 0.8 -p {}", target.pid()));
    let waits = rows(&lab, "r.rawdata");
    let time = |kind: &str| -> f64 {
        let rows = waits.iter().filter(|row| row["kind"] == kind);
        rows.map(|row| row["wait_ns"].as_f64().unwrap()).sum()
    };
    assert!(time("lock") < 0.2e9 && time("idle") > 5e9, "{waits:#?}");
}
