//! Sample records. Their fields come in a fixed order, and the event's format says which are there.

use perf_event_open_sys::bindings as sys;
use stallscope_types::{Address, Arch, Cpu, StackRun, Timestamp, TopSource};

use crate::cursor::{Cursor, Malformed, Words};
use crate::format::{EventFormat, Rate};
use crate::memory::MemoryAccess;
use crate::record_header::{Mode, RecordHeader, Task};

/// A record holds under 64 KiB, so the kernel shortens the largest copies to leave room for the rest.
const LARGEST_CERTAIN_COPY: usize = 62 * 1024;

/// The registers that we sample: the general ones and the instruction pointer. Unwind rules may refer to any of them.
pub(crate) const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    0xff_01ff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

/// A branch is its source, its target and a word of flags.
const BRANCH_WORDS: usize = 3;

/// A snapshot of a running thread.
#[derive(Clone, Debug)]
pub struct Sample<'a> {
    /// The event, as an index into the decoder's events.
    pub event: usize,
    /// The kernel's id for the descriptor that the event was opened as.
    pub id: Option<u64>,
    /// Whose code was running.
    pub mode: Mode,
    /// The instruction.
    pub ip: Address,
    /// The thread.
    pub task: Task,
    /// When; zero if the event records no times.
    pub time: Timestamp,
    /// The CPU.
    pub cpu: Option<Cpu>,
    /// Its period: how many occurrences of the event it stands for.
    pub period: u64,
    /// How many overflows that is the sum of, if a BPF program has passed some over.
    pub stands_for: u32,
    /// The return addresses that the kernel collected.
    pub chain: Option<CallChain<'a>>,
    /// The registers at the last moment in user mode.
    pub registers: Option<UserRegisters<'a>>,
    /// The user's stack, if the event copies it.
    pub stack: Option<UserStack<'a>>,
    /// What was read of the frames that a runtime keeps on its heap. Only that runtime's reader knows the form.
    pub heap: &'a [u8],
    /// The data address of a watchpoint or of a sampled load or store.
    pub address: Option<Address>,
    /// The load or store, if the hardware sampled one.
    pub memory: Option<MemoryAccess>,
    /// What a BPF program or a tracepoint wrote.
    pub raw: &'a [u8],
    /// The nanoseconds for which its event has been enabled, and those in which it was on the counters.
    pub times: Option<(u64, u64)>,
    /// What each member of its group has counted in this thread alone, if a BPF program has kept that apart.
    pub own_counts: &'a [[u8; 8]],
    /// Whether the thread is known to be in the middle of an exec.
    pub is_in_exec: bool,
    pub(crate) is_overlong: bool,
    calls: Option<Words<'a>>,
    counters: Words<'a>,
    counter_layout: CounterLayout,
}

/// The running total of a counter that was read with a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The kernel's id for the descriptor that the counter was opened as.
    pub id: u64,
    /// Its total so far.
    pub value: u64,
}

#[derive(Clone, Copy, Debug)]
struct CounterLayout {
    stride: usize,
    id_at: usize,
}

/// Addresses from the kernel's walk of the stack, innermost first, in one run for each mode.
#[derive(Clone, Copy, Debug)]
pub struct CallChain<'a>(pub(crate) Words<'a>);

/// Register values, numbered as in the kernel's `perf_regs.h`.
#[derive(Clone, Copy, Debug)]
pub struct UserRegisters<'a> {
    /// Whether the thread runs 64-bit code.
    pub is_64_bit: bool,
    mask: u64,
    values: Words<'a>,
}

/// A copy of the user's stack, from the stack pointer upwards.
#[derive(Clone, Copy, Debug)]
pub struct UserStack<'a> {
    /// The bytes that the kernel could read.
    pub bytes: &'a [u8],
    /// Whether those are as many as the event asked for.
    pub filled: bool,
    /// Where they were, in order of address. If there are none, they all follow the stack pointer.
    pub runs: &'a [StackRun],
    /// How the copy was made to end at the top of the stack, if it was.
    pub top: Option<TopSource>,
    /// The room that the record has for them.
    pub(crate) room: &'a [u8],
}

