//! Both sources of stacks on both kernels of the arm64 lab, with cycles and with groups.

use super::{build, in_guest};
use crate::per_cpu::assert_faults_are_the_faulters;
use crate::support::{Lab, assert_near, tell};
use crate::whole_stacks::assert_depths;

/// Each program runs under a name of its own, so that one recording serves for all of them.
const STACKS: &str =
    "./signal 300; ./altstack 300 altstack; ./odd_frames 150; ./coroutine 500; ./set_group 150
    unshare -pf ./namespaced 150; ./depths 400 2000 thread; ./sparse 400 2 main";

/// The guest is kept busy while it waits, since its clock leaps whenever it idles.
fn script(source: &str) -> String {
    let record = format!("./stallscope record --stack-source {source} -t 0");
    format!(
        "cp spin /tmp/set_group; chgrp 99 /tmp/set_group; chmod g+s /tmp/set_group; ln -sf /tmp/set_group .
        {record} -o {source}-launched.rawdata -- sh -c '{STACKS}' > /dev/null
        echo $$ > /sys/fs/cgroup/recorded/cgroup.procs; sh -c './spin 100000; true' > /dev/null &
        echo $$ > /sys/fs/cgroup/cgroup.procs; ./outsider 100000 > /dev/null & read target < /sys/fs/cgroup/recorded/cgroup.procs
        {record} -o {source}-attached.rawdata -d 0.4 -p $target
        {record} -o {source}-cgroup.rawdata -d 0.4 --cgroup /recorded
        killall spin outsider; wait"
    )
}

