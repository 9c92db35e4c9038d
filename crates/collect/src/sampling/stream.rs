//! A pass's events, from their opening to the last of their chunks.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use stallscope_binaries::find::Finder;
use stallscope_bpf::sampler::AllocatorProgram;
use stallscope_perf::Decoder;
use stallscope_perf::live::{self, Drain, Sampler, spawn_paused};
use stallscope_recording::{Note, StackSource, Writer};
use stallscope_session::{Context, Level, SampleCounts, Spawn, Status, Target, raise_descriptor_limit};
use stallscope_stacks::naming::Namer;
use stallscope_stacks::{LiveMachine, Stacks};
use stallscope_types::{Pid, Timestamp};

use super::client::{Chunks, Client, Live};
use super::drain::Pace;
use super::heap_layer::LayerReader;
use super::lines::LineThread;
use super::membership::Membership;
use super::new_threads::{ADVICE, NewThreads};
use super::open::{self, Opened};
use super::per_cpu::{PerCpuSampler, Readers};
use super::plan::Plan;
use super::shared::Shared;
use super::unwind::{Following, Unwinder};
use super::write::Message;
use super::{drain, write};
use crate::error::MeasureError;
use crate::worker::Worker;

/// Events that are open. They sample nothing until they are started.
pub(crate) struct SampleStream {
    pub(crate) plan: Plan,
    pub(crate) shared: Arc<Shared>,
    /// When sampling began.
    pub(crate) start: Timestamp,
    decoder: Arc<RwLock<Decoder>>,
    per_cpu: Option<PerCpuSampler>,
    /// What the threads take over.
    unstarted: Option<(Drain, Option<Readers>, LiveMachine)>,
    layer: Option<LayerReader>,
    /// The processes whose threads have been given events.
    attached: Vec<Pid>,
    launched_at: Option<Timestamp>,
    reading: Option<Reading>,
    writing: Option<Writing>,
    _cgroup: Option<OwnedFd>,
}

/// The threads that end when sampling stops.
struct Reading {
    drain: Worker<io::Result<()>>,
    unwind: Worker<()>,
}

/// Those that go on.
struct Writing {
    writer: Writer,
    messages: Sender<Message>,
    write: Worker<Namer>,
    lines: Option<LineThread>,
}

impl SampleStream {
    /// Opens the events of `plan` on the target. Their rings take at most `locked_share` of the memory that this user may lock.
    pub(crate) fn open(
        context: &Context,
        finder: &Arc<Finder>,
        plan: Plan,
        locked_share: f64,
    ) -> Result<Self, MeasureError> {
        let Opened { mut sampler, per_cpu, attached, cgroup, shared } =
            open::open(context, &plan, locked_share)?;
        let ((per_cpu, readers), samples_kernel) = (
            per_cpu.unzip(),
            plan.support.capabilities.kernel && !plan.sampling.memory && plan.probes.is_none(),
        );
        let drain = sampler.drain();
        *shared.sampler() = Some(sampler);
        Ok(Self {
            plan,
            shared,
            start: Timestamp::default(),
            decoder: drain.decoder(),
            per_cpu,
            unstarted: Some((drain, readers, LiveMachine::new(Arc::clone(finder), samples_kernel))),
            layer: None,
            attached,
            launched_at: None,
            reading: None,
            writing: None,
            _cgroup: cgroup,
        })
    }

    /// Has it take its samples from the heap layer. Call it before starting.
    pub(crate) fn read_layer(&mut self, reader: LayerReader) {
        self.layer = Some(reader);
    }

    /// The program for probes on allocators, if the plan has one.
    pub(crate) fn take_allocator_program(&self) -> Option<AllocatorProgram> {
        self.per_cpu.as_ref()?.take_allocator_program()
    }

    /// The decoder for its records, which learns of each event that is opened later.
    pub(crate) fn decoder(&self) -> Arc<RwLock<Decoder>> {
        Arc::clone(&self.decoder)
    }

    /// Whether its events are on threads, and not on CPUs.
    pub(crate) fn is_per_thread(&self, context: &Context) -> bool {
        self.plan.source == StackSource::Perf && !context.target.is_system_wide()
    }

    /// Whether the kernel switches them on by itself, when a launched program starts.
    fn starts_itself(&self, context: &Context) -> bool {
        self.is_per_thread(context) && context.target == Target::Launched
    }

    fn start_samples(&mut self, context: &Context) -> io::Result<()> {
        match &mut self.per_cpu {
            Some(per_cpu) => per_cpu.start(context.interval),
            None => self.shared.sampler().iter().try_for_each(Sampler::start_samples),
        }
    }

