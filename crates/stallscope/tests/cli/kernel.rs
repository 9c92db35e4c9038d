//! Names in the running kernel.

use crate::support::Lab;

#[test]
fn hidden_kernel_addresses_are_explained_and_a_list_names_them_later() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build_calls("");
    lab.sh("cat /proc/kallsyms > real; sed 's/^[0-9a-f]*/0000000000000000/' real > zeros");
    let report = lab.record_with(
        "unshare -m sh -c 'mount --bind zeros /proc/kallsyms; exec \"$@\"' -",
        "-- ./calls 300 kernel",
    );
    assert!(report.unnamed("kernel-symbols-hidden") > 0.85, "{:#}", report.quality);
    assert!(report.miss("kernel-symbols-hidden").unwrap()["fix"].as_str().unwrap().contains("kptr_restrict"));
    report.assert_mostly("main;read_zeros");
    lab.report("r.rawdata --kallsyms real").assert_mostly("vfs_read");
}

#[test]
fn a_bpf_program_loaded_during_the_recording_is_named() {
    needs!("root", "bpf-jit");
    let lab = Lab::new();
    lab.build("bpf.c", "bpf", "");
    let mut target = lab.start("./bpf 400");
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -d 60 -p {}", target.pid()));
    target.release();
    assert_eq!((target.finish().0, recorder.finish().0), (Some(0), Some(0)));
    let report = lab.report("r.rawdata");
    let is_ours = |function: &serde_json::Value| {
        function["module"] == "[bpf]" && function["name"].as_str().unwrap().ends_with("_latecomer")
    };
    assert!(report.share_where(is_ours) > 0.7, "{}", report.folded);
}

#[test]
fn this_machines_symbols_are_not_used_for_another_kernel() {
    needs!("root", "perf");
    let lab = Lab::new();
    lab.build_calls("");
    lab.sh("perf record -q -N -g -o perf.data -- ./calls 300 kernel");
    lab.report("perf.data").assert_mostly("vfs_read");

    let mut bytes = std::fs::read(lab.path("perf.data")).unwrap();
    let entry = bytes.windows(18).rposition(|window| window == b"[kernel.kallsyms]\0").unwrap();
    bytes[entry - 24] ^= 0xff;
    std::fs::write(lab.path("other.data"), bytes).unwrap();
    let report = lab.report("other.data");
    assert!(
        report.unnamed("kernel-symbols-missing") > 0.85 && !report.folded.contains("vfs_read"),
        "{:#}",
        report.quality
    );
    assert!(
        report.miss("kernel-symbols-missing").unwrap()["searched"].to_string().contains("another kernel")
    );
}

#[test]
fn a_list_without_local_symbols_gives_no_function_its_neighbours_samples() {
    needs!("root", "perf");
    let lab = Lab::new();
    lab.build_calls("");
    lab.sh("perf record -q -N -g -o perf.data -- ./calls 300 kernel; grep ' T ' /proc/kallsyms > globals");
    let (whole, partial) = (lab.report("perf.data"), lab.report("perf.data --kallsyms globals"));
    for function in
        partial.functions().filter(|function| function["kernel"] == true && function["unresolved"].is_null())
    {
        let truth = whole.function(function["name"].as_str().unwrap());
        assert!(truth.is_some_and(|truth| truth["self"] == function["self"]), "{function:#}");
    }
    assert!(partial.miss("kernel-symbols-partial").is_some(), "{:#}", partial.quality);
}
