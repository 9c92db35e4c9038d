//! Frames of OpenGL and Vulkan programs, and the use of whole GPUs.

use serde::{Deserialize, Serialize};
use stallscope_types::{Pid, Tid, Timestamp};

use crate::payload::{Payload, Scope, TimeRange};
use crate::setup::PassKind;
use crate::submit::{Compilation, PassName, Submit};

impl PassKind {
    /// Frames, and the use of GPUs.
    pub const GPU: Self = Self::named("gpu");
}

/// How a program talks to the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Api {
    /// OpenGL or OpenGL ES.
    #[default]
    Gl,
    /// Vulkan.
    Vulkan,
}

/// A GL context that has frames, or a Vulkan device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuContext {
    /// Its number within the pass.
    pub id: u32,
    /// Its process.
    pub pid: Pid,
    /// The API by its name and version, and for GL the window system.
    pub version: String,
    /// The driver's name for the device.
    pub renderer: String,
    /// The names of its counters, at most 64. The first is the GPU's span in nanoseconds.
    pub counters: Vec<String>,
    /// Which of the two it is.
    pub api: Api,
    /// A bit for each counter that is a rate or a level, and so is averaged over time where others are added up.
    pub averaged: u64,
}

/// The CPU's side of a frame. Lengths are in nanoseconds, and each mask has a bit for each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuFrame {
    /// Its context.
    pub context: u32,
    /// Its number there.
    pub number: u64,
    /// The thread that ended it.
    pub tid: Tid,
    /// When the swap before it returned.
    pub start: Timestamp,
    /// From then until its own swap returned.
    pub length: u64,
    /// The part within that swap.
    pub in_swap: u64,
    /// The CPU time of the threads on which its context was current, or which acquired, submitted or presented.
    pub cpu: u64,
    /// The counters that the GPU was asked for.
    pub asked: u64,
    /// Those that gave way to the program's own queries.
    pub yielded: u64,
    /// Those for which too many earlier results were still pending.
    pub dropped: u64,
    /// The time in Vulkan's calls that wait for the display, apart from the present.
    pub in_acquire: u64,
    /// The time for which the presenting thread waited for Vulkan's fences, semaphores and queues.
    pub in_wait: u64,
    /// How many submits it had. Their values add up to its own.
    pub submits: u64,
}

/// A counter's value for a frame of GL. It comes after the frame, often in a later interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuReading {
    /// The context.
    pub context: u32,
    /// The frame's number.
    pub frame: u64,
    /// The counter's index.
    pub counter: u8,
    /// The value.
    pub value: f64,
}

/// Something that is measured for a whole GPU. Shares run from 0 to 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GpuMetric {
    /// The share of time in which anything ran; with engines, that of the busiest.
    Busy,
    /// The share of one class of engines that was in use.
    Engine(String),
    /// The share of time in which the multiprocessors had work.
    SmActive,
    /// The share of their warps that were resident.
    SmOccupancy,
    /// The share of time in which the tensor cores worked.
    TensorActive,
    /// The share of the memory's bandwidth that was used.
    DramBandwidth,
    /// The share of time in which memory was read or written.
    MemoryBusy,
    /// The bytes in use.
    Memory,
    /// The bytes that there are.
    MemoryTotal,
    /// Watts.
    Power,
}

impl GpuMetric {
    /// The name that scripts see.
    pub fn code(&self) -> String {
        let code = match self {
            Self::Engine(name) => return format!("engine_{name}"),
            Self::Busy => "busy",
            Self::SmActive => "sm_active",
            Self::SmOccupancy => "sm_occupancy",
            Self::TensorActive => "tensor_active",
            Self::DramBandwidth => "dram_bandwidth",
            Self::MemoryBusy => "memory_busy",
            Self::Memory => "memory_bytes",
            Self::MemoryTotal => "memory_total_bytes",
            Self::Power => "power_watts",
        };
        code.to_owned()
    }
}

/// One process's part in a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUser {
    /// The process, as the driver numbers it.
    pub pid: Pid,
    /// Its name, if that number is known to mean the same to us.
    pub name: Option<String>,
    /// Its share of the GPU's time.
    pub busy: Option<f64>,
    /// Its bytes of memory.
    pub memory: Option<u64>,
}

/// One GPU over an interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    /// Its PCI address, or else its driver.
    pub id: String,
    /// Its model, or else its driver.
    pub name: String,
    /// `nvml` or `fdinfo`.
    pub source: String,
    /// When the interval began.
    pub from: Timestamp,
    /// When it ended.
    pub to: Timestamp,
    /// What its driver reported.
    pub metrics: Vec<(GpuMetric, f64)>,
    /// Who used it.
    pub users: Vec<GpuUser>,
}

/// What arrived in one interval of a pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// How many contexts were first made current or created, with frames or not; `None` without the layers.
    pub contexts_seen: Option<u64>,
    /// The frames that did not reach the recorder.
    pub lost: u64,
    /// The contexts that are new.
    pub contexts: Vec<GpuContext>,
    /// The frames.
    pub frames: Vec<GpuFrame>,
    /// The readings.
    pub readings: Vec<GpuReading>,
    /// The use of each GPU.
    pub devices: Vec<GpuUse>,
    /// The submits that did not reach the recorder.
    pub lost_submits: u64,
    /// The next names of passes.
    pub names: Vec<PassName>,
    /// The submits that the GPU has finished.
    pub submits: Vec<Submit>,
    /// The calls that created pipelines.
    pub compilations: Vec<Compilation>,
}

/// Version 1 had only GL. Its contexts and its frames ended earlier.
#[derive(Deserialize)]
struct GpuV1 {
    contexts_seen: Option<u64>,
    lost: u64,
    contexts: Vec<(u32, Pid, String, String, Vec<String>)>,
    frames: Vec<(u32, u64, Tid, Timestamp, [u64; 6])>,
    readings: Vec<GpuReading>,
    devices: Vec<GpuUse>,
}

impl Payload for Gpu {
    const KIND: u16 = 15;
    const VERSION: u16 = 2;
    const SCOPE: Scope = Scope::Interval;

    fn upgrade(_: u16, bytes: Vec<u8>) -> Option<Self> {
        let GpuV1 { contexts_seen, lost, contexts, frames, readings, devices } =
            postcard::from_bytes(&bytes).ok()?;
        let context = |(id, pid, version, renderer, counters)| GpuContext {
            id,
            pid,
            version,
            renderer,
            counters,
            ..GpuContext::default()
        };
        let frame = |(context, number, tid, start, [length, in_swap, cpu, asked, yielded, dropped]): (
            _,
            _,
            _,
            _,
            [u64; 6],
        )| {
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
                ..GpuFrame::default()
            }
        };
        let (contexts, frames) =
            (contexts.into_iter().map(context).collect(), frames.into_iter().map(frame).collect());
        Some(Self { contexts_seen, lost, contexts, frames, readings, devices, ..Self::default() })
    }

    fn time_range(&self) -> Option<TimeRange> {
        let readings = self.devices.iter().map(|used| used.to);
        let work = self
            .submits
            .iter()
            .map(|submit| submit.at)
            .chain(self.compilations.iter().map(|call| call.start));
        TimeRange::of(self.frames.iter().map(|frame| frame.start).chain(readings).chain(work))
    }
}
