//! From samples of any of the four sources to accesses.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use stallscope_binaries::code::{Body, Found, Moment, Window};
use stallscope_binaries::unwind::Registers;
use stallscope_perf::live::{Burst, Trap};
use stallscope_perf::spe::Operation;
use stallscope_perf::{MemoryAccess, Mode, Sample};
use stallscope_recording::{
    Access, Accesses, Blank, Caller, FrameId, GapKind, MemorySetup, MemorySource, ModuleId, Sighting,
};
use stallscope_types::{Address, Arch, BlankReason, Direction, ElfAddress, FileOffset, Supplier, Timestamp};

use super::Pipeline;
use super::tasks::Mapping;
use super::world::World;
use crate::memory::{HotCode, Placing, Suspects};
use crate::naming::Wanted;

/// Code that the earlier recording did not show as hot counts as hot after so many samples.
const SAMPLES_TO_BE_HOT: u32 = 8;
/// Past this many decoded instructions the cache starts afresh.
const MOST_INSTRUCTIONS: usize = 500_000;

struct Site {
    window: Option<Rc<Window>>,
    samples: u32,
}

/// The state of a pass that collects accesses.
pub(crate) struct Memory {
    setup: MemorySetup,
    hot_code: HotCode,
    bodies: FxHashMap<(ModuleId, ElfAddress), Option<Rc<Body>>>,
    instructions: usize,
    /// By module and offset, and by whether a watchpoint trapped there.
    sites: FxHashMap<(ModuleId, FileOffset, bool), Site>,
    pub(crate) suspects: Suspects,
    pub(crate) placing: Placing,
    pub(super) wanted: Wanted,
    pub(super) accesses: Accesses,
}

/// The code at a sample.
struct Code {
    window: Rc<Window>,
    /// What the loader added to the addresses of its file.
    bias: u64,
    is_hot: bool,
}

/// An access that has yet to be given its stack and region.
#[derive(Clone, Copy)]
struct Draft {
    ip: Address,
    memory: MemoryAccess,
    size: u16,
    sighting: Sighting,
    sweeps: bool,
}

impl Memory {
    pub(crate) fn new(setup: MemorySetup, hot_code: HotCode) -> Self {
        Self {
            setup,
            hot_code,
            bodies: FxHashMap::default(),
            instructions: 0,
            sites: FxHashMap::default(),
            suspects: Suspects::new(setup.line_bytes()),
            placing: Placing::default(),
            wanted: Wanted::default(),
            accesses: Accesses::default(),
        }
    }

    /// Whether accesses come late, from a trace buffer.
    pub(super) fn is_traced(&self) -> bool {
        self.setup.source == MemorySource::Spe
    }
}

impl Code {
    fn draft(&self, found: &Found, sighting: Sighting) -> Draft {
        let memory = MemoryAccess {
            address: found.address,
            direction: found.direction,
            latency: 0,
            supplier: Supplier::Unknown,
        };
        Draft {
            ip: Address(found.instruction.0.wrapping_add(self.bias)),
            memory,
            size: found.size,
            sighting,
            sweeps: found.sweeps,
        }
    }

    /// The accesses around `sample`, and whether one of them held it up.
    fn replay(&self, sample: &Sample<'_>) -> (Vec<Found>, Result<(), BlankReason>) {
        let Some(sampled) = sample.registers else { return (Vec::new(), Err(BlankReason::RegistersLost)) };
        let registers = Registers::from_perf(sampled.likely_arch(), |number| sampled.get(number));
        let mut found = Vec::new();
        let outcome = self.window.replay(
            &Moment { registers, stack: sample.stack.map_or(&[], |stack| stack.bytes), bias: self.bias },
            &mut found,
        );
        (found, outcome)
    }
}

/// What the hardware said of an access and its size, given the operands of the instruction. No hardware gives
/// the size. Some takes an atomic operation for a mere load, and Intel's efficiency cores a store too.
fn corrected(said: MemoryAccess, operands: impl Iterator<Item = (Direction, u16)>) -> (MemoryAccess, u16) {
    match operands.max_by_key(|(direction, _)| direction.writes() == said.direction.writes()) {
        Some((direction @ Direction::ReadWrite, size)) => (MemoryAccess { direction, ..said }, size),
        Some((direction @ Direction::Write, size)) if !said.direction.writes() => {
            (MemoryAccess { direction, supplier: Supplier::Unknown, ..said }, size)
        }
        operand => (said, operand.map_or(0, |(_, size)| size)),
    }
}

fn stack_pointer(sample: &Sample<'_>) -> Option<Address> {
    let registers = sample.registers?;
    registers.get(if registers.likely_arch() == Arch::X86_64 { 7 } else { 31 }).map(Address)
}

