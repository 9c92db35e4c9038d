//! False sharing, allocations, calls, waits and the history, on Debian's kernels for aarch64.

use super::{build, in_guest};
use crate::deployment::UNIT;
use crate::support::Lab;
use crate::trace::{SURVIVORS, TAILS, assert_survivors, assert_tail_calls, named};
use crate::waits::{assert_accounts_agree, assert_holders_have_their_shares, first_stall};

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn the_timer_finds_false_sharing_and_its_bytes() {
    let lab = Lab::new().alone();
    // QEMU interrupts only after a jump, and so never right after an atomic in a helper function.
    build(&lab, "sharing", "-march=armv8.1-a");
    let modes = ["atomics", "array", "bytes", "counter", "padded"];
    let record = "./stallscope record -m --no-topdown -f 500 -d 4 -o $mode.rawdata -- ./sharing $mode";
    in_guest(&lab, "LAB_THREAD=multi", &format!("for mode in {}; do {record}; done", modes.join(" ")));
    for (mode, truth) in crate::memory::C.iter().filter(|(mode, _)| modes.contains(mode)) {
        let view = lab.json(&format!("stallscope report -t memory --json {mode}.rawdata"));
        assert!(view["source"] == "timer" && truth.holds_in(&view), "{mode}: {view:#}");
    }
}

/// Debian 12's kernel has no `uprobe_multi`, so this also tries the other way to set probes.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn allocations_are_sampled_by_the_layer_and_by_probes() {
    let lab = Lab::new();
    build(&lab, "leaks", "-mbranch-protection=standard");
    let record = "./stallscope record --heap --no-topdown -f 20 -t 0";
    let script = format!(
        "{record} -o launched.rawdata -- ./leaks; GATE=gate ./leaks &
        {record} --heap-budget 1000 -d 100 -o attached.rawdata -p $! 2> errors &
        until grep -q 'heap began\\|error' errors; do sleep 0.2; done; touch gate; wait; cat errors >&2"
    );
    let errors = in_guest(&lab, "", &script).1;
    for file in ["launched", "attached"] {
        let view = lab.json(&format!("stallscope report -t heap --json {file}.rawdata"));
        let figures = ["allocated_bytes", "live_bytes"].map(|key| crate::heap::sum(&view, "keep_some", key));
        assert_eq!(figures, [300_000, 100_000], "{file}: {errors}{view:#}");
        assert_eq!(view["sites"][0]["stack"], serde_json::json!(["main", "keep_some"]), "{view:#}");
    }
}

/// Debian 12's kernel has only perf uprobes, and the one in its backports has both methods.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn calls_are_traced_by_both_methods_and_blocked_stacks_are_whole() {
    let lab = Lab::new();
    build(&lab, "traced", "-mbranch-protection=standard -static");
    let record = "./stallscope record --no-topdown -f 99";
    for (kernel, method) in [("", "perf_uprobe"), ("LAB_KERNEL=backports", "uprobe_multi")] {
        let script = format!(
            "rm -f *.rawdata; ./traced survive > alone
            {record} -o survive.rawdata {SURVIVORS} -- ./traced survive | grep -v Saved | cmp - alone
            {record} -o tails.rawdata {TAILS} -- ./traced tails
            {record} -o naps.rawdata --off-cpu -d 2 -- ./traced naps"
        );
        in_guest(&lab, &format!("{kernel} LAB_CPU=max,pauth-impdef=on"), &script);
        let [survive, tails] = ["survive", "tails"]
            .map(|name| lab.json(&format!("stallscope report -t trace --json {name}.rawdata")));
        assert_eq!(tails["method"], method);
        assert_survivors(&survive);
        assert_tail_calls(&tails);
        lab.report("naps.rawdata -e off-cpu --thread traced").assert_mostly("main;nap");
    }
}

