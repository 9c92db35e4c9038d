//! The kernel follows frame pointers with every sample, however long they have been of no use.

use crate::support::{Lab, assert_near};

const MILLISECONDS: f64 = 800.0;

#[test]
fn a_stack_beyond_the_copy_is_whole_after_a_long_run_in_code_without_frame_pointers() {
    needs!("sampling");
    let lab = Lab::new();
    lab.build("phases.c", "phases", "-fno-omit-frame-pointer");
    for options in ["", "--frame-pointers"] {
        let report = lab.record(&format!("-f 4000 {options} -- ./phases {MILLISECONDS}"));
        assert!(report.samples_with("before") > 2000.0, "{}", report.folded);
        assert_near(report.samples_with("main;deep"), 4.0 * MILLISECONDS, MILLISECONDS);
        assert_eq!(report.samples_with("[incomplete: stack-too-deep]"), 0.0, "{}", report.folded);
    }
}
