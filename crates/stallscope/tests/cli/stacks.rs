//! Shares and stacks of programs that were built without frame pointers.

use crate::support::{FOREVER, Lab, Report, assert_near};

#[track_caller]
fn assert_shares(report: &Report, names: [&str; 3]) {
    for (name, truth) in names.into_iter().zip([0.5, 0.3, 0.2]) {
        assert!(
            (report.share(name) - truth).abs() <= 0.03,
            "{name} has {:.3}:\n{}",
            report.share(name),
            report.folded
        );
    }
    report.assert_whole();
}

#[test]
fn the_report_says_who_copied_the_stacks() {
    needs!("sampling");
    let lab = Lab::new();
    let source = lab.record("-- true").quality["stack_source"].take();
    assert_eq!(source["name"], if lab.uses_bpf() { "bpf" } else { "perf" });
}

#[test]
fn c_shares_are_right() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("shares.c", "shares", "-falign-functions=64");
    let report = lab.record("-f 4000 -- ./shares 1500");
    assert_shares(&report, ["half", "third", "fifth"]);
    assert!(
        report.share_with("main;round_of") > 0.97 && report.share_with("_start") > 0.99,
        "{}",
        report.folded
    );
}

#[test]
fn cpp_shares_are_right_with_overloads_inlines_and_lines() {
    needs!("sampling", "c++");
    let lab = Lab::new();
    lab.build("shares.cpp", "shares", "-falign-functions=64");
    let report = lab.record("-f 4000 -- ./shares 1500");
    assert_shares(&report, ["geo::Mesh<float>::refine", "geo::area(long)", "geo::area(double)"]);
    assert_near(report.share_with("main;geo::Mesh<float>::refine;geo::churn"), 0.5, 0.03);
    let hottest = &lab.json("stallscope report -t lines --json r.rawdata")["lines"][0];
    assert!(hottest["file"].as_str().unwrap().ends_with("/shares.cpp"));
    assert_eq!((&hottest["line"], &hottest["function"]), (&5.into(), &"geo::churn".into()));
    assert_eq!(
        lab.json("stallscope report -t hot --inlines --json r.rawdata")["functions"][0]["name"],
        "geo::churn"
    );
}

#[test]
fn rust_shares_are_right_and_an_array_type_stays_one_frame() {
    needs!("sampling", "rustc");
    let lab = Lab::new();
    lab.build(
        "shares.rs",
        "shares",
        "--edition 2024 -O -g -C symbol-mangling-version=v0 -C force-frame-pointers=no",
    );
    let report = lab.record("-f 4000 -- ./shares");
    assert_shares(&report, ["shares::generic::<[u8; 2]>", "shares::third", "shares::fifth"]);
    assert_near(report.share_with("shares::main;shares::generic::<[u8, 2]>"), 0.5, 0.03);
}

#[test]
fn every_linker_gives_the_same_stack() {
    needs!("sampling", "ld.lld", "mold");
    let lab = Lab::new();
    for linker in ["bfd", "lld", "mold"] {
        for layout in ["-pie", "-no-pie"] {
            lab.build("spin.c", "spin", &format!("-fuse-ld={linker} {layout}"));
            let report = lab.record("-- ./spin 200");
            report.assert_mostly("main;outer;middle;hot");
            report.assert_mostly("spin;_start");
        }
    }
}

#[test]
fn static_programs_and_debug_frame_unwind() {
    needs!("sampling");
    let lab = Lab::new();
    for flags in ["-static", "-fno-asynchronous-unwind-tables -fno-unwind-tables"] {
        lab.build("spin.c", "spin", flags);
        lab.record("-- ./spin 200").assert_mostly("main;outer;middle;hot");
    }
}

#[test]
fn the_vdso_is_named_and_unwound() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build_calls("");
    let report = lab.record("-- ./calls 600 vdso");
    report.assert_mostly("main;read_clock");
    report.assert_whole();
    assert!(report.share_where(|function| function["module"] == "[vdso]") > 0.3, "{}", report.folded);
    let is_named_entry = |f: &serde_json::Value| {
        f["module"] == "[vdso]" && f["name"].as_str().unwrap().contains("clock_gettime")
    };
    assert!(report.functions().any(is_named_entry), "{}", report.folded);
}

#[test]
fn plt_stubs_are_named_and_unwound() {
    needs!("sampling", "ld.lld", "mold");
    let lab = Lab::new();
    let protected = if cfg!(target_arch = "x86_64") {
        "-fcf-protection=full -Wl,-z,ibtplt"
    } else {
        "-mbranch-protection=standard"
    };
    for flags in ["", protected, "-fuse-ld=lld", "-fuse-ld=mold"] {
        lab.build_calls(flags);
        let report = lab.record("-f 4000 -- ./calls 500 plt");
        assert!(
            report.samples_with("main;call_library;library_function@plt") > 0.0,
            "{flags}: {}",
            report.folded
        );
        report.assert_whole();
    }
}

#[test]
fn a_stack_of_24_kib_is_whole_and_a_smaller_copy_says_why_not() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("deep.c", "deep", "-DFRAME=1024");
    lab.record("-- ./deep 300 24").assert_mostly(&format!("main;{}hot", "nest;".repeat(24)));
    let small = lab.record("--stack-bytes 8K -- ./deep 300 24");
    small.assert_mostly("deep;[incomplete: stack-too-deep];nest");
    assert!(small.quality["incomplete"][0]["fix"].as_str().unwrap().contains("--stack-bytes"));
}

