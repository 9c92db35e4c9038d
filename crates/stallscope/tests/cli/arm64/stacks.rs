//! Unwinding and naming aarch64 code.

use super::{build, in_guest};
use crate::support::{Lab, assert_near};

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn cycles_are_sampled_with_whole_stacks() {
    let lab = Lab::new();
    build(&lab, "shares", "-mbranch-protection=standard");
    let (_, errors) = in_guest(
        &lab,
        "LAB_ICOUNT=1 LAB_CPU=max,pauth-impdef=on",
        "./stallscope record --no-topdown -o r.rawdata -- ./shares 2000",
    );
    let report = lab.report("r.rawdata");
    assert!(
        errors.contains(": cycles at") && report.share_with("_start") > 0.98,
        "{errors}{}",
        report.folded
    );
    report.assert_whole();
    // A program that this old kernel's verifier refused would only leave a note.
    assert_eq!(report.quality["stack_source"]["name"], "bpf", "{errors}");
    assert_eq!(lab.json("stallscope report -t waits --json r.rawdata")["available"], true, "{errors}");
    for (name, truth) in [("half", 0.5), ("third", 0.3), ("fifth", 0.2)] {
        assert_near(report.share(name), truth, 0.03);
    }
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn signal_frames_and_odd_rules_unwind() {
    let lab = Lab::new();
    ["signal", "odd_frames"].into_iter().for_each(|name| build(&lab, name, ""));
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        "for name in signal odd_frames; do ./stallscope record -o $name.rawdata -- ./$name 300; done",
    );
    lab.report("signal.rawdata").assert_mostly("main;interrupted;__kernel_rt_sigreturn;handler;hot");
    lab.report("odd_frames.rawdata").assert_mostly("main;ends_in_call;never_returns;realigned");
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn the_vdso_has_its_caller_though_it_has_no_tables() {
    let lab = Lab::new();
    lab.sh(r#"aarch64-linux-gnu-gcc -O2 -g -fomit-frame-pointer -D_GNU_SOURCE -pthread "$W/calls.c" "$W/library.c" -o calls"#);
    in_guest(&lab, "LAB_ICOUNT=1", "./stallscope record -o r.rawdata -- ./calls 300 vdso");
    let report = lab.report("r.rawdata");
    report.assert_mostly("main;read_clock");
    let in_exec = report.share_with("[incomplete: exec-in-progress]");
    assert!(report.whole() + in_exec >= 0.99, "{}", report.folded);
    let inside = report.share_with("__kernel_clock_gettime");
    assert!(inside > 0.3, "{}", report.folded);
    assert_near(report.share_with("clock_gettime;__kernel_clock_gettime"), inside, 0.001);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_module_loaded_during_the_recording_is_named() {
    let lab = Lab::new();
    // Under emulation, the dynamic loader alone can take a tenth of the samples.
    build(&lab, "hash", "-static");
    let load = "modprobe algif_hash; modprobe wp512; ./hash 1500";
    in_guest(&lab, "", &format!("./stallscope record --no-topdown -f 300 -o r.rawdata -- sh -c '{load}'"));
    let report = lab.report("r.rawdata --process hash");
    let in_module = |function: &serde_json::Value| {
        function["module"] == "[wp512]" && function["name"].as_str().unwrap().starts_with("wp512_")
    };
    assert!(report.share_where(in_module) > 0.6, "{}\n{:#}", report.folded, report.quality);
    report.assert_mostly("main;digest");
}
