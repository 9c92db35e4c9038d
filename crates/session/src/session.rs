//! The order in which passes run, and how they end.
//!
//! ```text
//! prepare all -> launch -> start those that run together -> wait -> stop
//!                          each that runs afterwards, and then each that runs last: start -> wait -> stop
//!             -> wait for the command
//! ```

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use stallscope_host::Host;
use stallscope_recording::{Extent, Note, PassKind, Run, Sink, WriteError, Writer};
use stallscope_types::Pid;

use crate::console::{Console, Level, Progress, Silent};
use crate::context::Context;
use crate::launched::{Finished, Launched};
use crate::limits::{raise_descriptor_limit, raise_oom_score, spawn_as_given};
use crate::pass::{Earlier, Pass, SampleCounts, Schedule};
use crate::target::Target;
use crate::wait::{Ending, now, wait_for};

/// Each check of the target reads `/proc`, and takes a CPU that the target may want.
const TICK: Duration = Duration::from_millis(50);
/// For waits that are short, or that nothing is measured in.
const SHORT_TICK: Duration = Duration::from_millis(10);
/// How long passes may stay busy once they have stopped.
const FINISHING_TIMEOUT: Duration = Duration::from_secs(10);
/// A shorter wait for that is not shown.
const NOTABLE_FINISHING: Duration = Duration::from_millis(500);

/// What to measure, and for how long.
#[derive(Clone)]
pub struct Options {
    /// Whom.
    pub target: Target,
    /// A program and its arguments, or nothing. Unless it is the target, it only says how long to measure.
    pub command: Vec<OsString>,
    /// `None` for as long as the command runs, or until the session is interrupted.
    pub duration: Option<Duration>,
    /// The longest that a measurement may wait to be written.
    pub interval: Duration,
    /// Where messages go.
    pub console: &'static dyn Console,
    /// Whether only those about the command do.
    pub is_quiet: bool,
}

/// What a session has recorded.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The kinds of the passes that started.
    pub kinds: Vec<PassKind>,
    /// Whether any may have missed a notable part of the target's time.
    pub may_have_gaps: bool,
}

/// Passes on one run of a target.
pub struct Session {
    context: Context,
    options: Options,
    passes: Vec<Box<dyn Pass>>,
    launched: Option<Launched>,
    sink: Option<Arc<dyn Sink>>,
    /// The passes that have started and not yet closed, by their indices.
    running: Vec<usize>,
    /// Of all that have started. What concerns the whole session is written to the first.
    writers: Vec<Writer>,
    /// Whether the target seemed to be gone at the last check.
    seemed_gone: bool,
    /// How much of a command's run the passes that ran together covered.
    extent: Extent,
    outcome: Outcome,
}

impl Session {
    /// Resolves the target and prepares `passes`, which start in the order given.
    pub fn prepare(host: Host, options: Options, mut passes: Vec<Box<dyn Pass>>) -> anyhow::Result<Self> {
        raise_descriptor_limit();
        let (roots, program) = (options.target.resolve(&host)?, options.command.first().map(Into::into));
        let mut context = Context {
            title: options.target.describe(&host, &roots, options.command.first().map(AsRef::as_ref)),
            host,
            target: options.target.clone(),
            roots,
            program,
            command: None,
            duration: options.duration,
            interval: options.interval,
            locked_share: 1.0,
            console: if options.is_quiet { &Silent } else { options.console },
            notes: Default::default(),
        };
        let needs = passes.iter().map(|pass| pass.needs(&context));
        if needs.filter(|needs| needs.schedule == Schedule::Together && needs.locks_memory).count() > 1 {
            context.locked_share = 0.5;
        }
        passes.iter_mut().try_for_each(|pass| pass.prepare(&context))?;
        let (launched, sink, running, writers, seemed_gone, extent, outcome) = Default::default();
        Ok(Self { context, options, passes, launched, sink, running, writers, seemed_gone, extent, outcome })
    }

    /// What its passes know of it.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The indices of the passes whose schedule `is_wanted`.
    fn scheduled(&self, is_wanted: impl Fn(Schedule) -> bool) -> Vec<usize> {
        (0..self.passes.len())
            .filter(|index| is_wanted(self.passes[*index].needs(&self.context).schedule))
            .collect()
    }

    /// Starts the command, if there is one, once `configure` has had its say.
    pub fn launch(&mut self, configure: impl FnOnce(&mut Command) -> io::Result<()>) -> anyhow::Result<()> {
        let Self { context, options, passes, .. } = self;
        let afterwards = passes.iter().map(|pass| match pass.needs(context).schedule {
            Schedule::Afterwards(length) => length,
            _ => Duration::ZERO,
        });
        let limit = options.duration.map(|duration| duration + afterwards.sum());
        let is_target = context.target == Target::Launched;
        self.launched = Launched::start(options.console, &options.command, is_target, limit, |command| {
            configure(command).and_then(|()| spawn_through(passes, context, command))
        })?;
        context.command = self.launched.as_ref().map(Launched::pid);
        Ok(())
    }

