//! The recorder's end of the GL layer.

use std::io;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stallscope_gl_channel::{
    BYTES, Channel, LIST_VARIABLE, MAX_COUNTERS, Message, Offer, PATH_VARIABLE, Picture, Settings,
};
use stallscope_recording::{GlContext, GlFrame, GlReading, Gpu};
use stallscope_types::{Pid, Tid, Timestamp};

use crate::preload::Preload;

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PROBLEMS: usize = 32;

/// Why the layer cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LayerError {
    /// The settings do not fit.
    #[error(
        "--counters has too many names; a context counts at most {MAX_COUNTERS}, and `NAME*` chooses several"
    )]
    TooManyNames,
    /// The kernel refused.
    #[error("cannot set up the GL layer: {0}; it needs memfd_create, and `ulimit -f` above {least} MiB", least = (BYTES >> 20) + 1)]
    Kernel(#[from] io::Error),
}

/// What a driver can count.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Its name for the device, and its version of GL.
    pub driver: String,
    /// The counters.
    pub offers: Vec<Offer>,
}

/// A layer that programs can be started with.
pub struct Layer {
    pub(super) files: Arc<Preload>,
    pub(super) channel: Arc<Channel>,
    context_of_ring: FxHashMap<usize, u32>,
    contexts: u32,
    problems: Vec<String>,
}

impl Layer {
    /// `library` is the compiled layer.
    pub fn new(library: &[u8], settings: &Settings) -> Result<Self, LayerError> {
        let (files, channel) = Preload::new("gl", library, BYTES, Channel::map)?;
        if !channel.set_settings(settings) {
            return Err(LayerError::TooManyNames);
        }
        Ok(Self {
            files: Arc::new(files),
            channel: Arc::new(channel),
            context_of_ring: FxHashMap::default(),
            contexts: 0,
            problems: Vec::new(),
        })
    }

    /// Makes `command`, and all that it starts, load the layer before any other preloaded library.
    pub fn preload(&self, command: &mut Command) {
        self.files.add_to(command, PATH_VARIABLE);
    }

    /// Replaces the HUD's picture.
    pub fn show(&self, picture: &Picture) {
        self.channel.show(picture);
    }

    /// Adds what has arrived to `gpu`, and returns the new problems. Call it often, or whenever the channel wakes its reader.
    pub fn drain(&mut self, gpu: &mut Gpu) -> Vec<String> {
        let mut problems = Vec::new();
        let is_intact =
            self.channel.receive(|ring, message| match (message, self.context_of_ring.get(&ring).copied()) {
                (Message::Context { pid, api, renderer, mut counters }, _) => {
                    counters.truncate(MAX_COUNTERS);
                    self.context_of_ring.insert(ring, self.contexts);
                    gpu.contexts.push(GlContext {
                        id: self.contexts,
                        pid: Pid(pid as u32),
                        api,
                        renderer,
                        counters,
                    });
                    self.contexts = self.contexts.wrapping_add(1);
                }
                (Message::Frame(frame), Some(context)) => gpu.frames.push(GlFrame {
                    context,
                    number: frame.number,
                    tid: Tid(frame.tid as u32),
                    start: Timestamp(frame.start),
                    length: frame.end.saturating_sub(frame.start),
                    in_swap: frame.end.saturating_sub(frame.swap),
                    cpu: frame.cpu,
                    asked: frame.asked,
                    yielded: frame.yielded,
                    dropped: frame.dropped,
                }),
                (Message::Reading { frame, counter, value }, Some(context)) if value.is_finite() => {
                    gpu.readings.push(GlReading { context, frame, counter: counter as u8, value });
                }
                (Message::Problem(text), _) => problems.push(text),
                _ => {}
            });
        problems.extend(
            (!is_intact)
                .then(|| "The program wrote over the GL layer's memory, so frames are missing.".to_owned()),
        );
        let (contexts, lost) = self.channel.take_counts();
        gpu.contexts_seen = Some(gpu.contexts_seen.unwrap_or(0).saturating_add(contexts));
        gpu.lost = gpu.lost.saturating_add(lost);
        problems.retain(|problem| {
            let is_new = self.problems.len() < MAX_PROBLEMS && !self.problems.contains(problem);
            self.problems.extend(is_new.then(|| problem.clone()));
            is_new
        });
        problems
    }

    /// What the default driver can count, or why that is not known and the fix. The driver runs in
    /// another process, where it cannot harm us.
    pub fn catalog(library: &[u8]) -> Result<Catalog, String> {
        let layer = Self::new(library, &Settings::default()).map_err(|error| error.to_string())?;
        let mut command = Command::new("/bin/sh");
        layer.preload(
            command.args(["-c", ":"]).env(LIST_VARIABLE, "1").stdout(Stdio::null()).stderr(Stdio::null()),
        );
        let mut child = command
            .spawn()
            .map_err(|error| format!("cannot run /bin/sh, in which the driver is asked: {error}"))?;
        let (mut catalog, mut problem, started) = (Catalog::default(), None, Instant::now());
        let status = loop {
            let status = child.try_wait().map_err(|error| error.to_string())?;
            layer.channel.receive(|_, message| match message {
                Message::Context { api, renderer, .. } => catalog.driver = format!("{renderer}, {api}"),
                Message::Offer(offer) => catalog.offers.push(offer),
                Message::Problem(text) => problem = Some(text),
                _ => {}
            });
            match status {
                Some(status) => break status,
                None if started.elapsed() > LIST_TIMEOUT => _ = child.kill(),
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        };
        match problem {
            Some(problem) => Err(problem),
            None if !status.success() => {
                Err(format!("the GL driver failed or hung ({status}); check it with `eglinfo`"))
            }
            None if catalog.driver.is_empty() => {
                Err("the GL layer was not loaded; it needs glibc, and /proc".to_owned())
            }
            None => Ok(catalog),
        }
    }
}