#[test]
fn beyond_the_copy_frame_pointers_go_on_and_otherwise_the_stack_is_cut() {
    needs!("sampling");
    let lab = Lab::new();
    for (frame, depth) in [(128 << 10, 1), (1024, 100)] {
        lab.build("deep.c", "deep", &format!("-DFRAME={frame} -fno-omit-frame-pointer"));
        lab.record(&format!("--stack-bytes 32K -- ./deep 200 {depth}"))
            .assert_mostly(&format!("main;{}hot", "nest;".repeat(depth)));
    }
    for (frame, depth) in [(128 << 10, 1), (1024, 300)] {
        lab.build("deep.c", "deep", &format!("-DFRAME={frame}"));
        let report = lab.record(&format!("--stack-bytes 32K -- ./deep 200 {depth}"));
        report.assert_mostly("[incomplete: stack-too-deep];nest");
        assert!(lab.sh("stallscope report r.rawdata").contains("of the stacks are cut"));
    }
}

#[test]
fn a_chain_that_the_kernel_has_cut_short_is_not_called_broken() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("deep.c", "deep", "-DFRAME=1024 -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer");
    lab.sh("perf record -q -F 1000 -g -o perf.data -- ./deep 200 300");
    lab.report("perf.data").assert_mostly("[incomplete: frame-pointer-limit];nest");
}

#[test]
fn a_signal_handler_leads_to_what_it_interrupted() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("signal.c", "signal", "");
    let report = lab.record("-- ./signal 500");
    report.assert_mostly("handler;hot");
    report.assert_mostly("main;interrupted");
    let own_stack = lab.record("-- ./signal 500 altstack");
    own_stack.assert_mostly("handler;hot");
    let caller = if lab.uses_bpf() { "main" } else { "[incomplete: alternate-signal-stack]" };
    own_stack.assert_mostly(&format!("{caller};interrupted"));
}

#[test]
fn a_final_call_and_a_frame_in_another_register_unwind() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("odd_frames.c", "odd", "-falign-functions=1");
    let report = lab.record("-- ./odd 600");
    report.assert_mostly("main;ends_in_call;never_returns;realigned");
    report.assert_whole();
}

#[test]
fn the_assembly_of_openssl_unwinds() {
    needs!("sampling", "openssl");
    let report = Lab::new().record("-- openssl speed -seconds 1 rsa2048");
    assert!(report.samples() > 200 && report.whole() > 0.95, "{:#}", report.quality);
}

#[test]
fn a_stack_goes_on_into_the_kernel() {
    needs!("root");
    let lab = Lab::new();
    lab.build_calls("");
    let target = lab.start(&format!("./calls {FOREVER} kernel"));
    let report = lab.attach("", target.pid());
    report.assert_mostly("main;read_zeros");
    report.assert_mostly("vfs_read");
    assert!(
        report.share_where(|function| function["kernel"] == true && function["unresolved"].is_null()) > 0.85
    );
}

#[test]
fn code_without_tables_next_to_the_entry_point_is_not_taken_for_a_root() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build(
        "spin.c",
        "spin",
        "-O1 -g0 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables",
    );
    lab.record("-- ./spin 200").assert_mostly("main;outer;middle;hot");
}

#[test]
fn a_coroutine_is_whole_at_the_bottom_of_its_own_stack() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("coroutine.c", "coroutine", "");
    let report = lab.record("-- ./coroutine 600");
    report.assert_mostly("hot");
    report.assert_whole();
}

#[test]
fn a_new_thread_has_no_caller_and_a_forked_process_keeps_its_own() {
    needs!("root");
    // It records the whole machine, where other tests run programs of the same name.
    let lab = Lab::new().alone();
    for flags in ["", "-static"] {
        lab.build("births.c", "births", flags);
        let report = lab.record("-a -f 10000 -- ./births 100");
        assert_only_forks_have_callers(&report);
        let is_forked =
            |line: &str| line.contains(";start_process_and_wait;") && line.contains(";ret_from_fork");
        assert!(report.folded.lines().any(is_forked), "{}", report.folded);
    }
}

/// Checks the samples of `births` that were taken before a new task had left the kernel.
pub(crate) fn assert_only_forks_have_callers(report: &Report) {
    let own = |line: &&str| line.starts_with("births;");
    let born: Vec<&str> =
        report.folded.lines().filter(own).filter(|line| line.contains(";ret_from_fork")).collect();
    let threads =
        Vec::from_iter(born.iter().copied().filter(|line| !line.contains("start_process_and_wait")));
    let has_no_caller =
        |line: &&str| line.split(';').nth(2).is_some_and(|frame| frame.starts_with("ret_from_fork"));
    assert!(!threads.is_empty() && threads.iter().all(has_no_caller), "{born:#?}");
    assert!(
        !report.folded.contains("_exit;_exit") && !report.folded.contains("_Exit;_Exit"),
        "{}",
        report.folded
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_caller_of_code_without_tables_or_a_frame_is_found_or_marked_and_never_skipped() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("bare.c", "bare", "-fno-omit-frame-pointer");
    let report = lab.record("-- ./bare 200");
    let shares = ["main;direct;bare", "main;[missing frames];bare", "main;bare"]
        .map(|frames| report.share_with(frames));
    assert!(shares[0] > 0.3 && shares[1] > 0.3 && shares[2] == 0.0, "{}", report.folded);
}
