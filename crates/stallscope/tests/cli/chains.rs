//! Dropping the kernel's walk of frame pointers while it is useless, and taking it up again.

use crate::support::{Lab, Report, Running, assert_near, wait_until};

const MILLISECONDS: f64 = 800.0;

/// The events that a recorder holds open.
fn events(lab: &Lab, recorder: &Running) -> u32 {
    let holder = format!("$(dirname $(grep -lx events /proc/{}/task/*/comm))", recorder.pid());
    lab.sh(&format!("ls -l {holder}/fd | grep -c perf_event")).trim().parse().unwrap()
}

/// Records `phases`, which goes on only once the recorder has opened twins.
fn record(lab: &Lab, options: &str, place: &str, attaches: bool) -> Report {
    lab.build("phases.c", "phases", "-fno-omit-frame-pointer");
    lab.sh("rm -f r.rawdata");
    let command = format!("./phases {MILLISECONDS} {place}");
    let mut target = attaches.then(|| lab.start(&command));
    let whom =
        target.as_ref().map_or(format!("-- {command}"), |target| format!("-d 100 -p {}", target.pid()));
    let mut recorder = lab.start_recorder(&format!("stallscope record -t 0 -o r.rawdata {options} {whom}"));
    let at_first = events(lab, &recorder);
    target.as_mut().unwrap_or(&mut recorder).release();
    wait_until("there are twins", || events(lab, &recorder) > at_first);
    target.as_mut().unwrap_or(&mut recorder).release();
    let (status, _, errors) = recorder.finish();
    assert_eq!(status, Some(0), "{errors}");
    lab.report("r.rawdata")
}

#[test]
fn each_sample_counts_once_across_both_handovers() {
    needs!("sampling");
    let lab = Lab::new();
    for (place, attaches) in
        [("thread", true), ("thread", false), ("child", true), ("child", false), ("exec", false)]
    {
        let report = record(&lab, "", place, attaches);
        for function in ["before", "after"] {
            assert_near(report.samples_with(function), MILLISECONDS, MILLISECONDS / 5.0);
        }
        assert!(report.folded.lines().all(|stack| stack.starts_with("phases;")), "{}", report.folded);
        report.assert_whole();
    }
}

#[test]
fn a_stack_beyond_the_copy_brings_the_chains_back() {
    needs!("sampling");
    let lab = Lab::new();
    for attaches in [true, false] {
        let report = record(&lab, "", "deep", attaches);
        let (cut, whole) =
            (report.samples_with("[incomplete: stack-too-deep];deep"), report.samples_with("main;deep"));
        // The first of them show that the twins took no chains.
        assert!(cut > 0.0 && cut < whole, "{}", report.folded);
        assert_near(cut + whole, MILLISECONDS, MILLISECONDS / 5.0);
        assert!(report.hot["warnings"].to_string().contains("--frame-pointers"), "{}", report.hot);
    }
}

#[track_caller]
fn assert_deep_and_whole(report: &Report) {
    assert!(report.samples_with("main;deep") > MILLISECONDS / 2.0, "{}", report.folded);
    assert_eq!(report.samples_with("[incomplete: stack-too-deep]"), 0.0, "{}", report.folded);
    assert!(!report.hot["warnings"].to_string().contains("--frame-pointers"), "{}", report.hot);
}

#[test]
fn code_with_frame_pointers_brings_the_chains_back_before_it_needs_them() {
    needs!("sampling");
    assert_deep_and_whole(&record(&Lab::new(), "", "shallow-first", true));
}

#[test]
fn a_group_goes_on_counting_in_its_twin() {
    needs!("sampling", "inherited-groups");
    let lab = Lab::new();
    let report = record(&lab, "-e '{cpu-clock,task-clock}:S'", "child", false);
    report.assert_whole();
    let counted = lab.report("-e task-clock r.rawdata");
    for function in ["before", "after"] {
        let nanoseconds = counted.function(function).unwrap()["self_weight"].as_f64().unwrap();
        assert_near(nanoseconds / 1e6, MILLISECONDS, MILLISECONDS / 5.0);
    }
}

#[test]
fn chains_stay_with_frame_pointers_or_many_threads_or_on_request() {
    needs!("sampling");
    let lab = Lab::new();
    for (flags, idle_threads, options) in
        [("'-Doptimize(what)=used'", 0, ""), ("", 50, ""), ("", 0, "--frame-pointers")]
    {
        lab.build("phases.c", "phases", &format!("-fno-omit-frame-pointer {flags}"));
        lab.sh("rm -f r.rawdata");
        let mut target = lab.start(&format!("./phases {MILLISECONDS} deep {idle_threads}"));
        let mut recorder = lab.start_recorder(&format!(
            "stallscope record -t 0 -o r.rawdata -f 4000 -d 100 {options} -p {}",
            target.pid()
        ));
        target.release();
        target.release();
        assert_eq!(recorder.finish().0, Some(0));
        let report = lab.report("r.rawdata");
        assert!(report.samples_with("before") > 2000.0, "{}", report.folded);
        assert_deep_and_whole(&report);
    }
}
