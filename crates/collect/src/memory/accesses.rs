//! From samples of any of the four sources to accesses, for live records and for perf.data alike.

use stallscope_binaries::code::Found;
use stallscope_perf::live::{Burst, Trap};
use stallscope_perf::spe::Operation;
use stallscope_perf::{MemoryAccess, Mode, Record, Sample, Switch};
use stallscope_recording::{
    Access, Accesses, Append, Data, MemorySetup, MemorySource, Samples, Sighting, UnresolvedAccess,
};
use stallscope_stacks::naming::Namer;
use stallscope_stacks::{Machine, Stacks};
use stallscope_types::{Address, Direction, ElfAddress, Supplier, Timestamp, UnresolvedReason};

use super::earlier::HotCode;
use super::instructions::{Code, Instructions};
use super::placing::Placing;
use super::regions::Regions;
use super::running_tasks::RunningTasks;
use super::suspects::Suspects;
use super::variables::{VariableRequests, VariableUses};
use super::watch_plan::WatchPlan;
use crate::gaps::Gaps;

const ACCESSES_IN_A_CHUNK: usize = 32_768;

/// What a burst can be for.
#[derive(Clone, Copy)]
enum Watch {
    Line,
    Placing,
    Roaming,
}

pub(crate) struct AccessCollector {
    source: MemorySource,
    instructions: Instructions,
    regions: Regions,
    running: RunningTasks,
    suspects: Suspects,
    placing: Placing,
    /// When each kind of [`Watch`] last had a burst.
    last_watch: [Timestamp; 3],
    variable_uses: VariableUses,
    accesses: Accesses,
    /// For operations whose thread is not known.
    gaps: Gaps,
}

/// What has been collected.
pub(crate) struct Collected {
    gaps: Samples,
    data: Data,
    accesses: Accesses,
    variables: VariableRequests,
}