    /// Starts the passes that run together.
    pub fn start(&mut self, sink: Arc<dyn Sink>) -> anyhow::Result<()> {
        raise_oom_score(&self.context.host);
        self.sink = Some(Arc::clone(&sink));
        let together = self.scheduled(|schedule| schedule == Schedule::Together);
        let started = together.into_iter().try_for_each(|index| self.start_pass(index, &sink));
        self.context.locked_share = 1.0;
        started.inspect_err(|_| _ = self.stop(Ending::Interrupted, &|| true))
    }

    fn start_pass(&mut self, index: usize, sink: &Arc<dyn Sink>) -> anyhow::Result<()> {
        let (kind, now) = (self.passes[index].needs(&self.context).kind, now());
        let writer = Writer::new(Arc::clone(sink), self.context.setup(kind.clone(), now));
        if self.writers.is_empty() {
            // So that the recording opens however soon we are killed.
            writer.begin(now);
            self.context.launched_target().inspect(|_| writer.write(&Run::default()));
            writer.check()?;
        }
        self.writers.push(writer.clone());
        self.passes[index].start(&self.context, writer)?;
        self.running.push(index);
        self.outcome.kinds.push(kind);
        for note in self.context.notes.take() {
            self.writers[0].write(&note);
            match &note {
                Note::Remark(text) => self.context.say(Level::Note, text),
                Note::Warning(text) | Note::Death(text) | Note::PartialLines { cause: text, .. } => {
                    self.context.say(Level::Warning, text)
                }
            }
        }
        Ok(())
    }

