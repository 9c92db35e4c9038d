//! Go, Python and Java on aarch64.

use super::{build, in_guest};
use crate::java::{assert_java_shares, build_shares};
use crate::python::assert_python_shares;
use crate::stacks::assert_only_forks_have_callers;
use crate::support::{Lab, needs};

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

/// The workloads are stopped while the recorder starts and ends, which under emulation takes long enough alone.
///
/// Under emulation, a stack of 500 Python frames is sampled only one time in about 40, and descending that deep takes a
/// millisecond. So Python runs for longer than Java, and in units beside which the descent is small.
#[test]
#[ignore = "scripts/test-arm64 runs it"]
fn a_jvm_and_a_python_have_their_shares_and_lines() {
    let lab = Lab::new();
    build_shares(&lab, "aarch64-linux-gnu-gcc");
    let script = "UNIT=0.02 python3.11 -S shares.py > python & python=$!
        /usr/lib/jvm/java-17-openjdk-arm64/bin/java -Xrs -Dunit=400000 -cp classes Shares /work/libcalls.so > java & java=$!
        until [ -s python ] && [ -s java ]; do sleep 0.2; done
        kill -STOP $python $java
        ./stallscope record --no-topdown -t 0 -d 10 -o r.rawdata -p $python,$java 2> errors & recorder=$!
        until grep -qs Recording errors; do sleep 0.2; done
        kill -CONT $python $java; sleep 3; kill -STOP $java; sleep 7.2; kill -STOP $python; wait $recorder";
    lab.sh("cp \"$W/shares.py\" .");
    in_guest(&lab, "LAB_ICOUNT=1 LAB_PACKAGES='python3.11 openjdk-17-jre-headless'", script);
    assert_python_shares(&lab);
    assert_java_shares(&lab);
}
