//! Code that a process generates.

use rustix::process::Signal;

use crate::support::{AS_NOBODY, FOREVER, Lab, Report, assert_near, wait_until};

/// Runs its arguments as process 1, with a `/tmp` of their own.
const CONTAINED: &str = "unshare -pfm --mount-proc sh -c 'mount -t tmpfs none /tmp; exec \"$@\"' -";

#[test]
fn a_map_is_found_inside_a_container_under_the_inner_pid() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build("jit.c", "jit", "");
    let target = lab.start(&format!("{CONTAINED} ./jit {FOREVER} map"));
    let report = lab.attach("", target.child_pid());
    report.assert_mostly("main;run;generated loop");
    report.assert_whole();
}

#[test]
fn code_without_a_map_says_so_and_can_be_named_later() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("jit.c", "jit", "");
    let target = lab.start(&format!("./jit {FOREVER} none"));
    let report = lab.attach("", target.pid());
    let map = format!("perf-{}.map", target.pid());
    assert!(
        report.unnamed("jit-without-map") > 0.85
            && report.miss("jit-without-map").unwrap()["searched"].to_string().contains(&map)
    );
    lab.sh(&format!("echo '{} 20 at last' > bin/{map}", target.startup_output.trim()));
    lab.report("r.rawdata --symbols .").assert_mostly("run;at last");
}

#[test]
fn a_jitdump_names_an_address_by_the_time_of_the_sample() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("jit.c", "jit", "");
    lab.sh("perf record -q -k mono -F 1000 -o perf.data -- ./jit 300 dump");
    for report in [lab.record("-- ./jit 300 dump"), lab.report("perf.data")] {
        assert_near(report.share("first"), 0.5, 0.08);
        assert_near(report.share("second"), 0.5, 0.08);
    }
    for file in ["r.rawdata", "perf.data"] {
        let script = lab.sh(&format!("stallscope script {file}"));
        assert!(script.rfind(" first (").unwrap() < script.find(" second (").unwrap(), "{script}");
    }
}

#[test]
fn a_fifo_a_link_or_a_strangers_file_in_the_place_of_a_map_is_refused() {
    needs!("namespaces");
    let lab = Lab::new();
    lab.build("jit.c", "jit", "");
    let target = lab.start(&format!("{CONTAINED} {AS_NOBODY} ./jit {FOREVER} none"));
    let tmp = format!("/proc/{}/root/tmp", target.child_pid());
    lab.sh(&format!(
        "echo '{} 20 classified' > {tmp}/secret; chmod 600 {tmp}/secret",
        target.startup_output.trim()
    ));
    for (plant, outcome) in [
        ("mkfifo perf-1.map", "not a regular file"),
        ("ln -s secret perf-1.map", "symbolic link"),
        ("ln secret perf-1.map", "may not read it"),
        ("install -o 1234 secret perf-1.map", "another user"),
        ("install secret perf-1.map; touch -d yesterday perf-1.map", "older than the process"),
    ] {
        lab.sh(&format!("cd {tmp}; rm -f perf-1.map; {plant}"));
        let report = lab.attach("", target.child_pid());
        let searched = report.miss("jit-without-map").unwrap()["searched"].to_string();
        assert!(searched.contains(outcome) && !report.folded.contains("classified"), "{plant}: {searched}");
    }
}

#[test]
fn node_is_named_by_its_perf_map() {
    needs!("namespaces", "node");
    let lab = Lab::new();
    let program = "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } fib(30); console.log(); for (;;) fib(25)";
    let target = lab.start(&format!(
        "{CONTAINED} node --perf-basic-prof --logfile=/dev/null --no-logfile-per-isolate -e '{program}'"
    ));
    let report = lab.attach("", target.child_pid());
    let is_fib = |function: &serde_json::Value| {
        function["module"] == "[jit]" && function["name"].as_str().unwrap().contains("fib")
    };
    assert!(
        report.share_where(is_fib) > 0.8 && report.whole() > 0.7,
        "{}\n{:#}",
        report.folded,
        report.quality
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_without_a_frame_pointer_is_left_by_its_table_or_as_pythons_trampoline() {
    needs!("sampling", "perf");
    let lab = Lab::new();
    lab.build("trampoline.c", "bridge", "");
    lab.sh("perf record -q -k mono -F 1000 --call-graph dwarf -o perf.data -- ./bridge 100 table");
    for report in [lab.record("-- ./bridge 100 table"), lab.report("perf.data")] {
        report.assert_mostly("main;run;bridge;work");
    }
    let fix = |report: &Report| report.quality.to_string();
    let unknown = lab.record("-- ./bridge 100");
    assert!(unknown.whole() < 0.15 && !fix(&unknown).contains("Python"), "{:#}", unknown.quality);

    lab.build("trampoline.c", "service", "-DPYTHON -rdynamic");
    let python = lab.record("-I 100 -- ./service 400");
    python.assert_mostly("main;run;[unknown in jit];work");
    assert!(fix(&python).contains("-X perf") && !fix(&python).contains("node"), "{:#}", python.quality);
}

#[test]
fn the_advice_for_a_jvm_without_its_tables_works_and_its_map_is_read_anew() {
    needs!("sampling", "javac");
    let lab = Lab::new();
    lab.build("Warming.java", "classes", "");
    let home = crate::java::jdk_home(&lab);
    lab.sh(&format!(
        "mkdir alt; sed s/gHotSpotVMTypes/gHotSpotVMNames/ {home}/lib/server/libjvm.so > alt/libjvm.so"
    ));
    let mut target = lab.start(&format!(
        "env JAVA_HOME={home} java -XXaltjvm=\"$PWD/alt\" -Dsun.java.launcher.is_altjvm=true -XX:-UsePerfData -cp classes Warming"
    ));
    let dump = format!("jcmd {} Compiler.perfmap", target.pid());
    let mut recorder =
        lab.start_recorder(&format!("stallscope record -o r.rawdata -I 100 -d 60 -t 0 -p {}", target.pid()));
    lab.await_samples(100);
    let fix = lab.report("r.rawdata").miss("jit-without-map").unwrap()["fix"].to_string();
    assert!(fix.contains(&dump) && !fix.contains("node"), "{fix}");
    for method in ["early", "late"] {
        wait_until("the method has its name", || {
            lab.sh(&format!("{dump}; sleep 0.3; stallscope export --format folded r.rawdata"))
                .contains(&format!("Warming.{method}"))
        });
        target.release();
    }
    recorder.signal(Signal::INT);
    recorder.finish();
    lab.sh(&format!("rm /tmp/perf-{}.map", target.pid()));
    assert!(lab.report("r.rawdata").unnamed("jit-without-map") < 0.2);
}
