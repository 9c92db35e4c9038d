//! The aarch64 build on a real arm64 kernel under QEMU, whose PMU has the interface of a real one.
//! Its cycles are a clock and its stall counters stay at zero, so no figure here says anything of speed.

use crate::counters::fault_shares;
use crate::deployment::UNIT;
use crate::stacks::assert_only_forks_have_callers;
use crate::stat::value;
use crate::support::{Lab, assert_near, needs, tell};
use crate::trace::{SURVIVORS, TAILS, assert_survivors, assert_tail_calls, named};
use crate::waits::{assert_accounts_agree, assert_holders_have_their_shares, first_stall};

pub(crate) fn build(lab: &Lab, name: &str, flags: &str) {
    lab.build_with("aarch64-linux-gnu-gcc", &format!("{name}.c"), name, flags);
}

/// Runs `script` in the guest, in the lab's directory. With `LAB_ICOUNT=1` the PMU counts instructions.
pub(crate) fn in_guest(lab: &Lab, settings: &str, script: &str) -> (String, String) {
    std::fs::write(lab.path("guest.sh"), format!("#!/bin/sh\nset -e\nrm -f r.rawdata\n{script}\n")).unwrap();
    let cache = std::env::home_dir().unwrap().join(".cache/arm64-lab");
    let start = format!(
        "{settings} LAB_CACHE='{}' LAB_SHARE=\"$PWD\" \"$W/../../../../scripts/arm64-lab\" guest.sh",
        cache.display()
    );
    lab.expect(0, &format!("ln -f \"$STALLSCOPE_ARM64\" stallscope 2> /dev/null || cp \"$STALLSCOPE_ARM64\" stallscope; {start}"))
}

/// `STALLSCOPE_ARM64_UNIT_TESTS` lists their executables, one on each line. They share one boot of the guest.
/// Tests start in alphabetical order, and this long one should not be the last.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_crates_unit_tests_all_pass() {
    let lab = Lab::new();
    lab.sh(r#"mkdir units; echo "$STALLSCOPE_ARM64_UNIT_TESTS" | xargs -d '\n' cp -t units"#);
    let script = "for unit in units/*; do echo $unit; $unit || status=1; done; exit ${status:-0}";
    let (out, _) = in_guest(&lab, "LAB_TIMEOUT=900", script);
    assert_eq!(
        out.matches("test result: ok.").count(),
        lab.path("units").read_dir().unwrap().count(),
        "{out}"
    );
}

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
fn go_has_its_inlined_frames_and_a_new_thread_has_no_caller() {
    let lab = Lab::new();
    let go = format!("GOARCH=arm64 CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc {}", needs::go(26));
    lab.build_go(&go, "switches.go", "switches", "-ldflags='-s -w'");
    build(&lab, "births", "");
    // A frequency would take the kernel as long to settle as the first 30 ms phase lasts.
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        "./stallscope record -e cycles/period=1000000/ -o go.rawdata -- ./switches 30
        ./stallscope record -a -f 4000 -o births.rawdata -- ./births 30",
    );
    let go = lab.report("go.rawdata");
    for frames in [
        "main.main;main.inGo;main.inlinedOuter;main.inlined",
        "main.inCallback;main._Cfunc_c_caller",
        "[incomplete: stack-switch];runtime.systemstack",
    ] {
        assert!(go.share_with(frames) > 0.03, "{frames}\n{}", go.folded);
    }
    assert_only_forks_have_callers(&lab.report("births.rawdata"));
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
fn the_default_group_gives_ipc_and_no_shares_from_dead_counters() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let (_, errors) =
        in_guest(&lab, "LAB_ICOUNT=1", "./stallscope record --stack-source perf -o r.rawdata -- ./spin 500");
    let view = lab.json("stallscope report -t topdown --json r.rawdata");
    assert!(
        errors.contains("with top-down counters") && view["model"] == "Arm Neoverse N1",
        "{errors}{view:#}"
    );
    let hottest = &view["functions"][0];
    assert!(
        hottest["name"] == "hot" && hottest["few_samples"] == false && hottest["frontend_bound"].is_null(),
        "{view:#}"
    );
    assert_near(hottest["ipc"].as_f64().unwrap(), 1.0, 0.01);
    let report = lab.report("r.rawdata");
    report.assert_mostly("main;outer;middle;hot");
    // The first periods are a few cycles long, and end before the kernel has reported the exec.
    let is_excused = |stack: &str| stack.contains("[incomplete: exec-in-progress]");
    let first: Vec<_> = report.folded.lines().filter(|stack| stack.contains(";perf_event_exec")).collect();
    assert!(!first.is_empty() && first.into_iter().all(is_excused), "{}", report.folded);
}