impl Pipeline {
    fn code(&mut self, world: &mut impl World, sample: &Sample<'_>, has_trapped: bool) -> Option<Code> {
        let (memory, mappings) = (self.memory.as_mut()?, &self.tasks.process(sample.task.pid).mappings);
        let Mapping::File(file, base) = mappings.get(sample.ip)? else { return None };
        let (module, binary) = self.files.module(world, &mut self.frames, file, sample.time);
        let offset = FileOffset(sample.ip.0.wrapping_sub(base.0));
        let address = binary.address_of(offset)?;
        if memory.instructions > MOST_INSTRUCTIONS {
            (memory.bodies, memory.sites, memory.instructions) = Default::default();
        }
        let site = memory.sites.entry((*module, offset, has_trapped)).or_insert_with(|| {
            let body = binary.function_around(address).ok().and_then(|bounds| {
                let decode = || {
                    binary
                        .decode(bounds.clone())
                        .ok()
                        .inspect(|body| memory.instructions += body.instructions.len())
                        .map(Rc::new)
                };
                memory.bodies.entry((*module, bounds.start)).or_insert_with(decode).clone()
            });
            let samples = if memory.hot_code.has(&file.path(), offset) { SAMPLES_TO_BE_HOT } else { 0 };
            Site {
                window: body.and_then(|body| Window::new(body, address, has_trapped)).map(Rc::new),
                samples,
            }
        });
        site.samples = site.samples.saturating_add(1);
        Some(Code {
            window: site.window.clone()?,
            bias: sample.ip.0.wrapping_sub(address.0),
            is_hot: site.samples >= SAMPLES_TO_BE_HOT,
        })
    }

    /// Takes in a sample of a timer, or of hardware that gives the address itself.
    pub(super) fn memory_sample(&mut self, world: &mut impl World, sample: &Sample<'_>) {
        let Some(source) = self.memory.as_ref().map(|memory| memory.setup.source) else {
            return;
        };
        let code = self.code(world, sample, false);
        let (drafts, outcome) = match (sample.memory, code) {
            _ if sample.mode != Mode::User => (Vec::new(), Err(BlankReason::InKernel)),
            (Some(memory), code) => {
                let operands = code.iter().flat_map(|code| &code.window.sampled().operands);
                let (memory, size) =
                    corrected(memory, operands.map(|operand| (operand.direction, operand.size)));
                (
                    vec![Draft { ip: sample.ip, memory, size, sighting: Sighting::Sampled, sweeps: false }],
                    Ok(()),
                )
            }
            (None, _) if source != MemorySource::Timer => (Vec::new(), Err(BlankReason::NoAccess)),
            (None, None) => (Vec::new(), Err(BlankReason::NoCode)),
            (None, Some(code)) => {
                let (found, outcome) = code.replay(sample);
                let kept = found.iter().filter(|found| found.is_culprit || code.is_hot);
                let lost = code
                    .window
                    .culprit()
                    .filter(|_| outcome == Err(BlankReason::RegistersLost))
                    .zip(self.memory.as_mut());
                let expected = lost.and_then(|(culprit, memory)| {
                    memory.placing.expect(sample.task, Address(culprit.address.0.wrapping_add(code.bias)))
                });
                let drafts = kept.map(|found| {
                    code.draft(found, if found.is_culprit { Sighting::Sampled } else { Sighting::Nearby })
                });
                (drafts.chain(expected.map(|found| code.draft(&found, Sighting::Placed))).collect(), outcome)
            }
        };
        let is_spent = self.add_accesses(world, sample, &drafts);
        let thread = self.tasks.thread(world, &mut self.frames.tables, sample.task, sample.time);
        if let Some(memory) = &mut self.memory {
            memory.suspects.count_sample();
            // An address where nothing is mapped shows that the thread came another way.
            let reason = outcome.err().unwrap_or(BlankReason::UnknownPath);
            memory.accesses.blanks.extend((!is_spent).then_some(Blank { time: sample.time, thread, reason }));
        }
    }

    /// Takes in an operation of Arm's statistical profiler.
    pub(super) fn operation(&mut self, world: &mut impl World, time: Timestamp, operation: &Operation) {
        let stated = operation.tid.and_then(|tid| self.tasks.find(tid));
        match stated.or_else(|| self.occupants.at(operation.cpu?, time)) {
            Some(task) => {
                let mut sample = Sample::bare(task, operation.mode, operation.ip, time, operation.cpu);
                sample.memory = operation.memory;
                self.memory_sample(world, &sample);
            }
            None if operation.mode == Mode::User => self.gap(GapKind::LostSamples, 1),
            None => {}
        }
    }

    /// Takes in a hit of a burst.
    pub(crate) fn watched(&mut self, world: &mut impl World, trap: Trap, hit: &Sample<'_>) {
        match trap {
            Trap::Access => self.word_hit(world, hit),
            Trap::Execution => self.instruction_hit(world, hit),
        }
    }

