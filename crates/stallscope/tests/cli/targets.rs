//! Whom a recording covers, and where it runs.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{AS_NOBODY, FOREVER, Lab, assert_near};

#[test]
fn threads_born_before_and_after_the_attach_count_once_each() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("threads.c", "threads", "");
    let mut target = lab.start("./threads 300 4 4 0");
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -d 60 -p {}", target.pid()));
    target.release();
    let (status, _, errors) = recorder.finish();
    assert!(status == Some(0) && errors.contains("The target has exited"), "{errors}");
    let report = lab.report("r.rawdata");
    for worker in 0..8 {
        assert_near(report.samples_with(&format!("worker-{worker}")), 300.0, 75.0);
    }
    report.assert_whole();
}

#[test]
fn six_hundred_threads_fit_under_a_hard_limit_of_1024_descriptors() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("threads.c", "threads", "");
    let mut target = lab.start("./threads 400 1 1 600");
    let mut recorder = lab.start_recorder(&format!(
        "prlimit --nofile=1024:1024 stallscope record -o r.rawdata -d 60 -p {}",
        target.pid()
    ));
    target.release();
    assert_eq!(recorder.finish().0, Some(0));
    let report = lab.report("r.rawdata");
    assert_near(report.samples_with("work"), 800.0, 160.0);
    assert!(report.samples_with("doze") < 40.0, "{}", report.folded);
}

#[test]
fn a_launched_command_keeps_its_limits_and_its_output() {
    needs!("sampling");
    let out = Lab::new().sh("prlimit --nofile=500: stallscope record -- sh -c 'ulimit -n'");
    assert!(out.starts_with("500\nSaved the record data to /") && out.lines().count() == 2, "{out}");
}

#[test]
fn children_that_predate_the_attach_are_covered() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let shell = lab.start(&format!("sh -c './spin {FOREVER}; true'"));
    lab.attach("", shell.pid()).assert_mostly("main;outer;middle;hot");
}

#[test]
fn a_user_without_root_is_told_about_kernel_frames_and_small_buffers() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    lab.build("spin.c", "spin", "");
    // The allowance of locked memory is shared by all of a user's processes, so this user is ours alone.
    let user = "prlimit --memlock=0:0 setpriv --reuid 64999 --regid 64999 --clear-groups";
    let (_, errors) = lab
        .expect(0, &format!("{user} stallscope record -o r.rawdata --buffer-size 16M -f 300 -- ./spin 600"));
    assert!(
        errors.contains("Kernel frames are missing") && errors.contains("shrunk from 16384 to"),
        "{errors}"
    );
    lab.report("r.rawdata").assert_mostly("main;outer;middle;hot");
    assert!(lab.sh("stallscope report r.rawdata").contains("kernel not sampled"));
    let doctor = lab.sh(&format!("{AS_NOBODY} stallscope doctor"));
    assert!(doctor.contains("no   kernel-frames") && doctor.contains("yes  sampling"), "{doctor}");
}

#[test]
fn the_whole_machine_includes_what_was_already_running() {
    needs!("root");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let target = lab.start(&format!("./spin {FOREVER}"));
    lab.sh("stallscope record -a -d 1 -o r.rawdata");
    lab.report(&format!("r.rawdata --pid {}", target.pid())).assert_mostly("main;outer;middle;hot");
}

#[test]
fn a_cgroup_includes_its_members_and_nobody_else() {
    needs!("root");
    let lab = Lab::new();
    lab.build("spin.c", "member", "");
    lab.build("spin.c", "outsider", "");
    let cgroup = lab.cgroup("recorded");
    let _member =
        lab.start(&format!("sh -c 'echo $$ > {}/cgroup.procs; exec ./member {FOREVER}'", cgroup.directory));
    let _outsiders = lab.start("sh -c 'while ./outsider 100; do :; done'");
    let report =
        lab.record(&format!("--arguments --cgroup /{} -d 1", cgroup.directory.rsplit('/').next().unwrap()));
    report.assert_mostly("main;outer;middle;hot");
    assert!(report.share_with("member") > 0.99, "{}", report.folded);
    let view = lab.json("stallscope report -t processes --json r.rawdata");
    assert!(view["count"] == 1 && view["processes"][0]["arguments"][0] == "./member", "{view:#}");
}

#[test]
fn an_offline_cpu_is_left_out() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let last = lab.sh("taskset -cp $$ | sed 's/.*[ ,-]//' | tee online").trim().to_owned();
    let prefix = "unshare -m sh -c 'mount --bind online /sys/devices/system/cpu/online; exec \"$@\"' -";
    lab.record_with(prefix, &format!("-- taskset -c {last} ./spin 300")).assert_mostly("hot");
    assert!(lab.sh(&format!("{prefix} stallscope doctor")).contains("on 1 CPU"));
}

