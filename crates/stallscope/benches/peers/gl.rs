//! What the GL layer costs a program. Both sides are recorded at 1 Hz, so that only the layer differs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::{Bench, Target, median};

const FRAMES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/frames.c");
const SCENES: &str = "-b build:nframes=40 -b texture:nframes=40 -b shading:nframes=40 -b bump:nframes=40";

impl Bench<'_> {
    /// Pairs of what `measure` makes of a command's output without the layer and with it, in changing order.
    fn with_and_without(
        &self,
        pairs: usize,
        command: &str,
        measure: impl Fn(&str) -> Option<f64>,
    ) -> Result<Vec<[f64; 2]>> {
        let once = |side: usize| {
            let _ = std::fs::remove_file(self.directory.join("gl.rawdata"));
            self.run(&format!(
                "stallscope record -f 1 -o gl.rawdata {} {command}",
                ["--", "--gpu --"][side]
            ))?;
            measure(&self.output()?).with_context(|| format!("`{command}` printed no time"))
        };
        let pair = |index: usize| {
            let mut both = [once(index % 2)?, once(1 - index % 2)?];
            both.rotate_left(index % 2);
            Ok(both)
        };
        (0..pairs).map(pair).collect()
    }

    pub(super) fn gl(&mut self) -> Result<()> {
        self.run(&format!("cc -O2 -D_GNU_SOURCE -pthread {FRAMES} -o frames -lEGL -lGL"))?;
        let costs = self.with_and_without(21, "env LP_NUM_THREADS=0 ./frames cost", |out| {
            out.lines().next()?.parse().ok()
        })?;
        let added = median(costs.iter().map(|[without, with]| (with - without) / 1000.0).collect());
        self.row("CPU of the GL layer a frame, against 50 µs", "µs", added, 50.0, 1.0)?;

        let server = self
            .command("Xvfb -displayfd 1 -nolisten tcp -noreset -screen 0 1024x768x24")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let (mut server, mut display) = (Target(server.context("cannot run Xvfb")?), String::new());
        BufReader::new(server.0.stdout.take().context("Xvfb has no output")?).read_line(&mut display)?;
        let frame_time = |out: &str| {
            let times: Vec<f64> =
                out.split("FrameTime: ").filter_map(|rest| rest.split(' ').next()?.parse().ok()).collect();
            (!times.is_empty()).then(|| times.iter().sum::<f64>() / times.len() as f64)
        };
        let times = self.with_and_without(
            41,
            &format!("env DISPLAY=:{} glmark2 {SCENES}", display.trim()),
            frame_time,
        )?;
        let without = median(times.iter().map(|pair| pair[0]).collect());
        let mut ratios: Vec<f64> = times.iter().map(|[without, with]| with / without).collect();
        ratios.sort_by(f64::total_cmp);
        self.row(
            "glmark2's frame time, against no layer",
            "ms",
            without * median(ratios.clone()),
            without,
            1.0 / 1.02,
        )?;
        self.remark(&format!(
            "the middle half of the pairs: {:.3} to {:.3} times",
            ratios[ratios.len() / 4],
            ratios[3 * ratios.len() / 4]
        ))
    }
}
