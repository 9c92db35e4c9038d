//! What is left when things go wrong during a recording.

use rustix::process::Signal;

use crate::support::{FOREVER, Lab, assert_near, state_of, wait_until};

const CHAIN: &str = "main;outer;middle;hot";

#[test]
fn a_killed_recorder_leaves_a_file_with_names() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let target = lab.start(&format!("./spin {FOREVER}"));
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -d 60 -I 200 -p {}", target.pid()));
    lab.await_samples(300);
    recorder.signal(Signal::KILL);
    recorder.finish();
    lab.sh("rm spin");
    let report = lab.report("r.rawdata");
    report.assert_mostly(CHAIN);
    assert_eq!(report.quality["truncated_file"], true);
    assert!(lab.sh("stallscope report r.rawdata").contains("cut short"));
}

#[test]
fn a_full_disk_ends_the_recording_and_keeps_what_was_written() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let target = lab.start(&format!("./spin {FOREVER}"));
    let record = format!("stallscope record -o disk/r.rawdata -f 4000 -d 60 -I 100 -p {}", target.pid());
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=16k none disk; {record}; status=$?; cp disk/* .; exit $status"
    );
    let (out, errors) = lab.expect(1, &format!("unshare -m sh -c '{script}'"));
    assert!(
        out.is_empty() && errors.contains("No space left") && errors.contains("is kept"),
        "{out}{errors}"
    );
    let report = lab.report("r.rawdata");
    report.assert_mostly(CHAIN);
    assert_eq!(report.quality["truncated_file"], true);
}

#[test]
fn a_failing_command_is_reported_and_still_recorded() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let (out, errors) = lab.expect(1, "stallscope record -o r.rawdata --report -- ./spin 200 1");
    assert!(errors.contains("exited with status 1") && out.contains(" hot "), "{out}{errors}");
    assert_eq!(lab.report("r.rawdata").quality["truncated_file"], false);
}

/// Each call hits a breakpoint, so the number of samples that were due is known exactly.
#[test]
fn each_lost_sample_is_counted_once_whether_or_not_the_kernel_writes_a_record_of_the_loss() {
    needs!("sampling");
    const CALLS: u64 = 5000;
    let lab = Lab::new();
    lab.build("traced.c", "traced", "-no-pie");
    let address = lab.sh("nm traced | sed -n 's/ T tiny$//p'");
    // The kernel writes PERF_RECORD_LOST only with the next sample that fits into the same CPU's ring.
    for later_calls in [0, 1] {
        lab.sh("rm -f r.rawdata flooded");
        let mut target = lab.start(&format!("taskset -c 0 ./traced flood {CALLS}"));
        let mut recorder = lab.start_recorder(&format!(
            "stallscope record -o r.rawdata -e mem:0x{}:x -t 0 -d 60 -I 100 --buffer-size 128K -p {}",
            address.trim(),
            target.pid()
        ));
        recorder.stop();
        target.release();
        lab.await_path("flooded");
        recorder.signal(Signal::CONT);
        lab.await_samples(1);
        match later_calls {
            0 => target.signal(Signal::KILL),
            _ => target.release(),
        }
        assert_eq!(recorder.finish().0, Some(0));
        let report = lab.report("r.rawdata");
        let lost = report.hot["lost"].as_u64().unwrap();
        assert!(
            lost > 0 && lost + report.samples() == CALLS + later_calls,
            "{later_calls}: {:#}",
            report.hot
        );
    }
}

#[test]
fn lost_samples_are_counted_and_show_in_every_view() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("threads.c", "threads", "");
    let mut target = lab.start("./threads 1000 1 0 0");
    let mut recorder = lab.start_recorder(&format!(
        "stallscope record -o r.rawdata -d 60 --buffer-size 128K -p {}",
        target.pid()
    ));
    recorder.signal(Signal::STOP);
    target.release();
    target.finish();
    recorder.signal(Signal::CONT);
    assert!(recorder.finish().2.contains("samples were lost"));

    let hot = lab.report("r.rawdata").hot;
    assert_near(hot["lost"].as_f64().unwrap() + hot["samples"].as_f64().unwrap(), 1000.0, 250.0);
    let warning = format!("{} samples were lost", hot["lost"]);
    for view in ["summary", "hot", "tree", "callers", "lines", "quality"] {
        assert!(lab.sh(&format!("stallscope report -t {view} r.rawdata")).contains(&warning), "{view}");
        assert_eq!(lab.json(&format!("stallscope report -t {view} --json r.rawdata"))["lost"], hot["lost"]);
    }
    let filtered = lab.sh("stallscope report -t hot --to 0.000001 r.rawdata");
    assert!(filtered.contains(&format!("{warning} (in the whole recording)")), "{filtered}");
    for command in ["script", "export --format folded"] {
        assert!(lab.expect(0, &format!("stallscope {command} r.rawdata")).1.contains(&warning));
    }
}

#[test]
fn a_pass_that_fails_ends_the_recording_at_once_and_what_it_had_is_kept() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("sharing.c", "sharing", "");
    let target = lab.start("./sharing one-cpu");
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -p {} -m -d 600 -I 50 -o r.rawdata", target.pid()));
    lab.await_samples(20);
    // poll() then refuses the descriptors of the rings.
    lab.sh(&format!("prlimit --pid {} --nofile=3", recorder.pid()));
    wait_until("the recorder has ended", || state_of(recorder.pid()) == Some('Z'));
    let (status, out, errors) = recorder.finish();
    assert!(status == Some(1) && out.starts_with("Saved the record data to "), "{out}{errors}");
    assert!(
        errors.contains("What was recorded before is in") && errors.matches("os error").count() == 1,
        "{errors}"
    );
    assert!(lab.report("r.rawdata").hot["samples"].as_u64() >= Some(20));
}
