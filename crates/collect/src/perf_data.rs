//! Turning perf.data into a recording, through the same pipeline as live samples.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stallscope_binaries::Binary;
use stallscope_binaries::find::{Finder, RecordedFile};
use stallscope_binaries::jit::JitSymbols;
use stallscope_binaries::kernel::{Kernel, ModuleFile, RecordedKernel};
use stallscope_host::FileKey;
use stallscope_perf::file::{Description, OpenError, Outcome, PerfFile};
use stallscope_perf::tracepoint::Field;
use stallscope_perf::{EventFormat, FileIdentity, live};
use stallscope_recording::{
    Event, Extent, Machine, MemorySetup, MemorySource, Note, Origin, Rate, Run, Setup, Unit, Writer,
};
use stallscope_types::{BuildId, KernelText, Pid, Timestamp};

use crate::events::recognise;
use crate::memory::{HotCode, USUAL_LINE_SIZE};
use crate::naming::{Depth, LineRequest, Namer, all_lines};
use crate::pipeline::{CounterRole, Mapped, Memory, Output, Pipeline, Switches, World};

/// How far perf's clock may have drifted from the one that we can read.
const CLOCK_DRIFT: Duration = Duration::from_secs(2);

/// The machine that a file describes.
struct Recorded<'a> {
    description: &'a Description,
    finder: &'a Arc<Finder>,
    written: SystemTime,
}

impl Recorded<'_> {
    /// A file that was cut short does not name its machine.
    fn may_be_this_machine(&self) -> bool {
        self.description.hostname.is_none() || self.description.hostname == self.finder.host().hostname()
    }

    /// The latest that `time` can have been, if the recording was made on this machine.
    fn latest_wall_time(&self, time: Timestamp) -> SystemTime {
        let if_this_boot =
            SystemTime::now().checked_sub(live::now().since(time)).map(|time| time + CLOCK_DRIFT);
        if_this_boot.filter(|_| time.0 != 0).map_or(self.written, |time| time.min(self.written))
    }
}

impl World for Recorded<'_> {
    const IS_LIVE: bool = false;

    fn machine(&self) -> Option<&str> {
        self.description.machine.as_deref()
    }

    fn event(&self, index: usize) -> Option<Event> {
        self.description.event(index).map(|(name, format)| describe_event(name, format))
    }

    fn tracepoint_fields(&self, index: usize) -> &[Field] {
        self.description.tracepoint_fields(index)
    }

    fn has_unwound_chains(&self) -> bool {
        self.description.has_unwound_chains()
    }

    fn gives_accesses(&self, index: usize) -> bool {
        self.description.decoder().events().get(index).is_some_and(EventFormat::samples_memory)
    }

    fn counter(&self, id: u64) -> Option<CounterRole> {
        let decoder = self.description.decoder();
        let index = decoder.event_of(id)?;
        Some(CounterRole { event: Some(index), is_per_thread: decoder.events().get(index)?.is_inherited() })
    }

    fn open(&mut self, mapped: &Mapped, time: Timestamp) -> Binary {
        let (mut build_id, mut inode) = (self.description.build_id(&mapped.path), None);
        match mapped.identity {
            FileIdentity::Build(ref id) => build_id = Some(id),
            FileIdentity::Inode { major, minor, inode: number } if self.may_be_this_machine() => {
                inode = Some((FileKey { major, minor, inode: number }, self.latest_wall_time(time)));
            }
            _ => {}
        }
        let same_kernel = self.may_be_this_machine()
            && self.description.kernel_release == self.finder.host().kernel_release();
        if mapped.is_vdso() && build_id.is_none() && same_kernel {
            return self.finder.vdso();
        }
        self.finder.recorded(RecordedFile {
            path: &mapped.path,
            build_id,
            inode,
            segments: &[],
            mapped_from: mapped.offset,
        })
    }

    fn jit(&mut self, pid: Pid) -> (JitSymbols, Pid) {
        let is_this_machine = self.description.hostname.is_some() && self.may_be_this_machine();
        (JitSymbols::recorded(self.finder, pid, is_this_machine.then_some(self.written)), pid)
    }

    fn add_jit_dump(&mut self, symbols: &mut JitSymbols, path: &Path) {
        symbols.add_dump(
            self.finder,
            path,
            self.description.decoder().events().iter().all(EventFormat::uses_monotonic_clock),
        );
    }

    fn kernel(
        &mut self,
        text: Option<&KernelText>,
        build_id: Option<&BuildId>,
    ) -> (Arc<Kernel>, Option<BuildId>) {
        let Description { kernel_release, hostname, .. } = self.description;
        let build_id = build_id.or_else(|| self.description.build_id(Path::new("[kernel.kallsyms]")));
        let recorded = RecordedKernel {
            text,
            build_id,
            release: kernel_release.as_deref(),
            hostname: hostname.as_deref(),
        };
        (Arc::new(Kernel::recorded(self.finder, recorded)), build_id.cloned())
    }

    fn kernel_module(&mut self, name: &str, path: &Path, build_id: Option<&BuildId>) -> Option<ModuleFile> {
        Some(ModuleFile::find(self.finder, name, path, build_id.or_else(|| self.description.build_id(path))))
    }
}

