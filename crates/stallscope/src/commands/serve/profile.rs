//! Taking a profile for one request.

use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use hyper::StatusCode;
use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::sampling::{DEFAULT_STACK_BYTES, Events, Options, Prepared, SamplingError, Target};
use stallscope_collect::{Depth, Loader};
use stallscope_host::Host;
use stallscope_present::pprof;
use stallscope_recording::Writer;
use tokio::sync::Semaphore;

use crate::args::values;

pub(super) const LONGEST_PROFILE: Duration = Duration::from_secs(120);
const DEFAULT_PROFILE: Duration = Duration::from_secs(10);
/// Two scrapers can overlap, and a third is turned away.
const MOST_AT_ONCE: usize = 2;

/// Why a request gets no profile.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

pub(super) struct Profiler {
    frequency: u64,
    places: Arc<Semaphore>,
}

fn finder() -> Arc<Finder> {
    Finder::new(Host::system(), Places::default())
}

impl Profiler {
    /// Checks that the machine can be sampled.
    pub(super) fn new(frequency: u64) -> Result<Self, SamplingError> {
        let profiler = Self { frequency, places: Arc::new(Semaphore::new(MOST_AT_ONCE)) };
        Prepared::new(finder(), profiler.options(Target::Everything)).map(|_| profiler)
    }

    fn options(&self, target: Target) -> Options {
        Options {
            target,
            events: Events::Plain,
            off_cpu: false,
            lines: false,
            frequency: self.frequency,
            stack_bytes: DEFAULT_STACK_BYTES,
            ring_bytes: None,
            locked_part: 1.0,
            interval: Duration::from_secs(1),
        }
    }

    /// Takes the profile that `query` asks for. If this is dropped, as when the client hangs up, sampling stops.
    pub(super) async fn take(&self, query: &str) -> Result<Vec<u8>, Refusal> {
        let (duration, target) = parse(query).map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause))?;
        let busy = |_| {
            Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MOST_AT_ONCE} profiles are being taken already; ask again when one has ended"),
            )
        };
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(busy)?;
        let (options, (_wanted, abandoned)) = (self.options(target), mpsc::channel());
        let outcome =
            tokio::task::spawn_blocking(move || (record(options, duration, &abandoned), place).0).await;
        outcome.unwrap_or_else(|failure| Err(failure.into())).map_err(|error| match error.downcast_ref() {
            Some(SamplingError::Cgroup(_)) => Refusal(StatusCode::NOT_FOUND, error.to_string()),
            _ => Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
        })
    }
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

fn record(options: Options, duration: Duration, abandoned: &Receiver<()>) -> anyhow::Result<Vec<u8>> {
    let (finder, file) = (finder(), tempfile::tempfile()?);
    let prepared = Prepared::new(Arc::clone(&finder), options)?;
    let session = prepared.start(Writer::create(file.try_clone()?)?, String::new())?;
    let _ = abandoned.recv_timeout(duration);
    session.close()?;
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    let (recording, mut profile) =
        (Loader { finder, depth: Depth::Functions }.load(&[path.into()])?, Vec::new());
    pprof::write(&mut profile, &Profile::new(&recording, &Filter::default())?)?;
    Ok(profile)
}
