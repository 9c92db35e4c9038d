//! Taking a profile for one request.

use std::path::{Component, PathBuf};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::StatusCode;
use stallscope_analyze::{Filter, Profile};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::MeasureError;
use stallscope_collect::cpu::{self, CpuPass};
use stallscope_host::Host;
use stallscope_present::pprof;
use stallscope_recording::{Sink, Window};
use stallscope_session::{Options, Session, Target};
use tokio::sync::Semaphore;

use crate::args::values;
use crate::console::STDERR;
use crate::terminal;

pub(super) const LONGEST_PROFILE: Duration = Duration::from_secs(120);
const DEFAULT_PROFILE: Duration = Duration::from_secs(10);
/// Two scrapers can overlap, and a third is turned away.
const MAX_AT_ONCE: usize = 2;

/// Why a request gets no profile.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

pub(super) struct Profiler {
    frequency: u64,
    places: Arc<Semaphore>,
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
    /// Checks that the machine can be sampled.
    pub(super) fn new(frequency: u64) -> anyhow::Result<Self> {
        prepare(frequency, Target::Everything, DEFAULT_PROFILE)?;
        Ok(Self { frequency, places: Arc::new(Semaphore::new(MAX_AT_ONCE)) })
    }

    /// Takes the profile that `query` asks for. If this is dropped, as when the client hangs up, sampling stops.
    pub(super) async fn take(&self, query: &str) -> Result<Vec<u8>, Refusal> {
        let (duration, target) = parse(query).map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause))?;
        let busy = |_| {
            Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MAX_AT_ONCE} profiles are being taken already; ask again when one has ended"),
            )
        };
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(busy)?;
        let (frequency, (_wanted, abandoned)) = (self.frequency, mpsc::channel());
        let take = move || record(prepare(frequency, target, duration)?, &abandoned);
        let outcome = tokio::task::spawn_blocking(move || (take(), place).0).await;
        outcome.unwrap_or_else(|failure| Err(failure.into())).map_err(|error| match error.downcast_ref() {
            Some(MeasureError::Cgroup(_)) => Refusal(StatusCode::NOT_FOUND, error.to_string()),
            _ => Refusal(StatusCode::INTERNAL_SERVER_ERROR, terminal::with_causes(&error)),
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

fn record(mut session: Session, abandoned: &Receiver<()>) -> anyhow::Result<Vec<u8>> {
    let (window, mut profile) = (Arc::<Mutex<Window>>::default(), Vec::new());
    session.start(window.clone())?;
    session.run(&|| abandoned.try_recv() == Err(TryRecvError::Disconnected))?;
    pprof::write(&mut profile, &Profile::new(&window.read()?, &Filter::default())?)?;
    Ok(profile)
}