pub(crate) fn describe_event(name: String, format: &EventFormat) -> Event {
    let counted = if format.is_cycles(&name) { Unit::Cycles } else { Unit::Count };
    Event {
        name,
        unit: if format.is_clock() { Unit::Nanoseconds } else { counted },
        rate: match format.rate() {
            stallscope_perf::Rate::Frequency(hertz) => Rate::Frequency(hertz),
            stallscope_perf::Rate::Period(period) => Rate::Period(period),
        },
        user_only: format.excludes_kernel(),
        has_stacks: format.has_stacks(),
        stack_bytes: format.stack_bytes(),
    }
}

/// Names and writes what the pipeline puts out.
struct Sink {
    writer: Writer<Vec<u8>>,
    namer: Namer,
    depth: Depth,
    line_requests: Vec<LineRequest>,
}

impl Sink {
    fn write(&mut self, mut output: Output) -> io::Result<()> {
        output.write(&mut self.writer, &mut self.namer)?;
        if self.depth == Depth::Lines {
            self.line_requests.extend(self.namer.line_requests(output.tables.frames.iter()));
            self.namer.write_variables(output.variables, &mut self.writer)?;
        }
        Ok(())
    }

    fn finish(mut self, mut notes: Vec<Note>) -> io::Result<Vec<u8>> {
        let mut written = Ok(());
        notes.extend(self.namer.warnings());
        // Symbol tables are freed before DWARF is read, so that the two do not add up.
        drop(self.namer);
        all_lines(self.line_requests, |_, names, mut warnings| {
            notes.append(&mut warnings);
            written = std::mem::replace(&mut written, Ok(())).and_then(|()| self.writer.names(&names));
        });
        written?;
        notes.iter().try_for_each(|note| self.writer.note(note))?;
        Ok(self.writer.into_inner())
    }
}

/// Reads the perf.data in `file`, which messages call `name`, into the bytes of a `.rawdata` file.
pub(crate) fn convert(
    file: File,
    name: &str,
    finder: &Arc<Finder>,
    depth: Depth,
) -> Result<Vec<u8>, OpenError> {
    let written = file.metadata()?.modified()?;
    let file = PerfFile::open(file)?;
    let mut sink = Sink {
        writer: Writer::create(Vec::new())?,
        namer: Namer::default(),
        depth,
        line_requests: Vec::new(),
    };
    let mut pipeline = Pipeline::default();
    let world = Recorded { description: file.description(), finder, written };
    if let Some(setup) = memory_setup(file.description()) {
        sink.writer.memory(&setup)?;
        pipeline.memory = Some(Memory::new(setup, HotCode::default()));
    }
    for (index, _) in file.description().events().enumerate().filter(|(_, (_, format))| !format.is_dummy()) {
        pipeline.event(&world, index);
    }
    let unfollowed = follow_switches(file.description(), &mut pipeline);
    let (mut failure, mut last) = (None, Timestamp::default());
    let (description, outcome) = file.read(|description, time, record| {
        last = if matches!(record, stallscope_perf::Record::Sample(_)) { last.max(time) } else { last };
        pipeline.handle(&mut Recorded { description, finder, written }, time, record);
        if pipeline.is_full() {
            failure = failure.take().or(sink.write(pipeline.take()).err());
        }
    })?;
    pipeline.cut_switches(&mut Recorded { description: &description, finder, written });
    failure.map_or_else(|| sink.write(pipeline.finish()), Err)?;
    let unsampled = Some(pipeline.unsampled_switches()).filter(|count| *count > 0).map(|count| {
        Note::Warning(format!(
            "{count} context switches have no stack, so -e off-cpu and --wall lack their waits. Have perf sample each one, \
             with -e sched:sched_switch/period=1/."
        ))
    });
    drop(pipeline);
    sink.writer.begin(&setup(&description))?;
    if description.events().any(|(_, format)| format.starts_at_exec()) {
        sink.writer.run(&Run { extent: Extent::Whole, ..Run::default() })?;
    }
    let cores = recognise(
        description.cpu_id.as_deref().unwrap_or_default(),
        &description.events().collect::<Vec<_>>(),
    );
    cores.iter().try_for_each(|core| sink.writer.core(core))?;
    if !outcome.cut_short {
        sink.writer.end(last)?;
    }
    Ok(sink.finish(notes(name, &outcome).into_iter().chain(unfollowed).chain(unsampled).collect())?)
}

