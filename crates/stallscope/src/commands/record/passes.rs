//! Running passes on a target, from the announcement to the last chunk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use stallscope_collect::SidePass;
use stallscope_collect::memory::Choice;
use stallscope_collect::sampling::{Prepared, SamplingError, Session};
use stallscope_collect::trace::Trace;
use stallscope_host::Host;
use stallscope_recording::{Extent, Note, Run, Setup, Writer};
use stallscope_types::Pid;

use super::watch::{Ending, Watch};
use crate::launched::{Finished, Launched};
use crate::stopwatch::{has_exited, is_dead};
use crate::terminal;

/// What all passes of one command have in common.
pub(super) struct Passes<'a> {
    pub(super) host: Host,
    pub(super) path: PathBuf,
    /// The file, open for appending.
    pub(super) file: File,
    /// Writes to the first pass, also before and after that runs.
    pub(super) first: Writer<File>,
    pub(super) has_started: bool,
    /// The target in words.
    pub(super) target: String,
    pub(super) roots: Vec<Pid>,
    pub(super) duration: Option<Duration>,
    pub(super) launched: Option<&'a Launched>,
    pub(super) watch: Watch,
    /// A trace that runs beside the sampling.
    pub(super) trace: Option<Trace>,
    /// The waits for a CPU and the GPU's frames, which are measured beside the sampling too.
    pub(super) beside: Vec<SidePass>,
    /// Whether the command is the target of a pass that follows the sampling.
    pub(super) keeps_command: bool,
    /// Whether a report follows, which has the warnings about the samples.
    pub(super) is_reported: bool,
    pub(super) may_have_gaps: bool,
}

/// A run whose passes have all ended. Its command may still be running.
pub(super) struct Sampled {
    pub(super) path: PathBuf,
    pub(super) file: File,
    /// Why the last pass ended.
    pub(super) ending: Ending,
    /// Whether time may have gone unsampled.
    pub(super) may_have_gaps: bool,
    /// How much of the command's run was sampled, if that is the target.
    extent: Option<Extent>,
    first: Writer<File>,
}

impl Sampled {
    /// Adds what became of the command to the recording, and gives our exit status.
    pub(super) fn store(&mut self, finished: Option<Finished>) -> anyhow::Result<u8> {
        let Some(finished @ Finished { exit, was_timed_out, wall, cpu }) = finished else { return Ok(0) };
        let timed_out =
            was_timed_out.then(|| "The command was sent SIGTERM when the time (-d) was up.".to_owned());
        let [wall, cpu] = [wall, cpu].map(|time| time.map(|time| time.as_nanos() as u64));
        (timed_out.into_iter().chain(finished.failure()))
            .try_for_each(|text| self.first.note(&Note::Remark(text)))
            .and_then(|()| {
                self.extent.map_or(Ok(()), |extent| self.first.run(&Run { extent, exit, wall, cpu }))
            })
            .map_err(|error| unwritable(&self.path, &error, true))?;
        Ok(finished.status())
    }
}

fn unwritable(path: &Path, cause: &io::Error, is_kept: bool) -> anyhow::Error {
    let kept = if is_kept { " What was written before is kept, and can be read." } else { "" };
    anyhow!(
        "cannot write to {}: {cause}; make room, or choose another directory with -o.{kept}",
        path.display()
    )
}

/// A pass that is under way.
pub(super) struct Running {
    session: Session,
    memory: Option<Choice>,
    started: Instant,
}

