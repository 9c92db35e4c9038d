//! Reading `.rawdata` files into a [`Recording`].

use rustc_hash::FxHashMap;
use stallscope_types::{Owner, Timestamp};

use crate::chunk::{self, Chunk, FORMAT_VERSION, MAGIC, kind};
use crate::limits::{self, Excess, MOST_EVENTS};
use crate::recording::{Batch, PassIds};
use crate::{
    Caller, Data, Exit, Frame, Gpu, ModuleId, Note, Origin, Pass, Recording, Setup, Stack, Tables, Thread,
    ThreadId, Times, migration,
};

/// Why nothing can be read from a file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// It is not a `.rawdata` file.
    #[error("it is not a stallscope recording")]
    NotARecording,
    /// A later version of stallscope wrote it.
    #[error(
        "a newer stallscope wrote it, in format {0}, and this one reads up to format {FORMAT_VERSION}; \
         upgrade stallscope"
    )]
    Newer(u32),
    /// It has a header and nothing else that can be read.
    #[error("it holds no readable data, as happens when the disk is full from the start; record again")]
    Empty,
    /// Reading it would take time or memory out of all proportion.
    #[error("{0}, which no recording does; copy it again from where it was made")]
    PastLimit(#[from] Excess),
}

/// A pass that is being read.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub(crate) pass: Pass,
    ended: Option<Timestamp>,
    is_version_1: bool,
    /// The failure of a command, which version 1 has only in a note.
    noted_exit: Option<Exit>,
    sampled: Option<(Timestamp, Timestamp)>,
    timed_threads: FxHashMap<Thread, ThreadId>,
}

impl Recording {
    /// Adds the passes in `file`, saving what it can from a damaged one. Notes call the file `name`.
    pub fn read(&mut self, name: &str, file: &[u8]) -> Result<(), ReadError> {
        let (version, rest) =
            file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(ReadError::NotARecording)?;
        let version = u32::from_le_bytes(*version);
        if version > FORMAT_VERSION {
            return Err(ReadError::Newer(version));
        }
        let (mut passes, mut index_of_pass) = (Vec::<Progress>::new(), FxHashMap::default());
        // Where, and whether a pass may simply have been cut off there.
        let (mut damage, mut torn) = (Vec::<(usize, Option<usize>)>::new(), None);
        let mut latest = None;
        for (offset, chunk) in limits::admit(chunk::all(file, file.len() - rest.len()), file.len())? {
            let Some(chunk) = chunk else {
                torn.get_or_insert(damage.len());
                damage.push((offset, latest));
                continue;
            };
            if !(kind::BEGIN..=kind::LAST).contains(&chunk.kind) {
                continue;
            }
            if chunk.version > kind::version(chunk.kind) {
                return Err(ReadError::Newer(chunk.version.into()));
            }
            let index = *index_of_pass.entry(chunk.pass).or_insert(passes.len());
            if let Some(first) = torn.take().filter(|_| index < passes.len()) {
                damage[first..].iter_mut().for_each(|(_, pass)| *pass = None);
            }
            latest = Some(index);
            passes.resize_with(passes.len().max(index + 1), || Progress {
                is_version_1: version == 1,
                ..Progress::default()
            });
            if self.add_chunk(&chunk, &mut passes[index]).is_none() {
                damage.push((offset, None));
            }
            limits::check_counts(self, passes.len())?;
        }
        limits::check_depth(self)?;
        self.reuses.number(self.threads.values_mut());
        passes.last().ok_or(ReadError::Empty)?;
        // A torn last chunk is how a pass that was cut short usually ends, and needs no second warning.
        damage.retain(|(_, pass)| pass.is_none_or(|pass| passes[pass].ended.is_some()));
        if let Some((offset, _)) = damage.first() {
            let more = match damage.len() - 1 {
                0 => String::new(),
                others => format!(" and in {others} more places"),
            };
            self.add_note(Note::Warning(format!(
                "{name} is damaged at byte {offset}{more}. What was there is left out; if this is a copy, copy it again."
            )));
        }
        for pass in passes.into_iter().map(Progress::finish) {
            let is_refinement = pass.trace.is_some()
                || !pass.sched.is_empty()
                || !pass.gpu.is_empty()
                || (pass.memory.is_some() && pass.setup.origin == Origin::Stallscope);
            if is_refinement { &mut self.refinements } else { &mut self.passes }.push(pass);
        }
        Ok(())
    }

