//! The server. The main thread keeps the totals, and others answer requests, sample and push.

mod feed;
mod http;
mod profile;
mod pusher;
mod sampler;

use std::net::{TcpListener, ToSocketAddrs};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use stallscope_analyze::sched::series::Registry;
use stallscope_collect::cgroup_counts::CgroupCounts;
use stallscope_collect::gpu::{DeviceWatch, is_fresh};
use stallscope_collect::sched::{Options, Watcher};
use stallscope_host::{Hierarchies, Host};
use stallscope_present::metrics;
use stallscope_recording::{GpuUse, Grain};
use stallscope_session::{Interrupts, Target};

use crate::args::sched::SchedSourceArgs;
use crate::args::values;
use crate::terminal;
use profile::Profiler;
use pusher::PushArgs;
use sampler::{HistoryArgs, Sampler};

/// Without a scrape, the kernel's sums are collected this often.
const COLLECTION_PERIOD: Duration = Duration::from_secs(20);
/// GPUs are read this often, and a scrape gets the last reading.
const GPU_PERIOD: Duration = Duration::from_secs(2);
/// A signal is noticed within this time.
const TICK: Duration = Duration::from_millis(500);

/// Stay on a machine: keep a history of it, push its profiles, and answer Prometheus and pprof's clients
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("sampling").multiple(true))]
pub(crate) struct Args {
    /// The address and port. There is no authentication, so open it only to a network that you trust
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9477")]
    listen: String,
    /// Events to count for each cgroup, in perf's syntax (repeatable)
    #[arg(short, long = "event", value_name = "LIST")]
    events: Vec<String>,
    /// Also answer /debug/pprof/profile?seconds=N[&cgroup=PATH]
    #[arg(long, group = "sampling")]
    profiles: bool,
    /// Samples for each second on a CPU [default: 19, and 99 with --profiles alone]
    #[arg(short, long, short_alias = 'F', value_name = "HZ", value_parser = values::frequency, requires = "sampling")]
    frequency: Option<u64>,
    /// The most cgroups with series of their own; the rest count as `other`
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_cgroups: usize,
    /// How long the series of a cgroup outlast it
    #[arg(long, value_name = "SEC", value_parser = values::seconds, default_value = "60")]
    expire: Duration,
    /// Leave the GPUs alone. Reading an NVIDIA GPU keeps it awake
    #[arg(long)]
    no_gpu: bool,

    #[command(flatten)]
    source: SchedSourceArgs,
    #[command(flatten)]
    history: HistoryArgs,
    #[command(flatten)]
    push: PushArgs,
}

struct Totals {
    watcher: Watcher,
    hierarchies: Hierarchies,
    registry: Registry,
    counts: Option<CgroupCounts>,
    uncounted: Option<usize>,
    devices: Option<DeviceWatch>,
    gpus: Vec<GpuUse>,
}

impl Totals {
    fn refresh(&mut self, sampler: Option<&Sampler>) -> anyhow::Result<()> {
        let interval = self.watcher.take()?;
        sampler.inspect(|sampler| sampler.add_waits(&interval));
        self.registry.add(&interval, |cgroup| self.hierarchies.has(cgroup));
        let readings: Vec<GpuUse> = self.devices.iter().flat_map(DeviceWatch::take).collect();
        if let Some(last) = readings.chunk_by(|a, b| a.to == b.to).next_back() {
            self.gpus = last.to_vec();
        }
        self.gpus.retain(|used| is_fresh(used, 3 * GPU_PERIOD));
        let Some(counts) = &mut self.counts else { return Ok(()) };
        let living = self
            .registry
            .series
            .values_mut()
            .filter(|series| series.gone_since.is_none() && series.path.has_root());
        self.uncounted = Some(
            living
                .map(|series| {
                    counts.advance(&series.path, |event, growth| {
                        *series.events.entry(event.to_owned()).or_default() += growth
                    })
                })
                .filter(|is_counted| !is_counted)
                .count(),
        );
        counts.retain(|path: &Path| {
            self.registry
                .series
                .get(&*path.to_string_lossy())
                .is_some_and(|series| series.gone_since.is_none())
        });
        Ok(())
    }
}

fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let whole = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let addresses: Vec<_> = whole
        .to_socket_addrs()
        .map_err(|error| {
            anyhow!("cannot listen on `{address}`: {error}; give an address and a port, as in 127.0.0.1:9477")
        })?
        .collect();
    TcpListener::bind(&addresses[..]).map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; choose another address or port with --listen")
    })
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (host, listener) = (Host::system(), listen(&args.listen)?);
    let counts =
        (!args.events.is_empty()).then(|| CgroupCounts::new(&host, args.events.join(","))).transpose()?;
    let interrupts = Interrupts::catch()?;
    let mut sampler = Sampler::start(&host, &args.history, &args.push, args.frequency, args.profiles)?;
    let feed = sampler.as_ref().map(|sampler| Arc::clone(&sampler.feed));
    let profiler = args
        .profiles
        .then(|| Profiler::new(args.frequency, feed))
        .transpose()
        .context("cannot serve profiles")?;
    let options = Options { grain: Grain::Cgroup, source: args.source.wanted(), skips_light_culprits: true };
    let watcher = Watcher::start(&host, &Target::Everything, &[], options)?;
    let ((scrapes, inbox), address) = (mpsc::channel(), listener.local_addr()?);
    http::start(listener, scrapes, profiler)?;
    terminal::status(&format!(
        "Serving http://{address}/metrics, with waits from {}",
        watcher.source().code()
    ));
    watcher.fallback_note().inspect(|note| terminal::note(note));

    let mut totals = Totals {
        watcher,
        hierarchies: host.hierarchies()?,
        registry: Registry::new(args.max_cgroups, args.expire),
        counts,
        uncounted: None,
        devices: (!args.no_gpu).then(|| DeviceWatch::start(&host, GPU_PERIOD)).flatten(),
        gpus: Vec::new(),
    };
    let period = if sampler.as_ref().is_some_and(Sampler::has_history) {
        sampler::INTERVAL
    } else {
        COLLECTION_PERIOD
    };
    // The first interval is short, so that counters start soon.
    let mut due = Instant::now() + TICK;
    while !interrupts.take() {
        let scrape = match inbox.recv_timeout(TICK) {
            Err(RecvTimeoutError::Disconnected) => bail!("the thread that answers requests has failed"),
            Err(RecvTimeoutError::Timeout) if Instant::now() < due => continue,
            scrape => scrape.ok(),
        };
        let waiting: Vec<http::Scrape> = scrape.into_iter().chain(inbox.try_iter()).collect();
        totals.refresh(sampler.as_ref())?;
        sampler.iter_mut().try_for_each(Sampler::check_health)?;
        due = Instant::now() + period;
        if !waiting.is_empty() {
            let page = hyper::body::Bytes::from(metrics::page(
                &totals.registry,
                totals.watcher.source(),
                totals.uncounted,
                &totals.gpus,
                &sampler.as_ref().map(Sampler::figures).unwrap_or_default(),
            )?);
            waiting.into_iter().for_each(|scrape| _ = scrape.send(page.clone()));
        }
    }
    totals.refresh(sampler.as_ref())?;
    sampler.map_or(Ok(()), Sampler::finish).map(|()| ExitCode::SUCCESS)
}
