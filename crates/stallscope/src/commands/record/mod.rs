mod destination;
mod launched;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use clap::ArgGroup;
use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::sampling::{
    DEFAULT_FREQUENCY, DEFAULT_STACK_BYTES, Options, Prepared, SamplingError, Target,
};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_recording::Note;
use stallscope_types::Pid;

use super::report::ViewArgs;
use crate::args::{UsageError, values};
use crate::terminal;
use destination::Destination;
use launched::Launched;
use watch::{Ending, Watch};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Sample a running process, a cgroup, the whole machine or a command
#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").args(["pids", "all", "cgroup"]))]
pub(crate) struct Args {
    /// These processes, with their threads and descendants
    #[arg(short, long = "pid", value_name = "PID", value_delimiter = ',', value_parser = values::pid)]
    pids: Vec<Pid>,

    /// Every process
    #[arg(short, long)]
    all: bool,

    /// The members of this cgroup, by its directory or its path in /proc/PID/cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,

    /// How long to sample [default: 10, or until COMMAND ends]
    #[arg(short, long, value_name = "SEC", value_parser = values::positive_seconds)]
    duration: Option<Duration>,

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

    /// A command to run. It is the target, unless one is given above; then it only sets the duration
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    fn options(&self) -> Result<Options, UsageError> {
        let target = match &self.cgroup {
            Some(path) => Target::Cgroup(path.clone()),
            None if self.all => Target::Everything,
            None if !self.pids.is_empty() => Target::Processes(self.pids.clone()),
            None if !self.command.is_empty() => Target::Launched,
            None => return Err(UsageError("name a target: -p PID, -a, --cgroup PATH, or -- COMMAND")),
        };
        let Self { frequency, stack_bytes, buffer_size: ring_bytes, interval, .. } = *self;
        Ok(Options { target, frequency, stack_bytes, ring_bytes, interval })
    }

    fn describe_target(&self, host: &Host, roots: &[Pid]) -> String {
        let process = |pid: &Pid| {
            format!("{} (pid {pid})", host.process(*pid).thread_name(pid.main_thread()).unwrap_or_default())
        };
        match &self.cgroup {
            Some(path) => format!("cgroup {}", path.display()),
            None if self.all => "all processes".to_owned(),
            None if !roots.is_empty() => roots.iter().map(process).collect::<Vec<_>>().join(", "),
            // Arguments may hold secrets, and a recording gets passed around.
            None => self.command.first().map(|program| program.display().to_string()).unwrap_or_default(),
        }
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (options, host) = (args.options()?, Host::system());
    let finder = Finder::new(host.clone(), Places::default());
    let mut prepared = Prepared::new(Arc::clone(&finder), options)?;

    let mut destination = Destination::prepare(&args.output)?;

    let (roots, target) = (prepared.roots.clone(), args.describe_target(&host, &prepared.roots));
    let duration = args.duration.or(args.command.is_empty().then_some(DEFAULT_DURATION));
    let announcement = announcement(args, &prepared, &target, duration);
    let launch = |(program, arguments)| Launched::start(&mut prepared, program, arguments);
    let mut launched = args.command.split_first().map(launch).transpose()?;
    // Only now, so that the command inherits the signals that we were told to ignore.
    let watch = Watch::new(&host)?;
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
    let why = if plan.support.pmus.is_empty() { " (there is no PMU)" } else { "" };
    let length = duration
        .map_or("until the command ends".to_owned(), |duration| format!("for {} s", duration.as_secs_f64()));
    let mut lines =
        vec![format!("Recording {target} {length}: {}{why} at {} Hz", plan.event_name(), plan.frequency)];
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