    pub(crate) fn add_chunk(&mut self, chunk: &Chunk<'_>, progress: &mut Progress) -> Option<()> {
        let pass = &mut progress.pass;
        match chunk.kind {
            kind::BEGIN => pass.setup = chunk::unpack::<Setup>(chunk.payload)?,
            kind::TABLES => self.add_tables(&migration::tables(chunk)?, &mut pass.ids, progress.is_version_1),
            kind::NAMES => {
                self.add_names_of(&migration::names(chunk.payload)?, |frame| pass.ids.frames.get(frame))
            }
            kind::SAMPLES => {
                let batch = migration::samples(chunk.payload)?;
                let mut earliest = Timestamp::MAX;
                for time in batch.iter().map(|sample| sample.time) {
                    let (first, last) = progress.sampled.unwrap_or((time, time));
                    progress.sampled = Some((first.min(time), last.max(time)));
                    earliest = earliest.min(time);
                }
                pass.gaps.extend(batch.gaps);
                pass.batches.push(Batch { earliest, payload: chunk.payload.into() });
            }
            kind::CORE => {
                let core = chunk::unpack(chunk.payload)?;
                if !self.cores.contains(&core) {
                    self.cores.push(core);
                }
            }
            kind::MEMORY => pass.memory = Some(chunk::unpack(chunk.payload)?),
            kind::DATA => self.add_data(chunk::unpack(chunk.payload)?, &mut pass.ids),
            kind::ACCESSES => pass.accesses.push(chunk.payload.into()),
            kind::TRACE => pass.trace = Some(chunk::unpack(chunk.payload)?),
            kind::HITS => pass.hits.push(chunk.payload.into()),
            kind::SCHED => pass.sched.push(migration::sched(chunk)?),
            kind::GPU => pass.gpu.push(chunk.payload.into()),
            kind::CODE => {
                self.add_code_of(chunk::unpack(chunk.payload)?, |module| pass.ids.modules.get(module))
            }
            kind::TIMES => {
                let Times { from, to, busy, steal, threads } = migration::times(chunk)?;
                let mut id = |thread| {
                    *progress
                        .timed_threads
                        .entry(thread)
                        .or_insert_with_key(|thread| self.threads.push(thread.clone()))
                };
                let threads = threads.into_iter().map(|(thread, spent)| (id(thread), spent)).collect();
                pass.times.push(Times { from, to, busy, steal, threads });
            }
            kind::WATCHES => {
                pass.watches = chunk::unpack(chunk.payload)?;
                pass.watches
                    .turns
                    .iter_mut()
                    .for_each(|turn| turn.thread = pass.ids.threads.get(turn.thread));
            }
            kind::RUN => pass.run = Some(chunk::unpack(chunk.payload)?),
            kind::USAGE => pass.usage = Some(chunk::unpack(chunk.payload)?),
            kind::OWNERS => {
                let owners: Vec<(ModuleId, Owner)> = chunk::unpack(chunk.payload)?;
                self.owners.extend(owners.into_iter().map(|(id, owner)| (pass.ids.modules.get(id), owner)));
            }
            kind::NOTE => {
                let note = chunk::unpack(chunk.payload)?;
                progress.noted_exit = migration::exit(&note).or(progress.noted_exit);
                self.add_note(note);
            }
            _ => progress.ended = Some(chunk::unpack(chunk.payload)?),
        }
        Some(())
    }

