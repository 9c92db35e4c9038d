//! The pass's events and threads, and what it tells the user.

use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use stallscope_binaries::find::Finder;
use stallscope_recording::{CoreCounters, Note, PassKind, StackCapture, StackSource, WaitSampling, Writer};
use stallscope_session::{Context, Level, Needs, Pass, SampleCounts, Schedule, Spawn, Status, now};
use stallscope_types::Pid;

use super::blocked;
use super::client::{CpuClient, OwnEvents};
use super::machine_times::MachineTimes;
use super::plan::{ChosenEvents, Options, Waits};
use super::processes::ProcessLives;
use super::segment_usage::SegmentUsage;
use super::thread_times::ThreadTimes;
use crate::error::MeasureError;
use crate::events::Support;
use crate::sampling::{Plan, SampleStream, count_threads};
use crate::worker::Worker;

/// Fewer threads that ended cannot have taken a notable part of the time with them.
const NOTABLE_EXITS_PER_SAMPLE: f64 = 0.01;
/// At some microseconds for each, this many switches in a second take several percent of a CPU.
const NOTABLE_SWITCH_RATE: f64 = 10_000.0;

/// Samples of what runs on a CPU.
pub struct CpuPass {
    finder: Arc<Finder>,
    options: Options,
    description: String,
    cores: Vec<CoreCounters>,
    capture: Option<StackCapture>,
    stream: Option<SampleStream>,
    thread_times: Option<Worker<Option<SegmentUsage>>>,
    /// The context switches that were sampled.
    switches: Arc<AtomicU64>,
}

impl CpuPass {
    /// One that has not been prepared.
    pub fn new(finder: Arc<Finder>, options: Options) -> Self {
        let (description, cores, capture, stream, thread_times, switches) = Default::default();
        Self { finder, options, description, cores, capture, stream, thread_times, switches }
    }

    /// Opens the events for the BPF program. The inner error is why it cannot be used, as a clause about it.
    fn open_with_bpf(
        &self,
        context: &Context,
        chosen: &ChosenEvents,
    ) -> Result<Result<SampleStream, String>, MeasureError> {
        let plan = match chosen.for_bpf(&context.host) {
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        let may_choose = self.options.sampling.source.is_none();
        if may_choose
            && !context.target.is_system_wide()
            && let Some(reason) = chosen.unfit_for_shared_cpus()
        {
            return Ok(Err(reason));
        }
        let open = |plan| SampleStream::open(context, &self.finder, plan, context.locked_share);
        let opened = match open(plan.clone()) {
            Err(MeasureError::Bpf(cause)) if self.options.waits == Waits::WithBpf => {
                let text = format!(
                    "Waits are not sampled, because the kernel refused their BPF programs ({cause}). --off-cpu has another way."
                );
                open(Plan { samples_waits: false, ..plan }).inspect(|_| context.note(Note::Remark(text)))
            }
            opened => opened,
        };
        let reason = match opened {
            Ok(stream) => return Ok(Ok(stream)),
            Err(MeasureError::Bpf(cause)) => format!("the kernel refused it ({cause})"),
            Err(MeasureError::Kernel(cause)) => format!("the kernel refused its events ({cause})"),
            Err(MeasureError::Host(cause)) => format!("it needs /proc ({cause})"),
            Err(error) => return Err(error),
        };
        if may_choose {
            context
                .note(Note::Remark(format!("Stacks are copied by perf and not by BPF, because {reason}.")));
        }
        Ok(Err(reason))
    }

    fn open(&mut self, context: &Context, chosen: &mut ChosenEvents) -> Result<SampleStream, MeasureError> {
        let (host, wanted) = (&context.host, self.options.sampling.source);
        let with_bpf = match wanted {
            Some(StackSource::Perf) => Err("--stack-source has ruled it out".to_owned()),
            _ => self.open_with_bpf(context, chosen)?,
        };
        let reason = match (with_bpf, wanted) {
            (Ok(stream), _) => {
                self.capture = Some(StackCapture { source: StackSource::Bpf, reason: String::new() });
                return Ok(stream);
            }
            (Err(reason), Some(StackSource::Bpf)) => return Err(MeasureError::StackSource(reason)),
            (Err(reason), _) => reason,
        };
        self.capture = Some(StackCapture { source: StackSource::Perf, reason });
        let is_system_wide = context.target.is_system_wide();
        if !is_system_wide && let Some(note) = chosen.lighten(host, count_threads(host, &context.roots))? {
            context.note(Note::Remark(note));
        }
        SampleStream::open(
            context,
            &self.finder,
            chosen.for_perf(host, is_system_wide)?,
            context.locked_share,
        )
    }
}

impl Pass for CpuPass {
    fn needs(&self, _: &Context) -> Needs {
        Needs { kind: PassKind::CPU, schedule: Schedule::Together, locks_memory: true }
    }