/// Debian 12's kernel is older than 6.12, so here each new thread has to be given its group.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn new_threads_get_a_group_on_a_kernel_that_does_not_hand_it_down() {
    let lab = Lab::new();
    build(&lab, "faults", "");
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        "./stallscope record --stack-source perf -e '{cycles,instructions,page-faults}:S' -f 300 --stack-bytes 4K -o r.rawdata -- ./faults 1500",
    );
    let (faulter, spinner) = fault_shares(&lab);
    assert!(faulter >= 0.9 && spinner < 0.001, "{faulter} and {spinner}");
    // The emulated core runs at 1 GHz.
    let cycles = lab.report("r.rawdata").function("spinner").unwrap()["total_weight"].as_f64().unwrap();
    assert_near(cycles / 1e6, 1500.0, 75.0);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_launched_command_has_its_group_from_its_first_instruction() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let record = "./stallscope record --stack-source perf -e '{page-faults,instructions}:S'";
    let script = format!(
        "taskset 1 {record} -o r.rawdata -- ./spin 1
        taskset 2 {record} --function hot -o traced.rawdata -- ./spin 1"
    );
    in_guest(&lab, "LAB_ICOUNT=1 LAB_SMP=2", &script);
    for report in ["r.rawdata", "traced.rawdata"].map(|name| lab.report(name)) {
        // The kernel takes this fault as it loads the program.
        assert!(report.samples_with("load_elf_binary") > 0.0, "{}", report.folded);
        assert_eq!(report.quality["warnings"], serde_json::json!([]));
    }
    assert_eq!(lab.json("stallscope report -t trace --json traced.rawdata")["functions"][0]["calls"], 1);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_warning_gives_the_time_that_threads_went_without_their_group() {
    let lab = Lab::new();
    build(&lab, "spin", "-static");
    // The recorder is stopped for the start of a thread's life, for the whole of one, and while one sleeps.
    // The first line keeps the guest busy, since its clock leaps whenever it idles.
    let script = r#"nice -n 19 ./spin 100000 > /dev/null &
        stopped() {
            ./stallscope record --stack-source perf -o $1.rawdata -- sh -c "echo \$PPID; kill -STOP \$PPID; $2; echo" |
                { read recorder; read ready; read -t $3 done || true; kill -CONT $recorder; cat; }
        }
        stopped late './spin 900' 0.3
        stopped gone './spin 900' 100
        stopped asleep 'echo; sleep 4' 0.3"#;
    in_guest(&lab, "LAB_ICOUNT=1", script);
    let times = |name| {
        let report = lab.report(name);
        let warnings = report.quality["warnings"].to_string();
        let (_, figure) = warnings.split_once("New threads went unsampled for up to ").expect(&warnings);
        (figure.split(' ').next().unwrap().parse::<f64>().unwrap(), report.samples_with("hot"))
    };
    let (unsampled, sampled) = times("late.rawdata");
    assert!(unsampled > 250.0 && sampled > 250.0, "{unsampled} and {sampled}");
    assert_near(unsampled + sampled, 900.0, 45.0);
    let (unsampled, sampled) = times("gone.rawdata");
    assert!(unsampled >= 900.0 && sampled == 0.0, "{unsampled} and {sampled}");
    assert_eq!(lab.report("asleep.rawdata").quality["warnings"], serde_json::json!([]));
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn new_threads_are_sampled_after_the_guests_kernel_has_lowered_its_limit() {
    let lab = Lab::new();
    build(&lab, "faults", "");
    let target = "sleep 1; echo 200 > /proc/sys/kernel/perf_event_max_sample_rate; ./faults 1500";
    in_guest(
        &lab,
        "LAB_ICOUNT=1",
        &format!("./stallscope record --stack-source perf -f 500 -o r.rawdata -- sh -c '{target}'"),
    );
    let report = lab.report("r.rawdata");
    assert!(report.samples_with("spinner") > 50.0, "{}\n{:#}", report.folded, report.quality);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn more_events_than_counters_are_multiplexed_and_scaled_and_too_large_a_group_is_refused() {
    let lab = Lab::new();
    build(&lab, "spin", "");
    let twelve = ["cycles"; 12].join(",");
    let script = format!(
        "./stallscope stat --json -e task-clock,{twelve} -- sh -c './spin 600 > /dev/null'\n! ./stallscope record -e '{{{twelve}}}:S' -- true"
    );
    let (out, errors) = in_guest(&lab, "LAB_ICOUNT=1", &script);
    let stat: serde_json::Value = serde_json::from_str(&out).unwrap();
    for event in &stat["events"].as_array().unwrap()[1..] {
        assert!((0.4..0.75).contains(&event["running"].as_f64().unwrap()), "{stat:#}");
        // The emulated core runs at 1 GHz.
        assert_near(event["value"].as_f64().unwrap() / value(&stat, "task-clock"), 1.0, 0.05);
    }
    assert!(errors.contains("never gets the counters"), "{errors}");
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
fn a_thread_that_is_a_tenth_busy_gets_its_cpu_time_and_multiplexed_samples_their_weight() {
    let lab = Lab::new();
    ["periodic", "spin"].into_iter().for_each(|name| build(&lab, name, "-static"));
    let twelve = ["cycles"; 12].join(",");
    let record = format!("./stallscope record -f 200 --stack-bytes 1K -e {twelve}");
    let script = format!(
        "./stallscope record -o r.rawdata -- ./periodic 3000 100 sleeps
        {record} -o launched.rawdata -- ./spin 600
        {record} --stack-source perf -o inherited.rawdata -- ./spin 600
        {record} --stack-source perf -o all.rawdata -a -- ./spin 600"
    );
    let (out, _) = in_guest(&lab, "LAB_ICOUNT=1", &script);
    let truth: f64 = out.split_whitespace().nth(1).unwrap().parse().unwrap();
    let side = lab.json("stallscope diff --json r.rawdata r.rawdata")["before"].take();
    tell(&format!("CPU time from cycles: {} ns, from inside: {truth} ns", side["cpu_ns"]));
    assert_near(side["cpu_ns"].as_f64().unwrap() / truth, 1.0, 0.1);
    // The emulated core runs at 1 GHz. The kernel, steering towards the frequency, may start the first event with a period of
    // 170 ms, and that sample may fall on another task. Hence the mean of all twelve.
    for name in ["launched", "inherited", "all"] {
        let events = std::iter::once("cycles".to_owned()).chain((2..=12).map(|nth| format!("cycles#{nth}")));
        let weight = |event| {
            lab.json(&format!("stallscope report -t hot --json -p spin -e '{event}' {name}.rawdata"))["weight"].as_f64().unwrap()
        };
        assert_near(events.map(weight).sum::<f64>() / 12.0 / 6e8, 1.0, 0.1);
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
