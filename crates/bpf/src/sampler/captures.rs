//! Putting the pieces of each stack together with the record that follows them.
//!
//! The pieces of different CPUs are interleaved in a ring. Those of one CPU and program come in order and carry the
//! serial of their capture. Pieces whose capture never came, because the ring filled up, are dropped at the next serial.

use std::ops::Range;

use bytemuck::Zeroable;
use stallscope_perf::{CallChain, Mode, Sample, Task, UserRegisters, UserStack};
use stallscope_types::{Address, Cpu, Pid, StackRun, Tid, Timestamp, TopSource};

use super::allocator::{self, HeapCall};
use super::cgroups::CgroupId;
use super::layout::{
    self, EXEC, HAS_REGISTERS, HEAP, IN_EXEC, IN_KERNEL, IS_32_BIT, IS_FULL, PIECE, REGISTERS, WRITERS, split,
};
use super::processes::{ProgramStart, ThreadExit};
use super::waits::Wait;

/// A thread as the program found it.
pub struct Capture<'a> {
    /// What it found.
    pub sample: Sample<'a>,
    /// Why it looked.
    pub occasion: Occasion<'a>,
    /// The thread's cgroup, if it looked at that.
    pub cgroup: Option<CgroupId>,
}

/// When the program captures a thread.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// An event has overflowed.
    Sample,
    /// A process is about to lose its memory, and this is its last stack.
    LastStack,
    /// A thread that has samples with counts has ended. This has only its number, and what every event has counted since.
    LastCounts,
    /// It has started a program. This has no stack.
    ProgramStart(ProgramStart<'a>),
    /// It is ending. This has no stack.
    ThreadExit(ThreadExit),
    /// It wakes another thread, whose wait is sampled.
    Waking {
        /// That thread.
        woken: Tid,
        /// The moment, as the wait gives it.
        time: Timestamp,
    },
    /// It is on a CPU again, after a wait that is sampled.
    Resumed(Wait<'a>),
    /// A survey has found it blocked. This has its registers and its kernel frames, but no copy of its stack.
    FoundBlocked(Wait<'a>),
    /// A later survey has found it in the same wait. This has no stack.
    StillBlocked(Wait<'a>),
    /// It has called an allocator.
    Heap(HeapCall),
}

impl<'a> Occasion<'a> {
    fn parse(number: u16, details: &'a [u8]) -> Option<Self> {
        Some(match number {
            layout::SAMPLE => Self::Sample,
            layout::LAST_STACK => Self::LastStack,
            layout::LAST_COUNTS => Self::LastCounts,
            layout::PROGRAM_START => Self::ProgramStart(ProgramStart::parse(details)?),
            layout::THREAD_EXIT => Self::ThreadExit(split(details)?.0),
            layout::WAKER => {
                let [time, woken]: [u64; 2] = split(details)?.0;
                Self::Waking { woken: Tid(woken as u32), time: Timestamp(time) }
            }
            layout::RESUMED => Self::Resumed(Wait::parse(details)?),
            layout::FOUND_BLOCKED => Self::FoundBlocked(Wait::parse(details)?),
            layout::STILL_BLOCKED => Self::StillBlocked(Wait::parse(details)?),
            layout::HEAP_CALL => Self::Heap(split::<allocator::Details>(details)?.0.parse()?),
            _ => return None,
        })
    }
}

/// Captures in order of time. Reuse one to keep its memory.
#[derive(Default)]
pub struct Captures {
    bytes: Vec<u8>,
    runs: Vec<StackRun>,
    entries: Vec<Entry>,
    /// How many samples have not fitted into the rings since the captures before.
    pub lost: u64,
    /// How many waits have gone unreported since then, for lack of room in the rings or in the table of threads.
    pub lost_waits: u64,
    /// How many ends of sampled allocations have.
    pub lost_frees: u64,
    /// Whether a process of the target has started a program since then.
    pub has_exec: bool,
}

struct Entry {
    header: layout::Capture,
    words: Range<usize>,
    stack: Range<usize>,
    heap: Range<usize>,
    runs: Range<usize>,
    /// What it tells of, if that is not among its words.
    call: Option<HeapCall>,
}

/// The pieces of a capture so far.
#[derive(Default)]
struct Pieces {
    serial: u32,
    bytes: Vec<u8>,
    runs: Vec<StackRun>,
    heap: Vec<u8>,
}

/// What has been read of one ring and is not complete or not due.
#[derive(Default)]
pub(super) struct Assembler {
    by_writer: Vec<Pieces>,
    /// A capture that was taken after the end of the last read.
    held: Vec<u8>,
}

impl Pieces {
    fn add(&mut self, address: Address, bytes: &[u8]) {
        let (start, length) = (self.bytes.len() as u32, bytes.len() as u32);
        match self.runs.last_mut().filter(|last| last.address.0.wrapping_add(last.length.into()) == address.0)
        {
            Some(last) => last.length += length,
            None => self.runs.push(StackRun { address, start, length }),
        }
        self.bytes.extend_from_slice(bytes);
    }
}

impl Assembler {
    fn pieces(&mut self, record: layout::Record) -> &mut Pieces {
        let index = record.cpu as usize * WRITERS + usize::from(record.writer);
        if index >= self.by_writer.len() {
            self.by_writer.resize_with(index + 1, Pieces::default);
        }
        let pieces = &mut self.by_writer[index];
        if std::mem::replace(&mut pieces.serial, record.serial) != record.serial {
            pieces.bytes.clear();
            pieces.runs.clear();
            pieces.heap.clear();
        }
        pieces
    }

    /// Takes in the capture that was held, if there is one. Returns whether to read on.
    pub(super) fn resume(&mut self, until: Timestamp, out: &mut Captures) -> bool {
        let held = std::mem::take(&mut self.held);
        held.is_empty() || self.add(&held, until, out)
    }

    /// Takes in a record. Returns whether to read on, which is not so after a capture that is later than `until`.
    pub(super) fn add(&mut self, record: &[u8], until: Timestamp, out: &mut Captures) -> bool {
        if let Some((piece, bytes)) =
            split::<layout::Piece>(record).filter(|(piece, _)| piece.record.kind == PIECE)
        {
            let bytes = bytes.get(..piece.record.length as usize).unwrap_or_default();
            self.pieces(piece.record).add(Address(piece.address), bytes);
        } else if let Some((start, entries)) =
            split::<layout::Record>(record).filter(|(start, _)| start.kind == HEAP)
        {
            self.pieces(start).heap.extend(entries.get(..start.length as usize).unwrap_or_default());
        } else if let Some((header, words)) = split::<layout::Capture>(record) {
            if header.time > until.0 {
                self.held = record.to_vec();
                return false;
            }
            let pieces = self.pieces(header.record);
            if header.copy_end != 0 {
                pieces.add(Address(header.copy_end), &[]);
            }
            pieces.runs.sort_unstable_by_key(|run| run.address);
            let mut append = |bytes: &[u8]| {
                out.bytes.extend_from_slice(bytes);
                out.bytes.len() - bytes.len()..out.bytes.len()
            };
            let (words, stack, heap) = (append(words), append(&pieces.bytes), append(&pieces.heap));
            out.entries.push(Entry {
                header,
                words,
                stack,
                heap,
                runs: out.runs.len()..out.runs.len() + pieces.runs.len(),
                call: None,
            });
            out.runs.extend(&pieces.runs);
        } else {
            out.has_exec |= split::<layout::Record>(record).is_some_and(|(record, _)| record.kind == EXEC);
        }
        true
    }
}

impl Captures {
    /// Removes them all.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.runs.clear();
        self.entries.clear();
        self.has_exec = false;
    }

    /// Adds a call that was reported from inside the process. A `copy` has its registers in perf's order, the stack from
    /// the stack pointer on, and whether that goes on.
    pub fn add_heap_call(
        &mut self,
        task: Task,
        time: Timestamp,
        call: HeapCall,
        copy: Option<(&[u8], &[u8], bool)>,
    ) {
        let (registers, stack, is_cut) = copy.unwrap_or((&[0; 8 * REGISTERS], &[], false));
        let flags = if copy.is_some() { HAS_REGISTERS } else { 0 } | if is_cut { IS_FULL } else { 0 };
        let ip = registers.as_chunks().0.get(layout::IP).map_or(0, |ip| u64::from_ne_bytes(*ip));
        let (time, pid, tid) = (time.0, task.pid.0, task.tid.0);
        let header = layout::Capture { time, ip, pid, tid, flags, stands_for: 1, ..Zeroable::zeroed() };
        let [words, stack] = [registers, stack].map(|bytes| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        });
        self.entries.push(Entry { header, words, stack, heap: 0..0, runs: 0..0, call: Some(call) });
    }

    /// Puts them in order, and takes note of the samples, the waits and the frees that were `lost`.
    pub fn finish(&mut self, lost: [u64; 3]) {
        [self.lost, self.lost_waits, self.lost_frees] = lost;
        self.entries.sort_by_key(|entry| entry.header.time);
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    /// Each of them, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = Capture<'_>> {
        self.entries.iter().filter_map(|entry| self.capture(entry))
    }

    fn capture(&self, Entry { header, words, stack, heap, runs, call }: &Entry) -> Option<Capture<'_>> {
        let has = |flag: u16| header.flags & flag != 0;
        let (word_count, bytes) =
            (REGISTERS + usize::from(header.counts + header.chain), &self.bytes[words.clone()]);
        let (words, details) = bytes.split_at_checked(8 * word_count)?;
        let (registers, rest) = words.as_chunks().0.split_at(REGISTERS);
        let (counts, chain) = rest.split_at(header.counts.into());
        // Only an event's overflow comes with an address in the kernel.
        let ip = if header.ip == 0 {
            CallChain::native(chain).kernel().iter().next().unwrap_or(0)
        } else {
            header.ip
        };
        let task = Task { pid: Pid(header.pid), tid: Tid(header.tid) };
        let mode = if has(IN_KERNEL) { Mode::Kernel } else { Mode::User };
        let mut sample =
            Sample::bare(task, mode, Address(ip), Timestamp(header.time), Some(Cpu(header.record.cpu)));
        (sample.event, sample.period) =
            (header.event.into(), header.period.saturating_mul(header.stands_for.into()));
        (sample.chain, sample.own_counts, sample.is_in_exec) =
            (Some(CallChain::native(chain)), counts, has(IN_EXEC));
        sample.times = (header.running > 0).then_some((header.enabled, header.running));
        if has(HAS_REGISTERS) {
            let sources = [TopSource::Guessed, TopSource::Bounded, TopSource::Learnt, TopSource::Alternate];
            let top =
                usize::from(header.top_source).checked_sub(1).and_then(|index| sources.get(index).copied());
            sample.registers = Some(UserRegisters::native(registers, !has(IS_32_BIT)));
            sample.stack = Some(UserStack::scattered(
                &self.bytes[stack.clone()],
                &self.runs[runs.clone()],
                top,
                has(IS_FULL),
            ));
        }
        (sample.stands_for, sample.heap) = (header.stands_for, &self.bytes[heap.clone()]);
        Some(Capture {
            sample,
            cgroup: (header.cgroup != 0).then_some(CgroupId(header.cgroup)),
            occasion: call.map(Occasion::Heap).or_else(|| Occasion::parse(header.occasion, details))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;

    use super::*;

    fn record(kind: u16, cpu: u32, serial: u32, length: usize) -> layout::Record {
        layout::Record { kind, writer: 0, cpu, serial, length: length as u32 }
    }

    fn piece(cpu: u32, serial: u32, address: u64, bytes: &[u8]) -> Vec<u8> {
        [
            bytes_of(&layout::Piece { record: record(PIECE, cpu, serial, bytes.len()), address }),
            bytes,
            b"room",
        ]
        .concat()
    }

    fn capture(cpu: u32, serial: u32, time: u64, copy_end: u64) -> Vec<u8> {
        let record = record(1, cpu, serial, 0);
        let header = layout::Capture { record, time, copy_end, flags: HAS_REGISTERS, ..Zeroable::zeroed() };
        [bytes_of(&header), &[0; 8 * REGISTERS]].concat()
    }

    /// Each capture as its time and its runs.
    fn describe(captures: &mut Captures) -> Vec<String> {
        captures.finish([0; 3]);
        let describe = |Capture { sample, .. }| {
            let stack = sample.stack.unwrap();
            let runs = stack.runs.iter().map(|run| {
                let bytes = &stack.bytes[run.start as usize..][..run.length as usize];
                format!(" {}:{}", run.address.0, String::from_utf8_lossy(bytes))
            });
            format!("{}{}", sample.time.0, runs.collect::<String>())
        };
        captures.iter().map(describe).collect()
    }

    #[test]
    fn interleaved_pieces_go_to_their_own_captures_and_orphans_to_none() {
        let (mut assembler, mut captures) = (Assembler::default(), Captures::default());
        for record in [
            piece(0, 1, 50, b"lost"),
            piece(0, 2, 100, b"ab"),
            piece(1, 2, 900, b"signal"),
            piece(0, 2, 102, b"cd"),
            piece(1, 2, 300, b"main"),
            capture(1, 2, 8, 304),
            piece(0, 2, 110, b"ef"),
            capture(0, 2, 7, 120),
        ] {
            assert!(assembler.add(&record, Timestamp(10), &mut captures));
        }
        assert_eq!(describe(&mut captures), ["7 100:abcd 110:ef 120:", "8 300:main 900:signal"]);
    }

    #[test]
    fn a_capture_that_is_not_due_waits_with_its_pieces() {
        let (mut assembler, mut captures) = (Assembler::default(), Captures::default());
        assembler.add(&piece(0, 1, 100, b"ab"), Timestamp(10), &mut captures);
        assert!(!assembler.add(&capture(0, 1, 12, 102), Timestamp(10), &mut captures));
        assert!(!assembler.resume(Timestamp(11), &mut captures) && captures.iter().count() == 0);
        assert!(
            assembler.resume(Timestamp(12), &mut captures) && assembler.resume(Timestamp(13), &mut captures)
        );
        assert_eq!(describe(&mut captures), ["12 100:ab"]);
    }
}
