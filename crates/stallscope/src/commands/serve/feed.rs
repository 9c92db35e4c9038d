//! The sink of the sampler that runs all the time: a history, a window for pushes and requests, or both.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stallscope_analyze::{Filter, Profile};
use stallscope_recording::history::{History, LONGEST_FILE};
use stallscope_recording::{Demand, ReadError, Recording, Sink, TimeRange, Window};
use stallscope_session::{now, wait_for};
use stallscope_types::Timestamp;

/// A sample leaves the kernel's rings within this time.
const RING_DELAY: Duration = Duration::from_millis(400);
/// Parca leaves 3 s for an answer.
const LONGEST_SETTLING: Duration = Duration::from_millis(2500);

pub(super) struct Feed {
    pub(super) history: Option<Arc<History>>,
    /// With how much it keeps.
    window: Option<(Mutex<Window>, Duration)>,
    /// From this moment on the window keeps everything, however long a disk has held the samples up.
    unpushed: AtomicU64,
}

impl Feed {
    /// Without a `length` there is no window.
    pub(super) fn new(history: Option<History>, length: Option<Duration>) -> Self {
        let window = length.map(|length| (Mutex::default(), length));
        Self { history: history.map(Arc::new), window, unpushed: AtomicU64::new(u64::MAX) }
    }

    fn sinks(&self) -> impl Iterator<Item = &dyn Sink> {
        let window = self.window.iter().map(|(window, _)| window as &dyn Sink);
        window.chain(self.history.iter().map(|history| &**history as &dyn Sink))
    }

    fn window(&self) -> Option<MutexGuard<'_, Window>> {
        Some(self.window.as_ref()?.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Has the window forget what is too old.
    pub(super) fn expire(&self) {
        if let Some((mut window, (_, length))) = self.window().zip(self.window.as_ref()) {
            window.advance(now(), now().since(Timestamp(self.unpushed.load(Relaxed))).max(*length));
            window.limit_segment(LONGEST_FILE + Duration::from_secs(60));
        }
    }

    /// Has it keep the samples from `time` on, until this is called again.
    pub(super) fn keep_from(&self, time: Timestamp) {
        self.unpushed.store(time.0, Relaxed);
    }

    /// The moment up to which the window has every sample.
    pub(super) fn settled(&self) -> Timestamp {
        self.window().map(|window| window.settled()).unwrap_or_default()
    }

    /// Has the samples up to `time` written now, and waits for them. Returns whether they have come.
    pub(super) fn await_samples(&self, time: Timestamp) -> bool {
        std::thread::sleep(time.plus(RING_DELAY).since(now()));
        let check = || {
            let mut window = self.window()?;
            if window.settled() >= time {
                return Some(());
            }
            window.request_flush();
            None
        };
        wait_for(Instant::now(), Some(LONGEST_SETTLING), RING_DELAY / 4, check).is_some()
    }

    /// Gives `use_it` the samples of some `time` in the window that `filter` selects.
    pub(super) fn with_profile<T>(
        &self,
        time: TimeRange,
        filter: Filter,
        use_it: impl FnOnce(&Profile<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.expire();
        let window = self.window().ok_or(ReadError::Empty)?;
        let start = window.recording().cpu_passes().next().ok_or(ReadError::Empty)?.start;
        let filter = Filter { from: Some(time.from.since(start)), to: Some(time.to.since(start)), ..filter };
        use_it(&Profile::new(window.recording(), &filter)?)
    }
}

impl Sink for Feed {
    fn append(&self, chunk: &[u8]) -> io::Result<()> {
        self.sinks().try_for_each(|sink| sink.append(chunk))
    }

    fn sync(&self) -> io::Result<()> {
        self.sinks().try_for_each(Sink::sync)
    }

    fn read(&self) -> Result<Recording, ReadError> {
        self.sinks().next().ok_or(ReadError::Empty)?.read()
    }

    fn take_demand(&self) -> Option<Demand> {
        self.sinks().filter_map(Sink::take_demand).max()
    }

    fn settle(&self, until: Timestamp) {
        self.sinks().for_each(|sink| sink.settle(until));
    }

    fn end_segment(&self) {
        self.sinks().for_each(Sink::end_segment);
    }
}