    /// Waits for the passes that have started and stops them, and then runs the rest one after the other.
    /// `is_interrupted` is asked often, and ends each wait for which it says so.
    pub fn run(&mut self, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<Outcome> {
        let mut later = self.scheduled(|schedule| matches!(schedule, Schedule::Afterwards(_)));
        later.extend(self.scheduled(|schedule| schedule == Schedule::Last));
        let first = self.wait(self.options.duration, TICK, is_interrupted, Self::ending);
        if first == Ending::TargetExited && !self.has_command_ended() {
            self.context.say(Level::Note, "The target has exited.");
        }
        self.extent = match first {
            Ending::TargetExited => Extent::Whole,
            Ending::TimeUp => Extent::TimeLimit,
            Ending::Interrupted | Ending::Failed => Extent::Interrupted,
        };
        self.stop_passes(later.is_empty().then_some(first), is_interrupted)?;
        let mut ending = first;
        for index in later {
            ending = self.run_alone(index, ending, is_interrupted)?;
        }
        self.release_command(if ending == Ending::Interrupted { ending } else { first });
        Ok(self.outcome.clone())
    }

    /// Returns how the pass ended, or if it did not run, how the `earlier` ones did.
    fn run_alone(
        &mut self,
        index: usize,
        earlier: Ending,
        is_interrupted: &dyn Fn() -> bool,
    ) -> anyhow::Result<Ending> {
        let ending =
            if earlier == Ending::TimeUp && self.are_roots_gone() { Ending::TargetExited } else { earlier };
        let Some(sink) = self.sink.clone() else { return Ok(ending) };
        if !self.passes[index].should_run_after(&self.context, &Earlier { ending, sink: &*sink })? {
            return Ok(ending);
        }
        self.start_pass(index, &sink)?;
        let (duration, tick) = match self.passes[index].needs(&self.context).schedule {
            Schedule::Afterwards(_) => (None, SHORT_TICK),
            _ => (self.options.duration, TICK),
        };
        let ending = self.wait(duration, tick, is_interrupted, |this| {
            let is_done = !this.passes[index].status().is_busy;
            this.early_ending().or(is_done.then_some(Ending::TimeUp))
        });
        self.stop_passes(None, is_interrupted).map(|()| ending)
    }

    fn wait(
        &mut self,
        duration: Option<Duration>,
        tick: Duration,
        is_interrupted: &dyn Fn() -> bool,
        ending: impl Fn(&mut Self) -> Option<Ending>,
    ) -> Ending {
        let started = Instant::now();
        let ending = wait_for(started, duration, tick, || {
            // A launched command shares our terminal.
            if let Some(SampleCounts { samples, lost }) = self.counts().filter(|_| self.launched.is_none()) {
                self.context.console.show(Some(Progress::Sampling {
                    elapsed: started.elapsed(),
                    duration,
                    samples,
                    lost,
                }));
            }
            if is_interrupted() { Some(Ending::Interrupted) } else { ending(self) }
        });
        self.context.console.show(None);
        ending.unwrap_or(Ending::TimeUp)
    }

    /// Why the passes that run together should stop before their time is up, if they should. For a caller that does not
    /// [`run`](Self::run) the session, because it has more to wait for.
    pub fn ending(&mut self) -> Option<Ending> {
        self.early_ending().or(self.has_command_ended().then_some(Ending::TimeUp))
    }

    /// What has become of the samples of the passes that are running.
    pub fn counts(&self) -> Option<SampleCounts> {
        self.running.iter().find_map(|index| self.passes[*index].status().counts)
    }

    /// What ends any pass.
    fn early_ending(&mut self) -> Option<Ending> {
        let mut known = self.running.iter().flat_map(|index| self.passes[*index].processes());
        let seems_gone = self.are_roots_gone() && known.all(|pid| !self.is_alive(pid));
        // A process that becomes a daemon may be gone a moment before its child is heard of.
        let is_gone = std::mem::replace(&mut self.seemed_gone, seems_gone) && seems_gone;
        let has_failed = self.running.iter().any(|index| self.passes[*index].status().has_failed);
        if has_failed || self.check_writers().is_err() {
            return Some(Ending::Failed);
        }
        (is_gone || self.has_launched_target_ended()).then_some(Ending::TargetExited)
    }

    fn is_alive(&self, pid: Pid) -> bool {
        self.context.host.process(pid).is_alive()
    }

    fn has_command_ended(&self) -> bool {
        self.launched.as_ref().is_some_and(Launched::has_ended)
    }

    fn has_launched_target_ended(&self) -> bool {
        self.context.target == Target::Launched && self.has_command_ended()
    }

    /// Whether the processes that were named, or the command that is the target, have all ended.
    fn are_roots_gone(&self) -> bool {
        let roots = &self.context.roots;
        self.has_launched_target_ended()
            || (!roots.is_empty() && roots.iter().all(|pid| !self.is_alive(*pid)))
    }

    fn check_writers(&self) -> Result<(), WriteError> {
        self.writers.iter().try_for_each(Writer::check)
    }

    /// Stops the passes that are running, for a caller that does not [`run`](Self::run) the session.
    pub fn stop(&mut self, ending: Ending, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
        self.stop_passes(Some(ending), is_interrupted)
    }

    /// With `last`, no pass follows, and the command is released as soon as the target is left alone.
    fn stop_passes(&mut self, last: Option<Ending>, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<()> {
        let running = std::mem::take(&mut self.running);
        // Every pass is stopped and closed, whichever fails.
        let stopped: Vec<_> = running.iter().map(|index| self.passes[*index].stop(&self.context)).collect();
        last.inspect(|ending| self.release_command(*ending));
        let statuses = || running.iter().map(|index| self.passes[*index].status());
        self.outcome.may_have_gaps |= statuses().any(|status| status.may_have_gaps);
        let started = Instant::now();
        wait_for(started, Some(FINISHING_TIMEOUT), SHORT_TICK, || {
            self.context.console.show((started.elapsed() > NOTABLE_FINISHING).then_some(Progress::Finishing));
            let is_done = !statuses().any(|status| status.is_busy) || self.check_writers().is_err();
            (is_done || is_interrupted()).then_some(())
        });
        self.context.console.show(None);
        let closed: Vec<_> = running.iter().map(|index| self.passes[*index].close(&self.context)).collect();
        self.check_writers()?;
        self.sink.as_ref().map_or(Ok(()), |sink| sink.sync()).map_err(WriteError::from)?;
        stopped.into_iter().chain(closed).collect()
    }

    /// Sends the command the SIGTERM that is due now that the passes have ended in `ending`, if any is.
    fn release_command(&self, ending: Ending) {
        self.launched.iter().for_each(Launched::forward_termination);
        self.launched.iter().filter(|_| ending == Ending::TimeUp).for_each(Launched::time_out);
    }

    /// Waits for the command if there is one, and adds what became of it to the recording. Call it however the passes
    /// have fared. They are dropped only afterwards, since the command may go on using what they gave it.
    pub fn finish(mut self) -> Result<Option<Finished>, WriteError> {
        let finished = self.launched.take().map(Launched::finish);
        if let Some((finished, writer)) = finished.zip(self.writers.first()) {
            let Finished { exit, was_timed_out, wall, cpu } = finished;
            let timed_out =
                was_timed_out.then(|| "The command was sent SIGTERM when the time (-d) was up.".to_owned());
            timed_out
                .into_iter()
                .chain(finished.failure())
                .for_each(|text| writer.write(&Note::Remark(text)));
            let [wall, cpu] = [wall, cpu].map(|time| time.map(|time| time.as_nanos() as u64));
            self.context
                .launched_target()
                .inspect(|_| writer.write(&Run { extent: self.extent, exit, wall, cpu }));
        }
        self.check_writers().map(|()| finished)
    }
}

/// Starts `command` through each of `passes` that runs together. The last of them is outermost.
fn spawn_through(
    passes: &mut [Box<dyn Pass>],
    context: &Context,
    command: &mut Command,
) -> io::Result<Child> {
    match passes.split_last_mut() {
        Some((last, rest)) if last.needs(context).schedule == Schedule::Together => {
            last.before_exec(context, command, &mut |command| spawn_through(rest, context, command))
        }
        Some((_, rest)) => spawn_through(rest, context, command),
        None => spawn_as_given(&context.host, command),
    }
}
