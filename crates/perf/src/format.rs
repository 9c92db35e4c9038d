//! What an event's `perf_event_attr` says about its records.

use perf_event_open_sys::bindings as sys;

use crate::cursor::{ByteOrder, Cursor, Malformed};
use crate::generic_events::{HARDWARE, SOFTWARE};

// Positions in the attribute's bit field.
const INHERIT: u32 = 1;
const EXCLUDE_KERNEL: u32 = 5;
const FREQUENCY: u32 = 10;
const ENABLE_ON_EXEC: u32 = 12;
const SAMPLE_ID_ALL: u32 = 18;
const USE_CLOCK_ID: u32 = 25;
const CONTEXT_SWITCH: u32 = 26;
const BUILD_ID: u32 = 34;

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// This many times in each second on a CPU.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}

/// An event, and the fields that its records carry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventFormat {
    pub(crate) kind: u32,
    pub(crate) config: u64,
    pub(crate) rate: u64,
    pub(crate) sample_type: u64,
    pub(crate) read_format: u64,
    pub(crate) flags: u64,
    pub(crate) branch_sample_type: u64,
    pub(crate) user_registers: u64,
    pub(crate) user_stack_bytes: u32,
    pub(crate) clock: u32,
}

impl EventFormat {
    /// Reads an attribute of any age. Fields that it is too old to have are zero.
    pub(crate) fn parse(attr: &[u8], order: ByteOrder) -> Result<Self, Malformed> {
        let mut fields = Cursor::new(attr, order);
        let (kind, _size) = (fields.u32()?, fields.u32()?);
        let (config, rate) = (fields.u64()?, fields.u64()?);
        let (sample_type, read_format) = (fields.u64()?, fields.u64()?);
        // Compilers for big-endian machines fill a bit field from its most significant bit.
        let flags = match order {
            ByteOrder::Little => fields.u64()?,
            ByteOrder::Big => fields.u64()?.reverse_bits(),
        };
        let mut newer = Cursor::new(attr.get(72..).unwrap_or_default(), order);
        Ok(Self {
            kind,
            config,
            rate,
            sample_type,
            read_format,
            flags,
            branch_sample_type: newer.u64().unwrap_or(0),
            user_registers: newer.u64().unwrap_or(0),
            user_stack_bytes: newer.u32().unwrap_or(0),
            clock: newer.u32().unwrap_or(0),
        })
    }

    pub(crate) fn has(&self, field: impl Into<u64>) -> bool {
        self.sample_type & field.into() != 0
    }

    pub(crate) fn reads(&self, field: impl Into<u64>) -> bool {
        self.read_format & field.into() != 0
    }

    pub(crate) fn samples_branches(&self, option: impl Into<u64>) -> bool {
        self.branch_sample_type & option.into() != 0
    }

    /// How many of `fields` its samples have.
    pub(crate) fn count(&self, fields: impl Into<u64>) -> usize {
        (self.sample_type & fields.into()).count_ones() as usize
    }