    fn prepare(&mut self, context: &Context) -> anyhow::Result<()> {
        let host = &context.host;
        let mut chosen = ChosenEvents::new(host, Support::probe(host)?, &self.options)?;
        let stream = self.open(context, &mut chosen)?;
        let polls_threads = self.options.waits == Waits::Always && !stream.plan.support.capabilities.kernel;
        (self.description, self.cores, self.stream) = (chosen.description(), chosen.cores, Some(stream));
        if polls_threads && context.roots.iter().any(|pid| blocked::is_forbidden(&host.process(*pid))) {
            context.note(Note::Warning(blocked::FORBIDDEN.to_owned()));
        }
        Ok(())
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

    fn start(&mut self, context: &Context, writer: Writer) -> anyhow::Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let events =
            OwnEvents::new(&context.host, &stream.plan, stream.decoder(), stream.is_per_thread(context))?;
        let (plan, switches) = (stream.plan.clone(), Arc::clone(&self.switches));
        let is_asked_for = self.options.waits == Waits::Always;
        let mut processes =
            ProcessLives::new(&context.target, plan.source == StackSource::Bpf, self.options.keeps_arguments);
        // Before any sample, so that a file which is cut short says how to count those of waits.
        if plan.samples_waits {
            writer.begin(now());
            writer.write(&WaitSampling { is_asked_for });
        }
        stream.start(context, writer.clone(), Default::default(), move |live, running| {
            running.iter().for_each(|pid| processes.add_running(&live.machine, *pid));
            let mut client = CpuClient::new(live, events, processes, switches);
            if plan.samples_waits || is_asked_for {
                client.add_waits(live, &plan, running);
            }
            client
        })?;
        self.capture.iter().for_each(|capture| writer.write(capture));
        self.cores.iter().for_each(|core| writer.write(core));
        if self.options.sampling.is_continuous {
            let (clock, interval) = (MachineTimes::new(context.host.clone(), stream.start), context.interval);
            self.thread_times = Some(Worker::spawn("time", move |stop| {
                clock.run(stop, interval, &writer);
                None
            })?);
        } else if context.host.proc_matches_our_pids() {
            let (times, shared) = (ThreadTimes::new(context, stream.start)?, Arc::clone(&stream.shared));
            let interval = context.interval;
            self.thread_times =
                Some(Worker::spawn("time", move |stop| times.run(stop, interval, &shared, &writer))?);
        }
        let length = context.length_in_words(context.duration);
        context.say(Level::Status, &format!("Recording {} {length}: {}", context.title, self.description));
        Ok(())
    }

    fn status(&self) -> Status {
        let Some(stream) = &self.stream else { return Status::default() };
        let (family, samples) = (stream.shared.family(), stream.counts().samples);
        let has_many_exits = family.exits as f64 > 1.0 + NOTABLE_EXITS_PER_SAMPLE * samples as f64;
        Status { may_have_gaps: has_many_exits || !family.detached.is_empty(), ..stream.status() }
    }

    fn processes(&self) -> Vec<Pid> {
        self.stream.iter().flat_map(|stream| stream.shared.family().processes()).collect()
    }

    fn stop(&mut self, context: &Context) -> anyhow::Result<()> {
        let (Some(stream), thread_times) = (&mut self.stream, self.thread_times.take()) else {
            return Ok(());
        };
        thread_times.iter().for_each(Worker::request_stop);
        stream.stop(context, |shared| {
            let usage = thread_times.map(Worker::stop).transpose()?.flatten();
            let usage = usage.map(|mut usage| usage.take(&shared.family()));
            Ok(Box::new(move |writer, _| usage.iter().for_each(|usage| writer.write(usage))))
        })?;
        let rate = self.switches.load(Relaxed) as f64 / stream.length().as_secs_f64();
        if rate > NOTABLE_SWITCH_RATE {
            let warning = format!(
                "--off-cpu copied a stack at each of {rate:.0} context switches a second, which slowed the target. A smaller \
                 --stack-bytes costs less, and `report -t time` has the durations without --off-cpu."
            );
            stream.record_warning(&warning);
            context.say(Level::RecordedWarning, &warning);
        }
        Ok(())
    }

    fn close(&mut self, context: &Context) -> anyhow::Result<()> {
        let Some(mut stream) = self.stream.take() else { return Ok(()) };
        stream.close(context)?;
        if let SampleCounts { samples: 0, lost: 0 } = stream.counts() {
            let advice =
                "A thread is sampled only while it is on a CPU; `stallscope report -t time` shows the rest.";
            context.say(Level::RecordedWarning, &format!("There are no samples. {advice}"));
        }
        Ok(())
    }
}