impl<'a> CallChain<'a> {
    /// The chain that consists of these `words` of this machine, markers included.
    pub fn native(words: &'a [[u8; 8]]) -> Self {
        Self(Words::native(words))
    }

    /// The kernel's part.
    pub fn kernel(self) -> Words<'a> {
        self.0.run_after(sys::PERF_CONTEXT_KERNEL, |word| word >= sys::PERF_CONTEXT_MAX)
    }

    /// The user's part. Only its first address is certain; the rest assumes frame pointers.
    pub fn user(self) -> Words<'a> {
        self.0.run_after(sys::PERF_CONTEXT_USER, |word| word >= sys::PERF_CONTEXT_MAX)
    }

    /// What identifies the user's part, if the kernel deferred it to a later record.
    pub(crate) fn cookie(self) -> Option<u64> {
        let marker = self.0.len().checked_sub(2)?;
        self.0.get(marker + 1).filter(|_| self.0.get(marker) == Some(sys::PERF_CONTEXT_USER_DEFERRED))
    }

    /// The addresses and the markers between them, without a cookie and its marker.
    pub(crate) fn words(self) -> impl Iterator<Item = u64> {
        self.0.iter().take_while(|word| *word != sys::PERF_CONTEXT_USER_DEFERRED)
    }
}

impl<'a> UserStack<'a> {
    /// A copy that consists of `bytes`, and that the stack does not go beyond.
    pub fn of(bytes: &'a [u8]) -> Self {
        Self { bytes, filled: false, runs: &[], top: None, room: bytes }
    }

    /// One that consists of `runs`, and was meant to end at the `top`. With `filled`, the stack may go on.
    pub fn scattered(bytes: &'a [u8], runs: &'a [StackRun], top: Option<TopSource>, filled: bool) -> Self {
        Self { bytes, filled, runs, top, room: bytes }
    }
}

impl<'a> UserRegisters<'a> {
    /// The general registers and the instruction pointer of this machine, in the order of their numbers.
    pub fn native(values: &'a [[u8; 8]], is_64_bit: bool) -> Self {
        Self { is_64_bit, mask: USER_REGISTERS, values: Words::native(values) }
    }

    /// The stack pointer, if they are of this machine.
    pub fn stack_pointer(&self) -> Option<Address> {
        self.get(if cfg!(target_arch = "aarch64") { 31 } else { 7 }).map(Address)
    }

    /// The instruction set, judged by which registers were recorded, for a file that does not say.
    pub fn likely_arch(&self) -> Arch {
        const VECTOR_GRANULE: u64 = 1 << 46;
        match self.mask & !VECTOR_GRANULE {
            0xff_0fff | 0xff_01ff => Arch::X86_64,
            0x1_ffff_ffff => Arch::Aarch64,
            _ => Arch::Other,
        }
    }

    /// The value of one register, if the event records it.
    pub fn get(&self, number: u8) -> Option<u64> {
        let bit = 1u64.checked_shl(number.into()).filter(|bit| self.mask & bit != 0)?;
        self.values.get((self.mask & (bit - 1)).count_ones() as usize)
    }
}

impl<'a> Sample<'a> {
    /// A sample that has only an instruction and its circumstances.
    pub fn bare(task: Task, mode: Mode, ip: Address, time: Timestamp, cpu: Option<Cpu>) -> Self {
        let (counters, counter_layout) = (Words::EMPTY, CounterLayout { stride: 1, id_at: 0 });
        Self {
            event: 0,
            id: None,
            mode,
            ip,
            task,
            time,
            cpu,
            period: 1,
            chain: None,
            registers: None,
            stack: None,
            address: None,
            memory: None,
            raw: &[],
            times: None,
            stands_for: 1,
            own_counts: &[],
            heap: &[],
            is_in_exec: false,
            is_overlong: false,
            calls: None,
            counters,
            counter_layout,
        }
    }

