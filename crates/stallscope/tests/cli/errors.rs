//! Bad input gets one message with a cause and a fix, and leaves nothing behind.

use crate::support::{AS_NOBODY, Lab};

#[track_caller]
fn assert_refused(lab: &Lab, command: &str, wanted: &[&str]) {
    let files = lab.sh("find . | sort");
    let (out, errors) = lab.expect(1, command);
    assert!(out.is_empty() && errors.lines().count() == 1 && errors.starts_with("error: "), "{out}{errors}");
    assert!(wanted.iter().all(|part| errors.contains(part)), "{errors}");
    assert_eq!(lab.sh("find . | sort"), files);
}

#[test]
fn a_target_that_is_not_there() {
    needs!("sampling");
    let lab = Lab::new();
    assert_refused(&lab, "stallscope record -o new/dir -p 2147483647", &["no process 2147483647", "pgrep"]);
    assert_refused(&lab, "stallscope record -o new/dir -- ./absent", &["./absent", "no such program"]);
    assert_refused(&lab, "stallscope record -o new/dir 4242", &["no such program", "-p 4242"]);
    assert_refused(&lab, "stallscope record -o new/dir --cgroup /no/such/group", &["cgroup"]);
}

#[test]
fn what_a_user_without_root_may_not_do() {
    needs!("paranoid=2");
    let lab = Lab::for_any_user();
    let target = lab.start("sh -c 'echo ready; exec sleep 60'");
    lab.sh("mkdir -m 755 closed; stallscope record -o private.rawdata -- true");
    assert_refused(
        &lab,
        &format!("{AS_NOBODY} stallscope record -p {}", target.pid()),
        &["another user", "sudo"],
    );
    assert_refused(
        &lab,
        &format!("{AS_NOBODY} stallscope record -a"),
        &["needs privileges", "perf_event_paranoid=0"],
    );
    assert_refused(
        &lab,
        &format!("{AS_NOBODY} stallscope record -o closed -- touch ran"),
        &["cannot write to the directory", "-o"],
    );
    assert_refused(
        &lab,
        &format!("{AS_NOBODY} stallscope report private.rawdata"),
        &["permission denied", "sudo"],
    );
}

#[test]
fn wrong_usage_has_status_2() {
    let lab = Lab::new();
    for (arguments, wanted) in [
        ("record -f 0 -- true", "1 or more"),
        ("record -d 0 -- true", "more than zero"),
        ("record -I 0 -- true", "more than zero"),
        ("record --stack-bytes 9M -- true", "8M"),
        ("record -p redis", "pgrep"),
        ("record", "name a target"),
        ("record -a -p 1", "cannot be used with"),
        ("report --from 2 --to 1", "earlier"),
        ("report --sort size", "comm, pid"),
    ] {
        let (out, errors) = lab.expect(2, &format!("stallscope {arguments}"));
        assert!(out.is_empty() && errors.contains(wanted), "{arguments}: {errors}");
    }
}

#[test]
fn a_frequency_above_the_kernels_limit_is_lowered() {
    needs!("sampling");
    let (_, errors) = Lab::new().expect(0, "stallscope record -f 99999999 -- true");
    assert!(errors.contains("lowered from 99999999 to"), "{errors}");
}

#[test]
fn no_file_is_overwritten() {
    needs!("sampling");
    let lab = Lab::new();
    lab.sh("stallscope record -o r.rawdata -- true; cp r.rawdata saved");
    assert_refused(&lab, "stallscope record -o r.rawdata -- touch ran", &["exists"]);
    assert_refused(&lab, "stallscope record -o saved/below -- touch ran", &["cannot write to the directory"]);
    assert_refused(&lab, "stallscope export --format folded r.rawdata -o r.rawdata", &["would be lost"]);
    lab.sh("cmp r.rawdata saved");
}

#[test]
fn a_file_that_is_not_a_recording() {
    let lab = Lab::new();
    assert_refused(&lab, "stallscope report", &["no recording", "stallscope record"]);
    lab.sh("echo hello, this is some text > text; : > empty; gzip -k text; printf '\\211stallscope\\n\\77\\0\\0\\0' > newer");
    for (file, wanted) in [
        ("text", "neither a stallscope recording nor a perf.data file"),
        ("empty", "it is empty"),
        ("text.gz", "gunzip"),
        ("newer", "upgrade stallscope"),
        ("absent", "no such file"),
        ("bin", "directory"),
        ("/dev/zero", "neither"),
    ] {
        assert_refused(&lab, &format!("stallscope report {file}"), &[file, wanted]);
    }
    assert_refused(&lab, "stallscope report - < /dev/null", &["standard input", "pipe a recording in"]);
    assert_refused(&lab, "stallscope report text --kallsyms text", &["not a list of kernel symbols"]);
    assert_refused(&lab, "stallscope report text --symbols absent", &["--symbols absent"]);
}

#[test]
fn perf_events_blocked_by_seccomp() {
    let lab = Lab::new();
    lab.build("forbid_perf.c", "forbid", "");
    assert_refused(&lab, "./forbid 1 stallscope record -- touch ran", &["seccomp", "--cap-add PERFMON"]);
    assert!(lab.sh("./forbid 1 stallscope doctor").starts_with("no   sampling"));
}

/// The real setting is machine-wide, so its value and the kernel's answer are both staged.
#[test]
fn perf_events_blocked_by_the_sysctl() {
    needs!("namespaces");
    let lab = Lab::for_any_user();
    lab.build("forbid_perf.c", "forbid", "");
    lab.sh("echo 3 > level");
    let staged = format!(
        "mount --bind level /proc/sys/kernel/perf_event_paranoid; {AS_NOBODY} ./forbid 13 stallscope record -- true"
    );
    assert_refused(&lab, &format!("unshare -m sh -c '{staged}'"), &["perf_event_paranoid is 3", "sysctl"]);
}

#[test]
fn a_proc_from_another_pid_namespace() {
    needs!("namespaces");
    assert_refused(&Lab::new(), "unshare -pf stallscope record -p 1", &["another pid namespace"]);
}

#[test]
fn a_cause_is_given_once() {
    needs!("sampling");
    let errors = Lab::new().sh("(ulimit -f 8; stallscope record --gpu -- true 2>&1) | cat");
    assert_eq!(errors.to_lowercase().matches("file too large").count(), 1, "{errors}");
}

#[test]
fn perfs_flags_for_the_rate_and_for_call_graphs_are_taken() {
    needs!("sampling");
    let lab = Lab::new();
    for flag in ["-g", "--call-graph dwarf", "--call-graph=fp"] {
        let (_, errors) =
            lab.expect(0, &format!("rm -f r.rawdata; stallscope record {flag} -F 250 -o r.rawdata -- true"));
        assert!(
            errors.contains("always records stacks") && errors.contains("250 Hz") && !errors.contains("tip"),
            "{errors}"
        );
    }
}
