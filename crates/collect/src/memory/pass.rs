//! The pass's events, when it runs, and what it tells the user.

use std::io;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use stallscope_binaries::find::Finder;
use stallscope_perf::Record;
use stallscope_perf::live::breakpoint::DebugRegisters;
use stallscope_recording::{MemorySetup, MemorySource, Note, PassKind, Recording, Writer};
use stallscope_session::{
    Context, Earlier, Ending, Level, Needs, Pass, Schedule, Spawn, Status, length_in_words,
};
use stallscope_stacks::EndedSegment;
use stallscope_types::{Pid, Timestamp};

use super::accesses::AccessCollector;
use super::bursts::Bursts;
use super::earlier::{HotCode, check_same_target};
use super::source::{Choice, USUAL_LINE_SIZE};
use crate::error::MeasureError;
use crate::events::Support;
use crate::sampling::{Chunks, Client, Flush, Live, Options, Plan, SampleStream};

/// Samples for each second on a CPU, unless the user chooses.
pub const DEFAULT_FREQUENCY: u64 = 2000;
/// The part of the pass's locked memory that the rings of its samples take. The rest is for watchpoints.
const LOCKED_FOR_SAMPLES: f64 = 0.5;

/// Accesses to memory.
pub struct MemoryPass {
    finder: Arc<Finder>,
    options: Options,
    /// The source that the user chose.
    wanted: Option<MemorySource>,
    /// Whether it runs from the start, even where it could come last.
    starts_at_once: bool,
    /// The recording that it is added to, with its path, until that has been checked.
    added_to: Option<(PathBuf, Recording)>,
    hot_code: HotCode,
    choice: Option<Choice>,
    stream: Option<SampleStream>,
}

impl MemoryPass {
    /// One that has not been prepared. Without a `wanted` source it takes the best that works.
    pub fn new(finder: Arc<Finder>, options: Options, wanted: Option<MemorySource>) -> Self {
        let (starts_at_once, added_to, hot_code, choice, stream) = Default::default();
        Self { finder, options, wanted, starts_at_once, added_to, hot_code, choice, stream }
    }

    /// The same as an addition to the `recording` at `path`, which must be of the same target.
    pub fn added_to(self, path: PathBuf, recording: Recording) -> Self {
        Self {
            starts_at_once: true,
            hot_code: HotCode::of(&recording),
            added_to: Some((path, recording)),
            ..self
        }
    }

    /// The same at the same time as the other passes.
    pub fn beside_others(self) -> Self {
        Self { starts_at_once: true, ..self }
    }

    /// A source that the user did not choose gives way to the timer, which needs the least locked memory.
    fn open(&mut self, context: &Context) -> Result<(), MeasureError> {
        let Some(choice) = self.choice.clone() else { return Ok(()) };
        self.stream = Some(match self.open_source(context, &choice) {
            Err(error) if self.wanted.is_none() && choice.source != MemorySource::Timer => {
                let timer = Choice::new(&context.host, Some(MemorySource::Timer))?;
                let stream = self.open_source(context, &timer)?;
                context.say(
                    Level::Note,
                    &format!("The timer is used in place of {}: {error}.", choice.source.title()),
                );
                self.choice = Some(timer);
                stream
            }
            stream => stream?,
        });
        Ok(())
    }

    fn open_source(&self, context: &Context, choice: &Choice) -> Result<SampleStream, MeasureError> {
        let mut support = Support::probe(&context.host)?;
        support.capabilities.inherited_reads |= context.target.is_system_wide();
        let (sampling, groups) = (self.options.sampling(&support, true), choice.groups.clone());
        let rate = sampling.frequency.saturating_mul(groups.len() as u64);
        let plan = match choice.source {
            MemorySource::Spe => Plan::for_spe(support, self.options, sampling, groups.concat().pop()),
            _ => Plan::new(support, self.options, sampling, groups, rate),
        };
        SampleStream::open(context, &self.finder, plan, context.locked_share * LOCKED_FOR_SAMPLES)
    }
}

impl Pass for MemoryPass {
    /// It knows the hot code if it comes last, but a command runs only once.
    fn needs(&self, context: &Context) -> Needs {
        let schedule = if self.starts_at_once || context.program.is_some() {
            Schedule::Together
        } else {
            Schedule::Last
        };
        Needs { kind: PassKind::MEMORY, schedule, locks_memory: true }
    }

    fn prepare(&mut self, context: &Context) -> anyhow::Result<()> {
        self.choice = Some(Choice::new(&context.host, self.wanted)?);
        // Otherwise its rings would take the locked memory of the passes before it.
        if self.needs(context).schedule == Schedule::Together {
            self.open(context)?;
        }
        let Some((path, recording)) = self.added_to.take() else { return Ok(()) };
        let program = context.program.as_deref().filter(|_| context.roots.is_empty());
        check_same_target(&recording, &context.host, &context.title, &context.roots, program).map_err(
            |error| anyhow!("cannot add to {}: {error}; leave -i out to make a new file", path.display()),
        )
    }

