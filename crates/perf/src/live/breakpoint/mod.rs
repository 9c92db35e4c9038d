//! Hardware execution breakpoints in another process.
//!
//! They live in the CPU's debug registers, so no byte of the target changes, and they need no more
//! rights than sampling it does. A thread has only a few. The kernel can either stop one after a number
//! of hits ([`Capped`]) or let new threads inherit it ([`Inherited`]), but not both.

mod capped;
mod inherited;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use rustix::io::Errno;
use stallscope_types::{Address, Cpu};

pub use capped::Capped;
pub use inherited::{Inheritance, Inherited};

use super::ring_set::RingSet;
use super::syscall::{self, Subject};
use super::{Capabilities, Hit};
use crate::Sample;

/// The numbers of the stack pointer and of Go's `g`: rsp and r14, or sp and x28.
const REGISTERS: (u8, u8) = if cfg!(target_arch = "aarch64") { (31, 28) } else { (7, 22) };
/// The length that each architecture's kernel expects of an execution breakpoint.
pub(super) const LENGTH: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 4 };
/// The most that a hit takes in a ring.
const HIT_BYTES: usize = 64;
/// The most that aarch64 allows. x86-64 has four.
const MAX_DEBUG_REGISTERS: usize = 16;
const CALIBRATION_CALLS: u64 = 51;

/// An instruction to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breakpoint {
    /// Its address in the process.
    pub address: Address,
    /// The id that its hits carry.
    pub site: u32,
    /// Whether Go's register for the goroutine is valid there.
    pub is_go: bool,
}

/// Why there are no breakpoints.
#[derive(Debug, thiserror::Error)]
pub enum BreakpointError {
    /// The kernel refused to open one.
    #[error("hardware breakpoints do not open here: {0}")]
    Refused(#[from] io::Error),
    /// Other events occupy the debug registers.
    #[error("a debugger or another profiler holds the CPU's debug registers")]
    Taken,
    /// A breakpoint on our own code was never hit.
    #[error("hardware breakpoints do not fire on this machine, as under some hypervisors")]
    Silent,
}

/// The breakpoints that this machine offers.
#[derive(Clone, Copy, Debug)]
pub struct DebugRegisters {
    /// How many a thread can have at once.
    pub count: usize,
    /// What a hit costs a thread.
    pub hit_cost: Duration,
    capabilities: Capabilities,
}

#[inline(never)]
fn calibration_target() {
    std::hint::black_box("a function that nothing else calls");
}

impl DebugRegisters {
    /// Counts the registers and times a hit, with breakpoints on our own code.
    pub fn probe(capabilities: Capabilities) -> Result<Self, BreakpointError> {
        let count = free_registers(capabilities, Subject::ThisThread, None)?;
        if count < 2 {
            return Err(BreakpointError::Taken);
        }
        let calibration_target = std::hint::black_box(calibration_target as fn());
        let address = Address((calibration_target as *const ()).addr() as u64);
        let event = syscall::open(attr(capabilities, address), Subject::ThisThread, None, None)?;
        syscall::set_enabled(event.as_fd(), true)?;
        let time_call = |_| {
            let start = Instant::now();
            calibration_target();
            start.elapsed()
        };
        let mut costs: Vec<Duration> = (0..CALIBRATION_CALLS).map(time_call).collect();
        costs.sort_unstable();
        if syscall::read(event.as_fd())?.first() < Some(&CALIBRATION_CALLS) {
            return Err(BreakpointError::Silent);
        }
        Ok(Self { count, hit_cost: costs[costs.len() / 2], capabilities })
    }
}

/// How many more breakpoints `subject` can take.
fn free_registers(capabilities: Capabilities, subject: Subject, cpu: Option<Cpu>) -> io::Result<usize> {
    let mut held: Vec<OwnedFd> = Vec::new();
    while held.len() < MAX_DEBUG_REGISTERS {
        match syscall::open(attr(capabilities, Address(0x1000)), subject, cpu, None) {
            Ok(event) => held.push(event),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOSPC) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(held.len())
}

/// A disabled breakpoint that writes a record at each hit.
fn attr(capabilities: Capabilities, address: Address) -> perf_event_attr {
    let mut attr = capabilities.base_attr();
    (attr.type_, attr.config, attr.bp_type) = (sys::PERF_TYPE_BREAKPOINT, 0, sys::HW_BREAKPOINT_X);
    attr.__bindgen_anon_3.bp_addr = address.0;
    attr.__bindgen_anon_4.bp_len = LENGTH;
    attr.__bindgen_anon_1.sample_period = 1;
    attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER);
    attr.sample_regs_user = 1 << REGISTERS.0 | 1 << REGISTERS.1;
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// Breakpoints differ only in their addresses, so one attribute decodes the hits of all.
fn ring_set(capabilities: Capabilities) -> io::Result<RingSet> {
    RingSet::new([attr(capabilities, Address(0))])
}

impl Breakpoint {
    /// Nothing can read a goroutine's bounds at the moment of a hit, so its depth counts from the top of memory.
    fn hit(&self, sample: &Sample<'_>, losses: u64) -> Option<Hit> {
        let registers = sample.registers?;
        Some(Hit {
            time: sample.time,
            task: sample.task,
            births: [None; 2],
            site: self.site,
            goroutine: if self.is_go { registers.get(REGISTERS.1)? } else { 0 },
            depth: registers.get(REGISTERS.0)?.wrapping_neg(),
            losses,
        })
    }
}
