//! Unwinding samples on several threads, ahead of their turn.
//!
//! The threads only read what the segment has interned, and see each process as it was before the first of the samples.
//! A result counts if its process still has those mappings when the sample's turn comes. They take on what is common and
//! pure: whole stacks in files that have been sampled before. Any other sample is left for its turn.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_binaries::Binary;
use stallscope_binaries::unwind::{self, CallPath, Code, Rule, Trail};
use stallscope_perf::Sample;
use stallscope_recording::{Caller, Frame, FrameId, ModuleId};
use stallscope_types::{Address, Arch, FileOffset, Pid, Tid, Timestamp};

use crate::extent::{Extent, extents};
use crate::interner::{Interner, Known};
use crate::mapping::Mapping;
use crate::ranges::Ranges;
use crate::tasks::{Process, Tasks};
use crate::walk::{skid, snapshot};

/// A mapping of a file that is a module of the segment.
struct MappedModule {
    range: Range<Address>,
    base: Address,
    module: ModuleId,
    binary: Arc<Binary>,
}

/// A frame, which may not have been interned yet.
#[derive(Clone, Copy)]
enum Place {
    Known(FrameId),
    New(Frame),
    Missing,
}

/// One sample's stack in user mode.
struct Unwound {
    time: Timestamp,
    tid: Tid,
    /// As much of it as has been interned.
    outer: Caller,
    /// Where the rest is in `places`, outermost first.
    inner: Range<usize>,
}

/// What one thread has made of its samples.
#[derive(Default)]
struct Results {
    stacks: VecDeque<Unwound>,
    places: Vec<Place>,
    rules: FxHashMap<Frame, Rule>,
    extents: Vec<Extent>,
}

/// The results that have yet to be used, in the order of their samples.
#[derive(Default)]
pub(crate) struct Ahead {
    results: VecDeque<Results>,
    /// The mappings that they assume.
    mappings: FxHashMap<Pid, Rc<Ranges<Mapping>>>,
}

/// The code of one process, as far as it is known.
struct KnownCode<'a> {
    modules: &'a [MappedModule],
    last_found: usize,
    known: Known<'a>,
    /// The rules that the segment lacks.
    rules: &'a mut FxHashMap<Frame, Rule>,
    is_lacking: bool,
}

impl Code for KnownCode<'_> {
    type Frame = Place;

    fn at(&mut self, address: Address) -> Option<(Place, &Rule)> {
        if self.modules.get(self.last_found).is_none_or(|last| !last.range.contains(&address)) {
            self.last_found = self.modules.partition_point(|mapped| mapped.range.end <= address);
        }
        let mapped = self.modules.get(self.last_found).filter(|mapped| mapped.range.contains(&address));
        self.is_lacking |= mapped.is_none();
        let MappedModule { base, module, binary, .. } = mapped?;
        let frame = Frame { module: *module, offset: address.0.wrapping_sub(base.0) };
        let site = self.known.site(frame);
        let rule = match site.and_then(|site| site.rule.as_ref()) {
            Some(rule) => rule,
            None => self.rules.entry(frame).or_insert_with(|| binary.rule(FileOffset(frame.offset))),
        };
        Some((site.map_or(Place::New(frame), |site| Place::Known(site.frame)), rule))
    }

    fn missing(&mut self) -> Place {
        Place::Missing
    }

    fn call_path(&mut self, _: Address, _: Address) -> Option<CallPath> {
        self.is_lacking = true;
        None
    }
}

/// A thread's last stack, from its root. Each frame has the stack that ends in it, as long as those are known.
#[derive(Default)]
struct Path {
    trail: Trail,
    places: Vec<Place>,
    interned: Vec<Caller>,
}

impl Path {
    fn replace(&mut self, kept: usize, inner: &[Place], known: Known<'_>) {
        self.places.truncate(kept);
        self.places.extend(inner.iter().rev());
        self.interned.truncate(kept);
        while let Some(Place::Known(frame)) = self.places.get(self.interned.len())
            && let Some(stack) = known.stack(*frame, self.outer())
        {
            self.interned.push(Caller::Stack(stack));
        }
    }

