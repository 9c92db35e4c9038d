use std::convert::identity;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use stallscope_analyze::sched::{Account, grains};
use stallscope_collect::sched::{Options, Watcher};
use stallscope_host::Host;
use stallscope_present::json;
use stallscope_recording::Grain;
use stallscope_session::{Interrupts, Target, length_in_words};

use crate::args::sched::{By, SchedSourceArgs};
use crate::args::{DataArgs, LayoutArgs, TargetArgs, values};
use crate::stopwatch::{Stopwatch, settle};
use crate::terminal;

/// The kernel's sums are collected at least this often.
const COLLECTION_PERIOD: Duration = Duration::from_secs(1);
const ROWS: usize = 12;

/// Measure how long each cgroup waits for a CPU, and because of whom; without a target, on the whole machine
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Whose waits to sum together [default: cgroup, and process with -p or a COMMAND]
    #[arg(long, value_name = "WHAT", value_enum)]
    by: Option<By>,
    /// Also print the waits of each interval of this length
    #[arg(short = 'I', long, value_name = "MSEC", value_parser = values::positive_milliseconds)]
    interval: Option<Duration>,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    source: SchedSourceArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    layout: LayoutArgs,
}

impl Args {
    fn print(&self, title: &str, accounts: &[Account], is_explained: bool) -> anyhow::Result<()> {
        self.layout.print(Some(ROWS), |page| {
            accounts.last().map_or(Ok(()), |account| page.sched(title, account, is_explained))
        })
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (host, target) = (Host::system(), args.target.target().unwrap_or(Target::Everything));
    let grain =
        args.by.map_or(if target.is_system_wide() { Grain::Cgroup } else { Grain::Process }, Grain::from);
    let mut watcher = Watcher::start(
        &host,
        &target,
        args.target.cgroups.get(1..).unwrap_or_default(),
        Options::exact(grain, args.source.wanted()),
    )?;
    let (title, started) = (args.target.describe(&host, &watcher.roots), Instant::now());
    let launched = args.target.launch()?;
    launched.iter().for_each(|command| watcher.adopt(command.pid()));
    let stopwatch = Stopwatch {
        started,
        duration: args.target.duration(),
        roots: watcher.roots.clone(),
        launched: launched.as_ref(),
        interrupts: Interrupts::catch()?,
    };
    terminal::status(&format!(
        "Measuring the waits of {title} {}: {}",
        length_in_words(args.target.duration()),
        watcher.source().code()
    ));
    watcher.fallback_note().inspect(|note| terminal::note(note));
    let measured = measure(args, &title, stopwatch, watcher, grain);
    Ok(settle(launched, measured).map_or_else(identity, |_| ExitCode::SUCCESS))
}

fn measure(
    args: &Args,
    title: &str,
    stopwatch: Stopwatch<'_>,
    mut watcher: Watcher,
    grain: Grain,
) -> anyhow::Result<()> {
    let started = stopwatch.started;
    let empty = || grains(grain).map(Account::new).collect::<Vec<_>>();
    let (mut whole, mut interval, mut intervals) = (empty(), empty(), Vec::new());
    let (mut interval_end, mut is_over) = (args.interval.unwrap_or(Duration::MAX), false);
    while !is_over {
        is_over = stopwatch.ends_before(interval_end.min(started.elapsed() + COLLECTION_PERIOD));
        let (elapsed, waits) = (started.elapsed(), watcher.take()?);
        whole
            .iter_mut()
            .chain(interval.iter_mut().filter(|_| args.interval.is_some()))
            .for_each(|account| account.add(&waits));
        if let Some(length) = args.interval.filter(|_| is_over || elapsed >= interval_end) {
            let ended = std::mem::replace(&mut interval, empty());
            match args.data.is_wanted() {
                true => {
                    let mut row = json::sched_interval(&ended);
                    row["time_ns"] = (elapsed.as_nanos() as u64).into();
                    intervals.push(row);
                }
                false => args.print(&format!("Up to {:.3} s", elapsed.as_secs_f64()), &ended, false)?,
            }
            interval_end += length;
        }
    }
    stopwatch.stop();
    match args.data.is_wanted() {
        true => {
            let within = if args.interval.is_some() { "intervals." } else { "" };
            args.data
                .print(&json::sched(&whole, intervals), &format!("{within}{}", json::sched_key(grain)))?;
        }
        false => args.print(title, &whole, true)?,
    }
    Ok(())
}
