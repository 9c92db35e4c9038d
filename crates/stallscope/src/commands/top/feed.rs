//! The data behind the live view: samples, counters and GPUs.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use stallscope_analyze::stat::{Breakdown, stat};
use stallscope_analyze::top::History;
use stallscope_binaries::find::{Finder, Places};
use stallscope_collect::counting::{Counting, Totals};
use stallscope_collect::gpu::DeviceWatch;
use stallscope_collect::live::Live;
use stallscope_collect::sampling::{DEFAULT_STACK_BYTES, Events, Options, Prepared, Target};
use stallscope_host::Host;
use stallscope_recording::Window;
use stallscope_types::Pid;
use tempfile::NamedTempFile;

use super::Args;
use crate::launched::Launched;
use crate::stopwatch::has_exited;

const KEPT: Duration = Duration::from_secs(30);
const EVENTS_WITHOUT_PMU: &str = "page-faults";

pub(super) struct Feed {
    pub(super) title: String,
    /// The processes that were named, or the command.
    pub(super) roots: Vec<Pid>,
    pub(super) launched: Option<Launched>,
    /// What the command writes to the terminal, which the screen has taken over.
    output: Option<NamedTempFile>,
    pub(super) history: History,
    /// The samples, or once sampling has stopped, their last window.
    live: Result<Live, Window>,
    finder: Arc<Finder>,
    options: Options,
    counting: Counting,
    counted: Totals,
    devices: Option<DeviceWatch>,
}

impl Feed {
    pub(super) fn start(args: &Args) -> anyhow::Result<Self> {
        let (host, target) = (Host::system(), args.target.target().unwrap_or(Target::Everything));
        let (finder, interval) = (Finder::new(host.clone(), Places::default()), args.interval);
        let mut options = Options {
            target,
            events: Events::Plain,
            off_cpu: false,
            lines: false,
            frequency: args.frequency,
            stack_bytes: DEFAULT_STACK_BYTES,
            ring_bytes: None,
            locked_part: 1.0,
            interval,
        };
        let devices = DeviceWatch::start(&host, interval);
        let mut prepared = Prepared::new(Arc::clone(&finder), options.clone())?;
        let counting = Counting::open(
            &host,
            &options.target,
            &[],
            (!prepared.plan.has_pmu()).then_some(EVENTS_WITHOUT_PMU),
        )?;
        let (title, mut roots) = (args.target.describe(&host, &prepared.roots), prepared.roots.clone());
        let output = (!args.target.command.is_empty())
            .then(|| {
                tempfile::Builder::new().prefix("stallscope-top-").suffix(".log").append(true).tempfile()
            })
            .transpose()
            .context("cannot make a file for the command's output; set TMPDIR to a writable directory")?;
        let launched = args.target.launch(Duration::ZERO, |command| {
            let to_file = || {
                output.as_ref().map_or(Ok(Stdio::null()), |file| file.as_file().try_clone().map(Stdio::from))
            };
            command
                .stdin(if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() })
                .stdout(to_file()?);
            prepared.launch(command.stderr(if io::stderr().is_terminal() {
                to_file()?
            } else {
                Stdio::inherit()
            }))
        })?;
        if options.target == Target::Launched {
            roots.extend(launched.as_ref().map(Launched::pid));
            options.target = Target::Processes(roots.clone());
        }
        let (live, counted) = (Ok(Live::start(prepared, title.clone(), KEPT)?), counting.totals()?);
        Ok(Self {
            title,
            roots,
            launched,
            output,
            history: History::default(),
            live,
            finder,
            options,
            counting,
            counted,
            devices,
        })
    }

    /// Stops measuring, and gives the command with its output.
    pub(super) fn into_command(self) -> (Option<Launched>, Option<NamedTempFile>) {
        let _ = self.live.map(Live::finish);
        (self.launched, self.output)
    }

    pub(super) fn window(&self) -> &Window {
        self.live.as_ref().map_or_else(|last| last, |live| &live.window)
    }

    pub(super) fn is_running(&self) -> bool {
        self.live.is_ok()
    }

    /// Takes in one interval.
    pub(super) fn update(&mut self) -> anyhow::Result<()> {
        let has_exited = has_exited(self.launched.as_ref(), &self.roots);
        let Ok(live) = &mut self.live else { return Ok(()) };
        live.update();
        let (now, gpus) =
            (self.counting.totals()?, self.devices.as_ref().map(DeviceWatch::take).unwrap_or_default());
        self.history.add(
            &stat(&self.counting.between(&self.counted, &now), &gpus, Breakdown::None),
            live.window.recording(),
        );
        self.counted = now;
        if has_exited || live.is_full() {
            self.live =
                Err(std::mem::replace(&mut self.live, Err(Window::default()))
                    .map_or_else(Ok, Live::finish)?);
        }
        // A target that has ended meanwhile keeps its last window.
        if !has_exited
            && !self.is_running()
            && let Ok(prepared) = Prepared::new(Arc::clone(&self.finder), self.options.clone())
        {
            self.live = Ok(Live::start(prepared, self.title.clone(), KEPT)?);
        }
        Ok(())
    }
}