/// Neither kernel has the tracepoint for a thread that resumes, so this is the test of the kprobe in its place.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn waits_agree_with_the_kernels_accounts_and_have_their_holders() {
    let lab = Lab::new();
    // On one emulated CPU the workers take milliseconds to pass the lock on, so its holders must keep it for longer.
    // The recording is long beside that, since the turn that it cuts off has no holder.
    build(&lab, "waits", "-static -DQUARTER_US=40000");
    let script = "record() { ./stallscope record -e cpu-clock -f 99 -t 0 -d $2 -o $1.rawdata -p $!; kill $!; }
        rm -f *.rawdata; ifconfig lo up
        ./waits mutex > /dev/null & sleep 1; record mutex 10
        ./waits socket > /dev/null & sleep 1; record socket 1
        ./waits unanswered > /dev/null & sleep 1; record unanswered 1
        ./stallscope record -e cpu-clock -f 99 --arguments -o tree.rawdata -- sh -c 'sleep 0.2; false' || true";
    for kernel in ["stable", "backports"] {
        in_guest(&lab, &format!("LAB_KERNEL={kernel} LAB_SMP=1"), script);
        assert_accounts_agree(&lab, "mutex.rawdata", &["worker", "flusher", "idle"]);
        assert_holders_have_their_shares(&lab, "mutex.rawdata");
        for selection in ["socket.rawdata --thread worker", "unanswered.rawdata --thread poller"] {
            let row = first_stall(&lab, selection);
            assert!(row["kind"] == "socket" && row["object"].to_string().contains("127.0.0.1:"), "{row:#}");
        }
        let tree = lab.json("stallscope report -t processes --json tree.rawdata")["processes"].take();
        assert!(
            tree[0]["exit_status"] == 1 && tree[1]["exit_status"] == 0 && tree[1]["parent"] == tree[0]["pid"],
            "{tree:#}"
        );
    }
}

/// Debian 12's kernel does not count throttled time for each run queue, and the one in its backports does.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn both_sources_of_waits_tell_a_neighbour_from_a_quota_on_cgroup_v2() {
    let lab = Lab::new().alone();
    build(&lab, "spin", "-static");
    let script = "mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; echo +cpu > cgroup.subtree_control
        mkdir victim hog pod pod/limited; echo 20000 > pod/cpu.max
        for place in 1:victim 1:hog 2:pod/limited; do
            taskset ${place%:*} /work/spin 100000 > /dev/null & echo $! > ${place#*:}/cgroup.procs
        done
        for source in bpf tracepoints; do /work/stallscope sched --sched-source $source -d 2 --json > /work/$source; done";
    for (kernel, has_clock) in [("", false), ("LAB_KERNEL=backports", true)] {
        in_guest(&lab, &format!("{kernel} LAB_THREAD=multi"), script);
        for source in ["bpf", "tracepoints"] {
            let view = lab.json(&format!("cat {source}"));
            let [victim, limited] =
                ["/victim", "/pod/limited"].map(|path| crate::sched::row(&view["cgroups"], "path", path));
            assert!(
                victim["waited_behind"][0]["path"] == "/hog" && limited["verdict"] == "quota",
                "{view:#}"
            );
            assert_eq!(view["throttling_estimated"], !(has_clock && source == "bpf"));
        }
    }
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn code_stays_as_in_its_file_while_breakpoints_trace_it_as_root_and_not() {
    let lab = Lab::new().alone();
    build(&lab, "introspects", "-static");
    build(&lab, "as_nobody", "-static");
    let script = "echo 2 > /proc/sys/kernel/perf_event_paranoid; cp stallscope introspects as_nobody /tmp; cd /tmp
        for user in env ./as_nobody; do
            mkfifo ready; $user ./introspects > ready &
            { read line; $user ./stallscope record -o r.rawdata -f 300 -d 1 -p $! >&2; touch stop; cat; } < ready
            mv r.rawdata /work/${user#./}.rawdata; rm stop ready
        done";
    let (out, errors) = in_guest(&lab, "LAB_THREAD=multi", script);
    assert_eq!(out, "intact\nintact\n", "{errors}");
    for user in ["env", "as_nobody"] {
        let view = lab.json(&format!("stallscope report -t trace --json {user}.rawdata"));
        assert_eq!(view["method"], "breakpoint", "{errors}");
        let churn = named(&view, "functions", "churn");
        assert!(churn["calls"].as_u64() > Some(3) && churn["unfinished"].as_u64().unwrap() <= 1, "{view:#}");
    }
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn the_capabilities_of_the_unit_keep_a_history_at_debians_paranoia() {
    let lab = Lab::new();
    let kept =
        UNIT.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap().replace(' ', ",");
    build(&lab, "as_nobody", &format!("-static -DKEPT={kept}"));
    build(&lab, "spin", "");
    let script =
        "cat /proc/sys/kernel/perf_event_paranoid; cp stallscope spin as_nobody /tmp; cd /tmp; chmod 700 spin
        ip link set lo up; ./as_nobody ./stallscope serve --history h 2> log &
        until grep -q Serving log; do kill -0 $! || { cat log >&2; exit 1; }; sleep 1; done
        ./spin 4000; kill $!; wait $!; cat log >&2; cp -r h /work";
    let (out, errors) = in_guest(&lab, "LAB_THREAD=multi", script);
    assert!(out.starts_with("3\n") && errors.contains("waits from bpf"), "{out}{errors}");
    let report = lab.report("--history h --process spin");
    assert!(
        report.samples() > 20 && report.share_with("main;outer;middle;hot") > 0.8,
        "{errors}{}",
        report.folded
    );
}
