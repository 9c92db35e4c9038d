//! Files that perf records on this machine.

use rustix::process::Signal;

use crate::support::server::Server;
use crate::support::{FOREVER, Lab, wait_until};

const CHAIN: &str = "main;outer;middle;hot";

fn perfs_count(lab: &Lab, file: &str) -> u64 {
    lab.sh(&format!("perf script -i {file} -F event -G | wc -l")).trim().parse().unwrap()
}

/// The sum of the periods that `perf script` gives `event`, in the functions whose rows end with `function`.
fn perfs_sum(script: &str, event: &str, function: &str) -> u64 {
    let rows = script.lines().filter(|row| row.contains(event) && row.ends_with(function));
    rows.map(|row| row.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn each_way_of_recording_gives_perfs_count_and_whole_stacks() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    lab.build("spin.c", "framed", "-O0 -fno-omit-frame-pointer");
    for arguments in [
        "--call-graph dwarf -o perf.data -- ./spin 200",
        "--call-graph dwarf -z -o perf.data -- ./spin 200",
        "--call-graph dwarf -z -o - -- sh -c './spin 200 > /dev/null' > perf.data",
        "-g -e cpu-clock,task-clock -o perf.data -- ./framed 200",
    ] {
        lab.sh(&format!("rm -f perf.data; perf record -q -F 1000 {arguments}"));
        let report = lab.report("perf.data");
        report.assert_mostly(CHAIN);
        assert_eq!(report.samples(), perfs_count(&lab, "perf.data"), "{arguments}");
        assert_eq!(lab.json("cat perf.data | stallscope report --json -i -")["samples"], report.samples());
    }
}

#[test]
fn a_pipe_with_a_tracepoint_and_a_group_of_counters() {
    needs!("namespaces", "perf");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let record = "perf record -q -e cpu-clock,sched:sched_process_exit -o - -- sh -c \"./spin 200 > /dev/null\" > piped.data";
    lab.sh(&format!("unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing; {record}'"));
    let report = lab.report("piped.data");
    assert_eq!(report.hot["events"][1]["name"], "sched:sched_process_exit");
    assert!(
        report.hot["events"][1]["samples"].as_u64() >= Some(1) && report.share("hot") > 0.85,
        "{:#}",
        report.hot
    );

    lab.sh("perf record -q -e '{cpu-clock,task-clock}:S' -c 1000000 -o group.data -- ./spin 300");
    let member = lab.report("group.data -e task-clock");
    assert!(member.share("hot") > 0.85);
    let script = lab.sh("perf script -i group.data -F period,event");
    assert_eq!(member.hot["weight"], perfs_sum(&script, "task-clock", ""));
}

/// Unlike a second clock, page faults cannot be confused with the leader's period.
#[test]
fn a_member_of_a_group_is_weighted_by_its_own_counts_as_in_perf() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("planted.c", "planted", "");
    lab.sh("perf record -q -e '{cpu-clock,page-faults}:Su' -c 1000000 -o perf.data -- ./planted faults");
    let script = lab.sh("perf script -i perf.data -F period,event,ip,sym");
    let faults_in = |function| perfs_sum(&script, "page-faults", function);
    let member = lab.report("perf.data -e page-faults");
    assert!(faults_in(" remap") > 500, "{script}");
    assert_eq!(member.hot["weight"], faults_in(""));
    assert_eq!(member.function("remap").unwrap()["self_weight"], faults_in(" remap"));
}

#[test]
fn a_process_that_predates_a_recording_of_the_whole_machine_keeps_its_mappings() {
    needs!("root", "perf");
    let lab = Lab::new();
    // Beside another test's `spin`, its functions would be named with their paths.
    lab.build("spin.c", "predating", "-no-pie");
    let target = lab.start(&format!("./predating {FOREVER}"));
    lab.sh("perf record -q -N -a -F 1000 -o perf.data -- sleep 1");
    lab.report(&format!("perf.data --pid {}", target.pid())).assert_mostly("hot");
}

#[test]
fn perf_gets_the_right_build_ids_while_a_server_samples_the_machine() {
    needs!("bpf", "perf");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let _server = Server::start(&lab, "--history h");
    lab.sh("perf record -q -F 1000 -o perf.data -- ./spin 200");
    let id = lab.sh("readelf -n spin | sed -n 's/.*Build ID: //p'");
    let listed = lab.sh("perf buildid-list -i perf.data");
    assert!(listed.lines().any(|line| line.starts_with(id.trim()) && line.ends_with("/spin")), "{listed}");
}

#[test]
fn the_samples_of_a_killed_perf_are_recovered() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "");
    let target = lab.start(&format!("./spin {FOREVER}"));
    let mut perf = lab.start(&format!(
        "sh -c 'echo on; exec perf record -q -F 1000 --call-graph dwarf -o perf.data -p {}'",
        target.pid()
    ));
    wait_until("perf has written", || {
        lab.path("perf.data").metadata().is_ok_and(|status| status.len() > 2 << 20)
    });
    perf.signal(Signal::KILL);
    perf.finish();
    let report = lab.report("perf.data");
    report.assert_mostly(CHAIN);
    assert!(report.samples() > 200 && report.quality["truncated_file"] == true);

    // Without a build id, a file that has changed since is no longer taken to be the one that ran.
    drop(target);
    lab.build("spin.c", "spin", "-DHOT=impostor");
    let stale = lab.report("perf.data");
    assert!(
        stale.unnamed("file-unverified") > 0.85 && stale.function("impostor").is_none(),
        "{:#}",
        stale.quality
    );
}