impl Passes<'_> {
    /// Begins the first pass at once, in a file that `is_new` or not, so that it opens however soon we are killed.
    pub(super) fn begin(&mut self, is_new: bool) -> anyhow::Result<()> {
        let setup = Setup { target: self.target.clone(), ..Setup::default() };
        let has_run = self.command().is_some();
        let header = if is_new { Writer::create(&self.file).map(drop) } else { Ok(()) };
        header
            .and_then(|()| self.first.begin(&setup))
            .and_then(|()| if has_run { self.first.run(&Run::default()) } else { Ok(()) })
            .map_err(|error| unwritable(&self.path, &error, !is_new))
    }

    /// The command, if it is the target.
    pub(super) fn command(&self) -> Option<&Launched> {
        self.launched.filter(|command| command.is_target)
    }

    /// Sends the command the SIGTERM that is due now that sampling has ended in `ending`, if any is.
    pub(super) fn release_command(&self, ending: Ending) {
        self.launched.inspect(|command| command.forward_termination());
        self.launched.filter(|_| ending == Ending::TimeUp).inspect(|command| command.time_out());
    }

    /// `sampling` is why the sampling ended, and `ending` why the last pass did.
    pub(super) fn into_sampled(self, sampling: Ending, ending: Ending) -> Sampled {
        let extent = self.command().map(|_| match sampling {
            Ending::TargetExited => Extent::Whole,
            Ending::TimeUp => Extent::TimeLimit,
            Ending::Interrupted | Ending::WriteFailed => Extent::Interrupted,
        });
        let Self { path, file, first, may_have_gaps, .. } = self;
        Sampled { path, file, ending, may_have_gaps, extent, first }
    }

    /// Starts a pass, and says what is sampled and where that falls short of what was asked.
    pub(super) fn start(&mut self, prepared: Prepared, memory: Option<&Choice>) -> anyhow::Result<Running> {
        let (plan, notes) = (prepared.plan.clone(), prepared.notes.clone());
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let file = self.file.try_clone()?;
        let writer = if is_first { self.first.for_same_pass(file) } else { Writer::append(file) };
        let session =
            prepared.start(writer, self.target.clone()).map_err(|error| self.explain(error, false))?;
        let length = terminal::length(self.duration);
        let what = if memory.is_some() { "the memory accesses of " } else { "" };
        let rate = plan.rate().map(|hertz| format!(" at {hertz} Hz")).unwrap_or_default();
        terminal::status(&format!("Recording {what}{} {length}: {}{rate}", self.target, plan.description));
        for note in notes {
            match note {
                Note::Remark(text) => terminal::note(&text),
                Note::Warning(text) | Note::Death(text) | Note::PartialLines { cause: text, .. } => {
                    terminal::warning(&text)
                }
            }
        }
        Ok(Running { session, memory: memory.cloned(), started: Instant::now() })
    }

    /// Waits until the first of `passes`, which run side by side, is over. Then ends them all.
    pub(super) fn finish(&mut self, mut passes: Vec<Running>) -> anyhow::Result<Ending> {
        let Some(first) = passes.first().map(|pass| &pass.session) else { return Ok(Ending::TimeUp) };
        let mut was_gone = false;
        let ending = self.watch.sampling(first, self.duration, self.launched.is_none(), || {
            let are_gone = has_exited(None, &self.roots) && first.processes().into_iter().all(is_dead);
            // A process that becomes a daemon may be gone a moment before its child is heard of.
            (std::mem::replace(&mut was_gone, are_gone) && are_gone)
                || self.launched.is_some_and(Launched::has_ended)
        });
        if ending == Ending::TargetExited && !self.launched.is_some_and(Launched::has_ended) {
            terminal::note("The target has exited.");
        }
        let stopped: Vec<_> = passes
            .iter_mut()
            .map(|pass| {
                let scarcity = pass.memory.as_ref().and_then(|choice| {
                    choice.scarcity(&self.host, pass.session.progress().samples, pass.started.elapsed())
                });
                scarcity.inspect(|advice| pass.session.note(Note::Warning((*advice).to_owned())));
                pass.session.stop()
            })
            .collect();
        let beside = self.beside.drain(..).map(SidePass::close).fold(Ok(()), Result::and);
        let traced = self.trace.take().map(|trace| self.close_trace(trace));
        if !self.keeps_command {
            self.release_command(ending);
        }
        self.may_have_gaps |= passes.iter().any(|pass| pass.memory.is_none() && pass.session.may_have_gaps());
        let closed: Vec<_> =
            passes.into_iter().zip(stopped).map(|(pass, stopped)| self.close(pass).and(stopped)).collect();
        closed
            .into_iter()
            .collect::<Result<(), _>>()
            .and(beside)
            .map_err(|error| self.explain(error, true))?;
        traced.transpose().map(|_| ending)
    }

    /// Whether the processes that were named, or the command that is the target, have all ended.
    pub(super) fn is_gone(&self) -> bool {
        has_exited(self.command(), &self.roots)
    }

    fn close(&self, Running { session, memory, .. }: Running) -> Result<(), SamplingError> {
        self.watch.lines(&session);
        let counts = session.progress();
        session.warnings().filter(|_| !self.is_reported).for_each(|warning| terminal::warning(&warning));
        session.close()?;
        if counts.lost > 0 {
            terminal::warning(&format!(
                "{} samples were lost, and {} kept. Lower -f or --stack-bytes, or raise --buffer-size.",
                counts.lost, counts.samples
            ));
        } else if counts.samples == 0 && !self.is_reported && memory.is_none() {
            terminal::warning(
                "There are no samples. A thread is sampled only while it is on a CPU; `stallscope report -t time` shows the rest.",
            );
        }
        Ok(())
    }

    pub(super) fn explain(&self, error: SamplingError, is_kept: bool) -> anyhow::Error {
        match error {
            SamplingError::Write(cause) => unwritable(&self.path, &cause, is_kept),
            other => other.into(),
        }
    }
}