impl Collected {
    /// Adds it to `out`, which has the tables that it refers to. With a `namer` the variables are named too, from DWARF.
    pub(crate) fn append(self, out: &mut impl Append, namer: Option<&Namer>) {
        out.append(self.gaps);
        out.append(self.data);
        out.append(self.accesses);
        namer.into_iter().zip([self.variables]).for_each(|(namer, variables)| variables.answer(namer, out));
    }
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

impl Draft {
    fn of(code: &Code, found: &Found, sighting: Sighting) -> Self {
        let memory = MemoryAccess {
            address: found.address,
            direction: found.direction,
            latency: 0,
            supplier: Supplier::Unknown,
        };
        let ip = Address(found.instruction.0.wrapping_add(code.bias));
        Self { ip, memory, size: found.size, sighting, sweeps: found.sweeps }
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

impl AccessCollector {
    pub(crate) fn new(setup: MemorySetup, hot_code: HotCode) -> Self {
        let mut instructions = Instructions::default();
        instructions.hot_code = hot_code;
        let (source, suspects) = (setup.source, Suspects::new(setup.line_bytes()));
        let (regions, running, placing, last_watch, variable_uses, accesses, gaps) = Default::default();
        Self {
            source,
            instructions,
            regions,
            running,
            suspects,
            placing,
            last_watch,
            variable_uses,
            accesses,
            gaps,
        }
    }

    /// What it needs its stacks to keep.
    pub(crate) fn stack_options(setup: MemorySetup) -> stallscope_stacks::Options {
        stallscope_stacks::Options {
            data_mappings: true,
            ended_processes: setup.source == MemorySource::Spe,
            ..Default::default()
        }
    }

    /// Takes in any record but a sample of an event that has nothing to do with memory.
    pub(crate) fn handle(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        time: Timestamp,
        record: &Record<'_>,
    ) {
        match *record {
            Record::Sample(ref sample) => self.add_sample(stacks, machine, sample),
            Record::Operation(ref operation) => self.add_operation(stacks, machine, time, operation),
            Record::Runs(task, cpu) | Record::Switch { task, cpu: Some(cpu), direction: Switch::In } => {
                self.running.switch(cpu, time, task)
            }
            Record::Lost { .. } => self.running.lose_track(time),
            _ => {}
        }
    }

    /// Takes in a sample of a timer, or of hardware that gives the address itself.
    fn add_sample(&mut self, stacks: &mut Stacks, machine: &mut impl Machine, sample: &Sample<'_>) {
        let (drafts, outcome) = match (sample.memory, self.instructions.at(stacks, machine, sample, false)) {
            _ if sample.mode != Mode::User => (Vec::new(), Err(UnresolvedReason::InKernel)),
            (Some(memory), code) => {
                let operands = code.iter().flat_map(|code| &code.window.sampled().operands);
                let (memory, size) =
                    corrected(memory, operands.map(|operand| (operand.direction, operand.size)));
                (
                    vec![Draft { ip: sample.ip, memory, size, sighting: Sighting::Sampled, sweeps: false }],
                    Ok(()),
                )
            }
            (None, _) if self.source != MemorySource::Timer => (Vec::new(), Err(UnresolvedReason::NoAccess)),
            (None, None) => (Vec::new(), Err(UnresolvedReason::NoCode)),
            (None, Some(code)) => {
                let (found, outcome) = code.replay(sample);
                let kept = found.iter().filter(|found| found.is_culprit || code.is_hot);
                let lost = code.window.culprit().filter(|_| outcome == Err(UnresolvedReason::RegistersLost));
                let expected = lost.and_then(|culprit| {
                    self.placing.expect(sample.task, Address(culprit.address.0.wrapping_add(code.bias)))
                });
                let drafts = kept.map(|found| {
                    Draft::of(
                        &code,
                        found,
                        if found.is_culprit { Sighting::Sampled } else { Sighting::Nearby },
                    )
                });
                (
                    drafts.chain(expected.map(|found| Draft::of(&code, &found, Sighting::Placed))).collect(),
                    outcome,
                )
            }
        };
        let is_spent = self.add_accesses(stacks, machine, sample, &drafts);
        let thread = stacks.thread(machine, sample.task, sample.time);
        self.suspects.count_sample();
        // An address where nothing is mapped shows that the thread came another way.
        let reason = outcome.err().unwrap_or(UnresolvedReason::UnknownPath);
        self.accesses.unresolved.extend((!is_spent).then_some(UnresolvedAccess {
            time: sample.time,
            thread,
            reason,
        }));
    }

    /// Takes in an operation of Arm's statistical profiler.
    fn add_operation(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        time: Timestamp,
        operation: &Operation,
    ) {
        let stated = operation.tid.and_then(|tid| stacks.find_task(tid));
        match stated.or_else(|| self.running.at(operation.cpu?, time)) {
            Some(task) => {
                let mut sample = Sample::bare(task, operation.mode, operation.ip, time, operation.cpu);
                sample.memory = operation.memory;
                self.add_sample(stacks, machine, &sample);
            }
            None if operation.mode == Mode::User => self.gaps.follow(time, &Record::Dropped(1)),
            None => {}
        }
    }

    /// Takes in a hit of a burst.
    pub(super) fn add_hit(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        trap: Trap,
        hit: &Sample<'_>,
    ) {
        // x86 reports an access after its instruction, and Arm before.
        let has_trapped = trap == Trap::Access && cfg!(target_arch = "x86_64");
        let Some(code) = self.instructions.at(stacks, machine, hit, has_trapped) else { return };
        let (found, _) = code.replay(hit);
        let found = match trap {
            Trap::Access => Vec::from_iter(watched_access(&code, &found, hit, has_trapped)),
            Trap::Execution => {
                let own = found.iter().find(|found| found.instruction == code.window.sampled().address);
                own.inspect(|own| self.placing.hit(hit.task, hit.ip, **own));
                found
            }
        };
        let drafts: Vec<_> = found.iter().map(|found| Draft::of(&code, found, Sighting::Watched)).collect();
        self.add_accesses(stacks, machine, hit, &drafts);
    }

    /// What the burst that begins at `time` should watch. The kinds take turns.
    pub(super) fn next_watch(&mut self, time: Timestamp) -> Option<WatchPlan> {
        let Self { suspects, placing, last_watch, .. } = self;
        let mut kinds = [Watch::Line, Watch::Placing, Watch::Roaming];
        kinds.sort_by_key(|kind| last_watch[*kind as usize]);
        let (kind, plan) = kinds.into_iter().find_map(|kind| {
            let plan = match kind {
                Watch::Line => suspects.next(),
                Watch::Placing => placing.next(suspects.samples),
                Watch::Roaming => suspects.roaming.next(),
            };
            Some((kind, plan?))
        })?;
        last_watch[kind as usize] = time;
        self.accesses.bursts.push(time);
        Some(plan)
    }

    /// Passes on the samples that waited for the burst that has just ended, or with `is_last` all that wait.
    pub(super) fn settle(&mut self, is_last: bool) {
        let settled = self.placing.settle(is_last);
        self.accesses.unresolved.extend(settled.lost);
        for (task, access) in settled.placed {
            self.suspects.count_access(task, &access);
            self.accesses.found.push(access);
        }
    }

    /// Returns whether one that the sample was spent on is among those added.
    fn add_accesses(
        &mut self,
        stacks: &mut Stacks,
        machine: &mut impl Machine,
        sample: &Sample<'_>,
        drafts: &[Draft],
    ) -> bool {
        if drafts.is_empty() {
            return false;
        }
        let (mut frames, mut is_spent) = (Vec::new(), false);
        let end = stacks.unwind(machine, sample, &mut frames);
        let mut inner = stacks.frames_at(machine, sample, sample.ip).len().max(1).min(frames.len());
        let (time, cpu, thread) = (sample.time, sample.cpu, stacks.thread(machine, sample.task, sample.time));
        for &Draft { ip, memory, size, sighting, sweeps } in drafts {
            let MemoryAccess { address, direction, latency, supplier } = memory;
            let Some(owner) = self.regions.owner(stacks, machine, sample, address) else { continue };
            let own = stacks.frames_at(machine, sample, ip);
            if !own.is_empty() {
                frames.splice(..std::mem::replace(&mut inner, own.len()), own);
            }
            let (Some(stack), region) = (stacks.intern(&frames, end), owner.region) else { continue };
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
                Some((module, inside)) => {
                    // An access that straddles two lines is named in both.
                    let to_next_line = self.suspects.line_bytes - address.0 % self.suspects.line_bytes;
                    for offset in [0, to_next_line].into_iter().filter(|offset| *offset < size.max(1).into())
                    {
                        let variable = (module, ElfAddress(inside.0.wrapping_add(offset)));
                        self.variable_uses.member(
                            region,
                            Address(address.0.wrapping_add(offset)),
                            variable,
                            frames[0],
                        );
                    }
                }
                None => self.variable_uses.pointees(&frames),
            }
            if sighting == Sighting::Placed {
                self.placing.hold(sample.task, access);
            } else {
                self.suspects.count_access(sample.task, &access);
                self.accesses.found.push(access);
            }
            is_spent |= sighting.is_spent();
        }
        is_spent
    }

    /// Whether enough has gathered to be worth a chunk.
    pub(crate) fn is_full(&self) -> bool {
        self.accesses.found.len() + self.accesses.unresolved.len() >= ACCESSES_IN_A_CHUNK
    }

    /// Removes what has been collected. If that `ends_segment`, nothing is held back, and the segment's ids are forgotten.
    pub(crate) fn take(&mut self, stacks: &Stacks, ends_segment: bool) -> Collected {
        let (mut variables, data) = (VariableRequests::default(), self.regions.data.take());
        if ends_segment {
            self.settle(true);
            self.instructions.clear();
            self.regions = Regions::default();
            variables = std::mem::take(&mut self.variable_uses).into_requests(stacks);
        }
        Collected { gaps: self.gaps.take(), data, accesses: std::mem::take(&mut self.accesses), variables }
    }
}

/// The access among those `found` that the watchpoint of `hit` caught.
fn watched_access(code: &Code, found: &[Found], hit: &Sample<'_>, has_trapped: bool) -> Option<Found> {
    let word = hit.address?;
    let instruction = if has_trapped { code.window.previous()? } else { code.window.sampled() };
    let touches_word = |found: &&Found| {
        word.0.wrapping_sub(found.address.0) < found.size.into()
            || found.address.0.wrapping_sub(word.0) < Burst::WORD_BYTES
    };
    let mut own = found.iter().filter(|found| found.instruction == instruction.address).peekable();
    match instruction.operands[..] {
        // Without the registers, only an access to a whole word is known to the byte.
        [operand] if own.peek().is_none() && u64::from(operand.size) == Burst::WORD_BYTES => Some(Found {
            instruction: instruction.address,
            address: word,
            size: operand.size,
            direction: operand.direction,
            sweeps: false,
            is_culprit: false,
        }),
        _ => own.find(touches_word).copied(),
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
