//! Running passes on a target, from the announcement to the last chunk.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use stallscope_collect::SidePass;
use stallscope_collect::memory::Choice;
use stallscope_collect::sampling::{Prepared, SamplingError, Session};
use stallscope_collect::trace::Trace;
use stallscope_host::Host;
use stallscope_recording::{Note, Setup, Writer};
use stallscope_types::Pid;

use super::watch::{Ending, Watch};
use crate::launched::Launched;
use crate::stopwatch::{has_exited, is_dead};
use crate::terminal;

/// What all passes of one command have in common.
pub(super) struct Passes {
    pub(super) host: Host,
    pub(super) path: PathBuf,
    /// The file, open for appending.
    pub(super) file: File,
    /// The first pass of a new file, until that starts.
    pub(super) begun: Option<Writer<File>>,
    /// The target in words.
    pub(super) target: String,
    pub(super) roots: Vec<Pid>,
    pub(super) duration: Option<Duration>,
    pub(super) launched: Option<Launched>,
    pub(super) watch: Watch,
    /// A trace that runs beside the sampling.
    pub(super) trace: Option<Trace>,
    /// The waits for a CPU and the GPU's frames, which are measured beside the sampling too.
    pub(super) beside: Vec<SidePass>,
    /// Whether the command is the target of a pass that follows the sampling.
    pub(super) keeps_command: bool,
    /// Whether a report follows, which has the warnings about the samples.
    pub(super) is_reported: bool,
}

/// A pass that is under way.
pub(super) struct Running {
    session: Session,
    memory: Option<Choice>,
    started: Instant,
}

impl Passes {
    /// Makes an empty file a recording at once, so that it opens however soon we are killed.
    pub(super) fn begin_file(&mut self) -> anyhow::Result<()> {
        let setup = Setup { target: self.target.clone(), ..Setup::default() };
        let begun = self
            .file
            .try_clone()
            .and_then(Writer::create)
            .and_then(|mut writer| writer.begin(&setup).map(|()| writer));
        self.begun = Some(begun.map_err(|error| self.explain(SamplingError::Write(error), false))?);
        Ok(())
    }

    /// Starts a pass, and says what is sampled and where that falls short of what was asked.
    pub(super) fn start(&mut self, prepared: Prepared, memory: Option<&Choice>) -> anyhow::Result<Running> {
        let (plan, notes) = (prepared.plan.clone(), prepared.notes.clone());
        let writer = self.begun.take().map_or_else(|| self.file.try_clone().map(Writer::append), Ok)?;
        let session =
            prepared.start(writer, self.target.clone()).map_err(|error| self.explain(error, false))?;
        let length = terminal::length(self.duration);
        let what = if memory.is_some() { "the memory accesses of " } else { "" };
        let rate = plan.rate().map(|hertz| format!(" at {hertz} Hz")).unwrap_or_default();
        terminal::status(&format!("Recording {what}{} {length}: {}{rate}", self.target, plan.description));
        for note in notes {
            match note {
                Note::Remark(text) => terminal::note(&text),
                Note::Warning(text) | Note::PartialLines { cause: text, .. } => terminal::warning(&text),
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
                || self.launched.as_ref().is_some_and(Launched::has_ended)
        });
        if let Some(failure) =
            self.launched.as_ref().and_then(Launched::failure).filter(|_| ending != Ending::Interrupted)
        {
            terminal::warning(&failure);
            first.note(Note::Remark(failure));
        } else if ending == Ending::TargetExited && self.launched.is_none() {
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
        self.launched.take_if(|_| !self.keeps_command);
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
        has_exited(self.launched.as_ref(), &self.roots)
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
        let SamplingError::Write(cause) = error else { return error.into() };
        let kept = if is_kept { " What was written before is kept, and can be read." } else { "" };
        anyhow!(
            "cannot write to {}: {cause}; make room, or choose another directory with -o.{kept}",
            self.path.display()
        )
    }
}
