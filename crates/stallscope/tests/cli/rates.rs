//! Sampling a program that keeps to the clock.

use std::ops::RangeInclusive;

use crate::support::{Lab, assert_near, repeat_after_steal};

/// Records a loop of `hertz` for 2 s. Returns by how much the share of its step is off, and the mean rate.
/// Samples can fall due for at least the time that the loop was seen to run, and at most its wall time. Its CPU time is
/// no bound: that leaves out steal time, in which the timer runs on.
fn measure(lab: &Lab, flags: &str, hertz: u32) -> (f64, RangeInclusive<f64>) {
    let out = lab
        .sh(&format!("rm -f r.rawdata; stallscope record -o r.rawdata {flags} -- ./periodic 2000 {hertz}"));
    let [in_step, cpu, running, wall] =
        [0, 1, 2, 3].map(|word| out.split_whitespace().nth(word).unwrap().parse::<f64>().unwrap());
    let report = lab.report("r.rawdata");
    let per_second = |nanoseconds: f64| report.samples_with("main") / nanoseconds * 1e9;
    (report.share_with("main;step") - in_step / cpu, per_second(wall)..=per_second(running))
}

/// By what share `asked` lies outside `rate`.
fn drift(rate: &RangeInclusive<f64>, asked: f64) -> f64 {
    (rate.start() / asked - 1.0).max(1.0 - rate.end() / asked).max(0.0)
}

fn lab() -> Lab {
    let lab = Lab::new().alone();
    lab.build("periodic.c", "periodic", "");
    lab
}

#[test]
fn a_loop_at_the_sampling_rate_gets_its_share_and_the_mean_rate_is_the_one_asked_for() {
    needs!("sampling");
    repeat_after_steal(|| {
        let lab = lab();
        for (flags, hertz) in [("", 1000), ("-f 4000", 4000)] {
            let (error, rate) = measure(&lab, flags, hertz);
            assert_near(error, 0.0, 0.04);
            assert!(drift(&rate, hertz.into()) <= 0.02, "{rate:?} for {hertz}");
        }
    });
}

#[test]
#[ignore = "scripts/matrices runs it"]
fn common_loops_get_their_share_in_ten_of_ten_runs() {
    needs!("sampling");
    let lab = lab();
    let cells = [("", 1000.0), ("-f 4000", 4000.0)].into_iter().flat_map(|(flags, asked)| {
        [100, 250, 500, 1000, 2000, 4000].map(|hertz| {
            let runs = [(); 10].map(|()| measure(&lab, flags, hertz));
            let error = runs.iter().map(|(error, _)| error.abs()).fold(0.0, f64::max);
            let drift = runs.iter().map(|(_, rate)| drift(rate, asked)).fold(0.0, f64::max);
            let (points, percent) = (100.0 * error, 100.0 * drift);
            (
                error <= 0.04 && drift <= 0.02,
                format!("{hertz} Hz at {asked}: {points:.1} points, rate {percent:.1}% off"),
            )
        })
    });
    let (passes, rows): (Vec<bool>, Vec<String>) = cells.unzip();
    crate::support::tell(&rows.join("\n"));
    assert!(!passes.contains(&false));
}