#[test]
fn binaries_are_found_in_perfs_cache_a_sysroot_or_as_a_debug_file_and_never_confused() {
    needs!("sampling", "perf", "ld.lld");
    let lab = Lab::new();
    lab.build("spin.c", "spin", "-fuse-ld=lld");
    lab.sh("perf record -q -F 1000 --call-graph dwarf -o perf.data -- ./spin 200");
    lab.sh("mkdir -p \"root$PWD\" debug; objcopy --only-keep-debug spin debug/x; mv spin \"root$PWD\"");
    lab.build("spin.c", "spin", "-DHOT=impostor");
    lab.report("perf.data").assert_mostly(CHAIN);

    lab.sh("rm -r .debug");
    let wrong = lab.report("perf.data");
    assert!(
        wrong.unnamed("build-id-mismatch") > 0.85 && wrong.function("impostor").is_none(),
        "{:#}",
        wrong.quality
    );
    lab.sh("rm spin");
    assert!(lab.report("perf.data").unnamed("file-missing") > 0.85);
    lab.report("perf.data --sysroot root").assert_mostly(CHAIN);
    lab.report("perf.data --symbols debug").assert_mostly("[incomplete: file-missing];hot");
}

/// perf mounts tracefs if it is missing, so it runs in a mount namespace of its own.
#[test]
fn switch_events_give_time_off_the_cpu_and_script_has_the_fields() {
    needs!("namespaces", "perf");
    let lab = Lab::new();
    for stacks in ["-g", "--call-graph dwarf"] {
        lab.sh(&format!(
            "unshare -m perf record -q -e cpu-clock -e sched:sched_switch --switch-events {stacks} -m 8M -o perf.data \
             -- sleep 0.3"
        ));
        assert_eq!(lab.report("perf.data").samples(), perfs_count(&lab, "perf.data"));
        let time = lab.json("stallscope report -t time --json perf.data");
        for blocked in [&time["threads"][0]["blocked_ns"], &time["blocking"][0]["blocked_ns"]] {
            assert!(
                blocked.as_u64() >= Some(250_000_000)
                    && blocked.as_u64() <= time["threads"][0]["wall_ns"].as_u64(),
                "{time:#}"
            );
        }
        assert!(lab.report("perf.data --wall").share_with("do_nanosleep") > 0.5);
    }
    lab.sh("perf record -q --no-inherit --switch-events -o alone.data sh -C -c 'sleep 0.1; true'");
    assert_eq!(
        lab.json("stallscope report -t time --json alone.data")["threads"].as_array().unwrap().len(),
        1
    );
    lab.sh("unshare -m sh -c 'mount -t tracefs none /sys/kernel/tracing
        stallscope record -e sched:sched_switch -o r.rawdata -- sleep 0.1'");
    for file in ["perf.data", "r.rawdata"] {
        let script = lab.sh(&format!("stallscope script {file}"));
        assert!(script.contains("sched:sched_switch: prev_comm=sleep prev_pid="), "{script}");
    }
}

/// A stream with one mapping of `program` at address zero, and a sample at `ip` with the LBR call stack `calls`.
fn with_branch_stack(program: &str, ip: u64, calls: &[u64]) -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let record =
        |kind: u64, body: Vec<u8>| [words(&[kind | 2 << 32 | (8 + body.len() as u64) << 48]), body].concat();
    // Cycles with IP, TID and BRANCH_STACK, of the user's call stack.
    let event = words(&[80 << 32, 0, 1000, 0x803, 0, 0, 0, 0, 0, 0x801]);
    let mut path = program.as_bytes().to_vec();
    path.resize((path.len() + 1).next_multiple_of(8), 0);
    let task = 7 << 32 | 7;
    let branches = calls.iter().flat_map(|call| words(&[*call, 0, 0])).collect();
    let sample = [words(&[ip, task, calls.len() as u64]), branches].concat();
    let mapping = [words(&[task, 0, 1 << 20, 0]), path].concat();
    [b"PERFILE2".to_vec(), words(&[16]), record(64, event), record(1, mapping), record(9, sample)].concat()
}

#[test]
fn an_lbr_call_stack_gives_the_callers() {
    let lab = Lab::new();
    lab.build("spin.c", "spin", "-pie -fPIE");
    let [hot, middle, outer, main] = ["hot", "middle", "outer", "main"].map(|name| {
        u64::from_str_radix(&lab.sh(&format!("nm spin | awk '$3 == \"{name}\" {{ printf $1 }}'")), 16)
            .unwrap()
    });
    for (calls, stack) in
        [(&[middle, outer, main][..], CHAIN), (&[middle], "[incomplete: branch-stack];middle;hot")]
    {
        std::fs::write(lab.path("perf.data"), with_branch_stack("/spin", hot, calls)).unwrap();
        let report = lab.report("perf.data --symbols .");
        assert!(
            report.samples_with(stack) == 1.0 && (report.whole() == 1.0) == (stack == CHAIN),
            "{}",
            report.folded
        );
    }
}
