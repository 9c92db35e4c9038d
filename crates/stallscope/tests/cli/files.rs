//! Finding the code that ran, whatever became of its file.

use rustix::process::Signal;

use crate::support::{AS_NOBODY, FOREVER, Lab, assert_near};

const CHAIN: &str = "main;outer;middle;hot";

fn replaced_before_attach(lab: &Lab, user: &str) {
    for flags in ["", "-Wl,--build-id=none"] {
        lab.build("spin.c", "spin", flags);
        lab.build("spin.c", "other", &format!("-DHOT=impostor {flags}"));
        let target = lab.start(&format!("{user} ./spin {FOREVER}"));
        lab.sh("mv other spin");
        lab.attach(user, target.pid()).assert_mostly(CHAIN);
        lab.sh("rm spin");
        lab.attach(user, target.pid()).assert_mostly(CHAIN);
    }
}

#[test]
fn a_program_replaced_or_deleted_before_the_attach_keeps_its_names() {
    needs!("sampling");
    replaced_before_attach(&Lab::new(), "");
}

#[test]
fn a_program_replaced_or_deleted_before_the_attach_keeps_its_names_without_root() {
    needs!("paranoid=2");
    replaced_before_attach(&Lab::for_any_user(), AS_NOBODY);
}

#[test]
fn a_library_replaced_during_the_recording_keeps_its_names_without_root() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    lab.build_calls("");
    let target = lab.start(&format!("{AS_NOBODY} ./calls {FOREVER} library"));
    let mut recorder =
        lab.start_recorder(&format!("{AS_NOBODY} stallscope record -o r.rawdata -I 500 -p {}", target.pid()));
    lab.sh("cp calls other; mv other libwork.so; rm calls");
    lab.await_samples(200);
    recorder.signal(Signal::TERM);
    recorder.finish();
    lab.report("r.rawdata").assert_mostly("main;call_library;library_function;hidden_spin");
}

#[test]
fn a_library_deleted_before_the_attach_is_read_from_memory_without_root() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    lab.build_calls("");
    let target = lab.start(&format!("{AS_NOBODY} ./calls {FOREVER} library"));
    lab.sh("mkdir kept; mv libwork.so kept/saved.so; cp kept/saved.so kept/copy.so; rm kept/saved.so");
    let report = lab.attach(AS_NOBODY, target.pid());
    report.assert_mostly("main;call_library;library_function");
    assert!(
        report.unnamed("file-missing") > 0.85 && report.function("exported_neighbour").is_none(),
        "{:#}",
        report.quality
    );
    lab.report("r.rawdata --symbols kept").assert_mostly("library_function;hidden_spin");
}

#[test]
fn a_program_in_another_mount_namespace_is_not_taken_for_the_decoy_at_its_path() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.sh("mkdir box");
    lab.build("spin.c", "spin", "");
    lab.build("spin.c", "box/spin", "-DHOT=decoy");
    let inside = "unshare -mpf --mount-proc sh -c 'mount -t tmpfs none box; cp spin box; exec box/spin";
    let target = lab.start(&format!("{inside} {FOREVER}'"));
    lab.attach("", target.child_pid()).assert_mostly(CHAIN);
    let launched = lab.record(&format!("-- {inside} 400'"));
    assert!(
        launched.samples_with(CHAIN) > 300.0 && launched.function("decoy").is_none(),
        "{}",
        launched.folded
    );
}

#[test]
fn short_lived_programs_are_named_though_each_is_deleted() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let report =
        lab.record("-- sh -c 'for i in $(seq 200); do cp spin copy$i; ./copy$i 20; rm copy$i; done'");
    let in_copies = |function: &serde_json::Value| function["module"].as_str().unwrap().starts_with("copy");
    assert!(report.share("hot") > 0.97 * report.share_where(in_copies), "{:#}", report.quality);
    assert_near(report.samples_with(CHAIN), 3900.0, 500.0);
}

#[test]
fn programs_written_over_one_another_keep_their_own_names() {
    needs!("sampling");
    let lab = Lab::new();
    for flags in ["", "-Wl,--build-id=none"] {
        lab.build("spin.c", "one", &format!("-DHOT=first {flags}"));
        lab.build("spin.c", "two", &format!("-DHOT=second {flags}"));
        let report = lab.record("-- sh -c 'cp one job; ./job 300; cp two job; ./job 300'");
        assert_near(report.share("first"), report.share("second"), 0.1);
        assert!(report.share("first") > 0.35, "{}", report.folded);
    }
}

#[test]
fn a_child_inherits_mappings_and_exec_replaces_them() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("lifecycle.c", "parent", "-no-pie");
    lab.build("spin.c", "second", "-no-pie -DHOT=after_exec");
    let report = lab.record("-- ./parent 400 fork ./second");
    assert_near(report.share_with("main;hot"), 0.5, 0.06);
    assert_near(report.share_with("main;outer;middle;after_exec"), 0.5, 0.06);
    assert_near(report.share_with("second"), 0.5, 0.06);
}

#[test]
fn a_process_whose_main_thread_has_exited_is_recorded() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("lifecycle.c", "orphan", "");
    let target = lab.start(&format!("./orphan {FOREVER} orphan"));
    lab.sh("rm orphan");
    let report = lab.attach("", target.pid());
    report.assert_mostly("survivor;hot");
    report.assert_whole();
}

#[test]
fn code_moved_to_anonymous_memory_keeps_its_name() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("moved_text.c", "moved", "");
    lab.record("-- ./moved 300").assert_mostly("main;moved");
    let target = lab.start(&format!("./moved {FOREVER}"));
    lab.attach("", target.pid()).assert_mostly("main;moved");
}

#[test]
fn a_recording_needs_no_binaries() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let before = lab.record("-- ./spin 200");
    lab.build("spin.c", "spin", "-DHOT=impostor");
    assert_eq!(lab.report("r.rawdata --symbols .").folded, before.folded);
    before.assert_mostly(CHAIN);
}

#[test]
fn a_library_without_a_build_id_that_is_rewritten_and_loaded_again_gets_its_new_names() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "plugin.so", "-shared -fPIC -Wl,--build-id=none -DHOT=first");
    lab.build("spin.c", "next.so", "-shared -fPIC -Wl,--build-id=none -DHOT=other");
    lab.build("reload.c", "reload", "-ldl");
    let report = lab.record("-- ./reload 300 'cat next.so > plugin.so'");
    assert!(report.share("first") > 0.35 && report.share("other") > 0.35, "{}", report.folded);
}