    fn before_exec(
        &mut self,
        context: &Context,
        command: &mut Command,
        spawn: Spawn<'_>,
    ) -> io::Result<Child> {
        match &mut self.stream {
            Some(stream) => stream.before_exec(context, command, spawn),
            None => spawn(command),
        }
    }

    fn should_run_after(&mut self, context: &Context, earlier: &Earlier<'_>) -> anyhow::Result<bool> {
        if earlier.ending != Ending::TimeUp {
            let text = "The recording ended before the memory pass, so there is no verdict on false sharing.";
            context.say(Level::Warning, text);
            return Ok(false);
        }
        self.hot_code = HotCode::of(&earlier.recording()?);
        self.open(context)?;
        Ok(true)
    }

    fn start(&mut self, context: &Context, writer: Writer) -> anyhow::Result<()> {
        let Some((stream, choice)) = self.stream.as_mut().zip(self.choice.as_ref()) else { return Ok(()) };
        let (sampling, is_timer) = (stream.plan.sampling, choice.source == MemorySource::Timer);
        let registers =
            is_timer.then(|| DebugRegisters::probe(stream.plan.support.capabilities).ok()).flatten();
        let setup = MemorySetup {
            hit_cost: registers.map(|registers| registers.hit_cost.as_nanos() as u64),
            source: choice.source,
            line_size: context.host.cache_line_size().unwrap_or(USUAL_LINE_SIZE),
            period: is_timer.then(|| 1_000_000_000 / sampling.frequency.max(1)),
        };
        let (hot_code, capabilities) = (std::mem::take(&mut self.hot_code), stream.plan.support.capabilities);
        stream.start(context, writer, AccessCollector::stack_options(setup), move |live, _| {
            live.writer.write(&setup);
            MemoryClient {
                accesses: AccessCollector::new(setup, hot_code),
                bursts: is_timer.then(|| Bursts::new(capabilities)),
            }
        })?;
        let rate = stream
            .plan
            .spe
            .as_ref()
            .map_or_else(|| Plan::rate_in_words(sampling, &choice.groups), |_| String::new());
        let (target, length, source) =
            (&context.title, length_in_words(context.duration), choice.source.title());
        context.say(
            Level::Status,
            &format!("Recording the memory accesses of {target} {length}: {source}{rate}"),
        );
        Ok(())
    }

    fn status(&self) -> Status {
        self.stream.as_ref().map(SampleStream::status).unwrap_or_default()
    }

    fn processes(&self) -> Vec<Pid> {
        self.stream.iter().flat_map(|stream| stream.shared.family().processes()).collect()
    }

    fn stop(&mut self, context: &Context) -> anyhow::Result<()> {
        let Some((stream, choice)) = self.stream.as_mut().zip(self.choice.as_ref()) else { return Ok(()) };
        let advice = choice.too_few_samples(&context.host, stream.counts().samples, stream.length());
        advice.inspect(|advice| stream.record_warning(advice));
        Ok(stream.stop(context, |_| Ok(Box::new(|_, _| ())))?)
    }

    fn close(&mut self, context: &Context) -> anyhow::Result<()> {
        Ok(self.stream.take().map_or(Ok(()), |mut stream| stream.close(context))?)
    }
}

/// The pass's work on the thread that unwinds.
struct MemoryClient {
    accesses: AccessCollector,
    /// For the timer, as long as watchpoints can be set.
    bursts: Option<Bursts>,
}

impl Client for MemoryClient {
    fn handle(&mut self, live: &mut Live<'_>, time: Timestamp, record: &Record<'_>) {
        self.accesses.handle(&mut live.stacks, &mut live.machine, time, record);
    }

    fn timeout(&self) -> Duration {
        self.bursts.as_ref().map_or(Duration::MAX, Bursts::timeout)
    }

    fn poll(&mut self, live: &mut Live<'_>) {
        let Some(bursts) = &mut self.bursts else { return };
        let Err(error) = bursts.advance(&mut live.stacks, &mut live.machine, &mut self.accesses) else {
            return;
        };
        self.bursts = None;
        let cause = match error.kind() {
            io::ErrorKind::StorageFull => "--function or a debugger holds the debug registers".to_owned(),
            _ => error.to_string(),
        };
        live.writer.write(&Note::Warning(format!(
            "Watchpoints cannot be set here ({cause}), so a thread that touches a line only seldom may be missed."
        )));
    }

    fn is_full(&self) -> bool {
        self.accesses.is_full()
    }

    fn take(&mut self, live: &mut Live<'_>, _: Timestamp, flush: Flush) -> Chunks {
        let ends_segment = flush != Flush::Interval;
        if let Some(bursts) = self.bursts.as_mut().filter(|_| ends_segment) {
            bursts.finish(&mut live.stacks, &mut live.machine, &mut self.accesses);
        }
        let collected = self.accesses.take(&live.stacks, ends_segment);
        Box::new(|writer, namer| collected.append(writer, Some(namer)))
    }

    /// Its ids went with its last output.
    fn begin_segment(&mut self, _: &mut Live<'_>, _: &EndedSegment) {}
}
