//! What the kernel's records say is missing.

use stallscope_perf::Record;
use stallscope_recording::{Gap, GapKind, Samples};
use stallscope_types::Timestamp;

#[derive(Default)]
pub(crate) struct Gaps {
    /// Gaps are stored in chunks of samples.
    batch: Samples,
    latest: Timestamp,
}

impl Gaps {
    pub(crate) fn follow(&mut self, time: Timestamp, record: &Record<'_>) {
        self.latest = self.latest.max(time);
        match *record {
            Record::Lost { count, samples: true } | Record::Dropped(count) => {
                self.add(GapKind::LostSamples, count)
            }
            Record::Lost { count, samples: false } => self.add(GapKind::LostTaskRecords, count),
            Record::Throttle => self.add(GapKind::Throttled, 1),
            Record::TraceWritten { truncated, collided } => {
                self.add(GapKind::TraceTruncated, truncated.into());
                self.add(GapKind::TraceCollided, collided.into());
            }
            _ => {}
        }
    }

    pub(crate) fn add(&mut self, kind: GapKind, count: u64) {
        if count > 0 {
            self.batch.push_gap(Gap { time: self.latest, kind, count });
        }
    }

    pub(crate) fn take(&mut self) -> Samples {
        std::mem::take(&mut self.batch)
    }
}