    fn flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 != 0
    }

    pub(crate) fn has_sample_id_all(&self) -> bool {
        self.flag(SAMPLE_ID_ALL)
    }

    pub(crate) fn wants_build_ids(&self) -> bool {
        self.flag(BUILD_ID)
    }

    /// Whether its times are on the clock that programs can read too.
    pub fn uses_monotonic_clock(&self) -> bool {
        self.flag(USE_CLOCK_ID) && self.clock.cast_signed() == libc::CLOCK_MONOTONIC
    }

    /// Whether it writes a record at each context switch, as with `perf record --switch-events`.
    pub fn has_switch_events(&self) -> bool {
        self.flag(CONTEXT_SWITCH)
    }

    /// Whether new threads get a counter of their own.
    pub fn is_inherited(&self) -> bool {
        self.flag(INHERIT)
    }

    /// Whether time in the kernel goes unsampled.
    pub fn excludes_kernel(&self) -> bool {
        self.flag(EXCLUDE_KERNEL)
    }

    /// Its attribute's `type` and `config`.
    pub fn code(&self) -> (u32, u64) {
        (self.kind, self.config)
    }

    /// How often it is sampled.
    pub fn rate(&self) -> Rate {
        if self.flag(FREQUENCY) { Rate::Frequency(self.rate) } else { Rate::Period(self.rate) }
    }

    /// How much of the user's stack each sample copies.
    pub fn stack_bytes(&self) -> u32 {
        if self.has(sys::PERF_SAMPLE_STACK_USER) { self.user_stack_bytes } else { 0 }
    }

    /// Whether its samples carry the values of counters.
    pub fn reads_counters(&self) -> bool {
        self.has(sys::PERF_SAMPLE_READ)
    }

    /// Whether its samples are of loads and stores, with their addresses.
    pub fn samples_memory(&self) -> bool {
        self.has(sys::PERF_SAMPLE_ADDR) && self.has(sys::PERF_SAMPLE_DATA_SRC) && !self.is_dummy()
    }

    /// Whether its samples carry a call chain, a stack copy or an LBR call stack.
    pub fn has_stacks(&self) -> bool {
        self.has(sys::PERF_SAMPLE_CALLCHAIN | sys::PERF_SAMPLE_STACK_USER) || self.has_branch_calls()
    }

    /// Whether its branch stack holds the calls that have not returned, as with `--call-graph lbr`.
    pub fn has_branch_calls(&self) -> bool {
        self.has(sys::PERF_SAMPLE_BRANCH_STACK) && self.samples_branches(sys::PERF_SAMPLE_BRANCH_CALL_STACK)
    }

    /// Whether it is a tracepoint, whose samples carry its fields in [`Sample::raw`](crate::Sample::raw).
    pub fn is_tracepoint(&self) -> bool {
        self.kind == sys::PERF_TYPE_TRACEPOINT
    }

    fn is_software(&self, config: u32) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE && self.config == u64::from(config)
    }

    /// Whether it counts nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_CPU_CLOCK) || self.is_software(sys::PERF_COUNT_SW_TASK_CLOCK)
    }

    /// Whether it counts the cycles of a core that is running, at that core's rate or at a fixed one. `name` is
    /// what it was opened as, since the number of a PMU's own event means something else on each kind of core.
    pub fn is_cycles(&self, name: &str) -> bool {
        // The upper half of a hardware event's number selects the PMU on a hybrid machine.
        let generic = [sys::PERF_COUNT_HW_CPU_CYCLES, sys::PERF_COUNT_HW_REF_CPU_CYCLES]
            .contains(&(self.config as u32));
        let term = name.split(['/', ',']).nth(1).unwrap_or(name).split([':', '#']).next().unwrap_or_default();
        match self.kind {
            sys::PERF_TYPE_HARDWARE => generic,
            _ => ["cycles", "cpu-cycles", "cpu_cycles", "ref-cycles"].contains(&term),
        }
    }

    /// Whether it starts when its process execs, as for a command that perf launches.
    pub fn starts_at_exec(&self) -> bool {
        self.flag(ENABLE_ON_EXEC)
    }

    /// Whether it counts nothing, and exists to carry records of mappings and tasks.
    pub fn is_dummy(&self) -> bool {
        self.is_software(sys::PERF_COUNT_SW_DUMMY)
    }

    /// perf's name for it, as far as the attribute alone can tell.
    pub fn generic_name(&self) -> String {
        // The upper half of a hardware event's number selects the PMU on a hybrid machine.
        let pick =
            |names: &[&str]| names.get(self.config as u32 as usize)?.split('|').next().map(str::to_owned);
        let known = match self.kind {
            sys::PERF_TYPE_HARDWARE => pick(&HARDWARE),
            sys::PERF_TYPE_SOFTWARE => pick(&SOFTWARE),
            sys::PERF_TYPE_TRACEPOINT => Some(format!("tracepoint/{}/", self.config)),
            sys::PERF_TYPE_RAW => Some(format!("r{:x}", self.config)),
            _ => None,
        };
        known.unwrap_or_else(|| format!("pmu{}/config={:#x}/", self.kind, self.config))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_of_a_big_endian_attribute_start_at_the_top_bit() {
        let mut attr = [0; 64];
        attr[3] = 1;
        attr[22..24].copy_from_slice(&4000u16.to_be_bytes());
        attr[40..43].copy_from_slice(&[0b0100_0000, 0b0010_0000, 0b0010_0000]);
        let format = EventFormat::parse(&attr, ByteOrder::Big).unwrap();
        assert_eq!(format.generic_name(), "cpu-clock");
        assert_eq!(format.rate(), Rate::Frequency(4000));
        assert!(format.is_inherited() && format.has_sample_id_all() && !format.excludes_kernel());
    }
}
