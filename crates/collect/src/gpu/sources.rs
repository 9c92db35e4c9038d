//! The GL layer and the machine's GPUs, read together.

use stallscope_host::Host;
use stallscope_perf::live::now;
use stallscope_recording::Gpu;
use stallscope_types::Timestamp;

use super::devices::{DeviceWatch, READING_PERIOD};
use super::layer::Layer;

/// Where the data about GPUs comes from.
pub struct GpuSources {
    /// The layer, if a command is launched.
    pub layer: Option<Layer>,
    /// The machine's GPUs, if it has any.
    pub devices: Option<DeviceWatch>,
    pub(super) since: Timestamp,
}

impl GpuSources {
    /// Starts reading the machine's GPUs.
    pub fn start(host: &Host, layer: Option<Layer>) -> Self {
        Self { layer, devices: DeviceWatch::start(host, READING_PERIOD), since: now() }
    }

    /// Adds what has arrived to `gpu`, and returns the new problems.
    pub fn drain(&mut self, gpu: &mut Gpu) -> Vec<String> {
        gpu.devices.extend(self.devices.iter().flat_map(DeviceWatch::take));
        self.layer.as_mut().map(|layer| layer.drain(gpu)).unwrap_or_default()
    }
}