    /// A thread of this machine as `/proc` shows it while it is blocked: its stack pointer and its
    /// instruction pointer, in that order, and the stack from there on.
    pub fn blocked(
        task: Task,
        time: Timestamp,
        pointers: &'a [[u8; 8]; 2],
        bytes: &'a [u8],
        filled: bool,
    ) -> Self {
        let mask = if cfg!(target_arch = "aarch64") { 0b11 << 31 } else { 0b11 << 7 };
        Self {
            registers: Some(UserRegisters { is_64_bit: true, mask, values: Words::native(pointers) }),
            stack: Some(UserStack { filled, ..UserStack::of(bytes) }),
            ..Self::bare(task, Mode::User, Address(u64::from_ne_bytes(pointers[1])), time, None)
        }
    }

    /// The counters of the event's group, if it reads them.
    pub fn counters(&self) -> impl Iterator<Item = Counter> + 'a {
        let (words, layout) = (self.counters, self.counter_layout);
        (0..words.len())
            .step_by(layout.stride)
            .filter_map(move |at| Some(Counter { value: words.get(at)?, id: words.get(at + layout.id_at)? }))
    }

    /// The LBR call stack, if the event records one: for each call in user code that has not returned, the
    /// address of the call instruction and that of its target, innermost first. The hardware keeps only the
    /// innermost 8 to 32.
    pub fn branch_calls(
        &self,
    ) -> Option<impl ExactSizeIterator<Item = (Address, Address)> + Clone + use<'a>> {
        let calls = self.calls?;
        let field = |index: usize| calls.iter().skip(index).step_by(BRANCH_WORDS).map(Address);
        Some(field(0).zip(field(1)))
    }

    pub(crate) fn parse(
        header: RecordHeader,
        mut body: Cursor<'a>,
        event: usize,
        format: &EventFormat,
    ) -> Result<Self, Malformed> {
        let identifier = body.u64_if(format.has(sys::PERF_SAMPLE_IDENTIFIER))?;
        let ip = Address(body.u64_if(format.has(sys::PERF_SAMPLE_IP))?.unwrap_or(0));
        let task = if format.has(sys::PERF_SAMPLE_TID) { Task::read(&mut body)? } else { Task::UNKNOWN };
        let time = Timestamp(body.u64_if(format.has(sys::PERF_SAMPLE_TIME))?.unwrap_or(0));
        let address = body.u64_if(format.has(sys::PERF_SAMPLE_ADDR))?;
        let id = identifier.or(body.u64_if(format.has(sys::PERF_SAMPLE_ID))?);
        body.u64_if(format.has(sys::PERF_SAMPLE_STREAM_ID))?;
        let cpu =
            if format.has(sys::PERF_SAMPLE_CPU) { Some((Cpu(body.u32()?), body.u32()?).0) } else { None };
        let period = match (body.u64_if(format.has(sys::PERF_SAMPLE_PERIOD))?, format.rate()) {
            (Some(period), _) | (None, Rate::Period(period)) => period,
            (None, Rate::Frequency(_)) => 1,
        };
        let Readings { counters, counter_layout, times } = read_counters(&mut body, format)?;
        let chain = match body.u64_if(format.has(sys::PERF_SAMPLE_CALLCHAIN))? {
            Some(length) => Some(CallChain(body.words(length)?)),
            None => None,
        };
        let raw_length = if format.has(sys::PERF_SAMPLE_RAW) { body.u32()? } else { 0 };
        let raw = body.bytes(raw_length.into())?;
        let calls = read_branches(&mut body, format)?.filter(|_| format.has_branch_calls());
        let registers = read_registers(&mut body, format)?;
        let stack = read_stack(&mut body, format)?;
        let mode = header.mode();
        // Of the fields that follow, most take a word, and these two any number.
        let is_open_ended = format.has(sys::PERF_SAMPLE_REGS_INTR | sys::PERF_SAMPLE_AUX);
        let unread_words =
            (format.sample_type >> sys::PERF_SAMPLE_WEIGHT.trailing_zeros()).count_ones() as usize;
        let is_overlong = !is_open_ended && body.rest().len() > 8 * (unread_words + 1);
        let weight = body.u64_if(format.has(sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_WEIGHT_STRUCT))?;
        let source = body.u64_if(format.has(sys::PERF_SAMPLE_DATA_SRC))?;
        let memory = address
            .zip(source)
            .and_then(|(address, source)| MemoryAccess::from_fields(address, source, weight.unwrap_or(0)));
        Ok(Self {
            address: address.map(Address),
            memory,
            event,
            id,
            mode,
            ip,
            task,
            time,
            cpu,
            period,
            chain,
            registers,
            stack,
            raw,
            times,
            stands_for: 1,
            own_counts: &[],
            heap: &[],
            is_in_exec: false,
            is_overlong,
            calls,
            counters,
            counter_layout,
        })
    }
}