    /// Has `spawn` start `command` so that it is sampled from its first instruction.
    pub(crate) fn before_exec(
        &mut self,
        context: &Context,
        command: &mut Command,
        spawn: Spawn<'_>,
    ) -> io::Result<Child> {
        // The program must not run before sampling does.
        if !self.starts_itself(context) {
            self.shared.sampler().iter().try_for_each(Sampler::start_task_records)?;
            self.start_samples(context)?;
        }
        let mut guard = self.shared.sampler();
        let Some(sampler) = guard.as_mut() else { return spawn(command) };
        if let Some(per_cpu) = self.per_cpu.as_ref().filter(|_| context.target == Target::Launched) {
            per_cpu.expect_launch().map_err(io::Error::other)?;
        }
        self.launched_at = Some(live::now());
        if !self.starts_itself(context) || !sampler.must_follow() {
            return spawn(command);
        }
        let mut followed = Ok(());
        let child = spawn_paused(command, spawn, |held| {
            raise_descriptor_limit();
            followed = sampler.follow_from_exec(held.pid);
        });
        // After a failure, the record of its exec leads to another try.
        if let Err(error) = followed {
            context.note(Note::Warning(format!(
                "The command could not be given counters, so its start went unsampled: {error}. {ADVICE}"
            )));
        }
        child
    }

