//! The aarch64 build on a real arm64 kernel under QEMU, whose PMU has the interface of a real one.
//! Its cycles are a clock and its stall counters stay at zero, so no figure here says anything of speed.

mod counters;
mod passes;
mod runtimes;
mod sources;
mod stacks;

use crate::support::Lab;

fn build(lab: &Lab, name: &str, flags: &str) {
    lab.build_with("aarch64-linux-gnu-gcc", &format!("{name}.c"), name, flags);
}

/// Runs `script` in the guest, in the lab's directory. With `LAB_ICOUNT=1` the PMU counts instructions.
fn in_guest(lab: &Lab, settings: &str, script: &str) -> (String, String) {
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
