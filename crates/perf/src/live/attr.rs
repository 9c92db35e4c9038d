//! The attributes of the events that we open, and what this kernel accepts in them.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use stallscope_types::Cpu;

use super::syscall::{self, Subject};

const STAMP: u32 = sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;

/// The general registers and the instruction pointer. Unwind rules may refer to any of them.
const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    0xff_01ff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

/// What drives the sampling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A timer, which works on every machine.
    CpuClock,
    /// The cycle counter.
    Cycles {
        /// On a hybrid machine, the type number of the PMU whose counter is meant.
        pmu: Option<u32>,
    },
}

/// A sampling event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventSpec {
    /// What drives it.
    pub source: Source,
    /// Samples for each second on a CPU.
    pub frequency: u64,
    /// How much of the user's stack each sample copies; a multiple of 8.
    pub stack_bytes: u32,
}

/// What this kernel lets this user ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// Samples and frames in kernel mode.
    pub kernel: bool,
    /// Events that watch every process on a CPU.
    pub whole_machine: bool,
    /// Records of BPF programs, from Linux 5.1.
    kernel_symbols: bool,
    /// Build ids in the records of mappings, from Linux 5.12.
    build_ids: bool,
    /// A readable count of lost records, from Linux 6.0.
    pub(super) lost_count: bool,
}

impl Capabilities {
    /// Finds out by opening disabled events. The error is the kernel's answer to the most modest.
    pub fn probe(cpu: Cpu) -> io::Result<Self> {
        let none = Self::default();
        syscall::open(none.task_attr(), Subject::ThisThread, cpu)?;
        let accepts = |trial: Self| syscall::open(trial.task_attr(), Subject::ThisThread, cpu).is_ok();
        Ok(Self {
            kernel: accepts(Self { kernel: true, ..none }),
            whole_machine: syscall::open(none.task_attr(), Subject::Everything, cpu).is_ok(),
            kernel_symbols: accepts(Self { kernel_symbols: true, ..none }),
            build_ids: accepts(Self { build_ids: true, ..none }),
            lost_count: accepts(Self { lost_count: true, ..none }),
        })
    }

    /// Whether `event` can be sampled on `cpu`.
    pub fn can_sample(&self, event: &EventSpec, cpu: Cpu) -> io::Result<()> {
        syscall::open(self.sample_attr(event), Subject::ThisThread, cpu).map(drop)
    }

    /// A disabled event that counts nothing. Events that share a ring must share its clock.
    fn base_attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: STAMP.into(),
            read_format: if self.lost_count { sys::PERF_FORMAT_LOST.into() } else { 0 },
            clockid: libc::CLOCK_MONOTONIC,
            ..perf_event_attr::default()
        };
        attr.set_disabled(1);
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_exclude_kernel((!self.kernel).into());
        attr.set_exclude_hv((!self.kernel).into());
        attr
    }

    /// The event that owns a ring, and wakes its reader once `watermark` bytes wait.
    pub(super) fn ring_attr(&self, watermark: u32) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = watermark;
        attr
    }

    pub(super) fn kernel_code_attr(&self) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_ksymbol(self.kernel_symbols.into());
        attr.set_disabled(0);
        attr
    }

    pub(super) fn task_attr(&self) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(self.kernel_symbols.into());
        attr.set_build_id(self.build_ids.into());
        attr
    }

    pub(super) fn sample_attr(&self, event: &EventSpec) -> perf_event_attr {
        let mut attr = self.base_attr();
        match event.source {
            Source::CpuClock => {
                attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
                // A timer goes on firing in an idle CPU, whereas cycles stop.
                attr.set_exclude_idle(1);
            }
            Source::Cycles { pmu } => {
                attr.type_ = sys::PERF_TYPE_HARDWARE;
                attr.config = u64::from(pmu.unwrap_or(0)) << 32 | u64::from(sys::PERF_COUNT_HW_CPU_CYCLES);
            }
        }
        attr.set_freq(1);
        attr.__bindgen_anon_1.sample_freq = event.frequency;
        attr.set_exclude_callchain_kernel((!self.kernel).into());
        let mut fields =
            sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_CPU | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN;
        if USER_REGISTERS != 0 {
            fields |= sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
            attr.sample_regs_user = USER_REGISTERS;
            attr.sample_stack_user = event.stack_bytes;
        }
        attr.sample_type |= u64::from(fields);
        attr
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_of_one_core_type_carry_its_pmu_in_the_upper_half() {
        let event = EventSpec { source: Source::Cycles { pmu: Some(10) }, frequency: 99, stack_bytes: 64 };
        let attr = Capabilities::default().sample_attr(&event);
        assert_eq!((attr.type_, attr.config), (0, 0xa_0000_0000));
        assert_eq!((attr.exclude_kernel(), attr.exclude_callchain_kernel()), (1, 1));
    }
}
