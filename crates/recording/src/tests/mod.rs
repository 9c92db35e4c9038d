//! Files that are written, damaged and read again.

mod damage;
mod history;
mod limits;
mod segments;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stallscope_types::{BuildId, FileOffset, Pid, Tid, Timestamp};

use crate::*;

const SECOND: u64 = 1_000_000_000;

/// A file in memory.
struct MemoryFile(Mutex<Vec<u8>>);

impl MemoryFile {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(file_header())))
    }

    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }
}

impl Sink for MemoryFile {
    fn append(&self, chunk: &[u8]) -> io::Result<()> {
        self.0.lock().unwrap().extend(chunk);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn read(&self) -> Result<Recording, ReadError> {
        open(self.bytes(), &ALL_TIME)
    }
}

fn open(file: impl ReadAt, chosen: &Range<Duration>) -> Result<Recording, ReadError> {
    let mut recording = Recording::default();
    recording.read("f", file, chosen).map(|()| recording)
}

fn begin(sink: Arc<dyn Sink>, kind: PassKind) -> Writer {
    let setup = Setup { kind, start: Some(Timestamp(0)), start_unix_ns: Some(5), ..Setup::default() };
    let writer = Writer::new(sink, setup);
    writer.begin(Timestamp(0));
    writer
}

/// Writes the tables of a new segment, and then for each of `samples` a new frame, its name and one sample. Each is a
/// second, and a function whose first letter is its offset.
fn write_segment(writer: &Writer, has_build_id: bool, samples: &[(u64, &str)]) {
    let mut tables = Tables::default();
    let event = tables.events.push(Event { name: "e".into(), ..Recording::default().events.values()[0] });
    let thread = tables.threads.push(Thread { pid: Pid(1), tid: Tid(1), ..Thread::default() });
    let module = tables.modules.push(Module {
        kind: ModuleKind::File { segments: Vec::new(), mapped_from: FileOffset(0) },
        path: "m".into(),
        build_id: BuildId::new(&[7; 20]).filter(|_| has_build_id),
    });
    for (second, function) in samples {
        let frame = tables.frames.push(Frame { module, offset: function.as_bytes()[0].into() });
        let stack = tables.stacks.push(Stack { frame, caller: Caller::Root });
        let (mut names, mut samples) = (NamesBuilder::default(), Samples::default());
        let function = names.function(function, "");
        names.named(frame, function);
        let time = Timestamp(second * SECOND);
        samples.push(Sample {
            time,
            thread,
            cpu: None,
            event,
            weight: 1,
            stack,
            stands_for: 1,
            counters: &[],
            fields: "",
        });
        writer.write(&tables.take());
        writer.write(&names.take());
        writer.write(&samples);
    }
}

/// The function of each sample, or why it has no name.
fn sampled(recording: &Recording) -> Vec<String> {
    let mut sampled = Vec::new();
    for pass in recording.cpu_passes() {
        pass.for_each_sample(|sample| match recording.symbols[recording.stacks[sample.stack].frame] {
            Symbol::Named(function) => sampled.push(recording.text(function.name).to_owned()),
            Symbol::Unnamed { miss, .. } => sampled.push(recording.miss(miss).reason.code().to_owned()),
        });
    }
    sampled
}
