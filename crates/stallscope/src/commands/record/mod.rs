mod destination;

mod watch;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;

use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::sampling::{
    DEFAULT_FREQUENCY, DEFAULT_STACK_BYTES, Events, Options, Prepared, SamplingError,
};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_recording::Note;
use stallscope_types::Pid;

use super::report::ViewArgs;
use crate::args::{TargetArgs, UsageError, values};
use crate::interrupts::Interrupts;
use crate::launched::Launched;
use crate::terminal;
use destination::Destination;

use watch::{Ending, Watch};

/// Sample a running process, a cgroup, the whole machine or a command
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,

    /// The events to sample, in perf's syntax (repeatable) [default: cycles, else cpu-clock]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,

    /// Sample cycles alone, without the counters for top-down analysis
    #[arg(long, conflicts_with = "events")]
    no_topdown: bool,

    /// Samples for each second on a CPU
    #[arg(short, long, value_name = "HZ", value_parser = values::frequency, default_value_t = DEFAULT_FREQUENCY)]
    frequency: u64,

    /// The longest time between taking a sample and writing it out
    #[arg(short = 'I', long, value_name = "MSEC", value_parser = values::positive_milliseconds, default_value = "1000")]
    interval: Duration,

    /// The directory for the file, created if missing; a path that ends in .rawdata names the file
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,

    /// Accepted for devopt's sake: this version samples, and traces no functions
    #[arg(short, long, value_name = "SEC", value_parser = values::seconds)]
    trace: Option<Duration>,

    /// How much of the stack each sample copies for unwinding, up to 64K
    #[arg(long, value_name = "BYTES", value_parser = values::stack_bytes, default_value_t = DEFAULT_STACK_BYTES)]
    stack_bytes: u32,

    /// The size of each CPU's sample buffer [default: a tenth of a second's worth]
    #[arg(long, value_name = "BYTES", value_parser = values::buffer_size)]
    buffer_size: Option<usize>,

    /// Print the summary when done
    #[arg(long)]
    report: bool,
}

impl Args {
    fn options(&self) -> Result<Options, UsageError> {
        if self.target.cgroups.len() > 1 {
            return Err(UsageError("record takes one --cgroup; name their common parent, or use -a"));
        }
        let events = match &self.events[..] {
            [] if self.no_topdown => Events::Plain,
            [] => Events::Topdown,
            lists => Events::Listed(lists.join(",")),
        };
        let Self { frequency, stack_bytes, buffer_size: ring_bytes, interval, .. } = *self;
        Ok(Options { target: self.target.target()?, events, frequency, stack_bytes, ring_bytes, interval })
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (options, host) = (args.options()?, Host::system());
    let finder = Finder::new(host.clone(), Places::default());
    let mut prepared = Prepared::new(Arc::clone(&finder), options)?;

    let mut destination = Destination::prepare(&args.output)?;

    let (roots, target) = (prepared.roots.clone(), args.target.describe(&host, &prepared.roots));
    let duration = args.target.duration();
    let announcement = announcement(args, &prepared, &target, duration);
    let mut launched = Launched::start(&args.target.command, |command| prepared.launch(command))?;
    let watch = Watch(Interrupts::catch(&host)?);
    let (path, file) = destination
        .create(roots.first().copied().or(launched.as_ref().map(Launched::pid)).unwrap_or_default())?;
    let mut session = prepared.start(file, target).map_err(|error| explain(error, &path, false))?;
    destination.keep();
    announcement.iter().for_each(|line| terminal::status(line));

    let mut was_gone = false;
    let ending = watch.sampling(&session, duration, launched.is_none(), || {
        let is_gone = |pid: &Pid| !host.process(*pid).status().is_ok_and(|status| status.alive);
        let are_gone =
            !roots.is_empty() && roots.iter().all(is_gone) && session.processes().iter().all(is_gone);
        // A process that becomes a daemon may be gone a moment before its child is heard of.
        (std::mem::replace(&mut was_gone, are_gone) && are_gone)
            || launched.as_mut().is_some_and(Launched::has_ended)
    });
    if let Some(failure) =
        launched.as_mut().and_then(Launched::failure).filter(|_| ending != Ending::Interrupted)
    {
        terminal::warning(&failure);
        session.note(Note::Remark(failure));
    } else if ending == Ending::TargetExited && launched.is_none() {
        terminal::note("The target has exited.");
    }
    let stopped = session.stop();
    drop(launched);
    watch.lines(&session);
    let counts = session.progress();
    session.short_lives().filter(|_| !args.report).inspect(|warning| terminal::warning(warning));
    session.close().and(stopped).map_err(|error| explain(error, &path, true))?;

    if counts.lost > 0 {
        terminal::warning(&format!(
            "{} samples were lost, and {} kept. Lower -f, or raise --buffer-size.",
            counts.lost, counts.samples
        ));
    } else if counts.samples == 0 && !args.report {
        terminal::warning("There are no samples. A thread is sampled only while it is on a CPU.");
    }
    terminal::print(false, |out| {
        out.write_all(b"Saved the record data to ")?;
        out.write_all(path.as_os_str().as_encoded_bytes())?;
        writeln!(out)
    })?;
    if args.report {
        let recording = Loader { finder, depth: Depth::Functions }.load(&[path])?;
        ViewArgs::default().show(&Profile::new(&recording, &Filter::default())?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What is sampled and why, and where that falls short of what was asked.
fn announcement(args: &Args, prepared: &Prepared, target: &str, duration: Option<Duration>) -> Vec<String> {
    let plan = &prepared.plan;

    let length = duration
        .map_or("until the command ends".to_owned(), |duration| format!("for {} s", duration.as_secs_f64()));
    let mut lines =
        vec![format!("Recording {target} {length}: {} at {} Hz", plan.description, plan.frequency)];
    lines.extend(prepared.notes.iter().map(|note| match note {
        Note::Remark(text) => format!("note: {text}"),
        Note::Warning(text) | Note::PartialLines { cause: text, .. } => format!("warning: {text}"),
    }));
    if args.trace.is_some_and(|trace| !trace.is_zero()) {
        lines.push("note: This version traces no functions, so -t has no effect.".to_owned());
    }
    lines
}

fn explain(error: SamplingError, path: &Path, is_kept: bool) -> anyhow::Error {
    let SamplingError::Write(cause) = error else { return error.into() };
    let kept = if is_kept { " What was written before is kept, and can be read." } else { "" };
    anyhow!(
        "cannot write to {}: {cause}; make room, or choose another directory with -o.{kept}",
        path.display()
    )
}
