//! The attributes of the events that we open, and what this kernel accepts in them.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use stallscope_host::Host;
use stallscope_types::Cpu;

use super::syscall::{self, Subject};
use crate::event::{Encoding, Event, Group};
use crate::sample::USER_REGISTERS;
use crate::{ByteOrder, EventFormat, Rate};

const SAMPLE_ID_FIELDS: u32 = sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;

/// What each sample captures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Samples for each second on a CPU, for events that have no rate of their own.
    pub frequency: u64,
    /// How much of the user's stack each sample copies; a multiple of 8.
    pub stack_bytes: u32,
    /// Whether to record mappings of data, and the addresses that hardware events give.
    pub memory: bool,
}

impl Sampling {
    /// Lowers its frequency and those of `groups` to the kernel's limit. That falls when interrupts are slow, and the
    /// kernel then refuses what it allowed at the start.
    pub fn lower_to_limit(&mut self, groups: &mut [Group]) {
        let limit = Host::system().permissions().max_sample_rate.unwrap_or(u64::MAX);
        self.frequency = self.frequency.min(limit);
        for event in groups.iter_mut().flatten() {
            if let Some(Rate::Frequency(hertz)) = &mut event.rate {
                *hertz = limit.min(*hertz);
            }
        }
    }
}

/// What this kernel lets this user ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// Samples and frames in kernel mode.
    pub kernel: bool,
    /// Events that watch every process on a CPU.
    pub whole_machine: bool,
    /// Groups that are read with each sample and that new threads inherit, from Linux 6.12.
    pub inherited_reads: bool,
    /// Records of BPF programs, from Linux 5.1.
    kernel_symbols: bool,
    /// A readable count of lost records, from Linux 6.0.
    pub(super) lost_count: bool,
}

impl Capabilities {
    /// Finds out by opening disabled events. The error is the kernel's answer to the least privileged one.
    pub fn probe(cpu: Cpu) -> io::Result<Self> {
        let none = Self::default();
        let open = |attr, subject| syscall::open(attr, subject, Some(cpu), None);
        open(none.task_attr(), Subject::ThisThread)?;
        let accepts = |trial: Self| open(trial.task_attr(), Subject::ThisThread).is_ok();
        let mut inherited_read = none.base_attr();
        inherited_read.sample_type |= u64::from(sys::PERF_SAMPLE_READ);
        inherited_read.set_inherit(1);
        Ok(Self {
            kernel: accepts(Self { kernel: true, ..none }),
            whole_machine: open(none.task_attr(), Subject::Everything).is_ok(),
            inherited_reads: open(inherited_read, Subject::ThisThread).is_ok(),
            kernel_symbols: accepts(Self { kernel_symbols: true, ..none }),
            lost_count: accepts(Self { lost_count: true, ..none }),
        })
    }

    /// A disabled event that counts nothing. Events that share a ring must share its clock.
    pub(super) fn base_attr(&self) -> perf_event_attr {
        let mut attr = perf_event_attr {
            size: size_of::<perf_event_attr>() as u32,
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: SAMPLE_ID_FIELDS.into(),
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
    pub(super) fn ring_attr(&self, watermark: usize) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = u32::try_from(watermark).unwrap_or(u32::MAX);
        attr
    }

    pub(super) fn kernel_code_attr(&self) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_ksymbol(self.kernel_symbols.into());
        attr.set_disabled(0);
        attr
    }

    /// It must not ask for build ids. The kernel would then flag the records of other listeners as holding one too, and a
    /// `perf record` beside us would take a device's number for the size of an id, and crash.
    pub(super) fn task_attr(&self) -> perf_event_attr {
        let mut attr = self.base_attr();
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(self.kernel_symbols.into());
        attr
    }

