//! Reading perf.data into a recording, through the same code as live samples.

mod machine;
mod statements;
mod switches;

use std::fs::File;
use std::sync::Arc;

use stallscope_binaries::find::Finder;
use stallscope_perf::file::{Description, OpenError, PerfFile};
use stallscope_perf::{EventFormat, Record};
use stallscope_recording::{Append, End, Extent, Import, Note, Run};
use stallscope_stacks::naming::{Depth, LineRequest, Namer, all_lines};
use stallscope_stacks::{Machine, Stacks};
use stallscope_types::Timestamp;

use crate::cpu::{CpuSamples, OffCpu, ProcessLives};
use crate::events::recognise;
use crate::gaps::Gaps;
use crate::memory::{AccessCollector, HotCode};
use machine::RecordedMachine;
use switches::Switches;

/// Waits count for as many samples as this where no event has a frequency.
const USUAL_FREQUENCY: u64 = 1000;

/// All that is made of one file's records. They form one segment, since the tables end up in memory anyway.
#[derive(Default)]
struct Importer {
    stacks: Stacks,
    samples: CpuSamples,
    accesses: Option<AccessCollector>,
    switches: Option<Switches>,
    processes: ProcessLives,
    gaps: Gaps,
    namer: Namer,
    /// `None` if no lines are wanted.
    line_requests: Option<Vec<LineRequest>>,
    latest: Timestamp,
    last_sample: Timestamp,
}

/// Adds the perf.data in `file`, which messages call `name`, to `out`.
pub(crate) fn import(
    file: File,
    name: &str,
    finder: &Arc<Finder>,
    depth: Depth,
    out: &mut Import<'_>,
) -> Result<(), OpenError> {
    let written = file.metadata()?.modified()?;
    let file = PerfFile::open(file)?;
    let mut importer =
        Importer { line_requests: (depth == Depth::Lines).then(Vec::new), ..Importer::default() };
    if let Some(setup) = statements::memory_setup(file.description()) {
        out.append(setup);
        importer.stacks = Stacks::new(AccessCollector::stack_options(setup));
        importer.accesses = Some(AccessCollector::new(setup, HotCode::default()));
    }
    for (index, _) in file.description().events().enumerate().filter(|(_, (_, format))| !format.is_dummy()) {
        importer.samples.event(&mut importer.stacks, file.description(), index);
    }
    let unfollowed = importer.follow_switches(file.description());
    let (description, outcome) = file.read(|description, time, record| {
        importer.handle(&mut RecordedMachine { description, finder, written }, time, &record, out);
    })?;
    importer.cut_switches(&mut RecordedMachine { description: &description, finder, written }, out);
    importer.flush(true, out);
    out.append(importer.processes.take());

    out.append(statements::setup(&description));
    if description.events().any(|(_, format)| format.starts_at_exec()) {
        out.append(Run { extent: Extent::Whole, ..Run::default() });
    }
    let events: Vec<_> = description.events().collect();
    recognise(description.cpu_id.as_deref().unwrap_or_default(), &events)
        .into_iter()
        .for_each(|core| out.append(core));
    if !outcome.cut_short {
        out.append(End(importer.last_sample));
    }
    let notes =
        statements::notes(name, &outcome).into_iter().chain(unfollowed).chain(importer.unsampled_switches());
    notes.chain(importer.namer.warnings()).for_each(|note| out.append(note));
    // Symbol tables are freed before DWARF is read, so that the two do not add up.
    let requests = importer.line_requests.take();
    drop(importer);
    all_lines(requests.unwrap_or_default(), |_, names, warnings| {
        out.append(names);
        warnings.into_iter().for_each(|warning| out.append(warning));
    });
    Ok(())
}

impl Importer {
    fn handle(
        &mut self,
        machine: &mut RecordedMachine<'_>,
        time: Timestamp,
        record: &Record<'_>,
        out: &mut Import<'_>,
    ) {
        let description = machine.description;
        self.latest = self.latest.max(time);
        if self.switches.as_ref().is_some_and(|switches| switches.is_due(time)) {
            self.cut_switches(machine, out);
        }
        self.switches
            .iter_mut()
            .for_each(|switches| switches.follow(machine, &mut self.stacks, time, record));
        self.gaps.follow(time, record);
        self.processes.follow(machine, time, record);
        self.samples.handle(&mut self.stacks, machine, description, (time, record));
        let mut is_about_memory = true;
        if let Record::Sample(sample) = record {
            self.last_sample = self.last_sample.max(time);
            is_about_memory =
                description.decoder().events().get(sample.event).is_some_and(EventFormat::samples_memory);
        }
        if let Some(accesses) = self.accesses.as_mut().filter(|_| is_about_memory) {
            accesses.handle(&mut self.stacks, machine, time, record);
        }
        self.stacks.follow(machine, time, record);
        if self.samples.is_full() || self.accesses.as_ref().is_some_and(AccessCollector::is_full) {
            self.flush(false, out);
        }
    }

    /// Accounts for the time up to the latest record, on a CPU and in waits.
    fn cut_switches(&mut self, machine: &mut impl Machine, out: &mut Import<'_>) {
        let Some(switches) = &mut self.switches else { return };
        let times = switches.cut(machine, &mut self.stacks, self.latest);
        self.samples.cut_waits(self.latest);
        self.flush(false, out);
        times.into_iter().for_each(|times| out.append(times));
    }

    fn flush(&mut self, is_last: bool, out: &mut Import<'_>) {
        let accesses = self.accesses.as_mut().map(|accesses| accesses.take(&self.stacks, is_last));
        let requests =
            self.namer.append(if is_last { self.stacks.take_rest(true) } else { self.stacks.take() }, out);
        out.append(self.gaps.take());
        out.append(self.samples.take());
        let namer = self.line_requests.as_mut().map(|all| all.extend(requests)).map(|()| &self.namer);
        accesses.into_iter().for_each(|accesses| accesses.append(out, namer));
    }

    fn unsampled_switches(&self) -> Option<Note> {
        let count = Some(self.samples.off_cpu.as_ref()?.unsampled_switches).filter(|count| *count > 0)?;
        Some(Note::Warning(format!(
            "{count} context switches have no stack, so -e off-cpu and --wall lack their waits. Have perf sample each one, \
             with -e sched:sched_switch/period=1/."
        )))
    }

    /// With switch events a file has each thread's time, and with a stack for each switch, where it waited. Returns
    /// why not, if the user should be told.
    fn follow_switches(&mut self, description: &Description) -> Option<Note> {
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
        self.switches = Some(Switches::default());
        let samples_switches = |(name, format): &(String, &EventFormat)| {
            let is_switch =
                name.starts_with("sched:sched_switch") || format.generic_name() == "context-switches";
            is_switch && format.has_stacks()
        };
        let frequency = description.events().find_map(|(name, format)| match format.rate() {
            stallscope_perf::Rate::Frequency(hertz) if format.is_clock() || format.is_cycles(&name) => {
                Some(hertz)
            }
            stallscope_perf::Rate::Period(period) if format.is_clock() => {
                1_000_000_000u64.checked_div(period)
            }
            _ => None,
        });
        if let Some((index, (_, format))) =
            description.events().enumerate().find(|(_, event)| samples_switches(event))
        {
            let frequency = frequency.unwrap_or(USUAL_FREQUENCY);
            self.samples.off_cpu =
                Some(OffCpu::new(&mut self.stacks, Some(index), frequency, format.stack_bytes()));
        }
        None
    }
}
