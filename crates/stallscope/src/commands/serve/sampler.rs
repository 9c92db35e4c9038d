//! The sampler that runs all the time, for a history or for pushing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::cpu::{self, CpuPass, Waits};
use stallscope_host::Host;
use stallscope_present::metrics::Sampling;
use stallscope_recording::history::{History, Retention, Status};
use stallscope_recording::{PassKind, Sched, Writer};
use stallscope_session::{Ending, Options, Session, Target, clocks, keep_oom_score, now, survive_size_limit};

use super::feed::Feed;
use super::profile::LONGEST_PROFILE;
use super::pusher::{PUSH_PERIOD, PushArgs, Pusher};
use crate::args::values;
use crate::console::STDERR;
use crate::terminal;

/// Everything is written this often. With what is on its way, a kill loses less than twice that.
pub(super) const INTERVAL: Duration = Duration::from_secs(5);
/// A prime, so that it falls into step with no timer.
const DEFAULT_FREQUENCY: u64 = 19;
/// The window outlasts its readers by so much, in case they are starved of a CPU.
const SPARE_WINDOW: Duration = Duration::from_secs(60);
const EXPIRY_PERIOD: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
pub(super) struct HistoryArgs {
    /// Sample the machine all the time, into this folder
    #[arg(long, value_name = "DIR", group = "sampling")]
    history: Option<PathBuf>,
    /// How much recorded time to keep there, as in 90m or 7d
    #[arg(long, value_name = "DURATION", value_parser = values::time_with_unit, default_value = "24h", requires = "history")]
    keep: Duration,
    /// The most that its files may take
    #[arg(long, value_name = "SIZE", value_parser = values::history_size, default_value = "1G", requires = "history")]
    keep_bytes: u64,
}

pub(super) struct Sampler {
    session: Session,
    pub(super) feed: Arc<Feed>,
    pusher: Option<Pusher>,
    /// For the waits for a CPU, which go only into the history.
    sched: Option<Writer>,
    history: Option<Status>,
    expired: Instant,
}

impl Sampler {
    /// Starts sampling, if anything asks for that. With `has_requests`, enough is kept for the longest profile.
    pub(super) fn start(
        host: &Host,
        args: &HistoryArgs,
        push: &PushArgs,
        frequency: Option<u64>,
        has_requests: bool,
    ) -> anyhow::Result<Option<Self>> {
        let endpoints = push.endpoints()?;
        if args.history.is_none() && endpoints.is_empty() {
            return Ok(None);
        }
        survive_size_limit()?;
        // It is small, and a machine that runs out of memory is what a history is for.
        keep_oom_score();
        let retention = Retention { time: args.keep, bytes: args.keep_bytes };
        let history =
            args.history.as_ref().map(|it| History::open(it, retention, Box::new(clocks))).transpose()?;
        let waits = if history.is_some() { Waits::WithBpf } else { Waits::Never };
        let sampling =
            cpu::Options { waits, ..cpu::Options::continuous(frequency.unwrap_or(DEFAULT_FREQUENCY)) };
        let pass = CpuPass::new(Finder::new(host.clone(), Places::default()), sampling);
        let (target, command) = (Target::Everything, Vec::new());
        let options = Options {
            target,
            command,
            duration: None,
            interval: INTERVAL,
            console: &STDERR,
            is_quiet: false,
        };
        let mut session = Session::prepare(host.clone(), options, vec![Box::new(pass)])
            .context("cannot sample the machine")?;

        let longest =
            has_requests.then_some(LONGEST_PROFILE).or((!endpoints.is_empty()).then_some(PUSH_PERIOD));
        let feed = Arc::new(Feed::new(history, longest.map(|length| length + SPARE_WINDOW)));
        session.start(feed.clone())?;
        let sched =
            feed.history.clone().map(|it| Writer::new(it, session.context().setup(PassKind::SCHED, now())));
        sched.iter().for_each(|writer| writer.begin(now()));
        let pusher = (!endpoints.is_empty())
            .then(|| Pusher::start(Arc::clone(&feed), endpoints, push.host_name(host)));
        let history = sched.as_ref().map(|_| Status::default());
        Ok(Some(Self { session, feed, pusher: pusher.transpose()?, sched, history, expired: Instant::now() }))
    }

    pub(super) fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub(super) fn add_waits(&self, interval: &Sched) {
        self.sched.iter().for_each(|writer| writer.write(interval));
    }

    /// Says what has changed about the history, and fails if sampling has. Call it every few seconds.
    pub(super) fn check_health(&mut self) -> anyhow::Result<()> {
        if self.expired.elapsed() > EXPIRY_PERIOD && self.pusher.is_none() {
            self.expired = Instant::now();
            self.feed.expire();
        }
        if let Some((known, status)) =
            self.history.as_mut().zip(self.feed.history.as_ref().and_then(|it| it.status()))
        {
            match (&known.failure, &status.failure) {
                (None, Some(cause)) => terminal::warning(&format!(
                    "The history cannot be written: {cause}. Nothing is deleted to make room, and writing is tried again every few seconds."
                )),
                (Some(_), None) => terminal::note("The history is being written again."),
                _ => {}
            }
            *known = status;
        }
        if self.session.ending().is_some() || self.pusher.as_ref().is_some_and(Pusher::has_failed) {
            self.session.stop(Ending::Failed, &|| true)?;
            bail!("a thread of the sampler has failed");
        }
        Ok(())
    }

    pub(super) fn figures(&self) -> Sampling {
        Sampling {
            lost: self.session.counts().map(|counts| counts.lost),
            history: self.history.as_ref().map(|status| (status.bytes, status.failures)),
            pushed: self.pusher.as_ref().map(Pusher::figures).unwrap_or_default(),
        }
    }

    pub(super) fn finish(mut self) -> anyhow::Result<()> {
        let stopped = self.session.stop(Ending::Interrupted, &|| false);
        self.sched.iter().for_each(|writer| writer.end(now()));
        self.pusher.into_iter().for_each(Pusher::finish);
        stopped
    }
}
