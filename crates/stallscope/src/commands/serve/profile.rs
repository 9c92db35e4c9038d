//! Taking a profile for one request, from the sampler that runs all the time or else with one of its own.

use std::path::{Component, PathBuf};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use hyper::StatusCode;
use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::MeasureError;
use stallscope_collect::cpu::{self, CpuPass};
use stallscope_host::Host;
use stallscope_present::pprof::bounded::{ScrapedLabels, scraped};
use stallscope_recording::{Sink, TimeRange, Window};
use stallscope_session::{Options, Session, Target, clocks, now};
use stallscope_types::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::feed::Feed;
use crate::args::values;
use crate::console::STDERR;
use crate::terminal;

pub(super) const LONGEST_PROFILE: Duration = Duration::from_secs(120);
const DEFAULT_PROFILE: Duration = Duration::from_secs(10);
/// Two scrapers can overlap, and a third is turned away.
const MAX_SAMPLERS: usize = 2;
/// Requests that share the running sampler cost little, but each holds a connection.
const MAX_WAITING: usize = 16;
const DEFAULT_FREQUENCY: u64 = 99;

/// Why a request gets no profile.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

/// Where the samples come from.
enum Samples {
    /// A sampler for each request, at this frequency, of which there are so many places.
    OnDemand(u64, Arc<Semaphore>),
    Running(Arc<Feed>),
}

pub(super) struct Profiler {
    samples: Samples,
    labels: Arc<Mutex<ScrapedLabels>>,
    /// For the requests that wait, however they are sampled.
    waiting: Semaphore,
}

fn prepare(frequency: u64, target: Target, duration: Duration) -> anyhow::Result<Session> {
    let (host, interval) = (Host::system(), Duration::from_secs(1));
    let pass = CpuPass::new(Finder::new(host.clone(), Places::default()), cpu::Options::plain(frequency));
    let options = Options {
        target,
        command: Vec::new(),
        duration: Some(duration),
        interval,
        console: &STDERR,
        is_quiet: true,
    };
    Session::prepare(host, options, vec![Box::new(pass)])
}

impl Profiler {
    /// One that reads `feed`. Without that, it checks that the machine can be sampled.
    pub(super) fn new(frequency: Option<u64>, feed: Option<Arc<Feed>>) -> anyhow::Result<Self> {
        let frequency = frequency.unwrap_or(DEFAULT_FREQUENCY);
        let samples = match feed {
            Some(feed) => Samples::Running(feed),
            None => prepare(frequency, Target::Everything, DEFAULT_PROFILE)
                .map(|_| Samples::OnDemand(frequency, Arc::new(Semaphore::new(MAX_SAMPLERS))))?,
        };
        Ok(Self { samples, labels: Arc::default(), waiting: Semaphore::new(MAX_WAITING) })
    }

    /// Takes the profile that `query` asks for. If this is dropped, as when the client hangs up, its own sampler stops.
    pub(super) async fn take(&self, query: &str) -> Result<Vec<u8>, Refusal> {
        let (duration, target) = parse(query).map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause))?;
        let busy = |most: usize| {
            let cause = format!("{most} profiles are being taken already; ask again when one has ended");
            Refusal(StatusCode::TOO_MANY_REQUESTS, cause)
        };
        let _waiting = self.waiting.try_acquire().map_err(|_| busy(MAX_WAITING))?;
        let (labels, (_wanted, abandoned)) = (Arc::clone(&self.labels), mpsc::channel());
        let outcome = match &self.samples {
            Samples::OnDemand(frequency, places) => {
                let (frequency, place) =
                    (*frequency, Arc::clone(places).try_acquire_owned().map_err(|_| busy(MAX_SAMPLERS))?);
                let take = move || record(prepare(frequency, target, duration)?, &abandoned, &labels);
                spawn_blocking(move || (take(), place).0).await
            }
            Samples::Running(feed) => {
                let (feed, filter, from) = (Arc::clone(feed), filter_for(&target)?, now());
                tokio::time::sleep(duration).await;
                spawn_blocking(move || {
                    share(&feed, TimeRange { from, to: from.plus(duration) }, filter, &labels)
                })
                .await
            }
        };
        outcome.unwrap_or_else(|failure| Err(failure.into())).map_err(|error| match error.downcast_ref() {
            Some(MeasureError::Cgroup(_)) => Refusal(StatusCode::NOT_FOUND, error.to_string()),
            _ => Refusal(StatusCode::INTERNAL_SERVER_ERROR, terminal::with_causes(&error)),
        })
    }
}

fn filter_for(target: &Target) -> Result<Filter, Refusal> {
    let Target::Cgroup(path) = target else { return Ok(Filter::default()) };
    let found = Host::system().hierarchies().ok().and_then(|hierarchies| hierarchies.resolve(path));
    let found = found
        .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no cgroup {}", path.display())))?;
    let Ok(selector) = found.to_string_lossy().parse();
    Ok(Filter { cgroups: vec![selector], may_match_nothing: true, ..Filter::default() })
}

fn parse(query: &str) -> Result<(Duration, Target), String> {
    let (mut duration, mut target) = (DEFAULT_PROFILE, Target::Everything);
    for (key, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*key {
            "seconds" => {
                let wanted =
                    values::positive_seconds(&value).ok().filter(|wanted| *wanted <= LONGEST_PROFILE);
                duration = wanted.ok_or_else(|| {
                    format!("seconds must be a number above 0, and at most {}", LONGEST_PROFILE.as_secs())
                })?;
            }
            "cgroup" => {
                let path = Some(PathBuf::from(&*value)).filter(|path| {
                    path.has_root() && path.components().all(|part| part != Component::ParentDir)
                });
                target =
                    Target::Cgroup(path.ok_or("cgroup must be a path from the root, as in the metrics")?);
            }
            // Scrapers send these to Go's own handler.
            "debug" | "gc" => {}
            _ => return Err("the parameters are seconds and cgroup".to_owned()),
        }
    }
    Ok((duration, target))
}

/// The answer for `profile`, which ended at `end`.
fn encode(profile: &Profile<'_>, end: Timestamp, labels: &Mutex<ScrapedLabels>) -> anyhow::Result<Vec<u8>> {
    let to = clocks().1.of(end);
    let time = TimeRange { from: to.minus(profile.coverage.duration), to };
    Ok(scraped(profile, time, &mut labels.lock().unwrap_or_else(PoisonError::into_inner))?)
}

fn record(
    mut session: Session,
    abandoned: &Receiver<()>,
    labels: &Mutex<ScrapedLabels>,
) -> anyhow::Result<Vec<u8>> {
    let window = Arc::<Mutex<Window>>::default();
    session.start(window.clone())?;
    session.run(&|| abandoned.try_recv() == Err(TryRecvError::Disconnected))?;
    let recording = window.read()?;
    let end = recording.cpu_passes().next().map_or_else(now, |pass| pass.end);
    encode(&Profile::new(&recording, &Filter::default())?, end, labels)
}

fn share(
    feed: &Feed,
    time: TimeRange,
    filter: Filter,
    labels: &Mutex<ScrapedLabels>,
) -> anyhow::Result<Vec<u8>> {
    ensure!(feed.await_samples(time.to), "the sampler has fallen behind, as on a stalled disk; ask again");
    feed.with_profile(time, filter, |profile| encode(profile, time.to, labels))
}