    /// Passes on the samples that waited for a burst.
    pub(crate) fn settle(&mut self, is_last: bool) {
        let Some(memory) = &mut self.memory else { return };
        let settled = memory.placing.settle(is_last);
        memory.accesses.blanks.extend(settled.lost);
        for (task, access) in settled.placed {
            memory.suspects.count_access(task, &access);
            memory.accesses.found.push(access);
        }
    }

    fn instruction_hit(&mut self, world: &mut impl World, hit: &Sample<'_>) {
        let Some((code, memory)) = self.code(world, hit, false).zip(self.memory.as_mut()) else { return };
        let (found, _) = code.replay(hit);
        found
            .iter()
            .find(|found| found.instruction == code.window.sampled().address)
            .inspect(|own| memory.placing.hit(hit.task, hit.ip, **own));
        self.add_accesses(
            world,
            hit,
            &found.iter().map(|found| code.draft(found, Sighting::Watched)).collect::<Vec<_>>(),
        );
    }

    /// x86 reports an access after its instruction, and Arm before.
    fn word_hit(&mut self, world: &mut impl World, hit: &Sample<'_>) {
        let has_trapped = cfg!(target_arch = "x86_64");
        let Some((code, word)) = self.code(world, hit, has_trapped).zip(hit.address) else { return };
        let Some(instruction) =
            (if has_trapped { code.window.previous() } else { Some(code.window.sampled()) })
        else {
            return;
        };
        let (found, _) = code.replay(hit);
        let touches_word = |found: &&Found| {
            word.0.wrapping_sub(found.address.0) < found.size.into()
                || found.address.0.wrapping_sub(word.0) < Burst::WORD_BYTES
        };
        let mut own = found.iter().filter(|found| found.instruction == instruction.address).peekable();
        let access = match instruction.operands[..] {
            // Without the registers, only an access to a whole word is known to the byte.
            [operand] if own.peek().is_none() && u64::from(operand.size) == Burst::WORD_BYTES => {
                Some(Found {
                    instruction: instruction.address,
                    address: word,
                    size: operand.size,
                    direction: operand.direction,
                    sweeps: false,
                    is_culprit: false,
                })
            }
            _ => own.find(touches_word).copied(),
        };
        self.add_accesses(world, hit, access.map(|found| code.draft(&found, Sighting::Watched)).as_slice());
    }

    /// Returns whether one that the sample was spent on is among those added.
    fn add_accesses(&mut self, world: &mut impl World, sample: &Sample<'_>, drafts: &[Draft]) -> bool {
        if drafts.is_empty() {
            return false;
        }
        let mut frames: Vec<FrameId> = Vec::new();
        let end = self.walk(world, sample, &mut frames).map_or_else(Caller::Cut, |()| Caller::Root);
        let thread = self.tasks.thread(world, &mut self.frames.tables, sample.task, sample.time);
        let mut is_spent = false;
        for &Draft {
            ip,
            memory: MemoryAccess { address, direction, latency, supplier },
            size,
            sighting,
            sweeps,
        } in drafts
        {
            let Some(owner) = self.owner(world, sample.task.pid, address, stack_pointer(sample)) else {
                continue;
            };
            if let Some((innermost, frame)) = frames.first_mut().zip(self.user_frame(world, sample, ip)) {
                *innermost = frame;
            }
            let Some((stack, memory)) = self.frames.stack(&frames, end).zip(self.memory.as_mut()) else {
                continue;
            };
            let (time, cpu, region) = (sample.time, sample.cpu, owner.region);
            let access = Access {
                time,
                thread,
                cpu,
                stack,
                ip,
                region,
                address,
                size,
                direction,
                sighting,
                sweeps,
                latency,
                supplier,
            };
            match owner.variable {
                Some(variable) => memory.wanted.member(region, address, variable, frames[0]),
                None => memory.wanted.pointees(&frames),
            }
            if sighting == Sighting::Placed {
                memory.placing.hold(sample.task, access);
            } else {
                memory.suspects.count_access(sample.task, &access);
                memory.accesses.found.push(access);
            }
            is_spent |= sighting.is_spent();
        }
        is_spent
    }
}

#[cfg(test)]
mod tests {
    use stallscope_types::Direction::{Read, ReadWrite, Write};

    use super::*;

    #[test]
    fn the_instruction_corrects_a_load_that_was_none() {
        let load =
            MemoryAccess { address: Address(8), direction: Read, latency: 9, supplier: Supplier::Ordinary };
        for (operands, expected) in [
            (&[][..], (Read, Supplier::Ordinary, 0)),
            (&[(ReadWrite, 4)], (ReadWrite, Supplier::Ordinary, 4)),
            (&[(Write, 2)], (Write, Supplier::Unknown, 2)),
            (&[(Read, 1), (Write, 2)], (Read, Supplier::Ordinary, 1)),
        ] {
            let (access, size) = corrected(load, operands.iter().copied());
            assert_eq!((access.direction, access.supplier, size), expected);
        }
    }
}
