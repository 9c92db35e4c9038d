//! Writing waits to a recording, as a pass beside the sampling.

use std::fs::File;
use std::io;
use std::time::Duration;

use stallscope_host::Host;
use stallscope_recording::{Sched, Writer};

use super::Watcher;
use crate::SidePass;
use crate::sampling::SamplingError;
use crate::setup::setup;

const LONGEST_STRETCH: Duration = Duration::from_secs(1);
const SHORTEST_STRETCH: Duration = Duration::from_millis(100);

impl Watcher {
    /// Appends a stretch to `writer` about every `interval`. `target` says in words whose waits they are.
    pub fn record(
        mut self,
        host: &Host,
        mut writer: Writer<File>,
        target: String,
        interval: Duration,
    ) -> Result<SidePass, SamplingError> {
        // An empty stretch comes first, so that the pass is known for what it is wherever the file ends.
        let empty = Sched {
            source: self.kind,
            from: self.since,
            to: self.since,
            is_throttling_estimated: false,
            lost: 0,
            parties: Vec::new(),
        };
        writer
            .sched(&empty)
            .and_then(|()| writer.begin(&setup(host, target, self.since)))
            .map_err(SamplingError::Write)?;
        let step = move |is_last: bool| {
            let stretch = self.take().map_err(io::Error::other)?;
            writer
                .sched(&stretch)
                .and_then(|()| if is_last { writer.end(stretch.to) } else { Ok(()) })
                .map_err(SamplingError::Write)
        };
        Ok(SidePass::start("sched", interval.clamp(SHORTEST_STRETCH, LONGEST_STRETCH), step)?)
    }
}
