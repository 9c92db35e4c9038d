//! Writing frames and the use of GPUs to a recording, as a pass beside the sampling.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::{Gpu, Note, Writer};
use stallscope_types::Timestamp;

use super::{DeviceWatch, Layer, READING_PERIOD};
use crate::SidePass;
use crate::sampling::SamplingError;
use crate::setup::setup;

const SHORTEST_STRETCH: Duration = Duration::from_millis(10);
const LONGEST_STRETCH: Duration = Duration::from_secs(1);
/// A stretch ends early with so many frames and readings. The lanes fill while it is written, which takes a millisecond.
const FULL_STRETCH: usize = 10_000;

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
        let length = interval.clamp(SHORTEST_STRETCH, LONGEST_STRETCH);
        let channel = self.layer.as_ref().map(|layer| Arc::clone(&layer.channel));
        let (mut stretch, mut due) = (empty.clone(), Instant::now() + length);
        let mut step = move |is_last: bool| -> io::Result<()> {
            // Each waking interrupts a program that keeps every CPU busy, so the layer says when it is needed.
            if let Some(layer) = self.layer.as_ref().filter(|_| !is_last) {
                layer.channel.wait(due.saturating_duration_since(Instant::now()));
            }
            for problem in self.drain(&mut stretch) {
                warn(&problem);
                writer.note(&Note::Warning(problem))?;
            }
            stretch
                .devices
                .extend(self.devices.take_if(|_| is_last).into_iter().flat_map(DeviceWatch::finish));
            if is_last
                || Instant::now() >= due
                || stretch.frames.len() + stretch.readings.len() >= FULL_STRETCH
            {
                due = Instant::now() + length;
                if stretch != empty {
                    writer.gpu(&std::mem::replace(&mut stretch, empty.clone()))?;
                }
            }
            if is_last { writer.end(now()) } else { Ok(()) }
        };
        let pause = if channel.is_some() { Duration::ZERO } else { length };
        let pass = SidePass::start("gpu", pause, move |is_last| step(is_last).map_err(SamplingError::Write))?;
        Ok(pass.woken_by(move || channel.iter().for_each(|channel| channel.wake_reader())))
    }
}
