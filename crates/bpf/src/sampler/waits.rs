//! The reader's side of `waits.h`.

use std::path::PathBuf;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use stallscope_perf::Task;
use stallscope_types::{Pid, Tid, Timestamp};

use super::awaited::{self, Awaited, call_name, until_zero};
use super::layout::split;
use crate::object::KernelTypes;
use crate::{BpfError, Loader, Object};

pub(super) const SURVEY_PROGRAM: &str = "survey";
/// The value of the survey's control that turns the hooks off.
pub(super) const NOT_SAMPLING: u64 = 0;
const RESUMPTION_TRACEPOINT: &str = "sched_exit_tp";
/// Every thread resumes through this function.
const RESUMPTION_FUNCTION: &str = "finish_task_switch";
const PID_LIMIT: u32 = 4 << 20;

const IS_EXACT: u32 = 1;
const WAKER_IS_INTERRUPTED: u32 = 2;
const WAKER_IS_EXITING: u32 = 4;
const WAKER_IS_FOLLOWED: u32 = 8;
const TASK_INTERRUPTIBLE: u32 = 1;
const TASK_UNINTERRUPTIBLE: u32 = 2;

/// How to sample waits.
#[derive(Clone, Debug)]
pub struct WaitSetup {
    /// The shortest period.
    pub period: Duration,
    /// How many threads can be followed at once.
    pub threads: u32,
    /// The kernel's list of symbols, which is read only on a kernel that needs a kprobe.
    pub kallsyms: PathBuf,
}

/// Which survey it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survey {
    /// More will follow, so young waits are left out.
    Interim = 1,
    /// None will.
    Last = 2,
}

impl Loader<'_> {
    pub(super) fn waits(self, setup: Option<&WaitSetup>) -> Self {
        self.constant("wait_period_ns", setup.map_or(0, |setup| setup.period.as_nanos() as u64))
            .constant("recorder", std::process::id())
            .max_entries("followed", setup.map_or(1, |_| PID_LIMIT / 64))
            .max_entries("threads", setup.map_or(1, |setup| setup.threads))
    }
}

/// Attaches the programs that only waits need.
pub(super) fn attach(object: &mut Object, types: &KernelTypes, setup: &WaitSetup) -> Result<(), BpfError> {
    awaited::roles().try_for_each(|(call, role)| object.set("roles", call, role))?;
    object.load_task_iterator(types, SURVEY_PROGRAM)?;
    if types.has_tracepoint(RESUMPTION_TRACEPOINT) {
        return object.attach_tracepoints_with(types, &["sched_waking", RESUMPTION_TRACEPOINT]);
    }
    // The compiler adds a suffix such as `.isra.0`.
    let symbols = std::fs::read_to_string(&setup.kallsyms)?;
    let mut names = symbols.lines().filter_map(|line| line.split(' ').nth(2));
    let function =
        names.find(|name| name.split('.').next() == Some(RESUMPTION_FUNCTION) && !name.contains(".cold"));
    object.attach_kprobe(RESUMPTION_FUNCTION, function.unwrap_or(RESUMPTION_FUNCTION))?;
    object.attach_tracepoints_with(types, &["sched_waking"])
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    left: u64,
    woken: u64,
    blocked: u64,
    runnable: u64,
    blocked_weight: u64,
    runnable_weight: u64,
    handed_over: u64,
    timeslices: u64,
    state: u32,
    flags: u32,
    waker_pid: u32,
    waker_tid: u32,
    waker_call: i32,
    waker_port: u32,
    waker_name: [u8; 16],
}

/// A thread's time off its CPU: first blocked, unless it was preempted, and then runnable.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    fields: Layout,
    awaited: &'a [u8],
}

/// How a thread is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    /// Until an event or a signal comes.
    Interruptible,
    /// Until the kernel has done something, such as reading from a disk.
    Uninterruptible,
    /// By a signal, a debugger or the freezer.
    Stopped,
}

/// The task that was on the CPU from which a wait was ended.
#[derive(Clone, Debug)]
pub struct Waker {
    /// Its numbers.
    pub task: Task,
    /// The name of its process.
    pub name: String,
    /// Whether it is the target's.
    pub is_target: bool,
    /// The system call that it was in.
    pub call: Option<&'static str>,
    /// Whether it was ending.
    pub is_exiting: bool,
    /// If an interrupt woke the thread, the local port of the socket that this task was using meanwhile.
    pub interrupted_on_port: Option<u16>,
}

impl<'a> Wait<'a> {
    pub(super) fn parse(details: &'a [u8]) -> Option<Self> {
        split(details).map(|(fields, awaited)| Self { fields, awaited })
    }

    /// When the thread left its CPU, or was first seen blocked.
    pub fn start(&self) -> Timestamp {
        Timestamp(self.fields.left)
    }

    /// When it was woken.
    pub fn woken(&self) -> Timestamp {
        Timestamp(self.fields.woken)
    }

    /// When it stopped being blocked, or was last seen to be.
    pub fn blocked_until(&self) -> Timestamp {
        Timestamp(self.fields.left + self.fields.blocked)
    }

    /// The nanoseconds of blocking that it stands for; zero if that part is not sampled.
    pub fn blocked_weight(&self) -> u64 {
        self.fields.blocked_weight
    }

    /// The same for waiting for a CPU.
    pub fn runnable_weight(&self) -> u64 {
        self.fields.runnable_weight
    }

    /// Whether it was blocked for long enough to be certain of being sampled.
    pub fn is_exact(&self) -> bool {
        self.fields.flags & IS_EXACT != 0
    }

    /// When the wait before it in a chain of wake-ups ended, if that was during this one.
    pub fn handed_over(&self) -> Option<Timestamp> {
        Some(Timestamp(self.fields.handed_over)).filter(|time| (self.start()..self.woken()).contains(time))
    }

    /// In a survey, how often the thread had been given a CPU, if the kernel counts that.
    pub fn timeslices(&self) -> Option<u64> {
        Some(self.fields.timeslices).filter(|count| *count > 0)
    }

    /// How it was blocked.
    pub fn blocking(&self) -> Blocking {
        match self.fields.state {
            TASK_INTERRUPTIBLE => Blocking::Interruptible,
            TASK_UNINTERRUPTIBLE => Blocking::Uninterruptible,
            _ => Blocking::Stopped,
        }
    }

    /// Who ended it, unless that was a timer or a device.
    pub fn waker(&self) -> Option<Waker> {
        let Layout { waker_pid, waker_tid, waker_call, waker_port, ref waker_name, flags, .. } = self.fields;
        (waker_pid != 0).then(|| Waker {
            task: Task { pid: Pid(waker_pid), tid: Tid(waker_tid) },
            name: until_zero(waker_name),
            is_target: flags & WAKER_IS_FOLLOWED != 0,
            call: call_name(waker_call),
            is_exiting: flags & WAKER_IS_EXITING != 0,
            interrupted_on_port: (flags & WAKER_IS_INTERRUPTED != 0).then_some(waker_port as u16),
        })
    }

    /// What it was for. A thread that never runs in user mode has nothing.
    pub fn awaited(&self) -> Option<Awaited> {
        Awaited::parse(self.awaited)
    }
}