    /// An event that only counts. A group starts and stops with its leader, so only that is disabled.
    pub(super) fn counting_attr(&self, event: &Event, encoding: &Encoding, leads: bool) -> perf_event_attr {
        let mut attr = self.base_attr();
        let [config, config1, config2, config3] = encoding.config;
        (attr.type_, attr.config, attr.config3, attr.bp_type) =
            (encoding.kind, config, config3, encoding.access);
        attr.__bindgen_anon_3.config1 = config1;
        attr.__bindgen_anon_4.config2 = config2;
        attr.read_format = (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        let modifiers = event.modifiers;
        if modifiers.modes.contains(&true) {
            let [user, kernel, hypervisor] = modifiers.modes;
            attr.set_exclude_user((!user).into());
            attr.set_exclude_kernel((!kernel).into());
            attr.set_exclude_hv((!hypervisor).into());
        }
        attr.set_exclude_host((modifiers.machines == [false, true]).into());
        attr.set_exclude_guest((modifiers.machines == [true, false]).into());
        attr.set_exclude_idle(modifiers.skip_idle.into());
        attr.set_pinned((leads && modifiers.pinned).into());
        attr.set_disabled(leads.into());
        attr
    }

    /// An event that writes to an AUX buffer, and wakes its reader each time `watermark` bytes wait.
    /// Its records say which thread is on the CPU, because the trace itself says so only to root.
    pub(super) fn trace_attr(&self, event: &Event, encoding: &Encoding, watermark: u32) -> perf_event_attr {
        let mut attr = self.counting_attr(event, encoding, true);
        attr.read_format = 0;
        attr.sample_type |= u64::from(sys::PERF_SAMPLE_CPU);
        attr.aux_watermark = watermark;
        attr.set_context_switch(1);
        if let Some(Rate::Period(period)) = event.rate {
            attr.__bindgen_anon_1.sample_period = period;
        }
        attr
    }

    /// Like [`member_attr`](Self::member_attr), with no copy of the stack.
    pub(super) fn tap_attr(
        &self,
        event: &Event,
        encoding: &Encoding,
        frequency: u64,
        call_chains: bool,
    ) -> perf_event_attr {
        let mut attr = self.member_attr(
            std::slice::from_ref(event),
            0,
            encoding,
            Sampling { frequency, stack_bytes: 0, memory: false },
        );
        attr.read_format = self.base_attr().read_format;
        let unwanted = sys::PERF_SAMPLE_REGS_USER
            | sys::PERF_SAMPLE_READ
            | sys::PERF_SAMPLE_STACK_USER
            | if call_chains { 0 } else { sys::PERF_SAMPLE_CALLCHAIN };
        attr.sample_type &= !u64::from(unwanted);
        attr.sample_regs_user = 0;
        attr
    }

    /// Like [`member_attr`](Self::member_attr) for an event whose samples a BPF program takes, so that the kernel need
    /// prepare nothing.
    pub(super) fn program_attr(
        &self,
        group: &[Event],
        index: usize,
        encoding: &Encoding,
        sampling: Sampling,
    ) -> perf_event_attr {
        let mut attr = self.member_attr(group, index, encoding, sampling);
        // The kernel insists on a call chain for a precise event whose program asks for one.
        let chain = if attr.precise_ip() > 0 { sys::PERF_SAMPLE_CALLCHAIN } else { 0 };
        (attr.sample_type, attr.read_format) = ((SAMPLE_ID_FIELDS | chain).into(), 0);
        (attr.sample_regs_user, attr.sample_stack_user) = (0, 0);
        attr
    }

    /// The attribute of each event of `groups`, on the first kind of core that has it.
    pub(super) fn member_attrs(&self, groups: &[Group], sampling: Sampling) -> Vec<perf_event_attr> {
        let members = groups.iter().flat_map(|group| (0..group.len()).map(move |index| (group, index)));
        let attr = |(group, index): (&Group, usize)| {
            self.member_attr(
                group,
                index,
                group[index].encodings.first().unwrap_or(&Encoding::default()),
                sampling,
            )
        };
        members.map(attr).collect()
    }

    /// What each event of `groups` is and how it samples.
    pub fn formats(&self, groups: &[Group], sampling: Sampling) -> io::Result<Vec<EventFormat>> {
        let parse =
            |attr| EventFormat::parse(syscall::attr_bytes(attr), ByteOrder::NATIVE).map_err(io::Error::other);
        self.member_attrs(groups, sampling).iter().map(parse).collect()
    }

    /// The attribute of member `index` of a group that is sampled.
    pub(super) fn member_attr(
        &self,
        group: &[Event],
        index: usize,
        encoding: &Encoding,
        sampling: Sampling,
    ) -> perf_event_attr {
        let event = &group[index];
        let mut attr = self.counting_attr(event, encoding, index == 0);
        attr.read_format = self.base_attr().read_format;
        let reader = sampling_member_of(group);
        if reader.is_some_and(|reader| reader != index) {
            return attr;
        }
        let mut fields = sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_CPU | sys::PERF_SAMPLE_CALLCHAIN;
        match event.rate.unwrap_or(if encoding.is_discrete() {
            Rate::Period(1)
        } else {
            Rate::Frequency(sampling.frequency)
        }) {
            // Asked for its period, a software event would ignore it and sample every time.
            Rate::Period(period) => attr.__bindgen_anon_1.sample_period = period,
            Rate::Frequency(hertz) => {
                attr.set_freq(1);
                attr.__bindgen_anon_1.sample_freq = hertz;
                fields |= sys::PERF_SAMPLE_PERIOD;
            }
        }
        if reader.is_some() {
            fields |= sys::PERF_SAMPLE_READ;
            attr.read_format |= u64::from(sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_ID);
        }
        // Hardware events may be multiplexed. Times with each sample say how much was missed.
        if encoding.is_multiplexed() && !sampling.memory && (reader.is_some() || self.inherited_reads) {
            fields |= sys::PERF_SAMPLE_READ;
            attr.read_format |=
                u64::from(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        }
        if sampling.memory && encoding.kind != sys::PERF_TYPE_SOFTWARE {
            fields |= sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_DATA_SRC | sys::PERF_SAMPLE_WEIGHT;
        }
        if encoding.kind == sys::PERF_TYPE_TRACEPOINT {
            fields |= sys::PERF_SAMPLE_RAW;
        }
        if USER_REGISTERS != 0 {
            fields |= sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
            attr.sample_regs_user = USER_REGISTERS;
            attr.sample_stack_user = sampling.stack_bytes;
        }
        // A timer goes on firing in an idle CPU, whereas cycles stop.
        if encoding.kind == sys::PERF_TYPE_SOFTWARE
            && encoding.config[0] == u64::from(sys::PERF_COUNT_SW_CPU_CLOCK)
        {
            attr.set_exclude_idle(1);
        }
        attr.set_context_switch(event.modifiers.switches.into());
        attr.set_precise_ip(event.modifiers.precision.into());
        attr.set_exclude_callchain_kernel((!self.kernel).into());
        attr.sample_type |= u64::from(fields);
        attr
    }
}

/// In a group that is read with each sample, the one member that samples. Intel's `slots` must
/// lead its group but cannot sample, and leaves that to the second.
pub fn sampling_member_of(group: &[Event]) -> Option<usize> {
    const SLOTS: u64 = 0x0400;
    let leads_slots = group
        .first()?
        .encodings
        .iter()
        .any(|encoding| encoding.config[0] == SLOTS && encoding.kind == sys::PERF_TYPE_RAW);
    group.iter().any(|event| event.modifiers.read).then_some(usize::from(leads_slots && group.len() > 1))
}
