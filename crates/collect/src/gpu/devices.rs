//! Reading every GPU at intervals. That has a thread of its own, because a driver can take its time.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::GpuUse;

use super::drm::Drm;
use super::nvml::Card;
use crate::worker::Worker;

/// How often to read for a person. NVML's own figures cover a sixth of a second or more.
pub const READING_PERIOD: Duration = Duration::from_millis(250);
/// Why there is no [`DeviceWatch`], and the fix.
pub const NO_DEVICE: &str = "no GPU reports its use; install NVIDIA's libnvidia-ml.so.1, or run a program on a driver with DRM usage statistics, such as amdgpu, i915, xe or panfrost";

/// Readings that are under way.
pub struct DeviceWatch {
    readings: Receiver<GpuUse>,
    reader: Worker<()>,
}

impl DeviceWatch {
    /// Starts reading every `period`, if the machine has a GPU.
    pub fn start(host: &Host, period: Duration) -> Option<Self> {
        let (host, mut cards, mut drm) = (host.clone(), Card::all(), Drm::open(host));
        if cards.is_empty() && drm.is_none() {
            return None;
        }
        let mut last = now();
        let mut read = move || {
            let to = now();
            let from = std::mem::replace(&mut last, to);
            let of_cards = cards.iter_mut().map(|card| card.read(&host, from, to));
            of_cards.chain(drm.iter_mut().flat_map(|drm| drm.read(from, to))).collect::<Vec<_>>()
        };
        // The first reading only gives the totals to count from.
        read();
        let (sender, readings) = mpsc::channel();
        let reader = Worker::spawn("gpu devices", move |stop| {
            let mut is_last = false;
            while !is_last {
                is_last = stop.sleep(period);
                read().into_iter().for_each(|reading| _ = sender.send(reading));
            }
        });
        Some(Self { readings, reader: reader.ok()? })
    }

    /// The readings since the last call.
    pub fn take(&self) -> Vec<GpuUse> {
        self.readings.try_iter().collect()
    }

    /// The same, up to this moment.
    pub fn finish(self) -> Vec<GpuUse> {
        let _ = self.reader.stop();
        self.readings.try_iter().collect()
    }
}

/// Whether a reading is younger than `age`.
pub fn is_fresh(used: &GpuUse, age: Duration) -> bool {
    now().since(used.to) < age
}