    fn add_data(&mut self, data: Data, ids: &mut PassIds) {
        for (local, region) in data.regions.iter() {
            ids.regions.define(local, self.regions.push(region.clone()));
        }
        let members = data
            .members
            .into_iter()
            .map(|(region, address, name)| ((ids.regions.get(region), address), name));
        self.members.extend(members.filter(|((region, _), _)| *region != Default::default()));
        let pointees = data.pointees.into_iter().map(|(frame, name)| (ids.frames.get(frame), name));
        self.pointees.extend(pointees.filter(|(frame, _)| *frame != Default::default()));
    }

    fn add_tables(&mut self, tables: &Tables, ids: &mut PassIds, is_version_1: bool) {
        for (local, event) in tables.events.iter().take(MOST_EVENTS + 1) {
            let event = if is_version_1 { migration::event(event) } else { event.clone() };
            let same = self.events.iter().find(|(_, known)| known.name == event.name).map(|(id, _)| id);
            ids.events.define(local, same.unwrap_or_else(|| self.events.push(event)));
        }
        for (local, thread) in tables.threads.iter() {
            ids.threads.define(local, self.threads.push(thread.clone()));
        }
        for (local, module) in tables.modules.iter() {
            ids.modules.define(local, self.modules.push(module.clone()));
        }
        self.runtimes
            .extend(tables.runtimes.iter().map(|(module, runtime)| (ids.modules.get(*module), *runtime)));
        tables.reuses.iter().for_each(|(tid, time)| self.reuses.add(*tid, *time));
        for (local, frame) in tables.frames.iter() {
            ids.frames
                .define(local, self.add_frame(Frame { module: ids.modules.get(frame.module), ..*frame }));
        }
        for (local, stack) in tables.stacks.iter() {
            // Only earlier stacks are defined by now, so no file can make a stack its own caller.
            let caller = match stack.caller {
                Caller::Stack(caller) => Caller::Stack(ids.stacks.get(caller)),
                end => end,
            };
            ids.stacks.define(local, self.stacks.push(Stack { frame: ids.frames.get(stack.frame), caller }));
        }
    }
}