/// With switch events a file has each thread's time, and with a stack for each switch, where it waited. Returns
/// why not, if the user should be told.
fn follow_switches(description: &Description, pipeline: &mut Pipeline) -> Option<Note> {
    /// Waits count for as many samples as this where no event has a frequency.
    const USUAL_FREQUENCY: u64 = 1000;
    if !description.events().any(|(_, format)| format.has_switch_events()) {
        return None;
    }
    let mut options = description.command_line.iter().take_while(|word| *word != "--");
    // Events that start with a command follow it to every CPU, and `-C` is then that command's own option.
    let follows_command = description.events().any(|(_, format)| format.starts_at_exec());
    if !follows_command && options.any(|word| word.starts_with("-C") || word.starts_with("--cpu")) {
        return Some(Note::Remark(
            "Its switch events are not used, because a thread that ran on a CPU which was not recorded would seem blocked.".to_owned(),
        ));
    }
    pipeline.switches = Some(Switches::default());
    let samples_switches = |(name, format): &(String, &EventFormat)| {
        let is_switch = name.starts_with("sched:sched_switch") || format.generic_name() == "context-switches";
        is_switch && format.has_stacks()
    };
    let frequency = description.events().find_map(|(name, format)| match format.rate() {
        stallscope_perf::Rate::Frequency(hertz) if format.is_clock() || format.is_cycles(&name) => {
            Some(hertz)
        }
        stallscope_perf::Rate::Period(period) if format.is_clock() => 1_000_000_000u64.checked_div(period),
        _ => None,
    });
    if let Some((index, (_, format))) =
        description.events().enumerate().find(|(_, event)| samples_switches(event))
    {
        pipeline.collect_waits(Some(index), frequency.unwrap_or(USUAL_FREQUENCY), format.stack_bytes());
    }
    None
}

fn memory_setup(description: &Description) -> Option<MemorySetup> {
    let event = description.events().find(|(_, format)| format.samples_memory()).map(|(name, _)| name);
    let source = match (event, description.cpu_id.as_deref().unwrap_or_default()) {
        _ if description.has_spe() => MemorySource::Spe,
        (None, _) => return None,
        (Some(name), cpu) if name.starts_with("ibs") || cpu.starts_with("AuthenticAMD") => MemorySource::Ibs,
        (Some(_), cpu) if cpu.starts_with("GenuineIntel") => MemorySource::Pebs,
        _ => MemorySource::Other,
    };
    Some(MemorySetup {
        source,
        line_size: description.cache_line_size.unwrap_or(USUAL_LINE_SIZE),
        period: None,
    })
}

fn setup(description: &Description) -> Setup {
    let (program, arguments) =
        description.command_line.split_first().map_or(("perf", &[][..]), |(program, arguments)| {
            (program.rsplit('/').next().unwrap_or_default(), arguments)
        });
    Setup {
        origin: Origin::Perf,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        target: format!(
            "{program} {}",
            if arguments.is_empty() { "record".to_owned() } else { arguments.join(" ") }
        ),
        machine: Machine {
            hostname: description.hostname.clone(),
            kernel_release: description.kernel_release.clone(),
            arch: description.machine.clone(),
        },
        start: None,
        start_unix_ns: None,
    }
}

fn notes(name: &str, outcome: &Outcome) -> Vec<Note> {
    let mut notes: Vec<Note> = (outcome.damage.iter())
        .map(|damage| {
            Note::Warning(format!(
                "{name} is damaged at byte {}: {}. All else was read.",
                damage.offset, damage.what
            ))
        })
        .collect();
    let unlisted = outcome.damaged_places - outcome.damage.len() as u64;
    if unlisted > 0 {
        notes.push(Note::Warning(format!("{name} is damaged in {unlisted} more places.")));
    }
    if outcome.aux_bytes > 0 {
        notes.push(Note::Remark(format!(
            "{name} also holds {} bytes of hardware trace (AUX data), which this profile does not use.",
            outcome.aux_bytes
        )));
    }
    if outcome.unknown_records > 0 {
        notes.push(Note::Remark(format!(
            "{name} also holds {} records of kinds that stallscope does not know. They were passed over.",
            outcome.unknown_records
        )));
    }
    if outcome.missing_user_chains > 0 {
        notes.push(Note::Remark(format!(
            "{name} lacks the deferred call chains of {} samples, which have only the kernel's part.",
            outcome.missing_user_chains
        )));
    }
    notes
}
