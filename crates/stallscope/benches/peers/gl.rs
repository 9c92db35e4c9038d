//! What the GL layer costs a program. Every side is recorded at 1 Hz, so that only `--gpu` differs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Bench, Target};

/// Without the layer, with it, and without it again to show the noise.
const SIDES: [&str; 3] = ["--", "--gpu --", "--"];
/// The machine's speed drifts by far more than the layer costs, but little within a few turns.
const TURN: Duration = Duration::from_millis(30);
/// Each side has each display equally often. Two sides that are alike can differ by 2% in one round.
const ROUNDS: usize = 3 * SIDES.len();

/// A glmark2 that runs only in its turns.
struct Player {
    recorder: Target,
    out: String,
    played: Duration,
}

impl Player {
    fn signal(&self, signal: Signal) {
        // It fails only once the group has ended.
        let _ = kill_process_group(Pid::from_child(&self.recorder.0), signal);
    }

    /// Returns whether it wants another turn.
    fn play(&mut self) -> Result<bool> {
        let started = Instant::now();
        self.signal(Signal::CONT);
        std::thread::sleep(TURN);
        self.signal(Signal::STOP);
        self.played += started.elapsed();
        let status = self.recorder.0.try_wait()?;
        ensure!(status.is_none_or(|status| status.success()), "the recording of glmark2 failed");
        Ok(status.is_none())
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Other work only ever adds time, so a side is the mean of its fastest third.
pub(super) fn undisturbed(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    mean(&times[..times.len() / 3])
}

impl Bench {
    fn gl_command(&self, name: &str, side: &str, program: &str) -> String {
        let _ = fs::remove_file(self.directory.join(format!("{name}.rawdata")));
        format!("stallscope record -f 1 -o {name}.rawdata {side} env {program}")
    }

    /// The nanoseconds that the layer adds to a small frame.
    fn cost_of_a_frame(&self) -> Result<f64> {
        self.compile("frames.c", "-o frames -lEGL -lGL")?;
        let mut sides = [const { Vec::<f64>::new() }; 2];
        for side in (0..30).map(|run| run % 2) {
            self.run(&self.gl_command("gl", SIDES[side], "LP_NUM_THREADS=0 ./frames cost"))?;
            let time = self.output()?.lines().find_map(|line| line.parse().ok());
            sides[side].push(time.context("the frames printed no time")?);
        }
        let [without, with] = sides.map(undisturbed);
        Ok(with - without)
    }

    pub(super) fn x_server(&self) -> Result<(Target, String)> {
        let server = self
            .command("Xvfb -displayfd 1 -nolisten tcp -noreset -screen 0 1024x768x24")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let (mut server, mut display) = (Target(server.context("cannot run Xvfb")?), String::new());
        BufReader::new(server.0.stdout.take().context("Xvfb has no output")?).read_line(&mut display)?;
        Ok((server, format!("DISPLAY=:{}", display.trim())))
    }

    /// The milliseconds of each side's mean frame, over all of glmark2's scenes. Each has a display to
    /// itself, since a window that is covered costs less.
    fn glmark2_in_turns(&self, displays: &[(Target, String)]) -> Result<Vec<f64>> {
        let mut players = Vec::new();
        for (index, (side, (_, display))) in SIDES.iter().zip(displays).enumerate() {
            let out = format!("side{index}");
            let mut command =
                self.command(&self.gl_command(&out, side, &format!("{display} glmark2 -b :duration=4")));
            command.stdout(File::create(self.directory.join(&out))?).stderr(Stdio::null());
            let recorder = Target(command.process_group(0).spawn()?);
            players.push(Player { recorder, out, played: Duration::ZERO });
        }
        players.iter().for_each(|player| player.signal(Signal::STOP));
        let mut goes_on = true;
        while std::mem::take(&mut goes_on) {
            for player in &mut players {
                goes_on |= player.play()?;
            }
        }
        let whole: Duration = players.iter().map(|player| player.played).sum();
        let frame = |player: &Player| {
            let out = fs::read_to_string(self.directory.join(&player.out))?;
            let times =
                out.split("FrameTime: ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok());
            let rates: Vec<f64> = times.map(f64::recip).collect();
            ensure!(out.contains("glmark2 Score") && !rates.is_empty(), "glmark2 did not finish:\n{out}");
            // The scenes are equally long, and glmark2's clock runs on during the others' turns.
            Ok(player.played.div_duration_f64(whole) / mean(&rates))
        };
        players.iter().map(frame).collect()
    }

    pub(super) fn gl(&mut self) -> Result<()> {
        let cost = self.cost_of_a_frame()?;
        self.row("CPU of the GL layer a frame, against 50 µs", "µs", cost / 1000.0, 50.0, 1.0)?;

        let mut displays = [self.x_server()?, self.x_server()?, self.x_server()?];
        // This fills Mesa's cache of shaders.
        for (side, (_, display)) in SIDES.iter().zip(&displays) {
            self.run(&self.gl_command("gl", side, &format!("{display} glmark2 -b :nframes=3")))?;
        }
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(self.glmark2_in_turns(&displays)?);
            displays.rotate_left(1);
        }
        let [without, with, again] =
            [0, 1, 2].map(|side| mean(&rounds.iter().map(|round| round[side]).collect::<Vec<_>>()));
        let without = without.midpoint(again);
        self.remark(&format!(
            "glmark2's frame: {with:.3} ms with the layer, {without:.3} without, {:.3} times",
            with / without
        ))?;
        self.remark(&format!("without, with and without, in each round: {rounds:.3?}"))
    }
}
