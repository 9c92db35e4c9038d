//! The recorder's end of the GL and Vulkan layers, which share one channel.

use std::io;
use std::process::Command;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_gpu_channel::{
    self as channel, BYTES, Channel, MAX_COUNTERS, Message, PATH_VARIABLE, Picture, Settings,
};
use stallscope_recording::{
    Absence, Api, Compilation, Gpu, GpuContext, GpuFrame, GpuReading, GpuWork, PassName, Submit, TimedPass,
};
use stallscope_types::{Pid, Tid, Timestamp};

use super::manifest::Manifest;
use crate::preload::Preload;

const MAX_PROBLEMS: usize = 32;

/// The compiled layers.
#[derive(Clone, Copy)]
pub struct Libraries {
    /// The one that is preloaded.
    pub gl: &'static [u8],
    /// The one that the Vulkan loader loads.
    pub vulkan: &'static [u8],
}

/// Why the layers cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    /// The settings do not fit.
    #[error(
        "--counters has too many names; a context counts at most {MAX_COUNTERS}, and `NAME*` chooses several"
    )]
    TooManyNames,
    /// The kernel refused.
    #[error("cannot set up the GPU layers: {0}; they need memfd_create, and `ulimit -f` above {least} MiB", least = (BYTES >> 20) + 1)]
    Kernel(#[from] io::Error),
}

/// What programs load the layers from.
pub(super) struct LayerFiles {
    gl: Preload,
    vulkan: Option<Manifest>,
}

/// Layers that programs can be started with.
pub struct Layers {
    pub(super) files: Arc<LayerFiles>,
    pub(super) channel: Arc<Channel>,
    context_of_ring: FxHashMap<usize, u32>,
    contexts: u32,
    /// Those that have been returned, and those that have yet to be.
    told_problems: Vec<String>,
    problems: Vec<String>,
}

fn context(id: u32, context: channel::Context) -> GpuContext {
    let channel::Context { pid, api, version, renderer, mut counters, averaged } = context;
    counters.truncate(MAX_COUNTERS);
    let api = if api == channel::Api::Gl { Api::Gl } else { Api::Vulkan };
    GpuContext { id, pid: Pid(pid as u32), version, renderer, counters, api, averaged }
}

fn frame(context: u32, frame: channel::Frame) -> GpuFrame {
    let channel::Frame {
        number,
        tid,
        start,
        swap,
        end,
        cpu,
        in_acquire,
        in_wait,
        submits,
        asked,
        yielded,
        dropped,
    } = frame;
    let (length, in_swap) = (end.saturating_sub(start), end.saturating_sub(swap));
    let (tid, start) = (Tid(tid as u32), Timestamp(start));
    GpuFrame {
        context,
        number,
        tid,
        start,
        length,
        in_swap,
        cpu,
        asked,
        yielded,
        dropped,
        in_acquire,
        in_wait,
        submits,
    }
}

fn pass_name(context: u32, channel::PassName { work, label, detail }: channel::PassName) -> PassName {
    let work = match work {
        channel::Work::Render => GpuWork::Render,
        channel::Work::Dispatch => GpuWork::Dispatch,
        channel::Work::Rays => GpuWork::Rays,
        channel::Work::Secondary => GpuWork::Secondary,
    };
    PassName { context, work, label, detail }
}

fn submit(context: u32, submit: channel::Submit) -> Submit {
    let channel::Submit { frame, queue, tid, at, start, values, passes, untimed } = submit;
    let value = |value: Result<f64, channel::Absence>| match value {
        Ok(value) if value.is_finite() => Ok(value),
        Ok(_) | Err(channel::Absence::Pending) => Err(Absence::Pending),
        Err(channel::Absence::Dropped) => Err(Absence::Dropped),
        Err(channel::Absence::Uncountable) => Err(Absence::Uncountable),
        Err(channel::Absence::Yielded) => Err(Absence::Yielded),
    };
    let pass = |channel::TimedPass { name, offset, length }| TimedPass { name: name as u32, offset, length };
    let (values, passes) = (values.into_iter().map(value).collect(), passes.into_iter().map(pass).collect());
    Submit {
        context,
        frame,
        queue,
        tid: Tid(tid as u32),
        at: Timestamp(at),
        start: Timestamp(start),
        values,
        passes,
        untimed,
    }
}