fn assert_stacks_and_targets(kernel: &str) {
    let lab = Lab::new();
    ["signal", "odd_frames", "coroutine", "spin", "depths", "requests"]
        .into_iter()
        .for_each(|name| build(&lab, name, "-static"));
    lab.build_with("aarch64-linux-gnu-gcc", "depths.c", "sparse", "-static -DBUFFER=20000");
    lab.sh("cp signal altstack; cp spin namespaced; cp spin outsider");
    // Until some controller has been enabled, a new cgroup lacks that of perf events too.
    let script = format!(
        "mount -t cgroup2 none /sys/fs/cgroup; echo +cpu > /sys/fs/cgroup/cgroup.subtree_control
        mkdir /sys/fs/cgroup/recorded\n{}\n{}
        ./stallscope record -e '{{cycles,instructions,page-faults}}:S' -o r.rawdata -- ./requests 1000 > faults
        ./stallscope stat --json -e task-clock -- sh -c './set_group 300 > /dev/null; true' > counted",
        script("bpf"),
        script("perf")
    );
    let (_, errors) = in_guest(&lab, &format!("LAB_KERNEL={kernel} LAB_ICOUNT=1"), &script);
    assert_eq!(errors.matches("cycles, with top-down counters").count(), 6, "{errors}");
    for source in ["bpf", "perf"] {
        let of = |process: &str| lab.report(&format!("{source}-launched.rawdata --process {process}"));
        of("signal").assert_mostly("main;interrupted;__kernel_rt_sigreturn;handler;hot");
        of("odd_frames").assert_mostly("main;ends_in_call;never_returns;realigned");
        of("coroutine").assert_mostly("__startcontext;hot");
        of("namespaced").assert_mostly("main;outer;middle;hot");
        of("altstack").assert_mostly("interrupted;__kernel_rt_sigreturn;handler;hot");
        for target in ["attached", "cgroup"] {
            let report = lab.report(&format!("{source}-{target}.rawdata"));
            report.assert_mostly("spin;_start");
            assert!(report.quality["stack_source"]["name"] == source && !report.folded.contains("outsider"));
        }
        let top_down = lab.json(&format!("stallscope report -t topdown --json {source}-attached.rawdata"));
        assert_near(top_down["functions"][0]["ipc"].as_f64().unwrap(), 1.0, 0.01);
        if source == "bpf" {
            of("altstack").assert_mostly("main;interrupted");
            of("set_group").assert_mostly("main;outer;middle;hot");
            assert_depths(&of("depths"), 2000);
            assert_depths(&of("sparse"), 2);
        }
    }
    assert_faults_are_the_faulters(&lab, lab.sh("head -1 faults").trim().parse().unwrap());
    assert_near(crate::stat::value(&lab.json("cat counted"), "task-clock") / 1e6, 300.0, 50.0);
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn stacks_and_targets_are_right_from_both_on_linux_6_1() {
    assert_stacks_and_targets("stable");
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn stacks_and_targets_are_right_from_both_on_linux_6_12() {
    assert_stacks_and_targets("backports");
}

#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_cpu_is_sampled_again_after_it_has_been_offline() {
    let lab = Lab::new();
    build(&lab, "spin", "-static");
    let script = "cp spin late; ./stallscope record -e cpu-clock -f 250 -t 0 -o r.rawdata -- sh -c '
        for state in 0 1; do echo $state > /sys/devices/system/cpu/cpu1/online; done
        ./spin 1500; taskset -c 1 ./late 1000' > /dev/null";
    in_guest(&lab, "LAB_SMP=2", script);
    let report = lab.report("r.rawdata --process late");
    report.assert_mostly("main;outer;middle;hot");
    assert!(report.samples_with("hot") > 100.0, "{}", report.folded);
    assert_eq!(report.quality["warnings"].to_string().matches("A CPU came online").count(), 1);
}

/// The guest counts instructions, so its times do not depend on the host.
#[test]
#[ignore = "`scripts/test-arm64 32_cpus` runs it"]
fn on_32_cpus_nothing_grows_with_the_threads_and_a_new_thread_is_slowed_by_under_a_tenth() {
    let lab = Lab::new().alone();
    build(&lab, "spawner", "-static");
    let script = r#"measure() {
            name=$1 sleepers=$2; shift 2; rm -f /tmp/go /tmp/out /tmp/errors /tmp/r.rawdata; mkfifo /tmp/go /tmp/out /tmp/errors
            ./spawner $sleepers < /tmp/go > /tmp/out & target=$!; exec 3> /tmp/go 4< /tmp/out; read line <&4
            before=$(awk '/^SUnreclaim|^VmallocUsed|^Percpu/ {sum += $2} END {print sum}' /proc/meminfo) recorder=$target
            if [ $# != 0 ]; then
                ./stallscope record -t 0 -d 100000 -o /tmp/r.rawdata "$@" -p $target > /dev/null 2> /tmp/errors 3>&- &
                recorder=$!; exec 5< /tmp/errors; until [ "${line%% *}" = Recording ]; do read line <&5; done
            fi
            after=$(awk '/^SUnreclaim|^VmallocUsed|^Percpu/ {sum += $2} END {print sum}' /proc/meminfo)
            events=$(ls -l /proc/$recorder/task/*/fd/ | awk '/perf_event/ {seen[$9]} END {for (fd in seen) n++; print n + 0}')
            echo >&3; read each <&4; echo "$name $sleepers $events $((after - before)) $each"
            [ $# = 0 ] || cat <&5 >&2; wait; exec 3>&- 4<&- 5<&-
        }
        measure alone 10; measure bpf 10 --stack-source bpf; measure bpf 1000 --stack-source bpf
        measure perf 10 --stack-source perf; measure perf 700 --stack-source perf"#;
    let (out, errors) = in_guest(&lab, "LAB_ICOUNT=1 LAB_SMP=32 LAB_TIMEOUT=1500", script);
    tell(&format!(
        "source, threads, events, KiB of the kernel's memory, ns to start a thread:\n{out}{errors}"
    ));
    let figures =
        |line: &str| line.split(' ').skip(2).map(|word| word.parse::<f64>().unwrap()).collect::<Vec<_>>();
    let [alone, few, many, inherited, _] = &out.lines().map(figures).collect::<Vec<_>>()[..] else {
        panic!("{out}")
    };
    assert!(many[0] == few[0] && many[1] < few[1] + 1024.0, "{out}");
    assert!(few[2].max(many[2]) < 1.1 * alone[2] && inherited[2] > 1.5 * alone[2], "{out}");
    assert_eq!(errors.matches("Top-down counters are left out").count(), 1, "{errors}");
}
