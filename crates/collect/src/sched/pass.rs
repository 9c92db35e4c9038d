//! Recording waits for a CPU, an interval at a time.

use std::time::Duration;

use stallscope_recording::{Grain, PassKind, SchedSource, Writer};
use stallscope_session::{Context, Level, Needs, Pass, Schedule, Status};

use super::{Options, SchedError, Watcher};
use crate::worker::Worker;

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for a CPU, and who held it meanwhile.
pub struct SchedPass {
    wanted: Option<SchedSource>,
    watcher: Option<Watcher>,
    worker: Option<Worker<Result<(), SchedError>>>,
}

impl SchedPass {
    /// One that has not been prepared. Without a `wanted` source it takes the best that works.
    pub fn new(wanted: Option<SchedSource>) -> Self {
        Self { wanted, watcher: None, worker: None }
    }
}

impl Pass for SchedPass {
    fn needs(&self, _: &Context) -> Needs {
        Needs { kind: PassKind::SCHED, schedule: Schedule::Together, locks_memory: false }
    }

    fn prepare(&mut self, context: &Context) -> anyhow::Result<()> {
        let options = Options::exact(Grain::Thread, self.wanted);
        self.watcher = Some(Watcher::start(&context.host, &context.target, &[], options)?);
        Ok(())
    }

    fn start(&mut self, context: &Context, writer: Writer) -> anyhow::Result<()> {
        let Some(mut watcher) = self.watcher.take() else { return Ok(()) };
        watcher.fallback_note().inspect(|note| context.say(Level::Note, note));
        context.command.inspect(|command| watcher.adopt(*command));
        writer.begin(watcher.since);
        let interval = context.interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self.worker = Some(Worker::spawn("sched", move |stop| {
            loop {
                let (is_last, waits) = (stop.sleep(interval), watcher.take()?);
                writer.write(&waits);
                if is_last {
                    writer.end(waits.to);
                    return Ok(());
                }
            }
        })?);
        Ok(())
    }

    fn status(&self) -> Status {
        let has_failed = self.worker.as_ref().is_some_and(Worker::is_finished);
        Status { is_busy: self.worker.is_some(), has_failed, ..Status::default() }
    }

    fn stop(&mut self, _: &Context) -> anyhow::Result<()> {
        Ok(self.worker.take().map_or(Ok(Ok(())), Worker::stop)??)
    }
}
