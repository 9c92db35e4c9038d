//! Writing a pass of recording.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use serde::Serialize;
use stallscope_types::{Owner, Timestamp};

use crate::chunk::{self, Chunk, FORMAT_VERSION, MAGIC, kind};
use crate::{
    Accesses, Code, CoreCounters, Data, Gpu, Hits, MemorySetup, ModuleId, Names, Note, Run, Samples, Sched,
    Setup, Tables, Thread, Times, TraceSetup, Usage, Watches,
};

/// Appends chunks to a recording. Nothing is buffered: what a call has written survives a crash.
///
/// Write tables and names before the samples that need them, so that a file cut anywhere has
/// names for all of its samples.
#[derive(Debug)]
pub struct Writer<W> {
    pub(crate) out: W,
    pub(crate) pass: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a new file in `out`.
    pub fn create(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self::append(out))
    }

    /// Starts another pass at the end of a file.
    pub fn append(out: W) -> Self {
        Self { out, pass: RandomState::new().hash_one(()) }
    }

    /// Another writer of the same pass, for what is known only after this one has been handed over.
    pub fn for_same_pass<Other>(&self, out: Other) -> Writer<Other> {
        Writer { out, pass: self.pass }
    }

    fn write(&mut self, kind: u16, value: &impl Serialize) -> io::Result<()> {
        let mut bytes = Vec::new();
        Chunk { kind, version: kind::version(kind), pass: self.pass, payload: &chunk::pack(value)? }
            .write(&mut bytes)?;
        self.out.write_all(&bytes)
    }

    /// States the circumstances of the pass.
    pub fn begin(&mut self, setup: &Setup) -> io::Result<()> {
        self.write(kind::BEGIN, setup)
    }

    /// Adds entries to the tables.
    pub fn tables(&mut self, tables: &Tables) -> io::Result<()> {
        if tables.is_empty() { Ok(()) } else { self.write(kind::TABLES, tables) }
    }

    /// Names frames that have been written.
    pub fn names(&mut self, names: &Names) -> io::Result<()> {
        if names.is_empty() { Ok(()) } else { self.write(kind::NAMES, names) }
    }

    /// Adds samples.
    pub fn samples(&mut self, samples: &Samples) -> io::Result<()> {
        if samples.is_empty() { Ok(()) } else { self.write(kind::SAMPLES, samples) }
    }

    /// Says which events are the top-down counters of one kind of core.
    pub fn core(&mut self, core: &CoreCounters) -> io::Result<()> {
        self.write(kind::CORE, core)
    }

    /// States that the pass collects accesses to memory.
    pub fn memory(&mut self, setup: &MemorySetup) -> io::Result<()> {
        self.write(kind::MEMORY, setup)
    }

    /// Adds regions, and names for what is in them.
    pub fn data(&mut self, data: &Data) -> io::Result<()> {
        if data.is_empty() { Ok(()) } else { self.write(kind::DATA, data) }
    }

    /// Adds accesses.
    pub fn accesses(&mut self, accesses: &Accesses) -> io::Result<()> {
        if accesses.found.is_empty() && accesses.blanks.is_empty() {
            Ok(())
        } else {
            self.write(kind::ACCESSES, accesses)
        }
    }

    /// States that the pass traces functions, and how that has gone so far.
    pub fn trace(&mut self, setup: &TraceSetup) -> io::Result<()> {
        self.write(kind::TRACE, setup)
    }

    /// Adds hits of probes.
    pub fn hits(&mut self, hits: &Hits) -> io::Result<()> {
        if hits.count() == 0 { Ok(()) } else { self.write(kind::HITS, hits) }
    }

    /// States what the breakpoints of the pass have watched so far.
    pub fn watches(&mut self, watches: &Watches) -> io::Result<()> {
        self.write(kind::WATCHES, watches)
    }

    /// States that the pass samples a launched command, and what is known of its run.
    pub fn run(&mut self, run: &Run) -> io::Result<()> {
        self.write(kind::RUN, run)
    }

    /// States the CPU time of the pass's processes.
    pub fn usage(&mut self, usage: &Usage) -> io::Result<()> {
        self.write(kind::USAGE, usage)
    }

    /// Says whose process ran each of some modules that have been written.
    pub fn owners(&mut self, owners: &[(ModuleId, Owner)]) -> io::Result<()> {
        if owners.is_empty() { Ok(()) } else { self.write(kind::OWNERS, &owners) }
    }

    /// Adds the account of a stretch of time.
    pub fn times(&mut self, times: &Times<Thread>) -> io::Result<()> {
        self.write(kind::TIMES, times)
    }

    /// Adds the waits for a CPU of a stretch of time.
    pub fn sched(&mut self, sched: &Sched) -> io::Result<()> {
        self.write(kind::SCHED, sched)
    }

    /// Adds the frames and the use of GPUs of a stretch of time.
    pub fn gpu(&mut self, gpu: &Gpu) -> io::Result<()> {
        self.write(kind::GPU, gpu)
    }

    /// Adds the machine code of functions, or their lines.
    pub fn code(&mut self, code: &Code) -> io::Result<()> {
        if *code == Code::default() { Ok(()) } else { self.write(kind::CODE, code) }
    }

    /// Adds a note.
    pub fn note(&mut self, note: &Note) -> io::Result<()> {
        self.write(kind::NOTE, note)
    }

    /// States that the pass has all of its samples, and when sampling ended.
    pub fn end(&mut self, time: Timestamp) -> io::Result<()> {
        self.write(kind::END, &time)
    }

    /// Gives back the destination.
    pub fn into_inner(self) -> W {
        self.out
    }
}
