//! Writing frames and the use of GPUs to a recording, as a pass beside the sampling.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::{Gpu, Note, Writer};
use stallscope_types::Timestamp;

use super::{DeviceWatch, Layer, READING_PERIOD};
use crate::SidePass;
use crate::sampling::SamplingError;
use crate::setup::setup;

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A lane holds ten times as many.
const FRAMES_OF_A_PAUSE: u32 = 120;
const LONGEST_STRETCH: Duration = Duration::from_secs(1);

/// Each drain interrupts a program that keeps every CPU busy, so slow frames are drained seldom. While
/// there are none, nothing tells how fast they will come.
fn next_pause(last: Duration, frames: usize) -> Duration {
    let enough = (last * FRAMES_OF_A_PAUSE).checked_div(frames.try_into().unwrap_or(u32::MAX));
    enough.unwrap_or_default().min(2 * last).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Where the data about GPUs comes from.
pub struct GpuSources {
    /// The layer, if a command is launched.
    pub layer: Option<Layer>,
    /// The machine's GPUs, if it has any.
    pub devices: Option<DeviceWatch>,
    since: Timestamp,
}

impl GpuSources {
    /// Starts reading the machine's GPUs.
    pub fn start(host: &Host, layer: Option<Layer>) -> Self {
        Self { layer, devices: DeviceWatch::start(host, READING_PERIOD), since: now() }
    }

    /// Adds what has arrived to `gpu`, and returns the new problems.
    pub fn drain(&mut self, gpu: &mut Gpu) -> Vec<String> {
        gpu.devices.extend(self.devices.iter().flat_map(DeviceWatch::take));
        self.layer.as_mut().map(|layer| layer.drain(gpu)).unwrap_or_default()
    }

    /// Appends a stretch to `writer` about every `interval`, and passes each problem to `warn` as well.
    pub fn record(
        mut self,
        host: &Host,
        mut writer: Writer<File>,
        target: String,
        interval: Duration,
        warn: fn(&str),
    ) -> Result<SidePass, SamplingError> {
        // An empty stretch comes first, so that the pass is known for what it is wherever the file ends.
        let empty = Gpu { contexts_seen: self.layer.as_ref().map(|_| 0), ..Gpu::default() };
        writer
            .gpu(&empty)
            .and_then(|()| writer.begin(&setup(host, target, self.since)))
            .map_err(SamplingError::Write)?;
        let (mut stretch, mut written, mut pause) = (empty.clone(), Instant::now(), SHORTEST_PAUSE);
        let mut step = move |is_last: bool| -> io::Result<Duration> {
            let before = stretch.frames.len();
            for problem in self.drain(&mut stretch) {
                warn(&problem);
                writer.note(&Note::Warning(problem))?;
            }
            pause = match self.layer {
                Some(_) => next_pause(pause, stretch.frames.len() - before),
                None => LONGEST_PAUSE,
            };
            stretch
                .devices
                .extend(self.devices.take_if(|_| is_last).into_iter().flat_map(DeviceWatch::finish));
            if stretch != empty && (is_last || written.elapsed() >= interval.min(LONGEST_STRETCH)) {
                written = Instant::now();
                writer.gpu(&std::mem::replace(&mut stretch, empty.clone()))?;
            }
            if is_last {
                writer.end(now())?;
            }
            Ok(pause)
        };
        Ok(SidePass::paced("gpu", SHORTEST_PAUSE, move |is_last| {
            step(is_last).map_err(SamplingError::Write)
        })?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drains_slow_down_for_slow_frames_and_hurry_for_fast_ones_or_none() {
        let next = |last, frames| next_pause(Duration::from_millis(last), frames).as_millis();
        assert_eq!([next(10, 1), next(80, 5), next(100, 120)], [20, 100, 100]);
        assert_eq!([next(100, 400), next(100, 5000), next(100, 0)], [30, 10, 10]);
    }
}
