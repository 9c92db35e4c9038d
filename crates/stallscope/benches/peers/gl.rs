//! What the GL layer costs a program. Both sides are recorded at 1 Hz, so that only the layer differs.
//!
//! Other work on the machine only ever adds time, and far more of it than the layer does. So each side
//! is the mean of its fastest third, and a second side without the layer shows how exact that is.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::{Bench, Target};

const FRAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/frames.c");
/// Each scene has a new context, whose start costs about a millisecond more with the layer. Over a few dozen frames
/// that alone would reach the goal.
const SCENES: &str = "-b build:nframes=200 -b texture:nframes=200 -b shading:nframes=200 -b bump:nframes=200";

impl Bench {
    /// What `measure` makes of a command's output: without the layer, with it, and without it again. Each of the times
    /// that it gives is judged by itself, and those are then averaged.
    fn with_and_without(
        &self,
        rounds: usize,
        command: &str,
        measure: impl Fn(&str) -> Vec<f64>,
    ) -> Result<[f64; 3]> {
        let mut sides = [const { Vec::<Vec<f64>>::new() }; 3];
        for side in (0..3 * rounds).map(|run| (run + run / 3) % 3) {
            let _ = std::fs::remove_file(self.directory.join("gl.rawdata"));
            self.run(&format!(
                "stallscope record -f 1 -o gl.rawdata {} {command}",
                if side == 1 { "--gpu --" } else { "--" }
            ))?;
            sides[side].push(
                Some(measure(&self.output()?))
                    .filter(|times| !times.is_empty())
                    .with_context(|| format!("`{command}` printed no time"))?,
            );
        }
        Ok(sides.map(|runs| {
            let fastest = |index: usize| {
                let mut times: Vec<f64> = runs.iter().map(|run| run[index]).collect();
                times.sort_by(f64::total_cmp);
                times[..rounds / 3].iter().sum::<f64>() / (rounds / 3) as f64
            };
            (0..runs[0].len()).map(fastest).sum::<f64>() / runs[0].len() as f64
        }))
    }

    pub(super) fn gl(&mut self) -> Result<()> {
        self.run(&format!("cc -O2 -D_GNU_SOURCE -pthread {FRAMES} -o frames -lEGL -lGL"))?;
        let [without, with, _] = self.with_and_without(15, "env LP_NUM_THREADS=0 ./frames cost", |out| {
            out.lines().filter_map(|line| line.parse().ok()).collect()
        })?;
        self.row("CPU of the GL layer a frame, against 50 µs", "µs", (with - without) / 1000.0, 50.0, 1.0)?;

        let server = self
            .command("Xvfb -displayfd 1 -nolisten tcp -noreset -screen 0 1024x768x24")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let (mut server, mut display) = (Target(server.context("cannot run Xvfb")?), String::new());
        BufReader::new(server.0.stdout.take().context("Xvfb has no output")?).read_line(&mut display)?;
        let frame_times = |out: &str| {
            out.split("FrameTime: ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect()
        };
        let [without, with, again] = self.with_and_without(
            60,
            &format!("env DISPLAY=:{} glmark2 {SCENES}", display.trim()),
            frame_times,
        )?;
        self.row(
            "glmark2's frame time, against no layer",
            "ms",
            with,
            f64::midpoint(without, again),
            1.0 / 1.02,
        )?;
        self.remark(&format!("the two sides without it: {without:.3} and {again:.3} ms"))
    }
}
