//! The data behind the live view: samples, counters and GPUs.

use std::io::{self, IsTerminal};
use std::process::{ExitCode, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use stallscope_analyze::stat::{Breakdown, stat};
use stallscope_analyze::top::{History, stalled_threads};
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::counting::{Counting, Totals};
use stallscope_collect::cpu::{self, CpuPass};
use stallscope_collect::events::Support;
use stallscope_collect::gpu::DeviceWatch;
use stallscope_host::Host;
use stallscope_recording::Window;
use stallscope_session::{Ending, Options, Session, Target, now};
use stallscope_types::Pid;
use tempfile::NamedTempFile;

use crate::args::TargetArgs;

const KEPT: Duration = Duration::from_secs(30);
const EVENTS_WITHOUT_PMU: &str = "page-faults";

pub(super) struct Feed {
    session: Session,
    pub(super) is_running: bool,
    /// The last samples. Once sampling has stopped, they stay.
    window: Arc<Mutex<Window>>,
    /// What the command writes to the terminal, which the screen has taken over.
    output: Option<NamedTempFile>,
    pub(super) history: History,
    counting: Counting,
    counted: Totals,
    devices: Option<DeviceWatch>,
}

impl Feed {
    pub(super) fn start(args: &TargetArgs, frequency: u64, interval: Duration) -> anyhow::Result<Self> {
        let (host, target) = (Host::system(), args.target().unwrap_or(Target::Everything));
        let devices = DeviceWatch::start(&host, interval);
        let sampling = cpu::Options { waits: cpu::Waits::WithBpf, ..cpu::Options::plain(frequency) };
        let pass = CpuPass::new(Finder::new(host.clone(), Places::default()), sampling);
        let options =
            Options { duration: args.duration, is_quiet: true, ..args.session(target.clone(), interval) };
        let mut session = Session::prepare(host.clone(), options, vec![Box::new(pass)])?;
        let events = Support::probe(&host)?.pmus.is_empty().then_some(EVENTS_WITHOUT_PMU);
        let counting = Counting::open(&host, &target, &[], events)?;
        let output = (!args.command.is_empty())
            .then(|| {
                tempfile::Builder::new().prefix("stallscope-top-").suffix(".log").append(true).tempfile()
            })
            .transpose()
            .context("cannot make a file for the command's output; set TMPDIR to a writable directory")?;
        session.launch(|command| {
            let to_file = || {
                output.as_ref().map_or(Ok(Stdio::null()), |file| file.as_file().try_clone().map(Stdio::from))
            };
            command.stdin(if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() });
            command.stdout(to_file()?).stderr(if io::stderr().is_terminal() {
                to_file()?
            } else {
                Stdio::inherit()
            });
            Ok(())
        })?;
        let window = Arc::<Mutex<Window>>::default();
        session.start(window.clone())?;
        let (history, counted) = (History::default(), counting.totals()?);
        Ok(Self { session, is_running: true, window, output, history, counting, counted, devices })
    }

    /// The target in words.
    pub(super) fn title(&self) -> &str {
        &self.session.context().title
    }

    /// The first process that was named, or the command.
    pub(super) fn pid(&self) -> Pid {
        let context = self.session.context();
        context.roots.first().copied().or(context.launched_target()).unwrap_or_default()
    }

    /// While this is held, new samples wait.
    pub(super) fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in one interval.
    pub(super) fn update(&mut self) -> anyhow::Result<()> {
        if !self.is_running {
            return Ok(());
        }
        let (totals, gpus) =
            (self.counting.totals()?, self.devices.as_ref().map(DeviceWatch::take).unwrap_or_default());
        let stat = stat(&self.counting.between(&self.counted, &totals), &gpus, Breakdown::None);
        self.counted = totals;
        self.session.ending().map(|ending| self.stop(ending)).transpose()?;
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        window.advance(now(), KEPT);
        self.history.add(&stat, window.recording(), stalled_threads(window.recording()));
        Ok(())
    }

    pub(super) fn stop(&mut self, ending: Ending) -> anyhow::Result<()> {
        self.is_running = false;
        self.session.stop(ending, &|| false)
    }

    /// Stops measuring, reports the `outcome` if that is an error, and then waits for the command. Gives our exit status,
    /// and the command's output.
    pub(super) fn finish(mut self, outcome: anyhow::Result<()>) -> (ExitCode, Option<NamedTempFile>) {
        let stopped = self.stop(Ending::Interrupted);
        let status = outcome.and(stopped).map_or_else(|error| crate::fail(&error), |()| ExitCode::SUCCESS);
        // All that can fail here is the window, which nobody looks at any more.
        let _ = self.session.finish();
        (status, self.output)
    }
}