    fn outer(&self) -> Caller {
        self.interned.last().copied().unwrap_or(Caller::Root)
    }
}

fn modules_of(process: &Process, interner: &Interner) -> Vec<MappedModule> {
    let module = |(start, end, mapping): &(Address, Address, Mapping)| {
        let Mapping::File(file, base) = mapping else { return None };
        let (known, binary) = file.sampled()?;
        Some(MappedModule {
            range: *start..*end,
            base: *base,
            module: interner.id_of(known)?,
            binary: Arc::clone(binary),
        })
    };
    // A runtime's reader is on one thread, and takes its samples in order.
    process.mappings.iter().filter(|_| process.runtimes.is_empty()).filter_map(module).collect()
}

fn unwind_all(
    samples: &[Sample<'_>],
    arch: Option<Arch>,
    processes: &FxHashMap<Pid, Vec<MappedModule>>,
    known: Known<'_>,
) -> Results {
    let (mut results, mut paths, mut inner) =
        (Results::default(), FxHashMap::<_, Path>::default(), Vec::new());
    for sample in samples.iter().filter(|sample| !sample.is_in_exec && skid(sample).is_none()) {
        let Some((snapshot, modules)) = snapshot(sample, arch).zip(processes.get(&sample.task.pid)) else {
            continue;
        };
        let mut code =
            KnownCode { modules, last_found: 0, known, rules: &mut results.rules, is_lacking: false };
        let path = paths.entry((sample.task.pid, sample.task.tid)).or_default();
        inner.clear();
        let walk = unwind::unwind(snapshot, &mut code, &mut path.trail, &mut inner);
        if code.is_lacking || walk.end.is_err() {
            path.trail.clear();
            continue;
        }
        path.replace(walk.kept, &inner, known);
        results.extents.extend(extents(sample, walk, &path.trail));
        let start = results.places.len();
        results.places.extend(&path.places[path.interned.len()..]);
        let (time, tid, inner) = (sample.time, sample.task.tid, start..results.places.len());
        results.stacks.push_back(Unwound { time, tid, outer: path.outer(), inner });
    }
    results
}

impl Ahead {
    /// Unwinds `samples` on so many `threads`, this one among them. Returns what the walks have found.
    pub(crate) fn unwind(
        &mut self,
        samples: &[Sample<'_>],
        threads: usize,
        (arch, tasks, interner): (Option<Arch>, &mut Tasks, &mut Interner),
    ) -> Vec<Extent> {
        self.mappings.clear();
        let mut processes = FxHashMap::default();
        for pid in samples.iter().map(|sample| sample.task.pid) {
            processes.entry(pid).or_insert_with(|| {
                self.mappings.insert(pid, Rc::clone(&tasks.process(pid).mappings));
                modules_of(tasks.process(pid), interner)
            });
        }
        let (known, processes, mut parts) =
            (interner.known(), &processes, samples.chunks(samples.len().div_ceil(threads).max(1)));
        self.results = std::thread::scope(|scope| {
            let own = parts.next();
            // The samples of a thread that cannot be started, or that fails, are left for their turn.
            let spawn = |part| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || unwind_all(part, arch, processes, known))
                    .ok()
            };
            let others: Vec<_> = parts.filter_map(spawn).collect();
            let own = own.map(|part| unwind_all(part, arch, processes, known));
            own.into_iter().chain(others.into_iter().filter_map(|thread| thread.join().ok())).collect()
        });
        for (frame, rule) in self.results.iter_mut().flat_map(|results| results.rules.drain()) {
            interner.site_of(frame).rule.get_or_insert(rule);
        }
        self.results.iter_mut().flat_map(|results| results.extents.drain(..)).collect()
    }

    /// If `sample` has been unwound, adds its inner frames to `frames` and returns what lies beyond them.
    pub(crate) fn take(
        &mut self,
        sample: &Sample<'_>,
        process: &Process,
        interner: &mut Interner,
        frames: &mut Vec<FrameId>,
    ) -> Option<Caller> {
        let results = loop {
            let results = self.results.front_mut()?;
            while results.stacks.pop_front_if(|unwound| unwound.time < sample.time).is_some() {}
            if !results.stacks.is_empty() {
                break results;
            }
            self.results.pop_front();
        };
        let unwound =
            results.stacks.pop_front_if(|next| (next.time, next.tid) == (sample.time, sample.task.tid))?;
        self.mappings.get(&sample.task.pid).filter(|assumed| Rc::ptr_eq(assumed, &process.mappings))?;
        frames.extend(results.places[unwound.inner].iter().rev().map(|place| match *place {
            Place::Known(frame) => frame,
            Place::New(frame) => interner.site_of(frame).frame,
            Place::Missing => interner.missing_frames(),
        }));
        Some(unwound.outer)
    }

    /// Drops the results that are left.
    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }
}