impl Progress {
    fn finish(self) -> Pass {
        let accessed = || {
            let (first, last) = (self.pass.accesses().next()?, self.pass.accesses().next_back()?);
            Some((first.found.first()?.time, last.found.last()?.time))
        };
        let traced =
            || Some((self.pass.setup.start?, self.ended.or_else(|| Some(self.pass.hits().last()?.time))?));
        let drawn = || {
            let last = |gpu: Gpu| {
                gpu.frames.iter().map(|frame| frame.start).chain(gpu.devices.iter().map(|used| used.to)).max()
            };
            Some((self.pass.setup.start?, self.pass.gpu().rev().find_map(last)?))
        };
        let (first, last) = self
            .sampled
            .or_else(accessed)
            .or_else(traced)
            .or_else(|| self.pass.sched().next_back().map(|last| (last.from, last.to)))
            .or_else(drawn)
            .unwrap_or_default();
        let last =
            self.pass.times.last().filter(|_| self.ended.is_none()).map_or(last, |times| times.to.max(last));
        let start = self.pass.setup.start.unwrap_or(first);
        let end = self.ended.unwrap_or(last).max(last).max(start);
        let migrated = || migration::run(&self.pass.setup, self.noted_exit).filter(|_| self.is_version_1);
        let run = self.pass.run.or_else(migrated);
        Pass { start, end, run, cut_short: self.ended.is_none(), ..self.pass }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use stallscope_types::{Pid, Tid};

    use super::*;
    use crate::{Id, Module, ModuleKind, NamesBuilder, Sample, Samples, Symbol, Thread, Writer};

    /// Writes one interval for each of `functions`, with one sample in that function.
    fn write_pass(mut writer: Writer<Vec<u8>>, functions: &[&str]) -> Vec<u8> {
        let mut tables = Tables::default();
        let thread = Thread {
            pid: Pid(1),
            tid: Tid(1),
            name: "t".into(),
            process_name: "p".into(),
            ..Thread::default()
        };
        let thread = tables.threads.push(thread);
        let module =
            tables.modules.push(Module { kind: ModuleKind::Unmapped, path: "m".into(), build_id: None });
        writer.begin(&Setup::default()).unwrap();
        for (offset, function) in (0..).zip(functions) {
            let frame = tables.frames.push(Frame { module, offset });
            let stack = tables.stacks.push(Stack { frame, caller: Caller::Root });
            let (mut names, mut samples) = (NamesBuilder::default(), Samples::default());
            let function = names.function(function, "");
            names.named(frame, function);
            let (time, event) = (Timestamp(offset), Id::at(0));
            samples.push(Sample {
                time,
                thread,
                cpu: None,
                event,
                weight: 1,
                stack,
                counters: &[],
                fields: "",
            });
            writer.tables(&tables.take()).unwrap();
            writer.names(&names.take()).unwrap();
            writer.samples(&samples).unwrap();
        }
        writer.end(Timestamp(9)).unwrap();
        writer.into_inner()
    }

    fn file(functions: &[&str]) -> Vec<u8> {
        write_pass(Writer::create(Vec::new()).unwrap(), functions)
    }

    fn read(file: &[u8]) -> Result<(Recording, Vec<String>), ReadError> {
        let mut recording = Recording::default();
        recording.read("f", file)?;
        let mut sampled = Vec::new();
        for pass in &recording.passes {
            pass.for_each_sample(|sample| match recording.symbols[recording.stacks[sample.stack].frame] {
                Symbol::Named(function) => sampled.push(recording.text(function.name).to_owned()),
                Symbol::Unnamed { miss, .. } => sampled.push(recording.miss(miss).reason.code().to_owned()),
            });
        }
        Ok((recording, sampled))
    }

    #[test]
    fn a_file_cut_anywhere_has_names_for_all_its_samples() {
        let whole = file(&["a", "b", "c"]);
        let mut most = 0;
        for length in 0..whole.len() {
            let Ok((recording, sampled)) = read(&whole[..length]) else { continue };
            assert_eq!(sampled, ["a", "b", "c"][..sampled.len()]);
            assert!(recording.passes[0].cut_short && recording.notes.is_empty());
            most = most.max(sampled.len());
        }
        assert_eq!(most, 3);
        assert!(!read(&whole).unwrap().0.passes[0].cut_short);
    }

    #[test]
    fn a_pass_after_a_torn_one_is_read() {
        let mut torn = file(&["a", "b"]);
        torn.truncate(torn.len() - 5);
        let (recording, sampled) = read(&write_pass(Writer::append(torn), &["c"])).unwrap();
        assert_eq!(sampled, ["a", "b", "c"]);
        assert_eq!(recording.passes.iter().map(|pass| pass.cut_short).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn unknown_chunks_are_skipped_and_newer_ones_refused() {
        let with_chunk = |kind, version| {
            let mut bytes = file(&["a"]);
            Chunk { kind, version, pass: 1, payload: b"anything" }.write(&mut bytes).unwrap();
            read(&bytes).map(|(recording, sampled)| (recording.notes, recording.passes.len(), sampled))
        };
        assert_eq!(with_chunk(900, 7), Ok((vec![], 1, vec!["a".to_owned()])));
        assert_eq!(with_chunk(kind::SAMPLES, 4), Err(ReadError::Newer(4)));
    }

    proptest! {
        #[test]
        fn a_flipped_byte_is_reported_and_never_gives_a_wrong_name(at: prop::sample::Index, flip in 1u8..) {
            let mut bytes = file(&["a", "b", "c"]);
            let at = 16 + at.index(bytes.len() - 16);
            bytes[at] ^= flip;
            let (recording, sampled) = read(&bytes).unwrap();
            prop_assert!(!recording.notes.is_empty() || recording.passes[0].cut_short);
            let named: Vec<_> = sampled.iter().filter(|name| *name != "damaged").collect();
            prop_assert!(named.len() >= 2 && named.is_sorted() && named.windows(2).all(|pair| pair[0] != pair[1]));
        }
    }
}
