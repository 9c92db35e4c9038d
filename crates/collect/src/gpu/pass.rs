//! Recording frames and the use of GPUs, an interval at a time.

use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use stallscope_gl_channel::{Channel, Settings};
use stallscope_perf::live::now;
use stallscope_recording::{Gpu, Note, PassKind, Writer};
use stallscope_session::{Console, Context, Level, Needs, Pass, Schedule, Spawn, Status};

use super::devices::{DeviceWatch, NO_DEVICE};
use super::layer::Layer;
use super::sources::GpuSources;
use crate::preload::Preload;
use crate::worker::{Stop, Worker};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// An interval ends early with so many frames and readings. The layer's rings fill while it is written, which takes a millisecond.
const FULL_INTERVAL: usize = 10_000;

/// The use of GPUs, and each OpenGL frame of a launched command.
pub struct GpuPass {
    library: &'static [u8],
    settings: Settings,
    sources: Option<GpuSources>,
    /// What the command starts goes on loading the layer from these after the pass has stopped.
    layer_files: Option<Arc<Preload>>,
    channel: Option<Arc<Channel>>,
    worker: Option<Worker<()>>,
}

impl GpuPass {
    /// One that has not been prepared. `library` is the compiled layer.
    pub fn new(library: &'static [u8], settings: Settings) -> Self {
        Self { library, settings, sources: None, layer_files: None, channel: None, worker: None }
    }
}

impl Pass for GpuPass {
    fn needs(&self, _: &Context) -> Needs {
        Needs { kind: PassKind::GPU, schedule: Schedule::Together, locks_memory: false }
    }

    fn prepare(&mut self, context: &Context) -> anyhow::Result<()> {
        let layer = context.program.as_ref().map(|_| Layer::new(self.library, &self.settings)).transpose()?;
        (self.layer_files, self.channel) =
            layer.as_ref().map(|layer| (Arc::clone(&layer.files), Arc::clone(&layer.channel))).unzip();
        let sources = self.sources.insert(GpuSources::start(&context.host, layer));
        if sources.layer.is_none() {
            let text =
                "GL frames are recorded only for a program that stallscope starts: `--gpu -- COMMAND`.";
            context.say(Level::Note, text);
            if sources.devices.is_none() {
                context.say(Level::Warning, &format!("--gpu records nothing, because {NO_DEVICE}."));
            }
        }
        Ok(())
    }

    fn before_exec(&mut self, _: &Context, command: &mut Command, spawn: Spawn<'_>) -> io::Result<Child> {
        self.sources.iter().flat_map(|sources| &sources.layer).for_each(|layer| layer.preload(command));
        spawn(command)
    }

    fn start(&mut self, context: &Context, writer: Writer) -> anyhow::Result<()> {
        let Some(sources) = self.sources.take() else { return Ok(()) };
        writer.begin(sources.since);
        let (interval, console) =
            (context.interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL), context.console);
        self.worker =
            Some(Worker::spawn("gpu", move |stop| record(sources, stop, interval, &writer, console))?);
        Ok(())
    }

    fn status(&self) -> Status {
        let has_failed = self.worker.as_ref().is_some_and(Worker::is_finished);
        Status { is_busy: self.worker.is_some(), has_failed, ..Status::default() }
    }

    fn stop(&mut self, _: &Context) -> anyhow::Result<()> {
        let Some(worker) = self.worker.take() else { return Ok(()) };
        worker.request_stop();
        self.channel.iter().for_each(|channel| channel.wake_reader());
        Ok(worker.stop()?)
    }
}

fn record(mut sources: GpuSources, stop: &Stop, interval: Duration, writer: &Writer, console: &dyn Console) {
    let (mut gpu, mut due, mut is_last) = (Gpu::default(), Instant::now() + interval, false);
    while !is_last {
        let left = due.saturating_duration_since(Instant::now());
        // Each waking interrupts a program that keeps every CPU busy, so the layer says when it is needed.
        sources.layer.as_ref().map_or_else(|| stop.sleep(left), |layer| layer.channel.wait(left));
        is_last = stop.is_requested();
        for problem in sources.drain(&mut gpu) {
            console.say(Level::Warning, &problem);
            writer.write(&Note::Warning(problem));
        }
        gpu.devices.extend(sources.devices.take_if(|_| is_last).into_iter().flat_map(DeviceWatch::finish));
        if is_last || Instant::now() >= due || gpu.frames.len() + gpu.readings.len() >= FULL_INTERVAL {
            due = Instant::now() + interval;
            writer.write(&std::mem::take(&mut gpu));
        }
    }
    writer.end(now());
}