/// On x86-64, the return address is at the stack pointer at any function's entry, so stacks are easy to make up.
#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use stallscope_binaries::find::{Finder, Places};
    use stallscope_host::Host;
    use stallscope_perf::{Mode, Task, UserRegisters, UserStack};

    use super::*;
    use crate::{LiveMachine, Stacks, fake};

    const AT_ENTRY: u64 = 9;

    fn entry_point() -> u64 {
        let words = std::fs::read("/proc/self/auxv").unwrap();
        let words: Vec<u64> = words.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        words.chunks(2).find(|pair| pair[0] == AT_ENTRY).unwrap()[1]
    }

    #[test]
    fn several_threads_find_what_a_plain_walk_does_even_if_the_mappings_change_meanwhile() {
        let functions =
            [entry_point as *const (), unwind_all as _, modules_of as _].map(|function| function as u64);
        let copies: Vec<_> = (0..200usize)
            .map(|index| {
                let mut registers = [[0; 8]; 17];
                (registers[7], registers[8]) =
                    ((0x7000 - 8 * (index % 9) as u64).to_ne_bytes(), functions[index % 3].to_ne_bytes());
                let callers =
                    (0..index % 9).map(|depth| functions[(index >> depth) % 3]).chain([entry_point()]);
                (registers, Vec::from_iter(callers.flat_map(|entry| (entry + 1).to_ne_bytes())))
            })
            .collect();
        let pid = Pid(std::process::id());
        let samples = copies.iter().enumerate().map(|(index, (registers, stack))| {
            let (task, ip) =
                (Task { pid, tid: Tid(pid.0 + index as u32 % 2) }, Address(functions[index % 3]));
            let mut sample = Sample::bare(task, Mode::User, ip, Timestamp(index as u64), None);
            (sample.registers, sample.stack) =
                (Some(UserRegisters::native(registers, true)), Some(UserStack::of(stack)));
            sample
        });
        let samples: Vec<Sample<'_>> = samples.collect();
        let (mut stacks, mut frames) = (Stacks::default(), Vec::new());
        let mut machine = LiveMachine::new(Finder::new(Host::system(), Places::default()), false);
        stacks.scan_process(&mut machine, pid);
        stacks.stack(&mut machine, &samples[0]);
        stacks.unwind_ahead(&machine, &samples, 3);
        assert_eq!(stacks.ahead.results.iter().map(|results| results.stacks.len()).sum::<usize>(), 200);
        for (index, sample) in samples.iter().enumerate() {
            if index == 120 {
                stacks.follow(&mut machine, sample.time, &fake::mmap(pid.0, functions[2], "//anon"));
            }
            let (stack, _) = stacks.stack(&mut machine, sample).unwrap();
            let end = stacks.unwind(&mut machine, sample, &mut frames);
            assert_eq!(stacks.intern(&frames, end), Some(stack), "{index}");
            assert!(index >= 120 || (frames.len(), end) == (index % 9 + 2, Caller::Root), "{index}");
        }
    }
}
