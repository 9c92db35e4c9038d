use std::convert::identity;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use stallscope_analyze::stat::{Breakdown, Stat, stat};
use stallscope_collect::counting::{Counting, Totals, Uncounted};
use stallscope_collect::gpu::{DeviceWatch, NO_DEVICE, READING_PERIOD};
use stallscope_host::Host;
use stallscope_present::{csv, json};
use stallscope_session::{Interrupts, Launched, Target};
use stallscope_types::brief;

use crate::args::{LayoutArgs, TargetArgs, UsageError, values};
use crate::stopwatch::{Stopwatch, settle};
use crate::terminal;

/// Count events for a whole target, with IPC, miss rates and top-down
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The events, in perf's syntax (repeatable) [default: the usual ones, and those for top-down]
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,

    /// Also print the counts of each interval of this length
    #[arg(short = 'I', long, value_name = "MSEC", value_parser = values::positive_milliseconds)]
    interval: Option<Duration>,

    /// With -p, count each thread apart. One born later counts for the thread that made it
    #[arg(long, group = "breakdown")]
    per_thread: bool,

    /// With -a or --cgroup, count each CPU apart
    #[arg(long, group = "breakdown")]
    per_cpu: bool,

    /// Count each --cgroup apart, which is the default if there are several
    #[arg(long, group = "breakdown")]
    per_cgroup: bool,

    /// Show the use of GPUs also with -e, and say why if there is none
    #[arg(long)]
    gpu: bool,

    /// Print one JSON object, at the end
    #[arg(long, conflicts_with = "csv")]
    json: bool,

    /// Print CSV
    #[arg(long)]
    csv: bool,

    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    fn breakdown(&self, target: &Target) -> Result<Breakdown, UsageError> {
        match target {
            Target::Processes(_) if self.per_thread => Ok(Breakdown::Thread),
            _ if self.per_thread => Err(UsageError("--per-thread needs -p")),
            Target::Everything | Target::Cgroup(_) if self.per_cpu => Ok(Breakdown::Cpu),
            _ if self.per_cpu => Err(UsageError("--per-cpu needs -a or --cgroup")),
            Target::Cgroup(_) if self.per_cgroup || self.target.cgroups.len() > 1 => Ok(Breakdown::Cgroup),
            _ if self.per_cgroup => Err(UsageError("--per-cgroup needs --cgroup, once for each")),
            _ => Ok(Breakdown::None),
        }
    }

    fn print(&self, title: &str, stat: &Stat, is_first: bool) -> anyhow::Result<()> {
        match self.csv {
            true => terminal::print(false, |out| csv::stat(out, stat, is_first)),
            false => LayoutArgs::default().print(None, |page| page.stat(title, stat)),
        }
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (host, target) = (Host::system(), args.target.target()?);
    let breakdown = args.breakdown(&target)?;
    let list = Some(args.events.join(",")).filter(|_| !args.events.is_empty());
    let devices = (args.gpu || list.is_none()).then(|| DeviceWatch::start(&host, READING_PERIOD)).flatten();
    let counting =
        Counting::open(&host, &target, args.target.cgroups.get(1..).unwrap_or_default(), list.as_deref())?;
    let (title, started) = (args.target.describe(&host, &counting.roots), Instant::now());
    let launched = args.target.launch()?;
    let stopwatch = Stopwatch {
        started,
        duration: args.target.duration(),
        roots: counting.roots.clone(),
        launched: launched.as_ref(),
        interrupts: Interrupts::catch()?,
    };
    let counted = count(args, &title, stopwatch, (counting, devices), breakdown);
    Ok(settle(launched, counted)
        .map_or_else(identity, |finished| finished.map_or(0, |end| end.status()).into()))
}

fn count(
    args: &Args,
    title: &str,
    stopwatch: Stopwatch<'_>,
    (mut counting, mut devices): (Counting, Option<DeviceWatch>),
    breakdown: Breakdown,
) -> anyhow::Result<()> {
    let (mut last, mut intervals, mut printed) = (Totals::default(), Vec::new(), 0u32);
    let mut gpus = Vec::new();
    let total = loop {
        let is_over =
            stopwatch.ends_before(args.interval.unwrap_or(Duration::MAX).saturating_mul(printed + 1));
        let (now, earlier) = (counting.totals()?, gpus.len());
        gpus.extend(devices.take_if(|_| is_over).into_iter().flat_map(DeviceWatch::finish));
        gpus.extend(devices.iter().flat_map(DeviceWatch::take));
        if args.interval.is_some() {
            let interval = stat(&counting.between(&last, &now), &gpus[earlier..], breakdown);
            match args.json {
                true => intervals.push(interval),
                false => args.print(
                    &format!("Up to {:.3} s", interval.time.as_secs_f64()),
                    &interval,
                    printed == 0,
                )?,
            }
            printed += 1;
        }
        if is_over {
            break stat(&counting.between(&Totals::default(), &now), &gpus, breakdown);
        }
        last = now;
    };
    let command = stopwatch.launched.filter(|command| command.is_target).map(Launched::pid);
    let uncounted = counting.uncounted(&Host::system(), command)?;
    stopwatch.stop();
    if let Some(Uncounted { time, share }) = uncounted {
        terminal::warning(&format!(
            "{} on a CPU, or {:.0}% of the target's, is not in the counts. The kernel takes the counters away while a \
             process exits, and at the exec of a set-id program, where root gets them back only after about a millisecond. -a and --cgroup count \
             that time too.",
            brief(time),
            100.0 * share
        ));
    }
    if args.gpu && gpus.is_empty() {
        terminal::note(&format!("There is no GPU in the results, because {NO_DEVICE}."));
    }
    if args.json {
        terminal::print(false, |out| json::write(out, &json::stat(&total, &intervals)))?;
    } else if !(args.csv && args.interval.is_some()) {
        // In CSV the total would be summed together with its own intervals.
        args.print(title, &total, true)?;
    }
    Ok(())
}