/// Adds a `message` that belongs to `context`.
fn add(gpu: &mut Gpu, context: u32, message: Message) {
    match message {
        Message::Frame(sent) => gpu.frames.push(frame(context, sent)),
        Message::Reading { frame, counter, value } if value.is_finite() => {
            gpu.readings.push(GpuReading { context, frame, counter: counter as u8, value });
        }
        Message::PassName(sent) => gpu.names.push(pass_name(context, sent)),
        Message::Submit(sent) => gpu.submits.push(submit(context, sent)),
        Message::Compilation(channel::Compilation { tid, start, end, pipelines }) => {
            let length = end.saturating_sub(start);
            gpu.compilations.push(Compilation {
                context,
                tid: Tid(tid as u32),
                start: Timestamp(start),
                length,
                pipelines,
            });
        }
        _ => {}
    }
}

impl Layers {
    /// Without a temporary folder there is only the GL layer, and the first [problem](Self::drain) says so.
    pub fn new(libraries: Libraries, settings: &Settings) -> Result<Self, LayerError> {
        let (gl, channel) = Preload::new("gl", libraries.gl, BYTES, Channel::map)?;
        if !channel.set_settings(settings) {
            return Err(LayerError::TooManyNames);
        }
        let vulkan = Manifest::new(libraries.vulkan);
        let problem = vulkan.as_ref().err().map(|error| {
            format!("Vulkan is not seen, because its layer needs /bin/sh and a temporary folder: {error}. Set TMPDIR to one that you can write.")
        });
        Ok(Self {
            files: Arc::new(LayerFiles { gl, vulkan: vulkan.ok() }),
            channel: Arc::new(channel),
            context_of_ring: FxHashMap::default(),
            contexts: 0,
            told_problems: Vec::new(),
            problems: Vec::from_iter(problem),
        })
    }

    /// Makes `command`, and all that it starts, load the layers.
    pub fn add_to(&self, command: &mut Command) {
        self.files.gl.add_to(command, PATH_VARIABLE);
        self.files.vulkan.iter().for_each(|manifest| manifest.add_to(command));
    }

    /// Replaces the HUD's picture.
    pub fn show(&self, picture: &Picture) {
        self.channel.show(picture);
    }

    /// Adds what has arrived to `gpu`, and returns the new problems. Call it often, or whenever the channel wakes its reader.
    pub fn drain(&mut self, gpu: &mut Gpu) -> Vec<String> {
        let mut problems = std::mem::take(&mut self.problems);
        let is_intact =
            self.channel.receive(|ring, message| match (message, self.context_of_ring.get(&ring)) {
                (Message::Context(sent), _) => {
                    self.context_of_ring.insert(ring, self.contexts);
                    gpu.contexts.push(context(self.contexts, sent));
                    self.contexts = self.contexts.wrapping_add(1);
                }
                (Message::Problem(text), _) => problems.push(text),
                (message, Some(context)) => add(gpu, *context, message),
                (_, None) => {}
            });
        problems.extend(
            (!is_intact)
                .then(|| "The program wrote over the layers' memory, so frames are missing.".to_owned()),
        );
        let [contexts, lost, lost_submits] = self.channel.take_counts();
        gpu.contexts_seen = Some(gpu.contexts_seen.unwrap_or(0).saturating_add(contexts));
        (gpu.lost, gpu.lost_submits) =
            (gpu.lost.saturating_add(lost), gpu.lost_submits.saturating_add(lost_submits));
        problems.retain(|problem| {
            let is_new = self.told_problems.len() < MAX_PROBLEMS && !self.told_problems.contains(problem);
            self.told_problems.extend(is_new.then(|| problem.clone()));
            is_new
        });
        problems
    }
}
