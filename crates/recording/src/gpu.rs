//! Frames of OpenGL programs, and the use of whole GPUs.

use serde::{Deserialize, Serialize};
use stallscope_types::{Pid, Tid, Timestamp};

use crate::payload::{Payload, Scope, TimeRange};
use crate::setup::PassKind;

impl PassKind {
    /// Frames, and the use of GPUs.
    pub const GPU: Self = Self::named("gpu");
}

/// A GL context that has frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlContext {
    /// Its number within the pass.
    pub id: u32,
    /// Its process.
    pub pid: Pid,
    /// The window system and the version of GL.
    pub api: String,
    /// The driver's name for the device.
    pub renderer: String,
    /// The names of its counters, at most 64. The first is the GPU's span in nanoseconds.
    pub counters: Vec<String>,
}

/// The CPU's side of a frame. Lengths are in nanoseconds, and each mask has a bit for each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlFrame {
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
    /// The CPU time of the threads on which its context was current.
    pub cpu: u64,
    /// The counters that the GPU was asked for.
    pub asked: u64,
    /// Those that gave way to the program's own queries.
    pub yielded: u64,
    /// Those for which too many earlier results were still pending.
    pub dropped: u64,
}

/// A counter's value for a frame. It comes after the frame, often in a later interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GlReading {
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
    /// How many contexts were first made current, with frames or not; `None` without the GL layer.
    pub contexts_seen: Option<u64>,
    /// The frames that did not reach the recorder.
    pub lost: u64,
    /// The contexts that had their first frame.
    pub contexts: Vec<GlContext>,
    /// The frames.
    pub frames: Vec<GlFrame>,
    /// The readings.
    pub readings: Vec<GlReading>,
    /// The use of each GPU.
    pub devices: Vec<GpuUse>,
}

impl Payload for Gpu {
    const KIND: u16 = 15;
    const SCOPE: Scope = Scope::Interval;

    fn time_range(&self) -> Option<TimeRange> {
        let readings = self.devices.iter().map(|used| used.to);
        TimeRange::of(self.frames.iter().map(|frame| frame.start).chain(readings))
    }
}