    /// Starts sampling into `writer`. `client` is called on the thread that unwinds, with the processes that run already.
    pub(crate) fn start<C: Client>(
        &mut self,
        context: &Context,
        writer: Writer,
        keep: stallscope_stacks::Options,
        client: impl FnOnce(&mut Live<'_>, &[Pid]) -> C + Send + 'static,
    ) -> io::Result<()> {
        let Some((drain, readers, machine)) = self.unstarted.take() else { return Ok(()) };
        let (starts_itself, is_per_thread) = (self.starts_itself(context), self.is_per_thread(context));
        self.shared.sampler().iter().filter(|_| !starts_itself).try_for_each(Sampler::start_task_records)?;
        // These must be read before the first sample.
        let running = if is_per_thread {
            std::mem::take(&mut self.attached)
        } else {
            open::running(context).map_err(io::Error::other)?
        };
        let launched = context.command.filter(|_| self.launched_at.is_some());
        let known = [&running[..], context.launched_target().as_slice()].concat();
        self.shared.family().add(&known);
        // The kind of the pass comes before all else that is written of it.
        writer.begin(self.launched_at.unwrap_or_else(live::now));

        let (messages, inbox) = mpsc::channel();
        let lines = self
            .plan
            .options
            .lines
            .then(|| LineThread::spawn(writer.clone(), context.host.clone()))
            .transpose()?;
        let (lines, line_work) = lines.unzip();
        let (own_writer, ourselves) = (writer.clone(), context.host.own_process());
        let options = self.plan.options;
        let write =
            Worker::spawn("write", move |_| write::run(own_writer, &inbox, line_work, options, &ourselves))?;
        self.writing = Some(Writing { writer: writer.clone(), messages: messages.clone(), write, lines });

        let (producer, consumer) = drain::queue();
        let pace =
            if options.is_continuous { Pace::CONTINUOUS } else { Pace::for_interval(context.interval) };
        let flush_period = context.interval.saturating_sub(pace.longest).max(pace.longest);
        let following = match context.target {
            _ if is_per_thread => Following::threads(
                self.shared.sampler().as_ref().is_some_and(Sampler::must_follow).then(NewThreads::default),
            ),
            Target::Processes(_) | Target::Launched => Following::Cpus(Membership::of_family(known)),
            Target::Cgroup(_) | Target::Everything => Following::Cpus(Membership::default()),
        };
        let (rings, feedback) = readers.map(|Readers { rings, feedback }| (rings, feedback)).unzip();
        let keep = stallscope_stacks::Options {
            heap_frames: feedback.is_some(),
            closes_unmapped_files: options.is_continuous,
            ..keep
        };
        let (shared, decoder, own_writer) = (Arc::clone(&self.shared), self.decoder(), writer.clone());
        let ((ready, await_ready), for_drain) = (mpsc::channel(), Arc::clone(&shared));
        let layer = self.layer.take();
        let drain = Worker::spawn("drain", move |stop| {
            drain::run(drain, (rings, layer), (&producer, &for_drain), stop, pace)
        })?;
        let unwind = Worker::spawn("unwind", move |_| {
            let mut live = Live { stacks: Stacks::new(keep), machine, shared: &shared, writer: &own_writer };
            launched.into_iter().for_each(|pid| live.stacks.expect_exec(pid));
            running.iter().for_each(|pid| _ = live.stacks.scan_process(&mut live.machine, *pid));
            let client = client(&mut live, &running);
            let unwinder = Unwinder::new(live, client, (decoder, messages), following, feedback);
            let _ = ready.send(());
            unwinder.run(&consumer, flush_period);
        })?;
        self.reading = Some(Reading { drain, unwind });
        await_ready.recv().map_err(io::Error::other)?;

        self.start = self.launched_at.unwrap_or_else(live::now);
        if !starts_itself {
            self.start_samples(context)?;
        }
        writer.begin(self.start);
        Ok(())
    }

    pub(crate) fn counts(&self) -> SampleCounts {
        SampleCounts { samples: self.shared.samples.load(Relaxed), lost: self.shared.lost.load(Relaxed) }
    }

    pub(crate) fn status(&self) -> Status {
        let is_busy = |writing: &Writing| {
            !writing.write.is_finished() || writing.lines.as_ref().is_some_and(LineThread::is_busy)
        };
        Status {
            is_busy: self.writing.as_ref().is_some_and(is_busy),
            has_failed: self.reading.as_ref().zip(self.writing.as_ref()).is_some_and(|(reading, writing)| {
                reading.drain.is_finished() || reading.unwind.is_finished() || writing.write.is_finished()
            }) || self.per_cpu.as_ref().is_some_and(PerCpuSampler::has_failed),
            counts: Some(self.counts()),
            may_have_gaps: false,
        }
    }

    /// How long it has sampled.
    pub(crate) fn length(&self) -> Duration {
        self.shared.sampled_until().since(self.start)
    }

    /// Adds a warning to the recording, without saying it.
    pub(crate) fn record_warning(&self, text: &str) {
        self.writing.iter().for_each(|writing| writing.writer.write(&Note::Warning(text.to_owned())));
    }

    /// Stops sampling, and ends the pass after its last samples and the chunks that `last` gives.
    pub(crate) fn stop(
        &mut self,
        context: &Context,
        last: impl FnOnce(&Shared) -> io::Result<Chunks>,
    ) -> Result<(), MeasureError> {
        let Some((Reading { drain, unwind }, sampler)) =
            self.reading.take().zip(self.shared.sampler().take())
        else {
            return Ok(());
        };
        // Before the events stop, so that no wait is taken to go on whose end could not be heard of.
        let _ = self.shared.end.set(live::now());
        let followed = self.per_cpu.as_mut().map_or(Ok(()), PerCpuSampler::stop);
        let (loss, end) = (sampler.stop(), live::now());
        if let Ok(Some(loss)) = loss {
            let _ = self.shared.total_loss.set(loss);
        }
        drain.request_stop();
        drop(sampler);
        let (drained, unwound) = (drain.stop(), unwind.stop());
        let (chunks, gathered) =
            last(&self.shared).map_or_else(|error| (None, Err(error)), |chunks| (Some(chunks), Ok(())));
        if let Some(warning) = self.late_events() {
            self.record_warning(&warning);
            context.say(Level::RecordedWarning, &warning);
        }
        self.writing.as_ref().map(|writing| writing.messages.send(Message::End(end, chunks)));
        loss.and(unwound).and(gathered).and(drained)??;
        followed
    }

    fn late_events(&self) -> Option<String> {
        const NOTABLE_TIME: Duration = Duration::from_millis(10);
        const NOTABLE_SHARE: f64 = 0.02;
        let unsampled = *self.shared.unsampled();
        (unsampled > NOTABLE_TIME.max(self.length().mul_f64(NOTABLE_SHARE))).then(|| format!(
            "New threads went unsampled for up to {} ms in all, because before Linux 6.12 each has to be given \
             its counters. {ADVICE}",
            unsampled.as_millis()
        ))
    }

    /// Writes what is left, without waiting for lines that have not been read yet.
    pub(crate) fn close(&mut self, context: &Context) -> io::Result<()> {
        let Some(Writing { writer, messages, write, lines }) = self.writing.take() else { return Ok(()) };
        drop(messages);
        let namer = write.stop()?;
        lines.and_then(LineThread::close).iter().chain(&namer.warnings()).for_each(|note| writer.write(note));
        if let SampleCounts { samples, lost: lost @ 1.. } = self.counts() {
            let text = format!(
                "{lost} samples were lost, and {samples} kept. Lower -f or --stack-bytes, or raise --buffer-size."
            );
            context.say(Level::Warning, &text);
        }
        Ok(())
    }
}
