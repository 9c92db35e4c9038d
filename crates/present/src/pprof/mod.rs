//! A profile in pprof's format, with its names in it.

mod messages;

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use stallscope_analyze::lines::source_lines;
use stallscope_analyze::size::depths;
use stallscope_analyze::{Amount, Profile};
use stallscope_recording::{
    ALLOCATED_EVENT, FrameId, LIVE_EVENT, ModuleId, PEAK_EVENT, StackId, ThreadId, Unit,
};
use stallscope_types::CutReason;

use crate::{limits, printable};
use messages::{Function, Label, Line, Location, Mapping, Sample, ValueType};

const SAMPLES_IN_BATCH: usize = 1000;
/// A batch of very deep stacks, or of one stack in very many threads, ends sooner.
const FRAMES_IN_BATCH: usize = 4_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Frame(FrameId),
    Cut(CutReason),
}

struct Builder<'a> {
    profile: &'a Profile<'a>,
    out: messages::Profile,
    strings: HashMap<String, u64>,
    mappings: HashMap<ModuleId, u64>,
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<Place, u64>,
}

/// Writes it compressed. It has two values: samples, and their CPU time or else their event's count.
pub fn write(out: &mut dyn Write, profile: &Profile<'_>) -> io::Result<()> {
    let (rows, depths) = (profile.by_thread(), depths(profile));
    limits::check_streamed(rows.iter().map(|(_, stack, _)| depths[*stack]).collect(), limits::USE_A_TREE)?;
    let mut builder = Builder {
        profile,
        out: messages::Profile::default(),
        strings: HashMap::new(),
        mappings: HashMap::new(),
        functions: HashMap::new(),
        locations: HashMap::new(),
    };
    builder.text("");
    let mut compressed = GzEncoder::new(out, Compression::fast());
    builder.write(&mut compressed, &rows)?;
    compressed.finish().map(drop)
}

impl Builder<'_> {
    /// Messages that follow each other are read as one, so samples go out a batch at a time.
    fn write(mut self, out: &mut impl Write, rows: &[(ThreadId, StackId, Amount)]) -> io::Result<()> {
        let profile = self.profile;
        let weight = |amount| profile.cpu_time(amount).map_or(amount.weight, |time| time.as_nanos() as u64);
        let unit = match profile.event.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Count | Unit::Cycles => "count",
        };
        let measure = if profile.cpu_time(profile.total).is_some() {
            ("cpu", "nanoseconds")
        } else {
            // These are the names that pprof's own heap profiles have.
            let name = match profile.event.name.as_str() {
                ALLOCATED_EVENT => "alloc_space",
                LIVE_EVENT => "inuse_space",
                PEAK_EVENT => "peak_space",
                name => name,
            };
            (name, unit)
        };
        let sample_types = [("samples", "count"), measure]
            .map(|(kind, unit)| ValueType { kind: self.text(kind), unit: self.text(unit) })
            .to_vec();
        self.out.period_type = sample_types.last().copied();
        // The file is known for ours by its first bytes.
        out.write_all(&messages::Profile { sample_types, ..Default::default() }.encode_to_vec())?;
        self.out.period = weight(profile.total) / profile.total.samples.max(1);
        self.out.time_nanos =
            profile.recording.cpu_passes().next().and_then(|pass| pass.setup.start_unix_ns).unwrap_or(0);
        self.out.duration_nanos = profile.coverage.duration.as_nanos() as u64;
        self.out.comments = profile.warnings().iter().map(|warning| self.text(warning)).collect();
        // Readers take the first mapping for the program.
        let mut modules = profile.recording.modules.iter();
        let program = modules.find(|(_, module)| {
            module.path.starts_with('/') && !module.path.contains(".so") && !module.language().is_managed()
        });
        program.into_iter().for_each(|(id, _)| _ = self.mapping(id));
        let (mut labels, mut batch) = (profile.recording.threads.map(|_| None), messages::Profile::default());
        let mut frames = 0;
        for same in rows.chunk_by(|a, b| a.1 == b.1) {
            let stack = same[0].1;
            let cut = profile.cut(stack).filter(|_| profile.event.has_stacks).map(Place::Cut);
            let places = profile.recording.frames_of(stack).map(Place::Frame).chain(cut);
            let locations: Vec<u64> = places.map(|place| self.location(place)).collect();
            for &(thread, _, amount) in same {
                let labels = labels[thread].get_or_insert_with(|| self.labels(thread)).to_vec();
                let values = vec![amount.samples, weight(amount)];
                batch.samples.push(Sample { locations: locations.clone(), values, labels });
                frames += locations.len();
                if frames >= FRAMES_IN_BATCH {
                    out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
                    frames = 0;
                }
            }
            if batch.samples.len() >= SAMPLES_IN_BATCH {
                out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
                frames = 0;
            }
        }
        out.write_all(&messages::Profile { samples: batch.samples, ..self.out }.encode_to_vec())
    }

    fn labels(&mut self, thread: ThreadId) -> [Label; 3] {
        let thread = &self.profile.recording.threads[thread];
        [("process", &thread.process_name), ("thread", &thread.name), ("pid", &thread.pid.to_string())]
            .map(|(key, text)| Label { key: self.text(key), text: self.text(text) })
    }

    fn text(&mut self, text: &str) -> u64 {
        *self.strings.entry(printable(text).into_owned()).or_insert_with_key(|text| {
            self.out.strings.push(text.clone());
            self.out.strings.len() as u64 - 1
        })
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, file, id) = (self.text(name), self.text(file), self.out.functions.len() as u64 + 1);
        *self.functions.entry((name, file)).or_insert_with(|| {
            self.out.functions.push(Function { id, name, file });
            id
        })
    }

    /// A frame's address is its place in the file, so each mapping starts at zero.
    fn mapping(&mut self, module: ModuleId) -> u64 {
        let (known, id) = (&self.profile.recording.modules[module], self.out.mappings.len() as u64 + 1);
        let (file, build_id) = (
            self.text(&known.path),
            self.text(&known.build_id.as_ref().map(ToString::to_string).unwrap_or_default()),
        );
        *self.mappings.entry(module).or_insert_with(|| {
            self.out.mappings.push(Mapping {
                id,
                memory_limit: u64::MAX,
                file,
                build_id,
                has_functions: true,
            });
            id
        })
    }

    fn location(&mut self, place: Place) -> u64 {
        if let Some(id) = self.locations.get(&place) {
            return *id;
        }
        let (profile, id) = (self.profile, self.out.locations.len() as u64 + 1);
        let location = match place {
            Place::Cut(reason) => Location {
                id,
                lines: vec![Line { function: self.function(&reason.label(), ""), line: 0 }],
                ..Location::default()
            },
            Place::Frame(frame) => {
                let levels = profile
                    .functions
                    .levels(frame)
                    .iter()
                    .zip(source_lines(profile, frame).chain(std::iter::repeat(None)));
                let lines = levels
                    .map(|(level, line)| Line {
                        function: self.function(
                            &profile.functions[level.function].name,
                            line.map_or("", |line| line.file),
                        ),
                        line: line.map_or(0, |line| line.line),
                    })
                    .collect();
                let frame = profile.recording.frames[frame];
                Location {
                    id,
                    mapping: self.mapping(frame.module),
                    address: profile.recording.address_of(frame),
                    lines,
                }
            }
        };
        self.out.locations.push(location);
        self.locations.insert(place, id);
        id
    }
}