#[test]
fn a_command_that_outlasts_the_duration_is_ended() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    assert!(lab.record(&format!("-d 700ms -- ./spin {FOREVER}")).samples_with("hot") > 0.0);
    let summary = lab.json("stallscope report --json r.rawdata");
    assert_eq!(summary["recordings"][0]["exit_status"], 128 + Signal::TERM.as_raw());
}

#[test]
fn the_file_has_devopts_name_and_belongs_to_whoever_ran_sudo() {
    needs!("root");
    let lab = Lab::new();
    let target = lab.start("sh -c 'echo ready; exec sleep 60'");
    lab.sh("ln -s stallscope bin/devopt.sh");
    let record = format!(
        "SUDO_UID=1234 SUDO_GID=99 devopt.sh record -p {} -d 0.05 -f 4000 -I 100 -t 0 -o a/b",
        target.pid()
    );
    let out = lab.sh(&format!("{record}; {record}"));
    let paths: Vec<&str> =
        out.lines().map(|line| line.strip_prefix("Saved the record data to ").unwrap()).collect();
    assert!(
        paths.len() == 2 && paths[0] != paths[1] && lab.path("a/b").read_dir().unwrap().count() == 2,
        "{out}"
    );
    for path in paths {
        let stamp =
            path.strip_prefix(&format!("{}/devopt_{}_", lab.path("a/b").display(), target.pid())).unwrap();
        assert!(
            stamp
                .strip_suffix(".rawdata")
                .is_some_and(|stamp| stamp.len() == 14 && stamp.parse::<u64>().is_ok())
        );
        let status = std::fs::metadata(path).unwrap();
        assert_eq!((status.mode() & 0o777, status.uid(), status.gid()), (0o600, 1234, 99));
    }
    assert_eq!(lab.path("a").metadata().unwrap().uid(), 1234);
}

#[test]
fn progress_shows_only_on_a_terminal() {
    needs!("sampling", "script");
    let lab = Lab::new();
    let target = lab.start("sh -c 'echo ready; exec sleep 60'");
    let record = format!("stallscope record -p {} -d 0.5", target.pid());
    assert!(lab.sh(&format!("TERM=xterm script -qec '{record}' /dev/null")).contains(" samples, 0 lost"));
    assert!(!lab.expect(0, &record).1.contains(" samples, 0 lost"));
}

#[test]
fn a_child_that_outlives_the_target_is_still_recorded() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let mut parent = lab.start("sh -c 'echo ready; read line; ./spin 400 &'");
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -d 60 -p {}", parent.pid()));
    parent.release();
    assert!(recorder.finish().2.contains("The target has exited"));
    assert_near(lab.report("r.rawdata").samples_with("hot"), 400.0, 100.0);
}

#[test]
fn a_hangup_keeps_the_data() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let mut recorder = lab.start_recorder(&format!(
        "env --default-signal=HUP stallscope record -I 100 -o r.rawdata -- ./spin {FOREVER}"
    ));
    lab.await_samples(100);
    recorder.signal_group(Signal::HUP);
    assert_eq!(recorder.finish().0, Some(128 + Signal::HUP.as_raw()));
    assert_eq!(lab.report("r.rawdata").quality["truncated_file"], false);
}

#[test]
fn processes_outside_our_pid_namespace_are_said_to_be_so() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let _outsider = lab.start(&format!("./spin {FOREVER}"));
    let report = lab.record_with("unshare -pfm --mount-proc", "-a -d 0.5");
    assert!(
        report.unnamed("other-pid-namespace") > 0.1 && report.function("hot").is_none(),
        "{:#}",
        report.quality
    );
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn threads_that_are_being_born_while_sampling_starts_do_not_hide_the_later_ones() {
    needs!("sampling", "two-cpus");
    let lab = Lab::new().alone();
    lab.build("sharing.c", "sharing", "");
    let target = lab.start("./sharing fleeting");
    // Only inherited events can lose that race, and they do so one time in twenty.
    for _ in 0..if lab.uses_bpf() { 3 } else { 40 } {
        let record = format!("stallscope record -o r.rawdata -p {} -t 0 -f 4000 -d 0.1", target.pid());
        let folded =
            lab.sh(&format!("rm -f r.rawdata; {record} >&2; stallscope export --format folded r.rawdata"));
        assert!(["first;", "second;"].iter().all(|name| {
            folded.lines().any(|line| line.starts_with(name) && line.contains("count_once"))
        }));
    }
}