struct Readings<'a> {
    counters: Words<'a>,
    counter_layout: CounterLayout,
    times: Option<(u64, u64)>,
}

/// A group has its times once, before its members. A lone counter has them between its value and id.
fn read_counters<'a>(body: &mut Cursor<'a>, format: &EventFormat) -> Result<Readings<'a>, Malformed> {
    if !format.has(sys::PERF_SAMPLE_READ) {
        return Ok(Readings {
            counters: Words::EMPTY,
            counter_layout: CounterLayout { stride: 1, id_at: 0 },
            times: None,
        });
    }
    let words = |field: u32| usize::from(format.reads(field));
    let times = words(sys::PERF_FORMAT_TOTAL_TIME_ENABLED) + words(sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
    let member = 1 + words(sys::PERF_FORMAT_ID) + words(sys::PERF_FORMAT_LOST);
    let (count, counter_layout, group_times) = if format.reads(sys::PERF_FORMAT_GROUP) {
        (body.u64()?, CounterLayout { stride: member, id_at: 1 }, Some(body.words(times as u64)?))
    } else {
        (1, CounterLayout { stride: member + times, id_at: 1 + times }, None)
    };
    let values = body.words(count.saturating_mul(counter_layout.stride as u64))?;
    let time = |index: usize| group_times.map_or(values.get(1 + index), |times| times.get(index));
    Ok(Readings {
        counters: if format.reads(sys::PERF_FORMAT_ID) { values } else { Words::EMPTY },
        counter_layout,
        times: time(0).zip(time(1)).filter(|_| times == 2),
    })
}

fn read_branches<'a>(body: &mut Cursor<'a>, format: &EventFormat) -> Result<Option<Words<'a>>, Malformed> {
    let Some(count) = body.u64_if(format.has(sys::PERF_SAMPLE_BRANCH_STACK))? else { return Ok(None) };
    body.u64_if(format.samples_branches(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
    let branches = body.words(count.saturating_mul(BRANCH_WORDS as u64))?;
    if format.samples_branches(sys::PERF_SAMPLE_BRANCH_COUNTERS) {
        body.words(count)?;
    }
    Ok(Some(branches))
}

fn read_registers<'a>(
    body: &mut Cursor<'a>,
    format: &EventFormat,
) -> Result<Option<UserRegisters<'a>>, Malformed> {
    let abi = body.u64_if(format.has(sys::PERF_SAMPLE_REGS_USER))?;
    let Some(abi) = abi.filter(|abi| *abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE)) else {
        return Ok(None);
    };
    let mask = format.user_registers;
    let values = body.words(mask.count_ones().into())?;
    Ok(Some(UserRegisters { is_64_bit: abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64), mask, values }))
}

fn read_stack<'a>(body: &mut Cursor<'a>, format: &EventFormat) -> Result<Option<UserStack<'a>>, Malformed> {
    let Some(room) = body.u64_if(format.has(sys::PERF_SAMPLE_STACK_USER))? else { return Ok(None) };
    let room = body.bytes(room)?;
    let used = body.u64_if(!room.is_empty())?.unwrap_or(0);
    let bytes = room.get(..usize::try_from(used).map_err(|_| Malformed)?).ok_or(Malformed)?;
    let filled = bytes.len() >= LARGEST_CERTAIN_COPY.min(format.user_stack_bytes as usize);
    Ok(Some(UserStack { filled, room, ..UserStack::of(bytes) }))
}
